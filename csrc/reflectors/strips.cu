// Q C for short columns: a block keeps a strip of C in registers while all reflectors pass.
// See LAPACK's orm2r.
//
// This is plain arithmetic, but C is read and written once, and nothing is prepared beforehand.
#include "core/phase.cuh"
#include "reflectors/strip.cuh"

namespace fl {
namespace {

template <class T>
FL_DEVICE void fix_phases(Strip<T>& strip) {
  constexpr int kEach = Strip<T>::kEach;
#pragma unroll
  for (int c = 0; c < Strip<T>::kColumns; ++c) {
    T(&column)[kEach] = strip.at[c];
    Phase<T> phase;
#pragma unroll
    for (int e = 0; e < kEach; ++e) phase.see(column[e]);
    phase.largest = group_max(phase.largest, strip.lanes);
    int mine = kEach;
    T chosen = 0;
#pragma unroll
    for (int e = kEach - 1; e >= 0; --e) {
      mine = phase.qualifies(column[e]) ? e : mine;
      chosen = phase.qualifies(column[e]) ? column[e] : chosen;
    }
    const int row = strip.row(mine);
    if (group_min(row, strip.lanes) != row) mine = -1, chosen = 0;
    const T factor = phase.factor(group_sum(chosen, strip.lanes)), peak = phase.peak();
#pragma unroll
    for (int e = 0; e < kEach; ++e) column[e] = e == mine ? peak : column[e] * factor;
  }
}

template <class T>
FL_KERNEL(kMostStripThreads, 1)
reflect_strip_kernel(Reflectors q, Reflected c, int lanes) {
  const int width = Strip<T>::width(lanes, block_threads()), strips = ceil_div(c.columns, width);
  // Of the identity, the last strips have the most work.
  const int index = blockIdx.x / strips, first = (strips - 1 - blockIdx.x % strips) * width;
  if (q.skip && q.skip[index]) return;
  const Matrix<T> target = Matrix<T>(c.matrices, index).from(0, first);
  Strip<T> strip(lanes, q.rows);
  const int warp_width = Strip<T>::width(lanes, kWarp),
            warp_first = first + strip.warp * warp_width;
  int count = q.count, limit = warp_first < c.columns ? count : 0;
  if (c.identity) {
    strip.for_each([&](int i, int j, T& x) { x = Real<T>(i == first + strip.column(j)); });
    count = lesser(count, first + width);
    limit = lesser(limit, warp_first + warp_width);
  } else {
    strip.load(target, q.rows, c.columns - first);
  }
  ReflectorStream<T>(strip, q, index).template apply<false>(count, limit, [](int) {});
  if (c.fix_phases) fix_phases(strip);
  strip.store(target, q.rows, c.columns - first);
}

}  // namespace

void reflect_strips(const Reflectors& q, const Reflected& c, Reflecting plan, Stream stream) {
  require(q.rows * size_of(q.dtype) <= plan.lanes * kStripLaneBytes && plan.lanes <= kWarp &&
              plan.threads <= kMostStripThreads,
          "invalid plan for strips");
  with_scalar(q.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int64_t blocks = q.batch * ceil_div(c.columns, Strip<T>::width(plan.lanes, plan.threads));
    launch(reflect_strip_kernel<T>,
           {blocks, plan.threads, ReflectorStream<T>::shared_bytes(plan.lanes)}, stream, q, c,
           plan.lanes);
  });
}

}  // namespace fl
