// Splits each panel's V, and forms its T from Vᵀ V on the way. A block for each panel.
// See LAPACK's larft.
#include "reflectors/split_panels.cuh"

namespace fl {
namespace {

constexpr int kWarps = 4, kPitch = kSplitWidth + 4;

struct Storage {
  alignas(16) float grams[kWarps][kSplitWidth][kPitch];  // Each warp's part. T follows the first.
  float taus[kSplitWidth];
};

// T(i, j) = -tau(j) Σ T(i, p) (Vᵀ V)(p, j) over p < j, with a row for each lane.
FL_DEVICE void form_factor(Storage& shared) {
  const int i = lane_index();
  float sums[kSplitWidth] = {};
#pragma unroll
  for (int p = 0; p < kSplitWidth; ++p) {
    const float entry = shared.taus[p] * (p == i ? 1 : -sums[p]);
#pragma unroll
    for (int j = (p + 1) / 4 * 4; j < kSplitWidth; j += 4) {
      const Pack<float> gram = load_pack(shared.grams[0][p] + j);
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        if (j + e > p) sums[j + e] = fma(entry, gram.at[e], sums[j + e]);
      }
    }
    shared.grams[1][i][p] = entry;
  }
}

// Whether one of the lane's rows is so light that split fp16 would lose its digits. It has that
// many columns, of which none may be zero: chance makes one or two entries small in any matrix.
FL_DEVICE bool has_light_row(FloatChunk entries, int columns) {
  constexpr float kLight = kBlockScale / (1 << 14);
  bool found = false;
#pragma unroll
  for (int p = 0; p < 4; ++p) {
    bool light = FloatChunk::column(0) < columns;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const float size = fabs(entries.at(p, c));
      light &= FloatChunk::column(c) >= columns || (size > 0 && size < kLight);
    }
    found |= light;
    // A few heavy rows show in as few reflectors, so a run of four rows in one column counts too.
    bool run = true;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      run &= fabs(entries.at(i, p)) > 0 && fabs(entries.at(i, p)) < kLight;
    found |= run;
  }
  return found;
}

template <bool kPacked>
FL_KERNEL(kWarps* kWarp, 4)
split_panel_kernel(Reflectors q, SplitPanels out) {
  const int index = blockIdx.x % q.batch, panel = blockIdx.x / q.batch, first = panel * kSplitWidth;
  if (q.skip && q.skip[index]) return;
  Storage& shared = *shared_memory<Storage>();
  const int warp = uniform(warp_index());
  if (const int j = first + lane_index(); warp == 0) {
    const float* taus = static_cast<const float*>(q.taus) + index * q.tau_stride;
    shared.taus[lane_index()] = load_global(taus + j, j < q.count);
  }

  const Matrix<float> v(q.vectors, index);
  ChunkLoad<kPacked> next;
  const auto read = [&](int chunk) {
    const int top = chunk * kBlock, columns = lesser(q.count, top + FloatChunk::first_row() + 4);
    next.start(v.from(top, first), q.rows - top, columns - first);
  };
  FloatBlock grams[2][2] = {};
  bool light = false;
  read(2 * panel + warp);
#pragma unroll 1
  for (int chunk = 2 * panel + warp; chunk < out.chunks; chunk += kWarps) {
    const FloatChunk entries = next.scaled();
    const auto& [one, other] = entries.blocks;
    const SplitBlock blocks[2] = {SplitBlock::of(one), SplitBlock::of(other)};
    const RightBlock right[2] = {RightBlock::of(one), RightBlock::of(other)};
    read(chunk + kWarps);
    if (out.light) light |= has_light_row(entries, q.count);
#pragma unroll
    for (int a = 0; a < 2; ++a) {
      blocks[a].store(out.vectors(index, panel)[chunk].blocks[a]);
#pragma unroll
      for (int b = a; b < 2; ++b) add_block_products<1>(grams[a][b], blocks + a, right + b);
    }
  }
#pragma unroll
  for (int e = 0; e < 4; ++e) {
    grams[e / 2][e % 2].for_each([&](int i, int j, float x) {
      shared.grams[warp][e / 2 * kBlock + i][e % 2 * kBlock + j] = x / kBlockScale;
    });
  }
  light = sync_block_any(light);
  store_global(out.light + index * out.panels + panel, int(light),
               out.light && thread_index() == 0);
  for (int i = warp; i < kSplitWidth; i += kWarps) {
    const auto part = [&](int w) -> float& { return shared.grams[w][i][lane_index()]; };
    part(0) = (part(0) + part(1)) + (part(2) + part(3));
  }
  sync_block();
  if (warp == 0) form_factor(shared);
  sync_block();
  FloatBlock factor;
  factor.for_each([&](int i, int j, float& x) {
    x = shared.grams[1][warp / 2 * kBlock + i][warp % 2 * kBlock + j] * kBlockScale;
  });
  SplitBlock::of(factor).store(out.factor(index, panel)[warp / 2].blocks[warp % 2]);
}

}  // namespace

SplitPanels split_panels(const Reflectors& q, bool flags_light_rows, Arena& arena, Stream stream) {
  SplitPanels out{nullptr, ceil_div(q.count, kSplitWidth), ceil_div(q.rows, kBlock)};
  out.all = arena.take<StoredChunk>(q.batch * out.before(out.panels));
  if (flags_light_rows) out.light = arena.take<int>(q.batch * out.panels);
  launch(has_packed_runs(q.vectors, q.rows) ? split_panel_kernel<true> : split_panel_kernel<false>,
         {q.batch * out.panels, kWarps * kWarp, sizeof(Storage)}, stream, q, out);
  return out;
}

}  // namespace fl
