// The matrix exponential, by scaling and squaring (taylor.cuh). A matrix that is not finite gets
// NaN.
#pragma once

#include "core/arena.h"

namespace fl {

struct ExpmProblem {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices a;
  void* out;  // Dense, row-major.
};

void expm_small(const ExpmProblem& problem, Stream stream);  // Up to 32×32.

// What the steps for larger matrices share. GEMMs run between them. All matrices are dense and
// column-major, and B is A scaled to entries near 1.
struct ExpmPowers {
  Dtype dtype;
  int64_t batch;
  int n;
  void* powers;        // All of the B, then the B², then the B³.
  const int* largest;  // The leading bits of A's largest magnitude.
  void* factors;       // Real. What each B is multiplied by.
  int* counts;         // Of each matrix's squarings.
  int* most;           // Of those.
};

// Finds the last three.
void expm_count(const ExpmPowers& problem, Arena arena, Stream stream);

// Writes the cubics R and S of taylor.cuh. Or, given Y in the place of R, writes P over B² and
// Q + Y over B³.
struct ExpmTerms {
  void *r, *s;
};

void expm_terms(const ExpmPowers& problem, ExpmTerms terms, Stream stream);

struct Squaring {
  void *excess, *spare;  // The polynomial less I, and as much room. Both are overwritten.
  void* out;
  int blocks;
};

void expm_square(const ExpmPowers& problem, Squaring squaring, Arena arena, Stream stream);

}  // namespace fl
