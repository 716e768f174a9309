// Gives the small eigenvalues of a float32 graded matrix their digits, by two-sided block Jacobi
// (jacobi/block_sweeps.cuh) on Vᵀ A V. It starts from the eigensolver's V if that is whole, which
// leaves few sweeps, and else from the identity.
#include "eigh_large/graded.cuh"

#include "core/group_phase.cuh"

namespace fl {
namespace {

using jacobi::kThreads, jacobi::kWidth, jacobi::Sides, jacobi::Work;
using Task = jacobi::Task<float, Sides::kTwo>;

// About 8 suffice. What outlasts these is rounding that the scales did not foresee.
constexpr int kMostSweeps = 24;

struct Refinement {
  EighProblem problem;
  Tridiagonal t;
  Columns wanted;

  FL_DEVICE Scaling<float> scaling(const Task& task) const {
    return Scaling(from_leading_bits<float>(t.status[task.index].largest));
  }
  FL_DEVICE float* vector(const Task& task, int j) const {
    return static_cast<float*>(problem.vectors) + (task.index * wanted.width + j) * t.n;
  }

  // X = A V, with a thread for each row.
  FL_DEVICE void multiply(const Task& task) const {
    const int n = t.n;
    const Matrix<float> a(problem.a, task.index);
    const double down = scaling(task).down;
    auto& slab = task.shared().gram;
#pragma unroll 1
    for (int i = thread_index(); i < round_up(n, kThreads); i += kThreads) {
      double sums[kWidth] = {};
#pragma unroll 1
      for (int first = 0; first < n; first += kWarp) {
        sync_block();
        for (int c = warp_index(), k = first + lane_index(); c < kWidth; c += kThreads / kWarp) {
          const int j = task.column(c);
          slab[c][lane_index()] = load_global(vector(task, j) + k, j < n && k < n);
        }
        sync_block();
#pragma unroll 2
        for (int k = 0; k < kWarp; ++k) {
          const double entry = a.load_hermitian(i, first + k, i < n && first + k < n);
#pragma unroll
          for (int c = 0; c < kWidth; ++c) sums[c] = fma(entry, slab[c][k], sums[c]);
        }
      }
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        task.stack().store(i, task.column(c), sums[c] * down, i < n && task.column(c) < n);
      }
    }
  }

  FL_DEVICE void load(const Task& task) const {
    const int n = t.n;
    const bool whole = problem.vectors && wanted.width == n;
    const Matrix<float> a(problem.a, task.index);
    const float down = scaling(task).down;
    if (whole) multiply(task);
    task.for_own_entries([&](int i, int, int j) {
      if (i >= n) task.stack().store(i, j, whole ? vector(task, j)[i - n] : float(i - n == j));
      if (i < n && !whole) task.stack().store(i, j, a.load_hermitian(i, j) * down);
    });
  }

  // Σ scale · v², which an eigenvalue of an indefinite or singular matrix may be far below.
  FL_DEVICE void set_floors(const Task& task) const {
    const float *scales = t.scale<float>(task.index), down = scaling(task).down;
    for (int c = warp_index(); c < kWidth; c += kThreads / kWarp) {
      const int j = task.column(c);
      float sum = 0;
#pragma unroll 4
      for (int i = lane_index(); i < t.n; i += kWarp) {
        sum += scales[i] * down * squared(task.stack().load(t.n + i, j, j < t.n));
      }
      sum = group_sum(sum);
      if (lane_index() == 0) task.shared().floors[c] = fmax(sum, kLeastScale);
    }
  }

  FL_DEVICE void store(const Task& task) const {
    const int n = t.n;
    int* places = task.shared().ranks;
    if (const int c = thread_index(); c < kWidth) {
      places[c] =
          task.column(c) < n ? rank_of(task.diagonal(), n, task.column(c)) - wanted.first : -1;
    }
    sync_block();
    for (int c = warp_index(); c < kWidth; c += kThreads / kWarp) {
      const int j = task.column(c), place = places[c];
      if (unsigned(place) >= unsigned(wanted.width)) continue;
      float* value = static_cast<float*>(problem.values) + task.index * wanted.width + place;
      if (lane_index() == 0)
        *value = fmin(fmax(float(task.diagonal()[j] * scaling(task).up), -kLargest<float>),
                      kLargest<float>);
      if (!problem.vectors) continue;
      float* out = vector(task, place);
      for (int i = lane_index(); i < n; i += kWarp) out[i] = task.stack().load(n + i, j);
      sync_warp();
      fix_phase_by_group(out, n);
    }
  }
};

FL_KERNEL(kThreads, 2)
refine_eigenpairs_kernel(Refinement refinement, Work work) {
  jacobi::run_sweeps<float, Sides::kTwo>(
      work, kMostSweeps, [&](const Task& task) { refinement.load(task); },
      [&](const Task& task) { refinement.set_floors(task); },
      [&](const Task& task, bool) { refinement.store(task); });
}

}  // namespace

void refine_eigenpairs(const EighProblem& problem, const Tridiagonal& t, Columns wanted, Work work,
                       int blocks, Arena arena, Stream stream) {
  work.take_stacks<float>(problem.batch, arena);
  launch(refine_eigenpairs_kernel,
         {lesser<int64_t>(problem.batch * work.pairs, blocks), kThreads, sizeof(Task::Storage)},
         stream, Refinement{problem, t, wanted}, work);
}

}  // namespace fl
