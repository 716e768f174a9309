// A warp's products of 16×16 blocks of float32 entries up to 4, each split into two fp16 parts.
//
// Such a bound needs no scale but one constant. An entry keeps 22 bits, or is good to 2⁻³⁸.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "half_mma.cuh"

namespace fl {

constexpr int kBlock = 16;
constexpr float kBlockScale = 1 << 13;

// The entries times kBlockScale. With g = lane / 4 and t = lane % 4, a lane has rows g and g + 8,
// and columns 2 t, 2 t + 1, 2 t + 8 and 2 t + 9.
struct alignas(16) FloatBlock {
  float at[2][4];

  // Calls visit(row, column, entry).
  template <class Visit>
  FL_DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      visit(lane_index() / 4 + e / 2 % 2 * 8, lane_index() % 4 * 2 + e / 4 * 8 + e % 2,
            at[e / 4][e % 4]);
    }
  }
};

// Whether every run of four rows lies wholly inside the matrices, in 16 aligned bytes.
inline bool has_packed_runs(const Matrices& all, int rows) {
  return all.row_stride == 1 && (rows | all.column_stride | all.batch_stride) % 4 == 0 &&
         reinterpret_cast<uintptr_t>(all.data) % 16 == 0;
}

// In memory: four squares of 8×8, down and then across.
struct StoredBlock {
  Pack<Half> high[kWarp], low[kWarp];
};

// The left operand of a product.
struct SplitBlock {
  HalfSquares high, low;

  FL_DEVICE static SplitBlock of(const FloatBlock& block) {
    SplitBlock x;
    split_squares(block.at, x.high, x.low);
    return x;
  }

  // Every load is from shared memory.
  FL_DEVICE static SplitBlock load(const StoredBlock& from, int row = lane_index()) {
    return {load_squares(from.high[row].at), load_squares(from.low[row].at)};
  }

  FL_DEVICE void store(StoredBlock& to) const {
    store_squares(to.high[0].at, high);
    store_squares(to.low[0].at, low);
  }
};

// The right one, whose squares run across and then down.
struct RightBlock {
  SplitBlock split_fp16;

  FL_DEVICE static RightBlock of(const FloatBlock& block) {
    const auto& [a, b] = block.at;
    return {SplitBlock::of({{{a[0], a[1], b[0], b[1]}, {a[2], a[3], b[2], b[3]}}})};
  }

  FL_DEVICE static RightBlock load(const StoredBlock& from) {
    const int lane = lane_index();
    return {SplitBlock::load(from, lane % 8 + lane / 16 * 8 + lane / 8 % 2 * 16)};
  }
  FL_DEVICE static RightBlock load_transposed(const StoredBlock& from) {
    return {{load_transposed_squares(from.high[lane_index()].at),
             load_transposed_squares(from.low[lane_index()].at)}};
  }
};

// sum += sign · Σ a[k] b[k]ᵀ. Tensor cores truncate as they add, so the small products come first.
template <int kCount>
FL_DEVICE void add_block_products(FloatBlock& sum, const SplitBlock* a, const RightBlock* b,
                                  float sign = 1) {
#pragma unroll
  for (int n = 0; n < 2; ++n) {
    float part[4] = {};
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      mma(part, a[k].low, b[k].split_fp16.high, n);
      mma(part, a[k].high, b[k].split_fp16.low, n);
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k) mma(part, a[k].high, b[k].split_fp16.high, n);
#pragma unroll
    for (int e = 0; e < 4; ++e) sum.at[n][e] = fma(part[e], sign / kBlockScale, sum.at[n][e]);
  }
}

}  // namespace fl
