// Multiplies float32 eigenvectors by the second stage's reflectors, in groups on tensor cores.
// See LAPACK's larft and larfb, and back.cu for the order.
//
// Sixteen sweeps' reflectors at one position span five chunks of 16 rows, and their product is
// I - Y Vᵀ with Y = V T. One launch forms V and Y as split fp16. In the other, a warp keeps the
// rows of two positions in registers, for 16 columns. They slide up by a chunk in each step.
#include "band/band.h"
#include "core/dataflow.cuh"
#include "gemm/fp16_block.cuh"
#include "hopper.cuh"

namespace fl {
namespace {

constexpr int B = kBandwidth, kApart = B / kBlock, kSpan = kApart + 1, kGroupRows = kSpan * kBlock;
constexpr int kFormingWarps = 4, kWarps = 16, kThreads = kWarps * kWarp;
constexpr int kPositions = 2, kStages = 3, kSignalled = 8;

// Hopper's tensor cores truncate, which takes this part of each update away on average. A vector
// meets n / 128 times its own length in updates, so that would add up.
constexpr double kTruncation = 0.6 * kEpsilon<float>;

// The chunks of Vᵀ and of Y.
struct Group {
  StoredBlock vectors[kSpan], weighted[kSpan];
};

// A position has a group for each chunk that one can begin in, from its own first.
struct Groups {
  Group* all;
  int chunks;

  FL_HOST_DEVICE int positions() const { return ceil_div(chunks, kApart); }
  FL_HOST_DEVICE int before(int position) const {
    return position * chunks - kApart * (position * (position - 1) / 2);
  }
  FL_DEVICE Group& at(int64_t index, int position, int chunk) const {
    return all[index * before(positions()) + before(position) + chunk - kApart * position];
  }
};

struct Forming {
  float vectors[kBlock][kGroupRows + 4], weighted[kBlock][kGroupRows + 4];
  double gram[kBlock][kBlock], taus[kBlock];
};

// A block holds a chunk transposed, with its rows shuffled so that a lane has a run of four.
FL_DEVICE int shuffled_row(int column) { return column % 8 / 2 * 4 + column / 8 * 2 + column % 2; }

FL_DEVICE void form_gram(Forming& shared) {
  const int g = lane_index() / 4, t = lane_index() % 4;
  double sums[2][4] = {};
#pragma unroll 2
  for (int i = t; i < kGroupRows; i += 8) {
    const auto& v = shared.vectors;
    const double a[4] = {v[g][i], v[g + 8][i], v[g][i + 4], v[g + 8][i + 4]};
    mma(sums[0], a, {a[0], a[2]});
    mma(sums[1], a, {a[1], a[3]});
  }
#pragma unroll
  for (int e = 0; e < 8; ++e)
    shared.gram[g + e / 2 % 2 * 8][e / 4 * 8 + 2 * t + e % 2] = sums[e / 4][e % 4];
}

// Column j of Y is tau(j) (v(j) - Σ y(p) (Vᵀ V)(p, j)) over p < j.
FL_DEVICE void form_weighted(Forming& shared) {
#pragma unroll 1
  for (int i = lane_index(); i < kGroupRows; i += kWarp) {
    double y[kBlock];
#pragma unroll
    for (int j = 0; j < kBlock; ++j) {
      double rest = shared.vectors[j][i];
#pragma unroll
      for (int p = 0; p < j; ++p) rest = fma(-y[p], shared.gram[j][p], rest);
      y[j] = shared.taus[j] * rest;
      shared.weighted[j][i] = float(y[j] * (1 + kTruncation));
    }
  }
}

// A warp for each position and chunk.
FL_KERNEL(kFormingWarps* kWarp, 4)
form_groups_kernel(BandReduction band, Groups groups) {
  const int64_t line = global_warp_index() / groups.chunks, index = line / groups.positions();
  const int chunk = global_warp_index() % groups.chunks, position = line % groups.positions();
  if (index >= band.t.batch || chunk < kApart * position || band.t.skip[index]) return;
  Forming& shared = shared_memory<Forming>()[warp_index()];
  const int lane = lane_index(), first = chunk * kBlock - band.top(0, position);
  const auto stored = [&](int j, int k) {
    const bool exists = first + j >= 0 && k >= 0 && k < B && chunk * kBlock + j + k < band.t.n;
    return load_global(band.reflectors<float>(index, position) + (first + j) * B + k,
                       exists && first + j < band.sweeps(position));
  };
  const bool reflects = stored(lane % kBlock, 0) != 0;
#pragma unroll 8
  for (int e = lane; e < kBlock * kGroupRows; e += kWarp) {
    const int j = e / kGroupRows, i = e % kGroupRows;
    const float entry = stored(j, i - j);
    shared.vectors[j][i] = i == j ? 1 : entry;
  }
  sync_warp();
  form_gram(shared);
  sync_warp();
  // The stored tau is this one's rounding.
  if (lane < kBlock) shared.taus[lane] = reflects ? 2 / shared.gram[lane][lane] : 0;
  sync_warp();
  form_weighted(shared);
  sync_warp();

  Group& out = groups.at(index, position, chunk);
#pragma unroll 1
  for (int c = 0; c < kSpan; ++c) {
    FloatBlock v, y;
    v.for_each([&](int j, int k, float& x) {
      x = shared.vectors[j][c * kBlock + shuffled_row(k)] * kBlockScale;
    });
    y.for_each([&](int k, int j, float& x) {
      x = shared.weighted[j][c * kBlock + shuffled_row(k)] * kBlockScale;
    });
    SplitBlock::of(v).store(out.vectors[c]);
    SplitBlock::of(y).store(out.weighted[c]);
  }
}

FL_DEVICE void apply(const Group& group, FloatBlock* chunks) {
  FloatBlock projections = {};
#pragma unroll
  for (int c = 0; c < kSpan; ++c) {
    const SplitBlock rows = SplitBlock::of(chunks[c]);
    const RightBlock v = RightBlock::load(group.vectors[c]);
    add_block_products<1>(projections, &rows, &v);
  }
  const SplitBlock split = SplitBlock::of(projections);
#pragma unroll
  for (int c = kSpan - 1; c >= 0; --c) {
    const RightBlock y = RightBlock::load(group.weighted[c]);
    add_block_products<1>(chunks[c], &split, &y, -1);
  }
}

struct Rings {
  Group groups[kStages][kPositions];
  Pack<float> entering[kStages][2][kThreads];
  Mailbox filled[kStages];
};

// A lane's runs of four rows, in two of its warp's columns. With kPacked each is 16 aligned bytes.
template <bool kPacked>
struct Runs {
  const Matrix<float> z;  // From the first of them.
  const int rows, columns;

