// Gives an eigenvector its sign: its largest entry, the first among equals, is real and positive.
//
// Entries within two roundings of the largest count as equal, so that an exact tie falls the same
// way in every kernel. The chosen one is then raised to the largest, which makes the rule exact.
#pragma once

#include "core/scalar.cuh"

namespace fl {

template <class T>
struct Phase {
  using R = Real<T>;
  R largest = 0;  // A squared magnitude if T is complex.

  FL_DEVICE static R size(T x) { return kIsComplex<T> ? squared(x) : fabs(real(x)); }
  FL_DEVICE void see(T x) { largest = fmax(largest, size(x)); }
  FL_DEVICE auto qualifies(T x) const {
    return size(x) >= largest * (1 - (kIsComplex<T> ? 4 : 2) * kEpsilon<T>);
  }

  // What the vector is multiplied by, and what the chosen entry becomes.
  FL_DEVICE static T factor(T chosen) {
    if constexpr (kIsComplex<T>) {
      return conj(chosen) * inverse_sqrt(squared(chosen));
    } else {
      return copysign(R(1), chosen);
    }
  }
  FL_DEVICE T peak() const { return kIsComplex<T> ? root(largest) : largest; }
};

// For one thread, which reaches entry i of a unit vector as at(i). Returns the factor.
template <int kUnroll, class At>
FL_DEVICE auto fix_phase(int n, At at) {
  using T = std::decay_t<decltype(at(0))>;
  Phase<T> phase;
#pragma unroll(kUnroll)
  for (int i = 0; i < n; ++i) phase.see(at(i));
  using R = Real<T>;
  R place = 0;
  T chosen(1);
#pragma unroll(kUnroll)
  for (int i = n - 1; i >= 0; --i) {
    const T x = at(i);
    place = select(phase.qualifies(x), R(i), place);
    chosen = select(phase.qualifies(x), x, chosen);
  }
  const T factor = phase.factor(chosen), peak = phase.peak();
#pragma unroll(kUnroll)
  for (int i = 0; i < n; ++i) at(i) = select(place == R(i), peak, at(i) * factor);
  return factor;
}

}  // namespace fl
