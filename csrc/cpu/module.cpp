// The Python module of the CPU's kernels. Its programs take a number of threads for their stream.
#include <atomic>
#include <memory>

#include "binding/program.h"
#include "cpu/cpu.h"
#include "lapack/lapack.h"

namespace fl {

struct Vectorising {
  int vector_bytes;  // 16; but on x86-64, 32 with AVX2, or 64 with AVX-512.
  int64_t grain;     // The matrices that are worth a thread.
};
FL_FIELDS(Vectorising, vector_bytes, grain)
FL_FIELDS(SolveGradient, dtype, batch, n, nrhs, triangle, x, cotangent, of_b, of_triangle, upper)
FL_FIELDS(PlainGemm, dtype, batch, rows, columns, size_k, a, b, out)

namespace {

constexpr int kPairBytes = 128;  // A complex number in each lane of the widest registers.

// Calls body(bytes, range) for chunks of the batch, with the vector size as a constant.
template <class Body>
void in_chunks(int64_t batch, int64_t scratch_bytes, Vectorising plan, Stream stream, Body body) {
  if (stream == kWorkspaceQuery) return with_size<FL_VECTOR_SIZES>(plan.vector_bytes, [](auto) {});
  const int64_t threads = lesser<int64_t>(reinterpret_cast<intptr_t>(stream), batch / plan.grain);
  const int64_t pitch = round_up(scratch_bytes, kPairBytes);
  const std::unique_ptr<char[]> memory(new char[greater<int64_t>(threads, 1) * pitch + kPairBytes]);
  char* scratch = memory.get() + -reinterpret_cast<uintptr_t>(memory.get()) % kPairBytes;
  std::atomic<int64_t> next = 0, joined = 0;
  const auto work = [&](auto bytes) {
    char* mine = scratch + joined++ * pitch;
    for (int64_t first; (first = next.fetch_add(plan.grain)) < batch;) {
      body(bytes, Range{first, lesser(batch, first + plan.grain), mine});
    }
  };
  // Inside even an idle parallel region, LAPACK would start new threads for each call.
  if (threads <= 1) return with_size<FL_VECTOR_SIZES>(plan.vector_bytes, work);
  // torch loads the same OpenMP library, so these are the threads of its pool.
#pragma omp parallel num_threads(threads)
  with_size<FL_VECTOR_SIZES>(plan.vector_bytes, work);
}

template <class Body>
void in_lanes(int64_t batch, int side, Vectorising plan, Stream stream, Body body) {
  require(side <= kLargestInLanes, "the matrices are too large for a lane each");
  in_chunks(batch, kScratchSquares * side * side * kPairBytes, plan, stream, body);
}

void cholesky_in_lanes(const CholeskyProblem& problem, Vectorising plan, Stream stream) {
  in_lanes(problem.batch, problem.n, plan, stream,
           [&](auto bytes, Range range) { cholesky_range<bytes>(problem, range); });
}

void eigh_in_lanes(const EighProblem& problem, Columns wanted, Vectorising plan, Stream stream) {
  in_lanes(problem.batch, problem.n, plan, stream,
           [&](auto bytes, Range range) { eigh_range<bytes>(problem, wanted, range); });
}

void lu_in_lanes(const SmallLu& problem, Vectorising plan, Stream stream) {
  const int side = greater(greater(problem.rows, problem.columns), problem.solve.nrhs);
  in_lanes(problem.batch, side, plan, stream,
           [&](auto bytes, Range range) { lu_range<bytes>(problem, range); });
}

void qr_in_lanes(const QrProblem& problem, Vectorising plan, Stream stream) {
  in_lanes(problem.batch, greater(problem.rows, problem.columns), plan, stream,
           [&](auto bytes, Range range) { qr_range<bytes>(problem, range); });
}

void svd_in_lanes(const SvdProblem& problem, Vectorising plan, Stream stream) {
  in_lanes(problem.batch, greater(problem.rows, problem.columns), plan, stream,
           [&](auto bytes, Range range) { svd_range<bytes>(problem, range); });
}

void polar_in_lanes(const PolarProblem& problem, Vectorising plan, Stream stream) {
  in_lanes(problem.batch, greater(problem.rows, problem.columns), plan, stream,
           [&](auto bytes, Range range) { polar_range<bytes>(problem, range); });
}

void solve_in_lanes(const SolveProblem& problem, Vectorising plan, Stream stream) {
  in_lanes(problem.batch, greater(problem.n, problem.nrhs), plan, stream,
           [&](auto bytes, Range range) { solve_range<bytes>(problem, range); });
}

void congruence_in_lanes(const FactorCongruence& problem, Vectorising plan, Stream stream) {
  require(problem.middle != FactorCongruence::Middle::kGaussian, "the CPU has no such kernel");
  in_lanes(problem.batch, problem.n, plan, stream,
           [&](auto bytes, Range range) { congruence_range<bytes>(problem, range); });
}

void gemm_in_lanes(const PlainGemm& problem, Vectorising plan, Stream stream) {
  const int side = greater(greater(problem.rows, problem.columns), problem.size_k);
  in_lanes(problem.batch, side, plan, stream,
           [&](auto bytes, Range range) { gemm_range<bytes>(problem, range); });
}

void update_in_lanes(const UpdateProblem& problem, Vectorising plan, Stream stream) {
  in_lanes(problem.batch, problem.n, plan, stream,
           [&](auto bytes, Range range) { update_range<bytes>(problem, range); });
}

void gemm_by_columns(const PlainGemm& problem, Vectorising plan, Stream stream) {
  const int side = greater(greater(problem.rows, problem.columns), problem.size_k);
  const bool real = problem.dtype == Dtype::kFloat32 || problem.dtype == Dtype::kFloat64;
  require(real && side <= kLargestInLanes, "the matrices must be small and real");
  in_chunks(problem.batch, kLargestInLanes * kLargestInLanes * size_of(problem.dtype), plan, stream,
            [&](auto bytes, Range range) { gemm_columns_range<bytes>(problem, range); });
}

void update_by_columns(const UpdateProblem& problem, Vectorising plan, Stream stream) {
  const int64_t entries = (int64_t(kUpdatePanel) + greater(problem.vectors, 1)) * problem.n;
  in_chunks(problem.batch, entries * size_of(problem.dtype), plan, stream,
            [&](auto bytes, Range range) { update_columns_range<bytes>(problem, range); });
}

void pivoted_by_columns(const PivotedProblem& problem, Vectorising plan, Stream stream) {
  in_chunks(problem.batch, problem.n * size_of(problem.dtype), plan, stream,
            [&](auto bytes, Range range) { pivoted_range<bytes>(problem, range); });
}

template <class Problem, class... Options>
constexpr auto through_lapack =
    +[](const Problem& problem, Options... options, Vectorising plan, Stream stream) {
      in_chunks(problem.batch, 0, plan, stream,
                [&](auto, Range range) { by_lapack(problem, range, options...); });
    };

constexpr auto cholesky_by_lapack = through_lapack<CholeskyProblem>;
constexpr auto congruence_by_lapack = through_lapack<FactorCongruence>;
constexpr auto solve_by_lapack = through_lapack<SolveProblem>;
constexpr auto solve_gradient_by_lapack = through_lapack<SolveGradient>;
constexpr auto gemm_by_lapack = through_lapack<PlainGemm>;
constexpr auto lu_by_lapack = through_lapack<SmallLu>;
constexpr auto qr_by_lapack = through_lapack<QrProblem>;
constexpr auto eigh_by_lapack = through_lapack<EighProblem, Columns>;
constexpr auto eigh_gradient_by_lapack = through_lapack<GapProblem>;
constexpr auto svd_by_lapack = through_lapack<SvdProblem>;
constexpr auto polar_by_lapack = through_lapack<PolarProblem>;
constexpr auto lstsq_by_lapack = through_lapack<LstsqProblem, RankRule>;
constexpr auto eig_by_lapack = through_lapack<EigProblem>;
constexpr auto expm_by_lapack = through_lapack<ExpmProblem>;

}  // namespace
}  // namespace fl

