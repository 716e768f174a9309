// Products of any scalar type on any GPU: a block for each 64×64 tile, on tensor cores.
#include "product/task.cuh"
#include "product/tile_product.cuh"

namespace fl {
namespace {

template <class T, bool kRowMajorA, bool kColumnMajorB>
FL_KERNEL(kTileThreads, kTileBlocks<T>)
product_tile_kernel(ProductProblem problem) {
  const ProductTask<T, kTile> task(problem, blockIdx.x);
  if (!task.needed) return;
  TileProduct<T, kRowMajorA, kColumnMajorB> product;
  product.accumulate(
      task.a(problem), task.b(problem), problem.rows - task.row, problem.columns - task.column,
      task.depth, false, [](int) {}, task.a_band(problem), task.b_band(problem));
  const Epilogue<T> epilogue(problem, task.index, task.row + product.my_row(),
                             task.column + product.my_column());
  const auto each = [&](auto visit) { product.change_each(visit); };
  epilogue.complete(each);
  epilogue.store(task.slot, each);
}

}  // namespace

void product_tiles(const ProductProblem& whole, Arena arena, Stream stream) {
  in_splits(whole, arena, stream, [&](const ProductProblem& problem) {
    with_scalar(problem.dtype, [&](auto scalar) {
      with_layouts(problem.a, problem.b, [&](auto a, auto b) {
        using T = decltype(scalar);
        constexpr bool kA = decltype(a)::value, kB = decltype(b)::value;
        launch(product_tile_kernel<T, kA, kB>,
               {ProductTask<T, kTile>::count(problem), kTileThreads,
                TileProduct<T, kA, kB>::kSharedBytes},
               stream, problem);
      });
    });
  });
}

}  // namespace fl
