// The eigenvalues of [a b; c d]. See LAPACK's lanv2.
#pragma once

#include "core/scalar.cuh"

namespace fl {

template <class T>
FL_DEVICE Complex<Real<T>> as_complex(T x) {
  return {real(x), imag(x)};
}

// Either root, of an x of moderate size. For a real T, x must not be negative.
template <class T>
FL_DEVICE T square_root(T x) {
  using R = Real<T>;
  if constexpr (kIsComplex<T>) {
    if (magnitude(x) < kSmallestNormal<R>) return 0;
    const Scaling<R> scaling(magnitude(x));
    const R longer = sqrt((sqrt(squared(x * scaling.down)) * scaling.up + fabs(x.re)) / 2);
    const R shorter = x.im / (2 * longer);
    return x.re >= 0 ? T(longer, shorter) : T(shorter, longer);
  } else {
    return sqrt(x);
  }
}

template <class T>
struct TwoByTwo {
  using R = Real<T>;
  Complex<R> first, second;  // Unless they are a pair, the second is the nearer to d.
  bool is_pair;              // Of conjugates, for a real T.
  T lead = 0;                // Else (lead, c) is the first one's vector.

  FL_DEVICE TwoByTwo(T a, T b, T c, T d) {
    const T half_gap = (a - d) * R(0.5);
    const R size = fmax(magnitude(half_gap), sqrt(magnitude(b)) * sqrt(magnitude(c)));
    const Scaling<R> scaling(fmax(size, kNegligibleSquare<R>));
    const T p = half_gap * scaling.down, product = (b * scaling.down) * (c * scaling.down);
    const T discriminant = add_product(product, p, p);
    is_pair = !kIsComplex<T> && real(discriminant) < 0;
    if (is_pair) {
      first = {real(a + d) / 2, sqrt(-real(discriminant)) * scaling.up};
      second = conj(first);
      return;
    }
    const T root = square_root(discriminant), z = real_dot(p, root) < 0 ? p - root : p + root;
    const T shift = magnitude(z) < kSmallestNormal<R> ? T(0) : product * reciprocal(z) * scaling.up;
    first = as_complex(a + shift), second = as_complex(d - shift), lead = z * scaling.up;
  }
};

}  // namespace fl
