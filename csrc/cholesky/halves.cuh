// Finished columns of a float32 factor, kept as two float16 halves for tensor cores.
//
// Each row is scaled by a power of two to a length near 2¹⁴, which the diagonal of A tells in
// advance, so a half cannot overflow and what underflows is 2⁻³⁹ of its row.
#pragma once

#include "cholesky/cholesky.h"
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

// What row i is multiplied by.
FL_DEVICE float row_scale(const Matrix<float>& a, int n, int i) {
  const int exponent = __float_as_uint(a.load(i, i, i < n)) >> 23 & 0xff;
  return __uint_as_float((127 + 14 - (exponent - 125) / 2) << 23);
}

// Subtracts the products of the `known` columns from the lower triangle of the `wanted` ones. While
// the known ones begin at 0, the wanted ones are still in A.
void update_from_halves(const CholeskyProblem& problem, const Halves& halves, Columns known,
                        Columns wanted, Stream stream);

}  // namespace fl
