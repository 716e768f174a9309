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

  typename Team<T, N, Note>::Held x;
  team.set_left(team.load(Matrix<T>(problem.vectors, index).adjoint(), n, n));
  bool failed = false;
  team.set_notes([&](int j) {
    if (j >= n) return Note{};
    const Note note = note_of_function<R>(problem, index, j);
    failed |= note.value != note.value;
    return note;
  });
  failed = team.any(failed);

  if (problem.seed.data) {
    x = team.adjoint(team.times(team.load(Matrix<T>(problem.seed, index), n, n), n));
    x = team.hermitian_part(team.times(x, n));
    team.for_each_in_turn(x, n, [&](int i, int j, T& entry) {
      if (j < n) entry = weighed(entry, team.note(i), team.note(j));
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
