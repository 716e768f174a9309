// Products with a short side: a thread or part of a warp for each square of up to 32×32.
//
// A team forms the transposed square, Bᵀ Aᵀ, so that its lanes lie along the rows of a column-major
// result. The splits of a long depth interleave, so that neighbouring teams read neighbouring data.
#include "core/team.cuh"
#include "product/epilogue.cuh"

namespace fl {
namespace {

template <class T, int N>
FL_KERNEL((Team<T, N>::kThreads), (Team<T, N>::kBlocks))
product_small_kernel(ProductProblem problem, int down, int across, int steps) {
  Team<T, N> team(problem.batch * problem.splits * down * across);
  int64_t slot = team.number;
  int row = 0, column = 0, split = 0;
  if (down * across > 1) {
    slot = team.number / (down * across);
    const int square = team.number - slot * down * across;
    row = square % down * N;
    column = square / down * N;
  }
  int64_t index = slot;
  if (problem.splits > 1) {
    index = slot / problem.splits;
    split = slot - index * problem.splits;
  }
  const int rows = problem.rows - row, columns = problem.columns - column;
  const Matrix<T> a = Matrix<T>(problem.a, index).from(row, 0);
  const Matrix<T> b = Matrix<T>(problem.b, index).from(0, column).transposed();

  typename Team<T, N>::Held sum = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int64_t k = (int64_t(step) * problem.splits + split) * N;
    const int depth = greater<int64_t>(0, lesser<int64_t>(N, problem.depth - k));
    const auto left =
        team.load(b.far_right(k), columns, depth, band_of(problem.b_part, Part::kUpper, column, k));
    if (Team<T, N>::kLanes > 1) team.set_left(left);
    const auto right = team.load(a.far_right(k).transposed(), depth, rows,
                                 band_of(problem.a_part, Part::kLower, row, k).transposed());
    if (Team<T, N>::kLanes == 1) team.set_left(left);
    sum = team.times(right, depth, sum);
  }

  const bool active = team.active && !(problem.skip && problem.skip[index]);
  const Epilogue<T> epilogue(problem, index, row + team.lane(), column, active);
  const auto each = [&](auto visit) {
    team.for_each(sum, [&](int j, int i, T& entry) { visit(i - team.lane(), j, entry); });
  };
  epilogue.complete(each);
  const Matrices& out = problem.out;
  if (Team<T, N>::kLanes == 1 && down * across == 1 && Epilogue<T>::writes_above(problem) &&
      !problem.skip && !out.conjugate && out.row_stride == 1 && out.column_stride == rows &&
      out.batch_stride == rows * columns) {
    team.store_dense(static_cast<T*>(out.data), columns, rows, sum);
  } else {
    epilogue.store(slot, each);
  }
}

}  // namespace

void product_small(const ProductProblem& whole, Squares squares, Arena arena, Stream stream) {
  in_splits(whole, arena, stream, [&](const ProductProblem& problem) {
    with_team(problem.dtype, squares.side, [&](auto scalar, auto size) {
      using T = decltype(scalar);
      constexpr int N = decltype(size)::value;
      const int down = ceil_div(problem.rows, N), across = ceil_div(problem.columns, N);
      require(int64_t(down) * across <= INT32_MAX, "too many squares in one product");
      const int steps = ceil_div(problem.depth, int64_t(N) * problem.splits);
      launch(product_small_kernel<T, N>,
             Team<T, N>::shape(problem.batch * problem.splits * down * across), stream, problem,
             down, across, steps);
    });
  });
}

}  // namespace fl
