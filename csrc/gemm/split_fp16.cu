// C - X Xᵀ from the split fp16 of X, on wgmma.
// See BLAS's syrk.
//
// A block owns two bands of rows by one band of columns. Its last warpgroup keeps a ring of slabs
// filled through the TMA, and each of the other two multiplies half of each row band.
//
// cuBLAS truncates over all of K, so panels of 1024 miss the tolerance with it, and those of 512
// are 1.4 times slower. Sums of 64 terms miss a log determinant's tolerance by 3.6 times.
#include "gemm/sm90.cuh"
#include "gemm/split_fp16.cuh"

namespace fl {
namespace {

constexpr int kStages = 4;
constexpr int kMultipliers = 2 * kTileThreads, kSupplierRegisters = 24, kMultiplierRegisters = 240;
constexpr int kScaleThreads = 256;
// A sum is parked early, because it begins with a far larger entry, and then seldom. All blocks
// park alike: an ill-conditioned matrix forgives roundings only where its equal entries share them.
constexpr int kFirstParking = 2, kParkedSteps = 128;

FL_KERNEL(kScaleThreads, 1)
split_fp16_scales_kernel(Matrices gram, int64_t rows, int n, float* scales) {
  const int64_t row = global_thread_index();
  if (row >= rows) return;
  const int i = row % n;
  const int exponent = __float_as_uint(Matrix<float>(gram, row / n).load(i, i)) >> 23 & 0xff;
  scales[row] = __uint_as_float((127 + 14 - (exponent - 125) / 2) << 23);
}

struct Ring {
  struct Stage {
    HalfSlab rows[2], columns;
  } stages[kStages];
  Mailbox filled[kStages], emptied[kStages];
};

// A column's first task begins on the diagonal, so its last may have one band only. Those first
// tasks take the longest, and so they precede all others.
struct Task {
  int index, row, column;
  bool needed, has_two_bands;

  FL_HOST_DEVICE static int down(const SplitFp16Problem& problem) {
    return ceil_div(problem.split_fp16.n - problem.wanted.first, 2 * kBand);
  }
  FL_HOST_DEVICE static int across(const SplitFp16Problem& problem) {
    return ceil_div(problem.wanted.width, kBand);
  }

  FL_DEVICE explicit Task(const SplitFp16Problem& problem) {
    const int columns = across(problem), count = down(problem) * columns;
    const int number = blockIdx.x - problem.batch * columns;
    if (number < 0) {
      index = blockIdx.x / columns;
      row = column = problem.wanted.first + blockIdx.x % columns * kBand;
    } else {
      const Position mirrored = banded_position(number % count, columns, down(problem));
      index = number / count;
      row = problem.wanted.first + (2 * mirrored.column + mirrored.row % 2) * kBand;
      column = problem.wanted.first + mirrored.row * kBand;
    }
    needed = number < 0 || (column < row && row < problem.split_fp16.n);
    has_two_bands = row + kBand < problem.split_fp16.n;
  }
};

// By one thread. Rows beyond the last tile keep what the ring held, and reach no stored entry.
FL_DEVICE void supply(const SplitFp16Problem& problem, const Task& task, Ring& ring) {
  const SplitFp16& split_fp16 = problem.split_fp16;
  const auto bytes = [&](int first) {
    return greater(0, lesser(kBand, round_up(split_fp16.n, kTile) - first)) / 8 *
           int(sizeof(HalfRows));
  };
  const int lower = task.row + kBand;
#pragma unroll 1
  for (unsigned step = 0; int(step * kSplitFp16K) < problem.known.width; ++step) {
    Ring::Stage& stage = ring.stages[step % kStages];
    Mailbox& filled = ring.filled[step % kStages];
    const auto fetch = [&](HalfSlab& slab, int first) {
      filled.fetch(&slab, split_fp16.slab(task.index, first, problem.known.first) + step,
                   bytes(first));
    };
    if (step >= kStages) ring.emptied[step % kStages].await(step / kStages - 1);
    filled.expect(bytes(task.column) + bytes(task.row) + bytes(lower));
    fetch(stage.columns, task.column);
    fetch(stage.rows[0], task.row);
    if (task.has_two_bands) fetch(stage.rows[1], lower);
  }
}

FL_DEVICE void subtract_products(float (&sums)[2][64], const SplitFp16Problem& problem,
                                 const Task& task, Ring& ring) {
  const Columns known = problem.known;
  // Shuffled, so that the loop computes its operands' addresses in uniform registers.
  const int group = uniform(threadIdx.x / kTileThreads) * kTile / 8;
  const int lo_lo = uniform(problem.split_fp16.k_of_lo_lo(task.row, task.column) - known.first);
  float part[64] = {}, totals[128];
  const LongSums long_sums(totals);
#pragma unroll 1
  for (unsigned step = 0; int(step * kSplitFp16K) < known.width; ++step) {
    if (step % kParkedSteps == kFirstParking) long_sums.park(sums[0], step == kFirstParking);
    const Ring::Stage& stage = ring.stages[step % kStages];
    const bool with_lo_lo = int(step * kSplitFp16K) < lo_lo;
    ring.filled[step % kStages].await(step / kStages);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int band = i / 2, k = i % 2 * 2;
      if (band == 1 && !task.has_two_bands) break;
      const HalfRows &a = stage.rows[band].groups[group], &b = stage.columns.groups[0];
      begin_products(part);
      if (with_lo_lo) warpgroup_mma(part, a.low[k][0].at, b.low[k][0].at, false);
      warpgroup_mma(part, a.low[k][0].at, b.high[k][0].at, with_lo_lo);
      warpgroup_mma(part, a.high[k][0].at, b.low[k][0].at, true);
      warpgroup_mma(part, a.high[k][0].at, b.high[k][0].at, true);
      commit_products();
      await_products(part);
#pragma unroll
      for (int e = 0; e < 64; ++e) sums[band][e] -= part[e];
    }
    ring.emptied[step % kStages].arrive();
  }
  long_sums.collect(sums[0]);
}

// A thread's entries of the block's tile. It is made anew for the store, which frees its registers.
class Entries {
 public:
  FL_DEVICE Entries(float (&sums)[2][64], const SplitFp16& split_fp16, const Task& task)
      : sums_(sums),
        split_fp16_(split_fp16),
        index_(task.index),
        row_(not_hoisted(task.row + warp_index() * 16 + lane_index() / 4)),
        column_(not_hoisted(task.column + lane_index() % 4 * 2)) {}

