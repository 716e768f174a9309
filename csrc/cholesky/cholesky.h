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
  // Optional. Matrices with a non-zero entry and an `info` of 0 need no result. Blocks and tiles
  // skip those.
  const int* skip = nullptr;
};

void cholesky_thread(const CholeskyProblem& problem, Stream stream);  // n ≤ 4
void cholesky_warp(const CholeskyProblem& problem, Stream stream);    // n ≤ 32
void cholesky_block(const CholeskyProblem& problem, Stream stream);   // n ≤ 128, or 144 in float32

struct Tiling {
  int blocks;       // The most that one launch over tiles uses.
  int panel_width;  // For cholesky_panels; a multiple of 256.
  bool overlap;     // Whether tasks pass their tiles on while they form them.
  bool split_fp16;  // Whether they multiply float32 from split fp16. Panels always do.
  bool with_lo_lo;  // For those: see gemm/split_fp16.cuh.
};

void cholesky_tiles(const CholeskyProblem& problem, Arena arena, Tiling tiling, Stream stream);

// For huge real matrices, on Hopper.
void cholesky_panels(const CholeskyProblem& problem, Arena arena, Tiling tiling, Stream stream);

// Factors columns from which all earlier ones have been subtracted. The last ones are given the
// `original` matrices, to retry those that failed, and fill those that still do with NaN.
struct SplitFp16;
void cholesky_columns(const CholeskyProblem& problem, const SplitFp16& split_fp16, Columns columns,
                      Arena arena, Tiling tiling, Stream stream, const Matrices* original);

// Fills the dense matrices with NaN whose `info` is not 0.
void fill_failed(Dtype dtype, int64_t batch, int64_t entries, void* matrices, const int* info,
                 Stream stream);

// The factor of L Lᴴ ± V Vᴴ, with `info` as above. An update lets a zero pivot pass.
// Without vectors it takes one of zeros, because only the rotations notice NaN or Inf in L.
struct UpdateProblem {
  Dtype dtype;
  int64_t batch;
  int n, vectors;
  Matrices l, v;
  Matrices factor;  // Dense, in either order.
  int* info;
  bool downdate;
};

void cholesky_update(const UpdateProblem& problem, Arena arena, Stream stream);

// A ≈ L Lᴴ for a semidefinite A, by up to `width` steps that each take the largest remaining
// diagonal entry as their pivot. `info` is 0, or the step that met NaN, Inf or a negative entry.
struct PivotedProblem {
  Dtype dtype;
  int64_t batch;
  int n, width;
  Matrices a;
  void* factor;  // Dense, column-major.
  int64_t *pivots, *ranks;
  int* info;
  double tolerance;  // Of a pivot, relative to the first.
  int threads;       // Of a block, up to 1024.
  int group_size;    // The blocks that share a matrix. All groups must run at the same time.
};

void cholesky_pivoted(const PivotedProblem& problem, Arena arena, Stream stream);

}  // namespace fl
