// How the pivoted factorisation picks a pivot, and when it stops or fails.
#pragma once

#include "core/matrix.cuh"

namespace fl {

// The remaining diagonal entries of some rows.
template <class R>
struct Survey {
  R largest = -kInfinity<R>;
  R smallest = kInfinity<R>;  // -Inf for any that is not finite.
  int row = kUnbounded;       // The first of the largest.

  FL_DEVICE void see(R entry, int i) { join({entry, is_finite(entry) ? entry : -kInfinity<R>, i}); }

  FL_DEVICE void join(const Survey& other) {
    smallest = fmin(smallest, other.smallest);
    if (other.largest > largest || (other.largest == largest && other.row < row)) {
      largest = other.largest, row = other.row;
    }
  }
};

template <class R>
class Stopping {
 public:
  FL_DEVICE Stopping(const Survey<R>& diagonal, int n, double tolerance)
      : top_(fmin(fmax(diagonal.largest, R(0)), kLargest<R>)),
        noise_(n * kEpsilon<R> * top_),
        least_(R(tolerance) * top_),
        floor_(-fmin(fmax(fmax(noise_, least_), sqrt(kEpsilon<R>) * top_), kLargest<R>)) {}

  FL_DEVICE bool allows(const Survey<R>& found) const { return found.smallest >= floor_; }
  FL_DEVICE bool fails(const Survey<R>& found) const { return found.smallest < floor_; }

  // Whether the largest entry becomes a pivot.
  FL_DEVICE bool takes(const Survey<R>& found) {
    if (!(found.largest > 0 && found.largest >= least_)) return false;
    // After a pivot that may be nothing but rounding, a negative entry proves nothing.
    if (found.largest < noise_) floor_ = -kLargest<R>;
    return true;
  }

 private:
  const R top_, noise_, least_;
  R floor_;
};

}  // namespace fl
