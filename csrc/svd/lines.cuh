// Which rows and columns make a matrix graded.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "svd/svd.h"

namespace fl {

enum Grading { kNone, kRowsOnly, kColumns };

// The largest magnitude in a small line of a scaled matrix, or 0 for any other. Lines count the
// columns first. By a warp, which stops at the first large entry.
template <class T>
FL_DEVICE Real<T> size_if_small(const Matrix<T>& b, int rows, int columns, int line) {
  const Matrix<T> entries =
      line < columns ? b.from(0, line) : b.from(line - columns, 0).transposed();
  const int length = line < columns ? rows : columns;
  Real<T> largest = 0;
  for (int i = lane_index(); i - lane_index() < length; i += kWarp) {
    largest = fmax(largest, magnitude(entries.load(i, 0, i < length)));
    if (ballot(largest * kGradedLines >= 1)) return 0;
  }
  return group_max(largest);
}

}  // namespace fl
