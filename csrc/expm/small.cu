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
    RegisterTile second = group.times(first, n_), third = group.times(second, n_);
    const Squarings<R> squarings(largest, norm(second), norm(third));
    const R factor = squarings.factor;
    RegisterTile p, q, r, s;
    group.for_each(first, [&](int i, int j, T entry) {
      const int c = j - group.lane();
      const Cubics<T> cubics{i == j, entry * factor, second.at[c][i] * (factor * factor),
                             third.at[c][i] * (factor * factor * factor)};
      p.at[c][i] = cubics.p(), q.at[c][i] = cubics.q(), r.at[c][i] = cubics.r(),
      s.at[c][i] = cubics.s();
    });
    group.set_left(s);
    const RegisterTile y = group.times(s, n_, r);
    group.for_each(q, [&](int i, int j, T& entry) { entry = entry + y.at[j - group.lane()][i]; });
    group.set_left(q);
    return power(group.times(y, n_, p), squarings.count);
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
