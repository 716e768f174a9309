// A = Q R by Householder reflectors, with LAPACK's signs, for a batch of matrices of any shape.
//
// Each column is scaled by a power of two, which changes no reflector and keeps squares in range.
#pragma once

#include "reflectors/reflectors.h"

namespace fl {

// The results are dense and column-major.
struct QrProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices a;
  void* r;
  int r_rows;  // At least min(rows, columns).
  void* q;     // Optional.
  int q_columns;
  void* taus;  // Optional. With them, `r` has the reflectors below its diagonal, as from geqrf.

  FL_HOST_DEVICE int count() const { return lesser(rows, columns); }
  Matrices r_matrices() const { return {r, int64_t(r_rows) * columns, 1, r_rows, false}; }
};

void qr_lane_group(const QrProblem& problem,
                   Stream stream);                       // Up to 32×32, or 16×16 in complex128.
void qr_block(const QrProblem& problem, Stream stream);  // Up to 512 bytes each way.

// Up to 16×16, or 32×32 in float32. It is zero for a matrix whose R is all NaN.
struct QrGradient {
  Dtype dtype;
  int64_t batch;
  int rows, columns, q_columns;
  Matrices q, r;
  Matrices q_cotangent, r_cotangent;  // Without data they are zero.
  double noise;  // Of what turns a column of Q, as a fraction of its cotangent.
  void* out;     // Dense, row-major.
};

void qr_gradient(const QrGradient& problem, Stream stream);

struct QrPlan {
  // The leading columns are factored in panels, each by a group of blocks, and applied as products.
  int panel_columns;       // A multiple of the panels' width, or all.
  Reflecting panels;       // The width is a power of two from 4 to 128.
  int group_size, groups;  // The most blocks for a panel, and the matrices in flight.
  int shared_bytes;        // The most that a block may use.
  // What is left is short enough for strips in registers.
  Reflecting strips;
  Reflecting back;  // Forms Q.
};

void qr_large(const QrProblem& problem, Arena arena, const QrPlan& plan, Stream stream);

// The steps of qr_large. This one finds the reflectors of `a`, and `r_rows` rows of R.
struct StripQr {
  Reflectors q;
  Matrices a, r;
  int columns, r_rows;
  bool packed;  // Whether `r` gets the reflectors below its diagonal, in place of zeros.
};
void qr_strips(const StripQr& problem, Reflecting plan, Arena arena, Stream stream);

// Replaces the scaled columns from `first` on by their reflectors. Writes their triangle of R, and
// Vᴴ V above its diagonal.
void qr_panel(const Reflectors& q, int first, const Matrices& r, const Matrices& grams,
              const QrPlan& plan, Arena arena, Stream stream);

}  // namespace fl
