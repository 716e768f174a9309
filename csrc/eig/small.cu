// The general eigenproblem in one launch: a thread or a warp for each matrix. See LAPACK's geev.
//
// Balancing can spoil the vectors: Watkins, "A case where balancing is harmful", 2006. So those of
// a balanced matrix are tested, and one that misses gets Newton steps: Dongarra, Moler and
// Wilkinson, "Improving the accuracy of computed eigenvalues and eigenvectors", 1983. Only if those
// fail is the matrix solved again unscaled, which can cost small eigenvalues their digits.
#include "core/phase.cuh"
#include "eig/balance.cuh"
#include "eig/eig.h"
#include "eig/schur.cuh"
#include "eig/substitution.cuh"

namespace fl {
namespace {

template <class T, int kLanes>
class SmallEig {
  using R = Real<T>;
  using C = Complex<R>;
  using Lanes = Team<kLanes>;
  using Vector = typename Lanes::template Array<C>;
  using Solver = Substitution<T, typename Lanes::template Grid<T>, Vector>;
  static constexpr int kResidual = 8;  // In units of n eps ‖A‖₁.
  static constexpr int kNewtonSteps = 4;

 public:
  typename Lanes::Space space;

  FL_HOST_DEVICE explicit SmallEig(const EigProblem& problem)
      : n_(problem.n),
        balance_(space, n_),
        schur_(space, n_, problem.vectors),
        x_(space.template grid<C>(n_, problem.vectors ? lesser(n_, kLanes) : 0)),
        u_(space.template grid<C>(n_, problem.vectors ? lesser(n_, kLanes) : 0)),
        v_(space.template grid<C>(n_, problem.vectors ? lesser(n_, kLanes) : 0)) {}

  FL_DEVICE int solve(const Matrix<T>& a, C* values, C* vectors, int most_sweeps) {
#pragma unroll 1
    for (bool may_scale = true;; may_scale = false) {
      const bool scaled = balance_.run(a, schur_.h, schur_.z, may_scale);
      if (!is_finite(balance_.largest)) return kNotFinite;
      bool good = schur_.run(most_sweeps);
      if (good) good = (!vectors || write_vectors(a, vectors, scaled)) && write_values(values);
      if (good || !scaled) return good ? kSolved : kInaccurate;
      Lanes::sync();
    }
  }

 private:
  int n_;
  Balance<T, kLanes> balance_;
  Schur<T, kLanes> schur_;
  typename Lanes::template Grid<C> x_, u_, v_;  // A column for each lane: a vector of H, B and A.

  FL_DEVICE bool write_values(C* values) const {
    bool overflows = false;
    Lanes::sync();
    Lanes::each(0, n_, [&](int j) {
      const C value = values[j] = shifted(schur_.values[j], balance_.exponent);
      overflows |= !is_finite(magnitude(value));
    });
    return !Lanes::any(overflows);
  }

  FL_DEVICE bool write_vectors(const Matrix<T>& a, C* vectors, bool tested) const {
    const R allowed = tested ? kResidual * n_ * kEpsilon<R> * norm(a) : 0;
    bool missed = false;
    Lanes::each(0, n_, [&](int j) {
      if (!kIsComplex<T> && j > 0 && abs1(schur_.h(j, j - 1)) > 0) return;
      const bool is_pair = !kIsComplex<T> && j + 1 < n_ && abs1(schur_.h(j + 1, j)) > 0;
      const Vector v = v_.column(Lanes::lane());
      Solver solver(schur_.h, x_.column(Lanes::lane()), schur_.values[j], {j, 1 + is_pair});
      solver.find_eigenvector();
      for (int i = 0; i < n_; ++i) u_(i, Lanes::lane()) = 0;
      add_to_u(j + 1 + is_pair);
#pragma unroll 1
      for (int step = 0;; ++step) {
        form_v();
        if (!tested || residual(a, schur_.values[j], v) <= allowed) break;
        if ((missed |= step == kNewtonSteps || !improve(a, solver, schur_.values[j]))) break;
      }
      if (is_pair) schur_.values[j + 1] = conj(schur_.values[j]);
      for (int i = 0; i < n_; ++i) {
        missed |= !is_finite(magnitude(v[i]));
        vectors[j * n_ + i] = v[i];
        if (is_pair) vectors[(j + 1) * n_ + i] = conj(v[i]);
      }
    });
    return !Lanes::any(missed);
  }

  // u += Z x, for the leading entries of x. Returns whether that changed u but little.
  FL_DEVICE bool add_to_u(int count) const {
    const Vector x = x_.column(Lanes::lane()), u = u_.column(Lanes::lane());
    R before = 0, change = 0;
#pragma unroll 1
    for (int i = 0; i < n_; ++i) {
      C sum = 0;
      for (int k = 0; k < count; ++k) sum = sum + x[k] * schur_.z(i, k);
      before += abs1(u[i]), change += abs1(sum), u[i] = u[i] + sum;
    }
    return change < fmin(before, R(1)) / 16;
  }