  // Calls visit(column, place in its run, address, whether it exists) for each run, or each entry.
  template <class Visit>
  FL_DEVICE void for_each(int chunk, Visit visit) const {
#pragma unroll
    for (int e = 0; e < 8; e += kPacked ? 4 : 1) {
      const int i = chunk * kBlock + e % 4, j = e / 4 * 8;
      visit(e / 4, e % 4, z.address(i, j), i < rows && j < columns);
    }
  }

  FL_DEVICE void fetch(int chunk, Pack<float> (&to)[2][kThreads]) const {
    for_each(chunk, [&](int c, int p, const float* from, bool exists) {
      Pack<float>& run = to[c][thread_index()];
      if (p == 0 && (!kPacked || !exists)) run = {};
      if (exists) copy_async<kPacked ? 16 : 4>(run.at + p, from);
    });
  }

  FL_DEVICE static FloatBlock read(const Pack<float> (&from)[2][kThreads]) {
    const Pack<float> runs[2] = {from[0][thread_index()], from[1][thread_index()]};
    FloatBlock block;
#pragma unroll
    for (int e = 0; e < 8; ++e)
      block.at[e / 4][e % 4] = runs[e / 2 % 2].at[e / 4 * 2 + e % 2] * kBlockScale;
    return block;
  }

