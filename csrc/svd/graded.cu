// Gives the small singular values of a graded matrix their digits, by one-sided block Jacobi
// (jacobi/block_sweeps.cuh) on the columns of X = B V, as LAPACK's gejsv does after its QR. With
// the eigensolver's V, only the columns of small values are far from orthogonal, so few sweeps
// remain.
#include "jacobi/block_sweeps.cuh"
#include "svd/lines.cuh"
#include "svd/values.cuh"

namespace fl {
namespace {

using jacobi::kThreads, jacobi::kWidth, jacobi::Sides, jacobi::Work;

// Without V, the graded rows of a nearly square matrix take about 45 at n = 512.
constexpr int kMostSweeps = 150;

template <class T>
using Task = jacobi::Task<T, Sides::kOne>;

// Warps share out each matrix's rows and columns.
template <class T>
FL_KERNEL(kThreads, 1)
find_graded_kernel(GradedProblem problem, SvdParts parts, Work work, int warps) {
  using R = Real<T>;
  const int64_t index = global_warp_index() / warps;
  if (index >= problem.batch || parts.solved[index]) return;
  const int n = problem.columns;
  if (scaled_value<R>(parts, index, n, n - 1) >=
      R(resolution(parts, n)) * scaled_value<R>(parts, index, n, 0))
    return;
  const Matrix<T> b(problem.b, index);
  for (int line = global_warp_index() % warps; line < n + problem.rows; line += warps) {
    const R largest = size_if_small(b, problem.rows, n, line);
    if (largest == 0) continue;
    if (lane_index() == 0) work.enlist(index);
    if (line >= n) return;
    // The errors of V would bury such a column in B V.
    if (!parts.squares && largest < kEpsilon<T>) work.states[index].afresh = 1;
  }
}

// Where an entry of the stack comes from, and returns to.
template <class T>
FL_DEVICE Matrix<T> home_of(const GradedProblem& problem, int64_t index, int i, int j) {
  return i < problem.rows ? Matrix<T>(problem.x, index).from(i, j)
                          : Matrix<T>(problem.v, index).from(i - problem.rows, j);
}

template <class T>
FL_DEVICE void load(const GradedProblem& problem, const Task<T>& task, const jacobi::State& state) {
  const bool afresh = state.afresh;
  const Matrix<T> b(problem.b, task.index);
  task.for_own_entries([&](int i, int, int j) {
    const int below = i - problem.rows;
    task.stack().store(i, j,
                       !afresh     ? home_of<T>(problem, task.index, i, j).load(0, 0)
                       : below < 0 ? b.load(i, j)
                                   : T(Real<T>(below == j)));
  });
}

// In descending order of length. Resolved values stay: the rotations' rounding adds up in those.
template <class T>
FL_DEVICE void store(const GradedProblem& problem, const SvdParts& parts, const Task<T>& task,
                     bool converged) {
  const int n = problem.columns;
  int* ranks = task.shared().ranks;
  if (const int c = thread_index(); c < kWidth && task.column(c) < n) {
    const int j = task.column(c), rank = ranks[c] = n - 1 - rank_of(task.diagonal(), n, j);
    const double bound = squared(resolution(parts, n)) * square_of<Real<T>>(parts, task.index * n);
    if (task.chunk == 0 && rank > 0 && square_of<Real<T>>(parts, task.index * n + rank) < bound) {
      set_square<Real<T>>(parts, task.index * n + rank,
                          fmin(task.diagonal()[j], bound * (1 - 4 * kEpsilon<T>)));
    }
    if (!converged && j == 0 && task.chunk == 0) parts.solved[task.index] = kInaccurate;
  }
  sync_block();
  if (!problem.v.data) return;
  task.for_own_entries([&](int i, int c, int j) {
    home_of<T>(problem, task.index, i, ranks[c]).store(0, 0, task.stack().load(i, j));
  });
}

template <class T>
FL_KERNEL(kThreads, sizeof(T) == 16 ? 1 : 2)
refine_graded_kernel(GradedProblem problem, SvdParts parts, Work work) {
  jacobi::run_sweeps<T, Sides::kOne>(
      work, kMostSweeps, [&](const Task<T>& task) { load(problem, task, work.states[task.index]); },
      [](const Task<T>&) {},
      [&](const Task<T>& task, bool converged) { store(problem, parts, task, converged); });
}

}  // namespace

void svd_graded(const GradedProblem& problem, const SvdParts& parts, Arena arena, Stream stream) {
  const int64_t batch = problem.batch, n = problem.columns, pairs = batch * ceil_div(n, kWidth);
  const int chunks =
      greater<int64_t>(1, lesser<int64_t>(problem.blocks / pairs, problem.rows / 512));
  Work work(batch, problem.rows, n, problem.v.data, chunks, arena);
  clear_async(work.counters, work.counter_count * sizeof(int), stream);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    work.take_stacks<T>(batch, arena);
    const int warps = lesser<int64_t>(ceil_div(problem.rows + n, 32), 4096);
    launch(find_graded_kernel<T>, {ceil_div(batch * warps * kWarp, kThreads), kThreads}, stream,
           problem, parts, work, warps);
    launch(refine_graded_kernel<T>,
           {lesser<int64_t>(pairs * chunks, problem.blocks), kThreads,
            sizeof(typename Task<T>::Storage)},
           stream, problem, parts, work);
  });
}

}  // namespace fl
