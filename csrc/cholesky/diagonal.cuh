// Cholesky of a diagonal tile in shared memory, which is the critical path of the tiled kernel.
//
// Left-looking, eight columns at a time. All threads bring the eight up to date. Then each row's
// thread factors their 8×8 corner for itself, in registers, and solves its row with it: repeating
// that work spares any exchange between the eight pivots.
#pragma once

#include "cholesky/pivot.cuh"
#include "core/tile.cuh"

namespace fl {

template <class T>
struct DiagonalTile {
  static constexpr int kWidth = sizeof(T) == 16 ? 4 : 8, kShare = kWidth * kTile / kTileThreads;

  TileColumns<T> columns;
  alignas(16) T updated[kWidth][kTile];

  // Factors the lower triangle plus jitter·I, and zeroes the rest. Returns info to thread 0. Begins
  // and ends with a barrier.
  FL_DEVICE int factor(int size, Real<T> jitter) {
    int info = 0;
    sync_block();
#pragma unroll 1
    for (int first = 0; first < size; first += kWidth) {
      update(first, jitter);
      sync_block();
      if (thread_index() < kTile) {
        const int bad = finish(first);
        if (info == 0 && bad <= size) info = bad;
      }
      sync_block();
    }
    return info;
  }

 private:
  FL_DEVICE void update(int first, Real<T> jitter) {
    const int row = thread_index() % kTile, offset = thread_index() / kTile * kShare;
    T mine[kShare];
#pragma unroll
    for (int c = 0; c < kShare; ++c) mine[c] = columns.at[first + offset + c][row];
#pragma unroll 1
    for (int earlier = 0; earlier < first; earlier += kWidth) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        const T* column = columns.at[earlier + j];
        const T left = column[row];
#pragma unroll
        for (int c = 0; c < kShare; c += Pack<T>::kSize) {
          const Pack<T> right = load_pack(column + first + offset + c);
#pragma unroll
          for (int p = 0; p < Pack<T>::kSize; ++p) {
            mine[c + p] = subtract_product(mine[c + p], left, conj(right.at[p]));
          }
        }
      }
    }
#pragma unroll
    for (int c = 0; c < kShare; ++c) {
      updated[offset + c][row] = row == first + offset + c ? T(real(mine[c]) + jitter) : mine[c];
    }
  }

  // Returns the order of the first bad pivot, or 0.
  FL_DEVICE int finish(int first) {
    const int row = thread_index();
    T corner[kWidth][kWidth], mine[kWidth];  // [column][row]
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      mine[j] = updated[j][row];
#pragma unroll
      for (int i = j / Pack<T>::kSize * Pack<T>::kSize; i < kWidth; i += Pack<T>::kSize) {
        const Pack<T> pack = load_pack(updated[j] + first + i);
#pragma unroll
        for (int p = 0; p < Pack<T>::kSize; ++p) corner[j][i + p] = pack.at[p];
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
      columns.at[first + j][row] = row < first + j    ? T(0)
                                   : row == first + j ? T(real(mine[j]))
                                                      : mine[j];
    }
    return bad;
  }
};

}  // namespace fl
