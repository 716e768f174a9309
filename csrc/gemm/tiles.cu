// Products of any scalar type on any GPU: a block for each 64×64 tile, on tensor cores.
// See BLAS's gemm. In float32 it is 3xTF32, after Ootomo and Yokota, "Recovering single precision
// accuracy from Tensor Cores while surpassing the FP32 theoretical peak performance", 2022.
#include "gemm/task.cuh"
#include "gemm/tile_gemm.cuh"

namespace fl {
namespace {

template <class T, bool kRowMajorA, bool kColumnMajorB, Sums kSums>
FL_KERNEL(kTileThreads, kTileBlocks<T>)
gemm_tile_kernel(GemmProblem problem) {
  const GemmTask<T, kTile> task(problem, blockIdx.x);
  if (!task.needed) return;
  TileGemm<T, kRowMajorA, kColumnMajorB, 1024, kSums> product;
  product.accumulate(
      task.a(problem), task.b(problem), problem.rows - task.row, problem.columns - task.column,
      task.size_k, false, [](int) {}, task.a_band(problem), task.b_band(problem));
  const Epilogue<T> epilogue(problem, task.index, task.row + product.my_row(),
                             task.column + product.my_column());
  const auto each = [&](auto visit) { product.change_each(visit); };
  epilogue.complete(each);
  epilogue.store(task.slot, each);
}

template <class T, Sums kSums>
void launch_tiles(const GemmProblem& whole, Arena arena, Stream stream) {
  with_split_k(whole, arena, stream, [&](const GemmProblem& problem) {
    with_layouts(problem.a, problem.b, [&](auto a, auto b) {
      constexpr bool kA = decltype(a)::value, kB = decltype(b)::value;
      launch(gemm_tile_kernel<T, kA, kB, kSums>,
             {GemmTask<T, kTile>::count(problem), kTileThreads, TileGemm<T, kA, kB>::kSharedBytes},
             stream, problem);
    });
  });
}

// A warp for each matrix, and an entry of each operand for each lane.
FL_KERNEL(kTileThreads, 1)
sample_signs_kernel(GemmProblem problem, Signs signs) {
  const int64_t index = global_warp_index();
  if (index >= problem.batch) return;
  const auto place = [](unsigned salt, int64_t size) {
    return (lane_index() + 1) * salt % 65536 * size >> 16;
  };
  const int64_t k = place(25033, problem.size_k);
  const float a = Matrix<float>(problem.a, index).far_right(k).load(place(40503, problem.rows), 0);
  const float b = Matrix<float>(problem.b, index)
                      .transposed()
                      .far_right(k)
                      .load(place(49471, problem.columns), 0);
  const bool mixed = (ballot(a <= 0) && ballot(a >= 0)) || (ballot(b <= 0) && ballot(b >= 0));
  store_global(signs.mixed + index, int(mixed), lane_index() == 0);
  store_global(signs.alike + index, int(!mixed), lane_index() == 0);
}

}  // namespace

void gemm_tiles(const GemmProblem& problem, Arena arena, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    launch_tiles<decltype(scalar), Sums::kTruncated>(problem, arena, stream);
  });
}

void gemm_of_like_signs(const GemmProblem& whole, Signs signs, Arena arena, Stream stream) {
  require(whole.dtype == Dtype::kFloat32, "only float32 sums are truncated");
  launch(sample_signs_kernel, {ceil_div(whole.batch * kWarp, kTileThreads), kTileThreads}, stream,
         whole, signs);
  GemmProblem problem = whole;
  problem.skip = signs.mixed;
  launch_tiles<float, Sums::kPlain>(problem, arena, stream);
}

}  // namespace fl
