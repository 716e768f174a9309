// Queues the phases of the eigensolver, and undoes their scaling. A matrix that is diagonal or not
// finite skips them all, and gets its exact result, or NaN, at the end.
#include "eigh_large/eigh_large.h"

#include "core/collective.cuh"
#include "core/matrix.cuh"

namespace fl {
namespace {

constexpr int kThreads = 64;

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

// A thread for each eigenvalue, and a warp for the vectors that are still to be written.
template <class T>
FL_KERNEL(kThreads, 1)
finish_kernel(EighProblem problem, Tridiagonal t, const Real<T>* all_values, Columns wanted) {
  using R = Real<T>;
  const int n = problem.n, warps = ceil_div(n, kWarp), lane = lane_index();
  const int64_t index = global_warp_index() / warps;
  if (index >= problem.batch) return;
  const int first = global_warp_index() % warps * kWarp, j = first + lane;
  const Status status = t.status[index];
  const R largest = from_leading_bits<R>(status.largest), up = Scaling(largest).up;
  const R* values = all_values + index * t.pitch;

  int info = kSolved, place = j;
  R value = kNan<R>;
  if (!is_finite(largest)) {
    info = kNotFinite;
  } else if (!status.coupled) {
    const Matrix<T> a(problem.a, index);
    value = real(a.load(j, j, j < n));
    place = diagonal_rank(a, n, j, value);
  } else if (status.unconverged || !is_finite(values[0] * up) || !is_finite(values[n - 1] * up)) {
    info = kInaccurate;
  } else {
    value = load_global(values + j, j < n) * up;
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
    const int n = problem.n, pitch = round_up(n, 4);
    const int64_t batch = problem.batch, places = batch * pitch;
    const Tridiagonal t{problem.dtype,
                        batch,
                        n,
                        pitch,
                        arena.take<R>(places),
                        arena.take<R>(places),
                        arena.take<Status>(batch),
                        arena.take<int>(batch)};
    R* values = arena.take<R>(places);
    T* taus = arena.take<T>(places);
    T* reflectors = problem.vectors ? arena.take<T>(places * n) : nullptr;

    tridiagonalize(problem.a, t, reflectors, taus, plan.streaming, plan.stages, arena, stream);
    if (problem.vectors) {
      constexpr int kParts = kIsComplex<T> ? 2 : 1;
      const int64_t entries = int64_t(n) * plan.wanted.width;
      if (kIsComplex<T>) clear_async(problem.vectors, batch * entries * sizeof(T), stream);
      const Matrices real_parts{problem.vectors, kParts * entries, kParts, kParts * n, false};
      divide_and_conquer(t, values, real_parts, plan.wanted, plan.merging, arena, stream);
      const Matrices v{reflectors, int64_t(pitch) * n, 1, pitch, false};
      reflect({problem.dtype, batch, n, n, v, taus, pitch, t.skip},
              {{problem.vectors, entries, 1, n, false}, plan.wanted.width, false, true}, plan.back,
              arena, stream);
    } else {
      bisect(t, values, plan.bisection_lanes, stream);
    }
    launch(finish_kernel<T>, {ceil_div(batch * round_up(n, kWarp), kThreads), kThreads}, stream,
           problem, t, values, plan.wanted);
  });
}

}  // namespace fl
