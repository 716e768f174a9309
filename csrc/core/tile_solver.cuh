// Forward substitution with a lower triangle of up to 64 rows, for 64 right-hand sides, in shared
// memory.
//
// A thread or two own a system and keep one chunk of its unknowns in registers. The triangle is
// stored chunk by chunk, so that every read of it is a 16-byte broadcast. Nothing is inverted but
// the diagonal, so the result has the backward error of plain substitution.
#pragma once

#include "core/tile.cuh"
#include "gemm/fragment.cuh"

namespace fl {

template <class T>
class TileSolver {
  static constexpr int kPack = Pack<T>::kSize;
  // Two lanes share a complex system's known terms, which beats a product on tensor cores.
  static constexpr int kSharers = kIsComplex<T> ? 2 : 1, kApart = kWarp / kSharers;

 public:
  static constexpr int kChunk = 4 * kPack;

  TileColumns<T> x;  // A row is a system.

  // Entry (i, j), j < i, of the triangle.
  FL_DEVICE T& coefficient(unsigned i, int j) { return column(i / kChunk * kChunk, j)[i % kChunk]; }

  // The reciprocal of a diagonal entry, in two parts for the reasons that a Divisor has two.
  FL_DEVICE void set_inverse(int i, T high, Real<T> low = 0) {
    coefficient(i, i) = high;
    low_inverse(i) = low;
  }

  // Sets the coefficients from the leading size×size of `lower`, and the identity beyond.
  FL_DEVICE void load_triangle(const Matrix<T>& lower, int size, bool unit = false) {
    const int mine = thread_index();
    const bool stored = mine < size && !unit;
    T diagonal;
    if (is_packed_tile(lower, size, size)) {
      copy_packs(lower);
      diagonal = stored ? coefficient(mine, mine) : T(0);
    } else {
      diagonal = lower.load(mine, mine, stored);
      read_tile(
          lower, [&](int i, int j) { return j < i && i < size; },
          [&](int i, int j, T entry) {
            T& place = coefficient(i, j);
            if (j < i) place = entry;
          });
    }
    if (mine >= kTile) return;
    const T inverse = stored ? reciprocal(diagonal) : T(1);
    const Real<T> low = real(inverse) * fma(-real(diagonal), real(inverse), Real<T>(1));
    set_inverse(mine, inverse, stored && imag(diagonal) == 0 && is_finite(low) ? low : 0);
  }

  // Sets row i from the conjugates of a Cholesky factor's entries, from column `first` on.
  template <int kCount>
  FL_DEVICE void set_conjugates(int i, int first, const T (&entries)[kCount]) {
    Real<T> diagonal = 1;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      T& place = coefficient(i, first + j);
      if (first + j < i) place = conj(entries[j]);
      if (first + j == i) diagonal = real(entries[j]);
    }
    // A square root is a normal number.
    const Real<T> high = fast_reciprocal(diagonal), low = high * fma(-diagonal, high, Real<T>(1));
    if (unsigned(i - first) < kCount) set_inverse(i, high, low);
  }

  // Begins and ends with a barrier. All threads call needed(first) just before a chunk of the
  // triangle's columns is read, and one calls solved(system, first, unknowns) after it. Floats use
  // tensor cores only with kSplit: those products are good to a few roundings, not one.
  template <bool kSplit, class Needed, class Solved>
  FL_DEVICE void solve(int size, Needed needed, Solved solved) {
    const bool active = kSharers == 2 || uniform(warp_index()) < kTile / kWarp;
    const bool tensor = !kIsComplex<T> && (!kIsSingle<T> || (kSplit && has_fast_tf32()));
    const int system = warp_index() * kApart + lane_index() % kApart,
              sharer = lane_index() / kApart;
    sync_block();
#pragma unroll 1
    for (int first = 0; first < size; first += kChunk) {
      T mine[kChunk] = {};
      if constexpr (!kIsComplex<T>) {
        if (active && tensor && first > 0) subtract_by_gemm(first);
      }
      if (active) subtract_known(mine, first, tensor ? 0 : first, system, sharer);
      needed(first);
      if (active) finish_chunk(mine, first, system, sharer);
      if (active && sharer == 0) solved(system, first, mine);
    }
    sync_block();
  }

