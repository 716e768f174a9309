// A strip of 32 float32 columns of up to 1,024 rows and length 1 in a block's registers, and the
// split panels (split_panels.cuh) that pass over it on tensor cores. See LAPACK's larfb.
//
// The warps take the chunks of rows in turn, which keeps them equally busy under every panel. Each
// forms its part of Wᵀ = Cᵀ V. Two of them add the parts and form Zᵀ = Wᵀ Tᵀ, whose entries are at
// most 2, and then each subtracts Zᵀ Vᵀ. A chunk of V is replaced by the next panel's once it is
// used.
#pragma once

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
  union {
    float squares[kMostWarps][kSplitWidth];
    int places[kMostWarps][kSplitWidth];
  };
};

static_assert(sizeof(WarpStorage) == 20 << 10 && sizeof(Storage) == 10 << 10,
              "as the plan has them");

class TensorStrip {
 public:
  FL_DEVICE TensorStrip(const SplitPanels& panels, int index) : panels_(panels), index_(index) {}

  static Launch shape(const Reflectors& q, int columns, int warps) {
    require(q.dtype == Dtype::kFloat32 && 2 <= warps && warps <= kMostWarps &&
                q.rows <= warps * kSlots * kBlock,
            "invalid plan for strips on tensor cores");
    return {q.batch * ceil_div(columns, kSplitWidth), warps * kWarp,
            sizeof(Storage) + warps * sizeof(WarpStorage)};
  }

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
  FL_DEVICE void load(const Matrix<float>& from, int rows, int columns, float factor) {
    ChunkLoad<kPacked> loads[kSlots];
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const int top = chunk(s) * kBlock;
      loads[s].start(from.from(top, 0), rows - top, columns);
    }
#pragma unroll
    for (int s = 0; s < kSlots; ++s) at_[s] = loads[s].scaled(factor);
  }

  FL_DEVICE void fetch(int panel) const {
    fetch_factor(panel);
#pragma unroll 1
    for (int s = 0; s < kSlots; ++s) fetch_vectors(source(panel), panel, s);
  }

  // Multiplies by the panel that was fetched last, and fetches the next, unless that is -1.
  template <bool kAdjoint>
  FL_DEVICE void reflect(int panel, int next) {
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
    if (const int half = warps_ - 1 - warp_; half < 2) weigh<kAdjoint>(half);
    sync_block();
    fetch_factor(next);
    subtract(panel, next);
  }

  // Scales each column to a length from a half to 1, times kBlockScale. `restore` undoes it.
  FL_DEVICE void normalize() {
    float largest[4], squares[4] = {};
    find_largest(largest);
    for_each([&](int, int c, float& x) { squares[c] += squared(x *= Scaling(largest[c]).down); });
    reduce_columns(squares, shared().squares, [](float a, float b) { return a + b; });
    for_each([&](int, int c, float& x) { x *= kBlockScale / 2 * by_length(squares[c]).down; });
  }

  FL_DEVICE void restore() {
    float largest[4], squares[4];
    gather(largest, shared().largest, [](float a, float b) { return fmax(a, b); });
    gather(squares, shared().squares, [](float a, float b) { return a + b; });
    for_each([&](int, int c, float& x) {
      x = x * (2 / kBlockScale * by_length(squares[c]).up) * Scaling(largest[c]).up;
    });
  }

  FL_DEVICE void fix_phases() {
    float largest[4];
    find_largest(largest);
    Phase<float> phases[4];
    int places[4];  // Twice the chosen row, and 1 if its entry is negative.
#pragma unroll
    for (int c = 0; c < 4; ++c) phases[c].see(largest[c]), places[c] = kUnbounded;
    for_each([&](int row, int c, float x) {
      if (phases[c].qualifies(x)) places[c] = lesser(places[c], 2 * row + (x < 0));
    });
    reduce_columns(places, shared().places, [](int a, int b) { return lesser(a, b); });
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

  // Of the thread's four columns, over the whole block. The warps' parts stay for `gather`.
  template <class T, class Combine>
  FL_DEVICE void reduce_columns(T (&x)[4], T (&by_warp)[kMostWarps][kSplitWidth],
                                Combine combine) const {
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const T part = group_reduce(x[c], 4, combine);
      if (lane_index() % 4 == 0) by_warp[warp_][column(c)] = part;
    }
    sync_block();
    gather(x, by_warp, combine);
  }

  template <class T, class Combine>
  FL_DEVICE void gather(T (&x)[4], T (&by_warp)[kMostWarps][kSplitWidth], Combine combine) const {
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      x[c] = by_warp[0][column(c)];
      for (int w = 1; w < warps_; ++w) x[c] = combine(x[c], by_warp[w][column(c)]);
    }
  }

  // A column of zeros must not get an infinite factor.
  FL_DEVICE static Scaling<float> by_length(float square) {
    return Scaling<float>(fmax(sqrt(square), kEpsilon<float>));
  }

  FL_DEVICE void find_largest(float (&largest)[4]) {
#pragma unroll
    for (int c = 0; c < 4; ++c) largest[c] = 0;
    for_each([&](int, int c, float x) { largest[c] = fmax(largest[c], fabs(x)); });
    reduce_columns(largest, shared().largest, [](float a, float b) { return fmax(a, b); });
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
  template <bool kAdjoint>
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
    const auto load = [](const StoredBlock& block) {
      return kAdjoint ? RightBlock::load_transposed(block) : RightBlock::load(block);
    };
    const RightBlock t[3] = {load(upper.blocks[0]), load(upper.blocks[1]), load(lower.blocks[1])};
    FloatBlock z[2] = {};
    add_block_products<2>(z[kAdjoint], w, t + kAdjoint);
    add_block_products<1>(z[!kAdjoint], w + !kAdjoint, t + 2 * !kAdjoint);
#pragma unroll
    for (int k = 0; k < 2; ++k) SplitBlock::of(z[k]).store(shared().weighted[half].blocks[k]);
  }

  FL_DEVICE void subtract(int panel, int next) {
    const Pack<Half>* from = source(next);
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
      fetch_vectors(from, next, s);
    }
  }
};

}  // namespace
}  // namespace fl
