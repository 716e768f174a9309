// L⁻ᴴ S L⁻¹ for n ≤ 32, by two substitutions with a transpose between them. A team (team.cuh) has
// one matrix. Cholesky's gradient is as in Murray, "Differentiation of the Cholesky decomposition".
#include "congruence/congruence.h"
#include "core/team.cuh"

namespace fl {
namespace {

using Middle = FactorCongruence::Middle;

// seed diag(weights), or zeros if the seed failed.
template <class T, int N>
FL_DEVICE auto weighted_seed(const FactorCongruence& problem, Team<T, N>& team, int columns) {
  const Matrix<Real<T>> weights(problem.weights, team.number);
  auto x = team.load(Matrix<T>(problem.seed, team.number), problem.n, columns);
#pragma unroll
  for (int c = 0; c < Team<T, N>::kHeld; ++c) {
    const Real<T> weight = weights.load(0, team.lane() + c, team.lane() + c < columns);
#pragma unroll
    for (int i = 0; i < N; ++i) x.at[c][i] = x.at[c][i] * weight;
  }
  return x;
}

// NaN spreads down the columns of a solution, so its last row tells whether all have some.
template <class T, int N>
FL_DEVICE bool seed_has_failed(const FactorCongruence& problem, Team<T, N>& team) {
  const Matrix<T> seed(problem.seed, team.number);
  bool alive = false;
#pragma unroll
  for (int c = 0; c < Team<T, N>::kHeld; ++c) {
    const int j = team.lane() + c;
    const Real<T> last = real(seed.load(problem.n - 1, j, j < problem.columns));
    alive |= j < problem.columns && last == last;
  }
  return !team.any(alive);
}

template <class T, int N>
FL_KERNEL((Team<T, N>::kThreads), (Team<T, N>::kBlocks))
factor_congruence_kernel(FactorCongruence problem) {
  using R = Real<T>;
  Team<T, N> team(problem.batch);
  const int n = problem.n;
  const Matrix<T> seed(problem.seed, team.number);
  const bool failed = has_failed<T>(problem.factor, team.number);
  const int columns = problem.columns && !seed_has_failed(problem, team) ? problem.columns : 0;

  typename Team<T, N>::Held x = {};
  if (problem.middle == Middle::kGaussian && problem.columns) {
    team.set_left(weighted_seed(problem, team, columns));
    x = team.times(team.load(seed.adjoint(), columns, n), columns);
  }
  team.set_left(team.load(Matrix<T>(problem.factor, team.number).adjoint(), n, n,
                          Band::lower().transposed()));
  if (problem.middle == Middle::kCholesky) {
    x = team.mirrored(team.times(team.load(seed, n, n, Band::lower()), n));
    team.for_each(x, [](int, int, T& entry) { entry = entry * R(0.5); });
  } else {
    const R scale = problem.middle == Middle::kIdentity
                        ? R(1)
                        : Matrix<R>(problem.scale, team.number).load(0, 0, problem.scale.data);
    team.for_each(x, [&](int i, int j, T& entry) { entry = T(i == j ? scale : R(0)) - entry; });
  }
  team.invert_diagonal(n);

  // A loop, so that the code holds the substitution once.
#pragma unroll 1
  for (int pass = 0; pass < (problem.solved ? 3 : 2); ++pass) {
    x = team.solved(x);
    if (pass != 1) {
      x = team.adjoint(x);
      continue;
    }
    if (!kIsComplex<T> || problem.middle != Middle::kCholesky) x = team.hermitian(x);
    team.store_adjoint(problem.out, n, x, failed,
                       problem.middle == Middle::kIdentity ? not_a_number<T>() : T(0));
    if (problem.solved) x = weighted_seed(problem, team, columns);
  }
  if (!problem.solved) return;
  team.for_each(x, [&](int, int, T& entry) { entry = failed ? T(0) : conj(entry) * R(2); });
  if (Team<T, N>::kLanes == 1) sync_warp();  // The staged records are in use until here.
  team.store_dense(static_cast<T*>(problem.solved), problem.columns, n, x);
}

}  // namespace

void congruence_by_factor(const FactorCongruence& problem, Stream stream) {
  with_team(problem.dtype, problem.n, [&](auto scalar, auto size) {
    using T = decltype(scalar);
    constexpr int N = decltype(size)::value;
    launch(factor_congruence_kernel<T, N>, Team<T, N>::shape(problem.batch), stream, problem);
  });
}

}  // namespace fl
