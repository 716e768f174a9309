// A tile product that can also add a tile of X Xᵀ from the split fp16 of X (split_fp16.cuh). It
// splits nothing, and needs half as many products on the tensor cores.
#pragma once

#include "gemm/split_fp16.cuh"
#include "gemm/tile_gemm.cuh"
#include "half_mma.cuh"

namespace fl {

template <int kRing>
class SplitFp16Tile : public TileGemm<float, false, false> {
  static_assert(kTileK == kSplitFp16K);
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
  FL_DEVICE SplitFp16Tile(const SplitFp16& split_fp16, int index, int row, int column)
      : a_(split_fp16.slab(index, row, 0)->groups + row % kBand / 8),
        b_(split_fp16.slab(index, column, 0)->groups + column % kBand / 8),
        k_of_lo_lo_(split_fp16.k_of_lo_lo(row, column)),
        scale_(
            split_fp16.scale(index, (threadIdx.x < kTile ? row : column - kTile) + threadIdx.x)) {}

  // Products are added between these two. The first has a barrier.
  FL_DEVICE void scale() {
    shared().scales[threadIdx.x] = scale_;
    sync_block();
    multiply_by([](float scale) { return scale; });
  }
  FL_DEVICE void unscale() { multiply_by(SplitFp16::inverse); }

  // It stays in shared memory, behind the ring.
  FL_DEVICE static float row_scale(int i) { return shared().scales[i]; }

  // Adds the products of X's columns from `first` on. The rest is as for `accumulate`.
  template <class BeforeFetch>
  FL_DEVICE void add_columns(int first, int size_k, BeforeFetch before_fetch) {
    const bool diagonal = a_ == b_;
    int lo_lo = k_of_lo_lo_ - first;
    stream_through<Stage, kRing>(
        first, size_k,
        [&](Stage& stage, int k) {
          before_fetch(k);
          const int offset = (first + k) / kTileK * (kBand / 8);
          fetch(stage.a, a_ + offset);
          if (!diagonal) fetch(stage.b, b_ + offset);
        },
        [&](const Stage& stage) {
          if (lo_lo <= 0) multiply<false>(stage.a, stage.b);
          if (lo_lo > 0 && !idle_) multiply<true>(stage.a, diagonal ? stage.a : stage.b);
          lo_lo -= kTileK;
        });
  }

 private:
  const HalfRows *const a_, *const b_;
  const int k_of_lo_lo_;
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

  template <bool kWithLoLo>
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
          if (kWithLoLo) mma(part, low[m], b, kLow);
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
