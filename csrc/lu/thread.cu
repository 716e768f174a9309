// LU up to 4×4, or 8×8 in float32, with its solve, inverse or determinant: a thread has a whole
// matrix in registers. See LAPACK's getf2 and getrs. Known factors are taken up to 4×4, and each
// right-hand side then has its own thread.
#include "lu/pivot.cuh"

namespace fl {
namespace {

constexpr int kThreads = 128;

template <class T, int N>
struct ThreadLu {
  T a[N][N];  // [row][column]
  int pivots[N];

  FL_DEVICE void factor() {
#pragma unroll
    for (int k = 0; k < N; ++k) {
      Real<T> largest = pivot_size(a[k][k]);
      pivots[k] = k + 1;
#pragma unroll
      for (int i = k + 1; i < N; ++i) {
        if (pivot_size(a[i][k]) > largest) largest = pivot_size(a[i][k]), pivots[k] = i + 1;
      }
#pragma unroll
      for (int e = (k + 1) * N; e < N * N; ++e)
        swap_if(pivots[k] == e / N + 1, a[k][e % N], a[e / N][e % N]);
      const auto divider = PivotDivider<T>::for_column(a[k][k]);
#pragma unroll
      for (int i = k + 1; i < N; ++i) {
        a[i][k] = divider.multiplier(a[i][k]);
#pragma unroll
        for (int j = k + 1; j < N; ++j) a[i][j] = subtract_product(a[i][j], a[i][k], a[k][j]);
      }
    }
  }

  FL_DEVICE int info(bool strict) const {
    int found = 0;
#pragma unroll
    for (int k = N - 1; k >= 0; --k) found = is_bad_pivot(a[k][k], strict) ? k + 1 : found;
    return found;
  }

  FL_DEVICE Determinant<T> determinant() const {
    Determinant<T> product;
#pragma unroll
    for (int k = 0; k < N; ++k) product = product * product.of(a[k][k], pivots[k] != k + 1);
    return product;
  }

  template <bool kAdjoint>
  FL_DEVICE void solve(T (&x)[N]) const {
    const auto at = [&](int i, int j) { return kAdjoint ? conj(a[j][i]) : a[i][j]; };
    if (!kAdjoint) swap<false>(x);
#pragma unroll
    for (int i = 0; i < N; ++i) {
#pragma unroll
      for (int k = 0; k < i; ++k) x[i] = subtract_product(x[i], at(i, k), x[k]);
      if (kAdjoint) x[i] = PivotDivider(at(i, i)).quotient(x[i]);
    }
#pragma unroll
    for (int i = N - 1; i >= 0; --i) {
#pragma unroll
      for (int k = N - 1; k > i; --k) x[i] = subtract_product(x[i], at(i, k), x[k]);
      if (!kAdjoint) x[i] = PivotDivider(at(i, i)).quotient(x[i]);
    }
    if (kAdjoint) swap<true>(x);
  }

