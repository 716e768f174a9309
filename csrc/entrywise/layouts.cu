// Copies between layouts. See LAPACK's lacpy.
#include "core/square.cuh"
#include "entrywise/entrywise.h"

namespace fl {
namespace {

template <class T>
FL_KERNEL(Square::kThreads, 1)
copy_tiles_kernel(TiledCopy problem) {
  const Square square(problem.rows, problem.target_columns);
  if (problem.skip && problem.skip[square.index]) return;
  const Matrix<T> source(problem.source, square.index), target(problem.target, square.index);
  square.move<T>(
      source.row_major(), target.row_major(),
      [&](int i, int j) { return source.load(i, j, i < problem.rows && j < problem.columns); },
      [&](int i, int j, T x) {
        target.store(i, j, x, i < problem.rows && j < problem.target_columns);
      });
}

}  // namespace

void copy_tiles(const TiledCopy& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(copy_tiles_kernel<T>,
           over_squares<T>(problem.batch, problem.rows, problem.target_columns), stream, problem);
  });
}

}  // namespace fl
