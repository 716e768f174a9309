// The CPU's kernels. Up to n = 32, each lane of a vector register has a matrix of its own.
#pragma once

#include "cholesky/cholesky.h"
#include "core/eigh.h"

namespace fl {

constexpr int kLargestInLanes = 32;

// For the matrices from `first` to `end`, in registers of kBytes. `scratch` is aligned to those,
// and has room for 2 n² of them.
template <int kBytes>
void cholesky_range(const CholeskyProblem& problem, int64_t first, int64_t end, void* scratch);
template <int kBytes>
void eigh_range(const EighProblem& problem, Columns wanted, int64_t first, int64_t end,
                void* scratch);

// Gives the dense eigenvectors from `first` to `end` their signs, at any n. One that is not finite
// sets its matrix's info.
template <int kBytes>
void sign_range(const EighProblem& problem, int64_t first, int64_t end);

}  // namespace fl
