// The lowest few eigenpairs of a large Hermitian matrix, by Chebyshev-filtered subspace iteration.
// See Zhou, Saad, Tiago and Chelikowsky, "Self-consistent-field calculations using
// Chebyshev-filtered subspace iteration", 2006.
//
// A round filters a block X, makes it orthonormal, and takes its Ritz pairs. Python queues the
// products, the QR and the small eigh, and the launchers here decide between them. A result counts
// only if a Cholesky factorisation proves that no eigenvalue lies below it unseen.
#pragma once

#include "core/arena.h"

namespace fl {

constexpr int kLanczosSteps = 16, kMostDegree = 24;

// All arrays are dense, and matrices column-major.
struct Subspace {
  Dtype dtype;
  int64_t batch;
  int n, width, wanted;  // The block has `width` columns.
  void* matrix;          // Scaled, with both triangles. Its diagonal is shifted between rounds.
  void* diagonal;        // Real, without the shift.
  void *block, *image;   // X, and the matrix times X.
  void* ritz;            // Real: the values of X in the shifted matrix.
  void* state;           // kSubspaceStateBytes for each matrix.
  // What the next round's products need. It works on the matrix plus X diag(weights) Xᴴ.
  void *weights, *scale;
  int* idle;  // For each pair of degrees, and each matrix: whether those products are skipped.
  // If the matrix is -Bᴴ B: the residual that a triplet of B may have, as a part of B's norm.
  double slack;
};
constexpr int kSubspaceStateBytes = 64;

// out = ±A, from its lower triangle.
struct HermitianCopy {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices a, out;
  bool negated;
};

void hermitian_copy(const HermitianCopy& problem, Stream stream);

// Real. `tridiagonal` is a square of kLanczosSteps, of which Python finds the eigenpairs.
struct Lanczos {
  void *tridiagonal, *nodes, *vectors, *last_coupling;
};

// Fills the block with noise, and runs Lanczos's process from its first column.
void subspace_probe(const Subspace& problem, const Lanczos& lanczos, Arena arena, Stream stream);
// Chooses the first filter from that.
void subspace_begin(const Subspace& problem, const Lanczos& lanczos, Stream stream);

struct Rounds {
  int left;
};

// Chooses the next filter. After the last round, it chooses the matrix of the proof instead.
void subspace_review(const Subspace& problem, Rounds rounds, Stream stream);

struct SubspaceResults {
  const int* largest;  // The leading bits of A's largest magnitude.
  const int* proof;    // Cholesky's info.
  bool negated;
  void *values, *vectors;  // The latter are optional.
  int *info, *done;
};

// Writes the results of the matrices that are `done`.
void subspace_finish(const Subspace& problem, const SubspaceResults& out, Stream stream);

}  // namespace fl
