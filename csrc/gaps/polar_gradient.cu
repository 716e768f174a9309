// The gradient of a small A = U H, in the eigenbasis V of H. A group (lane_group.cuh) has one
// matrix. _ops/polar/sylvester.py has the same rules in torch ops. See Gawlik and Leok, "Iterative
// computation of the Fréchet derivative of the polar decomposition", 2017.
#include "core/lane_group.cuh"
#include "gaps/ties.cuh"

namespace fl {
namespace {

// Divides by a singular value, or the sum of two.
template <class T>
class Quotients {
  using R = Real<T>;
  static constexpr R kMostNoise = 1e-2;  // Of a numerator's size.

 public:
  FL_DEVICE Quotients(const GapProblem& problem, int64_t index) : ties_(problem, index) {
    // The null space is off by rounding over the least value beside it.
    R least = ties_.norm();
    for (int j = 0; j < problem.n; ++j) {
      const R value = fabs(Matrix<R>(problem.values, index).load(0, j));
      least = ties_.is_near(value) ? least : fmin(least, value);
    }
    condition_ = fmin(least > 0 ? ties_.norm() / least : 1,
                      kMostNoise / (Ties<T>::kQuiet * R(problem.rounding)));
  }

  // NaN where a divisor has no correct digit, unless the numerator has none either.
  FL_DEVICE T of(T x, R by, R size) const {
    if (ties_.vanishes(magnitude(x), by, size * condition_, true)) return T(0);
    return fabs(by) > 4 * kEpsilon<T> * ties_.norm() ? ties_.divided(x, by) : not_a_number<T>();
  }

  // x (a - b) / (a + b). Between values that are noise, any weight within ±1 is as good.
  FL_DEVICE T weighed(T x, R a, R b, R size) const {
    if (ties_.is_near(a) && ties_.is_near(b))
      a = fabs(a), b = fabs(b);
    else if (ties_.is_near(a + b))
      return of(x * (a - b), a + b, size * fabs(b));
    return a == b ? T(0) : x * ((a - b) / (a + b));
  }

 private:
  const Ties<T> ties_;
  R condition_;
};

template <class T, int N>
FL_KERNEL((LaneGroup<T, N>::kThreads), 1)
polar_gradient_kernel(GapProblem problem) {
  using R = Real<T>;
  using Lanes = LaneGroup<T, N, R>;
  using RegisterTile = typename Lanes::RegisterTile;
  Lanes group(problem.batch);
  const int n = problem.n, rows = problem.left.rows;
  const int64_t index = group.number;
  const Matrix<T> v(problem.right.vectors, index);
  const Quotients<T> quotients(problem, index);
  R mine[Lanes::kHeld];
  group.set_terms([&](int j) {
    return mine[j - group.lane()] = Matrix<R>(problem.values, index).load(0, j, j < n);
  });
  // Returns x V, and notes the largest entry of x.
  R size;
  const auto turned = [&](const RegisterTile& x) {
    size = 0;
#pragma unroll
    for (int c = 0; c < Lanes::kHeld; ++c) size = fmax(size, group.column_size(x, c));
    size = group_max(size, Lanes::kLanes);
    group.set_left(x);
    return group.times(group.load(v, n, n), n);
  };

  RegisterTile middle = {}, outside = {};
  if (problem.right.cotangent.data) {
    middle =
        turned(group.hermitian_part(group.load(Matrix<T>(problem.right.cotangent, index), n, n)));
    group.set_left(group.load(v.adjoint(), n, n));
    middle = group.times(middle, n);
    group.for_each_in_turn(middle, n, [&](int i, int j, T& entry) {
      if (j < n)
        entry = entry + quotients.weighed(entry, group.terms(i), mine[j - group.lane()], size);
    });
  }
  const RegisterTile w = turned(group.load(Matrix<T>(problem.left.vectors, index), rows, n));
  if (problem.left.cotangent.data) {
    outside = turned(group.load(Matrix<T>(problem.left.cotangent, index), rows, n));
    group.set_left(group.adjoint(w));
    RegisterTile inside = group.times(outside, rows);
    group.set_left(w);
    group.for_each(inside, [](int, int, T& entry) { entry = -entry; });
    if (rows > n) outside = group.times(inside, n, outside);
    group.for_each_in_turn(outside, rows, [&](int, int j, T& entry) {
      entry = rows > n && j < n ? quotients.of(entry, mine[j - group.lane()], size) : T(0);
    });
    const RegisterTile mirror = group.adjoint(inside);
    group.for_each(inside,
                   [&](int i, int j, T& entry) { entry = mirror.at[j - group.lane()][i] - entry; });
    group.for_each_in_turn(inside, n, [&](int i, int j, T& entry) {
      if (j < n) entry = quotients.of(entry, group.terms(i) + mine[j - group.lane()], size);
    });
    group.for_each(middle,
                   [&](int i, int j, T& entry) { entry = entry + inside.at[j - group.lane()][i]; });
  } else {
    group.set_left(w);
  }
  group.set_left(group.times(middle, n, outside));
  RegisterTile x = group.times(group.load(v.adjoint(), n, n), n);
  const bool failed = has_failed<T>(problem.left.vectors, index);
  group.for_each(x, [&](int, int, T& entry) { entry = failed ? T(0) : entry; });
  group.store_dense(static_cast<T*>(problem.out.data), rows, n, x);
}

}  // namespace

void polar_gradient(const GapProblem& problem, Stream stream) {
  with_roomy_group(problem.dtype, problem.left.rows, [&](auto scalar, auto size) {
    using T = decltype(scalar);
    constexpr int N = decltype(size)::value;
    launch(polar_gradient_kernel<T, N>, LaneGroup<T, N, Real<T>>::shape(problem.batch), stream,
           problem);
  });
}

}  // namespace fl
