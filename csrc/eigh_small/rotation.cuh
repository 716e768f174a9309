// The Jacobi rotation J = [c, s; -conj(s), c] that makes Jᴴ [p, g; conj(g), q] J diagonal.
#pragma once

#include "core/scalar.cuh"

namespace fl {

// Jacobi converges quadratically, in about 8 sweeps at n = 32; this only bounds the loop.
constexpr int kMaxSweeps = 40;

template <class T>
struct Rotation {
  Real<T> c = 1;
  T s = 0;
  Real<T> shift = 0;  // The new diagonal is (p - shift, q + shift).

  // The smaller of the two angles, from the half-angle formulas: two reciprocal roots and no
  // division. |g|² must be a normal number.
  FL_DEVICE static Rotation annihilating(Real<T> p, Real<T> q, T g) {
    using R = Real<T>;
    const R half_gap = R(0.5) * (q - p);
    const R half_inverse = R(0.5) * inverse_sqrt(fma(half_gap, half_gap, squared(g)));
    const R c_squared = fma(fabs(half_gap), half_inverse, R(0.5));
    const R inverse_c = inverse_sqrt(c_squared);
    const T sine = g * (copysign(half_inverse, half_gap) * inverse_c);
    return {c_squared * inverse_c, sine, real_dot(g, sine) * inverse_c};
  }

  // The identity where the mask is not set.
  template <class Mask>
  FL_DEVICE Rotation only_where(Mask mask) const {
    return {select(mask, c, Real<T>(1)), select(mask, s, T(0)), select(mask, shift, Real<T>(0))};
  }

  // (x, y) ← (x, y) J
  FL_DEVICE void apply_right(T& x, T& y) const {
    const T new_x = subtract_product(x * c, conj(s), y);
    y = add_product(y * c, s, x);
    x = new_x;
  }

  // (x; y) ← Jᴴ (x; y)
  FL_DEVICE void apply_left(T& x, T& y) const { Rotation{c, conj(s), shift}.apply_right(x, y); }
};

// The round-robin tournament, in which positions 2k and 2k + 1 meet: position 0 stays, and the
// others move one place round a ring. Those beyond the matrix hold zeros, and stay too.
FL_DEVICE int next_position(int position, int size) {
  if (position == 0 || position >= size || size == 2) return position;
  if (position == 1) return 2;
  if (position == size - 2) return size - 1;
  return position % 2 ? position - 2 : position + 2;
}

// Removes the drift that rounded rotations leave in a unit vector's length, by one Newton step.
template <class T, int N>
FL_DEVICE void renormalize(T (&vector)[N]) {
  Real<T> excess = -1;
#pragma unroll
  for (int i = 0; i < N; ++i) excess += squared(vector[i]);
#pragma unroll
  for (int i = 0; i < N; ++i) vector[i] = vector[i] - vector[i] * (excess / 2);
}

}  // namespace fl
