// Float32 sm90 GEMMs (sm90_f32.cuh) from TF32 parts, which need no scaling. See BLAS's sgemm.
#include "gemm/sm90_f32.cuh"

namespace fl {
namespace {

using sm90_f32::kTileK;

template <int kSlabs>
struct Tf32 {
  static constexpr int kAcross = kSlabs;
  static constexpr int kFetchedStages = kAcross == 1 ? 6 : 4, kSplitStages = kAcross == 1 ? 3 : 2;
  static constexpr float kScale = 1;

  // In the layout that warpgroup_mma reads.
  struct Columns {
    float high[kAcross * kTile][kTileK], low[kAcross * kTile][kTileK];

    FL_DEVICE void set(int column, int half, const Pack<float> (&pieces)[4]) {
#pragma unroll
      for (int q = 0; q < 4; ++q) {
        Pack<float> leading, rest;
#pragma unroll
        for (int p = 0; p < 4; ++p) {
          leading.at[p] = leading_part(pieces[q].at[p]);
          rest.at[p] = pieces[q].at[p] - leading.at[p];
        }
        const int place = ((4 * half + q) ^ column % 8) * 4;
        store_pack(high[column] + place, leading);
        store_pack(low[column] + place, rest);
      }
    }
  };

  struct Rows {
    Fragment<float, 4> at[kTileK / 8];

    template <bool kRowMajor>
    FL_DEVICE Rows(const Slab<float, kRowMajor>& slab, sm90_f32::OwnRows own) {
#pragma unroll
      for (int e = 0; e < kTileK / 2; ++e) {
        at[e / 4].set(e % 4, slab(own.at[e % 2], lane_index() % 4 + e / 2 * 4));
        settle(at[e / 4].high[e % 4]);
        settle(at[e / 4].low[e % 4]);
      }
    }

    FL_DEVICE void start_products(float (&part)[32 * kAcross], const Columns& b) {
      begin_products(part);
#pragma unroll
      for (int s = 0; s < kTileK / 8; ++s) {
        warpgroup_mma(part, at[s].low, b.high[0] + 8 * s, s > 0);
        warpgroup_mma(part, at[s].high, b.low[0] + 8 * s, true);
      }
#pragma unroll
      for (int s = 0; s < kTileK / 8; ++s) warpgroup_mma(part, at[s].high, b.high[0] + 8 * s, true);
      commit_products();
    }
  };
};

}  // namespace

void gemm_sm90_3xtf32(const GemmProblem& problem, Stream stream) {
  (is_narrow(problem) ? sm90_f32::run<Tf32<1>> : sm90_f32::run<Tf32<2>>)(problem, stream);
}

}  // namespace fl
