// Q C for float32 columns of up to 1,024 rows and length 1: a block keeps 32 of them in registers
// while split panels (split_panels.cuh) pass on tensor cores. So C is read and written once.
// See LAPACK's ormqr, by larfb.
//
// The warps take the chunks of rows in turn, which keeps them equally busy under every panel. Each
// forms its part of Wᵀ = Cᵀ V. Two of them add the parts and form Zᵀ = Wᵀ Tᵀ, whose entries are at
// most 2, and then each subtracts Zᵀ Vᵀ. A chunk of V is replaced by the next panel's once it is
// used.
//
// Panels as three GEMMs are bound by memory: 4.8 ms at 640×512, against 2.6.
#include "core/phase.cuh"
#include "reflectors/split_panels.cuh"

namespace fl {
namespace {

constexpr int kSlots = 8, kMostWarps = 8;  // A warp has a chunk in each slot.
constexpr int kPieces = sizeof(StoredChunk) / 16;

struct WarpStorage {
  StoredChunk vectors[kSlots];
  Pack<float> parts[2][2][2][kWarp];  // Of Wᵀ, by blocks.
};

struct Storage {
  StoredChunk factor[2], weighted[2];
  float largest[kMostWarps][kSplitWidth];
  int places[kMostWarps][kSplitWidth];
};

static_assert(sizeof(WarpStorage) == 20 << 10 && sizeof(Storage) == 10 << 10,
              "as the plan has them");

class TensorStrip {
 public:
  FL_DEVICE TensorStrip(const SplitPanels& panels, int index) : panels_(panels), index_(index) {}

  // Calls visit(first row, chunk) for the warp's chunks.
  template <class Visit>
  FL_DEVICE void for_each_chunk(Visit visit) {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) visit(chunk(s) * kBlock, at_[s]);
  }

  // Calls visit(row, c, entry), where c is one of the thread's four columns.
  template <class Visit>
  FL_DEVICE void for_each(Visit visit) {
    for_each_chunk([&](int top, FloatChunk& chunk) {
      chunk.for_each([&](int i, int c, float& x) { visit(top + i, c, x); });
    });
  }

  template <bool kPacked>
  FL_DEVICE void load(const Matrix<float>& from, int rows, int columns) {
    ChunkLoad<kPacked> loads[kSlots];
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const int top = chunk(s) * kBlock;
      loads[s].start(from.from(top, 0), rows - top, columns);
    }
#pragma unroll
    for (int s = 0; s < kSlots; ++s) at_[s] = loads[s].scaled();
  }

  FL_DEVICE void fetch(int panel) const {
    fetch_factor(panel);
#pragma unroll 1
    for (int s = 0; s < kSlots; ++s) fetch_vectors(source(panel), panel, s);
  }

  // Multiplies by the panel that was fetched last, and fetches the one before it.
  FL_DEVICE void reflect(int panel) {
    FloatBlock parts[2][2] = {};
    project<0>(panel, parts);
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      Pack<float> pack;
      memcpy(&pack, parts[e / 4][e / 2 % 2].at[e % 2], sizeof(pack));
      storage_of(warp_).parts[e / 4][e / 2 % 2][e % 2][lane_index()] = pack;
    }
    await_copies<0>();
    sync_block();
    if (const int half = warps_ - 1 - warp_; half < 2) weigh(half);
    sync_block();
    fetch_factor(panel - 1);
    subtract(panel);
  }

  FL_DEVICE void fix_phases() {
    Phase<float> phases[4];
    for_each([&](int, int c, float x) { phases[c].see(x); });
#pragma unroll
    for (int c = 0; c < 4; ++c) share(shared().largest, c, group_max(phases[c].largest, 4));
    sync_block();
    int places[4];  // Twice the chosen row, and 1 if its entry is negative.
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      for (int w = 0; w < warps_; ++w) phases[c].see(shared().largest[w][column(c)]);
      places[c] = kUnbounded;
    }
    for_each([&](int row, int c, float x) {
      if (phases[c].qualifies(x)) places[c] = lesser(places[c], 2 * row + (x < 0));
    });
