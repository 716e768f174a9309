// Float32 sm90 GEMMs (sm90_f32.cuh) from fp16 parts, which have twice the rate of TF32. The entries
// must be as for fp16_block.cuh. See BLAS's sgemm.
#include "gemm/fp16_block.cuh"
#include "gemm/sm90_f32.cuh"

namespace fl {
namespace {

constexpr int kSteps = sm90_f32::kTileK / kBlock;

// Both operands shuffle each 16 inner indices, so that lane t of four has t, t + 4, t + 8, t + 12.
struct Fp16 {
  static constexpr int kAcross = 2, kFetchedStages = 4, kSplitStages = 4;
  static constexpr float kScale = kBlockScale * kBlockScale;

  // In the layout that warpgroup_mma reads.
  struct Columns {
    struct {
      Pack<Half> high[2 * kSteps][8], low[2 * kSteps][8];
    } groups[kSm90Side / 8];

    FL_DEVICE void set(int column, int step, const Pack<float> (&pieces)[4]) {
#pragma unroll
      for (int square = 0; square < 2; ++square) {
        float x[8];
#pragma unroll
        for (int e = 0; e < 8; ++e) x[e] = pieces[2 * square + e % 2].at[e / 2] * kBlockScale;
        auto& group = groups[column / 8];
        store_split(group.high[2 * step + square][column % 8].at,
                    group.low[2 * step + square][column % 8].at, x);
      }
    }
  };

  struct Rows {
    SplitBlock at[kSteps];

    template <bool kRowMajor>
    FL_DEVICE Rows(const Slab<float, kRowMajor>& slab, sm90_f32::OwnRows own) {
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        FloatBlock block;
#pragma unroll
        for (int e = 0; e < 8; ++e) {
          const int k = s * kBlock + lane_index() % 4 + e / 4 * 8 + e % 2 * 4;
          block.at[e / 4][e % 4] = slab(own.at[e / 2 % 2], k) * kBlockScale;
        }
        at[s] = SplitBlock::of(block);
        settle(at[s].high);
        settle(at[s].low);
      }
    }

    FL_DEVICE void start_products(float (&part)[64], const Columns& b) {
      const auto& first = b.groups[0];
      begin_products(part);
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        warpgroup_mma(part, at[s].low, first.high[2 * s][0].at, s > 0);
        warpgroup_mma(part, at[s].high, first.low[2 * s][0].at, true);
      }
#pragma unroll
      for (int s = 0; s < kSteps; ++s)
        warpgroup_mma(part, at[s].high, first.high[2 * s][0].at, true);
      commit_products();
    }
  };
};

}  // namespace

void gemm_sm90_3xfp16(const GemmProblem& problem, Stream stream) {
  sm90_f32::run<Fp16>(problem, stream);
}

}  // namespace fl
