// The SVD and the polar decomposition with a matrix in each lane, by the method of svd/thread.cu.
// See LAPACK's gesvj.
//
// A lane that has settled gets identity rotations, so a result does not depend on its neighbours.
// In a batch that leaves most lanes idle, the sweeps take one matrix at a time (svd_columns.h).
#include "core/phase.cuh"
#include "cpu/group.h"
#include "cpu/householder.h"
#include "cpu/svd_columns.h"

namespace fl {
namespace {

// Of B, the one of A and Aᴴ that is not wide.
template <class T>
class SingularSystems {
  using S = Real<T>;
  using V = Across<T>;
  using R = Lanes<S>;
  using Mask = typename R::Mask;

 public:
  template <class Problem>
  SingularSystems(const Problem& problem, Group<T> group, V* scratch)
      : group_(group),
        wide_(problem.rows < problem.columns),
        vectors_(problem.u),
        m_(greater(problem.rows, problem.columns)),
        n_(lesser(problem.rows, problem.columns)),
        b_(scratch),
        left_(scratch + m_ * m_),
        right_(scratch + 2 * m_ * m_) {
    group.load(wide_ ? problem.a.adjoint() : problem.a, m_, n_, b_);
    const Scaling<R> scaling = normalize(b_, m_ * n_);
    for (int i = 0; i < m_ * n_; ++i) b_[i] = select(scaling.finite, b_[i] * R(kJacobiLift), V(0));
    for (int i = 0; i < n_ * n_ && vectors_; ++i) right_[i] = V(i % (n_ + 1) == 0);
    const bool few = problem.batch <= lesser(m_ / 8, R::kCount / 2);
    const Mask unsettled = few ? orthogonalize_in_turn() : orthogonalize();
    sort();
    for (int j = 0; j < n_; ++j) values_[j] = sqrt(values_[j]) * S(1 / kJacobiLift);
    up_ = scaling.up;
    info_ = select(unsettled | !is_finite(values_[0] * up_), R(kInaccurate), R(kSolved));
    info_ = select(scaling.finite, info_, R(kNotFinite));
  }

  void store_svd(const SvdProblem& problem) {
    for (int j = 0; j < n_; ++j) values_[j] = select(info_ == 0, values_[j] * up_, R(kNan<S>));
    Group<S>{group_.first, group_.count}.store(values_, n_, problem.values);
    store_info(problem.info);
    if (!vectors_) return;
    form_bases(problem.full ? m_ : n_);
    const int rows = problem.rows, columns = problem.columns;
    for (int j = 0; j < problem.v_columns(); ++j) {
      V* vector = v() + j * columns;
      const V factor = fix_phase<1>(columns, [&](int i) -> V& { return vector[i]; });
      for (int i = 0; i < columns; ++i) vector[i] = conj(vector[i]);
      for (int i = 0; i < rows && j < n_; ++i) u()[j * rows + i] = u()[j * rows + i] * factor;
    }
    store(u(), rows * problem.u_columns(), problem.u);
    store(v(), columns * problem.v_columns(), problem.vh);
  }

  void store_polar(const PolarProblem& problem) {
    const int rows = problem.rows, columns = problem.columns;
    store_info(problem.info);
    form_bases(n_);
    const V *const u = this->u(), *const v = this->v();
    if (problem.special) {
      values_[n_ - 1] = values_[n_ - 1] * orientation_;
      for (int i = (n_ - 1) * m_; i < n_ * m_; ++i) left_[i] = left_[i] * orientation_;
    }
    for (int j = 0; j < columns; ++j) {
      for (int i = 0; i < rows; ++i) {
        b_[j * rows + i] = sum_of_products(
            0, n_, [&](int k) { return u[k * rows + i]; },
            [&](int k) { return conj(v[k * columns + j]); });
      }
    }
    store(b_, rows * columns, problem.u);
    for (int j = 0; j < columns; ++j) {
      V weighted[kLargestInLanes];
      for (int k = 0; k < n_; ++k) weighted[k] = conj(v[k * columns + j]) * values_[k];
      for (int i = j; i < columns; ++i) {
        const V sum = sum_of_products(
            0, n_, [&](int k) { return v[k * columns + i]; }, [&](int k) { return weighted[k]; });
        b_[j * columns + i] = (i == j ? V(real(sum)) : sum) * up_;
        b_[i * columns + j] = conj(b_[j * columns + i]);
      }
    }
    store(b_, columns * columns, problem.h);
  }

 private:
  const Group<T> group_;
  const bool wide_, vectors_;
  const int m_, n_;
  V *const b_, *const left_, *const right_;  // Dense and column-major.
  R values_[kLargestInLanes];                // Their squares, until they are sorted.
  R up_, info_;
  R orientation_ = 1;  // The product of the real bases' determinants.

  V* u() const { return wide_ ? right_ : left_; }
  V* v() const { return wide_ ? left_ : right_; }

