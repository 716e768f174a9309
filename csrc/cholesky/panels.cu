// The kernels of a huge float32 Cholesky, whose trailing updates are float16 products.
//
// Rows and columns are first scaled by powers of two, so that every row of the factor has a length
// near 2¹⁴. Each finished panel is split into a high and a low float16 half and scaled back. The
// halves lie side by side as [high low high high], so that one product of the last three with the
// first three adds the small terms first. Tensor cores truncate as they add; since the first
// columns of a factor are its largest, they come last too.
#include "cholesky/cholesky.h"
#include "core/tile.cuh"

namespace fl {
namespace {

FL_DEVICE int row_exponent(const Matrix<float>& a, int i) {
  const int exponent = __float_as_uint(a.load(i, i)) >> 23 & 0xff;
  return 14 - (exponent - 125) / 2;
}

FL_DEVICE float power_of_two(int exponent) { return __uint_as_float((exponent + 127) << 23); }

// A block's tile, of `across` tiles in each row of the matrix.
struct Place {
  int index, row, column;

  FL_DEVICE Place(int n, int across)
      : index(blockIdx.x / (ceil_div(n, kTile) * across)),
        row(blockIdx.x % ceil_div(n, kTile) * kTile),
        column(blockIdx.x / ceil_div(n, kTile) % across * kTile) {}
};

struct Storage {
  TileColumns<float> tile;
  float scales[2][kTile];
};

FL_KERNEL(kTileThreads, 1)
equilibrate_kernel(CholeskyProblem problem) {
  const int n = problem.n, i = threadIdx.x % kTile, half = threadIdx.x / kTile;
  const auto [index, row, column] = Place(n, ceil_div(n, kTile));
  if (row < column) return;
  const Matrix<float> a(problem.a, index);
  auto& storage = *shared_memory<Storage>();
  const int exponent = row_exponent(a, lesser((half ? column : row) + i, n - 1));
  const int rows = n - row, slack = row - column;
  read_tile(
      a.from(row, column), [&](int r, int c) { return r < rows && c <= r + slack; },
      [&](int r, int c, float entry) { storage.tile.at[c][r] = entry; });
  storage.scales[half][i] = power_of_two(exponent);
  sync_block();
  const float scale = storage.scales[0][i];
#pragma unroll 8
  for (int j = half; j < kTile; j += 2) {
    storage.tile.at[j][i] = storage.tile.at[j][i] * scale * storage.scales[1][j];
  }
  sync_block();
  storage.tile.store(Matrix<float>(problem.factor, index).from(row, column), rows, n - column);
}

// Also clears the panel's columns above it, where the updates leave sums that nothing reads.
FL_KERNEL(kTileThreads, 1)
split_kernel(CholeskyProblem problem, Columns columns, Matrices halves) {
  const int n = problem.n, width = columns.width, i = threadIdx.x % kTile;
  const auto [index, row, column] = Place(n, ceil_div(width, kTile));
  const Matrix<float> l = Matrix<float>(problem.factor, index).from(row, columns.first + column);
  auto& tile = shared_memory<Storage>()->tile;
  const int exponent = row_exponent(Matrix<float>(problem.a, index), lesser(row + i, n - 1));
  tile.load(l, row < columns.first ? 0 : n - row, width - column);
  sync_block();

  const bool updates = row >= columns.first + width && row + i < n;
  Half* mine = static_cast<Half*>(halves.data) + index * halves.batch_stride + row + i;
  const int64_t part = width * halves.column_stride;
#pragma unroll 8
  for (int j = threadIdx.x / kTile; j < kTile; j += 2) {
    const float x = tile.at[j][i];
    tile.at[j][i] = x * power_of_two(-exponent);
    if (!updates) continue;
    Half* entry = mine + (width - 1 - column - j) * halves.column_stride;
    entry[0] = entry[2 * part] = entry[3 * part] = Half(x);
    entry[part] = Half(x - float(Half(x)));
  }
  sync_block();
  tile.store(l, n - row, width - column);
}

}  // namespace

void cholesky_equilibrate(const CholeskyProblem& problem, Stream stream) {
  require(problem.dtype == Dtype::kFloat32, "split panels are for float32");
  const int64_t tiles = ceil_div(problem.n, kTile);
  launch(equilibrate_kernel, {problem.batch * tiles * tiles, kTileThreads, sizeof(Storage)}, stream,
         problem);
}

void cholesky_panel(const CholeskyProblem& problem, Columns columns, const Matrices& halves,
                    Arena arena, Stream stream) {
  CholeskyProblem in_place = problem;
  in_place.a = problem.factor;
  cholesky_columns(in_place, columns, arena, stream);
  const int64_t blocks =
      problem.batch * ceil_div(problem.n, kTile) * ceil_div(columns.width, kTile);
  launch(split_kernel, {blocks, kTileThreads, sizeof(Storage)}, stream, problem, columns, halves);
}

}  // namespace fl
