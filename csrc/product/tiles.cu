// Products of any scalar type on any GPU: a block for each 64×64 tile, on tensor cores. Large
// ones in float64 take 128×128, which halves what they read from L2.
#include "product/task.cuh"
#include "product/tile_product.cuh"

namespace fl {
namespace {

template <class T, bool kRowMajorA, bool kColumnMajorB, int kTiles>
FL_KERNEL(kTiles* kTileThreads, kTiles > 1 ? 1 : kTileBlocks<T>)
product_tile_kernel(ProductProblem problem) {
  const ProductTask<T, kTiles * kTile> task(problem, blockIdx.x);
  if (!task.needed) return;
  TileProduct<T, kRowMajorA, kColumnMajorB, kTiles> product;
  product.accumulate(
      task.a(problem), task.b(problem), problem.rows - task.row, problem.columns - task.column,
      task.depth, false, [](int) {}, task.a_band(problem), task.b_band(problem));
  const Epilogue<T> epilogue(problem, task.index, task.row + product.my_row(),
                             task.column + product.my_column());
  const auto each = [&](auto visit) { product.change_each(visit); };
  epilogue.complete(each);
  epilogue.store(task.slot, each);
}

template <class T, int kTiles>
void multiply(const ProductProblem& problem, Stream stream) {
  with_layouts(problem.a, problem.b, [&](auto a, auto b) {
    constexpr bool kA = decltype(a)::value, kB = decltype(b)::value;
    launch(product_tile_kernel<T, kA, kB, kTiles>,
           {ProductTask<T, kTiles * kTile>::count(problem), kTiles * kTileThreads,
            TileProduct<T, kA, kB, kTiles>::kSharedBytes},
           stream, problem);
  });
}

}  // namespace

void product_tiles(const ProductProblem& whole, Arena arena, Stream stream) {
  in_splits(whole, arena, stream, [&](const ProductProblem& problem) {
    with_scalar(problem.dtype,
                [&](auto scalar) { multiply<decltype(scalar), 1>(problem, stream); });
  });
}

void product_wide(const ProductProblem& whole, Arena arena, Stream stream) {
  require(whole.dtype == Dtype::kFloat32 || whole.dtype == Dtype::kFloat64,
          "wide products are real");
  in_splits(whole, arena, stream, [&](const ProductProblem& problem) {
    (problem.dtype == Dtype::kFloat32 ? product_by_warpgroups : multiply<double, 2>)(problem,
                                                                                     stream);
  });
}

}  // namespace fl
