// Turns square matrices with graded rows into ones with graded columns, and their results back.
// LAPACK's gejsv may take the adjoint for the same reason.
#include "svd/lines.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256, kLinesEach = 4;

template <class T>
FL_KERNEL(kThreads, 1)
find_grading_kernel(Turning problem, int warps) {
  const int64_t index = global_warp_index() / warps;
  if (index >= problem.batch || (problem.skip && problem.skip[index])) return;
  const int n = problem.n;
  for (int line = global_warp_index() % warps; line < 2 * n; line += warps) {
    if (size_if_small(Matrix<T>(problem.b, index), n, n, line) > 0 && lane_index() == 0)
      atomicMax(problem.grading + index, int(line < n ? kColumns : kRowsOnly));
  }
}

// Swaps the entries of two matrices, or only their lower triangles. A warp takes columns in turn.
template <class T>
FL_KERNEL(kThreads, 1)
swap_kernel(Turning problem, Matrices one, Matrices other, bool lower, int warps) {
  const int64_t index = global_warp_index() / warps;
  if (index >= problem.batch || problem.grading[index] != kRowsOnly) return;
  const Matrix<T> a(one, index), b(other, index);
  for (int j = global_warp_index() % warps; j < problem.n; j += warps) {
    for (int i = lower * j + lane_index(); i < problem.n; i += kWarp) {
      const T x = a.load(i, j), y = b.load(i, j);
      a.store(i, j, y), b.store(i, j, x);
    }
  }
}

int warps_each(const Turning& problem) { return ceil_div(problem.n, kLinesEach); }
Launch shape(const Turning& problem) {
  return {ceil_div(problem.batch * warps_each(problem) * kWarp, kThreads), kThreads};
}

}  // namespace

void turn_graded_rows(const Turning& problem, Stream stream) {
  clear_async(problem.grading, problem.batch * sizeof(int), stream);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(find_grading_kernel<T>, shape(problem), stream, problem, warps_each(problem));
    launch(swap_kernel<T>, shape(problem), stream, problem, problem.b, problem.b.adjoint(), true,
           warps_each(problem));
  });
}

void swap_turned_bases(const Turning& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(swap_kernel<decltype(scalar)>, shape(problem), stream, problem, problem.u, problem.v,
           false, warps_each(problem));
  });
}

}  // namespace fl
