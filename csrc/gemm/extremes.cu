// Mends the rows and columns of a real product that an extreme entry has turned into NaN. Splitting
// Inf, or a float near the largest, gives NaN, and so does compensating an infinite sum.
#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "gemm/gemm.h"

namespace fl {
namespace {

constexpr int kThreads = 256;

// A row of `out`, or a column seen as a row of the transposed product.
template <class R>
struct Line {
  Matrix<R> own, other, out;
  int length;

  FL_DEVICE static Line at(const GemmProblem& problem, int64_t number) {
    const int lines = problem.rows + problem.columns, i = number % lines, j = i - problem.rows;
    const int64_t index = number / lines;
    const Matrix<R> a(problem.a, index), b(problem.b, index), c(problem.out, index);
    if (j < 0) return {a.from(i, 0), b, c.from(i, 0), problem.columns};
    return {b.from(0, j).transposed(), a.transposed(), c.from(0, j).transposed(), problem.rows};
  }
};

// Such an entry spoils its whole line, so the first of each tells.
template <class R>
FL_KERNEL(kThreads, 1)
find_spoiled_kernel(GemmProblem problem, int64_t count, unsigned* spoiled) {
  const int64_t number = global_thread_index();
  const R first = Line<R>::at(problem, number).out.load(0, 0, number < count);
  const unsigned found = ballot(!is_finite(first));
  store_global(spoiled + global_warp_index(), found, lane_index() == 0 && number < count);
}

// A warp for each 32 lines. It leaves those that hold a true NaN, or nothing extreme.
template <class R>
FL_KERNEL(kThreads, 1)
mend_kernel(GemmProblem problem, int64_t count, const unsigned* spoiled) {
  const int64_t first = global_warp_index() * kWarp;
  for (unsigned rest = first < count ? spoiled[global_warp_index()] : 0; rest; rest &= rest - 1) {
    const Line<R> line = Line<R>::at(problem, first + __ffs(rest) - 1);
    bool extreme = false, lost = false;
    for (int64_t k = 0; k < problem.size_k && !lost; k += kWarp) {
      const R x = line.own.far_right(k).load(0, lane_index(), k + lane_index() < problem.size_k);
      extreme |= fabs(x) > kLargest<R> / 2;
      lost = ballot(x != x);
    }
    if (lost || !ballot(extreme)) continue;
    for (int j = lane_index(); j < line.length; j += kWarp) {
      const Matrix<R> column = line.other.from(0, j).transposed();
      double sum = 0;
#pragma unroll 8
      for (int64_t k = 0; k < problem.size_k; ++k) {
        sum += double(line.own.far_right(k).load(0, 0)) * column.far_right(k).load(0, 0);
      }
      line.out.store(0, j, R(sum));
    }
  }
}

}  // namespace

void mend_extremes(const GemmProblem& problem, Arena arena, Stream stream) {
  const bool single = problem.dtype == Dtype::kFloat32;
  const int64_t count = problem.batch * (problem.rows + problem.columns);
  unsigned* spoiled = arena.take<unsigned>(ceil_div(count, kWarp));
  const Launch shape{ceil_div(count, kThreads), kThreads};
  launch(single ? find_spoiled_kernel<float> : find_spoiled_kernel<double>, shape, stream, problem,
         count, spoiled);
  launch(single ? mend_kernel<float> : mend_kernel<double>, shape, stream, problem, count, spoiled);
}

}  // namespace fl
