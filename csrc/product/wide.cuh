// What the wide products share. A block takes 128×128 tiles in turn. Its last warpgroup supplies
// the operands through rings in shared memory, and the other two multiply 64 rows each. While they
// store a tile, the supplier is already at the next one.
#pragma once

#include "hopper.cuh"
#include "product/long_sum.cuh"
#include "product/slab.cuh"
#include "product/task.cuh"

namespace fl {

constexpr int kWideSide = 2 * kTile, kWideThreads = 3 * kTileThreads;

template <class R>
using WideTask = ProductTask<R, kWideSide>;

// An operand, as outer index by inner.
template <class R, bool kInnerContiguous>
struct Source {
  using Target = Slab<R, kInnerContiguous>;
  static constexpr int kDepth = Target::kDepth;
  Matrix<R> matrix;
  int outers, depth;
  Band band;

  FL_DEVICE void fetch(Target (&slabs)[2], int step) const {
    const int k = step * kDepth;
    const bool aligned = Target::is_aligned(matrix);
    if (aligned && outers >= kWideSide && k + kDepth <= depth &&
        band.from(0, k).covers(kWideSide, kDepth)) {
      slabs[0].fetch_whole(matrix.from(0, k));
      slabs[1].fetch_whole(matrix.from(kTile, k));
      return;
    }
#pragma unroll 1
    for (int i = 0; i < kWideSide; i += kTile) {
      slabs[i / kTile].fetch(matrix.from(i, k), aligned, outers - i, depth - k, band.from(i, k));
    }
  }
};

// Calls body(task) for the block's tiles.
template <class R, class Body>
FL_DEVICE void for_each_task(const ProductProblem& problem, int count, Body body) {
#pragma unroll 1
  for (unsigned number = blockIdx.x; number < unsigned(count); number += gridDim.x) {
    if (const WideTask<R> task(problem, number); task.needed) body(task);
  }
}

// Calls body(a, b, step) for each slab of the block's tiles, with the two sources.
template <class R, bool kRowMajorA, bool kColumnMajorB, class Body>
FL_DEVICE void for_each_slab(const ProductProblem& problem, int count, Body body) {
  for_each_task<R>(problem, count, [&](const WideTask<R>& task) {
    const Source<R, kRowMajorA> a{task.a(problem), problem.rows - task.row, task.depth,
                                  task.a_band(problem)};
    const Source<R, kColumnMajorB> b{task.b(problem).transposed(), problem.columns - task.column,
                                     task.depth, task.b_band(problem)};
#pragma unroll 1
    for (int step = 0; step * a.kDepth < task.depth; ++step) body(a, b, step);
  });
}

// A multiplying warpgroup has L2 fetch its part of a column-major addend, for the epilogue.
template <class R>
FL_DEVICE void prefetch_addend(const ProductProblem& problem, const WideTask<R>& task) {
  const int row = task.row + threadIdx.x / kTileThreads * kTile;
  const int column = task.column + threadIdx.x % kTileThreads;
  if (!problem.addend.data || column >= problem.columns) return;
  const Matrix<R> addend(problem.addend, task.index);
#pragma unroll
  for (int i = 0; i < kTile; i += 128 / sizeof(R)) {
    if (row + i < problem.rows) prefetch(addend.address(row + i, column));
  }
}

// The kernel's second argument is the number of tiles.
template <class R>
void launch_wide(void (*kernel)(ProductProblem, int), size_t shared_bytes,
                 const ProductProblem& problem, Stream stream) {
  const int64_t count = WideTask<R>::count(problem);
  require(count <= INT32_MAX, "too many tiles for one launch");
  const int64_t blocks = problem.blocks ? lesser<int64_t>(count, problem.blocks) : count;
  launch(kernel, {blocks, kWideThreads, shared_bytes}, stream, problem, int(count));
}

}  // namespace fl
