// Cholesky for n ≤ 4: a thread factors a whole matrix in registers.
// See LAPACK's potf2.
//
// The kernel is bound by memory. Loads go straight through L1, which serves any strides; stores are
// gathered per warp into whole cache lines.
#include "cholesky/pivot.cuh"
#include "core/collective.cuh"

namespace fl {
namespace {

constexpr int kThreads = 128;

template <class T, int N>
FL_DEVICE int factor(const Matrix<T>& a, Real<T> jitter, T (&l)[N][N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
#pragma unroll
    for (int j = 0; j < N; ++j) l[i][j] = j <= i ? a.load(i, j) : T(0);
  }
  int info = 0;
#pragma unroll
  for (int j = 0; j < N; ++j) {
    const Real<T> pivot = real(l[j][j]) + jitter;
    if (info == 0 && !is_valid_pivot(pivot)) info = j + 1;
    const auto scale = pivot_scale(pivot);
    l[j][j] = pivot * scale;
#pragma unroll
    for (int i = j + 1; i < N; ++i) {
      l[i][j] = l[i][j] * scale;
#pragma unroll
      for (int k = j + 1; k <= i; ++k) l[i][k] = subtract_product(l[i][k], l[i][j], conj(l[k][j]));
    }
  }
  return info;
}

template <class T, int N>
FL_KERNEL(kThreads, 1)
cholesky_thread_kernel(CholeskyProblem problem) {
  const int64_t index = lesser(global_thread_index(), problem.batch - 1);
  const Matrix<T> a(problem.a, index), out(problem.factor, 0);
  T l[N][N];
  Real<T> jitter = 0;
  int info;
  for (int attempt = 0;; ++attempt) {
    info = factor(a, jitter, l);
    if (info == 0 || attempt == problem.jitter.retries) break;
    jitter = next_jitter(problem.jitter, a, N, attempt, jitter);
  }
  if (index == global_thread_index()) report(problem, index, info, jitter);

  T record[N * N];
#pragma unroll
  for (int i = 0; i < N * N; ++i) {
    const T x = out.row_major() ? l[i / N][i % N] : l[i % N][i / N];
    record[i] = info ? not_a_number<T>() : conj_if(out.conjugate, x);
  }
  store_records(out.data, record, problem.batch);
}

}  // namespace

void cholesky_thread(const CholeskyProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<1, 2, 3, 4>(problem.n, [&](auto size) {
      using T = decltype(scalar);
      constexpr int N = decltype(size)::value;
      const size_t shared = kThreads * record_pitch(N * N) * sizeof(T);
      launch(cholesky_thread_kernel<T, N>, {ceil_div(problem.batch, kThreads), kThreads, shared},
             stream, problem);
    });
  });
}

}  // namespace fl
