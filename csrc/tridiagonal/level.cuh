// One level of the merges that divide and conquer does in global memory.
#pragma once

#include "core/matrix.cuh"
#include "tridiagonal/merge.cuh"

namespace fl {

// Every array has the pitch of T.
template <class R>
struct Level {
  Tridiagonal t;
  int half;
  MergeArrays<R> arrays;
  Matrices halves;  // Their eigenvectors, side by side: n rows of `half` columns.
  Columns wanted;

  FL_HOST_DEVICE int merges() const { return ceil_div(t.n, 2 * half); }
  FL_DEVICE Merge<R> merge(int64_t index, int row) const {
    return {arrays.from(index * t.pitch), t.coupling<R>(index), t.n, half, row};
  }

  // Calls body(index, merge, i) for item number `item`, where each matrix has an item per row.
  template <class Body>
  FL_DEVICE void with_row(int64_t item, Body body) const {
    const int64_t index = item / t.n;
    if (index >= t.batch || t.skip[index]) return;
    const int row = item - index * t.n;
    const Merge<R> found = merge(index, row);
    body(index, found, row - found.first);
  }

  // The same for the columns of U that are wanted: body(index, merge, j, place, vector).
  template <int kLanes, class Body>
  FL_DEVICE void with_wanted_column(Body body) const {
    with_row(global_thread_index() / kLanes, [&](int64_t index, const Merge<R>& merge, int j) {
      const int place = merge.ranks[j] - wanted.first;
      if (unsigned(place) >= unsigned(wanted.width)) return;
      const MergedVector<R, kLanes> u(merge, j);
      if (!(u.scale() > 0 && is_finite(u.scale()))) t.status[index].unconverged = 1;
      body(index, merge, j, place, u);
    });
  }
};

// Multiplies each half's eigenvectors by its rows of U, which is never stored.
void multiply_unstored(const Level<float>& level, const Matrices& merged, int lanes, Arena arena,
                       Stream stream);

}  // namespace fl
