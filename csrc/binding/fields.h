// The fields of each struct that a launcher takes. Python sets them by these names, and a program
// finds the addresses among them.
#pragma once

#include "cholesky/cholesky.h"
#include "congruence/congruence.h"
#include "eigh_large/eigh_large.h"
#include "eigh_small/eigh_small.h"
#include "entrywise/entrywise.h"
#include "gaps/gaps.h"
#include "product/product.h"
#include "qr/qr.h"
#include "solve/solve.h"
#include "svd/svd.h"

namespace fl {

// Lists all of a struct's fields, in their order; the compiler refuses a list of the wrong length.
#define FL_FIELDS(Struct, ...)            \
  template <class Visit>                  \
  void fields(Struct& all, Visit visit) { \
    auto& [__VA_ARGS__] = all;            \
    visit(#__VA_ARGS__, __VA_ARGS__);     \
  }

FL_FIELDS(Matrices, data, batch_stride, row_stride, column_stride, conjugate)
FL_FIELDS(Jitter, amounts, first, retries, relative)
FL_FIELDS(CholeskyProblem, dtype, batch, n, a, factor, info, jitter)
FL_FIELDS(Tiling, blocks, panel_width, overlap, halves, all_lows)
FL_FIELDS(UpdateProblem, dtype, batch, n, vectors, l, v, factor, info, downdate)
FL_FIELDS(PivotedProblem, dtype, batch, n, width, a, factor, pivots, ranks, info, tolerance,
          threads, team)
FL_FIELDS(EighProblem, dtype, batch, n, a, values, vectors, info)
FL_FIELDS(Columns, first, width)
FL_FIELDS(Streaming, blocks, shared_bytes)
FL_FIELDS(ReductionStage, size, threads, side, teams, shared_bytes)
FL_FIELDS(Merging, leaf, root_lanes, unstored_to, wide_from, blocks)
FL_FIELDS(Reflecting, lanes, threads, width, wide, blocks, least_share, warps)
FL_FIELDS(EighPlan, wanted, streaming, stages, bisection_lanes, merging, back, jacobi_blocks)
FL_FIELDS(QrProblem, dtype, batch, rows, columns, a, r, r_rows, q, q_columns, taus)
FL_FIELDS(QrPlan, panel_columns, panels, team, teams, shared_bytes, strips, back)
FL_FIELDS(SvdProblem, dtype, batch, rows, columns, a, values, u, vh, full, info)
FL_FIELDS(SvdParts, largest, eigenvalues, squares, solved, triangle)
FL_FIELDS(GradedProblem, dtype, batch, rows, columns, b, x, v, blocks)
FL_FIELDS(Orientation, dtype, batch, n, packed, taus, values, u)
FL_FIELDS(SolveProblem, dtype, batch, n, systems, triangle, b, x, upper, unit, twice)
FL_FIELDS(ProductProblem, dtype, batch, rows, columns, depth, a, b, out, factor, addend, skip,
          a_part, b_part, result, scale, witness, diagonal, splits, blocks, long_runs)
FL_FIELDS(Signs, mixed, alike)
FL_FIELDS(Squares, side)
FL_FIELDS(FactorCongruence, dtype, batch, n, middle, factor, out, seed, columns, scale, weights,
          solved)
FL_FIELDS(SpectralFunction, kind, power, shift, relative, rounding, low, high, points, values,
          slopes)
FL_FIELDS(VectorCongruence, dtype, batch, n, middle, eigenvalues, vectors, out, seed, function,
          notes, factors)
FL_FIELDS(Basis, rows, vectors, seed, inner)
FL_FIELDS(GapProblem, dtype, batch, n, values, value_seeds, left, right, singular, rounding,
          broadening, as_torch, notes, out)
FL_FIELDS(Outside, rows, part)
FL_FIELDS(PhaseColumns, columns)
FL_FIELDS(Strided, data, strides)
FL_FIELDS(CopyProblem, dtype, dimensions, sizes, source, target, scales, witness, factor, conjugate,
          restores)
FL_FIELDS(ScaleProblem, dtype, batch, rows, columns, source, target, target_rows, largest,
          by_column)
FL_FIELDS(ConvertProblem, singles, doubles, count, widens)
FL_FIELDS(Bytes, data, count)
FL_FIELDS(MirrorProblem, dtype, batch, n, out, diagonal)
FL_FIELDS(SumsProblem, dtype, batch, rows, columns, source, sums, logarithms)
FL_FIELDS(FailureProblem, dtype, batch, rows, columns, evidence, witness)
FL_FIELDS(ExposureProblem, dtype, batch, rows, columns, seed, real_seed, witness, gradient, entries)

}  // namespace fl
