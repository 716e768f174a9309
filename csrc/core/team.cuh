// A thread, or a whole warp, that works on one problem of any small size in shared memory.
//
// A block is one warp. Kernels are written once for both kinds of team: every lane computes the
// same scalars and takes the same branches, and only loops over entries are shared out.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"

namespace fl {

template <int kLanes>
struct Team {
  static_assert(kLanes == 1 || kLanes == kWarp);
  static constexpr int kPerBlock = kWarp / kLanes;

  // The threads of a block interleave their entries, so that each has a bank of its own.
  template <class T>
  struct Array {
    int first;
    FL_DEVICE T& operator[](int i) const {
      return shared_memory<T>()[first + i * kPerBlock + thread_index() / kLanes];
    }
  };

  template <class T>
  struct Grid {
    Array<T> entries;
    int pitch;
    FL_DEVICE T& operator()(int i, int j) const { return entries[i + j * pitch]; }
    FL_DEVICE Array<T> column(int j) const { return {entries.first + j * pitch * kPerBlock}; }
  };

  // Hands out the block's shared memory. A launcher asks it for the total.
  struct Space {
    int bytes = 0;

    template <class T>
    FL_HOST_DEVICE Array<T> array(int count) {
      const int first = ceil_div(bytes, int(sizeof(T)));
      bytes = (first + count * kPerBlock) * sizeof(T);
      return {first};
    }
    template <class T>
    FL_HOST_DEVICE Grid<T> grid(int rows, int columns) {
      const int pitch = kLanes == 1 ? rows : rows | 1;
      return {array<T>(pitch * columns), pitch};
    }
  };

  static Launch shape(int64_t teams, const Space& space) {
    return {ceil_div(teams, kPerBlock), kWarp, size_t(space.bytes)};
  }

  FL_DEVICE static int64_t number() { return global_thread_index() / kLanes; }
  FL_DEVICE static int lane() { return thread_index() % kLanes; }
  FL_DEVICE static bool leads() { return lane() == 0; }
  FL_DEVICE static void sync() {
    if (kLanes > 1) sync_warp();
  }

  // Calls visit(i) for this lane's share of [first, end). An index always goes to the same lane.
  template <class Visit>
  FL_DEVICE static void each(int first, int end, Visit visit) {
#pragma unroll 1
    for (int i = first + ((lane() - first) & (kLanes - 1)); i < end; i += kLanes) visit(i);
  }

  template <class T>
  FL_DEVICE static T sum(T x) {
    return group_sum(x, kLanes);
  }
  template <class T, int kCount>
  FL_DEVICE static void sums(T (&x)[kCount]) {
    if constexpr (kLanes > 1) {
      const T mine = scattered_sum<kWarp / 2, 1>(x);
#pragma unroll
      for (int i = 0; i < kCount; ++i) x[i] = kCount > 1 ? shuffle(mine, i * kWarp / kCount) : mine;
    }
  }
  template <class R>
  FL_DEVICE static R largest(R x) {
    return group_max(x, kLanes);
  }
  FL_DEVICE static int least(int x) { return group_min(x, kLanes); }
  FL_DEVICE static bool any(bool vote) { return kLanes == 1 ? vote : ballot(vote) != 0; }

  // Calls keep(i, j, fetch(i, j, valid)) for every entry, with several fetches in flight, and
  // with neighbouring lanes along the rows if `by_rows`.
  template <class Fetch, class Keep>
  FL_DEVICE static void gather(int rows, int columns, bool by_rows, Fetch fetch, Keep keep) {
    constexpr int kRun = 4;
    const int length = by_rows ? columns : rows, lines = by_rows ? rows : columns;
    const int down = kLanes / length, along = kLanes - down * length;
    int line = lane() / length, place = lane() - line * length;
#pragma unroll 1
    while (line < lines) {
      decltype(fetch(0, 0, true)) x[kRun];
      Position at[kRun];
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        at[k] = by_rows ? Position{line, place} : Position{place, line};
        x[k] = fetch(at[k].row, at[k].column, line < lines);
        line += down, place += along;
        if (place >= length) ++line, place -= length;
      }
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        if (at[k].row < rows && at[k].column < columns) keep(at[k].row, at[k].column, x[k]);
      }
    }
  }
};

// Calls body(scalar, lanes).
template <class Body>
void with_team(Dtype dtype, Teams teams, Body body) {
  with_scalar(dtype, [&](auto scalar) {
    with_size<1, kWarp>(teams.lanes, [&](auto lanes) { body(scalar, lanes); });
  });
}

}  // namespace fl
