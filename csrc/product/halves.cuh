// Rows of a float32 matrix X, split beforehand into two float16 halves, and the update C - X Xᵀ.
//
// This has twice the tensor-core rate of wide.cu, for an operand that is used many times and whose
// rows' lengths are known. Each row is scaled by a power of two to a length near 2¹⁴, so a half
// cannot overflow and what underflows is 2⁻³⁹ of its row.
#pragma once

#include "core/tile.cuh"

namespace fl {

constexpr int kBand = 128;

// A band's rows of 64 columns, in the layout that warpgroup_mma reads.
struct alignas(16) HalfBlock {
  Half high[kBand][kTile], low[kBand][kTile];
};

// The blocks to the left of the diagonal, band by band. The bands are padded to an even number.
struct Halves {
  HalfBlock* blocks;
  int bands;

  FL_HOST_DEVICE int64_t per_matrix() const { return int64_t(bands) * (bands - 1); }
  FL_DEVICE HalfBlock* at(int index, int row, int column) const {
    const int band = row / kBand;
    return blocks + index * per_matrix() + band * (band - 1) + column / kTile;
  }
};

// What row i is multiplied by. The diagonal of `gram` holds the rows' squared lengths.
FL_DEVICE float row_scale(const Matrix<float>& gram, int n, int i) {
  const int exponent = __float_as_uint(gram.load(i, i, i < n)) >> 23 & 0xff;
  return __uint_as_float((127 + 14 - (exponent - 125) / 2) << 23);
}

// Splits a tile that begins at row `row` of X, with a block of kTileThreads. `scale` is for row
// threadIdx.x % kTile of it.
FL_DEVICE void store_halves(const TileColumns<float>& tile, float scale, int row,
                            HalfBlock& block) {
  using Piece = Pack<Half>;
  const int i = threadIdx.x % kTile;
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int piece = threadIdx.x / kTile * 4 + k, place = (piece ^ i % 8) * Piece::kSize;
    Piece high, low;
#pragma unroll
    for (int p = 0; p < Piece::kSize; ++p) {
      const float x = tile.at[piece * Piece::kSize + p][i] * scale;
      high.at[p] = Half(x);
      low.at[p] = Half(x - float(high.at[p]));
    }
    store_pack(block.high[row % kBand + i] + place, high);
    store_pack(block.low[row % kBand + i] + place, low);
  }
}

// out = minuend - X Xᵀ in the lower triangle of the `wanted` columns, from X's `known` columns.
struct HalvesProblem {
  int64_t batch;
  int n;
  Matrices gram, minuend, out;
  Halves halves;
  Columns known, wanted;
};

void product_halves(const HalvesProblem& problem, Stream stream);

}  // namespace fl