PYBIND11_MODULE(_fastlinalg_cpu, module) {
  using namespace fl;
  auto program = define_program(module);
  FL_LAUNCHER(cholesky_in_lanes);
  FL_LAUNCHER(eigh_in_lanes);
  FL_LAUNCHER(lu_in_lanes);
  FL_LAUNCHER(qr_in_lanes);
  FL_LAUNCHER(svd_in_lanes);
  FL_LAUNCHER(polar_in_lanes);
  FL_LAUNCHER(solve_in_lanes);
  FL_LAUNCHER(congruence_in_lanes);
  FL_LAUNCHER(gemm_in_lanes);
  FL_LAUNCHER(update_in_lanes);
  FL_LAUNCHER(gemm_by_columns);
  FL_LAUNCHER(update_by_columns);
  FL_LAUNCHER(pivoted_by_columns);
  FL_LAUNCHER(cholesky_by_lapack);
  FL_LAUNCHER(congruence_by_lapack);
  FL_LAUNCHER(solve_by_lapack);
  FL_LAUNCHER(solve_gradient_by_lapack);
  FL_LAUNCHER(gemm_by_lapack);
  FL_LAUNCHER(lu_by_lapack);
  FL_LAUNCHER(qr_by_lapack);
  FL_LAUNCHER(eigh_by_lapack);
  FL_LAUNCHER(eigh_gradient_by_lapack);
  FL_LAUNCHER(svd_by_lapack);
  FL_LAUNCHER(polar_by_lapack);
  FL_LAUNCHER(lstsq_by_lapack);
  FL_LAUNCHER(eig_by_lapack);
  FL_LAUNCHER(expm_by_lapack);
  module.def("find_lapack", find_lapack);
}
