// The CPU's kernels, for vector registers of kBytes.
#pragma once

#include "cholesky/cholesky.h"
#include "congruence/congruence.h"
#include "lu/lu.h"
#include "qr/qr.h"
#include "solve/solve.h"
#include "svd/svd.h"

namespace fl {

// The matrices that one call works on.
struct Range {
  int64_t first, end;
  void* scratch;  // Aligned to two registers.
};

// out = A B, dense and column-major.
struct PlainGemm {
  Dtype dtype;
  int64_t batch;
  int rows, columns, size_k;
  Matrices a, b;
  void* out;
};

// In these, each lane of a register has a matrix of its own. Their scratch holds kScratchSquares
// squares of the longer side in each lane.
constexpr int kLargestInLanes = 32, kScratchSquares = 3;

template <int kBytes>
void cholesky_range(const CholeskyProblem& problem, Range range);
template <int kBytes>
void eigh_range(const EighProblem& problem, Columns wanted, Range range);
template <int kBytes>
void lu_range(const SmallLu& problem, Range range);
template <int kBytes>
void qr_range(const QrProblem& problem, Range range);
template <int kBytes>
void svd_range(const SvdProblem& problem, Range range);
template <int kBytes>
void polar_range(const PolarProblem& problem, Range range);
template <int kBytes>
void solve_range(const SolveProblem& problem, Range range);
template <int kBytes>
void congruence_range(const FactorCongruence& problem, Range range);  // Not the Gaussian's.
template <int kBytes>
void gemm_range(const PlainGemm& problem, Range range);
template <int kBytes>
void update_range(const UpdateProblem& problem, Range range);

// Real, and no larger than those in lanes. The scratch holds a square of that side.
template <int kBytes>
void gemm_columns_range(const PlainGemm& problem, Range range);

// The rest serve any n. This one's scratch holds kUpdatePanel columns, and the vectors.
constexpr int kUpdatePanel = 16;

template <int kBytes>
void update_columns_range(const UpdateProblem& problem, Range range);

// The scratch holds a column.
template <int kBytes>
void pivoted_range(const PivotedProblem& problem, Range range);

}  // namespace fl
