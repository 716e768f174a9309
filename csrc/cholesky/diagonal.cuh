// Cholesky of a diagonal tile in shared memory, which is the critical path of the tiled kernel.
//
// Left-looking, eight columns at a time: all threads bring them up to date, and strip.cuh does the
// rest.
#pragma once

#include "cholesky/strip.cuh"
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
        const int row = thread_index();
        const int bad =
            finish_strip(updated, first, row, [&](int j, T x) { columns.at[first + j][row] = x; });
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
};

}  // namespace fl
