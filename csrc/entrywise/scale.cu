// Copies that change a matrix's range or its precision.
// See LAPACK's lascl, lag2s and lag2d.
#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "entrywise/entrywise.h"

namespace fl {
namespace {

constexpr int kThreads = 256, kSide = 32;

FL_HOST_DEVICE bool is_row_major(const Matrices& a) { return a.column_stride < a.row_stride; }

// A warp's part of a batch: 32×32 entries.
template <class T>
struct Patch {
  static constexpr int kWarps = 4, kRun = 8;
  int64_t index;
  int row, column;

  static Launch shape(int64_t batch, int rows, int columns, bool turns) {
    return {ceil_div(batch * ceil_div(rows, kSide) * ceil_div(columns, kSide), kWarps),
            kWarps * kWarp, turns * kWarps * kSide * (kSide + 1) * sizeof(T)};
  }

  FL_DEVICE Patch(int rows, int columns) {
    const int down = ceil_div(rows, kSide), across = ceil_div(columns, kSide);
    const int64_t band = global_warp_index() / down;
    index = band / across;
    row = global_warp_index() % down * kSide;
    column = band % across * kSide;
  }

  // Calls visit(k, entry) for the first `length` entries of the lane's column, or of its row. Those
  // beyond the source are zero. Against the source's layout, they pass through shared memory.
  template <class Visit>
  FL_DEVICE void read(const ScaleProblem& problem, bool by_column, int length, Visit visit) const {
    const Matrix<T> a = Matrix<T>(problem.source, index).from(row, column);
    const bool row_major = is_row_major(problem.source), turns = row_major != by_column;
    const Matrix<T> mine = (row_major ? a : a.transposed()).from(0, lane_index());
    const int rows = problem.rows - row, columns = problem.columns - column;
    const int lines = lesser(kSide, row_major ? rows : columns);
    const bool inside = lane_index() < (row_major ? columns : rows) &&
                        !load_global(problem.skip + index, problem.skip);
    const auto tile = shared_memory<T[kSide + 1]>() + warp_index() * kSide;
#pragma unroll 2
    for (int first = 0; first < (turns ? lines : length); first += kRun) {
      T x[kRun];
#pragma unroll
      for (int k = 0; k < kRun; ++k) x[k] = mine.load(first + k, 0, first + k < lines && inside);
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        if (turns) tile[first + k][lane_index()] = x[k];
        if (!turns && first + k < length) visit(first + k, x[k]);
      }
    }
    if (!turns) return;
    sync_warp();
#pragma unroll 4
    for (int k = 0; k < length; ++k) visit(k, lane_index() < lines ? tile[lane_index()][k] : T(0));
  }
};

template <class T>
FL_KERNEL(kThreads, 2)
largest_kernel(ScaleProblem problem) {
  const Patch<T> patch(problem.rows, problem.columns);
  if (patch.index >= problem.batch) return;
  const bool by_column = problem.by_column || is_row_major(problem.source);
  const int length = by_column ? problem.rows - patch.row : problem.columns - patch.column;
  Real<T> largest = 0;
  patch.read(problem, by_column, lesser(kSide, length),
             [&](int, T x) { largest = fmax(largest, magnitude(x)); });
  if (!problem.by_column) largest = group_max(largest);
  const int j = patch.column + lane_index();
  int* place =
      problem.largest + (problem.by_column ? patch.index * problem.columns + j : patch.index);
  // Only the exponent matters, so most warps need not queue for the atomic.
  const int bits =
      is_finite(largest) && largest > 0 ? leading_bits(Scaling(largest).up) : leading_bits(largest);
  if ((problem.by_column ? j < problem.columns : lane_index() == 0) && load_relaxed(place) < bits)
    atomicMax(place, bits);
}

template <class T>
FL_KERNEL(kThreads, 2)
scaled_copy_kernel(ScaleProblem problem) {
  const Patch<T> patch(problem.target_rows, problem.columns);
  if (patch.index >= problem.batch) return;
  const Matrix<T> target = Matrix<T>(problem.target, patch.index).from(patch.row, patch.column);
  const bool by_column = is_row_major(problem.target);
  const int rows = problem.target_rows - patch.row, columns = problem.columns - patch.column;
  const int lane = lane_index(), j = patch.column + lesser(lane, columns - 1);
  const int bits =
      problem.largest[problem.by_column ? patch.index * problem.columns + j : patch.index];
  const Real<T> down = Scaling(from_leading_bits<Real<T>>(bits)).down;
  const Matrix<T> mine = (by_column ? target : target.transposed()).from(0, lane);
  patch.read(problem, by_column, lesser(kSide, by_column ? rows : columns), [&](int k, T x) {
    mine.store(k, 0, x * shuffle(down, by_column ? lane : k), lane < (by_column ? columns : rows));
  });
}

FL_KERNEL(kThreads, 4)
convert_kernel(ConvertProblem problem) {
  const int64_t first = int64_t(blockIdx.x) * 4 * kThreads + thread_index();
  double x[4];
  bool wanted[4];
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int64_t i = first + k * kThreads;
    wanted[k] = i < problem.count && !(problem.skip && problem.skip[i / problem.each]);
    x[k] = problem.widens ? load_global(problem.singles + i, wanted[k])
                          : load_global(problem.doubles + i, wanted[k]);
  }
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int64_t i = first + k * kThreads;
    store_global(problem.doubles + i, x[k], problem.widens && wanted[k]);
    store_global(problem.singles + i, float(x[k]), !problem.widens && wanted[k]);
  }
}

}  // namespace

void scale(const ScaleProblem& problem, Stream stream) {
  const int64_t batch = problem.batch;
  clear_async(problem.largest, batch * (problem.by_column ? problem.columns : 1) * sizeof(int),
              stream);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const bool row_major = is_row_major(problem.source);
    launch(largest_kernel<T>,
           Patch<T>::shape(batch, problem.rows, problem.columns, problem.by_column && !row_major),
           stream, problem);
    launch(scaled_copy_kernel<T>,
           Patch<T>::shape(batch, problem.target_rows, problem.columns,
                           row_major != is_row_major(problem.target)),
           stream, problem);
  });
}

void convert(const ConvertProblem& problem, Stream stream) {
  launch(convert_kernel, {ceil_div(problem.count, 4 * kThreads), kThreads}, stream, problem);
}

}  // namespace fl
