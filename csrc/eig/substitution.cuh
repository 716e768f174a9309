// Back substitution by H - w I in one thread, for a Schur form H and its eigenvalue w.
// See LAPACK's trevc.
//
// The vector shrinks whenever an entry would be large, so a defective matrix overflows nothing.
#pragma once

#include "eig/two_by_two.cuh"

namespace fl {

template <class T, class Grid, class Vector>
class Substitution {
  using R = Real<T>;
  using C = Complex<R>;

 public:
  // The eigenvalue is that of the block's rows. The solution goes to x.
  FL_DEVICE Substitution(const Grid& h, const Vector& x, C value, Columns block)
      : h_(h),
        x_(x),
        value_(value),
        least_pivot_(fmax(kEpsilon<R> * abs1(value), kNegligibleSquare<R>)),
        first_(block.first),
        last_(block.first + block.width - 1),
        row_(abs1(h(last_, first_)) > abs1(h(first_, last_)) ? last_ : first_) {}

  // Leaves the entries beyond the block alone.
  FL_DEVICE void find_eigenvector() {
    end_ = last_ + 1;
    for (int i = 0; i < end_; ++i) x_[i] = R(i == first_);
    if (first_ < last_) {
      const C left = entry(row_, first_), right = entry(row_, last_);
      const R down = Scaling(abs1(left) + abs1(right)).down;
      x_[first_] = right * down, x_[last_] = -left * down;
    }
    solve(0, first_);
  }

  // Solves (H - w I) x = b + s vector(i) for x, which begins as b, and for the number s.
  template <class Eigenvector>
  FL_DEVICE C find_correction(int n, Eigenvector vector) {
    end_ = n;
    solve(last_ + 1, n);
    // The block's left null vector.
    const int other = first_ + last_ - row_;
    const C own = first_ < last_ ? entry(other, other) : C(1), beside = entry(row_, other);
    const auto combined = [&](auto of) {
      return first_ < last_ ? own * of(row_) - beside * of(other) : of(row_);
    };
    const C step =
        -combined([&](int i) { return remainder(i, last_ + 1); }) * reciprocal(combined(vector));
    for (int i = 0; i <= last_; ++i) x_[i] = add_product(x_[i], step, vector(i));
    x_[other] = remainder(row_, last_ + 1) * reciprocal(usable(beside));
    x_[row_] = 0;
    solve(0, first_);
    return step;
  }

 private:
  const Grid h_;
  const Vector x_;
  const C value_;
  const R least_pivot_;
  const int first_, last_,
      row_;  // Of the block, and its row with the larger entry off the diagonal.
  int end_ = 0;

  FL_DEVICE C entry(int i, int j) const { return as_complex(h_(i, j)) - (i == j ? value_ : C(0)); }
  FL_DEVICE C usable(C pivot) const { return abs1(pivot) < least_pivot_ ? C(least_pivot_) : pivot; }

  FL_DEVICE C remainder(int row, int first) const {
    C sum = x_[row];
    for (int j = first; j < end_; ++j) sum = sum - x_[j] * h_(row, j);
    return sum;
  }

  FL_DEVICE void solve(int first, int end) const {
#pragma unroll 1
    for (int i = end - 1; i >= first; --i) {
      if (!kIsComplex<T> && i > 0 && abs1(h_(i, i - 1)) > 0) {
        solve_block(--i);
      } else {
        set(i, remainder(i, i + 1), entry(i, i));
      }
    }
  }

  // x[i] = numerator / pivot. Returns the factor by which the vector first had to shrink.
  FL_DEVICE R set(int i, C numerator, C pivot) const {
    // A repeated eigenvalue that only rounding couples keeps independent vectors.
    if (abs1(pivot) < least_pivot_ && abs1(numerator) <= kEpsilon<R> * abs1(x_[first_]))
      numerator = 0;
    pivot = usable(pivot);
    R shrink = 1;
    if (abs1(numerator) > 1024 * abs1(pivot)) {
      shrink = Scaling(abs1(pivot) / abs1(numerator)).up;
      for (int j = 0; j < end_; ++j) x_[j] = x_[j] * shrink;
    }
    x_[i] = numerator * shrink * reciprocal(pivot);
    return shrink;
  }

  // Rows k and k + 1, with complete pivoting.
  FL_DEVICE void solve_block(int k) const {
    int row = k, column = k;
#pragma unroll 1
    for (int e = 1; e < 4; ++e) {
      const int i = k + e % 2, j = k + e / 2;
      if (abs1(entry(i, j)) > abs1(entry(row, column))) row = i, column = j;
    }
    const int other_row = 2 * k + 1 - row, other_column = 2 * k + 1 - column;
    const C pivot = usable(entry(row, column)), beside = entry(row, other_column);
    const C multiplier = entry(other_row, column) * reciprocal(pivot), own = remainder(row, k + 2);
    const R shrink = set(other_column, remainder(other_row, k + 2) - multiplier * own,
                         entry(other_row, other_column) - multiplier * beside);
    set(column, own * shrink - beside * x_[other_column], pivot);
  }
};

}  // namespace fl
