// A 64×64 tile of a matrix product, on tensor cores, at the full precision of the scalar type.
//
// Four warps each hold a 32×32 quarter. Slabs of both operands stream through a ring in shared
// memory by asynchronous copies, each laid out along its contiguous index.
//
// 3xTF32: a float is split into two TF32 numbers, and three products stand for one. Tensor cores
// truncate as they add, so those three start from zero and join the running sum by a rounded
// addition. Doubles use the float64 tensor cores, 16 terms at a time: longer serial sums of equal
// terms cost eigenvectors their orthogonality. A complex product is four real ones. Where three
// TF32 products would be slower than one in plain arithmetic, that takes their place.
#pragma once

#include "gemm/long_sum.cuh"
#include "gemm/slab.cuh"

namespace fl {

// Blocks per SM that the accumulators leave room for.
template <class T>
constexpr int kTileBlocks = sizeof(T) == 4   ? 4
                            : sizeof(T) == 8 ? 2
                                             : 1;

// The flags say which operands are contiguous along the summed index. They only affect speed.
// Sums beyond kLongK are compensated (long_sum.cuh) at that interval. The operands may be stored in
// a lower precision.
template <class T, bool kRowMajorA, bool kColumnMajorB, int kLongK = 1024,
          Sums kSums = Sums::kTruncated, class Stored = T>
class TileGemm {
  using R = Real<T>;
  static constexpr int kParts = kIsComplex<T> ? 2 : 1;
  static constexpr int kStages = 3;
  // A long sum is parked early, because it may begin with a far larger entry, and then seldom.
  static constexpr int kFirstParking = lesser(64, kLongK / 2);
  struct Stage {
    Slab<Stored, kRowMajorA> a;
    Slab<Stored, kColumnMajorB> b;
  };

 public:
  static constexpr int kTileK = Slab<Stored, true>::kTileK;
  static constexpr size_t kSharedBytes = kStages * sizeof(Stage);

  // Adds A B, where A is rows×K and B is K×columns; extents past kTile are cut off. All
  // threads call `before_fetch(k)` before the slab at inner index k is read; slabs are taken from
  // the last if `descending`. The bands are by outer and inner index. Ends with a barrier.
  template <class BeforeFetch, class AnyBand = NoBand>
  FL_DEVICE void accumulate(const Matrix<Stored>& a, const Matrix<Stored>& b, int rows, int columns,
                            int size_k, bool descending, BeforeFetch before_fetch,
                            AnyBand a_band = {}, AnyBand b_band = {}) {
    const bool needed = first_row() < rows && first_column() < columns && !idle_;
    const bool a_aligned = decltype(Stage::a)::is_aligned(a);
    const bool b_aligned = decltype(Stage::b)::is_aligned(b.transposed());
    const bool whole = a_aligned && b_aligned && rows >= kTile && columns >= kTile;
    const int whole_before = whole ? size_k - kTileK + 1 : 0;
    const auto fetch = [&](Stage& stage, int k) {
      const int at = descending ? round_up(size_k, kTileK) - kTileK - k : k;
      before_fetch(at);
      if (at < whole_before && a_band.from(0, at).covers(kTile, kTileK) &&
          b_band.from(0, at).covers(kTile, kTileK)) {
        stage.a.fetch_whole(a.from(0, at));
        stage.b.fetch_whole(b.from(at, 0).transposed());
      } else {
        stage.a.fetch(a.from(0, at), a_aligned, rows, size_k - at, a_band.from(0, at));
        stage.b.fetch(b.from(at, 0).transposed(), b_aligned, columns, size_k - at,
                      b_band.from(0, at));
      }
    };
    stream_through<Stage, kStages>(0, size_k, fetch, [&](const Stage& stage) {
      if (needed) multiply<kTileK>(stage.a, stage.b, a.conjugate, b.conjugate);
    });
  }

  FL_DEVICE void accumulate(const Matrix<T>& a, const Matrix<T>& b, int rows, int columns,
                            int size_k) {
    accumulate(a, b, rows, columns, size_k, false, [](int) {});
  }

  // Adds X Xᴴ, for the first kWidth columns of a slab.
  template <int kWidth>
  FL_DEVICE void add_gram(const Slab<T, true>& x) {
    if (!idle_) multiply<kWidth>(x, x, false, true);
  }

