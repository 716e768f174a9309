// The gradient of eigh for n ≤ 32, V S Vᴴ. A group (lane_group.cuh) has one matrix.
// See Giles, "Collected matrix derivative results for forward and reverse mode algorithmic
// differentiation", 2008.
#include "gaps/group_terms.cuh"

namespace fl {
namespace {

// Turns the cotangent into S, for a group whose left matrix is Vᴴ.
template <class T, int N, class RegisterTile>
FL_DEVICE RegisterTile middle(const GapProblem& problem, GroupWithTerms<T, N>& group,
                              const RegisterTile& cotangent) {
  using R = Real<T>;
  constexpr int kHeld = GroupWithTerms<T, N>::kHeld;
  const int n = problem.n;
  const Ties<T> ties(problem, group.number);
  R sizes[kHeld];
#pragma unroll
  for (int c = 0; c < kHeld; ++c) sizes[c] = group.column_size(cotangent, c);
  RegisterTile x = group.times(cotangent, n);
  EigenvectorTerms<R> all_terms[kHeld];
  settle_terms<T, N>(problem, ties, group, sizes, x, all_terms);

  const RegisterTile mirror = group.adjoint(x);
  group.for_each(x, [&](int i, int j, T& entry) {
    const int c = j - group.lane();
    if (i >= n || j >= n) return;
    entry = i == j ? T(all_terms[c].cotangent)
                   : ties.over_gap(entry, mirror.at[c][i], group.terms(i), all_terms[c]);
  });
  return x;
}

template <class T, int N>
FL_KERNEL((LaneGroup<T, N>::kThreads), (LaneGroup<T, N>::kBlocks))
eigh_gradient_kernel(GapProblem problem) {
  using R = Real<T>;
  GroupWithTerms<T, N> group(problem.batch);
  const int n = problem.n;
  const int64_t index = group.number;
  group.set_left(group.load(Matrix<T>(problem.left.vectors, index).adjoint(), n, n));
  typename GroupWithTerms<T, N>::RegisterTile x;
  if (problem.left.cotangent.data) {
    x = middle<T, N>(problem, group, group.load(Matrix<T>(problem.left.cotangent, index), n, n));
    group.set_left(group.left_adjoint());
    x = group.times(x, n);
  } else {
    x = group.left_adjoint();
    group.set_left(x);
    const Matrix<R> cotangents(problem.value_cotangents, index);
    group.for_each(x, [&](int, int j, T& entry) { entry = entry * cotangents.load(0, j, j < n); });
  }
  group.store_adjoint(problem.out.data, n, group.hermitian(group.times(group.adjoint(x), n)),
                      has_failed<T>(problem.left.vectors, index), T(0));
}

}  // namespace

void eigh_gradient(const GapProblem& problem, Stream stream) {
  with_lane_group(problem.dtype, problem.n, [&](auto scalar, auto size) {
    using T = decltype(scalar);
    constexpr int N = decltype(size)::value;
    launch(eigh_gradient_kernel<T, N>, GroupWithTerms<T, N>::shape(problem.batch), stream, problem);
  });
}

}  // namespace fl
