// A = U diag(s) Vᴴ for a batch of matrices of any shape, with descending s.
//
// Each column of V has the sign of an eigenvector (phase.cuh). `info` is as for eigh, and when it
// is not 0, all of that matrix's outputs are NaN.
#pragma once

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

  FL_HOST_DEVICE int count() const { return lesser(rows, columns); }
  FL_HOST_DEVICE int u_columns() const { return full ? rows : count(); }
  FL_HOST_DEVICE int v_columns() const { return full ? columns : count(); }
};

void svd_thread(const SvdProblem& problem, Stream stream);  // Up to 4×4.

// What the eigensolver and QR have found for B, the scaled one of A and Aᴴ that is not wide. `u`
// and `vh` hold the columns of U and V, yet without their signs.
struct SvdParts {
  const int* largest;       // The leading bits of A's largest magnitude.
  const void* eigenvalues;  // Dense: -s, or with `squares` -s² in double precision.
  bool squares;
  const int* solved;     // The eigensolver's info.
  const void* triangle;  // R of B times its right vectors. Dense and square.
};

void svd_finish(const SvdProblem& problem, const SvdParts& parts, Stream stream);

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
