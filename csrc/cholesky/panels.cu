// Cholesky of huge matrices, by recursion over the columns.
// See LAPACK's potrf2.
//
// The left half is factored, subtracted from the right half, and then that is factored, so nearly
// all of the work is in deep products. The recursion ends at panels, which the tiled kernel
// factors. In float32 it also leaves the split fp16 for those products (gemm/split_fp16.cu).
#include "cholesky/cholesky.h"
#include "gemm/gemm.h"
#include "gemm/split_fp16.cuh"

namespace fl {
namespace {

// Zeros above the panels. A block for each stored column, or row.
template <class T>
FL_KERNEL(kTileThreads, 1)
clear_above_kernel(CholeskyProblem problem, int width) {
  const int n = problem.n, line = blockIdx.x % n, first = line / width * width;
  const Matrix<T> l(problem.factor, blockIdx.x / n);
  T* entries = l.data + int64_t(line) * n;
  const int end = l.row_major() ? n : first;
#pragma unroll 8
  for (int i = (l.row_major() ? first + width : 0) + thread_index(); i < end; i += kTileThreads)
    entries[i] = 0;
}

void subtract(const CholeskyProblem& problem, const SplitFp16& split_fp16, Columns left,
              Columns right, Arena arena, Stream stream) {
  // Until the first update, the columns to the right are still in A.
  const Matrices& minuend = left.first ? problem.factor : problem.a;
  if (problem.dtype == Dtype::kFloat32) {
    return gemm_split_fp16({problem.batch, minuend, problem.factor, split_fp16, left, right},
                           stream);
  }
  const auto from = [&](const Matrices& x, int column) {
    return problem.dtype == Dtype::kFloat64 ? x.from<double>(right.first, column)
                                            : x.from<Complex<double>>(right.first, column);
  };
  const Matrices known = from(problem.factor, left.first);
  GemmProblem update{problem.dtype,
                     problem.batch,
                     problem.n - right.first,
                     right.width,
                     left.width,
                     known,
                     known.adjoint(),
                     from(problem.factor, right.first),
                     -1,
                     from(minuend, right.first)};
  update.result = Result::kLowerOnly;
  update.run_terms = 256;
  update.skip = problem.skip;
  gemm_sm90(update, arena, stream);
}

void factor(const CholeskyProblem& problem, const SplitFp16& split_fp16, Columns columns,
            Arena arena, Tiling tiling, Stream stream) {
  if (columns.width > tiling.panel_width) {
    const Columns left{columns.first, round_up(columns.width / 2, tiling.panel_width)};
    const Columns right{left.first + left.width, columns.width - left.width};
    factor(problem, split_fp16, left, arena, tiling, stream);
    subtract(problem, split_fp16, left, right, arena, stream);
    return factor(problem, split_fp16, right, arena, tiling, stream);
  }
  CholeskyProblem updated = problem;
  if (columns.first > 0) updated.a = problem.factor;
  const bool last = columns.first + columns.width == problem.n;
  cholesky_columns(updated, split_fp16, columns, arena, tiling, stream,
                   last ? &problem.a : nullptr);
}

}  // namespace

void cholesky_panels(const CholeskyProblem& problem, Arena arena, Tiling tiling, Stream stream) {
  const bool single = problem.dtype == Dtype::kFloat32;
  require(problem.dtype != Dtype::kComplex64 && tiling.panel_width % (2 * kBand) == 0,
          "invalid plan for panels");
  const SplitFp16 split_fp16 = single ? SplitFp16::take(problem.a, problem.batch, problem.n,
                                                        tiling.with_lo_lo, arena, stream)
                                      : SplitFp16{};
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(clear_above_kernel<decltype(scalar)>, {problem.batch * problem.n, kTileThreads}, stream,
           problem, tiling.panel_width);
  });
  factor(problem, split_fp16, {0, problem.n}, arena, tiling, stream);
}

}  // namespace fl
