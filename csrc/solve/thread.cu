// Solves for n ≤ 4: a thread reads the triangle and one right-hand side, through L1.
// See BLAS's trsv and LAPACK's potrs.
#include "core/collective.cuh"
#include "solve/forward.cuh"
#include "solve/substitute.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256;

template <class T, int N>
FL_KERNEL(kThreads, 1)
solve_thread_kernel(SolveProblem problem) {
  const int64_t index = global_thread_index() / problem.nrhs;
  if (index >= problem.batch) return;
  const int system = global_thread_index() - index * problem.nrhs;
  const Forward<T> view(problem, index);
  T columns[N][N], x[N];
#pragma unroll
  for (int j = 0; j < N; ++j) {
    x[j] = view.b.load(j, system);
#pragma unroll
    for (int i = j; i < N; ++i) columns[j][i] = view.lower.load(i, j, i > j || !problem.unit);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const Real<T> lift = problem.unit || problem.twice ? 1 : pivot_lift(columns[i][i]);
    x[i] = x[i] * lift;
#pragma unroll
    for (int j = 0; j <= i; ++j) columns[j][i] = columns[j][i] * lift;
  }
#pragma unroll
  for (int j = 0; j < N; ++j) columns[j][j] = problem.unit ? T(1) : reciprocal(columns[j][j]);
  substitute(columns, problem.twice, x);
#pragma unroll
  for (int i = 0; i < N; ++i) view.x.store(i, system, x[i]);
}

}  // namespace

void solve_thread(const SolveProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<1, 2, 3, 4>(problem.n, [&](auto size) {
      launch(solve_thread_kernel<decltype(scalar), decltype(size)::value>,
             {ceil_div(problem.batch * problem.nrhs, kThreads), kThreads}, stream, problem);
    });
  });
}

}  // namespace fl
