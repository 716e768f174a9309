// The steps by which divide and conquer joins two solved halves. They serve merges in shared memory
// (leaves.cu) and in global memory (divide_and_conquer.cu) alike.
//
// A merge is the eigenproblem of D + rho z zᵀ: Cuppen, "A divide and conquer method for the
// symmetric tridiagonal eigenproblem", 1981. Its eigenvector matrix U multiplies those of the
// halves.
//  1. `place_entry` sorts D.
//  2. `deflate`: an entry with negligible z is an eigenpair already. Entries with nearly equal d
//     form a chain, which rotations turn into one pole and eigenpairs for the rest. The rotations
//     have a closed form, so they are never applied.
//  3. `find_root` solves the secular equation of the poles.
//  4. `weigh` finds the z for which the rounded roots are exact, which keeps the vectors orthogonal
//     however close those lie: Gu and Eisenstat, "A stable and efficient algorithm for the rank-one
//     modification of the symmetric eigenproblem", 1994.
//  5. `MergedVector` gives the entries of U from the records of these steps.
#pragma once

#include "core/collective.cuh"
#include "tridiagonal/secular.cuh"
#include "tridiagonal/tridiagonal.h"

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

// Each has a place for each row.
template <class R>
struct MergeArrays {
  R* values;
  Pole<R>* poles;
  Pole<R>* rows;  // A row of U is z / (d - root), before normalisation.
  Root<R>* roots;
  Member<R>* members;
  Deflated<R>* deflated;  // For the columns after the poles'.
  int *ranks, *pole_count;

  FL_DEVICE MergeArrays from(int64_t i) const {
    return {values + i,  poles + i,    rows + i,  roots + i,
            members + i, deflated + i, ranks + i, pole_count + i};
  }
};

// Merges begin at multiples of twice a half. The last may be short, even of a half.
template <class R>
struct Merge : MergeArrays<R> {
  int first, half, size;
  const R* couplings;

  // The one that holds `row`, in a matrix of n rows.
  FL_DEVICE Merge(const MergeArrays<R>& all, const R* all_couplings, int n, int full_half, int row)
      : MergeArrays<R>(all.from(row / (2 * full_half) * 2 * full_half)),
        first(row / (2 * full_half) * 2 * full_half),
        half(lesser(full_half, n - first)),
        size(lesser(2 * full_half, n - first)),
        couplings(all_couplings + first) {}

  FL_DEVICE R coupling() const { return size > half ? couplings[half - 1] : 0; }
};