  // A Newton step for B u = w u. Returns false if it might lead to another eigenpair.
  FL_DEVICE bool improve(const Matrix<T>& a, Solver& solver, C& value) const {
    const int lane = Lanes::lane();
    const Vector x = x_.column(lane), u = u_.column(lane), deficit = v_.column(lane);
    const auto coordinate = [&](const Vector& of, int k) {
      C sum = 0;
      for (int i = 0; i < n_; ++i) sum = sum + of[i] * conj(schur_.z(i, k));
      return sum;
    };
    R most = 0;
    for (int i = 0; i < n_; ++i) most = fmax(most, magnitude(u[i]));
    for (int i = 0; i < n_; ++i) u[i] = u[i] * Scaling(most).down;
#pragma unroll 1
    for (int i = 0; i < n_; ++i) {
      C sum = value * u[i];
#pragma unroll 1
      for (int k = 0; k < n_; ++k) sum = sum - u[k] * balance_.entry(a, i, k);
      deficit[i] = sum;
    }
#pragma unroll 1
    for (int k = 0; k < n_; ++k) x[k] = coordinate(deficit, k);
    value = value + solver.find_correction(n_, [&](int k) { return coordinate(u, k); });
    return add_to_u(n_);
  }

  FL_DEVICE void form_v() const {
    const Vector u = u_.column(Lanes::lane()), v = v_.column(Lanes::lane());
    R most = 0, length = 0;
    for (int i = 0; i < n_; ++i)
      most = fmax(most, magnitude(v[balance_.order[i]] = u[i] * balance_.scales[i]));
    const R down = Scaling(most).down;
    for (int i = 0; i < n_; ++i) length += squared(v[i] = v[i] * down);
    const R inverse = inverse_sqrt(length);
    for (int i = 0; i < n_; ++i) v[i] = v[i] * inverse;
    fix_phase<1>(n_, [&](int i) -> C& { return v[i]; });
  }

  // These two are 1-norms, for A scaled to entries near 1.
  FL_DEVICE R norm(const Matrix<T>& a) const {
    const R down = Scaling(balance_.largest).down;
    R most = 0;
    Lanes::each(0, n_, [&](int j) {
      R sum = 0;
      for (int i = 0; i < n_; ++i) sum += sqrt(squared(a.load(i, j) * down));
      most = fmax(most, sum);
    });
    return Lanes::largest(most);
  }

  FL_DEVICE R residual(const Matrix<T>& a, C value, const Vector& v) const {
    const Scaling<R> scaling(balance_.largest);
    value = shifted(value, balance_.exponent - exponent_of(scaling.up));
    R total = 0;
#pragma unroll 1
    for (int i = 0; i < n_; ++i) {
      C sum = -value * v[i];
      for (int k = 0; k < n_; ++k) sum = sum + v[k] * (a.load(i, k) * scaling.down);
      total += sqrt(squared(sum));
    }
    return total;
  }
};

template <class T, int kLanes>
FL_KERNEL(kWarp, 16)
eig_small_kernel(EigProblem problem) {
  using C = Complex<Real<T>>;
  using Lanes = Team<kLanes>;
  const int64_t index = Lanes::number();
  if (index >= problem.batch) return;
  const int n = problem.n;
  C* values = static_cast<C*>(problem.values) + index * n;
  C* vectors = problem.vectors ? static_cast<C*>(problem.vectors) + index * n * n : nullptr;
  const int info = SmallEig<T, kLanes>(problem).solve(Matrix<T>(problem.a, index), values, vectors,
                                                      problem.most_sweeps);
  if (Lanes::leads()) problem.info[index] = info;
  if (info == kSolved) return;
  Lanes::sync();
  Lanes::each(0, n, [&](int j) { values[j] = not_a_number<C>(); });
  Lanes::each(0, vectors ? n * n : 0, [&](int e) { vectors[e] = not_a_number<C>(); });
}

}  // namespace

void eig_small(const EigProblem& problem, Teams teams, Stream stream) {
  require(problem.n <= kWarp, "the matrix is too large for eig_small");
  with_team(problem.dtype, teams, [&](auto scalar, auto lanes) {
    using T = decltype(scalar);
    constexpr int kLanes = decltype(lanes)::value;
    launch(eig_small_kernel<T, kLanes>,
           Team<kLanes>::shape(problem.batch, SmallEig<T, kLanes>(problem).space), stream, problem);
  });
}

}  // namespace fl
