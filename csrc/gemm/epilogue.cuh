// What every product does with its sums: scale, add, shape and store them.
//
// A kernel describes a thread's entries by the first one's place and by a function `each`, where
// each(visit) calls visit(i, j, sum) with a reference to every sum and its offset from the first.
// Each option is a pass of its own, so that one which is not in use costs a single branch.
#pragma once

#include "core/matrix.cuh"
#include "gemm/gemm.h"

namespace fl {

template <class T>
class Epilogue {
 public:
  FL_DEVICE Epilogue(const GemmProblem& problem, int64_t index, int row, int column,
                     bool active = true)
      : problem_(problem),
        index_(index),
        row_(row),
        column_(column),
        rows_(active ? problem.rows - row : 0),
        columns_(problem.columns - column),
        slack_(problem.result == Result::kFull ? kUnbounded : row - column) {}

  template <class Each>
  FL_DEVICE void complete(Each each) const {
    scale(each);
    if (problem_.addend.data) {
      const Matrix<T> addend = Matrix<T>(problem_.addend, index_).from(row_, column_);
      each([&](int i, int j, T& x) { x = x + addend.load(i, j, inside(i, j) && j - i <= slack_); });
    }
    if (problem_.result == Result::kFull) return;
    const int last = slack_ - (problem_.result == Result::kStrictlyLower);
    const bool hermitian = problem_.result == Result::kHermitian;
    each([&](int i, int j, T& x) {
      x = j - i > last ? T(0) : hermitian && j - i == last ? T(real(x)) : x;
    });
  }

  // `slot` is the matrix of `out` to write: the index, except under split-K.
  template <class Each>
  FL_DEVICE void store(int64_t slot, Each each) const {
    const Matrix<T> whole(problem_.out, slot), out = whole.from(row_, column_);
    const int last = writes_above(problem_) ? kUnbounded : slack_ - !!problem_.diagonal;
    each([&](int i, int j, T& x) { out.store(i, j, x, inside(i, j) && j - i <= last); });
    if (problem_.result == Result::kHermitian) {
      const Matrix<T> mirror = whole.adjoint().from(row_, column_);
      each([&](int i, int j, T& x) { mirror.store(i, j, x, inside(i, j) && j - i < slack_); });
    }
    if (problem_.diagonal) {
      T* diagonal = static_cast<T*>(problem_.diagonal) + index_ * problem_.rows + row_;
      each([&](int i, int j, T& x) {
        store_global(diagonal + i, x, inside(i, j) && j - i == slack_);
      });
    }
  }

  // Whether a tile from this entry on can be finished in pairs.
  FL_DEVICE bool suits_pairs(int64_t slot, int height, int width) const {
    return slack_ >= width && rows_ >= height && columns_ >= width &&
           Matrix<T>(problem_.out, slot).has_packed_columns() &&
           (!problem_.addend.data || Matrix<T>(problem_.addend, index_).has_packed_columns());
  }

  // Does both steps with half of the accesses. The sums are real 2×2 squares, row by row, that lie
  // 8 columns apart.
  template <int kCount>
  FL_DEVICE void finish_in_pairs(int64_t slot, T (&sums)[kCount]) const {
    struct alignas(2 * sizeof(T)) Pair {
      T first, second;
    };
    const Matrix<T> whole(problem_.out, slot), addends(problem_.addend, index_);
    const Matrix<T> out = whole.from(row_, column_), addend = addends.from(row_, column_);
    const auto pair = [](const Matrix<T>& x, int i, int j) {
      return reinterpret_cast<Pair*>(x.address(i, j));
    };
    scale([&](auto visit) {
#pragma unroll
      for (T& x : sums) visit(0, 0, x);
    });
    if (addends.data) {
#pragma unroll
      for (int e = 0; e < kCount / 2; ++e) {
        const Pair x = load_global(pair(addend, 0, e / 2 * 8 + e % 2), true);
        sums[e / 2 * 4 + e % 2] += x.first, sums[e / 2 * 4 + e % 2 + 2] += x.second;
      }
    }
#pragma unroll
    for (int e = 0; e < kCount / 2; ++e) {
      const T* x = sums + e / 2 * 4 + e % 2;
      store_global(pair(out, 0, e / 2 * 8 + e % 2), {x[0], x[2]}, true);
    }
    if (problem_.result != Result::kHermitian) return;
    const Matrix<T> mirror = whole.from(column_, row_);
#pragma unroll
    for (int e = 0; e < kCount; e += 2)
      store_global(pair(mirror, e / 4 * 8, e / 2 % 2), {sums[e], sums[e + 1]}, true);
  }

  FL_HOST_DEVICE static bool writes_above(const GemmProblem& problem) {
    return problem.result != Result::kLowerOnly && problem.result != Result::kHermitian;
  }

 private:
  const GemmProblem& problem_;
  const int64_t index_;
  const int row_, column_, rows_, columns_;
  const int slack_;  // The entries with j - i ≤ slack are in the lower triangle.

  template <class Each>
  FL_DEVICE void scale(Each each) const {
    const bool failed = has_failed<T>(problem_.failure_flag, index_);
    Real<T> factor = problem_.factor;
    if (problem_.scale.data) factor *= Matrix<Real<T>>(problem_.scale, index_).load(0, 0);
    each([&](int, int, T& x) { x = failed ? T(0) : x * factor; });
  }

  FL_DEVICE bool inside(int i, int j) const { return i < rows_ && j < columns_; }
};

// The band of an operand, seen as outer index by inner, from the given entry on. `leading` is the
// part that holds the first inner indices: the lower triangle of A, and the upper one of B.
FL_DEVICE Band band_of(Part part, Part leading, int outer, int64_t inner) {
  if (part == Part::kFull) return {};
  const int offset = outer - inner;
  return part == leading ? Band{-kUnbounded, offset} : Band{offset, kUnbounded};
}

}  // namespace fl
