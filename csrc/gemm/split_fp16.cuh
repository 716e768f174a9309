// Rows of a float32 matrix X, split beforehand into two fp16 parts, and the update C - X Xᵀ.
//
// This has twice the tensor-core rate of TF32, for an operand that is used many times and whose
// rows' lengths are known. Each row is scaled by a power of two to a length near 2¹⁴, so a half
// cannot overflow and what underflows is 2⁻³⁹ of its row.
//
// Errors of only an eps or two add up in a determinant or a quadratic form, if all lean one way:
// - Tensor cores truncate each term and each sum. So they sum only 16 columns, the small products
//   first, and the stored entries lean away from zero by the mean loss. Two kinds do not: exact
//   ones, and large ones, which lose little and would cost a nearly singular matrix its
//   definiteness.
// - The product of two low parts averages to nothing, except between rows that are alike. So it is
//   added where those are common: in the diagonal's tiles and those beside them, and in the first
//   columns, which hold what all rows share. Adding it everywhere costs up to 15%.
#pragma once

#include "core/arena.h"
#include "core/tile.cuh"

namespace fl {

constexpr int kBand = 128, kSplitFp16K = 32;

// Eight rows of kSplitFp16K columns, in the squares of 8×8 that tensor cores read.
struct HalfRows {
  Pack<Half> high[4][8], low[4][8];
};

struct HalfSlab {
  HalfRows groups[kBand / 8];
};

// The 64×64 tiles below the diagonal, in bands of rows.
struct SplitFp16 {
  HalfSlab* slabs;
  const float* scales;
  int n;
  bool with_lo_lo;  // Whether the low parts are multiplied everywhere.

  // The diagonal of `gram` holds the rows' squared lengths.
  static SplitFp16 take(const Matrices& gram, int64_t batch, int n, bool with_lo_lo, Arena& arena,
                        Stream stream);

  bool is_taken() const { return n > 0; }

  FL_DEVICE HalfSlab* slab(int64_t index, unsigned row, unsigned column) const {
    return slabs + index * slabs_before(ceil_div(n, kBand)) + slabs_before(row / kBand) +
           column / kSplitFp16K;
  }

  // What row i is multiplied by. Zero beyond the last.
  FL_DEVICE float scale(int64_t index, int i) const {
    return load_global(scales + index * n + i, i < n);
  }
  FL_DEVICE static float inverse(float scale) {
    return __uint_as_float(0x7f000000u - __float_as_uint(scale));
  }

  // The columns of X whose low parts are multiplied, for the tile that begins at (row, column).
  FL_DEVICE int k_of_lo_lo(int row, int column) const {
    return with_lo_lo || row - column <= kTile ? n : kSplitFp16K;
  }

  // Splits a row's entries from column `first` on.
  FL_DEVICE void store(int index, unsigned row, unsigned first, const float (&entries)[16],
                       float scale) const {
    HalfRows& rows = slab(index, row, first)->groups[row % kBand / 8];
#pragma unroll
    for (int square = 0; square < 2; ++square) {
      Pack<Half> high, low;
#pragma unroll
      for (int p = 0; p < 8; ++p) {
        const float x = entries[8 * square + p] * scale;
        high.at[p] = Half(x);
        const float rest = x - float(high.at[p]);
        low.at[p] = Half(rest != 0 && fabs(x) < kLarge ? fma(x, kTruncationBias, rest) : rest);
      }
      store_pack(rows.high[first % kSplitFp16K / 8 + square][row % 8].at, high);
      store_pack(rows.low[first % kSplitFp16K / 8 + square][row % 8].at, low);
    }
  }

 private:
  static constexpr float kLarge = 1 << 11;                    // About a fifth of a row's length.
  static constexpr float kTruncationBias = 0.4f / (1 << 24);  // Half of a product's mean loss.

  FL_HOST_DEVICE static int slabs_before(int band) { return 2 * band * band; }
};

// out = minuend - X Xᵀ in the lower triangle of the `wanted` columns, from X's `known` columns.
struct SplitFp16Problem {
  int64_t batch;
  Matrices minuend, out;
  SplitFp16 split_fp16;
  Columns known, wanted;
};

// On Hopper.
void gemm_split_fp16(const SplitFp16Problem& problem, Stream stream);

}  // namespace fl
