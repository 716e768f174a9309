// The eigenvalues of a tridiagonal matrix by bisection on Sturm counts, a thread for each.
//
// All threads of a matrix start from one interval and halve it the same number of times, so their
// results ascend even where rounding makes the counts inconsistent.
#include "core/collective.cuh"
#include "eigh_large/phases.h"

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
bisect_kernel(Reduction reduction, R* values) {
  const int n = reduction.n, warps = ceil_div(n, kWarp);
  const int64_t index = global_warp_index() / warps;
  if (index >= reduction.batch || reduction.skip[index]) return;
  const int j = global_warp_index() % warps * kWarp + lane_index();
  const R *d = reduction.diagonal<R>(index), *e = reduction.coupling<R>(index);

  R radius = 0;
  for (int i = lane_index(); i < n; i += kWarp) {
    radius = fmax(radius, fabs(d[i]) + (i > 0 ? fabs(e[i - 1]) : 0) + (i < n - 1 ? fabs(e[i]) : 0));
  }
  R high = group_max(radius) * (1 + 4 * kEpsilon<R>), low = -high;
  for (int step = 0; step < std::numeric_limits<R>::digits + 3; ++step) {
    const R middle = (low + high) / 2;
    (count_below(d, e, n, middle) > j ? high : low) = middle;
  }
  if (j < n) values[index * reduction.pitch + j] = (low + high) / 2;
}

}  // namespace

void bisect(const Reduction& reduction, void* values, Stream stream) {
  with_scalar(reduction.dtype, [&](auto scalar) {
    using R = Real<decltype(scalar)>;
    const int64_t threads = reduction.batch * round_up(reduction.n, kWarp);
    launch(bisect_kernel<R>, {ceil_div(threads, kThreads), kThreads}, stream, reduction,
           static_cast<R*>(values));
  });
}

}  // namespace fl
