// Arithmetic that reads the same for real and complex scalars.
#pragma once

#include <cmath>
#include <limits>

#include "core/types.h"

namespace fl {

using std::copysign;
using std::fabs;
using std::fma;
using std::fmax;
using std::fmin;
using std::sqrt;

template <class T>
constexpr Element<T> kEpsilon = std::numeric_limits<Element<T>>::epsilon();
template <class T>
constexpr Element<T> kInfinity = std::numeric_limits<Element<T>>::infinity();
template <class T>
constexpr Element<T> kSmallestNormal = std::numeric_limits<Element<T>>::min();
template <class T>
constexpr Element<T> kLargest = std::numeric_limits<Element<T>>::max();
template <class T>
constexpr Element<T> kNan = std::numeric_limits<Element<T>>::quiet_NaN();

// In a matrix scaled to entries near 1, a squared norm below this counts as zero. Above it, the
// squares that matter to the sum are normal numbers.
template <class T>
constexpr Element<T> kNegligibleSquare = kSmallestNormal<T> / kEpsilon<T>;

template <class R>
FL_DEVICE Complex<R> operator+(Complex<R> a, Complex<R> b) {
  return {a.re + b.re, a.im + b.im};
}
template <class R>
FL_DEVICE Complex<R> operator-(Complex<R> a, Complex<R> b) {
  return {a.re - b.re, a.im - b.im};
}
template <class R>
FL_DEVICE Complex<R> operator-(Complex<R> a) {
  return {-a.re, -a.im};
}
template <class R>
FL_DEVICE Complex<R> operator*(Complex<R> a, Complex<R> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class R>
FL_DEVICE Complex<R> operator*(Complex<R> a, R b) {
  return {a.re * b, a.im * b};
}

template <class T>
FL_DEVICE Real<T> real(T x) {
  if constexpr (kIsComplex<T>) {
    return x.re;
  } else {
    return x;
  }
}

template <class T>
FL_DEVICE Real<T> imag([[maybe_unused]] T x) {
  if constexpr (kIsComplex<T>) {
    return x.im;
  } else {
    return 0;
  }
}

// Drops `im` for a real T.
template <class T>
FL_DEVICE T from_parts(Real<T> re, [[maybe_unused]] Real<T> im) {
  if constexpr (kIsComplex<T>) {
    return {re, im};
  } else {
    return re;
  }
}

// To another precision.
template <class To, class From>
FL_DEVICE To converted(From x) {
  return from_parts<To>(real(x), imag(x));
}

template <class T>
FL_DEVICE T conj(T x) {
  return from_parts<T>(real(x), -imag(x));
}

// Flipping the sign bit of a double is one instruction, where a choice of two takes three.
template <class T>
FL_DEVICE T conj_if([[maybe_unused]] bool condition, T x) {
  if constexpr (std::is_same_v<T, Complex<double>>) {
    return {x.re, __longlong_as_double(__double_as_longlong(x.im) ^ uint64_t(condition) << 63)};
  } else {
    return condition ? conj(x) : x;
  }
}

template <class T>
FL_DEVICE T not_a_number() {
  return from_parts<T>(kNan<T>, kNan<T>);
}

// A choice that also works lane by lane, for the CPU's vectors.
template <class T>
FL_DEVICE T select(bool condition, T a, T b) {
  return condition ? a : b;
}

template <class T>
FL_DEVICE void swap_if(bool condition, T& x, T& y) {
  const T old = x;
  x = condition ? y : x;
  y = condition ? old : y;
}

// c + a b, in fused operations.
template <class T>
FL_DEVICE T add_product(T c, T a, T b) {
  if constexpr (kIsComplex<T>) {
    return {fma(-a.im, b.im, fma(a.re, b.re, c.re)), fma(a.im, b.re, fma(a.re, b.im, c.im))};
  } else {
    return fma(a, b, c);
  }
}

template <class T>
FL_DEVICE T subtract_product(T c, T a, T b) {
  return add_product(c, -a, b);
}

// The real part of conj(a) b.
template <class T>
FL_DEVICE Real<T> real_dot(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return a.re * b.re + a.im * b.im;
  } else {
    return a * b;
  }
}

template <class T>
FL_DEVICE Real<T> squared(T x) {
  return real_dot(x, x);
}

template <class R>
FL_DEVICE auto is_finite(R x) {
  return fabs(x) < kInfinity<R>;
}

// The larger of |re| and |im|. NaN counts as infinite, so that a maximum cannot lose it.
template <class T>
FL_DEVICE Real<T> magnitude(T x) {
  if constexpr (kIsComplex<T>) {
    return fmax(magnitude(x.re), magnitude(x.im));
  } else {
    return fmin(fabs(x), kInfinity<T>);
  }
}

// |re| + |im|.
template <class T>
FL_DEVICE Real<T> abs1(T x) {
  return kIsComplex<T> ? fabs(real(x)) + fabs(imag(x)) : fabs(real(x));
}

// 1 / sqrt(x) for a normal x, without bias: a biased one makes long products of rotations drift.
template <class R>
FL_DEVICE R inverse_sqrt(R x) {
  const R y = rough_rsqrt(x);
  const R error = fma(-x * y, y, R(1));
  if constexpr (kIsSingle<R>) {
    return fma(R(0.5) * y, error, y);
  } else {
    return fma(error * y, fma(error, R(0.375), R(0.5)), y);
  }
}

// 1 / x for a normal x, to about an ulp, without the branches of a division.
template <class R>
FL_DEVICE R fast_reciprocal(R x) {
  const R y = rough_reciprocal(x);
  if constexpr (kIsSingle<R>) {
    return y;
  } else {
    const R error = fma(-x, y, R(1));
    return fma(fma(error, error, error), y, y);
  }
}

// a / b for a normal b, nearly always correctly rounded, without the branches of a division.
template <class R>
FL_DEVICE R divide(R a, R b) {
  const R inverse = fast_reciprocal(b), quotient = a * inverse;
  return fma(fma(-quotient, b, a), inverse, quotient);
}

// The same for the square root of a normal x.
template <class R>
FL_DEVICE R root(R x) {
  const R inverse = inverse_sqrt(x), y = x * inverse;
  return fma(fma(-y, y, x), R(0.5) * inverse, y);
}

// 1 / x for any x.
template <class T>
FL_DEVICE T reciprocal(T x) {
  if constexpr (kIsComplex<T>) {
    const Real<T> inverse = 1 / magnitude(x);
    const T unit = x * inverse;
    return conj(unit) * (inverse / squared(unit));
  } else {
    return 1 / x;
  }
}

// What an equation is multiplied by, so that its pivot has a finite reciprocal.
template <class T>
FL_DEVICE Real<T> pivot_lift(T pivot) {
  return magnitude(pivot) < kSmallestNormal<T> ? 1 / kEpsilon<T> : 1;
}

// A reciprocal as the sum of two numbers. A product with it is the correctly rounded quotient in
// all but rare cases, so it is exact wherever a division would be, and its errors lean no way.
template <class R>
struct Divisor {
  R high, low;
};

template <class T>
FL_DEVICE T operator*(T x, Divisor<Real<T>> by) {
  return from_parts<T>(fma(real(x), by.high, real(x) * by.low),
                       fma(imag(x), by.high, imag(x) * by.low));
}

// Powers of two that bring a matrix's largest entry into [1, 2) and back, without rounding.
template <class R>
struct Scaling {
  R down, up;

