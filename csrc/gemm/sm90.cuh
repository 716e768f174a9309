// What the sm90 GEMMs share. A block takes 128×128 tiles in turn. Its last warpgroup fetches
// the operands into rings in shared memory, and the first two multiply 64 rows each. While they
// store a tile, the fetcher is already at the next one. A narrow tile has 64 columns, and so one
// slab of B across in place of two.
#pragma once

#include "gemm/long_sum.cuh"
#include "gemm/slab.cuh"
#include "gemm/task.cuh"
#include "hopper.cuh"

namespace fl {

constexpr int kSm90Side = 2 * kTile, kSm90Threads = 3 * kTileThreads;

template <class T>
using Sm90Task = GemmTask<T, kSm90Side>;

// An operand, as outer index by inner.
template <class T, bool kInnerContiguous>
struct Source {
  using Target = Slab<T, kInnerContiguous>;
  static constexpr int kTileK = Target::kTileK;
  Matrix<T> matrix;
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

// Two narrow tiles share the place of a wide one.
template <int kAcross>
FL_HOST_DEVICE int halves_of(const GemmProblem& problem) {
  return kAcross == 1 && problem.columns > kTile ? 2 : 1;
}

// Calls body(task) for the block's tiles.
template <class T, int kAcross, class Body>
FL_DEVICE void for_each_task(const GemmProblem& problem, int count, Body body) {
  const unsigned last_half = halves_of<kAcross>(problem) - 1;
#pragma unroll 1
  for (unsigned number = blockIdx.x; number < unsigned(count); number += gridDim.x) {
    Sm90Task<T> task(problem, number >> last_half);
    task.column += (number & last_half) * kTile;
    if (task.needed && (kAcross == 2 || task.column < problem.columns)) body(task);
  }
}

// The slabs of all of a block's tiles are numbered through.
template <class T, bool kRowMajorA, bool kColumnMajorB, int kAcross, int kStages>
struct SlabRing {
  using Left = Source<T, kRowMajorA>;
  using Right = Source<T, kColumnMajorB>;

  Slab<T, kRowMajorA> a[kStages][2];
  Slab<T, kColumnMajorB> b[kStages][kAcross];
  Mailbox copied[kStages], read[kStages];

  // A barrier must follow.
  FL_DEVICE void open(int readers) {
    if (const int i = thread_index(); i < kStages)
      copied[i].open(2 * kTileThreads), read[i].open(readers);
  }

  FL_DEVICE void fetch(const Left& left, const Right& right, unsigned& slab) {
#pragma unroll 1
    for (int step = 0; step * Left::kTileK < left.size_k; ++step, ++slab) {
      const unsigned slot = slab % kStages;
      if (slab >= kStages) read[slot].await(slab / kStages - 1);
      left.fetch(a[slot], step);
      right.fetch(b[slot], step);
      copied[slot].arrive_after_copies();
    }
  }

  // All that the fetcher does for a GEMM.
  FL_DEVICE void fetch(const GemmProblem& problem, int count) {
    unsigned slab = 0;
    for_each_task<T, kAcross>(problem, count, [&](const Sm90Task<T>& task) {
      fetch({task.a(problem), problem.rows - task.row, task.size_k, task.a_band(problem)},
            {task.b(problem).transposed(), problem.columns - task.column, task.size_k,
             task.b_band(problem)},
            slab);
    });
    await_all_copies();
  }
};

// A multiplying warpgroup has L2 fetch its part of a column-major addend, for the epilogue.
template <int kAcross, class T>
FL_DEVICE void prefetch_addend(const GemmProblem& problem, const Sm90Task<T>& task) {
  const int row = task.row + threadIdx.x / kTileThreads * kTile, own = threadIdx.x % kTileThreads;
  if (!problem.addend.data || own >= lesser(kAcross * kTile, problem.columns - task.column)) return;
  const Matrix<T> addend(problem.addend, task.index);
#pragma unroll
  for (int i = 0; i < kTile; i += 128 / sizeof(T)) {
    if (row + i < problem.rows) prefetch(addend.address(row + i, task.column + own));
  }
}

// Whether narrow tiles hold all columns, or give work to blocks that would have none.
inline bool is_narrow(const GemmProblem& problem) {
  return problem.columns <= kTile || 2 * Sm90Task<float>::count(problem) <= problem.blocks;
}

// The kernel's second argument is the number of tiles.
template <int kAcross>
void launch_sm90(void (*kernel)(GemmProblem, int), int threads, size_t shared_bytes,
                 const GemmProblem& problem, Stream stream) {
  const int64_t count = Sm90Task<float>::count(problem) * halves_of<kAcross>(problem);
  require(count <= INT32_MAX, "too many tiles for one launch");
  const int64_t blocks = problem.blocks ? lesser<int64_t>(count, problem.blocks) : count;
  launch(kernel, {blocks, threads, shared_bytes}, stream, problem, int(count));
}

}  // namespace fl
