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
  return magnitude(kIsComplex<T> ? fabs(real(x)) + fabs(imag(x)) : real(x));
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

// For any b, subnormal or huge.
template <class T>
FL_DEVICE T quotient(T a, T b) {
  if constexpr (kIsComplex<T>) {
    const Real<T> down = Scaling(magnitude(b)).down;
    const T unit = b * down, numerator = (a * down) * conj(unit);
    return {numerator.re / squared(unit), numerator.im / squared(unit)};
  } else {
    return a / b;
  }
}

// Exactly 1 for a row that equals the pivot's, so that it cancels. Under a zero pivot all are zero.
template <class T>
FL_DEVICE T multiplier(T entry, T pivot) {
  if (magnitude(pivot) == 0) return entry;
  return kIsComplex<T> && magnitude(entry - pivot) == 0 ? T(1) : quotient(entry, pivot);
}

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
    return identity && i == j && valid ? scale : b.load(i, j, valid && !identity);
  }
  FL_DEVICE T finished(T x) const {
    return magnitude(scale) == 0 ? T(0) : failed ? not_a_number<T>() : x;
  }
};

}  // namespace fl
