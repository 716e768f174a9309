// Implicit QL iteration on a tridiagonal matrix of up to N rows, by a group of G lanes.
//
// Lane l holds the entries l, l + G, ... and the same rows of the eigenvectors, in registers. Every
// lane computes every rotation, which costs no more than one lane doing so and needs no exchange:
// a sweep reads a snapshot in shared memory, and each lane keeps the results that are its own.
#pragma once

#include "core/collective.cuh"
#include "core/ql_sweep.cuh"

namespace fl {

// Leaves the unsorted eigenvalues in `mine`, and calls rotate(sweep, i) for each rotation of the
// columns i and i + 1, with a constant i. Entries beyond the matrix are zero. Returns whether the
// iteration converged.
template <int G, class R, int kEach, class Rotate>
FL_DEVICE bool implicit_ql(TridiagonalEntry<R> (&mine)[kEach], TridiagonalEntry<R>* snapshot,
                           bool graded, Rotate rotate) {
  constexpr int N = G * kEach, kRun = 4;
  static_assert(N <= 32 && N % kRun == 0, "a bit for each coupling");
  const int lane = threadIdx.x % G;
  R largest = 0;
#pragma unroll
  for (int r = 0; r < kEach; ++r) largest = fmax(largest, fmax(fabs(mine[r].d), fabs(mine[r].e)));
  Deflation<R> deflation(group_max(largest, G), graded);

  for (int sweeps = 0;; ++sweeps) {
    if (sweeps == kPatientSweeps * N) deflation.give_way();
    unsigned coupled = 0;
    sync_warp();
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      snapshot[lane + G * r] = mine[r];
      coupled |= group_ballot(deflation.couples(mine[r]), G) << G * r;
    }
    sync_warp();
    if (!ballot(coupled != 0) || sweeps == 30 * N) return coupled == 0;
    if (!coupled) continue;

    const int first = __ffs(coupled) - 1, last = first + __ffs(~(coupled >> first)) - 1;
    const unsigned block = (1u << last) - (1u << first);
    QlSweep<R> sweep(snapshot[first], snapshot[first + 1].d, snapshot[last].d);
#pragma unroll
    for (int run = N - kRun; run >= 0; run -= kRun) {
      if (block >> run & ((1 << kRun) - 1)) {
        TridiagonalEntry<R> entries[kRun];
#pragma unroll
        for (int i = 0; i < kRun; ++i) entries[i] = snapshot[run + i];
#pragma unroll
        for (int i = lesser(run + kRun, N - 1) - 1; i >= run; --i) {
          if (block >> i & 1) {
            const TridiagonalEntry<R> next = sweep.rotate(entries[i - run]);
            if (lane == (i + 1) % G) mine[(i + 1) / G] = next;
            rotate(sweep, i);
          }
        }
      }
    }
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      if (lane + G * r == first) mine[r] = sweep.first_entry();
      if (lane + G * r == last) mine[r].e = 0;
    }
  }
}

}  // namespace fl
