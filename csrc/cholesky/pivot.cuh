// What every Cholesky kernel does with a pivot, and with a matrix whose pivot fails.
#pragma once

#include "cholesky/cholesky.h"
#include "core/matrix.cuh"

namespace fl {

// NaN or Inf anywhere in the triangle reaches a later pivot, so this one test finds them too.
template <class R>
FL_DEVICE auto is_valid_pivot(R pivot) {
  return (pivot > 0) & (pivot < kInfinity<R>);
}

// 1 / sqrt(pivot), subnormal pivots included.
template <class R>
FL_DEVICE Divisor<R> pivot_scale(R pivot) {
  constexpr Element<R> kLift = 1 / kEpsilon<R>;
  const auto subnormal = pivot < kSmallestNormal<R>;
  const R x = select(subnormal, pivot * (kLift * kLift), pivot), y = rough_rsqrt(x), root = x * y;
  const R error = fma(-fma(x, y, -root), y, fma(-root, y, R(1)));
  const R high = select(subnormal, y * kLift, y);
  return {high, high * (kIsSingle<R> ? R(0.5) : fma(error, R(0.375), R(0.5))) * error};
}

// What to add to the diagonal after try number `attempt`, which added `amount`, has failed. It is
// always positive and finite.
template <class T>
FL_DEVICE Real<T> next_jitter(const Jitter& jitter, const Matrix<T>& a, int n, int attempt,
                              Real<T> amount) {
  using R = Real<T>;
  if (attempt > 0) return fmin(10 * amount, kLargest<R>);
  double trace = 0;
#pragma unroll 1
  for (int i = 0; i < n && jitter.relative; ++i) trace += real(a.load(i, i));
  amount = jitter.first * trace * fast_reciprocal(double(n));
  if (is_valid_pivot(amount)) return amount;
  return fmin(fmax(R(jitter.first), kSmallestNormal<R>), kLargest<R>);
}

template <class R>
FL_DEVICE void report(const CholeskyProblem& problem, int64_t index, int info, R amount) {
  problem.info[index] = info;
  if (problem.jitter.amounts) static_cast<R*>(problem.jitter.amounts)[index] = amount;
}

}  // namespace fl
