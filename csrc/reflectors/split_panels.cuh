// Panels of 32 float32 reflectors, split into fp16 parts for tensor cores (fp16_chunk.cuh).
//
// A panel's product is I - V T Vᵀ. No entry of V exceeds 1, and none of T exceeds 4.
#pragma once

#include "gemm/fp16_chunk.cuh"
#include "reflectors/reflectors.h"

namespace fl {

constexpr int kSplitWidth = kChunkColumns;

// A panel has the four blocks of T, row by row, and then V from its first row that is not zero.
struct SplitPanels {
  StoredChunk* all;
  int panels, chunks;  // The latter of a whole column.
  int* light =
      nullptr;  // If asked for: whether each panel has a row whose digits split fp16 would lose.

  FL_HOST_DEVICE int before(int panel) const { return panel * (chunks + 3 - panel); }
  FL_DEVICE StoredChunk* factor(int64_t index, int panel) const {
    return all + index * before(panels) + before(panel);
  }
  // Indexed as a whole column is.
  FL_DEVICE StoredChunk* vectors(int64_t index, int panel) const {
    return factor(index, panel) + 2 - 2 * panel;
  }
};

SplitPanels split_panels(const Reflectors& q, bool flags_light_rows, Arena& arena, Stream stream);

}  // namespace fl
