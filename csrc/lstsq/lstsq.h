// The X of least norm that minimises ‖A X - B‖, for A of any shape and rank.
//
// Q R is the one of A and Aᴴ that is not wide. Where R⁻¹ shows that no singular value is small, X
// comes from substitution, as in LAPACK's gels. Elsewhere it comes from the SVD of R, as in gelss.
// `info` is as for eigh. When it is not 0, X is NaN and the rank is 0.
#pragma once

#include "core/eigh.h"

namespace fl {

// A singular value is small up to atol, and up to rtol times the largest. With columns scaled to
// unit length, it is small up to by_column.
struct Threshold {
  double atol, rtol, by_column;
};

struct RankRule {
  Threshold full;  // Substitution needs all values to be surely above this.
  Threshold cut;   // The SVD drops the values up to this.
  // If not 0, a wide A with unit columns must also have all values surely above this.
  double wide_trial;
  Matrices given;  // Optional. One int64 for each matrix: the most values to keep.
};

struct LstsqProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices a;
  bool hermitian;  // Whether the lower triangle defines A.
  int nrhs;
  int chunk;   // The right-hand sides of one team, which factors A for itself.
  Matrices b;  // Without data it is the identity.
  Matrices x;
  int64_t* rank;
  int* info;
  bool only_pending;  // Whether lstsq_gram_schmidt has gone before.
};

// In one launch, for up to 32 on the shorter side.
void lstsq_small(const LstsqProblem& problem, const RankRule& rule, Teams teams, Stream stream);

// Quicker, for real matrices of up to 128 × 16: a system that is not wide, or a pseudo-inverse that
// is not tall. Those that are badly conditioned or out of range get `info` kPending.
constexpr int kPending = -1;

void lstsq_gram_schmidt(const LstsqProblem& problem, const RankRule& rule, Stream stream);

// The steps for larger matrices. The first fills the diagonal of a matrix W, so that no value of
// the triangle is below the threshold if ‖W R⁻¹‖_F < 1. It notes a triangle that is not finite.
struct RankBounds {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices triangle;
  Threshold threshold;
  Matrices bounds;  // W, which holds zeros.
  int* info;
};

void bound_ranks(const RankBounds& problem, Stream stream);

struct RankVerdict {
  Dtype dtype;
  int64_t batch;
  int n;
  const void*
      sums;  // Real. For each test and matrix, the n squared lengths that make up that norm.
  int tests;
  Matrices given;
  const int* info;
  int* full;      // Whether substitution serves the matrix.
  int* needless;  // Whether the SVD has nothing to do.
};

void judge_ranks(const RankVerdict& problem, Stream stream);

// In place of all tests, as in gels: the rank is the number of pivots that are not zero.
struct PivotCount {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices triangle;
  int64_t* rank;
  int* info;
};

void count_pivots(const PivotCount& problem, Stream stream);

// From singular values, or eigenvalues, to those of the pseudo-inverse. A failed matrix gets NaN.
struct Truncation {
  Dtype dtype;
  int64_t batch;
  int n;
  const void* values;
  const int* solved;  // Their info.
  const int* full;    // Optional. With it, `info` holds what bound_ranks found.
  Threshold cut;
  Matrices given;
  void* reciprocals;
  int64_t* rank;
  int* info;
};

void truncate_values(const Truncation& problem, Stream stream);

}  // namespace fl