  // Calls visit(x, y) for each row of two columns, in B and in the right basis.
  template <class Visit>
  FL_DEVICE void for_rows(int p, int q, Visit visit) {
    const int m = m_, n = vectors_ ? n_ : 0;
    V *x = b_ + p * m, *y = b_ + q * m;
    for (int i = 0; i < m; ++i) visit(x[i], y[i]);
    x = right_ + p * n, y = right_ + q * n;
    for (int i = 0; i < n; ++i) visit(x[i], y[i]);
  }

  // The least of the rows' and columns' largest entries that is not zero.
  R least_line() const {
    R least = kInfinity<S>;
    for (int line = 0; line < m_ + n_; ++line) {
      const int first = line < m_ ? line : (line - m_) * m_, step = line < m_ ? m_ : 1;
      R largest = 0;
      for (int k = 0; k < (line < m_ ? n_ : m_); ++k)
        largest = fmax(largest, magnitude(b_[first + k * step]));
      least = select(largest > 0, fmin(least, largest), least);
    }
    return least;
  }

  // Returns the lanes that might need another sweep.
  FL_DEVICE Mask rotate(int p, int q, Mask active, Orthogonality<R> test) {
    const V product = inner_product(b_ + p * m_, b_ + q * m_, 0, m_);
    const R limit = test.limit(values_[p], values_[q]);
    const Mask rotates = active & (squared(product) > limit * S(0.25));
    if (!rotates.any()) return rotates;
    const auto rotation =
        Rotation<V>::annihilating(values_[p], values_[q], product).only_where(rotates);
    values_[p] = values_[p] - rotation.shift, values_[q] = values_[q] + rotation.shift;
    for_rows(p, q, [&](V& x, V& y) { rotation.apply_right(x, y); });
    return rotates & (squared(product) > 16 * limit);
  }

  // Returns the lanes that did not converge.
  Mask orthogonalize() {
    const Orthogonality<R> test(least_line());
    Mask unsettled = R(0) == 0;
    for (int sweep = 0;; ++sweep) {
      for (int j = 0; j < n_; ++j) {
        values_[j] = tree_sum(j * m_, (j + 1) * m_, [&](int i) { return squared(b_[i]); });
      }
      if (!unsettled.any() || sweep == kMaxSweeps) return unsettled;
      const Mask active = unsettled;
      unsettled = Mask();
      for_each_pair(n_, [&](int p, int q) { unsettled = unsettled | rotate(p, q, active, test); });
    }
  }

  Mask orthogonalize_in_turn() {
    const R least = least_line();
    R unsettled = 0;
    std::fill_n(values_, n_, R(0));
    for (int lane = 0; lane < group_.count; ++lane) {
      JacobiColumns<T> columns(b_, vectors_ ? right_ : nullptr, m_, n_, lane);
      unsettled.at[lane] = !columns.orthogonalize(Orthogonality<S>(least.at[lane]));
      columns.store(values_);
    }
    return unsettled > 0;
  }

  void sort() {
    for (int pass = 0; pass < n_; ++pass) {
      for (int j = pass % 2; j + 1 < n_; j += 2) {
        const Mask inverted = values_[j + 1] > values_[j];
        if (!inverted.any()) continue;
        const auto swap = [&](auto& x, auto& y) {
          const auto old = x;
          x = select(inverted, y, x), y = select(inverted, old, y);
        };
        swap(values_[j], values_[j + 1]);
        for_rows(j, j + 1, swap);
        orientation_ = select(inverted, -orientation_, orientation_);
      }
    }
  }

  void form_bases(int left_columns) {
    // An identity rotation can change the sign of a zero, which a reflector would see.
    for (int i = 0; i < m_ * n_; ++i) b_[i] = b_[i] + V(0);
    const LanesQr<V> qr(b_, m_, n_);
    qr.form_q(left_, left_columns);
    for (int j = 0; j < n_; ++j) {
      const R sign = select(real(b_[j * m_ + j]) < 0, R(-1), R(1));
      for (int i = j * m_; i < (j + 1) * m_; ++i) left_[i] = left_[i] * sign;
      orientation_ = orientation_ * select(real(qr.taus[j]) == 0, sign, -sign);
      renormalize(right_ + j * n_, n_);
    }
  }

  void store(V* entries, int count, void* dense) const {
    for (int i = 0; i < count; ++i) entries[i] = select(info_ == 0, entries[i], not_a_number<V>());
    group_.store(entries, count, dense);
  }

  void store_info(int* info) const {
    for (int lane = 0; lane < group_.count; ++lane) info[group_.first + lane] = info_.at[lane];
  }
};

}  // namespace

template <>
void svd_range<FL_VECTOR_BYTES>(const SvdProblem& problem, Range range) {
  in_groups(problem.dtype, range, [&](auto group, auto* scratch) {
    SingularSystems(problem, group, scratch).store_svd(problem);
  });
}

template <>
void polar_range<FL_VECTOR_BYTES>(const PolarProblem& problem, Range range) {
  in_groups(problem.dtype, range, [&](auto group, auto* scratch) {
    SingularSystems(problem, group, scratch).store_polar(problem);
  });
}

}  // namespace fl
