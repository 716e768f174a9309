// Cholesky with a matrix in each lane. It is left-looking, so an entry gets its updates as one sum.
// See LAPACK's potf2.
#include "cholesky/pivot.cuh"
#include "cpu/group.h"

namespace fl {
namespace {

// Entry (i, j) is l[j n + i]. Returns info.
template <class V>
Real<V> factor(V* l, int n, Real<V> jitter) {
  using R = Real<V>;
  R info = 0;
  for (int j = 0; j < n; ++j) {
    const auto updated = [&](int i) {
      V even(0), odd(0);
      for (int k = 1; k < j; k += 2) {
        even = add_product(even, l[(k - 1) * n + i], conj(l[(k - 1) * n + j]));
        odd = add_product(odd, l[k * n + i], conj(l[k * n + j]));
      }
      if (j % 2) even = add_product(even, l[(j - 1) * n + i], conj(l[(j - 1) * n + j]));
      return l[j * n + i] - (even + odd);
    };
    l[j * n + j] = l[j * n + j] + V(jitter);
    const R pivot = real(updated(j));
    info = select((info == 0) & !is_valid_pivot(pivot), R(j + 1), info);
    const Divisor<R> scale = pivot_scale(pivot);
    l[j * n + j] = pivot * scale;
    for (int i = j + 1; i < n; ++i) l[j * n + i] = updated(i) * scale;
  }
  return info;
}

template <class T>
void factor_group(const CholeskyProblem& problem, Group<T> group, Across<T>* l) {
  const int n = problem.n;
  Lanes<Real<T>> jitter = 0, info;
  for (int attempt = 0;; ++attempt) {
    group.template load<Entries::kHermitian>(problem.a, n, n, l);
    info = factor(l, n, jitter);
    if (attempt == problem.jitter.retries || info.largest() == 0) break;
    for (int lane = 0; lane < group.kCount; ++lane) {
      if (info.at[lane] == 0) continue;
      const Matrix<T> a(problem.a, group.index(lane));
      jitter.at[lane] = next_jitter(problem.jitter, a, n, attempt, jitter.at[lane]);
    }
  }
  for (int j = 1; j < n; ++j) {
    for (int i = 0; i < j; ++i) l[j * n + i] = Across<T>(0);
  }
  group.store(l, n, n, problem.factor);
  for (int lane = 0; lane < group.count; ++lane) {
    report<Real<T>>(problem, group.first + lane, info.at[lane], jitter.at[lane]);
    T* out = Matrix<T>(problem.factor, group.first + lane).data;
    for (int i = 0; i < n * n && info.at[lane] != 0; ++i) out[i] = not_a_number<T>();
  }
}

}  // namespace

template <>
void cholesky_range<FL_VECTOR_BYTES>(const CholeskyProblem& problem, Range range) {
  in_groups(problem.dtype, range,
            [&](auto group, auto* scratch) { factor_group(problem, group, scratch); });
}

}  // namespace fl
