// Makes matrices Hermitian.
#include "core/pairs.cuh"
#include "entrywise/entrywise.h"

namespace fl {
namespace {

template <class T>
FL_KERNEL(PairedSquares<T>::kThreads, 4)
mirror_kernel(MirrorProblem problem) {
  const PairedSquares<T> squares(problem.n);
  const T* diagonal = static_cast<const T*>(problem.diagonal) + squares.index * problem.n;
  const Matrix<T> out(problem.out, squares.index);
  squares.rewrite(out, out, false, [&](int i, int j, T x, T) { return i == j ? diagonal[i] : x; });
}

}  // namespace

void mirror(const MirrorProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(mirror_kernel<T>, PairedSquares<T>::shape(problem.batch, problem.n), stream, problem);
  });
}

}  // namespace fl