#pragma unroll
    for (int c = 0; c < 4; ++c) share(shared().places, c, group_min(places[c], 4));
    sync_block();
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      for (int w = 0; w < warps_; ++w) places[c] = lesser(places[c], shared().places[w][column(c)]);
    }
    for_each([&](int row, int c, float& x) {
      x = row == places[c] >> 1 ? phases[c].peak() : places[c] & 1 ? -x : x;
    });
  }

 private:
  const SplitPanels& panels_;
  const int index_, warp_ = uniform(warp_index()), warps_ = block_threads() / kWarp;
  FloatChunk at_[kSlots];

  FL_DEVICE static Storage& shared() { return *shared_memory<Storage>(); }
  FL_DEVICE static WarpStorage& storage_of(int warp) {
    return reinterpret_cast<WarpStorage*>(&shared() + 1)[warp];
  }
  FL_DEVICE int chunk(int slot) const { return slot * warps_ + warp_; }
  FL_DEVICE bool meets(int panel, int slot) const {
    return 2 * panel <= chunk(slot) && chunk(slot) < panels_.chunks;
  }

  FL_DEVICE static int column(int c) { return FloatChunk::column(c); }
  template <class T>
  FL_DEVICE void share(T (&by_warp)[kMostWarps][kSplitWidth], int c, T x) const {
    if (lane_index() % 4 == 0) by_warp[warp_][column(c)] = x;
  }

  // The first piece of V that the thread copies.
  FL_DEVICE const Pack<Half>* source(int panel) const {
    return panels_.vectors(index_, panel)[warp_].blocks[0].high + lane_index();
  }

  FL_DEVICE void fetch_factor(int panel) const {
    const auto* from = reinterpret_cast<const Pack<Half>*>(panels_.factor(index_, panel));
#pragma unroll 1
    for (int i = thread_index(); i < 2 * kPieces && panel >= 0; i += block_threads()) {
      copy_async<16>(reinterpret_cast<Pack<Half>*>(shared().factor) + i, from + i);
    }
  }

  // One group of copies for each slot, even if it is empty.
  FL_DEVICE void fetch_vectors(const Pack<Half>* source, int panel, int slot) const {
    if (panel >= 0 && meets(panel, slot)) {
      auto* to = reinterpret_cast<Pack<Half>*>(storage_of(warp_).vectors + slot) + lane_index();
      const Pack<Half>* from = advance(source, warps_, slot * sizeof(StoredChunk));
#pragma unroll
      for (int i = 0; i < kPieces; i += kWarp) copy_async<16>(to + i, from + i);
    }
    commit_copies();
  }

  template <int kSlot>
  FL_DEVICE void project(int panel, FloatBlock (&parts)[2][2]) const {
    if (meets(panel, kSlot)) {
      await_copies<kSlots - 1 - kSlot>();
      sync_warp();
      const auto& stored = storage_of(warp_).vectors[kSlot].blocks;
      const RightBlock v[2] = {RightBlock::load(stored[0]), RightBlock::load(stored[1])};
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        const SplitBlock c = SplitBlock::of(at_[kSlot].blocks[m]);
        add_block_products<1>(parts[m][0], &c, v);
        add_block_products<1>(parts[m][1], &c, v + 1);
      }
    }
    if constexpr (kSlot + 1 < kSlots) project<kSlot + 1>(panel, parts);
  }

  // Forms Zᵀ for half of the columns.
  FL_DEVICE void weigh(int half) const {
    FloatBlock sums[2] = {};
#pragma unroll 2
    for (int w = 0; w < warps_; ++w) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const Pack<float> part = storage_of(w).parts[half][e / 2][e % 2][lane_index()];
#pragma unroll
        for (int p = 0; p < 4; ++p) sums[e / 2].at[e % 2][p] += part.at[p];
      }
    }
    const SplitBlock w[2] = {SplitBlock::of(sums[0]), SplitBlock::of(sums[1])};
    const auto& [upper, lower] = shared().factor;
    const RightBlock t[3] = {RightBlock::load(upper.blocks[0]), RightBlock::load(upper.blocks[1]),
                             RightBlock::load(lower.blocks[1])};
    FloatBlock z[2] = {};
    add_block_products<2>(z[0], w, t);
    add_block_products<1>(z[1], w + 1, t + 2);
