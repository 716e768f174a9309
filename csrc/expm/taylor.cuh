// The scalar parts of exp(A) = p(A / 2ˢ)^(2ˢ), for a Taylor polynomial p.
//
// p has degree 12, and takes four products: Bader, Blanes and Casas, "Computing the matrix
// exponential with an optimized Taylor polynomial approximation", 2019. The norms of A² and A³ set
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
  static constexpr R kReach = kIsSingle<R> ? 1.46 : 0.299;
  // The factor's exponent stays below this, so what underflowed in B³ cannot matter.
  static constexpr int kSlack = 20;

  int count = 0;
  R factor = kNan<R>;  // A / 2ˢ is B times this.

  // From A's largest magnitude, and the 1-norms of B² and B³.
  FL_DEVICE Squarings(R largest, R second, R third, R reach = kReach) {
    if (!is_finite(largest)) return;
    const int exponent = exponent_of(largest);
    const R radius = fmax(sqrt(second), std::cbrt(third));
    count = greater(0, exponent + greater(exponent_of(radius / reach) + 1, -kSlack));
    factor = shifted(R(1), exponent - count);
  }
};

// p(A) - I = P + (Q + Y) Y, where Y = R + S², and these four are cubics. Matching the coefficients
// leaves one free. It is spent on R's linear term being zero, so that p's is exact.
template <class T>
struct Cubics {
  bool on_diagonal;
  T first, second, third;  // An entry of each power.

  FL_DEVICE T p() const { return sum(0, 1.0, -0.2580153990374982, 0.3885100130398187); }
  FL_DEVICE T q() const {
    return sum(22.888697250777895, 1.3093238729699403, 0.16733794190065998, 0.05716760168622616);
  }
  FL_DEVICE T r() const { return sum(0, 0, 0.015743417959997598, -0.016932572911533834); }
  FL_DEVICE T s() const {
    return sum(0, 0.13181061013830184, 0.02027855540589259, 0.006759518468630863);
  }

 private:
  using R = Real<T>;

  FL_DEVICE T sum(R c0, R c1, R c2, R c3) const {
    T terms = third * c3 + second * c2;
    if (c1 != 0) terms = terms + first * c1;
    return c0 != 0 && on_diagonal ? terms + T(c0) : terms;
  }
};

// Whether a diagonal entry of E should take in its 1.
template <class T>
FL_DEVICE bool is_far_from_one(T excess) {
  return magnitude(excess) > Real<T>(0.5);
}

}  // namespace fl
