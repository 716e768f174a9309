// eigh above n = 32: Householder reduction, a tridiagonal solver and the back-transformation.
#pragma once

#include "core/arena.h"
#include "core/eigh.h"

namespace fl {

// One launch of the on-chip reduction. It runs until the matrix has the next stage's size.
struct ReductionStage {
  int size;
  Residency residency;  // How the blocks that share a matrix reach each other.
  int blocks, threads;  // For one matrix.
  int teams;            // Matrices in flight, for Residency::kGrid.
};

// Columns beyond the first stage's size are reduced from global memory, in panels of this width.
constexpr int kStreamedPanel = 32;

struct BackTransform {
  bool wide;  // Whether reflectors go 128 at a time, through wide products.
  // The most parts of a projection's depth, and the least depth of each.
  int splits, least_share;
};

struct EighPlan {
  std::vector<ReductionStage> stages;
  int root_lanes;  // For each root of a secular equation: 1, or a warp.
  BackTransform back;
};

// The shared memory that a block of the stage needs, or 0 if it has too few threads for its rows.
int reduction_shared_bytes(Dtype dtype, const ReductionStage& stage);

void eigh_large(const EighProblem& problem, Arena arena, const EighPlan& plan, Stream stream);

}  // namespace fl
