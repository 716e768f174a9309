// L⁻ᴴ S L⁻¹ for n ≤ 32, by two substitutions with a transpose between them. A group
// (lane_group.cuh) has one matrix. Cholesky's gradient is as in Murray, "Differentiation of the
// Cholesky decomposition". See LAPACK's potri, where S is the identity.
#include "congruence/congruence.h"
#include "core/lane_group.cuh"

namespace fl {
namespace {

using Middle = FactorCongruence::Middle;

// cotangent diag(weights), or zeros if the cotangent failed.
template <class T, int N>
FL_DEVICE auto weighted_cotangent(const FactorCongruence& problem, LaneGroup<T, N>& group,
                                  int columns) {
  const Matrix<Real<T>> weights(problem.weights, group.number);
  auto x = group.load(Matrix<T>(problem.cotangent, group.number), problem.n, columns);
#pragma unroll
  for (int c = 0; c < LaneGroup<T, N>::kHeld; ++c) {
    const Real<T> weight = weights.load(0, group.lane() + c, group.lane() + c < columns);
#pragma unroll
    for (int i = 0; i < N; ++i) x.at[c][i] = x.at[c][i] * weight;
  }
  return x;
}

// NaN spreads down the columns of a solution, so its last row tells whether all have some.
template <class T, int N>
FL_DEVICE bool cotangent_has_failed(const FactorCongruence& problem, LaneGroup<T, N>& group) {
  const Matrix<T> cotangent(problem.cotangent, group.number);
  bool alive = false;
#pragma unroll
  for (int c = 0; c < LaneGroup<T, N>::kHeld; ++c) {
    const int j = group.lane() + c;
    const Real<T> last = real(cotangent.load(problem.n - 1, j, j < problem.columns));
    alive |= j < problem.columns && last == last;
  }
  return !group.any(alive);
}

template <class T, int N>
FL_KERNEL((LaneGroup<T, N>::kThreads), (LaneGroup<T, N>::kBlocks))
factor_congruence_kernel(FactorCongruence problem) {
  using R = Real<T>;
  LaneGroup<T, N> group(problem.batch);
  const int n = problem.n;
  const Matrix<T> cotangent(problem.cotangent, group.number);
  const bool failed = has_failed<T>(problem.factor, group.number);
  const int columns =
      problem.columns && !cotangent_has_failed(problem, group) ? problem.columns : 0;

  typename LaneGroup<T, N>::RegisterTile x = {};
  if (problem.middle == Middle::kGaussian && problem.columns) {
    group.set_left(weighted_cotangent(problem, group, columns));
    x = group.times(group.load(cotangent.adjoint(), columns, n), columns);
  }
  group.set_left(group.load(Matrix<T>(problem.factor, group.number).adjoint(), n, n,
                            Band::lower().transposed()));
  if (problem.middle == Middle::kCholesky) {
    x = group.mirrored(group.times(group.load(cotangent, n, n, Band::lower()), n));
    group.for_each(x, [](int, int, T& entry) { entry = entry * R(0.5); });
  } else {
    const R scale = problem.middle == Middle::kIdentity
                        ? R(1)
                        : Matrix<R>(problem.scale, group.number).load(0, 0, problem.scale.data);
    group.for_each(x, [&](int i, int j, T& entry) { entry = T(i == j ? scale : R(0)) - entry; });
  }
  group.invert_diagonal(n);

  // A loop, so that the code holds the substitution once.
#pragma unroll 1
  for (int pass = 0; pass < (problem.solved ? 3 : 2); ++pass) {
    x = group.solved(x);
    if (pass != 1) {
      x = group.adjoint(x);
      continue;
    }
    if (!kIsComplex<T> || problem.middle != Middle::kCholesky) x = group.hermitian(x);
    group.store_adjoint(problem.out, n, x, failed,
                        problem.middle == Middle::kIdentity ? not_a_number<T>() : T(0));
    if (problem.solved) x = weighted_cotangent(problem, group, columns);
  }
  if (!problem.solved) return;
  group.for_each(x, [&](int, int, T& entry) { entry = failed ? T(0) : conj(entry) * R(2); });
  if (LaneGroup<T, N>::kLanes == 1) sync_warp();  // The staged records are in use until here.
  group.store_dense(static_cast<T*>(problem.solved), problem.columns, n, x);
}

}  // namespace

void congruence_by_factor(const FactorCongruence& problem, Stream stream) {
  with_lane_group(problem.dtype, problem.n, [&](auto scalar, auto size) {
    using T = decltype(scalar);
    constexpr int N = decltype(size)::value;
    launch(factor_congruence_kernel<T, N>, LaneGroup<T, N>::shape(problem.batch), stream, problem);
  });
}

}  // namespace fl
