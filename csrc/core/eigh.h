// A = V diag(w) Vᴴ for a batch of Hermitian matrices, of which only the lower triangle is read.
// The eigenvalues ascend. When `info` is not 0, all of that matrix's outputs are NaN.
#pragma once

#include "core/types.h"

namespace fl {

enum EighInfo { kSolved = 0, kNotFinite = 1, kInaccurate = 2 };

struct EighProblem {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices a;
  void* values;   // Dense, real.
  void* vectors;  // Dense, column-major. Null asks for the values only.
  int* info;
};

}  // namespace fl