  FL_DEVICE explicit Scaling(R largest) {
    const R clamped = fmin(fmax(largest, kSmallestNormal<R>), 1 / kSmallestNormal<R>);
    if constexpr (sizeof(R) == 4) {
      const unsigned exponent = __float_as_uint(clamped) & 0x7f800000u;
      up = __uint_as_float(exponent);
      down = __uint_as_float(0x7f000000u - exponent);
    } else {
      const long long exponent = __double_as_longlong(clamped) & 0x7ff0000000000000ll;
      up = __longlong_as_double(exponent);
      down = __longlong_as_double(0x7fe0000000000000ll - exponent);
    }
  }
};

// These order non-negative numbers as integers, and keep their exponents and infinity.
FL_DEVICE int leading_bits(float x) { return __float_as_uint(x); }
FL_DEVICE int leading_bits(double x) { return __double_as_longlong(x) >> 32; }

// The power of two that `Scaling` takes out.
template <class R>
FL_DEVICE int exponent_of(R largest) {
  const int bits = leading_bits(Scaling(largest).up);
  return sizeof(R) == 4 ? (bits >> 23) - 127 : (bits >> 20) - 1023;
}

// x times a power of two, which may itself be out of range.
template <class T>
FL_DEVICE T shifted(T x, int bits) {
  if (bits == 0) return x;
  if (unsigned(bits + 126) < 253) return x * Real<T>(__uint_as_float(unsigned(bits + 127) << 23));
  return from_parts<T>(std::ldexp(real(x), bits), kIsComplex<T> ? std::ldexp(imag(x), bits) : 0);
}

template <class R>
FL_DEVICE R from_leading_bits(int bits) {
  if constexpr (sizeof(R) == 4) {
    return __uint_as_float(bits);
  } else {
    return __longlong_as_double(int64_t(bits) << 32);
  }
}

// As many scalars as one 16-byte access moves.
template <class T>
struct alignas(16) Pack {
  static constexpr int kSize = 16 / sizeof(T);
  T at[kSize];
};

template <class T>
FL_DEVICE Pack<T> load_pack(const T* address) {
  return *reinterpret_cast<const Pack<T>*>(address);
}

template <class T>
FL_DEVICE void store_pack(T* address, Pack<T> pack) {
  *reinterpret_cast<Pack<T>*>(address) = pack;
}

}  // namespace fl
