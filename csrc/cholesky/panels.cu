// Cholesky of huge float32 matrices, by recursion over the columns.
//
// The left half is factored, subtracted from the right half, and then that is factored, so nearly
// all of the work is in deep products (product/halves.cu). The recursion ends at panels, which the
// tiled kernel factors and this file splits into float16 halves for those products.
#include "cholesky/cholesky.h"
#include "product/halves.cuh"

namespace fl {
namespace {

// A block for each tile of the panel's columns: zeros above the panel, halves below it.
FL_KERNEL(kTileThreads, 1)
split_kernel(CholeskyProblem problem, Halves halves, Columns panel) {
  const int n = problem.n, down = halves.bands * kBand / kTile,
            across = ceil_div(panel.width, kTile);
  const int index = blockIdx.x / (down * across), row = blockIdx.x % down * kTile;
  const int column = panel.first + blockIdx.x / down % across * kTile;
  const bool above = row < panel.first;
  if (!above && (row < panel.first + panel.width || panel.first + panel.width == n)) return;
  const Matrix<float> l = Matrix<float>(problem.factor, index).from(row, column);
  const int i = threadIdx.x % kTile;
  const float scale = row_scale(Matrix<float>(problem.a, index), n, row + i);
  auto& tile = *shared_memory<TileColumns<float>>();
  tile.load(l, above ? 0 : n - row, kTile);
  sync_block();
  if (above) return tile.store(l, kTile, n - column);
  store_halves(tile, scale, row, *halves.at(index, row, column));
}

void factor(const CholeskyProblem& problem, const Halves& halves, Columns columns, Arena arena,
            Tiling tiling, Stream stream) {
  if (columns.width > tiling.panel_width) {
    const Columns left{columns.first, round_up(columns.width / 2, tiling.panel_width)};
    const Columns right{left.first + left.width, columns.width - left.width};
    factor(problem, halves, left, arena, tiling, stream);
    // Until the first update, the columns to the right are still in A.
    const Matrices& minuend = left.first ? problem.factor : problem.a;
    product_halves(
        {problem.batch, problem.n, problem.a, minuend, problem.factor, halves, left, right},
        stream);
    return factor(problem, halves, right, arena, tiling, stream);
  }
  CholeskyProblem updated = problem;
  if (columns.first > 0) updated.a = problem.factor;
  cholesky_columns(updated, columns, arena, tiling, stream);
  const int64_t blocks =
      problem.batch * (halves.bands * kBand / kTile) * ceil_div(columns.width, kTile);
  launch(split_kernel, {blocks, kTileThreads, sizeof(TileColumns<float>)}, stream, problem, halves,
         columns);
}

}  // namespace

void cholesky_panels(const CholeskyProblem& problem, Arena arena, Tiling tiling, Stream stream) {
  require(problem.dtype == Dtype::kFloat32 && tiling.panel_width % (2 * kBand) == 0,
          "invalid plan for panels");
  Halves halves{nullptr, 2 * ceil_div(problem.n, 2 * kBand)};
  halves.blocks = arena.take<HalfBlock>(problem.batch * halves.per_matrix());
  factor(problem, halves, {0, problem.n}, arena, tiling, stream);
  cholesky_conclude(problem, arena, tiling, stream);
}

}  // namespace fl
