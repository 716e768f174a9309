// The exponential up to 32×32 in one launch: a thread or part of a warp for each matrix.
// See taylor.cuh for the method.
#include "core/lane_group.cuh"
#include "expm/taylor.cuh"

namespace fl {
namespace {

template <class T, int N>
class SmallExpm {
  using R = Real<T>;
  using Lanes = LaneGroup<T, N>;
  using RegisterTile = typename Lanes::RegisterTile;

 public:
  Lanes group;

  FL_DEVICE SmallExpm(int64_t batch, int n) : group(batch), n_(n) {}

  FL_DEVICE RegisterTile of(RegisterTile first) {
    R largest = 0;
    group.for_each(first, [&](int, int, T x) { largest = fmax(largest, magnitude(x)); });
    largest = group_max(largest, Lanes::kLanes);
    scale(first, Scaling(largest).down);
    group.set_left(first);
    RegisterTile second = group.times(first, n_), x = group.times(second, n_);
    const Squarings<R> squarings(largest, norm(second), norm(x));
    const R factor = squarings.factor;
    scale(first, factor), scale(second, factor * factor), scale(x, factor * factor * factor);
    group.set_left(x);
#pragma unroll
    for (int k = kTaylorGroups<T> - 1; k >= 0; --k) {
      const TaylorGroup<R> terms(k);
      const bool is_last = k == kTaylorGroups<T> - 1;
      RegisterTile sum;
      group.for_each(sum, [&](int i, int j, T& entry) {
        const int c = j - group.lane();
        entry = terms.sum(i == j, first.at[c][i], second.at[c][i],
                          is_last ? x.at[c][i] * terms.of[3] : T(0));
      });
      x = is_last ? sum : group.times(x, n_, sum);
    }
    return power(x, squarings.count);
  }

 private:
  const int n_;

  FL_DEVICE static void scale(RegisterTile& x, R factor) {
    Lanes::for_each(x, [&](int, int, T& entry) { entry = entry * factor; });
  }

  FL_DEVICE static R norm(RegisterTile& x) {
    R sums[Lanes::kHeld] = {}, most = 0;
    Lanes::for_each(x, [&](int, int j, T entry) { sums[j - Lanes::lane()] += abs1(entry); });
#pragma unroll
    for (int c = 0; c < Lanes::kHeld; ++c) most = fmax(most, sums[c]);
    return group_max(most, Lanes::kLanes);
  }

  // The groups of a warp square together, and each keeps what it has once it is done.
  FL_DEVICE RegisterTile power(RegisterTile excess, int count) {
    unsigned ones = ~0u;
#pragma unroll 1
    for (int step = 0; Lanes::kLanes == 1 ? step < count : ballot(step < count) != 0; ++step) {
      unsigned far = 0;
      group.for_each(excess, [&](int i, int j, T& entry) {
        if (i == j && step < count && (ones >> j & 1) && is_far_from_one(entry))
          far |= 1u << j, entry = entry + T(1);
      });
      ones ^= Lanes::kLanes == 1 ? far : group_ballot(far != 0, Lanes::kLanes);
      group.set_left(excess);
      const RegisterTile square = group.times(excess, n_);
      group.for_each(excess, [&](int i, int j, T& entry) {
        const R weight = R(ones >> i & 1) + R(ones >> j & 1);
        if (step < count) entry = square.at[j - group.lane()][i] + entry * weight;
      });
    }
    group.for_each(excess, [&](int i, int j, T& entry) {
      if (i == j) entry = entry + T(R(ones >> j & 1));
    });
    return excess;
  }
};

template <class T, int N>
FL_KERNEL((LaneGroup<T, N>::kThreads), 1)
expm_small_kernel(ExpmProblem problem) {
  const int n = problem.n;
  SmallExpm<T, N> expm(problem.batch, n);
  const auto result = expm.of(expm.group.load(Matrix<T>(problem.a, expm.group.number), n, n));
  expm.group.store_dense(static_cast<T*>(problem.out), n, n, result);
}

}  // namespace

void expm_small(const ExpmProblem& problem, Stream stream) {
  with_lane_group(problem.dtype, problem.n, [&](auto scalar, auto size) {
    using T = decltype(scalar);
    constexpr int N = decltype(size)::value;
    launch(expm_small_kernel<T, N>, LaneGroup<T, N>::shape(problem.batch), stream, problem);
  });
}

}  // namespace fl
