// Batched matrix products at the full precision of the scalar type, whatever torch's flags say.
#pragma once

#include "core/types.h"

namespace fl {

// out = A B, or out = minuend - A B when the minuend has data. The two may be the same matrices.
struct MatmulProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns, depth;
  Matrices a, b, out;
  Matrices minuend = {};
  const int* skip = nullptr;  // If given, matrices with a non-zero entry are left alone.
  // A is upper triangular, and only the lower triangle of the product will be read.
  bool triangular = false;
};

void matmul_tiles(const MatmulProblem& problem, Stream stream);

// For matrices much smaller than a tile. Takes no minuend and skips nothing.
void matmul_entries(const MatmulProblem& problem, Stream stream);

}  // namespace fl
