// The steps of V S Vᴴ above n = 32 that are not products.
// See Daleckii and Krein's formula: Higham, "Functions of Matrices", 2008, section 3.2.
#include "congruence/eigenvalue_terms.cuh"
#include "core/pairs.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256;

// A block for each matrix.
template <class R>
FL_KERNEL(kThreads, 1)
function_terms_kernel(VectorCongruence problem) {
  const int64_t index = blockIdx.x, n = problem.n;
  EigenvalueTerms* all_terms = static_cast<EigenvalueTerms*>(problem.all_terms) + index * n;
  bool failed = false;
  for (int j = thread_index(); j < n; j += block_threads()) {
    all_terms[j] = terms_of_function<R>(problem, index, j);
    failed |= all_terms[j].value != all_terms[j].value;
  }
  failed = sync_block_any(failed);
  for (int j = thread_index(); j < n; j += block_threads()) {
    if (failed) all_terms[j].value = kNan<double>;
    static_cast<R*>(problem.factors)[index * n + j] = all_terms[j].value;
  }
}

template <class T>
FL_KERNEL(PairedSquares<T>::kThreads, 4)
weigh_pairs_kernel(VectorCongruence problem) {
  using R = Real<T>;
  const int64_t n = problem.n;
  const PairedSquares<T> squares(n);
  const auto out = Matrix<T>::column_major(static_cast<T*>(problem.out) + squares.index * n * n, n);
  const EigenvalueTerms* all_terms =
      static_cast<const EigenvalueTerms*>(problem.all_terms) + squares.index * n;
  squares.rewrite(out, out, true, [&](int i, int j, T x, T mirrored) {
    return weighed(x * R(0.5) + mirrored * R(0.5), all_terms[i], all_terms[j]);
  });
}

}  // namespace

void tabulate(const VectorCongruence& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    const int threads = lesser(kThreads, round_up(problem.n, kWarp));
    launch(function_terms_kernel<Real<decltype(scalar)>>, {problem.batch, threads}, stream,
           problem);
  });
}

void weigh_pairs(const VectorCongruence& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(weigh_pairs_kernel<T>, PairedSquares<T>::shape(problem.batch, problem.n), stream,
           problem);
  });
}

}  // namespace fl
