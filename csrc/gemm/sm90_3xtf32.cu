// sm90 GEMMs (sm90.cuh) in float32, by 3xTF32 on wgmma.
//
// A float is split into two TF32 numbers on the way, so the operands need no workspace and no
// scaling. K passes in slabs of 32. The supplier splits B in shared memory, and the others
// split their rows of A into registers. Those two take turns on the tensor cores, so that one adds
// and splits while the other's products run, as in Shah et al., "FlashAttention-3", 2024.
//
// Tensor cores truncate as they add, so they sum one slab only, the small products first.
#include "gemm/sm90.cuh"

namespace fl {
namespace {

constexpr int kAlignment = 1024;
constexpr int kTileK = Slab<float, true>::kTileK, kParkedSteps = 32;
// The copies run two slabs ahead of the split, and that up to two ahead of the products.
constexpr int kAhead = 2, kStages = 3, kStagesOfA = 4;
constexpr int kSupplierRegisters = 72, kMultiplierRegisters = 216;
static_assert(kSupplierRegisters + 2 * kMultiplierRegisters <= 3 * (65536 / kSm90Threads / 8 * 8));

// A slab of B in the layout that warpgroup_mma reads.
struct SplitSlab {
  float high[kSm90Side][kTileK], low[kSm90Side][kTileK];
};

template <bool kRowMajorA, bool kColumnMajorB>
struct Rings {
  SplitSlab split[kStages];
  Slab<float, kRowMajorA> a[kStagesOfA][2];
  Slab<float, kColumnMajorB> b[kStages][2];
  Mailbox copied, filled[kStages], emptied[kStages], turns[2];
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
  Fragment<float, 4> at[kTileK / 8];

  template <bool kRowMajor>
  FL_DEVICE explicit SplitRows(const Slab<float, kRowMajor>& slab) {
    const int row = warp_index() % 4 * 16 + lane_index() / 4, k = lane_index() % 4;
#pragma unroll
    for (int e = 0; e < kTileK / 2; ++e) {
      at[e / 4].set(e % 4, slab(row + e % 2 * 8, k + e / 2 * 4));
      settle(at[e / 4].high[e % 4]);
      settle(at[e / 4].low[e % 4]);
    }
  }

  FL_DEVICE void start_products(float (&part)[64], const SplitSlab& b) {
    begin_products(part);
#pragma unroll
    for (int s = 0; s < kTileK / 8; ++s) {
      warpgroup_mma(part, at[s].low, b.high[0] + 8 * s, s > 0);
      warpgroup_mma(part, at[s].high, b.low[0] + 8 * s, true);
    }
#pragma unroll
    for (int s = 0; s < kTileK / 8; ++s) warpgroup_mma(part, at[s].high, b.high[0] + 8 * s, true);
    commit_products();
  }
};

using Task = Sm90Task<float>;

// The slabs of all of the block's tiles are numbered through.
template <bool kRowMajorA, bool kColumnMajorB>
FL_DEVICE void supply(const GemmProblem& problem, int count,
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
  for_each_slab<float, kRowMajorA, kColumnMajorB>(problem, count,
                                                  [&](const auto& a, const auto& b, int step) {
                                                    split_earlier();
                                                    a.fetch(rings.a[next % kStagesOfA], step);
                                                    b.fetch(rings.b[next % kStages], step);
                                                    commit_copies();
                                                    ++next;
                                                  });
#pragma unroll 1
  for (int i = 0; i < kAhead; ++i, ++next) {
    split_earlier();
    commit_copies();
  }
}

template <class AnyRings>
FL_DEVICE void multiply(const GemmProblem& problem, const Task& task, AnyRings& rings,
                        unsigned& slab) {
  const int group = threadIdx.x / kTileThreads;
  float sums[64] = {}, part[64] = {}, totals[64];
  const LongSums long_sums(totals);
  prefetch_addend(problem, task);
#pragma unroll 1
  for (unsigned step = 0; int(step * kTileK) < task.size_k; ++step, ++slab) {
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
  if (task.size_k > kParkedSteps * kTileK) long_sums.collect(sums);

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
FL_KERNEL(kSm90Threads, 1)
gemm_sm90_3xtf32_kernel(GemmProblem problem, int count) {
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
    for_each_task<float>(problem, count,
                         [&](const Task& task) { multiply(problem, task, rings, slab); });
  }
}

}  // namespace

void gemm_sm90_3xtf32(const GemmProblem& problem, Stream stream) {
  with_layouts(problem.a, problem.b, [&](auto a, auto b) {
    constexpr bool kA = decltype(a)::value, kB = decltype(b)::value;
    launch_sm90<float>(gemm_sm90_3xtf32_kernel<kA, kB>, sizeof(Rings<kA, kB>) + kAlignment, problem,
                       stream);
  });
}

}  // namespace fl
