// sm90 GEMMs (sm90.cuh) in float64. A warp has 64×32 entries, or 32×32 of a narrow tile, and sums
// them as a tile product does. The warps meet at no barrier, so some use the tensor cores while
// others load. See BLAS's dgemm.
#include "gemm/sm90.cuh"

namespace fl {
namespace {

constexpr int kTileK = Slab<double, true>::kTileK;
constexpr int kFetcherRegisters = 56, kMultiplierRegisters = 224;

template <bool kRowMajorA, bool kColumnMajorB, int kAcross>
struct Ring {
  static constexpr int kStages = kAcross == 1 ? 7 : 5;
  Slab<double, kRowMajorA> a[kStages][2];
  Slab<double, kColumnMajorB> b[kStages][kAcross];
  Mailbox filled[kStages], emptied[kStages];
};

template <bool kRowMajorA, bool kColumnMajorB, class AnyRing>
FL_DEVICE void fetch(const GemmProblem& problem, int count, AnyRing& ring) {
  unsigned slab = 0;
  for_each_slab<double, kRowMajorA, kColumnMajorB>(
      problem, count, [&](const auto& a, const auto& b, int step) {
        const unsigned slot = slab % AnyRing::kStages;
        if (slab >= AnyRing::kStages) ring.emptied[slot].await(slab / AnyRing::kStages - 1);
        a.fetch(ring.a[slot], step);
        b.fetch(ring.b[slot], step);
        ring.filled[slot].arrive_after_copies();
        ++slab;
      });
  await_all_copies();
}

// sums[m][n] is mma's result for the rows from top + 16 m and the warp's columns from 8 n.
template <bool kLongRuns, int kDown, class A, class B>
FL_DEVICE void add_slab(double (&sums)[kDown][4][4], const A& left, int top, const B& right) {
  const int g = lane_index() / 4, t = lane_index() % 4, column = warp_index() % 2 * 32 + g;
  double b[4][4];
#pragma unroll
  for (int e = 0; e < 16; ++e) b[e / 4][e % 4] = right(column + e / 4 * 8, t + e % 4 * 4);
#pragma unroll
  for (int m = 0; m < kDown; ++m) {
    double a[8];
#pragma unroll
    for (int e = 0; e < 8; ++e) a[e] = left(top + 16 * m + g + e % 2 * 8, t + e / 2 * 4);
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      double part[4] = {};
      mma(kLongRuns ? sums[m][n] : part, a, b[n]);
#pragma unroll
      for (int e = 0; e < 4 && !kLongRuns; ++e) sums[m][n][e] += part[e];
    }
  }
}

template <bool kLongRuns, int kAcross, class AnyRing>
FL_DEVICE void multiply(const GemmProblem& problem, const Sm90Task<double>& task, AnyRing& ring,
                        unsigned& slab) {
  // A long sum is parked every so many slabs.
  const unsigned run = kLongRuns ? problem.run_terms / kTileK : 64;
  constexpr int kStages = AnyRing::kStages, kCount = 32 * kAcross;
  const int group = threadIdx.x / kTileThreads, quarter = warp_index() % 4;
  const int top = kAcross == 1 ? quarter / 2 * 32 : 0, left = quarter % (2 * kAcross) * 32;
  double sums[2 * kAcross][4][4] = {}, totals[kCount];
  const LongSums long_sums(totals);
  prefetch_addend(problem, task);
#pragma unroll 1
  for (unsigned step = 0; int(step * kTileK) < task.size_k; ++step, ++slab) {
    if (step > 0 && !(step & (run - 1))) long_sums.park(sums[0][0], step == run);
    const unsigned slot = slab % kStages;
    ring.filled[slot].await(slab / kStages);
    add_slab<kLongRuns>(sums, ring.a[slot][group], top, ring.b[slot][left / kTile]);
    ring.emptied[slot].arrive();
  }
  if (task.size_k > int(run * kTileK)) long_sums.collect(sums[0][0]);

  const Epilogue<double> epilogue(problem, task.index,
                                  task.row + group * kTile + top + lane_index() / 4,
                                  task.column + left + lane_index() % 4 * 2);
  const auto each = [&](auto visit) {
#pragma unroll
    for (int e = 0; e < kCount; ++e)
      visit(e / 16 * 16 + e / 2 % 2 * 8, e / 4 % 4 * 8 + e % 2, sums[e / 16][e / 4 % 4][e % 4]);
  };
  epilogue.complete(each);
  epilogue.store(task.slot, each);
}

template <bool kRowMajorA, bool kColumnMajorB, int kAcross, bool kLongRuns>
FL_KERNEL(kSm90Threads, 1)
gemm_sm90_f64_kernel(GemmProblem problem, int count) {
  using Own = Ring<kRowMajorA, kColumnMajorB, kAcross>;
  auto& ring = *shared_memory<Own>();
  if (const int i = thread_index(); i < Own::kStages) {
    ring.filled[i].open(2 * kTileThreads);
    ring.emptied[i].open(2 * kTileThreads);
  }
  sync_block();
  if (thread_index() >= 2 * kTileThreads) {
    shrink_registers<kFetcherRegisters>();
    fetch<kRowMajorA, kColumnMajorB>(problem, count, ring);
  } else {
    grow_registers<kMultiplierRegisters>();
    unsigned slab = 0;
    for_each_task<double>(problem, count, [&](const Sm90Task<double>& task) {
      multiply<kLongRuns, kAcross>(problem, task, ring, slab);
    });
  }
}

}  // namespace

void gemm_sm90_f64(const GemmProblem& problem, Stream stream) {
  with_layouts(problem.a, problem.b, [&](auto a, auto b) {
    constexpr bool kA = decltype(a)::value, kB = decltype(b)::value;
    const bool narrow = is_narrow(problem);
    launch_sm90<double>(narrow              ? gemm_sm90_f64_kernel<kA, kB, 1, false>
                        : problem.run_terms ? gemm_sm90_f64_kernel<kA, kB, 2, true>
                                            : gemm_sm90_f64_kernel<kA, kB, 2, false>,
                        kSm90Threads, narrow ? sizeof(Ring<kA, kB, 1>) : sizeof(Ring<kA, kB, 2>),
                        problem, stream);
  });
}

}  // namespace fl
