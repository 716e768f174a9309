// Implicit QL iteration with Wilkinson shifts on a real symmetric tridiagonal matrix, by a group of
// G lanes.
//
// Lane i holds the diagonal entry d and the entry e that couples i with i + 1, and owns row i of
// the eigenvectors. Every lane computes every rotation, which costs no more than one lane doing so
// and needs no exchange: a sweep reads a snapshot in shared memory, and each lane keeps the results
// that are its own.
#pragma once

#include "core/collective.cuh"

namespace fl {

template <class R>
struct alignas(2 * sizeof(R)) TridiagonalEntry {
  R d, e;
};

// Chases one bulge from row `last` up to row `first`.
template <class T, class R>
FL_DEVICE void ql_sweep(const TridiagonalEntry<R>* snapshot, int first, int last, int lane,
                        TridiagonalEntry<R>& mine, T* row) {
  const TridiagonalEntry<R> top = snapshot[first];
  const R half_gap = R(0.5) * (snapshot[first + 1].d - top.d);
  const R radius_squared = fma(half_gap, half_gap, top.e * top.e);
  const R radius = copysign(radius_squared * inverse_sqrt(radius_squared), half_gap);
  R below = snapshot[last].d;
  R g = below - top.d + top.e * top.e * fast_reciprocal(half_gap + radius);
  R s = 1, c = 1, p = 0;
  T carried = row ? row[last] : T(0);
#pragma unroll 2
  for (int i = last - 1; i >= first; --i) {
    const TridiagonalEntry<R> entry = snapshot[i];
    const R f = s * entry.e, b = c * entry.e;
    const R length_squared = fma(f, f, g * g);
    const bool vanished = length_squared < kSmallestNormal<R> / kEpsilon<R>;
    const R inverse = inverse_sqrt(length_squared);
    s = vanished ? R(0) : f * inverse;
    c = vanished ? R(1) : g * inverse;
    const R shifted = below - p;
    const R r = fma(entry.d - shifted, s, 2 * c * b);
    p = s * r;
    if (lane == i + 1) mine = {shifted + p, vanished ? R(0) : length_squared * inverse};
    g = fma(c, r, -b);
    below = entry.d;
    if (row) {
      const T x = row[i];
      row[i + 1] = x * s + carried * c;
      carried = x * c - carried * s;
    }
  }
  if (row) row[first] = carried;
  if (lane == first) mine = {below - p, g};
  if (lane == last) mine.e = 0;
}

// Leaves the unsorted eigenvalues in `mine.d` and multiplies `row`, unless it is null, by the
// eigenvectors. Lanes beyond the matrix pass zeros. Returns whether the iteration converged.
template <int G, class T, class R>
FL_DEVICE bool implicit_ql(TridiagonalEntry<R>& mine, T* row, TridiagonalEntry<R>* snapshot) {
  const int lane = thread_index() % G;
  // A threshold relative to the whole matrix: one relative to the neighbours can stall on a graded
  // matrix, whose small shifts are lost against its large entries.
  const R largest = group_max(fmax(fabs(mine.d), fabs(mine.e)), G);
  const R threshold = fmax(largest * (kEpsilon<R> / 4), kEpsilon<R> * kEpsilon<R>);
  for (int sweep = 0;; ++sweep) {
    snapshot[lane] = mine;
    sync_warp();
    const unsigned coupled = group_ballot(fabs(mine.e) > threshold, G);
    if (!ballot(coupled != 0) || sweep == 30 * G) return coupled == 0;
    if (coupled) {
      const int first = __ffs(coupled) - 1;
      ql_sweep(snapshot, first, first + __ffs(~(coupled >> first)) - 1, lane, mine, row);
    }
    sync_warp();
  }
}

}  // namespace fl
