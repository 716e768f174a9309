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

// The products of a polynomial (schemes.cuh), in their order.
enum ExpmProduct { kSquare, kCube, kSixth, kInner, kOuter, kExpmProducts };

// What the steps for larger matrices share. GEMMs run between them. All matrices are dense and
// column-major, and B is A scaled to entries near 1.
struct ExpmPowers {
  Dtype dtype;
  int64_t batch;
  int n;
  void* powers;        // All of the B, then the B², the B³ and, in double precision, the B⁶.
  const int* largest;  // The leading bits of A's largest magnitude.
  int* skips;          // For each product, the matrices that do without it.
  bool lowered;        // Whether expm_lower_degree has run.
  void* weights;       // Real. For each matrix, 5×5: those of I and the powers in P, Q, R, S and T.
  int* counts;         // Of each matrix's squarings.
  int* most;           // Of those.
};

// Optional, before any product: finds the matrices that are small enough for a low degree.
void expm_lower_degree(const ExpmPowers& problem, Arena arena, Stream stream);

// Given B² and B³, finds `skips` and the last three.
void expm_count(const ExpmPowers& problem, Arena arena, Stream stream);

// Writes P, Q, R and T over the powers. In single precision T is S.
struct ExpmTerms {
  void* s;
};

void expm_terms(const ExpmPowers& problem, ExpmTerms terms, Stream stream);

// Adds Y, which is in the place of R, to Q.
void expm_add(const ExpmPowers& problem, Stream stream);

// From the polynomial less I in the place of P. That and Q are overwritten.
struct Squaring {
  void* out;
  int blocks;
  int sm90_columns;  // Of an sm90 tile, or 0 for 64×64 tiles.
};

void expm_square(const ExpmPowers& problem, Squaring squaring, Arena arena, Stream stream);

}  // namespace fl
