// A = Q R by Householder reflectors, with LAPACK's signs, for a batch of matrices of any shape.
//
// Each column is scaled by a power of two, which changes no reflector and keeps squares in range.
#pragma once

#include "reflectors/reflectors.h"

namespace fl {

struct Message;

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
  const int* skip;  // Optional. Matrices with a non-zero entry are not read, and get no results.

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
  double dependence;  // The largest pivot of a dependent column, as a fraction of that column.
  double noise;       // Of what turns a column of Q, as a fraction of its cotangent.
  void* out;          // Dense, row-major.
};

void qr_gradient(const QrGradient& problem, Stream stream);

// The columns of a panel whose reflectors may come from its Gram matrix.
constexpr int kGramWidth = 64;

struct QrBlock {
  int width;
  Reflecting strips;
};

struct QrPlan {
  // The leading columns are factored in panels, each by a group of blocks, and applied as products.
  int panel_columns;  // The last panel may be narrower.
  Reflecting panels;  // The width is a power of two from 4 to 128.
  // If not 0, panels of kGramWidth first try their Gram matrix, of which a block sums at least so
  // many rows. The panels above then serve those that fail, and are no wider.
  int gram_share;
  int outer_width;  // If not 0, so many columns gather their reflectors before those pass the rest.
  int group_size, groups;  // The most blocks for a panel, and the matrices in flight.
  int shared_bytes;        // The most that a block may use.
  // What is left is short enough for strips in registers.
  Reflecting strips;
  Reflecting back;  // Forms Q.
  // In place of panels, blocks of columns may meet earlier reflectors in strips of so many warps.
  std::vector<QrBlock> blocks;
  int block_warps;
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
// The same by the plan's blocks. It also forms the basis, if that has columns.
void qr_left_looking(const StripQr& problem, const Reflected& basis, const QrPlan& plan,
                     Arena arena, Stream stream);

// Both launchers replace the scaled columns from `first` on by their reflectors. They write their
// triangle of R, and Vᴴ V above its diagonal.
struct QrPanel {
  Reflectors q;
  int first;
  Matrices r, grams;
};

// Zeroed. One set serves all of a QR's panels.
Message* take_panel_slots(const Reflectors& q, const QrPlan& plan, Arena& arena, Stream stream);
void qr_panel(const QrPanel& panel, const QrPlan& plan, Message* slots, Stream stream);

// Leaves the columns of a badly conditioned panel as they are. Notes which matrices are `done`.
void qr_gram_panel(const QrPanel& panel, const QrPlan& plan, int* done, Arena arena, Stream stream);

}  // namespace fl
