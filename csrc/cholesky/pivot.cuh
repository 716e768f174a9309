// What every Cholesky kernel does with a pivot, and with a matrix whose pivot fails.
#pragma once

#include "cholesky/cholesky.h"
#include "core/matrix.cuh"

namespace fl {

// NaN or Inf anywhere in the triangle reaches a later pivot, so this one test finds them too.
template <class R>
FL_DEVICE bool is_valid_pivot(R pivot) {
  return pivot > 0 && pivot < kInfinity<R>;
}

// 1 / sqrt(pivot), subnormal pivots included.
template <class R>
FL_DEVICE R pivot_scale(R pivot) {
  constexpr R kLift = 1 / kEpsilon<R>;
  const R lift = pivot < kSmallestNormal<R> ? kLift : R(1);
  return inverse_sqrt(pivot * lift * lift) * lift;
}

// What to add to the diagonal after try number `attempt`, which added `amount`, has failed.
template <class T>
FL_DEVICE Real<T> next_jitter(const Jitter& jitter, const Matrix<T>& a, int n, int attempt,
                              Real<T> amount) {
  if (attempt > 0) return 10 * amount;
  if (!jitter.relative) return jitter.first;
  double trace = 0;
#pragma unroll 1
  for (int i = 0; i < n; ++i) trace += real(a.load(i, i));
  return jitter.first * trace * fast_reciprocal(double(n));
}

template <class R>
FL_DEVICE void report(const CholeskyProblem& problem, int64_t index, int info, R amount) {
  problem.info[index] = info;
  if (problem.jitter.amounts) static_cast<R*>(problem.jitter.amounts)[index] = amount;
}

}  // namespace fl
