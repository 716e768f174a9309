// The Python binding. Addresses arrive as integers and a batch of matrices as the tuple (address,
// batch stride, row stride, column stride, conjugate). Every launcher takes the device and the
// stream first; none allocates or synchronises.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cholesky/cholesky.h"
#include "eigh_large/eigh_large.h"
#include "eigh_small/eigh_small.h"
#include "matmul/matmul.h"
#include "solve/solve.h"

namespace fl {
namespace {

namespace py = pybind11;

using Address = uintptr_t;
using MatricesTuple = std::tuple<Address, int64_t, int64_t, int64_t, bool>;
using JitterTuple = std::tuple<Address, double, int, bool>;
using CholeskyTuple =
    std::tuple<int, int64_t, int, MatricesTuple, MatricesTuple, Address, JitterTuple>;
using EighTuple = std::tuple<int, int64_t, int, MatricesTuple, Address, Address, Address>;
using MatmulTuple =
    std::tuple<int, int64_t, int, int, int, MatricesTuple, MatricesTuple, MatricesTuple, bool>;
using SolveTuple = std::tuple<int, int64_t, int, int, MatricesTuple, MatricesTuple, MatricesTuple,
                              bool, bool, bool>;
using TilingTuple = std::tuple<int, int>;
using ArenaTuple = std::tuple<Address, size_t>;
using EighPlanTuple = std::tuple<std::vector<std::tuple<int, int, int, int, int>>, int>;

template <class T = void>
T* pointer(Address address) {
  return reinterpret_cast<T*>(address);
}

Matrices unpack(const MatricesTuple& tuple) {
  const auto& [data, batch_stride, row_stride, column_stride, conjugate] = tuple;
  return {pointer(data), batch_stride, row_stride, column_stride, conjugate};
}

Jitter unpack(const JitterTuple& tuple) {
  const auto& [amounts, first, retries, relative] = tuple;
  return {pointer(amounts), first, retries, relative};
}

CholeskyProblem unpack(const CholeskyTuple& tuple) {
  const auto& [dtype, batch, n, a, factor, info, jitter] = tuple;
  return {Dtype(dtype), batch, n, unpack(a), unpack(factor), pointer<int>(info), unpack(jitter)};
}

EighProblem unpack(const EighTuple& tuple) {
  const auto& [dtype, batch, n, a, values, vectors, info] = tuple;
  return {Dtype(dtype), batch, n, unpack(a), pointer(values), pointer(vectors), pointer<int>(info)};
}

MatmulProblem unpack(const MatmulTuple& tuple) {
  const auto& [dtype, batch, rows, columns, depth, a, b, out, triangular] = tuple;
  return {Dtype(dtype), batch,       rows, columns, depth,     unpack(a),
          unpack(b),    unpack(out), {},   nullptr, triangular};
}

SolveProblem unpack(const SolveTuple& tuple) {
  const auto& [dtype, batch, n, systems, triangle, b, x, upper, unit, twice] = tuple;
  return {Dtype(dtype), batch,     n,     systems, unpack(triangle),
          unpack(b),    unpack(x), upper, unit,    twice};
}

Tiling unpack(const TilingTuple& tuple) { return {std::get<0>(tuple), std::get<1>(tuple)}; }

Arena unpack(const ArenaTuple& tuple) {
  const auto& [data, bytes] = tuple;
  return {pointer<char>(data), bytes};
}

EighPlan unpack(const EighPlanTuple& tuple) {
  EighPlan plan{{}, std::get<1>(tuple)};
  for (const auto& [size, residency, blocks, threads, teams] : std::get<0>(tuple)) {
    plan.stages.push_back({size, Residency(residency), blocks, threads, teams});
  }
  return plan;
}

// Binds a launcher whose leading arguments arrive as Tuples.
template <class... Tuples, class Launcher>
void bind(py::module_& module, const char* name, Launcher launcher) {
  module.def(name, [launcher](int device, Address stream, const Tuples&... tuples) {
    const py::gil_scoped_release unlocked;  // A long run of launches can fill the stream's queue.
    const DeviceGuard guard(device);
    launcher(unpack(tuples)..., pointer(stream));
  });
}

void define(py::module_& module) {
  module.def("device_properties", [](int device) {
    const DeviceGuard guard(device);
    const DeviceProperties found = device_properties();
    return std::tuple(found.multiprocessors, found.shared_bytes, found.resident_clusters,
                      found.warpgroups);
  });
  bind<CholeskyTuple>(module, "cholesky_thread", cholesky_thread);
  bind<CholeskyTuple>(module, "cholesky_warp", cholesky_warp);
  bind<CholeskyTuple>(module, "cholesky_block", cholesky_block);
  bind<CholeskyTuple, ArenaTuple, TilingTuple>(module, "cholesky_tiles", cholesky_tiles);
  bind<CholeskyTuple, ArenaTuple, TilingTuple>(module, "cholesky_panels", cholesky_panels);
  bind<SolveTuple>(module, "solve_thread", solve_thread);
  bind<SolveTuple>(module, "solve_warp", solve_warp);
  bind<SolveTuple, ArenaTuple>(module, "solve_vectors", solve_vectors);
  bind<SolveTuple, ArenaTuple>(module, "solve_tiles", solve_tiles);
  bind<EighTuple>(module, "eigh_thread_jacobi", eigh_thread_jacobi);
  bind<EighTuple>(module, "eigh_warp_ql", eigh_warp_ql);
  bind<EighTuple>(module, "eigh_block_jacobi", eigh_block_jacobi);
  bind<EighTuple, ArenaTuple, EighPlanTuple>(module, "eigh_large", eigh_large);
  bind<MatmulTuple>(module, "matmul_tiles", matmul_tiles);
  bind<MatmulTuple>(module, "matmul_entries", matmul_entries);
}

}  // namespace
}  // namespace fl

PYBIND11_MODULE(FL_MODULE, module) { fl::define(module); }
