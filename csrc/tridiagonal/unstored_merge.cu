// The product of a float32 merge, in which each warp forms its entries of U as it needs them.
// See LAPACK's laed3.
//
// Both factors have orthonormal columns, so they split into fp16 parts without any scaling. A
// block makes 64 rows of 128 columns. Its warps share the rows, which pass through shared memory.
#include "gemm/fp16_chunk.cuh"
#include "tridiagonal/level.cuh"

namespace fl {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kWarp;
constexpr int kRows = kWarps * kBlock, kColumns = kWarps * kChunkColumns, kTileK = kChunkColumns;
constexpr float kFar = 1 / kEpsilon<float>;  // Beyond every pole and root.

// A column of U is the sum of these two parts, one of which is zero. Both include kBlockScale.
struct alignas(16) SecularPart {
  Root<float> root;
  float scale;
  int place;  // Among the wanted columns.
};

struct alignas(16) DeflatedPart {
  float own, earlier;
  int position, chain;
};

struct Recipe {
  SecularPart secular;
  DeflatedPart deflated;
};

// The recipes of a whole merge keep the order of its roots, so that few warps meet deflated ones.
template <int kLanes>
FL_KERNEL(64, 1)
recipe_kernel(Level<float> level, Recipe* recipes) {
  level.with_wanted_column<kLanes>(
      [&](int64_t index, const Merge<float>& merge, int j, int place, const auto& u) {
        Recipe recipe{{merge.roots[j], u.scale() * kBlockScale, place}, {0, 0, -1, -1}};
        if (j >= *merge.pole_count) {
          const Deflated<float> found = merge.deflated[j];
          const Member<float>* owner = merge.members + found.member;
          recipe.secular = {{-kFar, 0}, 0, place};
          recipe.deflated = {found.own * kBlockScale, found.earlier * kBlockScale, owner->position,
                             owner->chain};
        }
        const int slot = level.wanted.width >= merge.size ? j : place;
        if (threadIdx.x % kLanes == 0) recipes[index * level.t.pitch + merge.first + slot] = recipe;
      });
}

struct Stage {
  StoredChunk vectors[kWarps];
  Pole<float> rows[kTileK];
  Member<float> members[kTileK];
};

struct Storage {
  Stage stages[2];
  DeflatedPart deflated[kColumns];
  int places[kColumns];
};

// A warp's 32 columns of U.
class ColumnsOfU {
 public:
  // From column `first` of `width` on. Ends with a barrier of the warp.
  FL_DEVICE ColumnsOfU(const Recipe* all, int first, int width) {
    const Recipe* recipes = all + first;
    const int count = width - first;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const int j = FloatChunk::column(c);
      secular_[c] = load_global(&recipes[j].secular, j < count);
      if (j >= count) secular_[c] = {{-kFar, 0}, 0, -1};
    }
    const int j = lane_index();
    const DeflatedPart mine = deflated_[j] = load_global(&recipes[j].deflated, j < count);
    // Roots that did not converge may share a place, and so leave a recipe unwritten.
    places_[j] = j < count ? lesser(recipes[j].secular.place, width - 1) : -1;
    has_deflated_ = ballot(j < count && mine.position >= 0);
    sync_warp();
  }

  FL_DEVICE int place(int c) const { return places_[FloatChunk::column(c)]; }

  // The blocks of Uᵀ for the stage's rows.
  FL_DEVICE void form(const Stage& stage, SplitBlock (&u)[2][2]) const {
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      FloatChunk entries;
      const auto each = [&](auto visit) {
#pragma unroll
        for (int e = 0; e < 16; ++e) {
          const int p = e / 4, c = e % 4;
          visit(k * kBlock + lane_index() % 4 * 2 + p / 2 * 8 + p % 2, c, entries.at(p, c));
        }
      };
      each([&](int i, int c, float& x) {
        const Pole<float> row = stage.rows[i];
        x = row.z * fast_reciprocal(secular_[c].root.distance_to(row.d)) * secular_[c].scale;
      });
      if (has_deflated_) {
        each([&](int i, int c, float& x) {
          const Member<float> member = stage.members[i];
          const DeflatedPart part = deflated_[FloatChunk::column(c)];
          if (member.chain == part.chain && member.position <= part.position) {
            x = member.position == part.position ? part.own : part.earlier * member.z;
          }
        });
      }
      u[0][k] = SplitBlock::of(entries.blocks[0]);
      u[1][k] = SplitBlock::of(entries.blocks[1]);
    }
  }

 private:
  SecularPart secular_[4];
  DeflatedPart* const deflated_ = shared_memory<Storage>()->deflated + warp_index() * kChunkColumns;
  int* const places_ = shared_memory<Storage>()->places + warp_index() * kChunkColumns;
  bool has_deflated_;
};

