// The rotation with which an update of a Cholesky factor moves a vector's entry onto the diagonal.
//
// A downdate's is hyperbolic, in the stable mixed form of Bojanczyk, Brent, Van Dooren and de Hoog,
// "A note on downdating the Cholesky factorization", 1987.
#pragma once

#include "core/scalar.cuh"

namespace fl {

template <class T, bool kDown>
struct Givens {
  using R = Real<T>;
  T a, b;
  R c;  // 1 / |a|, for a downdate.

  // Moves v onto the pivot, which becomes NaN if that is impossible, or in the CPU's lanes if both
  // are zero.
  FL_DEVICE static Givens annihilating(T& pivot, T v) {
    const Scaling<R> scaling(fmax(magnitude(pivot), magnitude(v)));
    const T l = pivot * scaling.down;
    v = v * (kDown ? -scaling.down : scaling.down);
    R square = squared(l) + (kDown ? -squared(v) : squared(v));
    if (kDown && !kIsComplex<T>) square = real(l + v) * real(l - v);
    R inverse;
    if constexpr (std::is_floating_point_v<R>) {
      if (!kDown && square == 0) return {1, 0, 1};
      inverse = square > 0 ? inverse_sqrt(square) : kNan<R>;
    } else {
      inverse = inverse_sqrt(square);
    }
    const R rough = square * inverse, length = fma(fma(-rough, rough, square), inverse / 2, rough);
    const Divisor<R> by{inverse, inverse * fma(-length, inverse, R(1))};
    pivot = length * scaling.up;
    const R size = kIsComplex<T> ? root(squared(l)) : fabs(real(l));
    return {l * by, v * by, kDown ? divide(length, size) : R(1)};
  }

  FL_DEVICE void apply(T& l, T& v) const {
    const T rotated = add_product(conj(b) * v, conj(a), l);
    v = kDown ? add_product(v, b, rotated) * c : add_product(-b * l, a, v);
    l = rotated;
  }
};

}  // namespace fl
