// The state of one level of divide and conquer, and the deflation that starts each merge.
//
// A merge joins two solved halves into D + rho z zᵀ. An entry with negligible z is an eigenpair
// already. Entries with nearly equal d form a chain, which rotations turn into one pole and
// eigenpairs for the rest. The rotations have a closed form, so they are never applied: each entry
// of the merge's eigenvector matrix U follows from the records below.
#pragma once

#include "core/collective.cuh"
#include "eigh_large/phases.h"
#include "eigh_large/secular.cuh"

namespace fl {

template <class R>
struct Member {
  R z;
  int chain;     // Its pole, or -1 if z is negligible.
  int position;  // In the ascending order of d.
};

// An eigenvector that deflation found: `own` at the member, `earlier`·z before it in its chain.
template <class R>
struct Deflated {
  R own, earlier;
  int member;
};

// Each array has the reduction's pitch for a matrix; a merge uses the places of its own rows.
template <class R>
struct Level {
  Reduction reduction;
  int half;  // Merges begin at multiples of twice this. The last may be short, even of a half.
  R* values;
  const R* halves;  // The halves' eigenvectors, side by side: n rows of `half` columns.
  R* u;             // Likewise, with twice the columns.
  Pole<R>* poles;
  Pole<R>* rows;  // A row of U is z / (d - root), before normalisation.
  Root<R>* roots;
  Member<R>* members;
  Deflated<R>* deflated;  // For the columns after the poles'.
  int *ranks, *pole_counts;

  FL_HOST_DEVICE int merges() const { return ceil_div(reduction.n, 2 * half); }
};

template <class R>
struct Merge {
  int64_t index, base;  // The matrix, and the merge's place in the level's arrays.
  int first, size;

  FL_DEVICE Merge(const Level<R>& level, int64_t matrix, int row)
      : index(matrix), first(row / (2 * level.half) * 2 * level.half) {
    base = index * level.reduction.pitch + first;
    size = lesser(2 * level.half, level.reduction.n - first);
  }

  FL_DEVICE R coupling(const Level<R>& level) const {
    return size > level.half ? level.reduction.template coupling<R>(index)[first + level.half - 1]
                             : 0;
  }
  FL_DEVICE const R* halves(const Level<R>& level) const {
    return level.halves + index * level.reduction.pitch * level.half + first;
  }
  FL_DEVICE R* u(const Level<R>& level) const {
    return level.u + index * level.reduction.pitch * lesser(2 * level.half, level.reduction.n) +
           first;
  }
};

// Merges the two ascending lists into `rows`, with each entry's source in `ranks`.
template <class R>
FL_DEVICE void sort_halves(const Level<R>& level, const Merge<R>& merge) {
  const R* d = level.values + merge.base;
  const int half = lesser(level.half, merge.size);
  const R weight = sqrt(R(0.5)), signed_weight = copysign(weight, merge.coupling(level));
  for (int i = thread_index(); i < merge.size; i += block_threads()) {
    const bool second = i >= half;
    const int column = second ? i - half : i;
    const R z = merge.halves(level)[int64_t(column) * level.reduction.pitch + half - !second];
    const R mine = d[i];
    int low = second ? 0 : half, high = second ? half : merge.size;
    while (low < high) {
      const int middle = (low + high) / 2;
      if (d[middle] < mine || (second && d[middle] == mine)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    const int position = low + i - half;
    level.rows[merge.base + position] = {mine, z * (second ? signed_weight : weight)};
    level.ranks[merge.base + position] = i;
  }
}

// Whether the rotation that moves the pole's weight onto the entry leaves a negligible coupling.
template <class R>
FL_DEVICE bool joins(Pole<R> pole, Pole<R> entry, R tolerance) {
  return fabs((entry.d - pole.d) * entry.z * pole.z) <=
         tolerance * fma(entry.z, entry.z, pole.z * pole.z);
}

template <class R>
FL_DEVICE Pole<R> from_lane(Pole<R> pole, int lane) {
  return {shuffle(pole.d, lane), shuffle(pole.z, lane)};
}

// One warp scans the sorted entries. All lanes follow the scan, and each records one entry in 32.
template <class R>
FL_DEVICE void deflate(const Level<R>& level, const Merge<R>& merge) {
  const Pole<R>* sorted = level.rows + merge.base;
  const int size = merge.size, lane = lane_index();
  const R rho = 2 * fabs(merge.coupling(level));
  // The whole matrix has a norm of at least 1, which keeps tiny merges away from underflow.
  const R norm = fmax(fmax(fabs(sorted[0].d), fabs(sorted[size - 1].d)), fmax(rho, R(1)));
  const R tolerance = 2 * kEpsilon<R> * norm;

  Pole<R> pole{};
  int poles = 0;
  for (int first = 0; first < size; first += kWarp) {
    const int position = first + lane;
    const Pole<R> mine = position < size ? sorted[position] : Pole<R>{};
    const int member = position < size ? level.ranks[merge.base + position] : 0;
    const bool live = rho * fabs(mine.z) > tolerance;
    const int earlier_poles = poles;
    R value = mine.d;
    Deflated<R> vector{1, 0, member};

    // Most often no entry joins the one before it, which all lanes can check at once.
    unsigned waiting = ballot(live), starts = 0;
    const unsigned before = waiting & ((1u << lane) - 1);
    const Pole<R> neighbour = from_lane(mine, 31 - __clz(before | 1));
    if (waiting &&
        !ballot(live && (before || poles) && joins(before ? neighbour : pole, mine, tolerance))) {
      if (live) level.poles[merge.base + poles + __popc(before)] = mine;
      pole = from_lane(mine, 31 - __clz(waiting));
      poles += __popc(waiting);
      starts = waiting;
      waiting = 0;
    }
    sync_warp();
    for (; waiting; waiting &= waiting - 1) {
      const int from = __ffs(waiting) - 1;
      const auto [d, z] = from_lane(mine, from);
      const R gap = d - pole.d, length_squared = fma(z, z, pole.z * pole.z);
      if (poles > 0 && joins(pole, {d, z}, tolerance)) {
        const R inverse = inverse_sqrt(length_squared), sine = pole.z * inverse;
        const R shift = gap * sine * sine;
        if (lane == from) {
          value = pole.d + shift;
          vector = {-sine, divide(z * inverse, pole.z), member};
        }
        pole = {d - shift, length_squared * inverse};
      } else {
        pole = {d, z};
        starts |= 1u << from;
        ++poles;
      }
      if (lane == 0) level.poles[merge.base + poles - 1] = pole;
    }
    if (position >= size) continue;
    const int poles_so_far = earlier_poles + __popc(starts << (kWarp - 1 - lane));
    level.members[merge.base + member] = {mine.z, live ? poles_so_far - 1 : -1, position};
    if (starts >> lane & 1) continue;
    const int64_t column = merge.base + size - 1 - (position - poles_so_far);
    level.roots[column] = {value, 0};
    level.deflated[column] = vector;
  }
  if (lane == 0) level.pole_counts[merge.base] = poles;
}

}  // namespace fl
