// Solves with many right-hand sides: a launch of tasks, each of which finishes a 64×64 tile of X.
//
// A task subtracts the products with the earlier tiles of its strip of X as those become ready, on
// tensor cores, and then substitutes in the triangle's diagonal tile.
#include "core/dataflow.cuh"
#include "core/tile_product.cuh"
#include "core/tile_solver.cuh"
#include "solve/solve.h"

namespace fl {
namespace {

template <class T, bool kRowMajorTriangle, bool kColumnMajorX>
FL_KERNEL(kTileThreads, kTileBlocks<T>)
solve_tile_kernel(SolveProblem problem, int* counters) {
  const int n = problem.n, tiles = ceil_div(n, kTile), across = ceil_div(problem.systems, kTile);
  const int ticket = draw_ticket(counters), strips = problem.batch * across;
  const int step = ticket / strips, strip = ticket % strips, index = strip / across;
  const bool upper = problem.upper;
  const int row = (upper ? tiles - 1 - step : step) * kTile, rows = lesser(kTile, n - row);
  const int column = strip % across * kTile, columns = problem.systems - column;
  const Matrix<T> triangle = Matrix<T>(problem.triangle, index).from(row, 0);
  const Matrix<T> b = Matrix<T>(problem.b, index).from(row, column);
  const Matrix<T> x = Matrix<T>(problem.x, index).from(0, column);
  int* finished = counters + kTicketCounters + strip;

  TileProduct<T, kRowMajorTriangle, kColumnMajorX> sum;
  sum.subtract(b, rows, columns);
  const int known = upper ? row + rows : 0;
  Progress progress(finished);
  sum.accumulate(triangle.from(0, known), x.from(known, 0), rows, columns, upper ? n - known : row,
                 upper, [&](int k) { progress.await(upper ? step - k / kTile : k / kTile + 1); });

  auto& solver = *shared_memory<TileSolver<T>>();
  sum.for_each([&](int i, int j, T entry) {
    solver.x.at[upper && i < rows ? rows - 1 - i : i][j] = i < rows ? -entry : T(0);
  });
  const Matrix<T> diagonal = triangle.from(0, row), out = x.from(row, 0);
  solver.load_triangle(upper ? diagonal.reversed(rows) : diagonal, rows, problem.unit);
  solver.solve(rows);
  solver.x.store((upper ? out.upside_down(rows) : out).transposed(), columns, rows);
  signal(finished);
}

template <class T, bool kRowMajorTriangle, bool kColumnMajorX>
void launch_tiles(const SolveProblem& problem, Arena arena, Stream stream) {
  const int64_t strips = problem.batch * ceil_div(problem.systems, kTile);
  int* counters = arena.take<int>(kTicketCounters + strips);
  clear_async(counters, (kTicketCounters + strips) * sizeof(int), stream);
  const size_t shared = greater(TileProduct<T, kRowMajorTriangle, kColumnMajorX>::kSharedBytes,
                                sizeof(TileSolver<T>));
  launch(solve_tile_kernel<T, kRowMajorTriangle, kColumnMajorX>,
         {strips * ceil_div(problem.n, kTile), kTileThreads, shared}, stream, problem, counters);
}

}  // namespace

void solve_tiles(const SolveProblem& problem, Arena arena, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    constexpr void (*kLaunchers[2][2])(const SolveProblem&, Arena, Stream) = {
        {launch_tiles<T, false, false>, launch_tiles<T, false, true>},
        {launch_tiles<T, true, false>, launch_tiles<T, true, true>}};
    kLaunchers[problem.triangle.column_stride == 1][problem.x.row_stride == 1](problem, arena,
                                                                               stream);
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
