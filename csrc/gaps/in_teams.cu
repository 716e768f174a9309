// The gradient of eigh for n ≤ 32, V S Vᴴ. A team (team.cuh) has one matrix.
#include "core/team.cuh"
#include "gaps/ties.cuh"

namespace fl {
namespace {

template <class T, int N>
using NotingTeam = Team<T, N, VectorNote<Real<T>>>;

// Turns the seed into S, for a team whose left matrix is Vᴴ.
template <class T, int N, class Held>
FL_DEVICE Held middle(const GapProblem& problem, NotingTeam<T, N>& team, const Held& seed) {
  using R = Real<T>;
  constexpr int kHeld = NotingTeam<T, N>::kHeld;
  const int n = problem.n;
  const Ties<T> ties(problem, team.number);
  VectorNote<R> notes[kHeld];
#pragma unroll
  for (int c = 0; c < kHeld; ++c) {
    notes[c] = plain_note<R>(problem, team.number, team.lane() + c);
#pragma unroll
    for (int i = 0; i < N; ++i) notes[c].size = fmax(notes[c].size, magnitude(seed.at[c][i]));
  }
  Held x = team.times(seed, n);
  team.for_each(x, [&](int i, int j, T entry) {
    R& along = notes[j - team.lane()].along;
    along = i == j ? real(entry) : along;
  });
  const auto publish = [&] { team.set_notes([&](int j) { return notes[j - team.lane()]; }); };
  publish();

  bool tied = false;
#pragma unroll
  for (int c = 0; c < kHeld; ++c) {
    const int j = team.lane() + c;
    tied |= j > 0 && ties.is_near(team.note(greater(j - 1, 0)).value - notes[c].value);
  }
  if (ballot(tied)) {
#pragma unroll
    for (int c = 0; c < kHeld; ++c) {
      notes[c] = ties.template settled<kHeld>(notes[c], N, [&](int k) { return team.note(k); });
    }
    sync_warp();
    publish();
  }

  const Held mirror = team.adjoint(x);
  team.for_each(x, [&](int i, int j, T& entry) {
    const int c = j - team.lane();
    if (i >= n || j >= n) return;
    entry =
        i == j ? T(notes[c].seed) : ties.over_gap(entry, mirror.at[c][i], team.note(i), notes[c]);
  });
  return x;
}

template <class T, int N>
FL_KERNEL((Team<T, N>::kThreads), (Team<T, N>::kBlocks))
eigh_gradient_kernel(GapProblem problem) {
  using R = Real<T>;
  NotingTeam<T, N> team(problem.batch);
  const int n = problem.n;
  const int64_t index = team.number;
  team.set_left(team.load(Matrix<T>(problem.left.vectors, index).adjoint(), n, n));
  typename NotingTeam<T, N>::Held x;
  if (problem.left.seed.data) {
    x = middle<T, N>(problem, team, team.load(Matrix<T>(problem.left.seed, index), n, n));
    team.set_left(team.left_adjoint());
    x = team.times(x, n);
  } else {
    x = team.left_adjoint();
    team.set_left(x);
    const Matrix<R> seeds(problem.value_seeds, index);
    team.for_each(x, [&](int, int j, T& entry) { entry = entry * seeds.load(0, j, j < n); });
  }
  team.store_adjoint(problem.out.data, n, team.hermitian(team.times(team.adjoint(x), n)),
                     has_failed<T>(problem.left.vectors, index), T(0));
}

}  // namespace

void eigh_gradient(const GapProblem& problem, Stream stream) {
  with_team(problem.dtype, problem.n, [&](auto scalar, auto size) {
    using T = decltype(scalar);
    constexpr int N = decltype(size)::value;
    launch(eigh_gradient_kernel<T, N>, NotingTeam<T, N>::shape(problem.batch), stream, problem);
  });
}

}  // namespace fl
