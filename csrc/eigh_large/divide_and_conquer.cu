// Eigenvectors of a tridiagonal matrix by Cuppen's divide and conquer.
//
// Leaves of up to 32 rows are solved by implicit QL. Each level above takes five launches:
// deflation, the secular roots, the weights for which those roots are exact (Gu and Eisenstat,
// which keeps the vectors orthogonal however close the roots lie), the matrix U, and its product
// with the halves' eigenvectors.
#include "core/implicit_ql.cuh"
#include "eigh_large/merge.cuh"
#include "product/tile_product.cuh"

namespace fl {
namespace {

constexpr int kThreads = 64;

template <class R>
struct LeafStorage {
  R vectors[kWarp][kWarp + 1];
  TridiagonalEntry<R> snapshot[kWarp];
  R values[kWarp];
};

// A warp for each leaf.
template <class R>
FL_KERNEL(kThreads, 1)
leaf_kernel(Reduction reduction, int leaf, R* values, R* vectors) {
  const int n = reduction.n, lane = lane_index(), leaves = ceil_div(n, leaf);
  const int64_t index = global_warp_index() / leaves, pitch = reduction.pitch;
  if (index >= reduction.batch || reduction.skip[index]) return;
  const int first = global_warp_index() % leaves * leaf, size = lesser(leaf, n - first);
  const int i = first + lane;
  const R* e = reduction.coupling<R>(index);
  TridiagonalEntry<R> mine{};
  if (lane < size) mine = {reduction.diagonal<R>(index)[i], lane < size - 1 ? e[i] : 0};
  if (lane == 0 && i > 0) mine.d -= fabs(e[i - 1]);
  if (lane == size - 1 && i < n - 1) mine.d -= fabs(e[i]);

  auto& storage = shared_memory<LeafStorage<R>>()[warp_index()];
  R* row = storage.vectors[lane];
  for (int j = 0; j < size; ++j) row[j] = j == lane;
  if (!implicit_ql<kWarp>(mine, row, storage.snapshot)) reduction.status[index].unconverged = 1;
  storage.values[lane] = mine.d;
  sync_warp();
  const int rank = rank_of(storage.values, size, lane);
  if (lane < size) values[index * pitch + first + rank] = mine.d;
  for (int j = 0; j < size; ++j) {
    const int column = shuffle(rank, j);
    if (lane < size) vectors[(index * leaf + column) * pitch + i] = row[j];
  }
}

// A block for each merge.
template <class R>
FL_KERNEL(256, 1)
deflate_kernel(Level<R> level) {
  const int64_t index = blockIdx.x / level.merges();
  if (level.reduction.skip[index]) return;
  const Merge<R> merge(level, index, blockIdx.x % level.merges() * 2 * level.half);
  sort_halves(level, merge);
  sync_block();
  if (warp_index() == 0) deflate(level, merge);
}

// Calls body(merge, i) for item number `item`, where each matrix has an item per row.
template <class R, class Body>
FL_DEVICE void with_row(const Level<R>& level, int64_t item, Body body) {
  const int64_t index = item / level.reduction.n;
  if (index >= level.reduction.batch || level.reduction.skip[index]) return;
  const int row = item - index * level.reduction.n;
  const Merge<R> merge(level, index, row);
  body(merge, row - merge.first);
}

// kLanes lanes for each root.
template <class R, int kLanes>
FL_KERNEL(kThreads, 1)
secular_kernel(Level<R> level) {
  with_row(level, global_thread_index() / kLanes, [&](const Merge<R>& merge, int j) {
    const int count = level.pole_counts[merge.base];
    if (j >= count) return;
    Root<R> x;
    const R rho = 2 * fabs(merge.coupling(level));
    const bool converged = solve_secular<kLanes>(level.poles + merge.base, count, rho, j, x);
    if (threadIdx.x % kLanes) return;
    if (!converged) level.reduction.status[merge.index].unconverged = 1;
    level.roots[merge.base + j] = x;
  });
}

// kLanes lanes find row i's weight and eigenvalue i's place.
template <class R, int kLanes>
FL_KERNEL(kThreads, 1)
weight_kernel(Level<R> level) {
  with_row(level, global_thread_index() / kLanes, [&](const Merge<R>& merge, int i) {
    const int lane = threadIdx.x % kLanes;
    const Pole<R>* poles = level.poles + merge.base;
    const Root<R>* roots = level.roots + merge.base;
    const Member<R> member = level.members[merge.base + i];
    Pole<R> row{1 / kEpsilon<R>, 0};  // Beyond every root.
    if (member.chain >= 0) {
      const Pole<R> pole = poles[member.chain];
      const int count = level.pole_counts[merge.base];
      R product = 1;
#pragma unroll 4
      for (int j = lane; j < count; j += kLanes) {
        const R ratio = roots[j].distance_to(pole.d) * fast_reciprocal(pole.d - poles[j].d);
        product *= j == member.chain ? R(1) : ratio;
      }
      product = group_product(product, kLanes) * roots[member.chain].distance_to(pole.d);
      row = {pole.d, sqrt(fabs(product)) * member.z / fabs(pole.z)};
    }

    const R value = roots[i].value();
    int rank = 0;
#pragma unroll 4
    for (int j = lane; j < merge.size; j += kLanes) {
      const R other = roots[j].value();
      rank += other < value || (other == value && j < i);
    }
    rank = group_sum(rank, kLanes);
    if (lane) return;
    level.rows[merge.base + i] = row;
    level.ranks[merge.base + i] = rank;
    level.values[merge.base + rank] = value;
  });
}

// A warp for each column of U.
template <class R>
FL_KERNEL(256, 1)
vector_kernel(Level<R> level) {
  with_row(level, global_warp_index(), [&](const Merge<R>& merge, int j) {
    R* column = merge.u(level) + int64_t(level.ranks[merge.base + j]) * level.reduction.pitch;
    if (j >= level.pole_counts[merge.base]) {
      const Member<R>* members = level.members + merge.base;
      const Deflated<R> vector = level.deflated[merge.base + j];
      const Member<R> owner = members[vector.member];
      for (int i = lane_index(); i < merge.size; i += kWarp) {
        const Member<R> member = members[i];
        const bool earlier = member.chain == owner.chain && member.position < owner.position;
        column[i] = i == vector.member ? vector.own : earlier ? vector.earlier * member.z : R(0);
      }
      return;
    }
    const Root<R> x = level.roots[merge.base + j];
    const auto entry = [&](int i) {
      const Pole<R> row = level.rows[merge.base + i];
      return row.z * fast_reciprocal(x.distance_to(row.d));
    };
    R length = 0;
#pragma unroll 4
    for (int i = lane_index(); i < merge.size; i += kWarp) length += squared(entry(i));
    length = group_sum(length);
    if (!is_finite(length)) level.reduction.status[merge.index].unconverged = 1;
    const R scale = inverse_sqrt(length);
#pragma unroll 4
    for (int i = lane_index(); i < merge.size; i += kWarp) column[i] = entry(i) * scale;
  });
}

template <class R>
FL_HOST_DEVICE int tiles_per_half(const Level<R>& level) {
  return ceil_div(level.half, kTile) * ceil_div(2 * level.half, kTile);
}

// Multiplies each half's eigenvectors by its rows of U, a block for each tile.
template <class R>
FL_KERNEL(kTileThreads, kTileBlocks<R>)
merge_product_kernel(Level<R> level, Matrices merged) {
  const int n = level.reduction.n, half = level.half, halves = ceil_div(n, half);
  const int number = blockIdx.x / tiles_per_half(level), tile = blockIdx.x % tiles_per_half(level);
  const int index = number / halves, first = number % halves * half,
            depth = lesser(half, n - first);
  if (level.reduction.skip[index]) return;
  const Merge<R> merge(level, index, first);
  const int row = tile % ceil_div(half, kTile) * kTile,
            column = tile / ceil_div(half, kTile) * kTile;
  const int rows = depth - row, columns = merge.size - column, offset = first - merge.first;
  if (rows <= 0 || columns <= 0) return;

  const auto vectors = Matrix<R>::column_major(merge.halves(level), level.reduction.pitch);
  const auto u = Matrix<R>::column_major(merge.u(level), level.reduction.pitch);
  TileProduct<R, false, true> product;
  product.accumulate(vectors.from(offset + row, 0), u.from(offset, column), rows, columns, depth);
  product.store(Matrix<R>(merged, index).from(first + row, column), rows, columns);
}

template <class R>
void merge_level(const Level<R>& level, const Matrices& merged, int root_lanes, Stream stream) {
  const int64_t batch = level.reduction.batch, rows = batch * level.reduction.n;
  const int sorters = lesser(256, round_up(level.half, kWarp));
  launch(deflate_kernel<R>, {batch * level.merges(), sorters}, stream, level);
  with_size<1, kWarp>(root_lanes, [&](auto size) {
    constexpr int kLanes = decltype(size)::value;
    const Launch shape{ceil_div(rows * kLanes, kThreads), kThreads};
    launch(secular_kernel<R, kLanes>, shape, stream, level);
    launch(weight_kernel<R, kLanes>, shape, stream, level);
  });
  launch(vector_kernel<R>, {ceil_div(rows * kWarp, 256), 256}, stream, level);
  const int64_t tiles = batch * ceil_div(level.reduction.n, level.half) * tiles_per_half(level);
  launch(merge_product_kernel<R>, {tiles, kTileThreads, TileProduct<R, false, true>::kSharedBytes},
         stream, level, merged);
}

template <class R>
void solve(const Reduction& reduction, R* values, const Matrices& vectors, int root_lanes,
           Arena arena, Stream stream) {
  const int n = reduction.n;
  require(n > kWarp, "divide and conquer needs more than one leaf");
  int levels = 1;
  while (ceil_div(n, 1 << levels) > kWarp) ++levels;
  // A multiple of 4 keeps every half aligned for 16-byte copies.
  const int leaf = round_up(ceil_div(n, 1 << levels), 4), widest = leaf << (levels - 1);
  const int64_t pitch = reduction.pitch, places = reduction.batch * pitch;
  R* halves[2] = {arena.take<R>(places * widest), arena.take<R>(places * widest / 2)};
  Level<R> level{reduction,
                 leaf,
                 values,
                 nullptr,
                 arena.take<R>(places * n),
                 arena.take<Pole<R>>(places),
                 arena.take<Pole<R>>(places),
                 arena.take<Root<R>>(places),
                 arena.take<Member<R>>(places),
                 arena.take<Deflated<R>>(places),
                 arena.take<int>(places),
                 arena.take<int>(places)};

  const int64_t warps = reduction.batch * ceil_div(n, leaf);
  launch(leaf_kernel<R>,
         {ceil_div(warps * kWarp, kThreads), kThreads, kThreads / kWarp * sizeof(LeafStorage<R>)},
         stream, reduction, leaf, values, halves[(levels - 1) % 2]);
  for (int above = levels - 1; above >= 0; --above, level.half *= 2) {
    level.halves = halves[above % 2];
    const Matrices next{halves[1 - above % 2], pitch * 2 * level.half, 1, pitch, false};
    merge_level(level, above ? next : vectors, root_lanes, stream);
  }
}

}  // namespace

void divide_and_conquer(const Reduction& reduction, void* values, const Matrices& vectors,
                        int root_lanes, Arena arena, Stream stream) {
  with_scalar(reduction.dtype, [&](auto scalar) {
    solve(reduction, static_cast<Real<decltype(scalar)>*>(values), vectors, root_lanes, arena,
          stream);
  });
}

}  // namespace fl
