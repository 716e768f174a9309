// Eigensolvers that finish a matrix in one launch, with no workspace.
#pragma once

#include "core/eigh.h"

namespace fl {

void eigh_thread_jacobi(const EighProblem& problem, Stream stream);  // n ≤ 4, or 8 if real
void eigh_lanes_ql(const EighProblem& problem, Stream stream);       // n ≤ 32
void eigh_block_jacobi(const EighProblem& problem, Stream stream);   // n ≤ 32

// Block Jacobi for the matrices that have this `info`.
constexpr int kLeftToJacobi = -1;
void eigh_remaining(const EighProblem& problem, Stream stream);

}  // namespace fl
