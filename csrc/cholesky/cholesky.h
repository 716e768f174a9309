// A = L Lᴴ for a batch of Hermitian matrices, of which only the lower triangle is read.
//
// `info` is 0, or the order of the first leading minor that is not positive definite, and then the
// whole factor is NaN. Otherwise the triangle above the diagonal is zero.
#pragma once

#include "core/arena.h"

namespace fl {

// A matrix that fails is tried again with `first`, then ten times that, and so on, added to its
// diagonal. `relative` multiplies the amounts by the mean of that diagonal.
struct Jitter {
  void* amounts;  // Output, one real per matrix. May be null when there are no retries.
  double first;
  int retries;
  bool relative;
};

struct CholeskyProblem {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices a;
  Matrices factor;  // Dense, in either order.
  int* info;
  Jitter jitter;
};

void cholesky_thread(const CholeskyProblem& problem, Stream stream);  // n ≤ 4
void cholesky_warp(const CholeskyProblem& problem, Stream stream);    // n ≤ 32
void cholesky_block(const CholeskyProblem& problem, Stream stream);   // n ≤ 128

struct Tiling {
  int blocks;       // The most that one launch over tiles uses.
  int panel_width;  // For cholesky_panels; a multiple of 256.
};

void cholesky_tiles(const CholeskyProblem& problem, Arena arena, Tiling tiling, Stream stream);

// For huge float32 matrices. Needs warpgroup products.
void cholesky_panels(const CholeskyProblem& problem, Arena arena, Tiling tiling, Stream stream);

// The steps of cholesky_tiles. The first factors columns from which all earlier ones have been
// subtracted; the second retries the matrices that failed, and fills those that still do with NaN.
void cholesky_columns(const CholeskyProblem& problem, Columns columns, Arena arena, Tiling tiling,
                      Stream stream);
void cholesky_conclude(const CholeskyProblem& problem, Arena arena, Tiling tiling, Stream stream);

}  // namespace fl
