// Cholesky for n ≤ 96 to 144, by dtype: a block holds one matrix in registers (see cyclic.cuh),
// on 8×8 threads up to n = 64 and on 16×16 above. Shared memory carries the latest pivot columns.
// See LAPACK's potf2.
#include "cholesky/cyclic.cuh"

namespace fl {
namespace {

template <class T, int P, int R>
FL_KERNEL(P* P, sizeof(T) == 16 ? 1 : 512 / (P * P))
cholesky_block_kernel(CholeskyProblem problem) {
  if (problem.skip && problem.skip[blockIdx.x]) return;
  const int n = problem.n;
  const Matrix<T> a(problem.a, blockIdx.x);
  CyclicCholesky<T, P, R> matrix;
  Real<T> jitter = 0;
  int info;
  for (int attempt = 0;; ++attempt) {
    matrix.load(n, a);
    info = matrix.factor(n, jitter, *shared_memory<typename decltype(matrix)::Storage>());
    if (info == 0 || attempt == problem.jitter.retries) break;
    jitter = next_jitter(problem.jitter, a, n, attempt, jitter);
  }
  matrix.store(n, Matrix<T>(problem.factor, blockIdx.x), info != 0);
  if (thread_index() == 0) report(problem, blockIdx.x, info, jitter);
}

}  // namespace

void cholesky_block(const CholeskyProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const auto run = [&](auto size) {
      constexpr int N = decltype(size)::value, P = N <= 64 ? 8 : 16;
      const size_t shared = sizeof(typename CyclicCholesky<T, P, N / P>::Storage);
      launch(cholesky_block_kernel<T, P, N / P>, {problem.batch, P * P, shared}, stream, problem);
    };
    if constexpr (sizeof(T) == 4) {
      with_size<48, 64, 96, 128, 144>(problem.n, run);
    } else {
      with_size<48, 64, 96, sizeof(T) == 8 ? 128 : 96>(problem.n, run);
    }
  });
}

}  // namespace fl