  // Adds kWidth terms of the product of left(i, k) and right(j, k).
  template <int kWidth, class A, class B>
  FL_DEVICE void add_product_of(const A& left, const B& right) {
    multiply<kWidth>(left, right, false, false);
  }

  // For a tile on the diagonal, of which only the lower triangle is wanted.
  FL_DEVICE void skip_upper_quarter(bool skip) { idle_ = skip && first_row() < first_column(); }

  // Calls visit(i, j, value) for each of the thread's entries.
  template <class Visit>
  FL_DEVICE void for_each(Visit visit) const {
    for_each_slot([&](int i, int j, int m, int n, int e) {
      visit(my_row() + i, my_column() + j, entry(m, n, e));
    });
  }

  // The same with a reference to the value, and i and j counted from the thread's first entry.
  template <class Visit>
  FL_DEVICE void change_each(Visit visit) {
    for_each_slot([&](int i, int j, int m, int n, int e) {
      T x = entry(m, n, e);
      visit(i, j, x);
      sum_[kParts - 1][m][n][e] = imag(x);
      sum_[0][m][n][e] = real(x);
    });
  }
  FL_DEVICE static int my_row() { return first_row() + lane_index() / 4; }
  FL_DEVICE static int my_column() { return first_column() + lane_index() % 4 * 2; }

  // Subtracts the leading rows×columns of `matrix`, or only their lower triangle. It may use
  // shared memory, and then ends with a barrier.
  FL_DEVICE void subtract(const Matrix<T>& matrix, int rows, int columns, bool lower = false) {
    const bool by_rows = matrix.row_major();
    const Matrix<T> stored = by_rows ? matrix.transposed() : matrix;
    if (!lower && is_packed_tile(stored, rows, columns)) {
      auto& tile = *shared_memory<TileColumns<T>>();
      tile.copy_packs(stored);
      const int down = by_rows ? tile.kPitch : 1, across = by_rows ? 1 : tile.kPitch;
      const T* mine = tile.at[0] + my_row() * down + my_column() * across;
      change_each([&](int i, int j, T& x) { x = x - mine[i * down + j * across]; });
      return sync_block();
    }
    const Matrix<T> mine = matrix.from(my_row(), my_column());
    const int slack = lower ? my_row() - my_column() : kTile;
    T loaded[2][4][4];
    for_each_slot([&](int i, int j, int m, int n, int e) {
      loaded[m][n][e] =
          mine.load(i, j, i < rows - my_row() && j < columns - my_column() && j - i <= slack);
    });
    for_each_slot([&](int, int, int m, int n, int e) {
      sum_[0][m][n][e] -= real(loaded[m][n][e]);
      if (kIsComplex<T>) sum_[kParts - 1][m][n][e] -= imag(loaded[m][n][e]);
    });
  }

  FL_DEVICE void store(const Matrix<T>& out, int rows, int columns) const {
    const Matrix<T> mine = out.from(my_row(), my_column());
    for_each_slot([&](int i, int j, int m, int n, int e) {
      mine.store(i, j, entry(m, n, e), i < rows - my_row() && j < columns - my_column());
    });
  }

 protected:
  R sum_[kParts][2][4][4] = {};
  bool idle_ = false;

  FL_DEVICE static int first_row() { return warp_index() % 2 * 32; }
  FL_DEVICE static int first_column() { return warp_index() / 2 * 32; }

  // Calls fetch(slot, k) for each kTileK inner indices, and add(slot) when those copies have come.
  // The sum already holds `earlier` terms.
  template <class Slot, int kRing, class Fetch, class Add>
  FL_DEVICE void stream_through(int earlier, int size_k, Fetch fetch, Add add) {
    const bool is_long = size_k > kFirstParking && earlier + size_k > kLongK;
    Slot* ring = shared_memory<Slot>();
    int filling = 0, ready = 1;
    R totals[kParts * 32];
    const LongSums long_sums(totals);
#pragma unroll 1
    for (int k = -(kRing - 1) * kTileK; k < size_k; k += kTileK) {
      if (k >= 0) {
        await_copies<kRing - 2>();
        sync_block();
      }
      if (const int ahead = k + (kRing - 1) * kTileK; ahead < size_k) fetch(ring[filling], ahead);
      commit_copies();
      if (is_long && k > 0 && (k & (kLongK - 1)) == kFirstParking) {
        long_sums.park(&sum_[0][0][0][0], k == kFirstParking);
      }
      if (k >= 0) add(ring[ready]);
      filling = ready;
      ready = ready == kRing - 1 ? 0 : ready + 1;
    }
    if (is_long) long_sums.collect(&sum_[0][0][0][0]);
    sync_block();
  }