  template <bool kSplit = false>
  FL_DEVICE void solve(int size) {
    solve<kSplit>(size, [](int) {}, [](auto...) {});
  }

 private:
  alignas(16) T triangle_[kTile * (kTile + kChunk) / 2];

  // In the padding of x, which lets complex128 fit into a consumer card's 99 KiB.
  FL_DEVICE Real<T>& low_inverse(int i) { return reinterpret_cast<Real<T>&>(x.at[i][kTile]); }
  FL_DEVICE T* column(int first, int j) {
    return triangle_ + first * (first + kChunk) / 2 + j * kChunk;
  }

  // The triangle of a packed tile, as TileColumns::copy_packs loads a square.
  FL_DEVICE void copy_packs(const Matrix<T>& lower) {
    constexpr int kColumns = kTileThreads * kPack / kChunk;
    const int i = threadIdx.x * kPack % kChunk, j = threadIdx.x * kPack / kChunk;
    const Matrix<T> mine = lower.from(i, j);
#pragma unroll
    for (int first = 0; first < kTile; first += kChunk) {
#pragma unroll
      for (int left = 0; left < first + kChunk; left += kColumns) {
        if (left + j < first + i + kPack) {
          copy_async<16>(column(first, left + j) + i, mine.address(first, left));
        }
      }
    }
    commit_copies();
    await_copies<0>();
    sync_block();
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

  // Subtracts the known terms from a chunk of the warp's columns, in place.
  FL_DEVICE void subtract_by_gemm(int first) {
    constexpr int kAcross = kChunk / 8;
    const int g = lane_index() / 4, t = lane_index() % 4, system = warp_index() * kWarp + g;
    T sums[2][kAcross][4] = {};
    sync_warp();
#pragma unroll 2
    for (int j = 0; j < first; j += 8) {
      Fragment<T, 4> a[2][1];
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        a[e / 4][0].set(e % 4, x.at[j + t + e / 2 % 2 * 4][system + e / 4 * 16 + e % 2 * 8]);
      }
#pragma unroll
      for (int n = 0; n < kAcross; ++n) {
        Fragment<T, 2> b[1];
#pragma unroll
        for (int e = 0; e < 2; ++e) b[0].set(e, column(first, j + t + 4 * e)[8 * n + g]);
        add_fragment_products(sums[0][n], a[0], b);
        add_fragment_products(sums[1][n], a[1], b);
      }
    }
#pragma unroll
    for (int i = 0; i < 8 * kAcross; ++i) {
      const int m = i / 4 % 2, n = i / 8, e = i % 4;
      x.at[first + 8 * n + 2 * t + e % 2][system + 16 * m + e / 2 * 8] -= sums[m][n][e];
    }
    sync_warp();
  }

  // Takes a chunk of the system, less the terms of its first `known` unknowns.
  FL_DEVICE void subtract_known(T (&mine)[kChunk], int first, int known, int system, int sharer) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) mine[i] = sharer ? T(0) : x.at[first + i][system];
#pragma unroll 4
    for (int j = 0; j < known; j += kSharers) {
      eliminate(mine, 0, column(first, j + sharer), x.at[j + sharer][system]);
    }
#pragma unroll
    for (int i = 0; i < kChunk && kSharers == 2; ++i)
      mine[i] = mine[i] + shuffle_xor(mine[i], kApart);
  }

  FL_DEVICE void finish_chunk(T (&mine)[kChunk], int first, int system, int sharer) {
    const T* coefficients = column(first, first);
#pragma unroll
    for (int j = 0; j < kChunk; ++j) {
      mine[j] =
          add_product(mine[j] * low_inverse(first + j), mine[j], coefficients[j * kChunk + j]);
      eliminate(mine, j + 1, coefficients + j * kChunk, mine[j]);
    }
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (sharer == 0) x.at[first + i][system] = mine[i];
    }
    if (kSharers == 2) sync_warp();
  }
};

}  // namespace fl
