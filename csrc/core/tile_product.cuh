// A 64×64 tile of a matrix product, on tensor cores, at the full precision of the scalar type.
//
// Four warps each hold a 32×32 quarter. Slabs of both operands stream through a ring in shared
// memory by asynchronous copies, each laid out along its contiguous index.
//
// A float is split into two TF32 numbers, and three products stand for one. Tensor cores truncate
// as they add, so those three start from zero and join the running sum by a rounded addition.
// Doubles use the float64 tensor cores. A complex product is four real ones.
#pragma once

#include "core/tile.cuh"

namespace fl {

// Blocks per SM that the accumulators leave room for.
template <class T>
constexpr int kTileBlocks = sizeof(T) == 4   ? 4
                            : sizeof(T) == 8 ? 2
                                             : 1;

// A lane's share of a real operand of one tensor-core product.
template <class R, int kCount>
struct Fragment {
  R high[kCount], low[kCount];

  FL_DEVICE void set(int i, R x) {
    if constexpr (sizeof(R) == 4) {
      high[i] = __uint_as_float((__float_as_uint(x) + 0x1000u) & 0xffffe000u);
      low[i] = x - high[i];
    } else {
      high[i] = x;
    }
  }
};

template <class R>
FL_DEVICE void add_fragment_product(R (&sum)[4], const Fragment<R, 4>& a, const Fragment<R, 2>& b) {
  if constexpr (sizeof(R) == 4) {
    R part[4] = {};
    mma(part, a.low, b.high);
    mma(part, a.high, b.low);
    mma(part, a.high, b.high);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum[i] += part[i];
  } else {
    mma(sum, a.high, b.high);
  }
}

// kTile outer indices by kDepth inner ones of an operand, in shared memory. The pitches spread a
// fragment over all banks.
template <class T, bool kInnerContiguous>
struct Slab {
  static constexpr int kDepth = 128 / sizeof(T);
  static constexpr int kRun = kInnerContiguous ? kDepth : kTile;
  static constexpr int kRuns = kInnerContiguous ? kTile : kDepth;
  static constexpr int kPitch = kRun + (kInnerContiguous ? 4 : 32 / sizeof(T));
  T runs[kRuns][kPitch];

  FL_DEVICE T operator()(int outer, int inner) const {
    return kInnerContiguous ? runs[outer][inner] : runs[inner][outer];
  }

  // Whether 16-byte copies can fetch source(outer, inner), at any multiple of kDepth.
  FL_DEVICE static bool is_aligned(const Matrix<T>& source) {
    const Matrix<T> from = kInnerContiguous ? source : source.transposed();
    return from.column_step == sizeof(T) &&
           (from.row_step | reinterpret_cast<uintptr_t>(from.data)) % 16 == 0;
  }

  // Starts to copy source(outer, inner) for outer < outers and inner < inners; the rest is zero.
  FL_DEVICE void fetch(const Matrix<T>& source, bool aligned, int outers, int inners) {
    constexpr int kPack = Pack<T>::kSize;
    const Matrix<T> from = kInnerContiguous ? source : source.transposed();
    const int count = kInnerContiguous ? outers : inners;
    const int length = kInnerContiguous ? inners : outers;
    if (aligned && (length >= kRun || length % kPack == 0)) {
      copy<Pack<T>, false>(from, count, length);
    } else {
      copy<T, false>(from, count, length);
    }
  }

  // The same for a whole, aligned slab, without the bounds checks.
  FL_DEVICE void fetch_whole(const Matrix<T>& source) {
    copy<Pack<T>, true>(kInnerContiguous ? source : source.transposed(), kRuns, kRun);
  }

 private:
  template <class Piece, bool kWhole>
  FL_DEVICE void copy(const Matrix<T>& from, int count, int length) {
    constexpr unsigned kWidth = sizeof(Piece) / sizeof(T), kAcross = kRun / kWidth;
    const int first = threadIdx.x / kAcross, offset = threadIdx.x % kAcross * kWidth;
    const int mine = offset < length ? count - first : 0;
    const T* address = from.address(first, offset);
#pragma unroll
    for (int i = 0; i < kRuns; i += kTileThreads / kAcross) {
      Piece* to = reinterpret_cast<Piece*>(&runs[first + i][offset]);
      const T* piece = advance(address, i, from.row_step);
      if (kWhole || i < mine) copy_async<sizeof(Piece)>(to, piece);
      if (!kWhole && i >= mine) *to = Piece{};
    }
  }
};

// The flags say which operands are contiguous along the summed index. They only affect speed.
template <class T, bool kRowMajorA, bool kColumnMajorB>
class TileProduct {
  using R = Real<T>;
  static constexpr int kParts = kIsComplex<T> ? 2 : 1;
  static constexpr int kStages = 3;
  struct Stage {
    Slab<T, kRowMajorA> a;
    Slab<T, kColumnMajorB> b;
  };

