// A = U diag(s) Vᴴ for a batch of matrices of any shape, with descending s.
//
// Each column of V has the sign of an eigenvector (phase.cuh). `info` is as for eigh, and when it
// is not 0, all of that matrix's outputs are NaN.
#pragma once

#include "core/arena.h"
#include "core/eigh.h"

namespace fl {

// The results are dense.
struct SvdProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices a;
  void* values;
  void *u, *vh;  // Column-major and row-major. Both null asks for the values only.
  bool full;     // Whether both are square.
  int* info;
  int kept;  // If not 0, the results have only so many leading triplets. For svd_finish.

  FL_HOST_DEVICE int count() const { return kept ? kept : lesser(rows, columns); }
  FL_HOST_DEVICE int u_columns() const { return full ? rows : count(); }
  FL_HOST_DEVICE int v_columns() const { return full ? columns : count(); }
};

// A matrix is graded if its largest entry is this many times that of some row or column.
constexpr int kGradedLines = 32;

void svd_thread(const SvdProblem& problem, Stream stream);  // Up to 4×4.

// A = U H, with `info` as for the SVD. The results are dense and column-major.
struct PolarProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices a;
  void *u, *h;
  bool special;  // Asks a real square A for det U = 1.
  int* info;
};

void polar_thread(const PolarProblem& problem, Stream stream);  // Up to 4×4.

// What the eigensolver and QR have found for B, the scaled one of A and Aᴴ that is not wide. `u`
// and `vh` hold the columns of U and V, yet without their signs.
struct SvdParts {
  int* largest;       // The leading bits of A's largest magnitude.
  void* eigenvalues;  // Dense: -s, or with `squares` -s² in double precision.
  bool squares;
  int* solved;           // The eigensolver's info.
  const void* triangle;  // R of B times its right vectors. Dense and square.
  const int* skip;       // Optional. Matrices with a non-zero entry get zeros for all results.
  int* resolved;         // Optional. Receives whether no value is small enough to need svd_graded.
};

// Jacobi mends graded columns in a tenth of the time of graded rows. So a square B that has only
// the latter becomes its adjoint, and its two bases later change places.
struct Turning {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices b, u, v;
  int* grading;     // From the first launcher to the second.
  const int* skip;  // Optional.
};

void turn_graded_rows(const Turning& problem, Stream stream);
void swap_turned_bases(const Turning& problem, Stream stream);

// For a small B that is not yet scaled, this takes the place of the eigensolver and of svd_graded.
// It fills the parts but for the triangle, and turns B itself.
struct JacobiSvd {
  Dtype dtype;
  int64_t batch;
  int rows, columns;  // Up to 32, or 16 in complex128.
  Matrices b, x, v;   // X = B V, in some scale. Without V, only the values are found.
  int* grading;
};

void svd_lanes(const JacobiSvd& problem, const SvdParts& parts, Stream stream);

// Makes the columns of X = B V orthogonal to their own rounding, for the matrices that are graded
// and have small values. Updates X, V and the eigenvalues. Without V, X is B, and is only read.
struct GradedProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices b, x, v;
  int blocks;
};

void svd_graded(const GradedProblem& problem, const SvdParts& parts, Arena arena, Stream stream);

void svd_finish(const SvdProblem& problem, const SvdParts& parts, Stream stream);

// Replaces the kept triplets by those of a reduced SVD, for the matrices that are not `done`.
struct WholeSvd {
  const void *values_of_all, *u_of_all, *vh_of_all;
  const int *info_of_all, *done;
};

void svd_take_leading(const SvdProblem& problem, const WholeSvd& whole, Stream stream);

// Negates the last singular value and left vector of each real square matrix whose U Vᴴ reflects.
struct Orientation {
  Dtype dtype;
  int64_t batch;
  int n;
  const void *packed, *taus;  // geqrf of U Vᴴ.
  void *values, *u;
};

void orient(const Orientation& problem, Stream stream);

}  // namespace fl
