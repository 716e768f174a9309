// The fields of each struct that a launcher takes. Python sets them by these names, and a program
// finds the addresses among them.
#pragma once

#include "cholesky/cholesky.h"
#include "congruence/congruence.h"
#include "eig/eig.h"
#include "eigh_large/eigh_large.h"
#include "eigh_small/eigh_small.h"
#include "entrywise/entrywise.h"
#include "expm/expm.h"
#include "gaps/gaps.h"
#include "gemm/gemm.h"
#include "lstsq/lstsq.h"
#include "lu/lu.h"
#include "qdwh/qdwh.h"
#include "qr/qr.h"
#include "solve/solve.h"
#include "subspace/subspace.h"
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
FL_FIELDS(CholeskyProblem, dtype, batch, n, a, factor, info, jitter, skip)
FL_FIELDS(Tiling, blocks, panel_width, overlap, split_fp16, with_lo_lo)
FL_FIELDS(UpdateProblem, dtype, batch, n, vectors, l, v, factor, info, downdate)
FL_FIELDS(PivotedProblem, dtype, batch, n, width, a, factor, pivots, ranks, info, tolerance,
          threads, group_size)
FL_FIELDS(EighProblem, dtype, batch, n, a, values, vectors, info)
FL_FIELDS(Columns, first, width)
FL_FIELDS(Streaming, blocks, shared_bytes)
FL_FIELDS(ReductionStage, size, threads, side, groups, shared_bytes, clustered)
FL_FIELDS(Merging, leaf, root_lanes, unstored_to, sm90_from, blocks)
FL_FIELDS(Reflecting, lanes, threads, width, sm90, blocks, least_share, warps, bounded)
FL_FIELDS(Subspace, dtype, batch, n, width, wanted, matrix, diagonal, block, image, ritz, state,
          weights, scale, idle, slack)
FL_FIELDS(HermitianCopy, dtype, batch, n, a, out, negated)
FL_FIELDS(Lanczos, tridiagonal, nodes, vectors, last_coupling)
FL_FIELDS(Rounds, left)
FL_FIELDS(SubspaceResults, largest, proof, negated, values, vectors, info, done)
FL_FIELDS(QrProblem, dtype, batch, rows, columns, a, r, r_rows, q, q_columns, taus, skip)
FL_FIELDS(QrGradient, dtype, batch, rows, columns, q_columns, q, r, q_cotangent, r_cotangent,
          dependence, noise, out)
FL_FIELDS(QrBlock, width, strips)
FL_FIELDS(QrPlan, panel_columns, panels, gram_share, outer_width, group_size, groups, shared_bytes,
          strips, back, blocks, block_warps)
FL_FIELDS(TwoStages, blocks, panels)
FL_FIELDS(EighPlan, wanted, streaming, stages, two_stages, bisection_lanes, merging, back,
          jacobi_blocks, done)
FL_FIELDS(SvdProblem, dtype, batch, rows, columns, a, values, u, vh, full, info, kept)
FL_FIELDS(PolarProblem, dtype, batch, rows, columns, a, u, h, special, info)
FL_FIELDS(SvdParts, largest, eigenvalues, squares, solved, triangle, skip, resolved)
FL_FIELDS(Turning, dtype, batch, n, b, u, v, grading, skip)
FL_FIELDS(JacobiSvd, dtype, batch, rows, columns, b, x, v, grading)
FL_FIELDS(Qdwh, dtype, batch, n, steps, weights, growths, last_factor, idle, unit)
FL_FIELDS(QdwhBounds, gram, inverse, largest, skip, any_rank)
FL_FIELDS(QdwhVerdict, errors, done)
FL_FIELDS(WholeSvd, values_of_all, u_of_all, vh_of_all, info_of_all, done)
FL_FIELDS(GradedProblem, dtype, batch, rows, columns, b, x, v, blocks)
FL_FIELDS(Orientation, dtype, batch, n, packed, taus, values, u)
FL_FIELDS(Determinants, values, signs, logarithms)
FL_FIELDS(LuSolve, nrhs, b, x, adjoint, scale)
FL_FIELDS(SmallLu, dtype, batch, rows, columns, a, known_pivots, factors, pivots, info, strict,
          solve, determinants)
