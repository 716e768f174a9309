// The factor of L Lᴴ ± V Vᴴ, with a matrix in each lane. See LINPACK's chud and chdd.
#include "cholesky/givens.cuh"
#include "cpu/group.h"

namespace fl {
namespace {

// Entry (i, j) is l[j n + i].
template <class V, bool kDown>
void rotate(V* l, V* v, int n) {
  for (int j = 0; j < n; ++j, l += n) {
    // Two zeros need no rotation in an update. A downdate must fail on them.
    const auto nothing = fmax(magnitude(l[j]), magnitude(v[j])) <= (kDown ? -1 : 0);
    V pivot = select(nothing, V(1), l[j]);
    const auto givens = Givens<V, kDown>::annihilating(pivot, v[j]);
    l[j] = select(nothing, l[j], pivot);
    for (int i = j + 1; i < n; ++i) givens.apply(l[i], v[i]);
  }
}

template <class T>
void update_group(const UpdateProblem& problem, Group<T> group, Across<T>* l) {
  using V = Across<T>;
  const int n = problem.n;
  V* const v = l + n * n;
  group.template load<Entries::kLower>(problem.l, n, n, l);
  for (int p = 0; p < problem.vectors; ++p) {
    group.load(problem.v.from<T>(0, p), n, 1, v);
    problem.downdate ? rotate<V, true>(l, v, n) : rotate<V, false>(l, v, n);
  }
  Real<V> info = 0;
  for (int j = n - 1; j >= 0; --j) info = select(is_finite(real(l[j * n + j])), info, j + 1);
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < n; ++i)
      l[j * n + i] = select(info == 0, i < j ? V(0) : l[j * n + i], in_all(not_a_number<T>()));
  }
  group.store(l, n, n, problem.factor);
  for (int lane = 0; lane < group.count; ++lane) problem.info[group.first + lane] = info.at[lane];
}

}  // namespace

template <>
void update_range<FL_VECTOR_BYTES>(const UpdateProblem& problem, Range range) {
  in_groups(problem.dtype, range,
            [&](auto group, auto* scratch) { update_group(problem, group, scratch); });
}

}  // namespace fl
