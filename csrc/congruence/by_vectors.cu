// V S Vᴴ for n ≤ 32. A team (team.cuh) has one matrix, and multiplies from the left only: W X Wᴴ
// is W (W X)ᴴ for a Hermitian X.
#include "congruence/notes.cuh"
#include "core/team.cuh"

namespace fl {
namespace {

using Middle = VectorCongruence::Middle;

template <class T, int N>
FL_KERNEL((Team<T, N>::kThreads), (Team<T, N>::kBlocks))
vector_congruence_kernel(VectorCongruence problem) {
  using R = Real<T>;
  Team<T, N, Note> team(problem.batch);
  const int n = problem.n;
  const int64_t index = team.number;
  const bool gaps = problem.middle == Middle::kGaps;
  const bool seeded = problem.seed.data;

  typename Team<T, N, Note>::Held x = {};
  team.set_left(team.load(Matrix<T>(problem.vectors, index).adjoint(), n, n));
  if (gaps && seeded) x = team.load(Matrix<T>(problem.seed, index), n, n);
  bool failed = false;
  team.set_notes(x, [&](int j, const T(&seeds)[N]) {
    if (j >= n) return Note{};
    bool read = false;
#pragma unroll
    for (int i = 0; i < N; ++i) read |= magnitude(seeds[i]) != 0;
    const Note note = gaps ? note_of_eigenpair<R>(problem, index, j, read)
                           : note_of_function<R>(problem, index, j);
    failed |= gaps ? note.point != note.point : note.value != note.value;
    return note;
  });
  failed = team.any(failed);

  if (seeded) {
    if (!gaps) x = team.adjoint(team.times(team.load(Matrix<T>(problem.seed, index), n, n), n));
    x = team.symmetrized(team.times(x, n), gaps ? -1 : 1);
    team.for_each_in_turn(x, n, [&](int i, int j, T& entry) {
      if (j >= n) return;
      entry = weighed(problem, entry, team.note(i), team.note(j), i == j);
    });
    team.set_left(team.left_adjoint());
    x = team.times(x, n);
  } else {
    x = team.left_adjoint();
    team.set_left(x);
    team.for_each(x, [&](int, int j, T& entry) { entry = entry * R(team.note(j).value); });
  }
  team.store_adjoint(problem.out, n, team.hermitian(team.times(team.adjoint(x), n)), failed,
                     problem.middle == Middle::kFunction ? not_a_number<T>() : T(0));
}

}  // namespace

void congruence_by_vectors(const VectorCongruence& problem, Stream stream) {
  with_team(problem.dtype, problem.n, [&](auto scalar, auto size) {
    using T = decltype(scalar);
    constexpr int N = decltype(size)::value;
    launch(vector_congruence_kernel<T, N>, Team<T, N, Note>::shape(problem.batch), stream, problem);
  });
}

}  // namespace fl
