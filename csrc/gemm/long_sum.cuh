// Keeps the error of a thread's running sums from growing with their length.
//
// When many terms are equal, the roundings of a serial sum all lean one way. So the sums are parked
// at intervals, and go on from the rounding error of that addition (Kahan, 1965). The parked totals
// are touched seldom enough to lie in local memory, and cost the inner loop no registers.
#pragma once

#include "core/scalar.cuh"

namespace fl {

template <class R, int kCount>
class LongSums {
 public:
  FL_DEVICE void park(R* running, bool first) const {
    R* totals = in_local_memory(totals_);
    if (first) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        totals[i] = running[i];
        running[i] = 0;
      }
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const R before = totals[i], after = before + running[i];
        totals[i] = after;
        running[i] -= after - before;
      }
    }
  }

  // Only after a parking.
  FL_DEVICE void collect(R* running) const {
    const R* totals = in_local_memory(totals_);
#pragma unroll
    for (int i = 0; i < kCount; ++i) running[i] += totals[i];
  }

  FL_DEVICE explicit LongSums(R (&totals)[kCount]) : totals_(totals) {}

 private:
  R* const totals_;
};

}  // namespace fl
