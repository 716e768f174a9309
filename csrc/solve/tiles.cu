// Solves with many right-hand sides: a launch of tasks, each of which finishes a 64×64 tile of X.
// See BLAS's trsm and LAPACK's potrs.
//
// A task subtracts the products with the earlier tiles of its strip of X as those become ready, on
// tensor cores, and then substitutes in the triangle's diagonal tile.
#include "core/dataflow.cuh"
#include "core/tile_solver.cuh"
#include "gemm/task.cuh"
#include "gemm/tile_gemm.cuh"
#include "solve/solve.h"

namespace fl {
namespace {

// Tasks are drawn step by step. A strip of an inverse starts on the diagonal, so it has fewer
// steps.
struct Task {
  int index, strip, step;
  int skipped = 0;  // The tiles above the strip's first.

  FL_HOST_DEVICE static int64_t per_matrix(const SolveProblem& problem) {
    const int tiles = ceil_div(problem.n, kTile);
    return problem.b.data ? int64_t(tiles) * ceil_div(problem.nrhs, kTile) : triangle_size(tiles);
  }

  FL_DEVICE Task(const SolveProblem& problem, int across, int ticket) {
    const int batch = problem.batch;
    int strips = across;
    if (problem.b.data) {
      step = ticket / (batch * across);
      ticket -= step * batch * across;
    } else {
      strips = triangle_position(triangle_size(across) - 1 - ticket / batch).row + 1;
      step = across - strips;
      ticket -= (triangle_size(across) - triangle_size(strips)) * batch;
    }
    index = ticket / strips;
    strip = ticket % strips;
    if (!problem.b.data) skipped = strip;
  }
};

template <class T, bool kRowMajorTriangle, bool kColumnMajorX>
FL_KERNEL(kTileThreads, kTileBlocks<T>)
solve_tile_kernel(SolveProblem problem, int* counters) {
  const int n = problem.n, tiles = ceil_div(n, kTile), across = ceil_div(problem.nrhs, kTile);
  const Task task(problem, across, counters ? draw_ticket(counters) : blockIdx.x);
  const int index = task.index, step = task.step;
  if (problem.skip && problem.skip[index * problem.skip_stride]) return;
  const bool upper = problem.upper;
  const int row = (upper ? tiles - 1 - step : task.skipped + step) * kTile,
            rows = lesser(kTile, n - row);
  const int column = task.strip * kTile, columns = problem.nrhs - column;
  const Matrix<T> triangle = Matrix<T>(problem.triangle, index).from(row, 0);
  const Matrix<T> b = Matrix<T>(problem.b, index).from(row, column);
  const Matrix<T> x = Matrix<T>(problem.x, index).from(0, column);
  int* finished = counters + kTicketCounters + index * across + task.strip;

  TileGemm<T, kRowMajorTriangle, kColumnMajorX> sum;
  if (problem.b.data) {
    sum.subtract(b, rows, columns);
  } else if (step == 0) {
    sum.change_each(
        [&](int i, int j, T& x) { x = Real<T>(sum.my_row() + i == sum.my_column() + j ? -1 : 0); });
  }
  const int known = upper ? row + rows : task.skipped * kTile;
  Progress progress(finished);
  sum.accumulate(triangle.from(0, known), x.from(known, 0), rows, columns,
                 (upper ? n : row) - known, upper,
                 [&](int k) { progress.await(upper ? step - k / kTile : k / kTile + 1); });

  auto& solver = *shared_memory<TileSolver<T>>();
  sum.for_each([&](int i, int j, T entry) {
    solver.x.at[upper && i < rows ? rows - 1 - i : i][j] = i < rows ? -entry : T(0);
  });
  const Matrix<T> diagonal = triangle.from(0, row), out = x.from(row, 0);
  const Matrix<T> lower = upper ? diagonal.reversed(rows) : diagonal;
  solver.load_triangle(lower, rows, problem.unit);
  const int i = thread_index();
  const bool overflowed = i < rows && !is_finite(magnitude(solver.coefficient(i, i)));
  sync_block();
  if (const T pivot = lower.load(i, i, overflowed); magnitude(pivot) > 0 && pivot_lift(pivot) > 1) {
    // Tensor cores keep few digits of subnormal numbers, so the known terms are formed again.
    const Real<T> lift = pivot_lift(pivot);
    const int own = upper ? rows - 1 - i : i;
    for (int j = 0; j < lesser(kTile, columns); ++j) {
      T rest = (problem.b.data ? b.load(own, j) : T(row + own == column + j)) * lift;
      for (int k = known; k < (upper ? n : row); ++k) {
        rest = subtract_product(rest, triangle.load(own, k) * lift, x.load(k, j));
      }
      solver.x.at[i][j] = rest;
    }
    for (int j = 0; j < i; ++j) solver.coefficient(i, j) = solver.coefficient(i, j) * lift;
    solver.set_inverse(i, reciprocal(pivot * lift));
  }
  solver.solve(rows);
  solver.x.store((upper ? out.upside_down(rows) : out).transposed(), columns, rows);
  if (counters) signal(finished);
}

template <class T, bool kRowMajorTriangle, bool kColumnMajorX>
void launch_tiles(const SolveProblem& problem, Arena arena, Stream stream) {
  const int64_t strips = problem.batch * ceil_div(problem.nrhs, kTile);
  int* counters = take_counters(problem.n > kTile, strips, arena, stream);
  const size_t shared =
      greater(TileGemm<T, kRowMajorTriangle, kColumnMajorX>::kSharedBytes, sizeof(TileSolver<T>));
  launch(solve_tile_kernel<T, kRowMajorTriangle, kColumnMajorX>,
         {problem.batch * Task::per_matrix(problem), kTileThreads, shared}, stream, problem,
         counters);
}

}  // namespace

void solve_tiles(const SolveProblem& problem, Arena arena, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_layouts(problem.triangle, problem.x, [&](auto a, auto b) {
      launch_tiles<decltype(scalar), decltype(a)::value, decltype(b)::value>(problem, arena,
                                                                             stream);
    });
  });
  if (!problem.twice) return;
  SolveProblem second = problem;
  second.triangle = problem.triangle.adjoint();
  second.b = problem.x;
  second.upper = true;
  second.twice = false;
  solve_tiles(second, arena, stream);
}

}  // namespace fl
