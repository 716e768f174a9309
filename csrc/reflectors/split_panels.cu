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

template <bool kPacked>
FL_KERNEL(kWarps* kWarp, 4)
split_panel_kernel(Reflectors q, SplitPanels out, int first_panel) {
  const int index = blockIdx.x % q.batch, panel = first_panel + blockIdx.x / q.batch,
            first = panel * kSplitWidth;
  if (q.skip && q.skip[index]) return;
  if (out.is_light(index)) return;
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
  if (light) out.light[index] = 1;
  sync_block();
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

SplitPanels take_split_panels(const Reflectors& q, bool flags_light_rows, Arena& arena,
                              Stream stream) {
  SplitPanels out{nullptr, ceil_div(q.count, kSplitWidth), ceil_div(q.rows, kBlock)};
  out.all = arena.take<StoredChunk>(q.batch * out.before(out.panels));
  if (flags_light_rows)
    clear_async(out.light = arena.take<int>(q.batch), q.batch * sizeof(int), stream);
  return out;
}

void split_panels(const Reflectors& q, const SplitPanels& out, Columns range, Stream stream) {
  launch(has_packed_runs(q.vectors, q.rows) ? split_panel_kernel<true> : split_panel_kernel<false>,
         {q.batch * ceil_div(range.width, kSplitWidth), kWarps * kWarp, sizeof(Storage)}, stream, q,
         out, range.first / kSplitWidth);
}

}  // namespace fl
