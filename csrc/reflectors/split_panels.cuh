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
  // If asked for: whether each matrix has a row whose digits split fp16 would lose.
  int* light = nullptr;

  // For a whole block, while others may be finding out.
  FL_DEVICE bool is_light(int64_t index) const {
    return sync_block_any(light && load_relaxed(light + index));
  }
  FL_HOST_DEVICE int before(int panel) const { return panel * (chunks + 3 - panel); }
  FL_DEVICE StoredChunk* factor(int64_t index, int panel) const {
    return all + index * before(panels) + before(panel);
  }
  // Indexed as a whole column is.
  FL_DEVICE StoredChunk* vectors(int64_t index, int panel) const {
    return factor(index, panel) + 2 - 2 * panel;
  }
};

// Whether one of the lane's rows is so light that split fp16 would lose its digits. It has that
// many columns, of which none may be zero: chance makes one or two entries small in any matrix.
FL_DEVICE bool has_light_row(FloatChunk entries, int columns) {
  constexpr float kLight = kBlockScale / (1 << 14);
  bool found = false;
#pragma unroll
  for (int p = 0; p < 4; ++p) {
    bool light = FloatChunk::column(0) < columns;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const float size = fabs(entries.at(p, c));
      light &= FloatChunk::column(c) >= columns || (size > 0 && size < kLight);
    }
    found |= light;
    // A few heavy rows show in as few reflectors, so a run of four rows in one column counts too.
    bool run = true;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      run &= fabs(entries.at(i, p)) > 0 && fabs(entries.at(i, p)) < kLight;
    found |= run;
  }
  return found;
}

SplitPanels take_split_panels(const Reflectors& q, bool flags_light_rows, Arena& arena,
                              Stream stream);
// Fills the panels that hold `range`.
void split_panels(const Reflectors& q, const SplitPanels& out, Columns range, Stream stream);
// For the identity, matrices with light rows get plain strips.
void reflect_by_split_panels(const Reflectors& q, const SplitPanels& panels, const Reflected& c,
                             int warps, Arena arena, Stream stream);

}  // namespace fl