// Starts to copy the records of a row of U.
FL_DEVICE void fetch_row(const Merge<float>& merge, int i, Stage& stage, int slot) {
  copy_async<sizeof(Pole<float>)>(stage.rows + slot, merge.rows + i);
  copy_async<4>(&stage.members[slot].z, &merge.members[i].z);
  copy_async<4>(&stage.members[slot].chain, &merge.members[i].chain);
  copy_async<4>(&stage.members[slot].position, &merge.members[i].position);
  commit_copies();
}

template <bool kPacked>
FL_KERNEL(kThreads, 3)
unstored_merge_kernel(Level<float> level, const Recipe* recipes, Matrices merged) {
  const unsigned n = level.t.n, half = level.half, halves = ceil_div(n, half);
  const unsigned down = ceil_div(level.half, kRows),
                 across = ceil_div(level.wanted.width, kColumns);
  const unsigned number = blockIdx.x / (down * across), tile = blockIdx.x % (down * across);
  const int index = number / halves, first = number % halves * half;
  const Merge<float> merge = level.merge(index, first);
  const int row = tile / across * kRows, size_k = lesser(half, n - first), rows = size_k - row;
  const int width = lesser(merge.size, level.wanted.width), left = tile % across * kColumns;
  if (rows <= 0 || left >= width || level.t.skip[index]) return;

  const int warp = uniform(warp_index()), column = left + warp * kChunkColumns;
  const Matrix<float> mine =
      Matrix<float>(level.halves, index).from(first + row + warp * kBlock, 0);
  const auto stage_at = [](unsigned k) -> Stage& {
    return shared_memory<Storage>()->stages[k / kTileK % 2];
  };
  ChunkLoad<kPacked> next;
  const auto start = [&](int k) {
    next.start(mine.from(0, k), rows - warp * kBlock, size_k - k);
    // Beyond K, a row of U need only be finite.
    const int i = first - merge.first + lesser(k + lane_index(), size_k - 1);
    if (warp == 0 && k < size_k) fetch_row(merge, i, stage_at(k), lane_index());
  };
  start(0);
  const ColumnsOfU u(recipes + int64_t(index) * level.t.pitch + merge.first, column, width);
  FloatChunk sums[kWarps] = {};
#pragma unroll 1
  for (int k = 0; k < size_k; k += kTileK) {
    Stage& stage = stage_at(k);
    const FloatChunk entries = next.scaled();
#pragma unroll
    for (int b = 0; b < 2; ++b)
      SplitBlock::of(entries.blocks[b]).store(stage.vectors[warp].blocks[b]);
    await_copies<0>();
    sync_block();
    start(k + kTileK);
    if (column >= width) continue;
    SplitBlock blocks[2][2];
    u.form(stage, blocks);
#pragma unroll
    for (int s = 0; s < kWarps; ++s) {
      if (s * kBlock < rows) sums[s].add_product(stage.vectors[s], blocks);
    }
  }
  const Matrix<float> out = Matrix<float>(merged, index).from(first + row, 0);
#pragma unroll
  for (int s = 0; s < kWarps; ++s) {
    sums[s].multiply_by(1 / kBlockScale);
    sums[s].store(out.from(s * kBlock, 0), rows - s * kBlock, [&](int c) { return u.place(c); });
  }
}

}  // namespace

void multiply_unstored(const Level<float>& level, const Matrices& merged, int lanes, Arena arena,
                       Stream stream) {
  const Tridiagonal& t = level.t;
  Recipe* recipes = arena.take<Recipe>(t.batch * t.pitch);
  launch(lanes > 1 ? recipe_kernel<kWarp> : recipe_kernel<1>,
         {ceil_div(t.batch * t.n * lanes, 64), 64}, stream, level, recipes);
  const int tiles = ceil_div(level.half, kRows) * ceil_div(level.wanted.width, kColumns);
  launch(has_packed_runs(level.halves, t.n) ? unstored_merge_kernel<true>
                                            : unstored_merge_kernel<false>,
         {t.batch * ceil_div(t.n, level.half) * tiles, kThreads, sizeof(Storage)}, stream, level,
         recipes, merged);
}

}  // namespace fl
