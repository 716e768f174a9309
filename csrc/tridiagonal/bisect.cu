// The eigenvalues of a tridiagonal matrix by Sturm counts. A group of lanes has an eigenvalue, and
// cuts its interval at as many points: one for full batches, more to shorten the wait for few.
//
// All groups of a matrix start from one interval and cut it the same number of times, so their
// results ascend even where rounding makes the counts inconsistent.
#include "core/collective.cuh"
#include "tridiagonal/tridiagonal.h"

namespace fl {
namespace {

constexpr int kThreads = 64;

template <class R>
FL_DEVICE int count_below(const R* d, const R* e, int n, R shift) {
  constexpr R kSmallestPivot = kEpsilon<R> * kEpsilon<R>;
  R pivot = d[0] - shift;
  int count = pivot < 0;
#pragma unroll 8
  for (int i = 1; i < n; ++i) {
    if (fabs(pivot) < kSmallestPivot) pivot = pivot < 0 ? -kSmallestPivot : kSmallestPivot;
    pivot = fma(-e[i - 1] * e[i - 1], fast_reciprocal(pivot), d[i] - shift);
    count += pivot < 0;
  }
  return count;
}

template <class R>
FL_KERNEL(kThreads, 1)
bisect_kernel(Tridiagonal t, R* values, int lanes, int steps) {
  const int n = t.n, warps = ceil_div(n * lanes, kWarp);
  const int64_t index = global_warp_index() / warps;
  if (index >= t.batch || t.skip[index]) return;
  const int j = (global_warp_index() % warps * kWarp + lane_index()) / lanes,
            lane = lane_index() % lanes;
  const R *d = t.diagonal<R>(index), *e = t.coupling<R>(index);

  R radius = 0;
  for (int i = lane_index(); i < n; i += kWarp) {
    radius = fmax(radius, fabs(d[i]) + (i > 0 ? fabs(e[i - 1]) : 0) + (i < n - 1 ? fabs(e[i]) : 0));
  }
  R high = group_max(radius) * (1 + 4 * kEpsilon<R>), low = -high;
  const R share = R(lane + 1) / (lanes + 1);
  for (int step = 0; step < steps; ++step) {
    const R point = fma(high - low, share, low);
    const int passed = __popc(group_ballot(count_below(d, e, n, point) <= j, lanes));
    const R before = shuffle(point, greater(passed - 1, 0), lanes),
            after = shuffle(point, passed, lanes);
    if (passed > 0) low = before;
    if (passed < lanes) high = after;
  }
  if (j < n && lane == 0) values[index * t.pitch + j] = (low + high) / 2;
}

}  // namespace

void bisect(const Tridiagonal& t, void* values, int lanes, Stream stream) {
  with_scalar(t.dtype, [&](auto scalar) {
    using R = Real<decltype(scalar)>;
    const int64_t threads = t.batch * round_up(t.n * lanes, kWarp);
    const int steps = std::ceil((std::numeric_limits<R>::digits + 3) / std::log2(lanes + 1));
    launch(bisect_kernel<R>, {ceil_div(threads, kThreads), kThreads}, stream, t,
           static_cast<R*>(values), lanes, steps);
  });
}

}  // namespace fl
