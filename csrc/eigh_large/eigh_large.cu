// Queues the phases of the eigensolver, and undoes their scaling. A matrix that is diagonal or not
// finite skips them all, and gets its exact result, or NaN, at the end.
// See LAPACK's syevd.
#include "eigh_large/eigh_large.h"

#include "core/group_phase.cuh"
#include "eigh_large/graded.cuh"

namespace fl {
namespace {

constexpr int kThreads = 64, kRestored = 4;

// The place of entry j in the ascending order of a diagonal matrix.
template <class T>
FL_DEVICE int diagonal_rank(const Matrix<T>& a, int n, int j, Real<T> value) {
  int rank = 0;
#pragma unroll 2
  for (int first = 0; first < n; first += kWarp) {
    const int i = first + lane_index();
    const Real<T> mine = i < n ? real(a.load(i, i)) : kInfinity<T>;
#pragma unroll 8
    for (int from = 0; from < kWarp; ++from) {
      const Real<T> other = shuffle(mine, from);
      rank += other < value || (other == value && first + from < j);
    }
  }
  return rank;
}

// Undoes the order of a graded matrix's rows in a few of its vectors, by way of `spare`.
template <class T>
FL_DEVICE void restore_rows(const EighProblem& problem, const Tridiagonal& t, int64_t index,
                            int width, int first, T* spare) {
  const int n = t.n;
  const int* order = t.order + index * t.pitch;
  for (int j = first; j < lesser(width, first + kRestored); ++j) {
    T* vector = static_cast<T*>(problem.vectors) + (index * width + j) * n;
    T* copy = spare + (index * n + j) * t.pitch;
#pragma unroll 8
    for (int i = lane_index(); i < n; i += kWarp) copy[order[i]] = vector[i];
    sync_warp();
#pragma unroll 8
    for (int i = lane_index(); i < n; i += kWarp) vector[i] = copy[i];
    sync_warp();
    fix_phase_by_group(vector, n);
  }
}

FL_HOST_DEVICE int finishing_warps(const EighProblem& problem, Columns wanted) {
  return ceil_div(problem.n, kWarp) + (problem.vectors ? ceil_div(wanted.width, kRestored) : 0);
}

// A thread for each eigenvalue, and a warp for the vectors that are still to be written. Further
// warps restore the rows.
template <class T>
FL_KERNEL(kThreads, 1)
finish_kernel(EighProblem problem, Tridiagonal t, const Real<T>* all_values, Columns wanted,
              T* spare, jacobi::Work again, const int* done) {
  using R = Real<T>;
  const int n = problem.n, warps = finishing_warps(problem, wanted), lane = lane_index();
  const int64_t index = global_warp_index() / warps;
  if (index >= problem.batch || (done && done[index])) return;
  const int first = global_warp_index() % warps * kWarp, j = first + lane;
  if (first >= n && !t.graded[index]) return;
  const Status status = t.status[index];
  const R largest = from_leading_bits<R>(status.largest), up = Scaling(largest).up;
  const R* values = all_values + index * t.pitch;

  int info = is_finite(largest) ? kSolved : kNotFinite, place = j;
  if (!info && status.coupled &&
      (status.unconverged || !is_finite(values[0] * up) || !is_finite(values[n - 1] * up))) {
    info = kInaccurate;
  }
  if (first >= n) {
    const int column = (first / kWarp - ceil_div(n, kWarp)) * kRestored;
    if (!info && status.coupled) restore_rows(problem, t, index, wanted.width, column, spare);
    return;
  }
  R value = kNan<R>;
  if (!info && status.coupled) {
    value = load_global(values + j, j < n) * up;
    if constexpr (std::is_same_v<T, float>) {
      const bool doubted = again.counters && j < n && t.graded[index];
      if (doubted && is_buried(t, index, j, Scaling(largest).down, problem.vectors))
        again.enlist(index);
    }
  } else if (!info) {
    const Matrix<T> a(problem.a, index);
    value = real(a.load(j, j, j < n));
    place = diagonal_rank(a, n, j, value);
  }
  place -= wanted.first;
  const bool kept = j < n && unsigned(place) < unsigned(wanted.width);
  store_global(static_cast<R*>(problem.values) + index * wanted.width + place, value, kept);
  if (j == 0) problem.info[index] = info;
  if (!problem.vectors || (info == kSolved && status.coupled)) return;

  for (unsigned rest = ballot(kept); rest; rest &= rest - 1) {
    const int from = __ffs(rest) - 1;
    T* vector =
        static_cast<T*>(problem.vectors) + (index * wanted.width + shuffle(place, from)) * n;
    for (int i = lane; i < n; i += kWarp) {
      vector[i] = info ? not_a_number<T>() : T(R(i == first + from));
    }
  }
}

}  // namespace

void eigh_large(const EighProblem& problem, Arena arena, const EighPlan& plan, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    using R = Real<T>;
    const bool banded = plan.two_stages.blocks;
    const int n = problem.n, pitch = round_up(n, banded ? kBandwidth : 4);
    const int64_t batch = problem.batch, places = batch * pitch;
    const auto again =
        plan.jacobi_blocks ? jacobi::Work(batch, n, n, true, 1, arena) : jacobi::Work{};
    const Tridiagonal t{problem.dtype,
                        batch,
                        n,
                        pitch,
                        arena.take<R>(places),
                        arena.take<R>(places),
                        arena.take<Status>(batch),
                        arena.take<int>(batch),
                        arena.take<int>(batch),
                        arena.take<int>(places),
                        arena.take<R>(places),
                        again.counters,
                        again.counter_count};
    const Arena afterwards = arena;
    R* values = arena.take<R>(places);
    T* taus = arena.take<T>(places);
    const int64_t each = int64_t(pitch) * (banded ? pitch + kBandwidth : n);
    T* reflectors = problem.vectors || banded ? arena.take<T>(batch * each) : nullptr;
    const Reflectors q{problem.dtype, batch, n,     n, {reflectors, each, 1, pitch, false},
                       taus,          pitch, t.skip};

    void* spare = plan.wanted.width == n ? problem.vectors : nullptr;
    const BandReduction band =
        banded ? BandReduction(t, q, problem.vectors, arena) : BandReduction();
    if (banded) {
      reduce_to_band(problem.a, band, spare, plan.done, plan.two_stages.panels, arena, stream);
      chase_bulges(band, plan.two_stages.blocks, arena, stream);
    } else {
      tridiagonalize(problem.a, t, reflectors, taus, spare, plan.streaming, plan.stages, plan.done,
                     arena, stream);
    }
    if (problem.vectors) {
      constexpr int kParts = kIsComplex<T> ? 2 : 1;
      const int64_t entries = int64_t(n) * plan.wanted.width;
      if (kIsComplex<T>) clear_async(problem.vectors, batch * entries * sizeof(T), stream);
      const Matrices real_parts{problem.vectors, kParts * entries, kParts, kParts * n, false};
      divide_and_conquer(t, values, real_parts, plan.wanted, plan.merging, arena, stream);
      if (banded) reflect_chased(band, real_parts, plan.wanted.width, arena, stream);
      reflect(q, {{problem.vectors, entries, 1, n, false}, plan.wanted.width, false, true},
              plan.back, arena, stream);
    } else {
      bisect(t, values, plan.bisection_lanes, stream);
    }
    const int64_t threads = batch * finishing_warps(problem, plan.wanted) * kWarp;
    launch(finish_kernel<T>, {ceil_div(threads, kThreads), kThreads}, stream, problem, t, values,
           plan.wanted, reflectors, again, plan.done);
    if (plan.jacobi_blocks) {
      require(std::is_same_v<T, float>, "Jacobi follows the reduction in float32 only");
      refine_eigenpairs(problem, t, plan.wanted, again, plan.jacobi_blocks, afterwards, stream);
    }
  });
}

}  // namespace fl
