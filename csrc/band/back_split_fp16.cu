// Multiplies float32 eigenvectors by the second stage's reflectors, in groups on tensor cores.
// See LAPACK's larft and larfb, and back.cu for the order.
//
// Sixteen sweeps' reflectors at one position span five chunks of 16 rows, and their product is
// I - Y Vᵀ with Y = V T. One launch forms V and Y as split fp16. In the other, a warp keeps the
// rows of two positions in registers, for 32 columns. They slide up by a chunk in each step.
#include "band/band.h"
#include "core/dataflow.cuh"
#include "gemm/fp16_chunk.cuh"

namespace fl {
namespace {

constexpr int B = kBandwidth, kApart = B / kBlock, kSpan = kApart + 1, kGroupRows = kSpan * kBlock;
constexpr int kFormingWarps = 4, kWarps = 8, kThreads = kWarps * kWarp;
constexpr int kPositions = 2, kStages = 3, kSignalled = 8;

// Hopper's tensor cores truncate, which takes this part of each update away on average. A vector
// meets n / 128 times its own length in updates, so that would add up.
constexpr double kTruncation = 1.0 * kEpsilon<float>;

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

// The row that a FloatChunk has in this column of its blocks.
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

FL_DEVICE void apply(const Group& group, FloatChunk* chunks) {
  FloatBlock projections[2] = {};
#pragma unroll
  for (int c = 0; c < kSpan; ++c) {
    const RightBlock v = RightBlock::load(group.vectors[c]);
#pragma unroll
    for (int b = 0; b < 2; ++b) {
      const SplitBlock rows = SplitBlock::of(chunks[c].blocks[b]);
      add_block_products<1>(projections[b], &rows, &v);
    }
  }
  const SplitBlock split[2] = {SplitBlock::of(projections[0]), SplitBlock::of(projections[1])};
#pragma unroll
  for (int c = kSpan - 1; c >= 0; --c) {
    const RightBlock y = RightBlock::load(group.weighted[c]);
#pragma unroll
    for (int b = 0; b < 2; ++b) add_block_products<1>(chunks[c].blocks[b], split + b, &y, -1);
  }
}

// A block has kPositions and a strip of columns. It follows the block with the positions before,
// whose counter has the number of steps that are done.
template <bool kPacked>
FL_KERNEL(kThreads, 1)
reflect_groups_kernel(Tridiagonal t, Groups groups, Matrices all, int columns, int* counters) {
  constexpr int kHeld = kPositions * kApart;
  const int strips = ceil_div(columns, kWarps * kChunkColumns), each = t.batch * strips;
  const int ticket = draw_ticket(counters), index = ticket % each / strips;
  if (t.skip[index]) return;
  const int position = ticket / each * kPositions, last = position * kApart;
  const int left = (ticket % strips * kWarps + uniform(warp_index())) * kChunkColumns;
  const Matrix<float> z = Matrix<float>(all, index).from(0, left);
  int* const counter = counters + kTicketCounters + ticket;
  Progress before(counter - each);
  const auto ring = shared_memory<Group[kPositions]>();

  const auto fetch = [&](int chunk) {
    constexpr int kPieces = sizeof(Group) / sizeof(Message);
#pragma unroll
    for (int p = 0; p < kPositions; ++p) {
      if (chunk < last || chunk + p * kApart >= groups.chunks) continue;
      const Group* from = &groups.at(index, position + p, chunk + p * kApart);
#pragma unroll
      for (int first = 0; first < kPieces; first += kThreads) {
        if (const int i = first + thread_index(); i < kPieces) {
          copy_async<16>(reinterpret_cast<Message*>(&ring[chunk % kStages][p]) + i,
                         reinterpret_cast<const Message*>(from) + i);
        }
      }
    }
    commit_copies();
  };
  // Brings the next chunk in reach of the whole block.
  const auto meet = [&](int next) {
    if (position > 0 && next >= last && thread_index() == 0)
      before.await(groups.chunks - next + kHeld);
    sync_block();
  };
  ChunkLoad<kPacked> entering;
  const auto read = [&](int chunk) {
    entering.start(z.from(chunk * kBlock, 0), chunk < last ? 0 : t.n - chunk * kBlock,
                   columns - left);
  };
  const auto write = [&](int chunk, FloatChunk rows) {
    rows.multiply_by(1 / kBlockScale);
    rows.store(z.from(chunk * kBlock, 0), t.n - chunk * kBlock,
               [&](int c) { return left + rows.column(c) < columns ? rows.column(c) : -1; });
  };

  FloatChunk window[kHeld + 1] = {};
  for (int ahead = 1; ahead < kStages; ++ahead) fetch(groups.chunks - ahead);
  meet(groups.chunks - 1);
  read(groups.chunks - 1);
#pragma unroll 1
  for (int chunk = groups.chunks - 1; chunk >= last; --chunk) {
    await_copies<kStages - 2>();
    meet(chunk - 1);
    if (const int done = groups.chunks - 1 - chunk; done && done % kSignalled == 0) {
      if (thread_index() == kThreads - 1) add_release(counter, kSignalled);
    }
    fetch(chunk + 1 - kStages);
    if (left >= columns) continue;
    window[0] = entering.scaled();
    read(chunk - 1);
#pragma unroll
    for (int p = 0; p < kPositions; ++p) {
      if (chunk + p * kApart < groups.chunks) apply(ring[chunk % kStages][p], window + p * kApart);
    }
    write(chunk + kHeld, window[kHeld]);
#pragma unroll
    for (int c = kHeld; c > 0; --c) window[c] = window[c - 1];
  }
#pragma unroll
  for (int c = 0; c < kHeld; ++c) write(last + c, window[c + 1]);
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
  const int64_t tasks = t.batch * ceil_div(columns, kWarps * kChunkColumns) *
                        ceil_div(groups.positions(), kPositions);
  launch(has_packed_runs(z, t.n) ? reflect_groups_kernel<true> : reflect_groups_kernel<false>,
         {tasks, kThreads, kStages * kPositions * sizeof(Group)}, stream, t, groups, z, columns,
         take_counters(true, tasks, arena, stream));
}

}  // namespace fl