FL_FIELDS(TiledCopy, dtype, batch, rows, columns, source, target, target_columns, skip)
FL_FIELDS(LuPanel, dtype, batch, rows, columns, a, first, solved_to, pivots, info, strict)
FL_FIELDS(LuBlocks, threads, strip, copies)
FL_FIELDS(PanelGroups, threads, rows_each, group_size, groups, slots, clustered)
FL_FIELDS(TallPanel, blocks)
FL_FIELDS(RowOrder, batch, rows, count, pivots, order)
FL_FIELDS(Unpacking, dtype, batch, rows, columns, factors, order, p, l, u)
FL_FIELDS(Permutation, dtype, batch, n, order, info)
FL_FIELDS(Cofactors, dtype, batch, n, a, values, scale, out)
FL_FIELDS(LuFactors, dtype, batch, n, a, pivots)
FL_FIELDS(Teams, lanes)
FL_FIELDS(EigProblem, dtype, batch, n, a, values, vectors, info, most_sweeps)
FL_FIELDS(ExpmProblem, dtype, batch, n, a, out)
FL_FIELDS(ExpmPowers, dtype, batch, n, powers, largest, skips, lowered, weights, counts, most)
FL_FIELDS(ExpmTerms, s)
FL_FIELDS(Squaring, out, blocks, sm90_columns)
FL_FIELDS(Threshold, atol, rtol, by_column)
FL_FIELDS(RankRule, full, cut, wide_trial, given)
FL_FIELDS(LstsqProblem, dtype, batch, rows, columns, a, hermitian, nrhs, chunk, b, x, rank, info,
          only_pending)
FL_FIELDS(RankBounds, dtype, batch, n, triangle, threshold, bounds, info)
FL_FIELDS(PivotCount, dtype, batch, n, triangle, rank, info)
FL_FIELDS(RankVerdict, dtype, batch, n, sums, tests, given, info, full, needless)
FL_FIELDS(Truncation, dtype, batch, n, values, solved, full, cut, given, reciprocals, rank, info)
FL_FIELDS(SolveProblem, dtype, batch, n, nrhs, triangle, b, x, upper, unit, twice, skip,
          skip_stride)
FL_FIELDS(GemmProblem, dtype, batch, rows, columns, size_k, a, b, out, factor, addend, skip, a_part,
          b_part, result, scale, failure_flag, diagonal, split_k, blocks, run_terms, skip_stride,
          bounded)
FL_FIELDS(Signs, mixed, alike)
FL_FIELDS(Squares, side)
FL_FIELDS(FactorCongruence, dtype, batch, n, middle, factor, out, cotangent, columns, scale,
          weights, solved)
FL_FIELDS(SpectralFunction, kind, power, shift, relative, rounding, low, high, points, values,
          slopes)
FL_FIELDS(VectorCongruence, dtype, batch, n, middle, eigenvalues, vectors, out, cotangent, function,
          all_terms, factors)
FL_FIELDS(Basis, rows, vectors, cotangent, inner)
FL_FIELDS(GapProblem, dtype, batch, n, values, value_cotangents, left, right, singular, rounding,
          broadening, as_torch, all_terms, out)
FL_FIELDS(LongerBasis, width, wide)
FL_FIELDS(Outside, rows, part)
FL_FIELDS(PhaseColumns, columns)
FL_FIELDS(Strided, data, strides)
FL_FIELDS(CopyProblem, dtype, dimensions, sizes, source, target, scales, failure_flag, factor,
          conjugate, restores)
FL_FIELDS(ScaleProblem, dtype, batch, rows, columns, source, target, target_rows, largest,
          by_column, skip)
FL_FIELDS(ConvertProblem, singles, doubles, count, widens, skip, each)
FL_FIELDS(Bytes, data, count)
FL_FIELDS(MirrorProblem, dtype, batch, n, out, diagonal)
FL_FIELDS(SumsProblem, dtype, batch, rows, columns, source, sums, logarithms)
FL_FIELDS(FailureProblem, dtype, batch, rows, columns, evidence, failure_flag)
FL_FIELDS(ExposureProblem, dtype, batch, rows, columns, cotangent, real_cotangent, failure_flag,
          gradient, entries)

}  // namespace fl
