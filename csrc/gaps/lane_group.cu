// The gradient of eigh for n ≤ 32, V S Vᴴ. A group (lane_group.cuh) has one matrix.
// See Giles, "Collected matrix derivative results for forward and reverse mode algorithmic
// differentiation", 2008.
#include "core/lane_group.cuh"
#include "gaps/ties.cuh"

namespace fl {
namespace {

template <class T, int N>
using GroupWithTerms = LaneGroup<T, N, EigenvectorTerms<Real<T>>>;

// Turns the cotangent into S, for a group whose left matrix is Vᴴ.
template <class T, int N, class RegisterTile>
FL_DEVICE RegisterTile middle(const GapProblem& problem, GroupWithTerms<T, N>& group,
                              const RegisterTile& cotangent) {
  using R = Real<T>;
  constexpr int kHeld = GroupWithTerms<T, N>::kHeld;
  const int n = problem.n;
  const Ties<T> ties(problem, group.number);
  EigenvectorTerms<R> all_terms[kHeld];
#pragma unroll
  for (int c = 0; c < kHeld; ++c) {
    all_terms[c] = plain_terms<R>(problem, group.number, group.lane() + c);
#pragma unroll
    for (int i = 0; i < N; ++i)
      all_terms[c].size = fmax(all_terms[c].size, magnitude(cotangent.at[c][i]));
  }
  RegisterTile x = group.times(cotangent, n);
  group.for_each(x, [&](int i, int j, T entry) {
    R& along = all_terms[j - group.lane()].along;
    along = i == j ? real(entry) : along;
  });
  const auto publish = [&] { group.set_terms([&](int j) { return all_terms[j - group.lane()]; }); };
  publish();

  bool tied = false;
#pragma unroll
  for (int c = 0; c < kHeld; ++c) {
    const int j = group.lane() + c;
    tied |= j > 0 && ties.is_near(group.terms(greater(j - 1, 0)).value - all_terms[c].value);
  }
  if (ballot(tied)) {
#pragma unroll
    for (int c = 0; c < kHeld; ++c) {
      all_terms[c] =
          ties.template settled<kHeld>(all_terms[c], N, [&](int k) { return group.terms(k); });
    }
    sync_warp();
    publish();
  }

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