 public:
  static constexpr int kDepth = Slab<T, true>::kDepth;
  static constexpr size_t kSharedBytes = kStages * sizeof(Stage);

  // Adds A B, where A is rows×depth and B is depth×columns; extents past kTile are cut off. All
  // threads call `before_fetch(k)` before the slab at inner index k is read; slabs are taken from
  // the last if `descending`. Ends with a barrier.
  template <class BeforeFetch>
  FL_DEVICE void accumulate(const Matrix<T>& a, const Matrix<T>& b, int rows, int columns,
                            int depth, bool descending, BeforeFetch before_fetch) {
    Stage* ring = shared_memory<Stage>();
    const bool needed = first_row() < rows && first_column() < columns;
    const bool a_aligned = decltype(Stage::a)::is_aligned(a);
    const bool b_aligned = decltype(Stage::b)::is_aligned(b.transposed());
    const bool whole = a_aligned && b_aligned && rows >= kTile && columns >= kTile;
    const int whole_before = whole ? depth - kDepth + 1 : 0;
    int filling = 0, ready = 1;
#pragma unroll 1
    for (int k = -(kStages - 1) * kDepth; k < depth; k += kDepth) {
      if (k >= 0) {
        await_copies<kStages - 2>();
        sync_block();
      }
      if (const int ahead = k + (kStages - 1) * kDepth; ahead < depth) {
        const int at = descending ? round_up(depth, kDepth) - kDepth - ahead : ahead;
        before_fetch(at);
        if (at < whole_before) {
          ring[filling].a.fetch_whole(a.from(0, at));
          ring[filling].b.fetch_whole(b.from(at, 0).transposed());
        } else {
          ring[filling].a.fetch(a.from(0, at), a_aligned, rows, depth - at);
          ring[filling].b.fetch(b.from(at, 0).transposed(), b_aligned, columns, depth - at);
        }
      }
      commit_copies();
      if (k >= 0 && needed) multiply(ring[ready], a.conjugate, b.conjugate);
      filling = ready;
      ready = ready == kStages - 1 ? 0 : ready + 1;
    }
    sync_block();
  }

  FL_DEVICE void accumulate(const Matrix<T>& a, const Matrix<T>& b, int rows, int columns,
                            int depth) {
    accumulate(a, b, rows, columns, depth, false, [](int) {});
  }

  // Calls visit(i, j, value) for each of the thread's entries.
  template <class Visit>
  FL_DEVICE void for_each(Visit visit) const {
    for_each_slot([&](int i, int j, int m, int n, int e) {
      visit(my_row() + i, my_column() + j, entry(m, n, e));
    });
  }

  // Subtracts the leading rows×columns of `matrix`, or only their lower triangle.
  FL_DEVICE void subtract(const Matrix<T>& matrix, int rows, int columns, bool lower = false) {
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

  FL_DEVICE void store(const Matrix<T>& out, int rows, int columns, R factor = 1) const {
    const Matrix<T> mine = out.from(my_row(), my_column());
    for_each_slot([&](int i, int j, int m, int n, int e) {
      mine.store(i, j, entry(m, n, e) * factor, i < rows - my_row() && j < columns - my_column());
    });
  }

 private:
  R sum_[kParts][2][4][4] = {};

  FL_DEVICE static int first_row() { return warp_index() % 2 * 32; }
  FL_DEVICE static int first_column() { return warp_index() / 2 * 32; }
  FL_DEVICE static int my_row() { return first_row() + lane_index() / 4; }
  FL_DEVICE static int my_column() { return first_column() + lane_index() % 4 * 2; }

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

  FL_DEVICE void multiply(const Stage& stage, bool conjugate_a, bool conjugate_b) {
    const int g = lane_index() / 4, t = lane_index() % 4;
#pragma unroll(kIsComplex<T> ? 1 : kDepth / 8)
    for (int k = 0; k < kDepth; k += 8) {
      Fragment<R, 4> a_re[2], a_im[2];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int m = i / 4, e = i % 4;
        const T x = stage.a(first_row() + 16 * m + g + e % 2 * 8, k + t + e / 2 * 4);
        a_re[m].set(e, real(x));
        a_im[m].set(e, imag(conj_if(conjugate_a, x)));
      }
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        Fragment<R, 2> b_re, b_im, b_minus_im;
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          const T x = conj_if(conjugate_b, stage.b(first_column() + 8 * n + g, k + t + 4 * e));
          b_re.set(e, real(x));
          b_im.set(e, imag(x));
          b_minus_im.set(e, -imag(x));
        }
#pragma unroll
        for (int m = 0; m < 2; ++m) {
          add_fragment_product(sum_[0][m][n], a_re[m], b_re);
          if constexpr (kIsComplex<T>) {
            add_fragment_product(sum_[0][m][n], a_im[m], b_minus_im);
            add_fragment_product(sum_[1][m][n], a_re[m], b_im);
            add_fragment_product(sum_[1][m][n], a_im[m], b_re);
          }
        }
      }
    }
  }
};

}  // namespace fl
