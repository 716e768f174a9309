// The start of a subspace iteration: the whole matrix, a block of noise, and a few steps of
// Lanczos's process, whose Ritz values and weights outline the spectrum. See Lin, Saad and Yang,
// "Approximating spectral densities of large matrices", 2016.
#include "core/pairs.cuh"
#include "subspace/state.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256, kStepThreads = 1024;

template <class T>
FL_KERNEL(PairedSquares<T>::kThreads, 4)
hermitian_copy_kernel(HermitianCopy problem) {
  const PairedSquares<T> squares(problem.n);
  const Matrix<T> a(problem.a, squares.index), out(problem.out, squares.index);
  const bool turned = a.row_major();
  squares.rewrite(turned ? a.adjoint() : a, out, true, [&](int, int, T own, T opposite) {
    const T x = turned ? opposite : own;
    return problem.negated ? -x : x;
  });
}

// Uniform in [-1, 1), by two rounds of multiplying and folding.
FL_DEVICE float noise(unsigned place) {
  place = (place + 1) * 0x9e3779b1u;
  place = (place ^ place >> 16) * 0x85ebca6bu;
  place = (place ^ place >> 13) * 0xc2b2ae35u;
  return float(place >> 8) / (1 << 23) - 1;
}

template <class T>
FL_KERNEL(kThreads, 1)
noise_kernel(Subspace problem) {
  const int64_t entries = int64_t(problem.n) * problem.width, place = global_thread_index();
  store_global(static_cast<T*>(problem.block) + place, T(noise(place % entries)),
               place < problem.batch * entries);
}

// Each matrix has the last two Lanczos vectors, which take turns, and a product.
template <class T>
FL_DEVICE T* vector_of(T* vectors, const SubspaceOf<T>& own, int number) {
  return vectors + (3 * own.index + number) * own.all.n;
}

// A warp for each column.
template <class T>
FL_KERNEL(kThreads, 1)
lanczos_product_kernel(Subspace problem, T* vectors, int step) {
  const SubspaceOf<T> own{problem, global_warp_index() / problem.n};
  if (own.index >= problem.batch) return;
  const int j = global_warp_index() % problem.n;
  const T *column = own.matrix(j), *q = vector_of(vectors, own, step % 2);
  const T sum = group_sum(
      sum_over<kWarp>(lane_index(), problem.n, [&](int i) { return conj(column[i]) * q[i]; }));
  store_global(vector_of(vectors, own, 2) + j, sum, lane_index() == 0);
}

// A block for each matrix. Step -1 only makes the first vector.
template <class T>
FL_KERNEL(kStepThreads, 1)
lanczos_step_kernel(Subspace problem, Lanczos lanczos, T* vectors, int step) {
  using R = Real<T>;
  constexpr int K = kLanczosSteps;
  const SubspaceOf<T> own{problem, blockIdx.x};
  R *t = static_cast<R*>(lanczos.tridiagonal) + own.index * K * K, *scratch = shared_memory<R>();
  R& coupling = static_cast<R*>(lanczos.last_coupling)[own.index];
  const T *q = vector_of(vectors, own, step & 1), *product = vector_of(vectors, own, 2);
  T* next = vector_of(vectors, own, ~step & 1);
  const auto each = [&](auto visit) {
    for (int i = thread_index(); i < problem.n; i += kStepThreads) visit(i);
  };
  R alpha = 0, squares = 0;
  const R before = step > 0 ? coupling : 0;
  if (step >= 0) each([&](int i) { alpha += real_dot(q[i], product[i]); });
  alpha = block_sum(alpha, scratch);
  each([&](int i) {
    const T x = step < 0 ? own.block(0)[i] : product[i] - q[i] * alpha;
    squares += squared(next[i] = step > 0 ? x - next[i] * before : x);
  });
  const R beta = sqrt(block_sum(squares, scratch + kWarp));
  each([&](int i) { next[i] = next[i] * (beta > 0 ? 1 / beta : 0); });
  if (step < 0 || thread_index() >= K) return;
  const int i = thread_index();
  t[step * K + i] = i == step ? alpha : i == step + 1 ? beta : 0;
  if (i == 0) coupling = beta;
}

}  // namespace

void hermitian_copy(const HermitianCopy& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(hermitian_copy_kernel<T>, PairedSquares<T>::shape(problem.batch, problem.n), stream,
           problem);
  });
}

void subspace_probe(const Subspace& problem, const Lanczos& lanczos, Arena arena, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int64_t columns = problem.batch * problem.n;
    T* vectors = arena.take<T>(3 * columns);
    launch(noise_kernel<T>, {ceil_div(columns * problem.width, kThreads), kThreads}, stream,
           problem);
    for (int step = -1; step < kLanczosSteps; ++step) {
      launch(lanczos_product_kernel<T>,
             {step < 0 ? 0 : ceil_div(columns * kWarp, kThreads), kThreads}, stream, problem,
             vectors, step);
      launch(lanczos_step_kernel<T>, {problem.batch, kStepThreads, 2 * kWarp * sizeof(Real<T>)},
             stream, problem, lanczos, vectors, step);
    }
  });
}

}  // namespace fl
