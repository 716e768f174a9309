// The sweeps of one-sided Jacobi for the matrix in one lane, with vectors down its columns.
#pragma once

#include "cpu/cpu.h"
#include "cpu/lanes.h"
#include "eigh_small/rotation.cuh"
#include "svd/columns.cuh"

namespace fl {
namespace {

// In the order of the rows' pairs, but with neighbours that share no column, and so overlap.
template <class Visit>
FL_DEVICE void for_each_pair(int n, Visit visit) {
  for (int sum = 1; sum < 2 * n - 2; ++sum) {
    for (int p = greater(0, sum - n + 1); 2 * p < sum; ++p) visit(p, sum - p);
  }
}

template <class T>
class JacobiColumns {
  using S = Real<T>;
  using V = Across<T>;
  static constexpr int kCount = Lanes<S>::kCount, kVectors = kLargestInLanes / kCount;

 public:
  // Of an m × n matrix B, and of its right basis if it has one.
  JacobiColumns(V* b, V* right, int m, int n, int lane)
      : b_(b), right_(right), m_(m), n_(n), lane_(lane) {
    for_entries([&](V& outer, V& own, int i) { set_lane(own, i, in_lane<T>(outer, lane)); });
  }

  // Returns whether it converged.
  bool orthogonalize(Orthogonality<S> test) {
    bool unsettled = true;
    for (int sweep = 0;; ++sweep) {
      for (int j = 0; j < n_; ++j) squares_[j] = real(inner_product(j, j));
      if (!unsettled || sweep == kMaxSweeps) return !unsettled;
      unsettled = false;
      for_each_pair(n_, [&](int p, int q) { unsettled |= rotate(p, q, test); });
    }
  }

  void store(Lanes<S>* squares) {
    for_entries([&](V& outer, V& own, int i) { set_lane(outer, lane_, in_lane<T>(own, i)); });
    for (int j = 0; j < n_; ++j) squares[j].at[lane_] = squares_[j];
  }

 private:
  V *const b_, *const right_;
  const int m_, n_, lane_;
  V columns_[kLargestInLanes][2 * kVectors] = {};  // Of B, and then of the basis.
  S squares_[kLargestInLanes];

  template <class Visit>
  FL_DEVICE void for_entries(Visit visit) {
    for (int j = 0; j < n_; ++j) {
      for (int i = 0; i < m_; ++i) visit(b_[j * m_ + i], columns_[j][i / kCount], i % kCount);
      for (int i = 0; i < n_ && right_; ++i)
        visit(right_[j * n_ + i], columns_[j][kVectors + i / kCount], i % kCount);
    }
  }

  FL_DEVICE T inner_product(int p, int q) const {
    V sum(0);
    for (int i = 0; i < kVectors; ++i) sum = add_product(sum, conj(columns_[p][i]), columns_[q][i]);
    return from_parts<T>(real(sum).sum(), imag(sum).sum());
  }

  // Returns whether another sweep might be needed.
  FL_DEVICE bool rotate(int p, int q, Orthogonality<S> test) {
    const T product = inner_product(p, q);
    const S limit = test.limit(squares_[p], squares_[q]);
    if (squared(product) <= limit / 4) return false;
    const auto found = Rotation<T>::annihilating(squares_[p], squares_[q], product);
    squares_[p] -= found.shift, squares_[q] += found.shift;
    const Rotation<V> rotation{found.c, in_all(found.s)};
    for (int i = 0; i < 2 * kVectors; ++i) rotation.apply_right(columns_[p][i], columns_[q][i]);
    return squared(product) > 16 * limit;
  }
};

}  // namespace
}  // namespace fl
