// How LU picks a pivot and divides by it.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "lu/determinant.cuh"
#include "redux.cuh"

namespace fl {

// As BLAS's iamax measures an entry. NaN counts as infinite, so that it becomes a pivot.
template <class T>
FL_DEVICE Real<T> pivot_size(T x) {
  return magnitude(kIsComplex<T> ? abs1(x) : real(x));
}

template <class T>
FL_DEVICE bool is_bad_pivot(T x, bool strict) {
  return magnitude(x) == 0 || (strict && !is_finite(magnitude(x)));
}

// Of the lanes with the largest size, the least row. A negative size does not compete.
template <int kLanes, class R>
FL_DEVICE int first_largest(R size, int row) {
  if constexpr (kLanes < kWarp) {
    return group_min(size == group_max(size, kLanes) ? row : kUnbounded, kLanes);
  } else {
    bool leads = leading_bits(size) == warp_max(leading_bits(size));
    if constexpr (sizeof(R) == 8) {
      const int low = leads ? int(unsigned(__double_as_longlong(size)) ^ 1u << 31) : INT32_MIN;
      leads &= low == warp_max(low);
    }
    return warp_min(leads ? row : kUnbounded);
  }
}

// Divides by any pivot, subnormal or huge, without the branches of a division. Real quotients are
// nearly always correctly rounded.
template <class T>
class alignas(16) PivotDivider {
 public:
  PivotDivider() = default;
  FL_DEVICE explicit PivotDivider(T pivot)
      : down_(Scaling(magnitude(pivot)).down), unit_(pivot * down_) {
    // A real Inf has the inverse 0. A complex one has NaN, as in cuBLAS.
    if (!kIsComplex<T> && squared(unit_) == kInfinity<T>) down_ = 0, unit_ = 1;
    if constexpr (kIsComplex<T>) {
      inverse_ = conj(unit_) * fast_reciprocal(squared(unit_));
    } else {
      inverse_ = fast_reciprocal(unit_);
    }
  }

  // Under a zero pivot, all entries are zero and stay so.
  FL_DEVICE static PivotDivider for_column(T pivot) {
    return PivotDivider(magnitude(pivot) == 0 ? T(1) : pivot);
  }

  // For an entry no larger than the pivot. An equal one gives exactly 1, so that its row cancels.
  FL_DEVICE T multiplier(T entry) const {
    const T x = entry * down_;
    return kIsComplex<T> && magnitude(x - unit_) == 0 ? T(1) : refined(x, x * inverse_);
  }

  FL_DEVICE T quotient(T entry) const {
    const T x = entry * down_, rough = x * inverse_;
    const T fine = refined(x, rough);
    return is_finite(magnitude(rough)) ? fine : rough;
  }

 private:
  Real<T> down_;
  T unit_, inverse_;

  FL_DEVICE T refined(T x, T rough) const {
    return add_product(rough, subtract_product(x, rough, unit_), inverse_);
  }
};

template <class T>
FL_DEVICE Determinant<T> group_product(Determinant<T> x, int lanes) {
  return {group_reduce(x.mantissa, lanes, [](T a, T b) { return a * b; }),
          group_sum(x.exponent, lanes)};
}

// The row of A that the swaps bring to `row`, or -1 if one of them is out of range.
FL_DEVICE int original_row(const Matrix<int>& pivots, int count, int rows, int row) {
  bool valid = true;
#pragma unroll 8
  for (int k = count - 1; k >= 0; --k) {
    const int other = unsigned(*pivots.address(k, 0)) - 1;
    valid &= unsigned(other) < unsigned(rows);
    row = row == k ? other : row == other ? k : row;
  }
  return valid ? row : -1;
}

// The entries of B, and what becomes of those of X.
template <class T>
struct RightHandSides {
  const Matrix<T> b;
  const T scale;
  const bool identity, failed;

  FL_DEVICE RightHandSides(const LuSolve& solve, int64_t index, bool failed)
      : b(solve.b, index),
        scale(solve.scale.data ? Matrix<T>(solve.scale, index).load(0, 0) : T(1)),
        identity(!solve.b.data),
        failed(failed) {}

  FL_DEVICE T entry(int i, int j, bool valid = true) const {
    const T given = b.load(i, j, valid && !identity);
    return identity & (i == j) & valid ? scale : given;
  }
  FL_DEVICE T finished(T x) const {
    return magnitude(scale) == 0 ? T(0) : failed ? not_a_number<T>() : x;
  }
};

}  // namespace fl
