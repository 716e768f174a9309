// Forward substitution with a lower triangle of up to 64 rows, for 64 systems, in shared memory.
//
// A thread owns a system and keeps one chunk of its unknowns in registers. The triangle is stored
// chunk by chunk, so that every read of it is a 16-byte broadcast. Nothing is inverted but the
// diagonal, so the result has the backward error of plain substitution.
#pragma once

#include "core/tile_product.cuh"

namespace fl {

template <class T>
class TileSolver {
  static constexpr int kPack = Pack<T>::kSize, kChunk = 4 * kPack;

 public:
  alignas(16) T x[kTile][kTile + kPack];  // [unknown][system]

  // Entry (i, j), j ≤ i, of the triangle. The diagonal takes reciprocals.
  FL_DEVICE T& coefficient(int i, int j) { return column(i / kChunk * kChunk, j)[i % kChunk]; }

  // Sets the coefficients from the leading size×size of `lower`, and the identity beyond.
  FL_DEVICE void load_triangle(const Matrix<T>& lower, int size, bool unit = false) {
    const int mine = thread_index();
    const T diagonal = mine < size && !unit ? lower.load(mine, mine) : T(1);
    for_tile(
        lower, [&](int i, int j) { return j < i && i < size ? lower.load(i, j) : T(0); },
        [&](int i, int j, T value) {
          if (j < i) coefficient(i, j) = value;
        });
    if (mine < kTile) coefficient(mine, mine) = reciprocal(diagonal);
  }

  // x ← b, where a column of b is a system.
  FL_DEVICE void load(const Matrix<T>& b, int size, int systems) {
    for_tile(
        b, [&](int i, int j) { return i < size && j < systems ? b.load(i, j) : T(0); },
        [&](int i, int j, T value) { x[i][j] = value; });
  }

  FL_DEVICE void store(const Matrix<T>& out, int size, int systems) const {
    for_tile(
        out, [&](int i, int j) { return x[i][j]; },
        [&](int i, int j, T value) {
          if (i < size && j < systems) out.store(i, j, value);
        });
  }

  // Begins and ends with a barrier.
  FL_DEVICE void solve(int size) {
    sync_block();
    if (thread_index() < kTile) {
#pragma unroll 1
      for (int first = 0; first < size; first += kChunk) solve_chunk(first, thread_index());
    }
    sync_block();
  }

 private:
  alignas(16) T triangle_[kTile * (kTile + kChunk) / 2];

  FL_DEVICE T* column(int first, int j) {
    return triangle_ + first * (first + kChunk) / 2 + j * kChunk;
  }

  // Moves a tile in batches of independent loads, with the lanes along `global`'s short stride.
  template <class Read, class Write>
  FL_DEVICE static void for_tile(const Matrix<T>& global, Read read, Write write) {
    constexpr int kStep = kTileThreads / kTile;
    const bool row_major = global.row_major();
    const int fast = thread_index() % kTile;
#pragma unroll 1
    for (int first = thread_index() / kTile; first < kTile; first += kChunk * kStep) {
      T values[kChunk];
#pragma unroll
      for (int k = 0; k < kChunk; ++k) {
        const int slow = first + k * kStep;
        values[k] = read(row_major ? slow : fast, row_major ? fast : slow);
      }
#pragma unroll
      for (int k = 0; k < kChunk; ++k) {
        const int slow = first + k * kStep;
        write(row_major ? slow : fast, row_major ? fast : slow, values[k]);
      }
    }
  }

  // mine[i] -= coefficients[i] · known, for i ≥ from.
  FL_DEVICE static void eliminate(T (&mine)[kChunk], int from, const T* coefficients, T known) {
#pragma unroll
    for (int i = from / kPack * kPack; i < kChunk; i += kPack) {
      const Pack<T> pack = load_pack(coefficients + i);
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        if (i + p >= from) mine[i + p] = subtract_product(mine[i + p], pack.at[p], known);
      }
    }
  }

  FL_DEVICE void solve_chunk(int first, int system) {
    const T* coefficients = column(first, 0);
    T mine[kChunk];
#pragma unroll
    for (int i = 0; i < kChunk; ++i) mine[i] = x[first + i][system];
#pragma unroll 4
    for (int j = 0; j < first; ++j) eliminate(mine, 0, coefficients + j * kChunk, x[j][system]);
    coefficients += first * kChunk;
#pragma unroll
    for (int j = 0; j < kChunk; ++j) {
      mine[j] = mine[j] * coefficients[j * kChunk + j];
      eliminate(mine, j + 1, coefficients + j * kChunk, mine[j]);
    }
#pragma unroll
    for (int i = 0; i < kChunk; ++i) x[first + i][system] = mine[i];
  }
};

}  // namespace fl
