// Large float32 products on Hopper, in 128×128 tiles, by warpgroup products.
//
// A float is split into two TF32 numbers on the way, so the operands need no workspace and no
// scaling. The depth passes in slabs of 32. One warpgroup supplies them: it copies both operands
// and splits B in shared memory. Two others own 64 rows of the tile each, and split their rows of A
// into registers. Those two take turns on the tensor cores, so that one adds and splits while the
// other's products run, as in Shah et al., "FlashAttention-3", 2024. While they store a tile, the
// supplier is already at the block's next one.
//
// Tensor cores truncate as they add, so they sum one slab only, the small products first.
#include "hopper.cuh"
#include "product/long_sum.cuh"
#include "product/slab.cuh"
#include "product/task.cuh"

namespace fl {
namespace {

constexpr int kSide = 2 * kTile, kThreads = 3 * kTileThreads, kAlignment = 1024;
constexpr int kDepth = Slab<float, true>::kDepth, kParkedSteps = 32;
// The copies run two slabs ahead of the split, and that up to two ahead of the products.
constexpr int kAhead = 2, kStages = 3, kStagesOfA = 4;
constexpr int kSupplierRegisters = 72, kMultiplierRegisters = 216;
static_assert(kSupplierRegisters + 2 * kMultiplierRegisters <= 3 * (65536 / kThreads / 8 * 8));

// A slab of B in the layout that warpgroup_mma reads.
struct SplitSlab {
  float high[kSide][kDepth], low[kSide][kDepth];
};

template <bool kRowMajorA, bool kColumnMajorB>
struct Rings {
  SplitSlab split[kStages];
  Slab<float, kRowMajorA> a[kStagesOfA][2];
  Slab<float, kColumnMajorB> b[kStages][2];
  Mailbox copied, filled[kStages], emptied[kStages], turns[2];
};

// An operand, as outer index by inner.
template <bool kInnerContiguous>
struct Source {
  using Target = Slab<float, kInnerContiguous>;
  Matrix<float> matrix;
  int outers, depth;
  Band band;

  FL_DEVICE void fetch(Target (&slabs)[2], int step) const {
    const int k = step * kDepth;
    const bool aligned = Target::is_aligned(matrix);
    if (aligned && outers >= kSide && k + kDepth <= depth &&
        band.from(0, k).covers(kSide, kDepth)) {
      slabs[0].fetch_whole(matrix.from(0, k));
      slabs[1].fetch_whole(matrix.from(kTile, k));
      return;
    }
#pragma unroll 1
    for (int i = 0; i < kSide; i += kTile) {
      slabs[i / kTile].fetch(matrix.from(i, k), aligned, outers - i, depth - k, band.from(i, k));
    }
  }
};

template <bool kColumnMajor>
FL_DEVICE void split_columns(const Slab<float, kColumnMajor>& slab, SplitSlab& out, int first) {
  const int column = threadIdx.x % kTile, half = threadIdx.x / kTile % 2;
  Pack<float> pieces[4];
#pragma unroll
  for (int q = 0; q < 4; ++q) pieces[q] = slab.four(column, 16 * half + 4 * q);
#pragma unroll
  for (int q = 0; q < 4; ++q) {
    Pack<float> high, low;
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      high.at[p] = leading_part(pieces[q].at[p]);
      low.at[p] = pieces[q].at[p] - high.at[p];
    }
    const int place = ((4 * half + q) ^ column % 8) * 4;
    store_pack(out.high[first + column] + place, high);
    store_pack(out.low[first + column] + place, low);
  }
}

struct SplitRows {
  Fragment<float, 4> at[kDepth / 8];

  template <bool kRowMajor>
  FL_DEVICE explicit SplitRows(const Slab<float, kRowMajor>& slab) {
    const int row = warp_index() % 4 * 16 + lane_index() / 4, k = lane_index() % 4;
#pragma unroll
    for (int e = 0; e < kDepth / 2; ++e) {
      at[e / 4].set(e % 4, slab(row + e % 2 * 8, k + e / 2 * 4));
      settle(at[e / 4].high[e % 4]);
      settle(at[e / 4].low[e % 4]);
    }
  }

