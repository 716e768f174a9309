// LU of a panel that is too tall for the GPU's registers, with its row swaps and the rows of U
// beside it. See LAPACK's getf2.
//
// A step is two launches. In one, many blocks eliminate the last column, and each offers its best
// row for the next. In the other, a block picks among those, and swaps two whole rows.
#include "lu/panel_results.cuh"
#include "lu/pivot.cuh"

namespace fl {
namespace {

constexpr int W = kTallPanelColumns, kThreads = 512, kRows = kThreads / W, kRun = 4;

// A negative size does not compete.
struct Candidate {
  double size;
  int row;

  FL_DEVICE void offer(Candidate other) {
    if (other.size > size || (other.size == size && other.row < row)) *this = other;
  }

  FL_DEVICE Candidate of_block() const {
    double* scratch = shared_memory<double>();
    const double largest = block_max(size, scratch);
    return {largest, int(-block_max(-double(size == largest ? row : INT32_MAX), scratch + kWarp))};
  }
};

// A lane for each of a row's entries. Step -1 only searches.
template <class T>
FL_KERNEL(kThreads, 2)
eliminate_kernel(LuPanel problem, int step, int blocks, Candidate* candidates) {
  const int own = thread_index() % W, height = problem.rows - problem.first;
  const Matrix<T> a = Matrix<T>(problem.a, blockIdx.x / blocks).from(problem.first, problem.first);
  const T upper = a.load(step, own, step >= 0);
  const auto divider = PivotDivider<T>::for_column(shuffle(upper, greater(step, 0), W));
  Candidate best{-1, INT32_MAX};
#pragma unroll 1
  for (int64_t top = step + 1 + blockIdx.x % blocks * kRun * kRows; top < height;
       top += blocks * kRun * kRows) {
    const int first = top + thread_index() / W;
    T entries[kRun];
#pragma unroll
    for (int k = 0; k < kRun; ++k)
      entries[k] = a.load(first + k * kRows, own, first + k * kRows < height);
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      const int i = first + k * kRows;
      T x = entries[k];
      const T multiplier = divider.multiplier(shuffle(x, greater(step, 0), W));
      if (step >= 0 && own >= step)
        x = own == step ? multiplier : subtract_product(x, multiplier, upper);
      a.store(i, own, x, step >= 0 && i < height);
      if (own == step + 1 && i < height) best.offer({pivot_size(x), i});
    }
  }
  best = best.of_block();
  if (thread_index() == 0) candidates[blockIdx.x] = best;
}

// A block for each matrix. Beyond the panel, the pivot's row has yet to meet the earlier steps.
template <class T>
FL_KERNEL(kThreads, 1)
swap_kernel(LuPanel problem, int step, int blocks, const Candidate* candidates) {
  const Matrix<T> a = Matrix<T>(problem.a, blockIdx.x).from(problem.first, 0);
  Candidate best{-1, INT32_MAX};
  for (int k = thread_index(); k < blocks; k += kThreads)
    best.offer(candidates[blockIdx.x * blocks + k]);
  const int chosen = best.of_block().row;
  T row[W];
#pragma unroll
  for (int k = 0; k < W; ++k) row[k] = a.load(chosen, problem.first + k);
  const bool bad = is_bad_pivot(a.load(chosen, problem.first + step), problem.strict);
  sync_block();
  for (int j = thread_index(); j < problem.columns; j += kThreads) {
    const int earlier = j >= problem.first + W && j < problem.solved_to ? step : 0;
    const T sunk = a.load(step, j);
    T risen = a.load(chosen, j);
#pragma unroll
    for (int k = 0; k < W; ++k) {
      if (k < earlier) risen = subtract_product(risen, row[k], a.load(k, j));
    }
    a.store(chosen, j, sunk), a.store(step, j, risen);
  }
  if (thread_index() != 0) return;
  record_pivot(problem, blockIdx.x, step, chosen);
  if (step == 0 || (bad && !problem.info[blockIdx.x]))
    record_info(problem, blockIdx.x, bad ? step + 1 : 0);
}

}  // namespace

void lu_tall_panel(const LuPanel& problem, TallPanel plan, Arena arena, Stream stream) {
  const int steps = lesser(W, lesser(problem.rows, problem.columns) - problem.first);
  Candidate* candidates = arena.take<Candidate>(problem.batch * plan.blocks);
  const size_t shared = 2 * kWarp * sizeof(double);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    for (int step = -1; step < steps; ++step) {
      if (step >= 0)
        launch(swap_kernel<T>, {problem.batch, kThreads, shared}, stream, problem, step,
               plan.blocks, candidates);
      launch(eliminate_kernel<T>, {problem.batch * plan.blocks, kThreads, shared}, stream, problem,
             step, plan.blocks, candidates);
    }
  });
}

}  // namespace fl