 private:
  FL_DEVICE T entry(int m, int n, int e) const {
    return from_parts<T>(sum_[0][m][n][e], sum_[kParts - 1][m][n][e]);
  }

  // The first two arguments of `visit` count from the thread's first entry.
  template <class Visit>
  FL_DEVICE static void for_each_slot(Visit visit) {
#pragma unroll
    for (int slot = 0; slot < 32; ++slot) {
      const int n = slot / 8, m = slot / 4 % 2, e = slot % 4;
      visit(16 * m + e / 2 * 8, 8 * n + e % 2, m, n, e);
    }
  }

  template <int kWidth, class A, class B>
  FL_DEVICE void multiply_plainly(const A& left, const B& right, bool conjugate_a,
                                  bool conjugate_b) {
    constexpr int kTerms = 8;
#pragma unroll 1
    for (int k = 0; k < kWidth; k += kTerms) {
      T a[4][kTerms];
#pragma unroll
      for (int e = 0; e < 4 * kTerms; ++e) {
        a[e / kTerms][e % kTerms] =
            conj_if(conjugate_a, left(my_row() + e / kTerms * 8, k + e % kTerms));
      }
      for_each_slot([&](int i, int j, int m, int n, int e) {
        T part = 0;
#pragma unroll
        for (int p = 0; p < kTerms; ++p) {
          part =
              add_product(part, a[i / 8][p], conj_if(conjugate_b, right(my_column() + j, k + p)));
        }
        sum_[0][m][n][e] += real(part);
        if (kIsComplex<T>) sum_[kParts - 1][m][n][e] += imag(part);
      });
    }
  }

  // Both operands give kWidth entries as operand(outer, inner).
  template <int kWidth, class A, class B>
  FL_DEVICE void multiply(const A& left, const B& right, bool conjugate_a, bool conjugate_b) {
    if constexpr (kIsSingle<T>) {
      if (kSums == Sums::kPlain || !has_fast_tf32())
        return multiply_plainly<kWidth>(left, right, conjugate_a, conjugate_b);
    }
    // The fragments that are multiplied together: a real and an imaginary part, or two of doubles.
    constexpr int kCount = sizeof(T) == 4 ? 1 : 2, kNext = kIsComplex<T> ? 0 : 8;
    constexpr int kStep = kIsComplex<T> ? 8 : 8 * kCount;
    const int g = lane_index() / 4, t = lane_index() % 4;
#pragma unroll(kIsComplex<T> ? 1 : kWidth / kStep)
    for (int k = 0; k < kWidth; k += kStep) {
      Fragment<R, 4> a[2][kCount];
#pragma unroll
      for (int i = 0; i < 8 * kCount; ++i) {
        const int c = i / 8, m = i / 4 % 2, e = i % 4;
        const T x =
            converted<T>(left(first_row() + 16 * m + g + e % 2 * 8, k + c * kNext + t + e / 2 * 4));
        a[m][c].set(e, kIsComplex<T> && c ? imag(conj_if(conjugate_a, x)) : real(x));
      }
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        Fragment<R, 2> b[kParts][kCount];
#pragma unroll
        for (int i = 0; i < 2 * kCount; ++i) {
          const int c = i / 2, e = i % 2;
          const T x =
              conj_if(conjugate_b,
                      converted<T>(right(first_column() + 8 * n + g, k + c * kNext + t + 4 * e)));
          b[0][c].set(e, kIsComplex<T> && c ? -imag(x) : real(x));
          if constexpr (kIsComplex<T>) b[1][c].set(e, c ? real(x) : imag(x));
        }
#pragma unroll
        for (int i = 0; i < 2 * kParts; ++i)
          add_fragment_products<kSums>(sum_[i / 2][i % 2][n], a[i % 2], b[i / 2]);
      }
    }
  }
};

}  // namespace fl
