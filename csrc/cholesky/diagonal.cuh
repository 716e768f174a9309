// Cholesky of a diagonal tile in shared memory, which is the critical path of the tiled kernel.
//
// Left-looking, in strips of a few columns. While two warps finish a strip (strip.cuh), the other
// two subtract all earlier strips from the next, which then lacks only the latest.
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
  // and ends with a barrier. Each row's thread calls finished(row, first, entries) for each strip.
  template <class Finished>
  FL_DEVICE int factor(int size, Real<T> jitter, Finished finished) {
    const int row = thread_index() % kTile, half = thread_index() / kTile;
    int info = 0;
    sync_block();
#pragma unroll 1
    for (int first = 0; first < size; first += kWidth) {
      const int mine = first + half * kShare;
      update<kShare>(row, mine, greater(0, first - kWidth), first, [&](int c, T x) {
        updated[half * kShare + c][row] = row == mine + c ? T(real(x) + jitter) : x;
      });
      sync_block();
      if (half == 0) {
        T entries[kWidth];
        const int bad = finish_strip(
            updated, first, row, [&](int j, T x) { columns.at[first + j][row] = entries[j] = x; });
        finished(row, first, entries);
        if (info == 0 && bad <= size) info = bad;
      } else if (const int next = first + kWidth; next < size) {
        prepare(next, row);
      }
      sync_block();
    }
    return info;
  }

 private:
  // Once the rows that are left fit one warp, the two share the columns.
  FL_DEVICE void prepare(int next, int row) {
    const int earlier = next - kWidth;
    if (next < kWarp) {
      return update<kWidth>(row, next, 0, earlier,
                            [&](int c, T x) { columns.at[next + c][row] = x; });
    }
    const int mine = next + row / kWarp * kShare, low = row | kWarp;
    update<kShare>(low, mine, 0, earlier, [&](int c, T x) { columns.at[mine + c][low] = x; });
  }

  // Gives a row's entries of kCount columns, less the products of those from `begin` to `end`.
  template <int kCount, class Emit>
  FL_DEVICE void update(int row, int first, int begin, int end, Emit emit) const {
    T mine[kCount];
#pragma unroll
    for (int c = 0; c < kCount; ++c) mine[c] = columns.at[first + c][row];
#pragma unroll 1
    for (int earlier = begin; earlier < end; earlier += kWidth) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        const T* column = columns.at[earlier + j];
        const T left = column[row];
#pragma unroll
        for (int c = 0; c < kCount; c += Pack<T>::kSize) {
          const Pack<T> right = load_pack(column + first + c);
#pragma unroll
          for (int p = 0; p < Pack<T>::kSize; ++p) {
            mine[c + p] = subtract_product(mine[c + p], left, conj(right.at[p]));
          }
        }
      }
    }
#pragma unroll
    for (int c = 0; c < kCount; ++c) emit(c, mine[c]);
  }
};

}  // namespace fl
