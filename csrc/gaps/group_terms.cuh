// The terms of ties.cuh, for a group (lane_group.cuh) that has one matrix.
#pragma once

#include "core/lane_group.cuh"
#include "gaps/ties.cuh"

namespace fl {

template <class T, int N>
using GroupWithTerms = LaneGroup<T, N, EigenvectorTerms<Real<T>>>;

// Gives the group the terms of all vectors. `sizes` are those of this lane's cotangents, and `x` is
// the sum of each basis's adjoint times its cotangent.
template <class T, int N, class RegisterTile>
FL_DEVICE void settle_terms(const GapProblem& problem, const Ties<T>& ties,
                            GroupWithTerms<T, N>& group, const Real<T>* sizes, RegisterTile& x,
                            EigenvectorTerms<Real<T>>* mine) {
  constexpr int kHeld = GroupWithTerms<T, N>::kHeld;
#pragma unroll
  for (int c = 0; c < kHeld; ++c) {
    mine[c] = plain_terms<Real<T>>(problem, group.number, group.lane() + c);
    mine[c].size = sizes[c];
  }
  group.for_each(x, [&](int i, int j, T entry) {
    Real<T>& along = mine[j - group.lane()].along;
    along = i == j ? real(entry) : along;
  });
  const auto publish = [&] { group.set_terms([&](int j) { return mine[j - group.lane()]; }); };
  publish();

  bool tied = false;
#pragma unroll
  for (int c = 0; c < kHeld; ++c) {
    const int j = group.lane() + c;
    tied |= j > 0 && ties.is_near(group.terms(greater(j - 1, 0)).value - mine[c].value);
    tied |= problem.singular && ties.is_near(mine[c].value);
  }
  if (!ballot(tied)) return;
#pragma unroll
  for (int c = 0; c < kHeld; ++c)
    mine[c] = ties.template settled<kHeld>(mine[c], N, [&](int k) { return group.terms(k); });
  sync_warp();
  publish();
}

}  // namespace fl