#pragma unroll
    for (int k = 0; k < 2; ++k) SplitBlock::of(z[k]).store(shared().weighted[half].blocks[k]);
  }

  FL_DEVICE void subtract(int panel) {
    const Pack<Half>* next = source(panel - 1);
    SplitBlock z[2][2];
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      z[e / 2][e % 2] = SplitBlock::load(shared().weighted[e / 2].blocks[e % 2]);
    }
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      if (meets(panel, s)) {
        at_[s].add_product(storage_of(warp_).vectors[s], z, -1);
        sync_warp();
      }
      fetch_vectors(next, panel - 1, s);
    }
  }
};

template <bool kPacked>
FL_KERNEL(kMostWarps* kWarp, 1)
tensor_strip_kernel(Reflectors q, Reflected c, SplitPanels panels, int* done) {
  const int strips = ceil_div(c.columns, kSplitWidth);
  // Of the identity, the last strips have the most work.
  const int index = blockIdx.x / strips, number = strips - 1 - blockIdx.x % strips;
  if (q.skip && q.skip[index]) return;
  const int first = number * kSplitWidth;
  const int last_panel = c.identity ? lesser(number, panels.panels - 1) : panels.panels - 1;
  const Matrix<float> target = Matrix<float>(c.matrices, index).from(0, first);
  const int columns = c.columns - first;

  if (panels.light) {
    const int* notes = panels.light + index * panels.panels;
    const bool light = ballot(load_global(notes + lane_index(), lane_index() < panels.panels));
    store_global(done + index, int(!light), number == 0 && thread_index() == 0);
    if (light) return;
  }
  TensorStrip strip(panels, index);
  strip.fetch(last_panel);
  if (c.identity) {
    strip.for_each(
        [&](int i, int j, float& x) { x = i == first + FloatChunk::column(j) ? kBlockScale : 0; });
  } else {
    strip.load<kPacked>(target, q.rows, columns);
  }
#pragma unroll 1
  for (int panel = last_panel; panel >= 0; --panel) strip.reflect(panel);
  strip.for_each([](int, int, float& x) { x /= kBlockScale; });
  if (c.fix_phases) strip.fix_phases();
  strip.for_each_chunk([&](int top, FloatChunk& chunk) {
    chunk.store(target.from(top, 0), q.rows - top,
                [&](int j) { return chunk.column(j) < columns ? chunk.column(j) : -1; });
  });
}

}  // namespace

void reflect_tensor_strips(const Reflectors& q, const Reflected& c, Reflecting plan, Arena arena,
                           Stream stream) {
  require(q.dtype == Dtype::kFloat32 && 2 <= plan.warps && plan.warps <= kMostWarps &&
              q.rows <= plan.warps * kSlots * kBlock,
          "invalid plan for strips on tensor cores");
  const SplitPanels panels = split_panels(q, c.identity, arena, stream);
  int* done = arena.take<int>(q.batch);
  launch(
      has_packed_runs(c.matrices, q.rows) ? tensor_strip_kernel<true> : tensor_strip_kernel<false>,
      {q.batch * ceil_div(c.columns, kSplitWidth), plan.warps * kWarp,
       sizeof(Storage) + plan.warps * sizeof(WarpStorage)},
      stream, q, c, panels, done);
  if (!c.identity) return;
  // The small entries of Q matter where rows have very different weights.
  Reflectors rest = q;
  rest.skip = done;
  int lanes = 1;
  while (lanes * kStripLaneBytes < q.rows * int(sizeof(float))) lanes *= 2;
  reflect_strips(rest, c, {lanes, 256, 0, false, 0, 0, 0}, stream);
}

}  // namespace fl
