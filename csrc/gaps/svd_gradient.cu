// The gradient of a small SVD, (U S + what lies outside U) Vᴴ. A group (lane_group.cuh) has
// one matrix. See Townsend, "Differentiating the singular value decomposition", 2016.
#include "gaps/group_terms.cuh"

namespace fl {
namespace {

template <class T, int N>
FL_KERNEL((LaneGroup<T, N>::kThreads), 1)
svd_gradient_kernel(GapProblem problem, LongerBasis longer) {
  using R = Real<T>;
  using Lanes = GroupWithTerms<T, N>;
  using RegisterTile = typename Lanes::RegisterTile;
  Lanes group(problem.batch);
  const int n = problem.n, rows = problem.left.rows, width = longer.width;
  const Matrix<T> u(problem.left.vectors, group.number), v(problem.right.vectors, group.number);
  const Ties<T> ties(problem, group.number);
  R sizes[Lanes::kHeld] = {};
  const auto cotangent = [&](const Basis& basis, int columns) {
    return group.load(Matrix<T>(basis.cotangent, group.number), basis.rows,
                      basis.cotangent.data ? columns : 0);
  };
  const auto inner = [&](const Matrix<T>& vectors, const Basis& basis, int columns) {
    group.set_left(group.load(vectors.adjoint(), columns, basis.rows));
    const RegisterTile x = cotangent(basis, columns);
#pragma unroll
    for (int c = 0; c < Lanes::kHeld; ++c) sizes[c] += group.column_size(x, c);
    return group.times(x, basis.rows);
  };

  RegisterTile apart = inner(v, problem.right, n), both = inner(u, problem.left, width);
  group.set_left(group.load(u, rows, width));
  RegisterTile outside = {};
  if (rows > n) {  // The extra vectors turn the other way.
    outside = group.adjoint(both);
    group.for_each(outside, [&](int i, int j, T& entry) {
      entry = -(i < n ? both.at[j - group.lane()][i] : entry);
    });
    outside = group.times(outside, width, cotangent(problem.left, n));
  }
  group.for_each(both, [&](int i, int j, T& entry) {
    T& right = apart.at[j - group.lane()][i];
    const T left = entry;
    entry = left + right, right = left - right;
  });
  RegisterTile mirror = group.adjoint(apart);
  group.for_each(apart, [&](int i, int j, T& entry) {
    entry = entry * R(0.5) - mirror.at[j - group.lane()][i] * R(0.5);
  });

  EigenvectorTerms<R> mine[Lanes::kHeld];
  settle_terms<T, N>(problem, ties, group, sizes, both, mine);
  mirror = group.adjoint(both);
  group.for_each(both, [&](int i, int j, T& entry) {
    const int c = j - group.lane();
    entry = i >= n || j >= n ? T(0)
                             : ties.of_singular_pair(i == j, entry, mirror.at[c][i], apart.at[c][i],
                                                     group.terms(i), mine[c]);
  });
#pragma unroll
  for (int c = 0; c < Lanes::kHeld; ++c) {
    const bool none =
        rows == n || group.lane() + c >= n ||
        ties.vanishes(group.column_size(outside, c), mine[c].value, mine[c].size, mine[c].idle);
#pragma unroll
    for (int i = 0; i < N; ++i)
      outside.at[c][i] = none || i >= rows ? T(0) : ties.divided(outside.at[c][i], mine[c].value);
  }
  group.set_left(group.times(both, n, outside));
  RegisterTile x = group.times(group.load(v.adjoint(), n, n), n);

  const bool failed = has_failed<T>(problem.left.vectors, group.number);
  group.for_each(x,
                 [&](int, int, T& entry) { entry = failed ? T(0) : conj_if(longer.wide, entry); });
  if (longer.wide) return group.store_dense(static_cast<T*>(problem.out.data), rows, n, x);
  group.store_columns(problem.out.data, rows, n, x);
}

}  // namespace

void svd_gradient(const GapProblem& problem, LongerBasis longer, Stream stream) {
  with_roomy_group(problem.dtype, problem.left.rows, [&](auto scalar, auto size) {
    using T = decltype(scalar);
    constexpr int N = decltype(size)::value;
    launch(svd_gradient_kernel<T, N>, GroupWithTerms<T, N>::shape(problem.batch), stream, problem,
           longer);
  });
}

}  // namespace fl
