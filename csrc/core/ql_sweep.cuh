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

// Couplings up to this count as zero. A threshold relative to the neighbours can stall on a graded
// matrix, whose small shifts are lost against its large entries.
template <class R>
FL_DEVICE R negligible_coupling(R largest_entry) {
  return fmax(largest_entry * R(kEpsilon<R> / 4), R(kEpsilon<R> * kEpsilon<R>));
}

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
  FL_DEVICE void turn(T& x, T& y) const {
    const T turned = x * s + y * c;
    x = x * c - y * s;
    y = turned;
  }

  FL_DEVICE TridiagonalEntry<R> first_entry() const { return {below - p, g}; }
};

}  // namespace fl
