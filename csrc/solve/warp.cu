// Solves for n ≤ 32: N = 8, 16 or 32 lanes stage a triangle in shared memory.
// See BLAS's trsm and LAPACK's potrs.
//
// A single right-hand side is spread over the lanes, an unknown each. Of several, each lane takes
// one, and they pass through shared memory so that global accesses run along the lanes.
#include "core/lane_square.cuh"
#include "solve/forward.cuh"
#include "solve/substitute.cuh"

namespace fl {
namespace {

constexpr int kThreads = 64;

// Leaves reciprocals on the diagonal, and the identity beyond the matrix. Returns what the lane's
// equation has been multiplied by.
template <class T, int N>
FL_DEVICE Real<T> stage_triangle(const SolveProblem& problem, const Matrix<T>& lower, int lane,
                                 LaneSquare<T, N>& square) {
  square.stage(lower, {problem.n, problem.n, -problem.unit});
  sync_warp();
  T& diagonal = square.columns[lane].at[lane];
  const bool stored = lane < problem.n && !problem.unit;
  const Real<T> lift = stored && !problem.twice ? pivot_lift(diagonal) : 1;
#pragma unroll 1
  for (int j = 0; lift != 1 && j <= lane; ++j)
    square.columns[j].at[lane] = square.columns[j].at[lane] * lift;
  diagonal = stored ? reciprocal(diagonal) : T(1);
  sync_warp();
  return lift;
}

template <class T, int N>
FL_KERNEL(kThreads, sizeof(T) == 4 ? 16 : 1)
solve_single_kernel(SolveProblem problem) {
  const int n = problem.n, lane = thread_index() % N;
  const int64_t wanted = global_thread_index() / N, index = lesser(wanted, problem.batch - 1);
  const Forward<T> view(problem, index);
  auto& square = shared_memory<LaneSquare<T, N>>()[thread_index() / N];
  const auto& columns = square.columns;
  T x = view.b.load(lane, 0, lane < n);
  x = x * stage_triangle(problem, view.lower, lane, square);

  const T inverse = columns[lane][lane];
#pragma unroll 4
  for (int j = 0; j < n - 1; ++j) {
    const T known = shuffle(x * inverse, j, N), coefficient = columns[j][lane];
    if (lane > j) x = subtract_product(x, coefficient, known);
  }
  x = x * inverse;
  if (problem.twice) {
#pragma unroll 4
    for (int i = n - 1; i > 0; --i) {
      const T known = shuffle(x * conj(inverse), i, N), coefficient = columns[lane][i];
      if (lane < i) x = subtract_product(x, conj(coefficient), known);
    }
    x = x * conj(inverse);
  }
  view.x.store(lane, 0, x, lane < n && wanted == index);
}

template <class T, int N>
FL_KERNEL(kThreads, 1)
solve_several_kernel(SolveProblem problem) {
  const int n = problem.n, lane = thread_index() % N, groups = ceil_div(problem.nrhs, N);
  const int64_t group = global_thread_index() / N;
  const int64_t index = lesser(group / groups, problem.batch - 1);
  const int first = (group - index * groups) * N;  // Past the end for a group beyond the batch.
  const auto inside = [&](int i, int j) { return i < n && j < problem.nrhs - first; };
  const Forward<T> view(problem, index);
  auto& [triangle, nrhs] = shared_memory<LaneSquare<T, N>[2]>()[thread_index() / N];
  nrhs.stage(view.b.from(0, first), {n, problem.nrhs - first, N});
  const Real<T> lift = stage_triangle(problem, view.lower, lane, triangle);
#pragma unroll 1
  for (int j = 0; lift != 1 && j < N; ++j)
    nrhs.columns[j].at[lane] = nrhs.columns[j].at[lane] * lift;
  sync_warp();

  T x[N];
  nrhs.read_column(x);
  substitute(triangle.columns, problem.twice, x);
  const Matrix<T> out = view.x.from(0, first);
  if (out.row_major()) {
#pragma unroll
    for (int i = 0; i < N; ++i) out.transposed().store(lane, i, x[i], inside(i, lane));
    return;
  }
  nrhs.write_column(x);
  sync_warp();
#pragma unroll
  for (int j = 0; j < N; ++j) x[j] = nrhs.columns[j][lane];
#pragma unroll
  for (int j = 0; j < N; ++j) out.store(lane, j, x[j], inside(lane, j));
}

}  // namespace

void solve_warp(const SolveProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<8, 16, 32>(problem.n, [&](auto size) {
      using T = decltype(scalar);
      constexpr int N = decltype(size)::value;
      const bool single = problem.nrhs == 1;
      const int64_t blocks = ceil_div(problem.batch * round_up(problem.nrhs, N), kThreads);
      launch(single ? solve_single_kernel<T, N> : solve_several_kernel<T, N>,
             {blocks, kThreads, (single ? 1 : 2) * kThreads / N * sizeof(LaneSquare<T, N>)}, stream,
             problem);
    });
  });
}

}  // namespace fl
