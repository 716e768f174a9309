// The decisions between the QR, the triangular solves and the SVD of a large least-squares problem.
// See lstsq.h for the method, and LAPACK's gelss.
#include "core/collective.cuh"
#include "lstsq/threshold.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256;

// Calls visit(j) for the warp's columns.
template <class Visit>
FL_DEVICE void each_column(int n, Visit visit) {
#pragma unroll 1
  for (int j = warp_index(); j < n; j += block_threads() / kWarp) visit(j);
}

// Of the triangle's column j. One that is not finite has an infinite mantissa.
template <class T>
FL_DEVICE Length<Real<T>> length_of(const Matrix<T>& triangle, int j) {
  Real<T> most = 0;
  for (int i = lane_index(); i <= j; i += kWarp)
    most = fmax(most, magnitude(*triangle.address(i, j)));
  const Scaling scaling(group_max(most));
  const Real<T> sum = group_sum(sum_over<kWarp>(
      lane_index(), j + 1, [&](int i) { return squared(*triangle.address(i, j) * scaling.down); }));
  return {magnitude(sqrt(sum)), exponent_of(scaling.up)};
}

// Of ‖R‖₂, in the unit of ‖R‖_F. That of a tall matrix is nearly diagonal, and then far below it.
template <class T, class R>
FL_DEVICE R norm_bound(const Matrix<T>& triangle, int n, Length<R> whole, R* scratch) {
  R largest = 0, sum = 0;
  for (int j = thread_index(); j < n; j += block_threads()) {
    const R square = squared(triangle.load(j, j) * shifted(R(1), -whole.exponent));
    largest = fmax(largest, square), sum += square;
  }
  largest = block_max(largest, scratch), sum = block_sum(sum, scratch + kWarp);
  const R above = squared(whole.mantissa) * (1 + n * kEpsilon<R>)-sum;
  return fmin(whole.mantissa, sqrt(largest) + sqrt(above));
}

// A block for each matrix.
template <class T>
FL_KERNEL(4 * kThreads, 1)
bound_ranks_kernel(RankBounds problem) {
  using R = Real<T>;
  const Matrix<T> triangle(problem.triangle, blockIdx.x), bounds(problem.bounds, blockIdx.x);
  Length<R> whole{0, exponent_of(R(0))};
  each_column(problem.n, [&](int j) {
    const Length<R> own = length_of(triangle, j);
    const bool singular = magnitude(triangle.load(j, j)) == 0;
    bounds.store(j, j, singular ? kNan<R> : bound_of<R>(problem.threshold, own, {}, 0),
                 lane_index() == 0);
    const int exponent = greater(whole.exponent, own.exponent);
    whole = {sqrt(squared(shifted(whole.mantissa, whole.exponent - exponent)) +
                  squared(shifted(own.mantissa, own.exponent - exponent))),
             exponent};
  });
  R* scratch = shared_memory<R>();
  const int exponent = block_max(R(whole.exponent), scratch);
  const R share = squared(shifted(whole.mantissa, whole.exponent - exponent));
  whole = {sqrt(block_sum(lane_index() == 0 ? share : 0, scratch + kWarp)), exponent};
  if (thread_index() == 0)
    problem.info[blockIdx.x] = is_finite(whole.mantissa) ? kSolved : kNotFinite;
  if (problem.threshold.rtol == 0) return;
  whole.mantissa = norm_bound(triangle, problem.n, whole, scratch + 2 * kWarp);
  const R shared = bound_of<R>(problem.threshold, {}, whole, 0);
  for (int j = thread_index(); j < problem.n; j += block_threads())
    bounds.store(j, j, shared, real(bounds.load(j, j)) < shared);
}

// A warp for each matrix, here and below.
template <class T>
FL_KERNEL(kThreads, 1)
judge_ranks_kernel(RankVerdict problem) {
  using R = Real<T>;
  const int64_t index = global_warp_index();
  if (index >= problem.batch) return;
  const bool failed = problem.info[index];
  bool full = !failed && allowed_rank(problem.given, index, problem.n) == problem.n;
  for (int test = 0; test < problem.tests; ++test) {
    const R* sums =
        static_cast<const R*>(problem.sums) + (test * problem.batch + index) * problem.n;
    full &= group_sum(sum_over<kWarp>(lane_index(), problem.n, [&](int j) { return sums[j]; })) < 1;
  }
  if (lane_index() > 0) return;
  problem.full[index] = full;
  problem.needless[index] = full || failed;
}

template <class T>
FL_KERNEL(kThreads, 1)
count_pivots_kernel(PivotCount problem) {
  const int64_t index = global_warp_index();
  if (index >= problem.batch) return;
  int rank = 0;
  bool finite = true;
  for (int j = lane_index(); j < problem.n; j += kWarp) {
    const Real<T> size = magnitude(Matrix<T>(problem.triangle, index).load(j, j));
    rank += size > 0, finite &= is_finite(size);
  }
  rank = group_sum(rank), finite = !ballot(!finite);
  if (lane_index() > 0) return;
  problem.rank[index] = finite ? rank : 0;
  problem.info[index] = finite ? kSolved : kNotFinite;
}

template <class R>
FL_KERNEL(kThreads, 1)
truncate_values_kernel(Truncation problem) {
  const int64_t index = global_warp_index();
  if (index >= problem.batch) return;
  const int n = problem.n, allowed = allowed_rank(problem.given, index, n);
  const int earlier = problem.full ? problem.info[index] : 0;
  const int info = earlier ? earlier : problem.solved[index];
  const R* values = static_cast<const R*>(problem.values) + index * n;
  R* reciprocals = static_cast<R*>(problem.reciprocals) + index * n;
  const R limit = bound_of<R>(problem.cut, {}, {fmax(fabs(values[0]), fabs(values[n - 1])), 0}, 0);
  int rank = 0;
  for (int j = lane_index(); j < n; j += kWarp) {
    const R own = fabs(values[j]);
    int place = 0;
    for (int k = 0; k < (allowed < n ? n : 0); ++k)
      place += k < j ? fabs(values[k]) >= own : fabs(values[k]) > own;
    const bool stays = own > limit && place < allowed;
    reciprocals[j] = info ? kNan<R> : stays ? 1 / values[j] : 0, rank += stays;
  }
  rank = group_sum(rank);
  sync_warp();
  if (lane_index() > 0) return;
  problem.rank[index] = info ? 0 : problem.full && problem.full[index] ? n : rank;
  problem.info[index] = info;
}

Launch by_warps(int64_t batch) { return {ceil_div(batch * kWarp, kThreads), kThreads}; }

}  // namespace

void bound_ranks(const RankBounds& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int threads = problem.n > 2 * kWarp ? 4 * kThreads : kThreads;
    launch(bound_ranks_kernel<T>, {problem.batch, threads, 4 * kWarp * sizeof(Real<T>)}, stream,
           problem);
  });
}

void judge_ranks(const RankVerdict& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(judge_ranks_kernel<decltype(scalar)>, by_warps(problem.batch), stream, problem);
  });
}

void count_pivots(const PivotCount& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(count_pivots_kernel<decltype(scalar)>, by_warps(problem.batch), stream, problem);
  });
}

void truncate_values(const Truncation& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(truncate_values_kernel<Real<decltype(scalar)>>, by_warps(problem.batch), stream,
           problem);
  });
}

}  // namespace fl
