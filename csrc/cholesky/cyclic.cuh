// Cholesky of one matrix of up to P·R rows that a P×P grid of threads holds in registers.
//
// Entry (i, j) belongs to thread (i % P, j % P), so every thread stays busy as the trailing matrix
// shrinks. Columns go P at a time, in strips that pass through shared memory (strip.cuh). The
// columns to their right then get all P updates as one sum, because the roundings of n equal
// updates would add up. Only the loop over R is unrolled, which keeps register indices constant.
#pragma once

#include "cholesky/strip.cuh"
#include "core/collective.cuh"

namespace fl {

template <class T, int P, int R>
struct CyclicCholesky {
  static constexpr int kThreads = P * P;
  static constexpr int kPack = Pack<T>::kSize;
  // An odd number of packs, so that eight threads' packs lie in different banks.
  static constexpr int kPitch = (ceil_div(R, kPack) | 1) * kPack;
  static constexpr int kWidth = sizeof(T) == 4 ? 8 : 4;  // Of a strip.
  static_assert(P * R <= kThreads, "a strip needs a thread for each row");

  struct Storage {
    alignas(16) T strip[kWidth][P * R + 8];
    alignas(16) T finished[P][P][kPitch];  // [column][row % P][row / P]
    int info;
  };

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
  FL_DEVICE int factor(int n, Real<T> jitter, Storage& storage) {
    const int mine = thread_index();
    int info = 0;
#pragma unroll
    for (int b = 0; b < R; ++b) {
#pragma unroll 1
      for (int offset = 0; offset < lesser(P, n - P * b); offset += kWidth) {
        const bool owner = unsigned(column - offset) < kWidth;
        if (owner) hand_over(b, jitter, storage.strip[column - offset]);
        sync_block();
        if (mine >= P * b && mine < P * R) {
          const int bad = finish_strip(storage.strip, P * b + offset, mine, [&](int j, T x) {
            storage.finished[offset + j][mine % P][mine / P] = x;
          });
          if (info == 0 && bad <= n) info = bad;
        }
        sync_block();
        if (owner) take_back(b, storage.finished[column][row]);
        if (column >= offset + kWidth) update<kWidth, 1>(b, storage.finished + offset);
      }
#pragma unroll
      for (int c = b + 1; c < R; c += kTogether) {
        if (P * c < n) update<P, kTogether>(c, storage.finished);
      }
    }
    if (mine == P * R - 1) storage.info = info;
    sync_block();
    return storage.info;
  }

 private:
  // The columns whose sums the registers have room for.
  static constexpr int kTogether = sizeof(T) == 4 ? R : sizeof(T) == 8 ? 2 : 1;

  FL_DEVICE void hand_over(int b, Real<T> jitter, T* to) const {
#pragma unroll
    for (int a = b; a < R; ++a) {
      const T x = entries[a][b];
      to[row + P * a] = a == b && row == column ? T(real(x) + jitter) : x;
    }
  }

  FL_DEVICE void take_back(int b, const T* from) {
    T finished[R];
    fetch(b, from, finished);
#pragma unroll
    for (int a = b; a < R; ++a) entries[a][b] = finished[a];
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

  // Subtracts the products of kTerms finished columns from kCount of the thread's, from `first` on.
  template <int kTerms, int kCount>
  FL_DEVICE void update(int first, const T (*finished)[P][kPitch]) {
    T sums[R][R] = {};
    const auto for_each = [&](auto visit) {
#pragma unroll
      for (int e = 0; e < R * R; ++e) {
        const int c = e / R, a = e % R;
        if (first <= c && c < first + kCount && c <= a) visit(a, c);
      }
    };
#pragma unroll(sizeof(T) == 4 ? 2 : 1)
    for (int k = 0; k < kTerms; ++k) {
      T left[R], right[R];
      fetch(first, finished[k][row], left);
      fetch(first, finished[k][column], right);
      for_each(
          [&](int a, int c) { sums[a][c] = add_product(sums[a][c], left[a], conj(right[c])); });
    }
    for_each([&](int a, int c) { entries[a][c] = entries[a][c] - sums[a][c]; });
  }
};

}  // namespace fl
