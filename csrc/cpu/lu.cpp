// LU with a matrix in each lane, and its solve, inverse or determinant.
// See LAPACK's getf2 and getrs.
#include "cpu/columns.h"
#include "cpu/group.h"
#include "lu/determinant.cuh"

namespace fl {
namespace {

template <class T>
class LanesLu {
  using V = Across<T>;
  using R = Real<V>;
  using Mask = typename R::Mask;

 public:
  LanesLu(const SmallLu& problem, Group<T> group, V* scratch)
      : problem_(problem),
        group_(group),
        a_(scratch),
        rows_(problem.rows),
        steps_(lesser(problem.rows, problem.columns)) {}

  void run() {
    group_.load(problem_.a, rows_, problem_.columns, a_);
    const Mask failed = problem_.known_pivots.data ? read_pivots() : factor();
    if (problem_.factors) group_.store(a_, rows_ * problem_.columns, problem_.factors);
    if (problem_.determinants.values || problem_.determinants.signs) store_determinants();
    if (problem_.solve.nrhs) solve(failed);
  }

 private:
  const SmallLu& problem_;
  const Group<T> group_;
  V* const a_;
  const int rows_, steps_;
  R pivots_[kLargestInLanes];  // Counted from 0.

  FL_DEVICE V& at(int i, int j) const { return a_[j * rows_ + i]; }

  // For any b, subnormal or huge.
  FL_DEVICE static V quotient(V a, V b) {
    if constexpr (kIsComplex<T>) {
      const R size = magnitude(b);
      const V direction(b.re / size, b.im / size),
          turned = a * (conj(direction) * (1 / squared(direction)));
      return select(magnitude(a - b) == 0, V(1), V(turned.re / size, turned.im / size));
    } else {
      return a / b;
    }
  }

  void swap(V* x, int columns, int k) const {
    for (int i = 0; i < rows_; ++i) {
      const Mask chosen = pivots_[k] == R(i);
      if (i == k || !chosen.any()) continue;
      for (V* y = x; y < x + columns * rows_; y += rows_) {
        const V upper = y[k], lower = y[i];
        y[k] = select(chosen, lower, upper), y[i] = select(chosen, upper, lower);
      }
    }
  }

  // Both return the lanes whose solutions are to be NaN.
  Mask read_pivots() {
    R invalid = 0;
    for (int lane = 0; lane < group_.kCount; ++lane) {
      const Matrix<int> given(problem_.known_pivots, group_.index(lane));
      for (int k = 0; k < steps_; ++k) {
        const unsigned row = unsigned(*given.address(k, 0)) - 1;
        pivots_[k].at[lane] = row;
        invalid.at[lane] += row >= unsigned(rows_);
      }
    }
    return invalid > 0;
  }

  Mask factor() {
    R info = 0;
    for (int k = 0, rows = rows_; k < steps_; ++k) {
      V* const column = &at(0, k);
      R largest = -1;
      pivots_[k] = k;
      for (int i = k; i < rows; ++i) {
        const R size = magnitude(fabs(real(column[i])) + fabs(imag(column[i])));
        pivots_[k] = select(size > largest, R(i), pivots_[k]);
        largest = fmax(largest, size);
      }
      swap(a_, problem_.columns, k);
      const Mask zero = largest == 0;
      const Mask bad = problem_.strict ? zero | !is_finite(magnitude(column[k])) : zero;
      info = select(bad & (info == 0), R(k + 1), info);
      const V pivot = select(zero, V(1), column[k]);
      for (int i = k + 1; i < rows; ++i) column[i] = quotient(column[i], pivot);
      for (V* y = column + rows; y < a_ + problem_.columns * rows; y += rows) {
        const V u = y[k];
        for (int i = k + 1; i < rows; ++i) y[i] = subtract_product(y[i], column[i], u);
      }
    }
    for (int lane = 0; lane < group_.count; ++lane) {
      const int64_t index = group_.first + lane;
      if (problem_.info) problem_.info[index] = info.at[lane];
      for (int k = 0; problem_.pivots && k < steps_; ++k) {
        problem_.pivots[index * steps_ + k] = pivots_[k].at[lane] + 1;
      }
    }
    return (problem_.strict ? info : 0) > 0;
  }

  // The plain product serves wherever it stays well within range.
  void store_determinants() const {
    const auto pivot = [&](int k) { return select(pivots_[k] == R(k), at(k, k), -at(k, k)); };
    V product = V(1);
    Mask in_range = R(0) == 0;
    for (int k = 0; k < steps_; ++k) {
      product = product * pivot(k);
      in_range =
          in_range & (magnitude(product) > kNegligibleSquare<T>)&is_finite(magnitude(product));
    }
    for (int lane = 0; lane < group_.count; ++lane) {
      const auto in_this_lane = [&](int k) { return in_lane<T>(pivot(k), lane); };
      const Determinant<T> found = in_range.at[lane] ? Determinant<T>{in_lane<T>(product, lane)}
                                                     : product_of<T>(steps_, in_this_lane);
      found.store(problem_.determinants, group_.first + lane);
    }
  }

  void solve(Mask failed) const {
    const LuSolve& solve = problem_.solve;
    const int n = rows_, nrhs = solve.nrhs;
    V *const x = a_ + n * n, scale = V(1);
    if (solve.scale.data) group_.load(solve.scale, 1, 1, &scale);
    if (solve.b.data) {
      group_.load(solve.b, n, nrhs, x);
    } else {
      for (int i = 0; i < n * n; ++i) x[i] = i % (n + 1) == 0 ? scale : V(0);
    }
    for (int k = 0; k < n && !solve.adjoint; ++k) swap(x, nrhs, k);
    solve.adjoint ? substitute<true>(x) : substitute<false>(x);
    for (int k = n - 1; k >= 0 && solve.adjoint; --k) swap(x, nrhs, k);
    const V nan = in_all(not_a_number<T>());
    for (int i = 0; i < n * nrhs; ++i)
      x[i] = select(magnitude(scale) == 0, V(0), select(failed, nan, x[i]));
    group_.store(x, n, nrhs, solve.x);
  }

  template <bool kAdjoint>
  void substitute(V* x) const {
    const int n = rows_;
    const auto equation = [&](int i, int first, int end, bool unit) {
      const auto entry = [&](int k) { return kAdjoint ? conj(at(k, i)) : at(i, k); };
      for (V* y = x; y < x + problem_.solve.nrhs * n; y += n) {
        const V rest = y[i] - sum_of_products(first, end, entry, [=](int k) { return y[k]; });
        y[i] = unit ? rest : quotient(rest, entry(i));
      }
    };
    for (int i = 0; i < n; ++i) equation(i, 0, i, !kAdjoint);
    for (int i = n - 1; i >= 0; --i) equation(i, i + 1, n, kAdjoint);
  }
};

}  // namespace

template <>
void lu_range<FL_VECTOR_BYTES>(const SmallLu& problem, Range range) {
  in_groups(problem.dtype, range,
            [&](auto group, auto* scratch) { LanesLu(problem, group, scratch).run(); });
}

}  // namespace fl
