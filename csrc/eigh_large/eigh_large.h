// eigh at any size: Householder reduction, a tridiagonal solver and the back-transformation.
#pragma once

#include "band/band.h"
#include "core/eigh.h"

namespace fl {

struct EighPlan {
  Columns wanted;  // The eigenpairs that the results have room for.
  Streaming streaming;
  std::vector<ReductionStage> stages;
  TwoStages two_stages;  // In place of those.
  int bisection_lanes;   // For each eigenvalue: a power of two up to 32.
  Merging merging;
  Reflecting back;
  int jacobi_blocks;  // That mend what the reduction has lost of graded matrices. 0 for none.
  const int* done;    // Optional. Matrices with a non-zero entry keep the results that they have.
};

void eigh_large(const EighProblem& problem, Arena arena, const EighPlan& plan, Stream stream);

}  // namespace fl
