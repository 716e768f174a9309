// The passes over memory that join products and solves into whole ops.
#pragma once

#include "core/types.h"

namespace fl {

constexpr int kMostDimensions = 6;

// An array of any number of dimensions, the fastest first. Strides count elements.
struct Strided {
  void* data;
  int64_t strides[kMostDimensions];
};

// target = factor · scales ∘ source, or zero where the witness is NaN.
struct CopyProblem {
  Dtype dtype;
  int dimensions;
  int64_t sizes[kMostDimensions];
  Strided source, target;  // They may be the same.
  Strided scales;          // Real. Optional, like the witness.
  Strided witness;
  double factor;
  bool conjugate;
};

void copy(const CopyProblem& problem, Stream stream);

// out = source + sourceᴴ. Given a `diagonal`, it instead completes the Hermitian matrix in `out`
// from that dense vector and the entries below the diagonal.
struct MirrorProblem {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices source, out;
  const void* diagonal;
};

void mirror(const MirrorProblem& problem, Stream stream);

// The squared length of each column, or twice the sum of its entries' logarithms.
struct SumsProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices source;
  void* sums;  // Dense, real.
  bool logarithms;
};

void column_sums(const SumsProblem& problem, Stream stream);

}  // namespace fl
