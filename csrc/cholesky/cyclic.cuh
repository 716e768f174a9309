// Cholesky of one matrix of up to P·R rows that a P×P grid of threads holds in registers.
//
// Entry (i, j) belongs to thread (i % P, j % P), so every thread stays busy as the trailing matrix
// shrinks. A step costs one barrier: the owners of the pivot column scale and publish it, and every
// thread updates its own entries. So that the owners need not wait for the pivot, each thread keeps
// a copy of the diagonal entries of its columns. The loop over P columns is a real loop, and only
// the loop over R is unrolled, which keeps register indices constant and the code short.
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
  Real<T> diagonal[R];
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
      diagonal[a] = real(source.from(column, column).load(P * a, P * a, P * a < n - column));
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
    int first_bad = kNone;
#pragma unroll
    for (int b = 0; b < R; ++b) {
      const int steps = lesser(P, n - P * b);
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        T* published = scratch + step % 2 * P * kPitch;
        if (column == step) publish(b, diagonal[b] + jitter, published + row * kPitch);
        sync_block();
        eliminate(b, step, published);
      }
      const bool bad = column < steps && !is_valid_pivot(diagonal[b] + jitter);
      if (bad) first_bad = lesser(first_bad, P * b + column + 1);
    }
    if (!sync_block_any(first_bad != kNone)) return 0;
    return -block_max(Real<T>(-first_bad), reinterpret_cast<Real<T>*>(scratch));
  }

 private:
  static constexpr int kNone = P * R + 1;

  FL_DEVICE void publish(int b, Real<T> pivot, T* to) {
    const auto scale = pivot_scale(pivot);
    if (row == column) entries[b][b] = pivot;
#pragma unroll
    for (int a = b / kPack * kPack; a < R; a += kPack) {
      Pack<T> pack{};
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        if (a + p >= b && a + p < R) pack.at[p] = entries[a + p][b] = entries[a + p][b] * scale;
      }
      store_pack(to + a, pack);
    }
  }

  FL_DEVICE static void fetch(int b, const T* from, T (&to)[R]) {
#pragma unroll
    for (int a = b / kPack * kPack; a < R; a += kPack) {
      const Pack<T> pack = load_pack(from + a);
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        if (a + p < R) to[a + p] = pack.at[p];
      }
    }
  }

  FL_DEVICE void eliminate(int b, int step, const T* published) {
    T left[R], right[R];
    fetch(b, published + row * kPitch, left);
    fetch(b, published + column * kPitch, right);
#pragma unroll
    for (int c = b; c < R; ++c) {
      if (c == b && column <= step) continue;
      diagonal[c] = real(subtract_product(T(diagonal[c]), right[c], conj(right[c])));
#pragma unroll
      for (int a = c; a < R; ++a) {
        entries[a][c] = subtract_product(entries[a][c], left[a], conj(right[c]));
      }
    }
  }
};

}  // namespace fl