// Merges entry i of the two ascending lists into `rows`, with its source in `ranks`. The halves'
// eigenvectors lie side by side: vectors(row, column) is counted from the merge's first row.
template <class R, class Vectors>
FL_DEVICE void place_entry(const Merge<R>& merge, int i, Vectors vectors) {
  const R* d = merge.values;
  const int half = merge.half;
  const bool second = i >= half;
  const R z = second ? vectors(half, i - half) : vectors(half - 1, i);
  const R mine = d[i], weight = copysign(sqrt(R(0.5)), second ? merge.coupling() : R(1));
  int low = second ? 0 : half, high = second ? half : merge.size;
  while (low < high) {
    const int middle = (low + high) / 2;
    if (d[middle] < mine || (second && d[middle] == mine)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  merge.rows[low + i - half] = {mine, z * weight};
  merge.ranks[low + i - half] = i;
}

// A coupling is negligible beside the entries that it couples, and not beside the whole matrix, so
// that the small end of a graded spectrum is resolved too. The floor keeps squares in range.
template <class R>
FL_DEVICE R tolerance_beside(R a, R b) {
  constexpr R kFloor = kIsSingle<R> ? kEpsilon<R> : kEpsilon<R> * kEpsilon<R>;
  return 2 * kEpsilon<R> * fmax(fmax(fabs(a), fabs(b)), kFloor);
}

// Whether the rotation that moves the pole's weight onto the entry leaves a negligible coupling.
template <class R>
FL_DEVICE bool joins(Pole<R> pole, Pole<R> entry) {
  return fabs((entry.d - pole.d) * entry.z * pole.z) <=
         tolerance_beside(entry.d, pole.d) * fma(entry.z, entry.z, pole.z * pole.z);
}

template <class R>
FL_DEVICE Pole<R> from_lane(Pole<R> pole, int lane) {
  return {shuffle(pole.d, lane), shuffle(pole.z, lane)};
}

// One warp scans the sorted entries. All lanes follow the scan, and each records one entry in 32.
template <class R>
FL_DEVICE void deflate(const Merge<R>& merge) {
  const Pole<R>* sorted = merge.rows;
  const int size = merge.size, lane = lane_index();
  const R rho = 2 * fabs(merge.coupling());

  Pole<R> pole{};
  int poles = 0;
  for (int first = 0; first < size; first += kWarp) {
    const int position = first + lane;
    const Pole<R> mine = position < size ? sorted[position] : Pole<R>{};
    const int member = position < size ? merge.ranks[position] : 0;
    const bool live = rho * fabs(mine.z) > tolerance_beside(mine.d, rho);
    const int earlier_poles = poles;
    R value = mine.d;
    Deflated<R> vector{1, 0, member};

    // Most often no entry joins the one before it, which all lanes can check at once.
    unsigned waiting = ballot(live), starts = 0;
    const unsigned before = waiting & ((1u << lane) - 1);
    const Pole<R> neighbour = from_lane(mine, 31 - __clz(before | 1));
    if (waiting && !ballot(live && (before || poles) && joins(before ? neighbour : pole, mine))) {
      if (live) merge.poles[poles + __popc(before)] = mine;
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
      if (poles > 0 && joins(pole, {d, z})) {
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
      if (lane == 0) merge.poles[poles - 1] = pole;
    }
    if (position >= size) continue;
    const int poles_so_far = earlier_poles + __popc(starts << (kWarp - 1 - lane));
    merge.members[member] = {mine.z, live ? poles_so_far - 1 : -1, position};
    if (starts >> lane & 1) continue;
    const int column = size - 1 - (position - poles_so_far);
    merge.roots[column] = {value, 0};
    merge.deflated[column] = vector;
  }
  if (lane == 0) *merge.pole_count = poles;
}

// kLanes lanes find root j. Returns whether it converged.
template <int kLanes, class R>
FL_DEVICE bool find_root(const Merge<R>& merge, int j) {
  const int count = *merge.pole_count;
  if (j >= count) return true;
  Root<R> x;
  const bool converged =
      solve_secular<kLanes>(merge.poles, count, 2 * fabs(merge.coupling()), j, x);
  if (threadIdx.x % kLanes == 0) merge.roots[j] = x;
  return converged;
}

// kLanes lanes find row i's weight, and eigenvalue i's place.
template <int kLanes, class R>
FL_DEVICE void weigh(const Merge<R>& merge, int i) {
  const int lane = threadIdx.x % kLanes;
  const Root<R>* roots = merge.roots;
  const Member<R> member = merge.members[i];
  Pole<R> row{1 / kEpsilon<R>, 0};  // Beyond every root.
  if (member.chain >= 0) {
    const Pole<R> pole = merge.poles[member.chain];
    const int count = *merge.pole_count;
    R product = 1;
#pragma unroll 4
    for (int j = lane; j < count; j += kLanes) {
      const R ratio = roots[j].distance_to(pole.d) * fast_reciprocal(pole.d - merge.poles[j].d);
      product *= j == member.chain ? R(1) : ratio;
    }
    product = group_reduce(product, kLanes, [](R a, R b) { return a * b; });
    product *= roots[member.chain].distance_to(pole.d);
    row = {pole.d, sqrt(fabs(product)) * member.z / fabs(pole.z)};
  }

  const R value = roots[i].value();
  int rank = 0;
#pragma unroll 4
  for (int j = lane; j < merge.size; j += kLanes) {
    const R other = roots[j].value();
    rank += other < value || (other == value && j < i);
  }
  rank = group_sum(rank, kLanes);
  if (lane) return;
  merge.rows[i] = row;
  merge.ranks[i] = rank;
  merge.values[rank] = value;
}

// The column of U that belongs to root j. kLanes lanes construct it together.
template <class R, int kLanes>
class MergedVector {
 public:
  FL_DEVICE MergedVector(const Merge<R>& merge, int j)
      : rows_(merge.rows), members_(merge.members), root_(merge.roots[j]) {
    if (j >= *merge.pole_count) {
      found_ = merge.deflated[j];
      owner_ = members_[found_.member];
      return;
    }
    const auto square = [&](int i) { return squared((*this)[i]); };
    scale_ =
        inverse_sqrt(group_sum(sum_over<kLanes>(threadIdx.x % kLanes, merge.size, square), kLanes));
  }

  // The entries are yet to be multiplied by this. It is not finite and positive if they overflow.
  FL_DEVICE R scale() const { return scale_; }

  FL_DEVICE R operator[](int i) const {
    const Pole<R> row = rows_[i];
    R entry = row.z * fast_reciprocal(root_.distance_to(row.d));
    if (found_.member >= 0) {
      const Member<R> member = members_[i];
      const bool earlier = member.chain == owner_.chain && member.position < owner_.position;
      entry = i == found_.member ? found_.own : earlier ? found_.earlier * member.z : R(0);
    }
    return entry;
  }

 private:
  const Pole<R>* rows_;
  const Member<R>* members_;
  Root<R> root_;
  Deflated<R> found_{0, 0, -1};
  Member<R> owner_{};
  R scale_ = 1;
};

// A block solves each run of `leaf` ≤ 128 rows, torn from its neighbours. The wanted eigenvectors
// of all leaves lie side by side in `vectors`.
void solve_leaves(const Tridiagonal& t, int leaf, void* values, const Matrices& vectors,
                  Columns wanted, Stream stream);

}  // namespace fl
