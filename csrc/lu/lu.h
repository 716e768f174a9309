// P A = L U with partial pivoting, and what stands on it.
//
// As in LAPACK, L and U share a matrix, and row k was swapped with row pivots[k], counted from 1.
// `info` is the first pivot that is zero, counted from 1, or 0.
#pragma once

#include "core/arena.h"

namespace fl {

// Dense, with one for each matrix. Any may be null.
struct Determinants {
  void *values, *signs, *logarithms;
};

// X = A⁻¹ B, or A⁻ᴴ B if `adjoint`. There is no such step if `nrhs` is 0.
struct LuSolve {
  int nrhs;
  Matrices b, x;  // Without B, it is the identity and X is dense.
  bool adjoint;
  Matrices scale;  // Optional: a number for each identity. Zero gives zeros for any A.
};

// All that can be done with matrices that fit on an SM, in one launch. Every result is optional.
struct SmallLu {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices a;
  Matrices known_pivots;  // If given, as columns, `a` holds factors and `info` is an input.
  void* factors;          // Dense and column-major.
  int *pivots, *info;
  // Whether a pivot that is not finite sets `info` too, and a matrix with `info` gets NaN for X.
  bool strict;
  LuSolve solve;
  Determinants determinants;
};

void lu_thread(const SmallLu& problem, Stream stream);  // Square, up to 4×4, or 8×8 in float32.
void lu_lanes(const SmallLu& problem, Stream stream);   // Up to 32×32.
void lu_warp(const SmallLu& problem, Stream stream);    // Up to 64×64, in float32.

// So many blocks each factor a copy of a matrix, and share out its strips of right-hand sides.
struct LuBlocks {
  int threads, strip, copies;
};
constexpr int kMostBlockRows = 256, kBlockPanelColumns = 16, kBlockHeaderBytes = 6144;

void lu_block(const SmallLu& problem, LuBlocks plan, Stream stream);

// Larger matrices are factored in a row-major copy, whose rows are padded with zeros to whole
// panels. Python queues the steps below, with triangular solves and GEMMs between them.
constexpr int kPanelColumns = 32, kPanelRowBytes = 256;

// Factors the rows and columns from `first` on, up to a panel's width, and swaps whole rows.
struct LuPanel {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices a;
  int first;
  int solved_to;  // Later columns, up to here, also get their rows of U.
  int *pivots, *info;
  bool strict;
};

// So many blocks share a matrix, and so many groups of them run at once.
struct PanelGroups {
  int threads, rows_each, group_size, groups;
  void* slots;  // For groups: kPanelSlotBytes for each matrix and block, zero at the first panel.
  bool clustered;  // Whether each matrix has a cluster, which needs no slots.
};
constexpr int kPanelSlotBytes = 2 * kWarp * 16;

void lu_panel(const LuPanel& problem, PanelGroups plan, Arena arena, Stream stream);

// A narrower panel, of any height. So many blocks share a matrix.
constexpr int kTallPanelColumns = 8;

struct TallPanel {
  int blocks;
};

void lu_tall_panel(const LuPanel& problem, TallPanel plan, Arena arena, Stream stream);

// Row i of P A is row order[i] of A. All are -1 if a pivot is out of range.
struct RowOrder {
  int64_t batch;
  int rows, count;
  Matrices pivots;  // As columns.
  int* order;       // Dense.
};

void row_order(const RowOrder& problem, Stream stream);

// The dense and row-major P, L and U with A = P L U. Without an order there is no P.
struct Unpacking {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices factors;
  const int* order;
  void *p, *l, *u;
};

void unpack_lu(const Unpacking& problem, Stream stream);

// X = P B, or Pᵀ B if `adjoint`, times the scale. It is NaN where the order is -1, or `info` is
// given and not 0.
struct Permutation {
  Dtype dtype;
  int64_t batch;
  int n;
  const int *order, *info;
};

void permute_rows(const Permutation& problem, const LuSolve& solve, Stream stream);

// scale · conj(cofactors), dense and row-major, for n ≤ 32. They are zero where `values` is NaN.
struct Cofactors {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices a, values, scale;
  void* out;
};

void conjugate_cofactors(const Cofactors& problem, Stream stream);

struct LuFactors {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices a;
  const int* pivots;
};

void lu_determinants(const LuFactors& problem, const Determinants& out, Stream stream);

}  // namespace fl
