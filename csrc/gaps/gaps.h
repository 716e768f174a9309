// The gradients of eigh, the SVD and polar, which divide by gaps or sums of values. ties.cuh says
// what happens where a gap is within rounding. For a small matrix a gradient is one launch.
// Otherwise products do the work, and the other launchers the steps between them.
#pragma once

#include "core/types.h"

namespace fl {

struct Basis {
  int rows;
  Matrices vectors;
  Matrices cotangent;  // Their gradient. Without data it is zero.
  Matrices inner;      // vectorsᴴ cotangent, if there is a cotangent.
};

struct GapProblem {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices values, value_cotangents;  // Real rows. The cotangents are optional.
  Basis left, right;                  // eigh has only the first.
  bool singular;
  double rounding;  // The error of a value, as a fraction of the largest.
  double broadening;
  bool as_torch;    // Divide by a gap that has no correct digit, instead of giving NaN.
  void* all_terms;  // kVectorTermsBytes for each vector.
  Matrices out;
};

constexpr int kVectorTermsBytes = 56;

// The whole gradient, dense and column-major, and zero for a matrix that failed.
void eigh_gradient(const GapProblem& problem, Stream stream);

// The same for an SVD of up to 16×16, or 32×32 in float32. `left` is the basis with more rows,
// which has so many vectors. That is V for a wide matrix.
struct LongerBasis {
  int width;
  bool wide;
};

void svd_gradient(const GapProblem& problem, LongerBasis longer, Stream stream);

// And for polar, of a matrix that is not wide. `left` has U and its cotangent, and `right` has the
// eigenvectors of H and the cotangent of H. This one is row-major.
void polar_gradient(const GapProblem& problem, Stream stream);

void find_vector_terms(const GapProblem& problem, Stream stream);
// out = S, in the gradient V S Vᴴ or U S Vᴴ. For eigh, `out` may be `left.inner`.
void divide_by_gaps(const GapProblem& problem, Stream stream);

// The part of a cotangent that lies outside the span of its singular vectors.
struct Outside {
  int rows;
  Matrices part;
};

// Divides each column of the part by its singular value, and adds it to `out`.
void add_outside(const GapProblem& problem, Outside outside, Stream stream);

// out = right.cotangent, changed so that it accounts for the phase that core/phase.cuh gives each
// of `columns` complex vectors. The first n left vectors turn with them.
struct PhaseColumns {
  int columns;
};

void rotate_phases(const GapProblem& problem, PhaseColumns turned, Stream stream);

}  // namespace fl