  template <bool kBackward>
  FL_DEVICE void swap(T (&x)[N]) const {
#pragma unroll
    for (int e = 0; e < N * N; ++e) {
      const int k = kBackward ? N - 1 - e / N : e / N;
      if (e % N != k) swap_if(pivots[k] == e % N + 1, x[k], x[e % N]);
    }
  }
};

template <class T, int N>
FL_DEVICE void invert(const SmallLu& problem, const ThreadLu<T, N>& lu,
                      const RightHandSides<T>& b) {
  const Matrix<T> out(problem.solve.x, 0);
  T* record = staged_record<T>(N * N, N * N);
  const int down = out.row_major() ? N : 1, across = out.row_major() ? 1 : N;
#pragma unroll(N <= 4 ? N : 1)
  for (int j = 0; j < N; ++j) {
    T x[N];
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = i == j ? b.scale : T(0);
    lu.template solve<false>(x);
#pragma unroll
    for (int i = 0; i < N; ++i)
      record[i * down + j * across] = conj_if(out.conjugate, b.finished(x[i]));
  }
  flush_records<N * N>(out.data, N * N, problem.batch);
}

// A warp fetches its matrices together, which reads each cache line once.
template <class T, int N>
FL_DEVICE const T* staged_matrix(const SmallLu& problem) {
  T* mine = staged_record<T>(N * N, N * N);
  T* records = mine - lane_index() * record_pitch(N * N);
  const int64_t first = global_thread_index() - lane_index();
  const bool by_rows = Matrix<T>(problem.a, 0).row_major();
#pragma unroll
  for (int e = lane_index(); e - lane_index() < N * N; e += kWarp) {
    const int i = by_rows ? e / N : e % N, j = by_rows ? e % N : e / N;
#pragma unroll 8
    for (int m = 0; m < kWarp; ++m) {
      const Matrix<T> a(problem.a, lesser(first + m, problem.batch - 1));
      if (e < N * N)
        copy_async<sizeof(T)>(records + m * record_pitch(N * N) + i * N + j, a.address(i, j));
    }
  }
  commit_copies();
  await_copies<0>();
  sync_warp();
  return mine;
}

template <class T, int N>
FL_KERNEL(kThreads, N > 4 ? 4 : 1)
lu_thread_kernel(SmallLu problem) {
  const LuSolve& solve = problem.solve;
  const bool known = N <= 4 && problem.known_pivots.data;
  const int64_t wanted = known ? global_thread_index() / solve.nrhs : global_thread_index();
  const int64_t index = lesser(wanted, problem.batch - 1);
  const bool active = wanted == index;
  const Matrix<T> a(problem.a, index);
  ThreadLu<T, N> lu;
  const T* staged = N > 4 ? staged_matrix<T, N>(problem) : nullptr;
#pragma unroll
  for (int e = 0; e < N * N; ++e) lu.a[e / N][e % N] = N > 4 ? staged[e] : a.load(e / N, e % N);

  bool failed = false;
  if (known) {
    const Matrix<int> pivots(problem.known_pivots, index);
#pragma unroll
    for (int k = 0; k < N; ++k) failed |= unsigned(lu.pivots[k] = *pivots.address(k, 0)) - 1 >= N;
    failed |= load_global(problem.info + index, problem.info && problem.strict) != 0;
  } else {
    lu.factor();
    const int info = lu.info(problem.strict);
    store_global(problem.info + index, info, active && problem.info);
    failed = info && problem.strict;
  }
  if (problem.factors) {
    T record[N * N];
#pragma unroll
    for (int e = 0; e < N * N; ++e) record[e] = lu.a[e % N][e / N];
    store_records(static_cast<T*>(problem.factors), record, problem.batch);
#pragma unroll
    for (int k = 0; k < N; ++k) store_global(problem.pivots + index * N + k, lu.pivots[k], active);
  }
  if (active && (problem.determinants.values || problem.determinants.signs)) {
    lu.determinant().store(problem.determinants, index);
  }
  if (!solve.nrhs) return;
  const RightHandSides<T> b(solve, index, failed);
  if (b.identity) return invert(problem, lu, b);
  const int first = known ? global_thread_index() - wanted * solve.nrhs : 0;
#pragma unroll 1
  for (int j = first; active && j < (known ? first + 1 : solve.nrhs); ++j) {
    T x[N];
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = b.b.load(i, j);
    solve.adjoint ? lu.template solve<true>(x) : lu.template solve<false>(x);
#pragma unroll
    for (int i = 0; i < N; ++i) Matrix<T>(solve.x, index).store(i, j, b.finished(x[i]));
  }
}

}  // namespace

void lu_thread(const SmallLu& problem, Stream stream) {
  const bool inverts = problem.solve.nrhs && !problem.solve.b.data;
  require(problem.rows == problem.columns, "a thread takes square matrices only");
  require(!inverts || !(problem.factors || problem.solve.adjoint), "an inverse comes alone");
  const int64_t threads = problem.batch * (problem.known_pivots.data ? problem.solve.nrhs : 1);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const auto run = [&](auto size) {
      constexpr int N = decltype(size)::value;
      const size_t shared =
          (inverts || problem.factors || N > 4) * kThreads * record_pitch(N * N) * sizeof(T);
      launch(lu_thread_kernel<T, N>, {ceil_div(threads, kThreads), kThreads, shared}, stream,
             problem);
    };
    if (problem.rows <= 4) return with_size<1, 2, 3, 4>(problem.rows, run);
    require(sizeof(T) == 4 && !problem.known_pivots.data, "the matrix is too large for a thread");
    if constexpr (sizeof(T) == 4) with_size<5, 6, 7, 8>(problem.rows, run);
  });
}

}  // namespace fl
