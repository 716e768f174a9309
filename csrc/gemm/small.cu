// Products with a short side: a thread or part of a warp for each square of up to 32×32.
// See BLAS's gemm.
//
// A group forms the transposed square, Bᵀ Aᵀ, so that its lanes lie along the rows of a
// column-major result. The parts of split-K interleave, so that neighbouring groups read
// neighbouring data.
#include "core/lane_group.cuh"
#include "gemm/epilogue.cuh"

namespace fl {
namespace {

template <class T, int N>
FL_KERNEL((LaneGroup<T, N>::kThreads), (LaneGroup<T, N>::kBlocks))
gemm_small_kernel(GemmProblem problem, int down, int across, int steps) {
  LaneGroup<T, N> group(problem.batch * problem.split_k * down * across);
  int64_t slot = group.number;
  int row = 0, column = 0, split = 0;
  if (down * across > 1) {
    slot = group.number / (down * across);
    const int square = group.number - slot * down * across;
    row = square % down * N;
    column = square / down * N;
  }
  int64_t index = slot;
  if (problem.split_k > 1) {
    index = slot / problem.split_k;
    split = slot - index * problem.split_k;
  }
  const bool active = group.active && !problem.skips(index);
  if (problem.skip && !ballot(active)) return;
  const int rows = problem.rows - row, columns = problem.columns - column;
  const Matrix<T> a = Matrix<T>(problem.a, index).from(row, 0);
  const Matrix<T> b = Matrix<T>(problem.b, index).from(0, column).transposed();

  typename LaneGroup<T, N>::RegisterTile sum = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int64_t k = (int64_t(step) * problem.split_k + split) * N;
    const int size_k = greater<int64_t>(0, lesser<int64_t>(N, problem.size_k - k));
    const auto left = group.load(b.far_right(k), columns, size_k,
                                 band_of(problem.b_part, Part::kUpper, column, k));
    if (LaneGroup<T, N>::kLanes > 1) group.set_left(left);
    const auto right = group.load(a.far_right(k).transposed(), size_k, rows,
                                  band_of(problem.a_part, Part::kLower, row, k).transposed());
    if (LaneGroup<T, N>::kLanes == 1) group.set_left(left);
    sum = group.times(right, size_k, sum);
  }

  const Epilogue<T> epilogue(problem, index, row + group.lane(), column, active);
  const auto each = [&](auto visit) {
    group.for_each(sum, [&](int j, int i, T& entry) { visit(i - group.lane(), j, entry); });
  };
  epilogue.complete(each);
  const Matrices& out = problem.out;
  if (LaneGroup<T, N>::kLanes == 1 && down * across == 1 && Epilogue<T>::writes_above(problem) &&
      !problem.skip && !out.conjugate && out.row_stride == 1 && out.column_stride == rows &&
      out.batch_stride == rows * columns) {
    group.store_dense(static_cast<T*>(out.data), columns, rows, sum);
  } else {
    epilogue.store(slot, each);
  }
}

}  // namespace

void gemm_small(const GemmProblem& whole, Squares squares, Arena arena, Stream stream) {
  with_split_k(whole, arena, stream, [&](const GemmProblem& problem) {
    with_lane_group(problem.dtype, squares.side, [&](auto scalar, auto size) {
      using T = decltype(scalar);
      constexpr int N = decltype(size)::value;
      const int down = ceil_div(problem.rows, N), across = ceil_div(problem.columns, N);
      require(int64_t(down) * across <= INT32_MAX, "too many squares in one product");
      const int steps = ceil_div(problem.size_k, int64_t(N) * problem.split_k);
      launch(gemm_small_kernel<T, N>,
             LaneGroup<T, N>::shape(problem.batch * problem.split_k * down * across), stream,
             problem, down, across, steps);
    });
  });
}

}  // namespace fl
