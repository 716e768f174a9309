// A tile product that can also add a tile of X Xᵀ from the float16 halves of X (halves.cuh). It
// splits nothing, and needs half as many products on the tensor cores.
#pragma once

#include "half_mma.cuh"
#include "product/halves.cuh"
#include "product/tile_product.cuh"

namespace fl {

template <int kRing>
class HalvesTile : public TileProduct<float, false, false> {
  static_assert(kDepth == kHalvesDepth);
  using Rows = HalfRows[kTile / 8];
  struct Stage {
    Rows a, b;
  };
  struct Storage {
    Stage ring[kRing];
    float scales[2 * kTile];  // Of the tile's rows, and then of its columns.
  };

 public:
  static constexpr size_t kSharedBytes = sizeof(Storage);

  // For the tile that begins at (row, column).
  FL_DEVICE HalvesTile(const Halves& halves, int index, int row, int column)
      : a_(halves.slab(index, row, 0)->groups + row % kBand / 8),
        b_(halves.slab(index, column, 0)->groups + column % kBand / 8),
        depth_of_lows_(halves.depth_of_lows(row, column)),
        scale_(halves.scale(index, (threadIdx.x < kTile ? row : column - kTile) + threadIdx.x)) {}

  // Products are added between these two. The first has a barrier.
  FL_DEVICE void scale() {
    shared().scales[threadIdx.x] = scale_;
    sync_block();
    multiply_by([](float scale) { return scale; });
  }
  FL_DEVICE void unscale() { multiply_by(Halves::inverse); }

  // It stays in shared memory, behind the ring.
  FL_DEVICE static float row_scale(int i) { return shared().scales[i]; }

  // Adds the products of X's columns from `first` on. The rest is as for `accumulate`.
  template <class BeforeFetch>
  FL_DEVICE void add_columns(int first, int depth, BeforeFetch before_fetch) {
    const bool diagonal = a_ == b_;
    int lows = depth_of_lows_ - first;
    stream_through<Stage, kRing>(
        first, depth,
        [&](Stage& stage, int k) {
          before_fetch(k);
          const int offset = (first + k) / kDepth * (kBand / 8);
          fetch(stage.a, a_ + offset);
          if (!diagonal) fetch(stage.b, b_ + offset);
        },
        [&](const Stage& stage) {
          if (lows <= 0) multiply<false>(stage.a, stage.b);
          if (lows > 0 && !idle_) multiply<true>(stage.a, diagonal ? stage.a : stage.b);
          lows -= kDepth;
        });
  }

 private:
  const HalfRows *const a_, *const b_;
  const int depth_of_lows_;
  const float scale_;

  FL_DEVICE static Storage& shared() { return *shared_memory<Storage>(); }

  template <class Factor>
  FL_DEVICE void multiply_by(Factor factor) {
    const float *rows = shared().scales + my_row(),
                *columns = shared().scales + kTile + my_column();
    change_each([&](int i, int j, float& x) { x = x * factor(rows[i]) * factor(columns[j]); });
  }

  FL_DEVICE static void fetch(Rows& to, const HalfRows* from) {
#pragma unroll
    for (int i = 0; i < int(sizeof(Rows)) / 16; i += kTileThreads) {
      copy_async<16>(reinterpret_cast<Pack<Half>*>(to) + threadIdx.x + i,
                     reinterpret_cast<const Pack<Half>*>(from) + threadIdx.x + i);
    }
  }

  template <bool kWithLows>
  FL_DEVICE void multiply(const Rows& left, const Rows& right) {
    const int square = lane_index() / 8, row = lane_index() % 8;
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
      HalfSquares high[2], low[2];
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        const HalfRows& rows = left[first_row() / 8 + 2 * m + square % 2];
        high[m] = load_squares(rows.high[k + square / 2][row].at);
        low[m] = load_squares(rows.low[k + square / 2][row].at);
      }
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        constexpr int kHigh = 0, kLow = 1;
        const HalfRows& columns = right[first_column() / 8 + n];
        const HalfSquares b =
            load_squares((square / 2 == kLow ? columns.low : columns.high)[k + square % 2][row].at);
#pragma unroll
        for (int m = 0; m < 2; ++m) {
          float part[4] = {};
          if (kWithLows) mma(part, low[m], b, kLow);
          mma(part, low[m], b, kHigh);
          mma(part, high[m], b, kLow);
          mma(part, high[m], b, kHigh);
#pragma unroll
          for (int e = 0; e < 4; ++e) sum_[0][m][n][e] += part[e];
        }
      }
    }
  }
};

}  // namespace fl
