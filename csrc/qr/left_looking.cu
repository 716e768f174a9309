// QR of many float32 matrices of up to 1,024 rows, left-looking by blocks of columns. See LAPACK's
// left-looking variant of geqrf.
//
// All earlier reflectors pass over a block on tensor cores (tensor_strip.cuh), and plain strips
// (strips.cu) then find its own. A matrix that turns out to have light rows is left alone from then
// on, and plain strips factor all of it at the end.
#include "qr/qr.h"
#include "reflectors/tensor_strip.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256;

// Writes the block's finished rows to R, and the rest to where its reflectors will be.
template <bool kPacked>
FL_KERNEL(kMostWarps* kWarp, 1)
update_block_kernel(StripQr problem, SplitPanels panels, Columns block) {
  const int strips = ceil_div(block.width, kSplitWidth), index = blockIdx.x / strips;
  const int first = block.first + blockIdx.x % strips * kSplitWidth, rows = problem.q.rows;
  const int columns = problem.columns - first, count = block.first / kSplitWidth;
  if (panels.is_light(index)) return;
  TensorStrip strip(panels, index);
  strip.fetch(0);
  strip.load<kPacked>(Matrix<float>(problem.a, index).from(0, first), rows, columns, 1);
  strip.normalize();
  bool light = false;
  strip.for_each_chunk([&](int, FloatChunk& chunk) { light |= has_light_row(chunk, kSplitWidth); });
  if (light) panels.light[index] = 1;
#pragma unroll 1
  for (int panel = 0; panel < count; ++panel)
    strip.reflect<true>(panel, panel + 1 < count ? panel + 1 : -1);
  strip.restore();
  strip.for_each_chunk([&](int top, FloatChunk& chunk) {
    const Matrix<float> target(top < block.first ? problem.r : problem.q.vectors, index);
    chunk.store(target.from(top, first), rows - top,
                [&](int j) { return chunk.column(j) < columns ? chunk.column(j) : -1; });
  });
}

// Marks the matrices that have light rows, or those that have none, and all that are skipped.
FL_KERNEL(kThreads, 1)
mark_kernel(Reflectors q, const int* light, bool wanted, int* out) {
  const int64_t i = global_thread_index();
  if (i < q.batch) out[i] = bool(light[i]) == wanted || (q.skip && q.skip[i]);
}

}  // namespace

void qr_left_looking(const StripQr& problem, const Reflected& basis, const QrPlan& plan,
                     Arena arena, Stream stream) {
  const Reflectors& q = problem.q;
  require(problem.columns == q.count, "the matrix is wide");
  const SplitPanels panels = take_split_panels(q, true, arena, stream);
  const Launch each_matrix{ceil_div(q.batch, kThreads), kThreads};
  if (q.skip) launch(mark_kernel, each_matrix, stream, q, panels.light, true, panels.light);
  int first = 0;
  for (const auto& [width, strips] : plan.blocks) {
    require(first % kSplitWidth == 0, "invalid blocks");
    launch(
        has_packed_runs(problem.a, q.rows) ? update_block_kernel<true> : update_block_kernel<false>,
        TensorStrip::shape(q, first ? width : 0, plan.block_warps), stream, problem, panels,
        Columns{first, width});
    Reflectors own = q.from<float>(first);
    own.count = width, own.skip = panels.light;
    qr_strips({own, first ? own.vectors : problem.a, problem.r.from<float>(first, first), width,
               problem.r_rows - first, problem.packed},
              strips, arena, stream);
    split_panels(q, panels, {first, width}, stream);
    first += width;
  }
  StripQr rest = problem;
  int* done = arena.take<int>(q.batch);
  launch(mark_kernel, each_matrix, stream, q, panels.light, false, done);
  rest.q.skip = done;
  qr_strips(rest, plan.strips, arena, stream);
  if (basis.columns) reflect_by_split_panels(q, panels, basis, plan.block_warps, arena, stream);
}

}  // namespace fl
