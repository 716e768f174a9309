// sm90 GEMMs (sm90.cuh) in float32, by three products of split operands on wgmma.
//
// A float is split on the way, so the operands need no workspace. K passes in slabs of 32. One
// warpgroup fetches them, one splits B in shared memory, and the other two split their rows of A
// into registers. One of those adds and splits while the other's products run. Making them take
// turns gains nothing.
//
// Tensor cores truncate as they add, so they sum one slab only, the small products first.
//
// A `Split` is a format for the parts. It has a slab of B as `Columns` and a lane's share of A as
// `Rows`, says by what its products are scaled, and how many stages fit in shared memory.
#pragma once

#include "gemm/sm90.cuh"

namespace fl::sm90_f32 {

constexpr int kAlignment = 1024, kThreads = kSm90Threads + kTileThreads;
constexpr int kTileK = Slab<float, true>::kTileK, kParkedSteps = 32;
constexpr int kFetcherRegisters = 56, kSplitterRegisters = 56, kMultiplierRegisters = 200;
static_assert(kFetcherRegisters + kSplitterRegisters + 2 * kMultiplierRegisters <=
              65536 / kTileThreads);

// A lane's two of its warpgroup's rows. Those that are to be stored in pairs are neighbours, which
// the upper half of a warp has in reverse, against bank conflicts.
struct OwnRows {
  int at[2];

  FL_DEVICE explicit OwnRows(bool paired) {
    const int top = warp_index() % 4 * 16, g = lane_index() / 4;
    at[0] = top + (paired ? 2 * g + g / 4 : g), at[1] = at[0] ^ (paired ? 1 : 8);
  }
};

template <class Split, bool kRowMajorA, bool kColumnMajorB>
struct Pipeline {
  static constexpr int kAcross = Split::kAcross, kCount = 32 * kAcross;
  static constexpr int kFetched = Split::kFetchedStages, kSplit = Split::kSplitStages;

  typename Split::Columns split[kSplit];
  SlabRing<float, kRowMajorA, kColumnMajorB, kAcross, kFetched> ring;
  Mailbox filled[kSplit], emptied[kSplit];

  FL_DEVICE void open() {
    const int i = thread_index();
    ring.open(3 * kTileThreads);
    if (i < kSplit) filled[i].open(kTileThreads), emptied[i].open(2 * kTileThreads);
    sync_block();
  }

  // A thread has 16 entries of a column in each 64.
  FL_DEVICE void split_columns(const Sm90Task<float>& task, unsigned& slab) {
    const int column = threadIdx.x % kTile, half = threadIdx.x / kTile % 2;
#pragma unroll 1
    for (int k = 0; k < task.size_k; k += kTileK, ++slab) {
      ring.copied[slab % kFetched].await(slab / kFetched);
      Pack<float> pieces[kAcross][4];
#pragma unroll
      for (int e = 0; e < 4 * kAcross; ++e)
        pieces[e / 4][e % 4] = ring.b[slab % kFetched][e / 4].four(column, 16 * half + e % 4 * 4);
      if (slab >= kSplit) emptied[slab % kSplit].await(slab / kSplit - 1);
#pragma unroll
      for (int i = 0; i < kAcross; ++i)
        split[slab % kSplit].set(i * kTile + column, half, pieces[i]);
      ring.read[slab % kFetched].arrive();
      publish_to_products();
      filled[slab % kSplit].arrive();
    }
  }

  FL_DEVICE void multiply(const GemmProblem& problem, const Sm90Task<float>& task, unsigned& slab) {
    const int group = threadIdx.x / kTileThreads;
    float sums[kCount] = {}, part[kCount] = {}, totals[kCount];
    const LongSums long_sums(totals);
    prefetch_addend<kAcross>(problem, task);
    const int top = task.row + group * kTile;
    const bool paired = Epilogue<float>(problem, task.index, top, task.column)
                            .suits_pairs(task.slot, kTile, kAcross * kTile);
    const OwnRows own(paired);
#pragma unroll 1
    for (unsigned step = 0; int(step * kTileK) < task.size_k; ++step, ++slab) {
      if (step > 0 && step % kParkedSteps == 0) long_sums.park(sums, step == kParkedSteps);
      ring.copied[slab % kFetched].await(slab / kFetched);
      typename Split::Rows rows(ring.a[slab % kFetched][group], own);
      ring.read[slab % kFetched].arrive();
      filled[slab % kSplit].await(slab / kSplit);
      rows.start_products(part, split[slab % kSplit]);
      await_products(part);
      emptied[slab % kSplit].arrive();
#pragma unroll
      for (int e = 0; e < kCount; ++e) sums[e] = fma(part[e], 1 / Split::kScale, sums[e]);
    }
    if (task.size_k > kParkedSteps * kTileK) long_sums.collect(sums);

    const Epilogue<float> epilogue(problem, task.index, top + lesser(own.at[0], own.at[1]),
                                   task.column + lane_index() % 4 * 2);
    if (paired) {
#pragma unroll
      for (int e = 0; e < kCount; ++e) part[e] = own.at[0] % 2 ? sums[e ^ 2] : sums[e];
      return epilogue.finish_in_pairs(task.slot, part);
    }
    const auto each = [&](auto visit) {
#pragma unroll
      for (int e = 0; e < kCount; ++e) visit(e / 2 % 2 * 8, e / 4 * 8 + e % 2, sums[e]);
    };
    epilogue.complete(each);
    epilogue.store(task.slot, each);
  }
};

template <class AnyPipeline>
FL_KERNEL(kThreads, 1)
gemm_sm90_f32_kernel(GemmProblem problem, int count) {
  auto& pipeline = *aligned_shared_memory<AnyPipeline, kAlignment>();
  pipeline.open();
  unsigned slab = 0;
  if (thread_index() >= 3 * kTileThreads) {
    shrink_registers<kFetcherRegisters>();
    pipeline.ring.fetch(problem, count);
  } else if (thread_index() >= 2 * kTileThreads) {
    shrink_registers<kSplitterRegisters>();
    for_each_task<float, AnyPipeline::kAcross>(
        problem, count, [&](const auto& task) { pipeline.split_columns(task, slab); });
  } else {
    grow_registers<kMultiplierRegisters>();
    for_each_task<float, AnyPipeline::kAcross>(
        problem, count, [&](const auto& task) { pipeline.multiply(problem, task, slab); });
  }
}

template <class Split>
void run(const GemmProblem& problem, Stream stream) {
  with_layouts(problem.a, problem.b, [&](auto a, auto b) {
    using Own = Pipeline<Split, decltype(a)::value, decltype(b)::value>;
    launch_sm90<Split::kAcross>(gemm_sm90_f32_kernel<Own>, kThreads, sizeof(Own) + kAlignment,
                                problem, stream);
  });
}

}  // namespace fl::sm90_f32
