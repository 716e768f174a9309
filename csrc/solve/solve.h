// X = T⁻¹ B for a batch of triangular matrices, or X = T⁻ᴴ T⁻¹ B if `twice`. Only the named
// triangle is read, without its diagonal if `unit`. A column of B is a system.
#pragma once

#include "core/arena.h"

namespace fl {

struct SolveProblem {
  Dtype dtype;
  int64_t batch;
  int n, nrhs;
  Matrices triangle, b, x;
  bool upper, unit, twice;    // `twice` needs a lower triangle.
  const int* skip = nullptr;  // Optional. Tiles leave the matrices with a non-zero entry alone.
  int skip_stride = 1;
};

void solve_thread(const SolveProblem& problem, Stream stream);  // n ≤ 4
void solve_warp(const SolveProblem& problem, Stream stream);    // n ≤ 32
// For few right-hand sides. A task has one of them, or a group of 8, which is 4 in complex128.
void solve_vectors(const SolveProblem& problem, Arena arena, Stream stream);
void solve_vector_groups(const SolveProblem& problem, Arena arena, Stream stream);

// If `b` has no data, this inverts a lower triangle, and writes no tile above the diagonal.
void solve_tiles(const SolveProblem& problem, Arena arena, Stream stream);

}  // namespace fl
