// Q C for float32 columns of up to 1,024 rows and length 1, in strips on tensor cores
// (tensor_strip.cuh). So C is read and written once.
// See LAPACK's ormqr, by larfb.
//
// Panels as three GEMMs are bound by memory: 4.8 ms at 640×512, against 2.6.
#include "reflectors/tensor_strip.cuh"

namespace fl {
namespace {

template <bool kPacked>
FL_KERNEL(kMostWarps* kWarp, 1)
tensor_strip_kernel(Reflectors q, Reflected c, SplitPanels panels, int* done) {
  const int strips = ceil_div(c.columns, kSplitWidth);
  // Of the identity, the last strips have the most work.
  const int index = blockIdx.x / strips, number = strips - 1 - blockIdx.x % strips;
  const bool skipped = q.skip && q.skip[index], light = panels.light && panels.light[index];
  store_global(done + index, int(skipped || !light), number == 0 && thread_index() == 0);
  if (skipped || light) return;
  const int first = number * kSplitWidth;
  const int last_panel = c.identity ? lesser(number, panels.panels - 1) : panels.panels - 1;
  const Matrix<float> target = Matrix<float>(c.matrices, index).from(0, first);
  const int columns = c.columns - first;

  TensorStrip strip(panels, index);
  strip.fetch(last_panel);
  if (c.identity) {
    strip.for_each(
        [&](int i, int j, float& x) { x = i == first + FloatChunk::column(j) ? kBlockScale : 0; });
  } else {
    strip.load<kPacked>(target, q.rows, columns, kBlockScale);
  }
#pragma unroll 1
  for (int panel = last_panel; panel >= 0; --panel) strip.reflect<false>(panel, panel - 1);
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
  const SplitPanels panels = take_split_panels(q, c.identity, arena, stream);
  split_panels(q, panels, {0, q.count}, stream);
  reflect_by_split_panels(q, panels, c, plan.warps, arena, stream);
}

void reflect_by_split_panels(const Reflectors& q, const SplitPanels& panels, const Reflected& c,
                             int warps, Arena arena, Stream stream) {
  int* done = arena.take<int>(q.batch);
  launch(
      has_packed_runs(c.matrices, q.rows) ? tensor_strip_kernel<true> : tensor_strip_kernel<false>,
      TensorStrip::shape(q, c.columns, warps), stream, q, c, panels, done);
  if (!c.identity) return;
  // The small entries of Q matter where rows have very different weights.
  Reflectors rest = q;
  rest.skip = done;
  int lanes = 1;
  while (lanes * kStripLaneBytes < q.rows * int(sizeof(float))) lanes *= 2;
  reflect_strips(rest, c, {lanes, 256, 0, false, 0, 0, 0}, stream);
}

}  // namespace fl