  FL_DEVICE void write(int chunk, const FloatBlock& block) const {
    for_each(chunk, [&](int c, int p, float* to, bool exists) {
      const auto at = [&](int k) { return block.at[k / 2][2 * c + k % 2] / kBlockScale; };
      if constexpr (kPacked) {
        store_global(reinterpret_cast<Pack<float>*>(to), {at(0), at(1), at(2), at(3)}, exists);
      } else {
        store_global(to, at(p), exists);
      }
    });
  }
};

// A block has kPositions and a strip of columns. It follows the block with the positions before,
// whose counter has the number of steps that are done.
template <bool kPacked>
FL_KERNEL(kThreads, 1)
reflect_groups_kernel(Tridiagonal t, Groups groups, Matrices z, int columns, int* counters) {
  constexpr int kHeld = kPositions * kApart, kAhead = kStages - 1;
  const int strips = ceil_div(columns, kWarps * kBlock), each = t.batch * strips;
  const int ticket = draw_ticket(counters), index = ticket % each / strips;
  if (t.skip[index]) return;
  const int position = ticket / each * kPositions, steps = groups.chunks - position * kApart;
  const int left = (ticket % strips * kWarps + uniform(warp_index())) * kBlock;
  const int row = lane_index() % 4 * 4, column = left + lane_index() / 4;
  const Runs<kPacked> runs{Matrix<float>(z, index).from(row, column), t.n - row, columns - column};
  int* const counter = counters + kTicketCounters + ticket;
  Progress before(counter - each);
  Rings& rings = *shared_memory<Rings>();
  if (thread_index() < kStages) rings.filled[thread_index()].open();

  FloatBlock window[kHeld + 1] = {};
#pragma unroll 1
  for (int next = 0; next < steps + kAhead; ++next) {
    const int step = next - kAhead, chunk = groups.chunks - 1 - step;
    if (position > 0 && next < steps && thread_index() == 0) before.await(next + 1 + kHeld);
    sync_block();
    if (step > 0 && step % kSignalled == 0 && thread_index() == kWarp)
      add_release(counter, kSignalled);
    if (next < steps && thread_index() == 2 * kWarp) {
      const int count = lesser(kPositions, next / kApart + 1);
      rings.filled[next % kStages].expect(count * sizeof(Group));
      for (int p = 0; p < count; ++p) {
        rings.filled[next % kStages].fetch(
            &rings.groups[next % kStages][p],
            &groups.at(index, position + p, chunk - kAhead + p * kApart), sizeof(Group));
      }
    }
    if (next < steps) runs.fetch(chunk - kAhead, rings.entering[next % kStages]);
    commit_copies();
    if (step < 0 || left >= columns) continue;
    await_copies<kAhead>();
    window[0] = runs.read(rings.entering[step % kStages]);
    rings.filled[step % kStages].await(step / kStages);
#pragma unroll
    for (int p = 0; p < kPositions; ++p) {
      if (step >= p * kApart) apply(rings.groups[step % kStages][p], window + p * kApart);
    }
    runs.write(chunk + kHeld, window[kHeld]);
#pragma unroll
    for (int c = kHeld; c > 0; --c) window[c] = window[c - 1];
  }
#pragma unroll
  for (int c = 0; c < kHeld; ++c) runs.write(position * kApart + c, window[c + 1]);
  sync_block();
  if (thread_index() == 0) add_release(counter, kSignalled);
}

}  // namespace

void reflect_chased_split_fp16(const BandReduction& band, const Matrices& z, int columns,
                               Arena arena, Stream stream) {
  const Tridiagonal& t = band.t;
  Groups groups{nullptr, ceil_div(t.n, kBlock)};
  groups.all = arena.take<Group>(t.batch * groups.before(groups.positions()));
  launch(form_groups_kernel,
         {ceil_div(t.batch * groups.positions() * groups.chunks, kFormingWarps),
          kFormingWarps * kWarp, kFormingWarps * sizeof(Forming)},
         stream, band, groups);
  const int64_t tasks =
      t.batch * ceil_div(columns, kWarps * kBlock) * ceil_div(groups.positions(), kPositions);
  launch(has_packed_runs(z, t.n) ? reflect_groups_kernel<true> : reflect_groups_kernel<false>,
         {tasks, kThreads, sizeof(Rings)}, stream, t, groups, z, columns,
         take_counters(true, tasks, arena, stream));
}

}  // namespace fl
