// A vector register that reads like a real scalar, so that the GPU's per-thread code (core/) works
// on a matrix in each lane. FL_VECTOR_BYTES is its size in this translation unit.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "core/matrix.cuh"

namespace fl {
namespace {

using Singles = float __attribute__((vector_size(FL_VECTOR_BYTES)));
using Doubles = double __attribute__((vector_size(FL_VECTOR_BYTES)));

template <class S>
struct Lanes {
  static constexpr int kCount = FL_VECTOR_BYTES / sizeof(S);
  using Vector = std::conditional_t<sizeof(S) == 4, Singles, Doubles>;
  using Bits = decltype(Vector() < Vector());

  // What a comparison gives: all ones in the lanes where it holds.
  struct Mask {
    Bits at;

    FL_DEVICE bool any() const {
#if FL_VECTOR_BYTES == 64
      return _mm512_test_epi32_mask(__m512i(at), __m512i(at));
#elif defined(__AVX2__)
      return !_mm256_testz_si256(__m256i(at), __m256i(at));
#else
      bool found = false;
      for (int i = 0; i < kCount; ++i) found |= at[i] != 0;
      return found;
#endif
    }

    friend FL_DEVICE Mask operator&(Mask a, Mask b) { return {a.at & b.at}; }
    friend FL_DEVICE Mask operator|(Mask a, Mask b) { return {a.at | b.at}; }
    friend FL_DEVICE Mask operator!(Mask a) { return {~a.at}; }
    friend FL_DEVICE Lanes select(Mask mask, Lanes a, Lanes b) { return mask.at ? a.at : b.at; }
    friend FL_DEVICE Complex<Lanes> select(Mask mask, Complex<Lanes> a, Complex<Lanes> b) {
      return {select(mask, a.re, b.re), select(mask, a.im, b.im)};
    }
  };

  Vector at;

  Lanes() = default;
  FL_DEVICE Lanes(Vector x) : at(x) {}
  FL_DEVICE Lanes(S x) : at(x - Vector()) {}

  friend FL_DEVICE Lanes operator+(Lanes a, Lanes b) { return a.at + b.at; }
  friend FL_DEVICE Lanes operator-(Lanes a, Lanes b) { return a.at - b.at; }
  friend FL_DEVICE Lanes operator*(Lanes a, Lanes b) { return a.at * b.at; }
  friend FL_DEVICE Lanes operator/(Lanes a, Lanes b) { return a.at / b.at; }
  friend FL_DEVICE Lanes operator-(Lanes a) { return -a.at; }
  friend FL_DEVICE Mask operator<(Lanes a, Lanes b) { return {a.at < b.at}; }
  friend FL_DEVICE Mask operator<=(Lanes a, Lanes b) { return {a.at <= b.at}; }
  friend FL_DEVICE Mask operator==(Lanes a, Lanes b) { return {a.at == b.at}; }
  friend FL_DEVICE Mask operator>(Lanes a, Lanes b) { return b < a; }
  friend FL_DEVICE Mask operator>=(Lanes a, Lanes b) { return b <= a; }

  // Only the first argument may be NaN.
  friend FL_DEVICE Lanes fmax(Lanes a, Lanes b) { return select(a > b, a, b); }
  friend FL_DEVICE Lanes fmin(Lanes a, Lanes b) { return select(a < b, a, b); }
  friend FL_DEVICE Lanes fabs(Lanes a) { return Vector(Bits(a.at) & ~Bits(-Vector())); }
  friend FL_DEVICE Lanes copysign(Lanes a, Lanes b) {
    return Vector(Bits(fabs(a).at) | (Bits(b.at) & Bits(-Vector())));
  }

#ifdef __AVX2__
#if FL_VECTOR_BYTES == 64
#define FL_INTRINSIC(name) _mm512_##name
#else
#define FL_INTRINSIC(name) _mm256_##name
#endif
  friend FL_DEVICE Lanes fma(Lanes a, Lanes b, Lanes c) {
    if constexpr (sizeof(S) == 4) {
      return FL_INTRINSIC(fmadd_ps)(a.at, b.at, c.at);
    } else {
      return FL_INTRINSIC(fmadd_pd)(a.at, b.at, c.at);
    }
  }
#undef FL_INTRINSIC
#else
  friend FL_DEVICE Lanes fma(Lanes a, Lanes b, Lanes c) {
    for (int i = 0; i < kCount; ++i) c.at[i] = std::fma(a.at[i], b.at[i], c.at[i]);
    return c;
  }
#endif

  friend FL_DEVICE Lanes rough_reciprocal(Lanes a) { return 1 / a; }
  friend FL_DEVICE Lanes rough_rsqrt(Lanes a) { return 1 / sqrt(a); }
  friend FL_DEVICE Lanes sqrt(Lanes a) {
    for (int i = 0; i < kCount; ++i) a.at[i] = std::sqrt(a.at[i]);
    return a;
  }

  // In pairs of pairs.
  FL_DEVICE S sum() const {
    S parts[kCount];
    std::memcpy(parts, &at, sizeof(at));
#pragma GCC unroll 4
    for (int half = kCount / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) parts[i] += parts[i + half];
    }
    return parts[0];
  }

  FL_DEVICE S largest() const {
    S found = at[0];
    for (int i = 1; i < kCount; ++i) found = greater(found, at[i]);
    return found;
  }
};

// A T in each lane.
template <class T>
using Across = std::conditional_t<kIsComplex<T>, Complex<Lanes<Real<T>>>, Lanes<Real<T>>>;

template <class T>
FL_DEVICE T in_lane(const Across<T>& x, int lane) {
  if constexpr (kIsComplex<T>) {
    return {x.re.at[lane], x.im.at[lane]};
  } else {
    return x.at[lane];
  }
}

template <class T>
FL_DEVICE Across<T> in_all(T x) {
  return from_parts<Across<T>>(real(x), imag(x));
}

template <class T>
FL_DEVICE void set_lane(Across<T>& x, int lane, T value) {
  if constexpr (kIsComplex<T>) {
    x.re.at[lane] = value.re, x.im.at[lane] = value.im;
  } else {
    x.at[lane] = value;
  }
}

}  // namespace

template <class S>
struct ElementOf<Lanes<S>> {
  using type = S;
};

template <class S>
struct Scaling<Lanes<S>> {
  Lanes<S> down, up;
  typename Lanes<S>::Mask finite;

  FL_DEVICE explicit Scaling(Lanes<S> largest) : finite(is_finite(largest)) {
    using Bits = typename Lanes<S>::Bits;
    using Vector = typename Lanes<S>::Vector;
    const Lanes<S> clamped = fmin(fmax(largest, kSmallestNormal<S>), 1 / kSmallestNormal<S>);
    up = Vector(Bits(clamped.at) & Bits(Lanes<S>(kInfinity<S>).at));
    down = Vector(Bits(Lanes<S>(2 / kSmallestNormal<S>).at) - Bits(up.at));
  }
};

}  // namespace fl
