// Cholesky of one matrix of up to P·R rows that a P×P grid of threads holds in registers.
//
// Entry (i, j) belongs to thread (i % P, j % P), so every thread stays busy as the trailing matrix
// shrinks. A step costs one barrier: the owners publish the unscaled pivot column, and every thread
// scales the 2R entries that it needs and updates its own. The loop over P columns is a real loop,
// and only the loop over R is unrolled, which keeps register indices constant and the code short.
#pragma once

#include "cholesky/pivot.cuh"
#include "core/collective.cuh"

namespace fl {

template <class T, int P, int R>
struct CyclicCholesky {
  static constexpr int kThreads = P * P;
  static constexpr int kPack = Pack<T>::kSize;
  // An odd number of packs, so that eight threads' packs lie in different banks.
  static constexpr int kPitch = (ceil_div(R, kPack) | 1) * kPack;
  static constexpr int kScratch = 2 * P * kPitch;  // Two columns, used in turn.

  T entries[R][R];  // Entry [a][b], b ≤ a, is (row + P a, column + P b).
  // A warp covers 8 rows by 4 columns, which suits both storage orders.
  const int row = thread_index() % 8 + thread_index() / kWarp % (P / 8) * 8;
  const int column = thread_index() % kWarp / 8 + thread_index() / (4 * P) * 4;

  FL_DEVICE void load(int n, const Matrix<T>& source) {
    const Matrix<T> mine = source.from(row, column);
#pragma unroll
    for (int a = 0; a < R; ++a) {
#pragma unroll
      for (int b = 0; b <= a; ++b) {
        entries[a][b] = mine.load(P * a, P * b, P * a < n - row && (b < a || column <= row));
      }
    }
  }

  // Writes all n×n entries: the factor under zeros, or NaN.
  FL_DEVICE void store(int n, const Matrix<T>& out, bool failed) const {
    const Matrix<T> mine = out.from(row, column);
#pragma unroll
    for (int b = 0; b < R; ++b) {
#pragma unroll
      for (int a = 0; a < R; ++a) {
        const T x = b < a || (b == a && column <= row) ? entries[a][b] : T(0);
        mine.store(P * a, P * b, failed ? not_a_number<T>() : x,
                   P * a < n - row && P * b < n - column);
      }
    }
  }

  // Factors the matrix plus jitter·I and returns info.
  FL_DEVICE int factor(int n, Real<T> jitter, T* scratch) {
    int info = 0;
#pragma unroll
    for (int b = 0; b < R; ++b) {
      const int steps = lesser(P, n - P * b);
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        T* published = scratch + step % 2 * P * kPitch;
        if (column == step) publish(b, published + row * kPitch);
        sync_block();
        const Real<T> pivot = real(published[step * kPitch + b]) + jitter;
        if (info == 0 && !is_valid_pivot(pivot)) info = P * b + step + 1;
        eliminate(b, step, pivot, published);
      }
    }
    return info;
  }

 private:
  FL_DEVICE void publish(int b, T* to) const {
#pragma unroll
    for (int a = b / kPack * kPack; a < R; a += kPack) {
      Pack<T> pack;
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        pack.at[p] = a + p >= b && a + p < R ? entries[a + p][b] : T(0);
      }
      store_pack(to + a, pack);
    }
  }

  FL_DEVICE static void fetch(int b, const T* from, Real<T> scale, T (&to)[R]) {
#pragma unroll
    for (int a = b / kPack * kPack; a < R; a += kPack) {
      const Pack<T> pack = load_pack(from + a);
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        if (a + p < R) to[a + p] = pack.at[p] * scale;
      }
    }
  }

  FL_DEVICE void eliminate(int b, int step, Real<T> pivot, const T* published) {
    const Real<T> scale = pivot_scale(pivot);
    T left[R], right[R];
    fetch(b, published + row * kPitch, scale, left);
    fetch(b, published + column * kPitch, scale, right);
    if (row == step) left[b] = pivot * scale;
#pragma unroll
    for (int c = b; c < R; ++c) {
#pragma unroll
      for (int a = c; a < R; ++a) {
        if (c > b || column > step) {
          entries[a][c] = subtract_product(entries[a][c], left[a], conj(right[c]));
        } else if (column == step) {
          entries[a][c] = left[a];
        }
      }
    }
  }
};

}  // namespace fl