  FL_DEVICE void start_products(float (&part)[64], const SplitSlab& b) {
    begin_products(part);
#pragma unroll
    for (int s = 0; s < kDepth / 8; ++s) {
      warpgroup_mma(part, at[s].low, b.high[0] + 8 * s, s > 0);
      warpgroup_mma(part, at[s].high, b.low[0] + 8 * s, true);
    }
#pragma unroll
    for (int s = 0; s < kDepth / 8; ++s) warpgroup_mma(part, at[s].high, b.high[0] + 8 * s, true);
    commit_products();
  }
};

using Task = ProductTask<float, kSide>;

// A warpgroup has L2 fetch its 64×128 of a column-major matrix, for the epilogue.
FL_DEVICE void prefetch_lines(const Matrix<float>& matrix, int rows, int columns) {
  const int j = threadIdx.x % kTileThreads;
#pragma unroll
  for (int i = 0; i < kTile; i += 32) {
    if (i < rows && j < columns) prefetch(matrix.address(i, j));
  }
}

// Calls body(task) for the block's tiles.
template <class Body>
FL_DEVICE void for_each_task(const ProductProblem& problem, int count, Body body) {
#pragma unroll 1
  for (unsigned number = blockIdx.x; number < unsigned(count); number += gridDim.x) {
    if (const Task task(problem, number); task.needed) body(task);
  }
}

// The slabs of all of the block's tiles are numbered through.
template <bool kRowMajorA, bool kColumnMajorB>
FL_DEVICE void supply(const ProductProblem& problem, int count,
                      Rings<kRowMajorA, kColumnMajorB>& rings) {
  unsigned next = 0;  // To be fetched.
  const auto split_earlier = [&] {
    if (const unsigned slab = next - kAhead, slot = slab % kStages; int(slab) >= 0) {
      await_copies<kAhead - 1>();
      rings.copied.arrive();
      rings.copied.await(slab);
      split_columns(rings.b[slot][0], rings.split[slot], 0);
      split_columns(rings.b[slot][1], rings.split[slot], kTile);
      publish_to_products();
      rings.filled[slot].arrive();
    }
    // This frees the slot of A that is filled next, and that of the next split.
    static_assert(kStagesOfA - kAhead == kStages - 1 && kAhead < kStages);
    if (const unsigned done = next - kStagesOfA; int(done) >= 0) {
      rings.emptied[done % kStages].await(done / kStages);
    }
  };
  for_each_task(problem, count, [&](const Task& task) {
    const Source<kRowMajorA> a{task.a(problem), problem.rows - task.row, task.depth,
                               task.a_band(problem)};
    const Source<kColumnMajorB> b{task.b(problem).transposed(), problem.columns - task.column,
                                  task.depth, task.b_band(problem)};
#pragma unroll 1
    for (int step = 0; step * kDepth < task.depth; ++step, ++next) {
      split_earlier();
      a.fetch(rings.a[next % kStagesOfA], step);
      b.fetch(rings.b[next % kStages], step);
      commit_copies();
    }
  });
#pragma unroll 1
  for (int i = 0; i < kAhead; ++i, ++next) {
    split_earlier();
    commit_copies();
  }
}

template <class AnyRings>
FL_DEVICE void multiply(const ProductProblem& problem, const Task& task, AnyRings& rings,
                        unsigned& slab) {
  const int group = threadIdx.x / kTileThreads;
  float sums[64] = {}, part[64] = {}, totals[64];
  const LongSums long_sums(totals);
  if (problem.addend.data) {
    const int row = task.row + group * kTile, size = lesser(kTile, problem.rows - row);
    const Matrix<float> addend = Matrix<float>(problem.addend, task.index).from(row, task.column);
    prefetch_lines(addend, size, lesser(kSide, problem.columns - task.column));
  }
#pragma unroll 1
  for (unsigned step = 0; int(step * kDepth) < task.depth; ++step, ++slab) {
    if (step > 0 && step % kParkedSteps == 0) long_sums.park(sums, step == kParkedSteps);
    rings.filled[slab % kStages].await(slab / kStages);
    SplitRows rows(rings.a[slab % kStagesOfA][group]);
    rings.turns[group].await(slab);
    rows.start_products(part, rings.split[slab % kStages]);
    rings.turns[1 - group].arrive();
    await_products(part);
    rings.emptied[slab % kStages].arrive();
#pragma unroll
    for (int e = 0; e < 64; ++e) sums[e] += part[e];
  }
  if (task.depth > kParkedSteps * kDepth) long_sums.collect(sums);

  const Epilogue<float> epilogue(problem, task.index,
                                 task.row + warp_index() * 16 + lane_index() / 4,
                                 task.column + lane_index() % 4 * 2);
  const auto each = [&](auto visit) {
#pragma unroll
    for (int e = 0; e < 64; ++e) visit(e / 2 % 2 * 8, e / 4 * 8 + e % 2, sums[e]);
  };
  epilogue.complete(each);
  epilogue.store(task.slot, each);
}

template <bool kRowMajorA, bool kColumnMajorB>
FL_KERNEL(kThreads, 1)
product_wide_kernel(ProductProblem problem, int count) {
  auto& rings = *aligned_shared_memory<Rings<kRowMajorA, kColumnMajorB>, kAlignment>();
  if (const int i = thread_index(); i < kStages) {
    rings.filled[i].open(kTileThreads);
    rings.emptied[i].open(2 * kTileThreads);
    (i < 2 ? rings.turns[i] : rings.copied).open(kTileThreads);
  }
  sync_block();
  if (thread_index() >= 2 * kTileThreads) {
    shrink_registers<kSupplierRegisters>();
    supply(problem, count, rings);
  } else {
    grow_registers<kMultiplierRegisters>();
    if (thread_index() >= kTileThreads) rings.turns[0].arrive();
    unsigned slab = 0;
    for_each_task(problem, count, [&](const Task& task) { multiply(problem, task, rings, slab); });
  }
}

}  // namespace

void product_by_warpgroups(const ProductProblem& problem, Stream stream) {
  const int64_t count = Task::count(problem);
  require(count <= INT32_MAX, "too many tiles for one launch");
  const int64_t blocks = problem.blocks ? lesser<int64_t>(count, problem.blocks) : count;
  with_layouts(problem.a, problem.b, [&](auto a, auto b) {
    constexpr bool kA = decltype(a)::value, kB = decltype(b)::value;
    launch(product_wide_kernel<kA, kB>, {blocks, kThreads, sizeof(Rings<kA, kB>) + kAlignment},
           stream, problem, int(count));
  });
}

}  // namespace fl
