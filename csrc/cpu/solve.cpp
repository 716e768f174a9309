// Triangular solves with a matrix in each lane, and the inverse and the gradient that are two of
// them.
// See BLAS's trsm, and LAPACK's potrs and potri.
#include "cpu/columns.h"
#include "cpu/group.h"

namespace fl {
namespace {

// A lower triangle L. Its methods work in place on dense columns.
template <class T>
class Triangle {
  using V = Across<T>;

 public:
  Triangle(const Matrices& lower, int n, bool unit, Group<T> group, V* l) : l_(l), n_(n) {
    group.template load<Entries::kLower>(lower, n, n, l);
    for (int i = 0; i < n; ++i) {
      const V d = unit ? V(1) : l[i * n + i];
      sizes_[i] = real(d);
      if constexpr (kIsComplex<T>) {
        sizes_[i] = magnitude(d);
        const V direction(d.re / sizes_[i], d.im / sizes_[i]);
        phases_[i] = conj(direction) * (1 / squared(direction));
      }
    }
  }

  void solve(V* x, int columns) const {
    for (int i = 0, n = n_; i < n; ++i) {
      const auto in_row = [&](int k) { return l_[k * n + i]; };
      for (V* y = x; y < x + columns * n; y += n) {
        y[i] = over_diagonal(y[i] - sum_of_products(0, i, in_row, [=](int k) { return y[k]; }), i,
                             false);
      }
    }
  }

  void solve_adjoint(V* x, int columns) const {
    for (int n = n_, i = n - 1; i >= 0; --i) {
      for (V* y = x; y < x + columns * n; y += n) {
        y[i] = over_diagonal(y[i] - inner_product(l_ + i * n, y, i + 1, n), i, true);
      }
    }
  }

 private:
  const V* const l_;
  const int n_;
  // One over a diagonal entry is its phase over its size, neither of which overflows.
  Real<V> sizes_[kLargestInLanes];
  V phases_[kIsComplex<T> ? kLargestInLanes : 1];

  FL_DEVICE V over_diagonal(V x, int i, [[maybe_unused]] bool conjugate) const {
    if constexpr (kIsComplex<T>) x = x * conj_if(conjugate, phases_[i]);
    return from_parts<V>(real(x) / sizes_[i], imag(x) / sizes_[i]);
  }
};

template <class T>
void solve_group(const SolveProblem& problem, Group<T> group, Across<T>* l) {
  const int n = problem.n, nrhs = problem.nrhs;
  const Matrices lower = problem.upper ? problem.triangle.adjoint() : problem.triangle;
  const Triangle<T> triangle(lower, n, problem.unit, group, l);
  Across<T>* x = l + n * n;
  group.load(problem.b, n, nrhs, x);
  if (!problem.upper) triangle.solve(x, nrhs);
  if (problem.upper || problem.twice) triangle.solve_adjoint(x, nrhs);
  group.store(x, n, nrhs, problem.x);
}

// Calls visit(below, above, diagonal) for each entry of the lower triangle and its mirror image.
template <class V, class Visit>
FL_DEVICE void for_pairs(V* x, int n, Visit visit) {
  for (int j = 0; j < n; ++j) {
    for (int i = j; i < n; ++i) visit(x[j * n + i], x[i * n + j], i == j);
  }
}

template <class T>
void invert_group(const FactorCongruence& problem, Group<T> group, Across<T>* l) {
  using V = Across<T>;
  const int n = problem.n;
  const Triangle<T> triangle(problem.factor, n, false, group, l);
  V* x = l + n * n;
  for (int i = 0; i < n * n; ++i) x[i] = V(i % (n + 1) == 0);
  triangle.solve(x, n);
  triangle.solve_adjoint(x, n);
  for_pairs(x, n, [](V& below, V& above, bool on) { above = on ? V(real(below)) : conj(below); });
  group.store(x, n * n, problem.out);
}

// The result's adjoint is L⁻ᴴ (L⁻ᴴ S)ᴴ.
template <class T>
void differentiate_group(const FactorCongruence& problem, Group<T> group, Across<T>* l) {
  using V = Across<T>;
  const int n = problem.n;
  const Triangle<T> triangle(problem.factor, n, false, group, l);
  const Real<V> half = 0.5;
  V* x = l + n * n;
  group.template load<Entries::kLower>(problem.cotangent, n, n, x);
  for (int j = 0; j < n; ++j) {
    for (int i = j; i < n; ++i) x[j * n + i] = inner_product(l + i * n, x + j * n, i, n) * half;
  }
  for_pairs(x, n, [](V& below, V& above, bool on) { above = conj_if(!on, below); });
  for (int side = 0; side < 2; ++side) {
    triangle.solve_adjoint(x, n);
    for_pairs(x, n, [](V& below, V& above, bool) {
      const V old = below;
      below = conj(above), above = conj(old);
    });
  }
  if constexpr (!kIsComplex<T>) {
    for_pairs(x, n, [&](V& below, V& above, bool) { below = above = below * half + above * half; });
  }
  for (int i = 0; i < n * n; ++i) x[i] = select(real(l[0]) == real(l[0]), x[i], V(0));
  group.store(x, n * n, problem.out);
}

}  // namespace

template <>
void solve_range<FL_VECTOR_BYTES>(const SolveProblem& problem, Range range) {
  in_groups(problem.dtype, range,
            [&](auto group, auto* scratch) { solve_group(problem, group, scratch); });
}

template <>
void congruence_range<FL_VECTOR_BYTES>(const FactorCongruence& problem, Range range) {
  in_groups(problem.dtype, range, [&](auto group, auto* scratch) {
    if (problem.middle == FactorCongruence::Middle::kIdentity) {
      invert_group(problem, group, scratch);
    } else {
      differentiate_group(problem, group, scratch);
    }
  });
}

}  // namespace fl
