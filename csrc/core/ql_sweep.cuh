// One sweep of implicit QL iteration with Wilkinson's shift, on a real symmetric tridiagonal
// matrix: Bowdler, Martin, Reinsch and Wilkinson, "The QR and QL algorithms for symmetric
// matrices", 1968.
//
// It chases a bulge up through a block whose couplings are not negligible. There are no branches,
// so R may also be a vector of the CPU.
#pragma once

#include "core/scalar.cuh"

namespace fl {

// A diagonal entry, and the one that couples its row with the next.
template <class R>
struct alignas(2 * sizeof(R)) TridiagonalEntry {
  R d, e;
};

// Which couplings count as zero: those within rounding of the largest entry, or in a graded matrix
// of their own row. That can stall, where small shifts are lost against large entries, so it gives
// way to the first rule after so many sweeps for each row.
constexpr int kPatientSweeps = 6;

template <class R>
struct Deflation {
  static constexpr Element<R> kFloor = kIsSingle<R> ? 4 * kEpsilon<R> : kEpsilon<R> * kEpsilon<R>;
  R largest, least;

  FL_DEVICE Deflation(R largest_entry, bool graded)
      : largest(largest_entry), least(fmax(graded ? R(0) : largest, R(kFloor))) {}

  FL_DEVICE void give_way() { least = fmax(least, largest); }
  FL_DEVICE auto couples(TridiagonalEntry<R> entry) const {
    return fabs(entry.e) > fmax(least, fmin(fabs(entry.d), largest)) * R(kEpsilon<R> / 4);
  }
};

template <class R>
struct QlSweep {
  R s = 1, c = 1;  // The latest rotation.
  R g, p = 0, below;

  // From the block's first entry, and the diagonal entries of its second and last rows.
  FL_DEVICE QlSweep(TridiagonalEntry<R> top, R second, R last) : below(last) {
    const R half_gap = R(0.5) * (second - top.d);
    const R radius_squared = fma(half_gap, half_gap, top.e * top.e);
    const R radius = copysign(radius_squared * inverse_sqrt(radius_squared), half_gap);
    g = last - top.d + top.e * top.e * fast_reciprocal(half_gap + radius);
  }

  // Rotates the entry's row with the next, and returns that one's new entry. The coupling of the
  // block's last row is to be ignored.
  FL_DEVICE TridiagonalEntry<R> rotate(TridiagonalEntry<R> entry) {
    const R f = s * entry.e, b = c * entry.e;
    const R length_squared = fma(g, g, f * f);
    const auto vanished = length_squared < R(kSmallestNormal<R> / kEpsilon<R>);
    const R inverse = select(vanished, R(0), inverse_sqrt(length_squared));
    s = f * inverse;
    c = fma(g, inverse, select(vanished, R(1), R(0)));
    const R shifted = below - p;
    const R r = fma(c, b + b, (entry.d - shifted) * s);
    p = s * r;
    g = fma(c, r, -b);
    below = entry.d;
    return {shifted + p, length_squared * inverse};
  }

  // Applies the latest rotation to entries i and i + 1 of a row of the eigenvectors.
  template <class T>
  FL_DEVICE void apply(T& x, T& y) const {
    const T rotated = x * s + y * c;
    x = x * c - y * s;
    y = rotated;
  }

  FL_DEVICE TridiagonalEntry<R> first_entry() const { return {below - p, g}; }
};

}  // namespace fl
