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
constexpr int kSupplierRegisters = 72, kMultiplierRegisters = 216;
static_assert(kSupplierRegisters + 2 * kMultiplierRegisters <= 3 * (65536 / kSm90Threads / 8 * 8));

// A slab of B in the layout that warpgroup_mma reads.
template <int kAcross>
struct SplitSlab {
  float high[kAcross * kTile][kTileK], low[kAcross * kTile][kTileK];
};

template <bool kRowMajorA, bool kColumnMajorB, int kAcross>
struct Rings {
  // The copies run so many slabs ahead of the split, and that up to as many ahead of the products.
  static constexpr int kAhead = kAcross == 1 ? 3 : 2, kStages = kAhead + 1, kStagesOfA = 2 * kAhead;
  SplitSlab<kAcross> split[kStages];
  Slab<float, kRowMajorA> a[kStagesOfA][2];
  Slab<float, kColumnMajorB> b[kStages][kAcross];
  Mailbox copied, filled[kStages], emptied[kStages], turns[2];
};

template <bool kColumnMajor, int kAcross>
FL_DEVICE void split_columns(const Slab<float, kColumnMajor>& slab, SplitSlab<kAcross>& out,
                             int first) {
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

// A lane's two rows are neighbours, so that they can be stored together. The upper half of a warp
// has them in reverse, against bank conflicts.
FL_DEVICE int first_own_row() { return warp_index() % 4 * 16 + lane_index() / 4 * 2; }
FL_DEVICE bool has_reversed_rows() { return lane_index() >= kWarp / 2; }

struct SplitRows {
  Fragment<float, 4> at[kTileK / 8];

  template <bool kRowMajor>
  FL_DEVICE explicit SplitRows(const Slab<float, kRowMajor>& slab) {
    const int row = first_own_row() + has_reversed_rows(), k = lane_index() % 4;
#pragma unroll
    for (int e = 0; e < kTileK / 2; ++e) {
      at[e / 4].set(e % 4, slab(row ^ e % 2, k + e / 2 * 4));
      settle(at[e / 4].high[e % 4]);
      settle(at[e / 4].low[e % 4]);
    }
  }

  template <int kAcross>
  FL_DEVICE void start_products(float (&part)[32 * kAcross], const SplitSlab<kAcross>& b) {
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
template <bool kRowMajorA, bool kColumnMajorB, int kAcross>
FL_DEVICE void supply(const GemmProblem& problem, int count,
                      Rings<kRowMajorA, kColumnMajorB, kAcross>& rings) {
  using Own = Rings<kRowMajorA, kColumnMajorB, kAcross>;
  constexpr int kAhead = Own::kAhead, kStages = Own::kStages, kStagesOfA = Own::kStagesOfA;
  unsigned next = 0;  // To be fetched.
  const auto split_earlier = [&] {
    if (const unsigned slab = next - kAhead, slot = slab % kStages; int(slab) >= 0) {
      await_copies<kAhead - 1>();
      rings.copied.arrive();
      rings.copied.await(slab);
#pragma unroll
      for (int i = 0; i < kAcross; ++i)
        split_columns(rings.b[slot][i], rings.split[slot], i * kTile);
      publish_to_products();
      rings.filled[slot].arrive();
    }
    // This frees the slot of A that is filled next, and that of the next split.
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

template <int kAcross, class AnyRings>
FL_DEVICE void multiply(const GemmProblem& problem, const Task& task, AnyRings& rings,
                        unsigned& slab) {
  constexpr int kStages = AnyRings::kStages, kCount = 32 * kAcross;
  const int group = threadIdx.x / kTileThreads;
  float sums[kCount] = {}, part[kCount] = {}, totals[kCount];
  const LongSums long_sums(totals);
  prefetch_addend(problem, task);
#pragma unroll 1
  for (unsigned step = 0; int(step * kTileK) < task.size_k; ++step, ++slab) {
    if (step > 0 && step % kParkedSteps == 0) long_sums.park(sums, step == kParkedSteps);
    rings.filled[slab % kStages].await(slab / kStages);
    SplitRows rows(rings.a[slab % AnyRings::kStagesOfA][group]);
    rings.turns[group].await(slab);
    rows.start_products(part, rings.split[slab % kStages]);
    rings.turns[1 - group].arrive();
    await_products(part);
    rings.emptied[slab % kStages].arrive();
#pragma unroll
    for (int e = 0; e < kCount; ++e) sums[e] += part[e];
  }
  if (task.size_k > kParkedSteps * kTileK) long_sums.collect(sums);

#pragma unroll
  for (int e = 0; e < kCount; ++e) part[e] = sums[e];
#pragma unroll
  for (int e = 0; e < kCount; ++e) sums[e] = has_reversed_rows() ? part[e ^ 2] : part[e];
  const Epilogue<float> epilogue(problem, task.index, task.row + group * kTile + first_own_row(),
                                 task.column + lane_index() % 4 * 2);
  if (epilogue.finish_in_pairs(task.slot, sums)) return;
  const auto each = [&](auto visit) {
#pragma unroll
    for (int e = 0; e < kCount; ++e) visit(e / 2 % 2, e / 4 * 8 + e % 2, sums[e]);
  };
  epilogue.complete(each);
  epilogue.store(task.slot, each);
}

template <bool kRowMajorA, bool kColumnMajorB, int kAcross>
FL_KERNEL(kSm90Threads, 1)
gemm_sm90_3xtf32_kernel(GemmProblem problem, int count) {
  using Own = Rings<kRowMajorA, kColumnMajorB, kAcross>;
  auto& rings = *aligned_shared_memory<Own, kAlignment>();
  if (const int i = thread_index(); i < Own::kStages) {
    rings.filled[i].open(kTileThreads);
    rings.emptied[i].open(2 * kTileThreads);
    if (i <= 2) (i < 2 ? rings.turns[i] : rings.copied).open(kTileThreads);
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
                         [&](const Task& task) { multiply<kAcross>(problem, task, rings, slab); });
  }
}

}  // namespace

void gemm_sm90_3xtf32(const GemmProblem& problem, Stream stream) {
  with_sm90_tiles(problem, [&](auto a, auto b, auto across) {
    constexpr bool kA = decltype(a)::value, kB = decltype(b)::value;
    constexpr int kAcross = decltype(across)::value;
    launch_sm90<float>(gemm_sm90_3xtf32_kernel<kA, kB, kAcross>,
                       sizeof(Rings<kA, kB, kAcross>) + kAlignment, problem, stream);
  });
}

}  // namespace fl
