// Which float32 matrices the reduction has served badly, so that graded.cu solves them again.
//
// The reduction is Lanczos's process, whose vectors leak from the large rows of a graded matrix
// into the small ones at a geometric rate. Where the scales fall gradually that does no harm. After
// a plateau, T has large entries in rows that should be small, and their rounding buries the small
// eigenvalues. An indefinite matrix does not leak, but divide and conquer mixes T's rows across a
// jump in the same way.
#pragma once

#include "core/eigh.h"
#include "jacobi/block_sweeps.cuh"
#include "tridiagonal/tridiagonal.h"

namespace fl {

// Scales below this fraction of the largest entry are not worth resolving.
constexpr float kLeastScale = kEpsilon<float> * kEpsilon<float> * kEpsilon<float>;

// Whether rounding beside row j of T could exceed 8 n eps of that row's scale.
FL_DEVICE bool is_buried(const Tridiagonal& t, int64_t index, int j, float down, bool merged) {
  const auto scale = [&](int i) {
    return t.scale<float>(index)[t.order[index * t.pitch + i]] * down;
  };
  const float coupling = load_global(t.coupling<float>(index) + j, j + 1 < t.n);
  float size = fmax(fabs(t.diagonal<float>(index)[j]), fabs(coupling));
  // QL splits off one or two large rows at the top without loss.
  if (merged && j > 2) size = fmax(size, scale(j - 1));
  return scale(j) > 0 && size > 8 * t.n * fmax(scale(j), kLeastScale);
}

// Replaces the results of the listed matrices.
void refine_eigenpairs(const EighProblem& problem, const Tridiagonal& t, Columns wanted,
                       jacobi::Work work, int blocks, Arena arena, Stream stream);

}  // namespace fl
