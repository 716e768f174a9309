// Eigenvectors of a tridiagonal matrix by divide and conquer.
// See LAPACK's stedc.
//
// Blocks solve the leaves (leaves.cu). Each level above takes a launch for each step of its merges
// (merge.cuh), and then multiplies the halves' eigenvectors by U. The last level forms only the
// wanted columns.
#include "gemm/gemm.h"
#include "gemm/tile_gemm.cuh"
#include "tridiagonal/level.cuh"

namespace fl {
namespace {

constexpr int kThreads = 64;

// A block for each merge.
template <class R>
FL_KERNEL(1024, 1)
deflate_kernel(Level<R> level) {
  const int64_t index = blockIdx.x / level.merges();
  if (level.t.skip[index]) return;
  const Merge<R> merge = level.merge(index, blockIdx.x % level.merges() * 2 * level.half);
  const Matrix<R> halves = Matrix<R>(level.halves, index).from(merge.first, 0);
  for (int i = thread_index(); i < merge.size; i += block_threads()) {
    place_entry(merge, i, [&](int row, int column) { return halves.load(row, column); });
  }
  sync_block();
  if (warp_index() == 0) deflate(merge);
}

template <class R, int kLanes>
FL_KERNEL(kThreads, 1)
secular_kernel(Level<R> level) {
  level.with_row(global_thread_index() / kLanes, [&](int64_t index, const Merge<R>& merge, int j) {
    if (!find_root<kLanes>(merge, j)) level.t.status[index].unconverged = 1;
  });
}

template <class R, int kLanes>
FL_KERNEL(kThreads, 1)
weight_kernel(Level<R> level) {
  level.with_row(global_thread_index() / kLanes,
                 [&](int64_t, const Merge<R>& merge, int i) { weigh<kLanes>(merge, i); });
}

// A warp for each column of U.
template <class R>
FL_KERNEL(256, 1)
vector_kernel(Level<R> level, Matrices all) {
  level.template with_wanted_column<kWarp>(
      [&](int64_t index, const Merge<R>& merge, int, int place, const auto& u) {
        R* column = Matrix<R>(all, index).address(merge.first, place);
#pragma unroll 4
        for (int i = lane_index(); i < merge.size; i += kWarp) column[i] = u[i] * u.scale();
      });
}

template <class R>
FL_HOST_DEVICE int tiles_per_half(const Level<R>& level) {
  return ceil_div(level.half, kTile) * ceil_div(level.wanted.width, kTile);
}

// Multiplies each half's eigenvectors by its rows of U, a block for each tile.
template <class R>
FL_KERNEL(kTileThreads, kTileBlocks<R>)
merge_gemm_kernel(Level<R> level, Matrices u, Matrices merged) {
  const int n = level.t.n, half = level.half, halves = ceil_div(n, half);
  const int number = blockIdx.x / tiles_per_half(level), tile = blockIdx.x % tiles_per_half(level);
  const int index = number / halves, first = number % halves * half;
  if (level.t.skip[index]) return;
  const int row = tile % ceil_div(half, kTile) * kTile,
            column = tile / ceil_div(half, kTile) * kTile;
  const int size_k = lesser(half, n - first), rows = size_k - row;
  const int columns = lesser(level.merge(index, first).size, level.wanted.width) - column;
  if (rows <= 0 || columns <= 0) return;

  TileGemm<R, false, true> product;
  product.accumulate(Matrix<R>(level.halves, index).from(first + row, 0),
                     Matrix<R>(u, index).from(first, column), rows, columns, size_k);
  product.store(Matrix<R>(merged, index).from(first + row, column), rows, columns);
}

// The same by a launch for each half.
template <class R>
void multiply_sm90(const Level<R>& level, const Matrices& u, const Matrices& merged, int blocks,
                   Arena arena, Stream stream) {
  const int n = level.t.n, half = level.half;
  for (int first = 0; first < n; first += half) {
    const int size_k = lesser(half, n - first);
    const int columns = lesser(level.wanted.width, n - first / (2 * half) * 2 * half);
    GemmProblem problem{sizeof(R) == 4 ? Dtype::kFloat32 : Dtype::kFloat64,
                        level.t.batch,
                        size_k,
                        columns,
                        size_k,
                        level.halves.template from<R>(first, 0),
                        u.template from<R>(first, 0),
                        merged.from<R>(first, 0)};
    problem.skip = level.t.skip;
    problem.blocks = blocks;
    problem.bounded = true;
    gemm_sm90(problem, arena, stream);
  }
}

template <class R>
Matrices take_columns(const Tridiagonal& t, int64_t count, Arena& arena) {
  return {arena.take<R>(t.batch * t.pitch * count), t.pitch * count, 1, t.pitch, false};
}

template <class R>
void merge_level(const Level<R>& level, const Matrices& merged, Merging plan, Arena arena,
                 Stream stream) {
  const int64_t batch = level.t.batch, rows = batch * level.t.n;
  const int sorters = lesser(plan.root_lanes > 1 ? 1024 : 256, round_up(2 * level.half, kWarp));
  launch(deflate_kernel<R>, {batch * level.merges(), sorters}, stream, level);
  with_size<1, kWarp>(plan.root_lanes, [&](auto size) {
    constexpr int kLanes = decltype(size)::value;
    const Launch shape{ceil_div(rows * kLanes, kThreads), kThreads};
    launch(secular_kernel<R, kLanes>, shape, stream, level);
    launch(weight_kernel<R, kLanes>, shape, stream, level);
  });
  if constexpr (kIsSingle<R>) {
    if (level.half <= plan.unstored_to) {
      return multiply_unstored(level, merged, plan.root_lanes, arena, stream);
    }
  }
  // Like the halves, with the wanted columns of each merge.
  const Matrices u = take_columns<R>(level.t, level.wanted.width, arena);
  launch(vector_kernel<R>, {ceil_div(rows * kWarp, 256), 256}, stream, level, u);
  if (plan.sm90_from && level.half >= plan.sm90_from && level.wanted.width > kTile) {
    return multiply_sm90(level, u, merged, plan.blocks, arena, stream);
  }
  const int64_t tiles = batch * ceil_div(level.t.n, level.half) * tiles_per_half(level);
  launch(merge_gemm_kernel<R>, {tiles, kTileThreads, TileGemm<R, false, true>::kSharedBytes},
         stream, level, u, merged);
}

template <class R>
void solve(const Tridiagonal& t, R* values, const Matrices& vectors, Columns wanted, Merging plan,
           Arena arena, Stream stream) {
  const int n = t.n;
  if (n <= plan.leaf) return solve_leaves(t, n, values, vectors, wanted, stream);
  int levels = 1;
  while (ceil_div(n, 1 << levels) > plan.leaf) ++levels;
  // A multiple of 4 keeps every half aligned for 16-byte copies.
  const int leaf = round_up(ceil_div(n, 1 << levels), 4), widest = leaf << (levels - 1);
  const int64_t places = t.batch * t.pitch;
  const Matrices halves[2] = {take_columns<R>(t, widest, arena),
                              take_columns<R>(t, levels > 1 ? widest / 2 : 0, arena)};
  const MergeArrays<R> arrays{values,
                              arena.take<Pole<R>>(places),
                              arena.take<Pole<R>>(places),
                              arena.take<Root<R>>(places),
                              arena.take<Member<R>>(places),
                              arena.take<Deflated<R>>(places),
                              arena.take<int>(places),
                              arena.take<int>(places)};

  solve_leaves(t, leaf, values, halves[(levels - 1) % 2], {0, leaf}, stream);
  for (int above = levels - 1, half = leaf; above >= 0; --above, half *= 2) {
    Level<R> level{t, half, arrays, halves[above % 2], wanted};
    if (above) level.wanted = {0, 2 * half};
    merge_level(level, above ? halves[1 - above % 2] : vectors, plan, arena, stream);
  }
}

}  // namespace

void divide_and_conquer(const Tridiagonal& t, void* values, const Matrices& vectors, Columns wanted,
                        Merging plan, Arena arena, Stream stream) {
  with_scalar(t.dtype, [&](auto scalar) {
    solve(t, static_cast<Real<decltype(scalar)>*>(values), vectors, wanted, plan, arena, stream);
  });
}

}  // namespace fl
