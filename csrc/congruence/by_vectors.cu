// V S Vᴴ for n ≤ 32. A group (lane_group.cuh) has one matrix, and multiplies from the left only: W
// X Wᴴ is W (W X)ᴴ for a Hermitian X. See Daleckii and Krein's formula: Higham, "Functions of
// Matrices", 2008, section 3.2.
#include "congruence/eigenvalue_terms.cuh"
#include "core/lane_group.cuh"

namespace fl {
namespace {

using Middle = VectorCongruence::Middle;

template <class T, int N>
FL_KERNEL((LaneGroup<T, N>::kThreads), (LaneGroup<T, N>::kBlocks))
vector_congruence_kernel(VectorCongruence problem) {
  using R = Real<T>;
  LaneGroup<T, N, EigenvalueTerms> group(problem.batch);
  const int n = problem.n;
  const int64_t index = group.number;

  typename LaneGroup<T, N, EigenvalueTerms>::RegisterTile x;
  group.set_left(group.load(Matrix<T>(problem.vectors, index).adjoint(), n, n));
  bool failed = false;
  group.set_terms([&](int j) {
    if (j >= n) return EigenvalueTerms{};
    const EigenvalueTerms terms = terms_of_function<R>(problem, index, j);
    failed |= terms.value != terms.value;
    return terms;
  });
  failed = group.any(failed);

  if (problem.cotangent.data) {
    x = group.adjoint(group.times(group.load(Matrix<T>(problem.cotangent, index), n, n), n));
    x = group.hermitian_part(group.times(x, n));
    group.for_each_in_turn(x, n, [&](int i, int j, T& entry) {
      if (j < n) entry = weighed(entry, group.terms(i), group.terms(j));
    });
    group.set_left(group.left_adjoint());
    x = group.times(x, n);
  } else {
    x = group.left_adjoint();
    group.set_left(x);
    group.for_each(x, [&](int, int j, T& entry) { entry = entry * R(group.terms(j).value); });
  }
  group.store_adjoint(problem.out, n, group.hermitian(group.times(group.adjoint(x), n)), failed,
                      problem.middle == Middle::kFunction ? not_a_number<T>() : T(0));
}

}  // namespace

void congruence_by_vectors(const VectorCongruence& problem, Stream stream) {
  with_lane_group(problem.dtype, problem.n, [&](auto scalar, auto size) {
    using T = decltype(scalar);
    constexpr int N = decltype(size)::value;
    launch(vector_congruence_kernel<T, N>, LaneGroup<T, N, EigenvalueTerms>::shape(problem.batch),
           stream, problem);
  });
}

}  // namespace fl
