// Cholesky with diagonal pivoting, left-looking: a step reads one column of A and the factor so
// far. See Higham, "Analysis of the Cholesky decomposition of a semi-definite matrix", 1990.
// See LAPACK's pstf2.
//
// A thread has rows, and what remains of their diagonal entries. A step ends with the search for
// the largest of those, in which the blocks of a group meet.
#include "cholesky/cholesky.h"
#include "cholesky/stopping.cuh"
#include "core/dataflow.cuh"

namespace fl {
namespace {

constexpr int kMostThreads = 1024;

template <class R>
FL_DEVICE Survey<R> of_warp(const Survey<R>& mine) {
  const R top = group_max(mine.largest);
  return {top, -group_max(-mine.smallest), group_min(mine.largest == top ? mine.row : kUnbounded)};
}

template <class R>
struct Scratch {
  R* remaining;        // For each row; +Inf once it has been a pivot.
  Survey<R>* surveys;  // For each block of a group, in even and odd steps.
  int* counters;
};

template <class T>
class PivotedFactorizer {
  using R = Real<T>;

 public:
  FL_DEVICE PivotedFactorizer(const PivotedProblem& problem, const Scratch<R>& scratch)
      : problem_(problem),
        scratch_(scratch),
        index_(blockIdx.x / problem.group_size),
        first_(blockIdx.x % problem.group_size * block_threads() + thread_index()),
        stride_(problem.group_size * block_threads()),
        a_(problem.a, index_),
        l_(Matrix<T>::column_major(
            static_cast<T*>(problem.factor) + index_ * problem.n * problem.width, problem.n)),
        remaining_(scratch.remaining + index_ * problem.n) {}

  FL_DEVICE void run() {
    const int n = problem_.n;
    Survey<R> found;
    for (int i = first_; i < n; i += stride_) found.see(remaining_[i] = real(a_.load(i, i)), i);
    found = of_group(found, 0);
    Stopping<R> stopping(found, n, problem_.tolerance);
    int rank = 0;
    for (; stopping.allows(found) && rank < lesser(n, problem_.width); ++rank) {
      if (!stopping.takes(found)) break;
      if (first_ == 0) problem_.pivots[index_ * problem_.width + rank] = found.row;
      found = of_group(eliminate(rank, found.row, found.largest), rank + 1);
    }
    conclude(rank, stopping.fails(found));
  }

 private:
  const PivotedProblem& problem_;
  const Scratch<R>& scratch_;
  const int64_t index_;
  const int first_, stride_;
  const Matrix<T> a_, l_;
  R* const remaining_;

  // Also makes visible what the group has written.
  FL_DEVICE Survey<R> of_group(Survey<R> mine, int step) const {
    const int group_size = problem_.group_size, warps = block_threads() / kWarp;
    Survey<R>* parts = shared_memory<Survey<R>>() + step % 2 * warps;
    mine = of_warp(mine);
    if (lane_index() == 0) parts[warp_index()] = mine;
    sync_block();
    mine = of_warp(lane_index() < warps ? parts[lane_index()] : Survey<R>());
    if (group_size == 1) return mine;
    parts = scratch_.surveys + (2 * index_ + step % 2) * group_size;
    int* arrived = scratch_.counters + kTicketCounters + index_;
    if (thread_index() == 0) {
      parts[blockIdx.x % group_size] = mine;
      add_release(arrived, 1);
    }
    await_signals(arrived, (step + 1) * group_size);
#pragma unroll 4
    for (int member = lane_index(); member < group_size; member += kWarp) mine.join(parts[member]);
    return of_warp(mine);
  }

  FL_DEVICE Survey<R> eliminate(int j, int pivot_row, R pivot) const {
    constexpr int kAtOnce = sizeof(T) == 4 ? 12 : 32 / sizeof(T);
    const R length = sqrt(pivot);
    Survey<R> found;
#pragma unroll 1
    for (int i = first_; i < problem_.n; i += stride_) {
      const R before = remaining_[i];
      const bool open = before < kInfinity<R> && i != pivot_row;
      const T entry = a_.load_hermitian(i, pivot_row, open);
      T sum = 0;
#pragma unroll 1
      for (int first = 0; first < j && open; first += kAtOnce) {
        T mine[kAtOnce], theirs[kAtOnce], part = 0;
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) {
          mine[k] = l_.load(i, first + k, first + k < j);
          theirs[k] = l_.load(pivot_row, first + k, first + k < j);
        }
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) part = add_product(part, mine[k], conj(theirs[k]));
        sum = sum + part;
      }
      const T x = from_parts<T>(real(entry - sum) / length, imag(entry - sum) / length);
      l_.store(i, j, i == pivot_row ? T(length) : x);
      remaining_[i] = open ? before - squared(x) : kInfinity<R>;
      if (open) found.see(before - squared(x), i);
    }
    return found;
  }

  FL_DEVICE void conclude(int rank, bool failed) const {
    const int kept = failed ? 0 : rank;
    for (int i = first_; i < problem_.n; i += stride_) {
      for (int j = kept; j < problem_.width; ++j) l_.store(i, j, failed ? not_a_number<T>() : T(0));
    }
    for (int j = kept + first_; j < problem_.width; j += stride_) {
      problem_.pivots[index_ * problem_.width + j] = -1;
    }
    if (first_ > 0) return;
    problem_.ranks[index_] = kept;
    problem_.info[index_] = failed ? rank + 1 : 0;
  }
};

template <class T>
FL_KERNEL(kMostThreads, 1)
cholesky_pivoted_kernel(PivotedProblem problem, Scratch<Real<T>> scratch) {
  PivotedFactorizer<T>(problem, scratch).run();
}

}  // namespace

void cholesky_pivoted(const PivotedProblem& problem, Arena arena, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    using R = Real<T>;
    const bool shared = problem.group_size > 1;
    const int64_t blocks = problem.batch * problem.group_size;
    const Scratch<R> scratch{arena.take<R>(problem.batch * problem.n),
                             arena.take<Survey<R>>(2 * shared * blocks),
                             take_counters(shared, problem.batch, arena, stream)};
    launch(cholesky_pivoted_kernel<T>,
           {blocks, problem.threads, 2 * problem.threads / kWarp * sizeof(Survey<R>), shared},
           stream, problem, scratch);
  });
}

}  // namespace fl
