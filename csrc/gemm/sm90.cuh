// What the sm90 GEMMs share. A block takes 128×128 tiles in turn. Its last warpgroup fetches
// the operands into rings in shared memory, and the first two multiply 64 rows each. While they
// store a tile, the fetcher is already at the next one. A result of up to 64 columns has narrow
// tiles, with one slab of B across in place of two.
#pragma once

#include "gemm/long_sum.cuh"
#include "gemm/slab.cuh"
#include "gemm/task.cuh"
#include "hopper.cuh"

namespace fl {

constexpr int kSm90Side = 2 * kTile, kSm90Threads = 3 * kTileThreads;

template <class R>
using Sm90Task = GemmTask<R, kSm90Side>;

// An operand, as outer index by inner.
template <class R, bool kInnerContiguous>
struct Source {
  using Target = Slab<R, kInnerContiguous>;
  static constexpr int kTileK = Target::kTileK;
  Matrix<R> matrix;
  int outers, size_k;
  Band band;

  template <int kCount>
  FL_DEVICE void fetch(Target (&slabs)[kCount], int step) const {
    const int k = step * kTileK;
    const bool aligned = Target::is_aligned(matrix);
    if (aligned && outers >= kCount * kTile && k + kTileK <= size_k &&
        band.from(0, k).covers(kCount * kTile, kTileK)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) slabs[i].fetch_whole(matrix.from(i * kTile, k));
      return;
    }
#pragma unroll 1
    for (int i = 0; i < kCount * kTile; i += kTile) {
      slabs[i / kTile].fetch(matrix.from(i, k), aligned, outers - i, size_k - k, band.from(i, k));
    }
  }
};

// Calls body(task) for the block's tiles.
template <class R, class Body>
FL_DEVICE void for_each_task(const GemmProblem& problem, int count, Body body) {
#pragma unroll 1
  for (unsigned number = blockIdx.x; number < unsigned(count); number += gridDim.x) {
    if (const Sm90Task<R> task(problem, number); task.needed) body(task);
  }
}

// Calls body(a, b, step) for each slab of the block's tiles, with the two sources.
template <class R, bool kRowMajorA, bool kColumnMajorB, class Body>
FL_DEVICE void for_each_slab(const GemmProblem& problem, int count, Body body) {
  for_each_task<R>(problem, count, [&](const Sm90Task<R>& task) {
    const Source<R, kRowMajorA> a{task.a(problem), problem.rows - task.row, task.size_k,
                                  task.a_band(problem)};
    const Source<R, kColumnMajorB> b{task.b(problem).transposed(), problem.columns - task.column,
                                     task.size_k, task.b_band(problem)};
#pragma unroll 1
    for (int step = 0; step * a.kTileK < task.size_k; ++step) body(a, b, step);
  });
}

// A multiplying warpgroup has L2 fetch its part of a column-major addend, for the epilogue.
template <class R>
FL_DEVICE void prefetch_addend(const GemmProblem& problem, const Sm90Task<R>& task) {
  const int row = task.row + threadIdx.x / kTileThreads * kTile;
  const int column = task.column + threadIdx.x % kTileThreads;
  if (!problem.addend.data || column >= problem.columns) return;
  const Matrix<R> addend(problem.addend, task.index);
#pragma unroll
  for (int i = 0; i < kTile; i += 128 / sizeof(R)) {
    if (row + i < problem.rows) prefetch(addend.address(row + i, column));
  }
}

inline bool is_narrow(const GemmProblem& problem) { return problem.columns <= kTile; }

// The kernel's second argument is the number of tiles.
template <class R>
void launch_sm90(void (*kernel)(GemmProblem, int), int threads, size_t shared_bytes,
                 const GemmProblem& problem, Stream stream) {
  const int64_t count = Sm90Task<R>::count(problem);
  require(count <= INT32_MAX, "too many tiles for one launch");
  const int64_t blocks = problem.blocks ? lesser<int64_t>(count, problem.blocks) : count;
  launch(kernel, {blocks, threads, shared_bytes}, stream, problem, int(count));
}

}  // namespace fl
