// Panels of 32 float32 reflectors, split into float16 halves for tensor cores (half_block.cuh).
//
// A panel's product is I - V T Vᵀ. No entry of V exceeds 1, and none of T exceeds 4.
#pragma once

#include "product/half_block.cuh"
#include "reflectors/reflectors.h"

namespace fl {

constexpr int kSplitWidth = 2 * kBlock;

// Sixteen rows of 32 columns, transposed, or sixteen rows of T as they are.
struct Chunk {
  StoredBlock blocks[2];
};

// A panel has two chunks of T, and then V from its first row that is not zero.
struct SplitPanels {
  Chunk* all;
  int panels, chunks;  // The latter of a whole column.

  FL_HOST_DEVICE int before(int panel) const { return panel * (chunks + 3 - panel); }
  FL_DEVICE Chunk* factor(int64_t index, int panel) const {
    return all + index * before(panels) + before(panel);
  }
  // Indexed as a whole column is.
  FL_DEVICE Chunk* vectors(int64_t index, int panel) const {
    return factor(index, panel) + 2 - 2 * panel;
  }
};

SplitPanels split_panels(const Reflectors& q, Arena& arena, Stream stream);

// A chunk's rows are shuffled so that a lane has four consecutive ones of each of its four columns.
// This calls visit(row, column, run) with the addresses of those four.
template <class Visit>
FL_DEVICE void for_each_run(FloatBlock (&chunk)[2], Visit visit) {
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    auto& [upper, lower] = chunk[c / 2].at;
    const int e = c % 2 * 2;
    float* const run[4] = {upper + e, upper + e + 1, lower + e, lower + e + 1};
    visit(lane_index() % 4 * 4, lane_index() / 4 + 8 * c, run);
  }
}

}  // namespace fl
