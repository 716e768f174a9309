// A V = V diag(w) for a batch of general matrices of up to 32×32.
//
// A real matrix's pairs are exact conjugates, side by side, with the positive imaginary part first.
// Vectors have unit length and the phase of phase.cuh. `info` is as for eigh, and when it is not 0,
// all of that matrix's outputs are NaN.
#pragma once

#include "core/eigh.h"

namespace fl {

struct EigProblem {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices a;
  void* values;   // Dense, complex.
  void* vectors;  // Dense, complex, column-major. Null asks for the values only.
  int* info;
  int most_sweeps;  // For one eigenvalue or pair.
};

void eig_small(const EigProblem& problem, Teams teams, Stream stream);

}  // namespace fl
