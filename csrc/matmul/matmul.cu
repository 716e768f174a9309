// Batched products: a block for each 64×64 tile on tensor cores, or a thread for each entry.
#include "matmul/matmul.h"

#include "core/tile_product.cuh"

namespace fl {
namespace {

// Tiles run down bands of this many tile rows, so that the blocks in flight share operands in L2.
constexpr int kBand = 16;
constexpr int kEntryThreads = 256;

template <class T, bool kRowMajorA, bool kColumnMajorB>
FL_KERNEL(kTileThreads, kTileBlocks<T>)
matmul_tile_kernel(MatmulProblem problem) {
  const int down = ceil_div(problem.rows, kTile), across = ceil_div(problem.columns, kTile);
  const int index = blockIdx.x / (down * across), tile = blockIdx.x % (down * across);
  if (problem.skip && problem.skip[index]) return;
  const int band = tile / (kBand * across) * kBand, within = tile - band * across;
  const int height = lesser(kBand, down - band);
  const int row = (band + within % height) * kTile, column = within / height * kTile;
  const int rows = problem.rows - row, columns = problem.columns - column;

  TileProduct<T, kRowMajorA, kColumnMajorB> product;
  const int first = !problem.triangular ? 0 : row < column ? problem.depth : row;
  product.accumulate(Matrix<T>(problem.a, index).from(row, first),
                     Matrix<T>(problem.b, index).from(first, column), rows, columns,
                     problem.depth - first);
  if (problem.minuend.data) {
    product.subtract(Matrix<T>(problem.minuend, index).from(row, column), rows, columns);
  }
  product.store(Matrix<T>(problem.out, index).from(row, column), rows, columns,
                problem.minuend.data ? -1 : 1);
}

template <class T>
FL_KERNEL(kEntryThreads, 1)
matmul_entry_kernel(MatmulProblem problem) {
  const int entries = problem.rows * problem.columns;
  const int64_t index = global_thread_index() / entries;
  if (index >= problem.batch) return;
  const int entry = global_thread_index() - index * entries;
  const int i = entry % problem.rows, j = entry / problem.rows;
  const Matrix<T> a(problem.a, index), b(problem.b, index);
  T sum = 0;
#pragma unroll 4
  for (int k = 0; k < problem.depth; ++k) sum = add_product(sum, a.load(i, k), b.load(k, j));
  Matrix<T>(problem.out, index).store(i, j, sum);
}

template <class T, bool kRowMajorA, bool kColumnMajorB>
void launch_tiles(const MatmulProblem& problem, Stream stream) {
  const int64_t blocks =
      problem.batch * ceil_div(problem.rows, kTile) * ceil_div(problem.columns, kTile);
  launch(matmul_tile_kernel<T, kRowMajorA, kColumnMajorB>,
         {blocks, kTileThreads, TileProduct<T, kRowMajorA, kColumnMajorB>::kSharedBytes}, stream,
         problem);
}

}  // namespace

void matmul_tiles(const MatmulProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    constexpr void (*kLaunchers[2][2])(const MatmulProblem&, Stream) = {
        {launch_tiles<T, false, false>, launch_tiles<T, false, true>},
        {launch_tiles<T, true, false>, launch_tiles<T, true, true>}};
    kLaunchers[problem.a.column_stride == 1][problem.b.row_stride == 1](problem, stream);
  });
}

void matmul_entries(const MatmulProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    const int64_t entries = problem.batch * problem.rows * problem.columns;
    launch(matmul_entry_kernel<decltype(scalar)>, {ceil_div(entries, kEntryThreads), kEntryThreads},
           stream, problem);
  });
}

}  // namespace fl
