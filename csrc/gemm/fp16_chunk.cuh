// Sixteen rows of 32 columns of a float32 matrix, transposed into two blocks (fp16_block.cuh).
//
// The rows are shuffled so that a lane has a run of four consecutive ones in each of four columns.
// That changes no product, because all operands are shuffled alike.
#pragma once

#include "gemm/fp16_block.cuh"

namespace fl {

constexpr int kChunkColumns = 2 * kBlock;

struct StoredChunk {
  StoredBlock blocks[2];
};

struct FloatChunk {
  FloatBlock blocks[2];

  FL_DEVICE static int first_row() { return lane_index() % 4 * 4; }
  FL_DEVICE static int column(int c) { return lane_index() / 4 + 8 * c; }
  FL_DEVICE float& at(int p, int c) { return blocks[c / 2].at[p / 2][c % 2 * 2 + p % 2]; }

  // Calls visit(row, c, entry).
  template <class Visit>
  FL_DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int e = 0; e < 16; ++e) visit(first_row() + e % 4, e / 4, at(e % 4, e / 4));
  }

  FL_DEVICE void multiply_by(float factor) {
    for_each([&](int, int, float& x) { x *= factor; });
  }

  // The thread's column c goes to column place(c), unless that is negative.
  template <class Place>
  FL_DEVICE void store(const Matrix<float>& to, int rows, Place place) {
    const Matrix<float> mine = to.from(first_row(), 0);
    if (!to.has_packed_columns() || (rows < kBlock && rows % 4)) {
#pragma unroll
      for (int e = 0; e < 16; ++e) {
        const int p = e % 4, j = place(e / 4);
        mine.store(p, j, at(p, e / 4), first_row() + p < rows && j >= 0);
      }
      return;
    }
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      store_global(reinterpret_cast<Pack<float>*>(mine.address(0, place(c))),
                   {at(0, c), at(1, c), at(2, c), at(3, c)}, first_row() < rows && place(c) >= 0);
    }
  }

  // Adds sign · Q Z, given Q's stored chunk and the blocks of Zᵀ.
  FL_DEVICE void add_product(const StoredChunk& q, const SplitBlock (&z)[2][2], float sign = 1) {
    const RightBlock right[2] = {RightBlock::load_transposed(q.blocks[0]),
                                 RightBlock::load_transposed(q.blocks[1])};
    add_block_products<2>(blocks[0], z[0], right, sign);
    add_block_products<2>(blocks[1], z[1], right, sign);
  }
};

// A chunk on its way from global memory. Nothing waits for it until it is scaled, as a branch on
// kPacked would.
template <bool kPacked>
class ChunkLoad {
 public:
  // The thread takes those of its columns that lie before `columns`. The rest become zeros.
  FL_DEVICE void start(const Matrix<float>& from, int rows, int columns) {
    const int row = FloatChunk::first_row();
    const Matrix<float> mine = from.from(row, 0);
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const int j = FloatChunk::column(c);
      if constexpr (kPacked) {
        const auto* run = reinterpret_cast<const Pack<float>*>(mine.address(0, j));
        runs_[c] = load_global(run, row < rows && j < columns);
      } else {
#pragma unroll
        for (int p = 0; p < 4; ++p) runs_[c].at[p] = mine.load(p, j, row + p < rows && j < columns);
      }
    }
  }

  FL_DEVICE FloatChunk scaled(float factor = kBlockScale) const {
    FloatChunk chunk;
#pragma unroll
    for (int e = 0; e < 16; ++e) chunk.at(e % 4, e / 4) = runs_[e / 4].at[e % 4] * factor;
    return chunk;
  }

 private:
  Pack<float> runs_[4];
};

}  // namespace fl
