// How the q×q blocks of a cluster add up their parts of A x (inbox.cuh).
//
// Block (I, J), of rank I + q J, has parts for the sets I and J. It sends each to the q blocks that
// have that set as their rows, and to the q that have it as their columns.
#pragma once

#include "core/inbox.cuh"
#include "core/messages.cuh"
#include "tridiagonal/step_sums.cuh"

namespace fl {

constexpr int kLargestClusterSide = 4;

// A vector has at most kPacks packs.
template <class T, int kPacks>
class ClusterGroup {
  using R = Real<T>;
  using Terms = TotalTerms<T>;

 public:
  // A step's slots have each block's totals. Then the rows' set has its 2 q parts and the last row,
  // and so has the columns' set.
  FL_HOST_DEVICE static int slots(int side) {
    return side * side * Terms::kPacks + 2 * (2 * side + 1) * kPacks;
  }

  FL_DEVICE ClusterGroup(Inbox& inbox, Message* all, int step, int side, int row_set,
                         int column_set)
      : inbox_(inbox),
        totals_(reinterpret_cast<Pack<R>*>(all + (step & 1) * slots(side))),
        step_(step),
        side_(side),
        row_set_(row_set),
        column_set_(column_set) {}

  // To the blocks that have the set as their columns, or else as their rows.
  FL_DEVICE void send_parts(int pack, bool to_columns, Pack<T> by_rows, Pack<T> by_columns) const {
    send(row_set_, to_columns, column_set_, pack, by_rows);
    send(column_set_, to_columns, side_ + row_set_, pack, by_columns);
  }

  FL_DEVICE void send_last_row(int pack, bool to_columns, Pack<T> entries) const {
    send(column_set_, to_columns, 2 * side_, pack, entries);
  }

  // By a whole warp, which also says how many packs of each vector are `live`.
  FL_DEVICE void send_totals(const Totals<T>& totals, int live, int lane) const {
    if (lane == 0) inbox_.expect(step_, slots(side_) - 2 * (2 * side_ + 1) * (kPacks - live));
    const Terms terms = Terms::of(totals);
    Pack<R>* mine = totals_ + (row_set_ * side_ + column_set_) * Terms::kPacks;
#pragma unroll
    for (int i = 0; i < Terms::kPacks; ++i) {
      if (lane < side_ * side_) inbox_.send(step_, lane, mine + i, terms.pack(i));
    }
  }

  // By whole warps.
  FL_DEVICE StepSums<T> gather(bool of_columns, int pack, int lane) const {
    inbox_.await(step_);
    return side_ == 2 ? gather<4, 4, 4>(of_columns, pack, lane)
                      : gather<8, 6, 16>(of_columns, pack, lane);
  }

 private:
  Inbox& inbox_;
  Pack<R>* const totals_;
  const int step_, side_, row_set_, column_set_;

  FL_DEVICE Pack<T>* vector(bool of_columns, int number) const {
    return reinterpret_cast<Pack<T>*>(totals_ + side_ * side_ * Terms::kPacks) +
           (of_columns * (2 * side_ + 1) + number) * kPacks;
  }

  FL_DEVICE void send(int set, bool to_columns, int number, int pack, Pack<T> entries) const {
    const int first = to_columns ? set * side_ : set, next = to_columns ? 1 : side_;
#pragma unroll
    for (int k = 0; k < kLargestClusterSide; ++k) {
      if (k < side_)
        inbox_.send(step_, first + k * next, vector(to_columns, number) + pack, entries);
    }
  }

  // Of kLeast to kMost parts. kLanes lanes share out the totals.
  template <int kMost, int kLeast, int kLanes>
  FL_DEVICE StepSums<T> gather(bool of_columns, int pack, int lane) const {
    const int member = lane % kLanes, members = side_ * side_;
    Pack<R> totals[Terms::kPacks];
#pragma unroll
    for (int i = 0; i < Terms::kPacks; ++i)
      totals[i] = totals_[lesser(member, members - 1) * Terms::kPacks + i];
    Pack<T> parts[kMost];
#pragma unroll
    for (int i = 0; i < kMost; ++i)
      parts[i] = vector(of_columns, i < kLeast || i < 2 * side_ ? i : 0)[pack];
    return {Terms::summed(totals, member < members, kLanes).totals(),
            sum_of_packs<kMost, kLeast>(parts, 2 * side_), vector(of_columns, 2 * side_)[pack]};
  }
};

}  // namespace fl
