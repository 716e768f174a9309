// Finishes a strip of a few columns, from which all earlier columns have been subtracted.
//
// Each row's thread factors the strip's top corner for itself, in registers, and solves its row
// with that: repeating this work spares any exchange between the strip's pivots.
#pragma once

#include "cholesky/pivot.cuh"

namespace fl {

// `strip` is in shared memory, with its corner at row `first`. Calls emit(j, entry) for the row's
// entries of L, and returns the order of the first bad pivot, or 0.
template <int kWidth, int kPitch, class T, class Emit>
FL_DEVICE int finish_strip(const T (&strip)[kWidth][kPitch], int first, int row, Emit emit) {
  constexpr int kPack = Pack<T>::kSize;
  static_assert(kWidth % kPack == 0 && kPitch % kPack == 0);
  T corner[kWidth][kWidth], mine[kWidth];  // [column][row]
#pragma unroll
  for (int j = 0; j < kWidth; ++j) {
    mine[j] = strip[j][row];
#pragma unroll
    for (int i = j / kPack * kPack; i < kWidth; i += kPack) {
      const Pack<T> pack = load_pack(strip[j] + first + i);
#pragma unroll
      for (int p = 0; p < kPack; ++p) corner[j][i + p] = pack.at[p];
    }
  }
  int bad = 0;
#pragma unroll
  for (int j = 0; j < kWidth; ++j) {
    const Real<T> pivot = real(corner[j][j]);
    const auto scale = pivot_scale(pivot);
    if (bad == 0 && !is_valid_pivot(pivot)) bad = first + j + 1;
    mine[j] = mine[j] * scale;
#pragma unroll
    for (int i = j + 1; i < kWidth; ++i) {
      corner[j][i] = corner[j][i] * scale;
      mine[i] = subtract_product(mine[i], mine[j], conj(corner[j][i]));
#pragma unroll
      for (int k = j + 1; k <= i; ++k) {
        corner[k][i] = subtract_product(corner[k][i], corner[j][i], conj(corner[j][k]));
      }
    }
    emit(j, row < first + j ? T(0) : row == first + j ? T(real(mine[j])) : mine[j]);
  }
  return bad;
}

}  // namespace fl
