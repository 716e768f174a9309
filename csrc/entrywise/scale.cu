// Copies that change a matrix's range or its precision.
// See LAPACK's lascl, lag2s and lag2d.
#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "entrywise/entrywise.h"

namespace fl {
namespace {

constexpr int kThreads = 256, kSide = 32;

// A warp's part of a batch. Where its lanes go against the layout, L1 serves the rest of each line.
struct Patch {
  int64_t index;
  int row, column;

  static Launch shape(int64_t batch, int rows, int columns) {
    return {ceil_div(batch * ceil_div(rows, kSide) * ceil_div(columns, kSide) * kWarp, kThreads),
            kThreads};
  }

  FL_DEVICE Patch(int rows, int columns) {
    const int down = ceil_div(rows, kSide), across = ceil_div(columns, kSide);
    const int64_t band = global_warp_index() / down;
    index = band / across;
    row = global_warp_index() % down * kSide;
    column = band % across * kSide;
  }
};

template <class T>
FL_KERNEL(kThreads, 2)
largest_kernel(ScaleProblem problem) {
  const Patch patch(problem.rows, problem.columns);
  if (patch.index >= problem.batch) return;
  const Matrix<T> a = Matrix<T>(problem.source, patch.index).from(patch.row, patch.column);
  const bool flip = !problem.by_column && !a.row_major();
  const int rows = problem.rows - patch.row, columns = problem.columns - patch.column;
  const int height = lesser(kSide, flip ? columns : rows), width = flip ? rows : columns,
            lane = lane_index();
  const Matrix<T> mine = (flip ? a.transposed() : a).from(0, lane);
  Real<T> largest = 0;
#pragma unroll 1
  for (int first = 0; first < height; first += 8) {
    T x[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) x[i] = mine.load(first + i, 0, first + i < height && lane < width);
#pragma unroll
    for (int i = 0; i < 8; ++i) largest = fmax(largest, magnitude(x[i]));
  }
  if (!problem.by_column) largest = group_max(largest);
  const int64_t place =
      problem.by_column ? patch.index * problem.columns + patch.column + lane : patch.index;
  if (problem.by_column ? lane < width : lane == 0)
    atomicMax(problem.largest + place, leading_bits(largest));
}

template <class T>
FL_KERNEL(kThreads, 2)
scaled_copy_kernel(ScaleProblem problem) {
  const Patch patch(problem.target_rows, problem.columns);
  if (patch.index >= problem.batch) return;
  const Matrix<T> source(problem.source, patch.index), target(problem.target, patch.index);
  const bool by_row = target.row_major();
  const int* largest = problem.largest + patch.index * (problem.by_column ? problem.columns : 1);
  const int length =
      lesser(kSide, by_row ? problem.target_rows - patch.row : problem.columns - patch.column);
  const auto row = [&](int k) { return patch.row + (by_row ? k : lane_index()); };
  const auto column = [&](int k) { return patch.column + (by_row ? lane_index() : k); };
#pragma unroll 1
  for (int first = 0; first < length; first += 8) {
    T x[8];
    int bits[8];
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const int i = row(first + k), j = column(first + k);
      x[k] = source.load(i, j, i < problem.rows && j < problem.columns);
      bits[k] = load_global(largest + problem.by_column * j, j < problem.columns);
    }
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const int i = row(first + k), j = column(first + k);
      target.store(i, j, x[k] * Scaling(from_leading_bits<Real<T>>(bits[k])).down,
                   i < problem.target_rows && j < problem.columns);
    }
  }
}

FL_KERNEL(kThreads, 4)
convert_kernel(ConvertProblem problem) {
  const int64_t first = int64_t(blockIdx.x) * 4 * kThreads + thread_index();
  double x[4];
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int64_t i = first + k * kThreads;
    x[k] = problem.widens ? load_global(problem.singles + i, i < problem.count)
                          : load_global(problem.doubles + i, i < problem.count);
  }
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int64_t i = first + k * kThreads;
    store_global(problem.doubles + i, x[k], problem.widens && i < problem.count);
    store_global(problem.singles + i, float(x[k]), !problem.widens && i < problem.count);
  }
}

}  // namespace

void scale(const ScaleProblem& problem, Stream stream) {
  const int64_t batch = problem.batch;
  clear_async(problem.largest, batch * (problem.by_column ? problem.columns : 1) * sizeof(int),
              stream);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(largest_kernel<T>, Patch::shape(batch, problem.rows, problem.columns), stream, problem);
    launch(scaled_copy_kernel<T>, Patch::shape(batch, problem.target_rows, problem.columns), stream,
           problem);
  });
}

void convert(const ConvertProblem& problem, Stream stream) {
  launch(convert_kernel, {ceil_div(problem.count, 4 * kThreads), kThreads}, stream, problem);
}

}  // namespace fl
