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

// Whether the leading rows×columns hold a whole real tile that can be moved in packs.
template <class T>
FL_DEVICE bool is_packed_tile(const Matrix<T>& global, int rows, int columns) {
  return !kIsComplex<T> && rows >= kTile && columns >= kTile && global.has_packed_columns();
}

// Calls move(i, j, address) for the thread's packs of such a tile.
template <class T, class Move>
FL_DEVICE void for_each_pack(const Matrix<T>& global, Move move) {
  constexpr int kDown = kTile / Pack<T>::kSize;
  const int i = threadIdx.x % kDown * Pack<T>::kSize, first = threadIdx.x / kDown;
  const Matrix<T> mine = global.from(i, first);
#pragma unroll
  for (int j = 0; j < kTile; j += kTileThreads / kDown) move(i, first + j, mine.address(0, j));
}

// Best with contiguous columns.
template <class T>
FL_DEVICE void clear_tile(const Matrix<T>& out, int rows, int columns) {
  if (is_packed_tile(out, rows, columns)) {
    return for_each_pack(out, [](int, int, T* to) { store_pack(to, Pack<T>{}); });
  }
  const int i = threadIdx.x % kTile;
  for (int j = threadIdx.x / kTile; j < columns; j += kTileThreads / kTile) {
    out.store(i, j, 0, i < rows);
  }
}

// A tile in shared memory. Entry (i, j) is at[j][i].
template <class T>
struct TileColumns {
  static constexpr int kPitch = kTile + Pack<T>::kSize;
  alignas(16) T at[kTile][kPitch];

  // Loads a packed tile past L1, which is too small for an SM's blocks. Ends with a barrier.
  FL_DEVICE void copy_packs(const Matrix<T>& from) {
    for_each_pack(from, [&](int i, int j, const T* pack) { copy_async<16>(at[j] + i, pack); });
    commit_copies();
    await_copies<0>();
    sync_block();
  }

  FL_DEVICE void store(const Matrix<T>& out, int rows, int columns) const {
    if (is_packed_tile(out, rows, columns)) {
      return for_each_pack(out, [&](int i, int j, T* to) { store_pack(to, load_pack(at[j] + i)); });
    }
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
