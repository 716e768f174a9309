// When one-sided Jacobi leaves two columns alone, for a matrix in a thread or in a lane.
#pragma once

#include "core/scalar.cuh"
#include "svd/svd.h"

namespace fl {

// Entries are lifted from near 1 to this, which keeps the fourth powers of small ones in range.
constexpr float kJacobiLift = 1 << 24;

template <class R>
struct Orthogonality {
  static constexpr Element<R> kTolerance = kEpsilon<R> * kEpsilon<R>,
                              kUnit = kJacobiLift * kJacobiLift;
  R least;  // Shorter columns count as having this squared length.

  // From the least of the rows' and columns' largest entries that is not zero. Only the small
  // columns of a graded matrix are worth sweeps of their own: others are rounding.
  FL_DEVICE explicit Orthogonality(R least_line)
      : least(select(least_line * kGradedLines < kJacobiLift,
                     R(128 * kTolerance * kUnit * kTolerance), R(kUnit / 16))) {}

  // The squared product of two columns that is rounding, from their squared lengths.
  FL_DEVICE R limit(R p, R q) const {
    return fmax(fmax(p, q), fmin(least, R(kTolerance * kUnit))) * fmax(fmin(p, q), least) *
           kTolerance;
  }
};

}  // namespace fl