  FL_DEVICE void load(const Matrices& matrices) {
    const Matrix<float> source = Matrix<float>(matrices, index_).from(row_, column_);
    for_each([&](int i, int j, float& sum) { sum = source.load(i, j, is_inside(i, j)); });
    multiply_by([](float scale) { return scale; });
  }

  FL_DEVICE void store(const Matrices& matrices) {
    multiply_by(SplitFp16::inverse);
    const Matrix<float> out = Matrix<float>(matrices, index_).from(row_, column_);
    for_each([&](int i, int j, float& sum) { out.store(i, j, sum, is_inside(i, j)); });
  }

 private:
  float (&sums_)[2][64];
  const SplitFp16& split_fp16_;
  const int index_, row_, column_;

  FL_DEVICE static int row_offset(int r) { return r / 2 * kBand + r % 2 * 8; }
  FL_DEVICE static int column_offset(int c) { return c / 2 * 8 + c % 2; }
  FL_DEVICE float& entry(int r, int c) { return sums_[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2]; }
  FL_DEVICE bool is_inside(int i, int j) const {
    return i < split_fp16_.n - row_ && j - i <= row_ - column_;
  }

  // Calls visit(i, j, sum), where i and j count from the thread's first entry.
  template <class Visit>
  FL_DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int e = 0; e < 128; ++e) {
      visit(row_offset(e % 4), column_offset(e / 4), entry(e % 4, e / 4));
    }
  }

  template <class Factor>
  FL_DEVICE void multiply_by(Factor factor) {
    float rows[4], columns[32];
#pragma unroll
    for (int r = 0; r < 4; ++r) rows[r] = split_fp16_.scale(index_, row_ + row_offset(r));
#pragma unroll
    for (int c = 0; c < 32; ++c) columns[c] = split_fp16_.scale(index_, column_ + column_offset(c));
#pragma unroll
    for (int e = 0; e < 128; ++e) {
      float& sum = entry(e % 4, e / 4);
      sum = sum * factor(rows[e % 4]) * factor(columns[e / 4]);
    }
  }
};

FL_KERNEL(kSm90Threads, 1)
gemm_split_fp16_kernel(SplitFp16Problem problem) {
  const Task task(problem);
  if (!task.needed) return;
  Ring& ring = *shared_memory<Ring>();
  if (thread_index() < kStages) {
    ring.filled[thread_index()].open();
    ring.emptied[thread_index()].open(kMultipliers);
  }
  sync_block();
  if (thread_index() >= kMultipliers) {
    shrink_registers<kSupplierRegisters>();
    if (thread_index() == kMultipliers) supply(problem, task, ring);
  } else {
    grow_registers<kMultiplierRegisters>();
    float sums[2][64];
    Entries(sums, problem.split_fp16, task).load(problem.minuend);
    subtract_products(sums, problem, task, ring);
    Entries(sums, problem.split_fp16, task).store(problem.out);
  }
}

}  // namespace

SplitFp16 SplitFp16::take(const Matrices& gram, int64_t batch, int n, bool with_lo_lo, Arena& arena,
                          Stream stream) {
  float* scales = arena.take<float>(batch * n);
  launch(split_fp16_scales_kernel, {ceil_div(batch * n, kScaleThreads), kScaleThreads}, stream,
         gram, batch * n, n, scales);
  return {arena.take<HalfSlab>(batch * slabs_before(ceil_div(n, kBand))), scales, n, with_lo_lo};
}

void gemm_split_fp16(const SplitFp16Problem& problem, Stream stream) {
  const int64_t blocks = problem.batch * (Task::down(problem) + 1) * Task::across(problem);
  launch(gemm_split_fp16_kernel, {blocks, kSm90Threads, sizeof(Ring)}, stream, problem);
}

}  // namespace fl
