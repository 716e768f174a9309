// The scalar parts of exp(A) = p(A / 2ˢ)^(2ˢ), for a Taylor polynomial p.
//
// p is evaluated in powers of A³, as by Paterson and Stockmeyer, 1973. The norms of A² and A³ set
// s: Al-Mohy and Higham, "A new scaling and squaring algorithm for the matrix exponential", 2009.
//
// A power of p is kept as D + E, where D has a 1 for each diagonal entry that is still near 1. Its
// square is D + (D E + E D + E²). So a slow mode beside fast ones is not rounded against that 1.
#pragma once

#include "core/scalar.cuh"
#include "expm/expm.h"

namespace fl {

template <class R>
struct Squarings {
  // Up to this norm, the truncation's backward error is one rounding.
  static constexpr R kReach = kIsSingle<R> ? 1.46 : 1.09;
  // The factor's exponent stays below this, so what underflowed in B³ cannot matter.
  static constexpr int kSlack = 20;

  int count = 0;
  R factor = kNan<R>;  // A / 2ˢ is B times this.

  // From A's largest magnitude, and the 1-norms of B² and B³.
  FL_DEVICE Squarings(R largest, R second, R third) {
    if (!is_finite(largest)) return;
    const int exponent = exponent_of(largest);
    const R radius = fmax(sqrt(second), std::cbrt(third));
    count = greater(0, exponent + greater(exponent_of(radius / kReach) + 1, -kSlack));
    factor = shifted(R(1), exponent - count);
  }
};

// 1 / k!, without the identity's term.
template <class R>
FL_HOST_DEVICE R taylor_coefficient(int k) {
  double factorial = 1;
  for (int i = 2; i <= 3 * kTaylorGroups<R>; ++i) factorial *= i <= k ? i : 1;
  return k == 0 ? 0 : 1 / factorial;
}

// The coefficients of I, A and A² in one group, and of A³ in the last.
template <class R>
struct TaylorGroup {
  R of[4];

  FL_HOST_DEVICE explicit TaylorGroup(int group) {
    for (int k = 0; k < 4; ++k) of[k] = taylor_coefficient<R>(3 * group + k);
  }

  template <class T>
  FL_DEVICE T sum(bool on_diagonal, T first, T second, T leading = 0) const {
    return leading + second * of[2] + first * of[1] + T(on_diagonal ? of[0] : 0);
  }
};

// Whether a diagonal entry of E should take in its 1.
template <class T>
FL_DEVICE bool is_far_from_one(T excess) {
  return magnitude(excess) > Real<T>(0.5);
}

}  // namespace fl
