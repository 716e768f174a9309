// Moves 64×64 tiles between global and shared memory, with a block of 128 threads.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"

namespace fl {

constexpr int kTile = 64;
constexpr int kTileThreads = 128;

// Calls move(i, j, down, across) with a thread's first entry of a tile and its constant step to the
// next, such that neighbouring lanes lie along the short stride of `global`.
template <class T, class Move>
FL_DEVICE void by_layout(const Matrix<T>& global, Move move) {
  const int fast = threadIdx.x % kTile, slow = threadIdx.x / kTile;
  if (global.row_major()) {
    move(slow, fast, 2, 0);
  } else {
    move(fast, slow, 0, 2);
  }
}

// Calls write(i, j, entry) for a whole tile of `global`; the entry is zero unless valid(i, j).
template <class T, class Valid, class Write>
FL_DEVICE void read_tile(const Matrix<T>& global, Valid valid, Write write) {
  constexpr int kBatch = 8 * Pack<T>::kSize;
  by_layout(global, [&](int i, int j, int down, int across) {
#pragma unroll 1
    for (int done = 0; done < kTile / 2; done += kBatch, i += kBatch * down, j += kBatch * across) {
      const Matrix<T> mine = global.from(i, j);
      T entries[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        entries[k] = mine.load(k * down, k * across, valid(i + k * down, j + k * across));
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) write(i + k * down, j + k * across, entries[k]);
    }
  });
}

// A tile in shared memory. Entry (i, j) is at[j][i].
template <class T>
struct TileColumns {
  alignas(16) T at[kTile][kTile + Pack<T>::kSize];

  FL_DEVICE void load(const Matrix<T>& from, int rows, int columns) {
    read_tile(
        from, [&](int i, int j) { return i < rows && j < columns; },
        [&](int i, int j, T entry) { at[j][i] = entry; });
  }

  FL_DEVICE void store(const Matrix<T>& out, int rows, int columns) const {
    constexpr int kBatch = 8;
    by_layout(out, [&](int i, int j, int down, int across) {
#pragma unroll 1
      for (int done = 0; done < kTile / 2;
           done += kBatch, i += kBatch * down, j += kBatch * across) {
        const Matrix<T> mine = out.from(i, j);
        T entries[kBatch];
#pragma unroll
        for (int k = 0; k < kBatch; ++k) entries[k] = at[j + k * across][i + k * down];
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          mine.store(k * down, k * across, entries[k],
                     k * down < rows - i && k * across < columns - j);
        }
      }
    });
  }
};

}  // namespace fl
