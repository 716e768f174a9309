// Products of any scalar type on any GPU: a block for each 64×64 tile, on tensor cores.
// See BLAS's gemm. In float32 it is 3xTF32, after Ootomo and Yokota, "Recovering single precision
// accuracy from Tensor Cores while surpassing the FP32 theoretical peak performance", 2022.
#include "gemm/task.cuh"
#include "gemm/tile_gemm.cuh"

namespace fl {
namespace {

template <class T, bool kRowMajorA, bool kColumnMajorB, Sums kSums, class Stored = T>
FL_DEVICE void multiply_tile(const GemmProblem& problem, unsigned number) {
  const GemmTask<T, kTile> task(problem, number);
  if (!task.needed) return;
  TileGemm<T, kRowMajorA, kColumnMajorB, kSums == Sums::kSerial ? 256 : 1024, kSums, Stored>
      product;
  product.skip_upper_quarter(problem.result != Result::kFull && task.row == task.column);
  product.accumulate(
      task.template a<Stored>(problem), task.template b<Stored>(problem), problem.rows - task.row,
      problem.columns - task.column, task.size_k, false, [](int) {}, task.a_band(problem),
      task.b_band(problem));
  const Epilogue<T> epilogue(problem, task.index, task.row + product.my_row(),
                             task.column + product.my_column());
  const auto each = [&](auto visit) { product.change_each(visit); };
  epilogue.complete(each);
  epilogue.store(task.slot, each);
}

template <class T, bool kRowMajorA, bool kColumnMajorB, Sums kSums, class Stored>
FL_KERNEL(kTileThreads, kTileBlocks<T>)
gemm_tile_kernel(GemmProblem problem) {
  multiply_tile<T, kRowMajorA, kColumnMajorB, kSums, Stored>(problem, blockIdx.x);
}

template <class T, bool kRowMajorA, bool kColumnMajorB, class Stored = T>
void launch_tiles(const GemmProblem& problem, Stream stream) {
  using Product = TileGemm<T, kRowMajorA, kColumnMajorB, 1024, Sums::kTruncated, Stored>;
  constexpr Sums kLong = sizeof(Stored) == 16 ? Sums::kSerial : Sums::kTruncated;
  launch(
      problem.run_terms ? gemm_tile_kernel<T, kRowMajorA, kColumnMajorB, kLong, Stored>
                        : gemm_tile_kernel<T, kRowMajorA, kColumnMajorB, Sums::kTruncated, Stored>,
      {GemmTask<T, kTile>::count(problem), kTileThreads, Product::kSharedBytes}, stream, problem);
}

// It mostly has nothing to do, so a block takes a run of tiles of one matrix.
template <bool kRowMajorA, bool kColumnMajorB>
FL_KERNEL(kTileThreads, kTileBlocks<float>)
plain_tile_kernel(GemmProblem problem, int tiles, int run) {
  const int blocks = ceil_div(tiles, run), index = blockIdx.x / blocks;
  if (problem.skip[index]) return;
#pragma unroll 1
  for (int tile = blockIdx.x % blocks; tile < tiles; tile += blocks)
    multiply_tile<float, kRowMajorA, kColumnMajorB, Sums::kPlain>(problem, index * tiles + tile);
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

void gemm_tiles(const GemmProblem& whole, Arena arena, Stream stream) {
  with_split_k(whole, arena, stream, [&](const GemmProblem& problem) {
    with_scalar(problem.dtype, [&](auto scalar) {
      with_layouts(problem.a, problem.b, [&](auto a, auto b) {
        launch_tiles<decltype(scalar), decltype(a)::value, decltype(b)::value>(problem, stream);
      });
    });
  });
}

void gemm_widening(const GemmProblem& whole, Arena arena, Stream stream) {
  GemmProblem wide = whole;
  wide.dtype = widened(whole.dtype);
  with_split_k(wide, arena, stream, [&](const GemmProblem& problem) {
    with_scalar(whole.dtype, [&](auto scalar) {
      with_size<0, 1>(problem.b.row_stride == 1, [&](auto layout) {
        using T = decltype(scalar);
        launch_tiles<Wide<T>, decltype(layout)::value, decltype(layout)::value, T>(problem, stream);
      });
    });
  });
}

void gemm_of_like_signs(const GemmProblem& whole, Signs signs, Arena arena, Stream stream) {
  require(whole.dtype == Dtype::kFloat32, "only float32 sums are truncated");
  launch(sample_signs_kernel, {ceil_div(whole.batch * kWarp, kTileThreads), kTileThreads}, stream,
         whole, signs);
  GemmProblem alike = whole;
  alike.skip = signs.mixed;
  with_split_k(alike, arena, stream, [&](const GemmProblem& problem) {
    const int64_t count = GemmTask<float, kTile>::count(problem);
    const int tiles = count / problem.batch,
              run = lesser<int64_t>(tiles, ceil_div(count, 8 * problem.blocks));
    with_layouts(problem.a, problem.b, [&](auto a, auto b) {
      constexpr bool kA = decltype(a)::value, kB = decltype(b)::value;
      launch(plain_tile_kernel<kA, kB>,
             {problem.batch * ceil_div(tiles, run), kTileThreads,
              TileGemm<float, kA, kB>::kSharedBytes},
             stream, problem, tiles, run);
    });
  });
}

}  // namespace fl
