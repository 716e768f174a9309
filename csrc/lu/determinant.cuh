// The product of LU's pivots. See LINPACK's gedi.
#pragma once

#include "core/scalar.cuh"
#include "lu/lu.h"

namespace fl {

// A product with its power of two apart, which can neither overflow nor underflow.
template <class T>
struct Determinant {
  using R = Real<T>;
  T mantissa = 1;
  int exponent = 0;

  // With a mantissa from 1/2 to 1. A hundred of those multiply safely.
  FL_DEVICE static Determinant of(T x, bool negated = false) {
    int exponent = 0;
    if (is_finite(magnitude(x))) std::frexp(magnitude(x), &exponent);
    return {shifted(negated ? -x : x, -exponent), exponent};
  }

  FL_DEVICE Determinant operator*(Determinant other) const {
    return {mantissa * other.mantissa, exponent + other.exponent};
  }
  FL_DEVICE Determinant normalized() const { return of(mantissa) * Determinant{1, exponent}; }

  FL_DEVICE void store(const Determinants& out, int64_t index) const {
    const bool singular = magnitude(mantissa) == 0;
    if (out.values)
      static_cast<T*>(out.values)[index] = singular ? T(0) : shifted(mantissa, exponent);
    if (!out.signs) return;
    // A size near 1 keeps the logarithm's digits near 0.
    Determinant x = normalized();
    if (squared(x.mantissa) < R(0.5)) x = {x.mantissa * R(2), x.exponent - 1};
    const R size = kIsComplex<T> ? sqrt(squared(x.mantissa)) : fabs(real(x.mantissa));
    static_cast<T*>(out.signs)[index] =
        singular ? T(0) : from_parts<T>(real(x.mantissa) / size, imag(x.mantissa) / size);
    static_cast<R*>(out.logarithms)[index] =
        fma(R(x.exponent), R(0.6931471805599453), std::log(size));
  }
};

// pivot(k) is the diagonal entry, negated if its row was swapped.
template <class T, class Pivot>
FL_DEVICE Determinant<T> product_of(int n, Pivot pivot) {
  Determinant<T> product;
  for (int k = 0; k < n; ++k) {
    product = product * product.of(pivot(k));
    if (k % 32 == 31) product = product.normalized();
  }
  return product;
}

}  // namespace fl
