// C - X Xᵀ from the float16 halves of X, by warpgroup products.
//
// A block owns two bands of rows by one band of columns, and each of its two warpgroups half of
// each row band. One thread keeps a ring of operand blocks filled through the copy engine.
// Tensor cores truncate as they add, so they sum only 64 columns at a time, the small products and
// the later, smaller columns first, and rounded additions take those sums from the entries.
#include "hopper.cuh"
#include "product/halves.cuh"
#include "product/long_sum.cuh"
#include "product/task.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256, kSlots = 7, kAlignment = 1024;
// A long sum is parked early, because it begins with a far larger entry.
constexpr int kLongSteps = 32, kFirstParking = 4, kParkedSteps = 128;

// A band's rows of 64 columns.
struct HalfBlock {
  HalfSlab slabs[2];

  FL_DEVICE const Half* high(int row, int k) const { return rows(row, k).high[k / 8 % 4][0].at; }
  FL_DEVICE const Half* low(int row, int k) const { return rows(row, k).low[k / 8 % 4][0].at; }
  FL_DEVICE const HalfRows& rows(int row, int k) const {
    return slabs[k / kHalvesDepth].groups[row / 8];
  }
};

struct Ring {
  HalfBlock slots[kSlots];
  Mailbox filled[kSlots], emptied[kSlots];
  float scales[3 * kBand];  // Of the rows, and then of the columns.

  // Each step of 64 columns takes three items: the upper rows, the columns, the lower rows.
  FL_DEVICE const HalfBlock& await(unsigned item) {
    filled[item % kSlots].await(item / kSlots);
    return slots[item % kSlots];
  }
  FL_DEVICE void release(unsigned item) {
    if (lane_index() == 0) emptied[item % kSlots].arrive();
  }
  // Rows beyond the last tile keep what the slot held, and reach no entry that is stored.
  FL_DEVICE void fill(unsigned item, const HalfSlab* source, int rows) {
    const int slot = item % kSlots, bytes = rows / 8 * sizeof(HalfRows);
    if (item >= kSlots) emptied[slot].await(item / kSlots - 1);
    filled[slot].expect(2 * bytes);
    for (int i = 0; i < 2 && bytes > 0; ++i)
      filled[slot].fetch(slots[slot].slabs + i, source + i, bytes);
  }
};

FL_DEVICE void start_products(float (&part)[64], const HalfBlock& a, const HalfBlock& b) {
  const int row = threadIdx.x / 128 * 64;
  begin_products(part);
#pragma unroll
  for (int k = 0; k < kTile; k += 16) {
    warpgroup_mma(part, a.low(row, k), b.high(0, k), k > 0);
    warpgroup_mma(part, a.high(row, k), b.low(0, k), true);
  }
#pragma unroll
  for (int k = kTile - 16; k >= 0; k -= 16) warpgroup_mma(part, a.high(row, k), b.high(0, k), true);
  commit_products();
}

// A thread's entries of the block's tile.
struct Entries {
  const int row = warp_index() * 16 + lane_index() / 4, column = lane_index() % 4 * 2;
  float sums[2][64];

  // Calls visit(i, j, sum), where i and j count from the thread's first entry.
  template <class Visit>
  FL_DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int e = 0; e < 128; ++e) {
      visit(e / 64 * kBand + e / 2 % 2 * 8, e % 64 / 4 * 8 + e % 2, sums[e / 64][e % 64]);
    }
  }
};

FL_KERNEL(kThreads, 1)
product_halves_kernel(HalvesProblem problem) {
  const Columns known = problem.known, wanted = problem.wanted;
  const Halves& halves = problem.halves;
  const int n = halves.n, down = ceil_div(n - wanted.first, 2 * kBand);
  const int across = ceil_div(wanted.width, kBand);
  const int index = blockIdx.x / (down * across), tile = blockIdx.x % (down * across);
  const Position mirrored = banded_position(tile, across, down);
  const int row = wanted.first + mirrored.column * 2 * kBand;
  const int column = wanted.first + mirrored.row * kBand;
  if (row + 2 * kBand <= column) return;

  Ring& ring = *aligned_shared_memory<Ring, kAlignment>();
  const int steps = known.width / kTile;
  int requested = 0;
  const auto request_before = [&](int end) {
    if (thread_index() != 0) return;
#pragma unroll 1
    for (; requested < lesser(end, 3 * steps); ++requested) {
      const int kind = requested % 3, first = kind == 1 ? column : row + kind / 2 * kBand;
      ring.fill(requested, halves.slab(index, first, known.first + requested / 3 * kTile),
                greater(0, lesser(kBand, round_up(n, kTile) - first)));
    }
  };
  if (thread_index() < kSlots) {
    ring.filled[thread_index()].open();
    ring.emptied[thread_index()].open(kThreads / kWarp);
  }
  sync_block();
  request_before(kSlots);

  Entries mine;
  const int first_row = row + mine.row, first_column = column + mine.column;
  const auto inside = [&](int i, int j) {
    return i < n - first_row && j - i <= first_row - first_column;
  };
  const Matrix<float> source = Matrix<float>(problem.minuend, index).from(first_row, first_column);
  mine.for_each([&](int i, int j, float& sum) { sum = source.load(i, j, inside(i, j)); });
  ring.scales[thread_index()] = halves.scale(index, row + thread_index());
  if (thread_index() < kBand)
    ring.scales[2 * kBand + thread_index()] = halves.scale(index, column + thread_index());
  sync_block();
  const float *row_scales = ring.scales + mine.row,
              *column_scales = ring.scales + 2 * kBand + mine.column;
  mine.for_each([&](int i, int j, float& sum) { sum = sum * row_scales[i] * column_scales[j]; });

  float part[64] = {}, totals[128];
  const LongSums long_sums(totals);
  for (int item = 0; item < 3 * steps; item += 3) {
    if (steps > kLongSteps && item % (3 * kParkedSteps) == 3 * kFirstParking) {
      long_sums.park(mine.sums[0], item == 3 * kFirstParking);
    }
    const HalfBlock& columns = ring.await(item + 1);
#pragma unroll
    for (int band = 0; band < 2; ++band) {
      start_products(part, ring.await(item + 2 * band), columns);
      request_before(item + band + kSlots);
      await_products(part);
      ring.release(item + 2 * band);
      if (band == 1) ring.release(item + 1);
#pragma unroll
      for (int e = 0; e < 64; ++e) mine.sums[band][e] -= part[e];
    }
  }
  if (steps > kLongSteps) long_sums.collect(mine.sums[0]);

  const Matrix<float> out = Matrix<float>(problem.out, index).from(first_row, first_column);
  mine.for_each([&](int i, int j, float& sum) {
    out.store(i, j, sum * Halves::inverse(row_scales[i]) * Halves::inverse(column_scales[j]),
              inside(i, j));
  });
}

}  // namespace

void product_halves(const HalvesProblem& problem, Stream stream) {
  const int64_t blocks = problem.batch *
                         ceil_div(problem.halves.n - problem.wanted.first, 2 * kBand) *
                         ceil_div(problem.wanted.width, kBand);
  launch(product_halves_kernel, {blocks, kThreads, sizeof(Ring) + kAlignment}, stream, problem);
}

}  // namespace fl
