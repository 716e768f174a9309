// A block's rows of a matrix that stays on chip while it is reduced.
//
// A thread owns one pack of rows and every `slices`-th group of four columns. Its first groups lie
// in registers and the others in shared memory. The reduction removes the last columns first, so
// the slower store empties first.
#pragma once

#include "core/collective.cuh"

namespace fl {

constexpr int kGroup = 4;
constexpr int kRegisterGroups = 5;

struct RowShare {
  int packs, slices;
  int spilled;  // The groups in shared memory, of all threads together.

  template <class T>
  static int packs_of(int size, int blocks) {
    return ceil_div(size, blocks * Pack<T>::kSize);
  }

  template <class T>
  static RowShare of(int size, int blocks, int threads) {
    const int packs = packs_of<T>(size, blocks), slices = threads / packs;
    require(slices > 0, "the plan gives a block more rows than it has threads for");
    return {packs, slices, greater(0, ceil_div(size, kGroup) - kRegisterGroups * slices) * packs};
  }
};

template <class T>
class ResidentRows {
 public:
  const int pack, slice;

  FL_DEVICE ResidentRows(const RowShare& share, Pack<T>* spill)
      : pack(thread_index() % share.packs),
        slice(thread_index() / share.packs),
        share_(share),
        spill_(spill) {}

  // Calls visit(j, held) for each of the thread's groups that starts at a column j < columns;
  // held(q) is its pack of column j + q. Half of each scheduler's warps begin in shared memory, so
  // that its traffic overlaps the arithmetic.
  template <class Visit>
  FL_DEVICE void for_each_group(int columns, Visit visit) {
    if (slice >= share_.slices) return;
    const int step = kGroup * share_.slices;
    const bool spilled_first = warp_index() & 4;
    if (spilled_first) for_each_spilled(columns, visit);
#pragma unroll
    for (int g = 0; g < kRegisterGroups; ++g) {
      const int j = kGroup * slice + g * step;
      if (j >= columns) return;
      visit(j, [&](int q) -> Pack<T>& { return held_[g][q]; });
    }
    if (!spilled_first) for_each_spilled(columns, visit);
  }

 private:
  const RowShare share_;
  Pack<T>* const spill_;
  Pack<T> held_[kRegisterGroups][kGroup];

  template <class Visit>
  FL_DEVICE void for_each_spilled(int columns, Visit visit) {
    const int step = kGroup * share_.slices;
    Pack<T>* spilled = spill_ + thread_index();
#pragma unroll 1
    for (int j = kGroup * slice + kRegisterGroups * step; j < columns; j += step) {
      visit(j, [&](int q) -> Pack<T>& { return spilled[q * share_.spilled]; });
      spilled += share_.packs * share_.slices;
    }
  }
};

}  // namespace fl
