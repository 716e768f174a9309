// Solves for n ≤ 32: a thread keeps one system's unknowns in registers through both substitutions.
//
// Up to n = 4 it reads the triangle itself. Above that, N = 8, 16 or 32 lanes stage the triangle in
// shared memory and take N systems. A single system is instead spread over the lanes.
#include "core/collective.cuh"
#include "solve/forward.cuh"

namespace fl {
namespace {

constexpr int kThreads = 64, kThreadKernelThreads = 256;

// `columns[j][i]` is entry (i, j) of the triangle, with reciprocals on the diagonal and the
// identity beyond the matrix.
template <class T, int N, class Column>
FL_DEVICE void substitute(const Column* columns, bool twice, T (&x)[N]) {
#pragma unroll
  for (int j = 0; j < N; ++j) {
    x[j] = x[j] * columns[j][j];
#pragma unroll
    for (int i = j + 1; i < N; ++i) x[i] = subtract_product(x[i], columns[j][i], x[j]);
  }
  if (!twice) return;
  // Keeps the compiler from holding the whole triangle in registers for the second substitution.
  asm volatile("" ::: "memory");
#pragma unroll
  for (int j = N - 1; j >= 0; --j) {
#pragma unroll
    for (int i = N - 1; i > j; --i) x[j] = subtract_product(x[j], conj(columns[j][i]), x[i]);
    x[j] = x[j] * conj(columns[j][j]);
  }
}

template <class T, int N, class Column>
FL_DEVICE void solve_system(const SolveProblem& problem, const Forward<T>& view, int system,
                            const Column* columns) {
  T x[N];
#pragma unroll
  for (int i = 0; i < N; ++i) x[i] = view.b.load(i, system, i < problem.n);
  substitute(columns, problem.twice, x);
#pragma unroll
  for (int i = 0; i < N; ++i) view.x.store(i, system, x[i], i < problem.n);
}

template <class T, int N>
FL_KERNEL(kThreadKernelThreads, 1)
solve_thread_kernel(SolveProblem problem) {
  const int64_t index = global_thread_index() / problem.systems;
  if (index >= problem.batch) return;
  const Forward<T> view(problem, index);
  T columns[N][N];
#pragma unroll
  for (int j = 0; j < N; ++j) {
    columns[j][j] = problem.unit ? T(1) : view.lower.load(j, j);
#pragma unroll
    for (int i = j + 1; i < N; ++i) columns[j][i] = view.lower.load(i, j);
  }
#pragma unroll
  for (int j = 0; j < N; ++j) columns[j][j] = reciprocal(columns[j][j]);
  solve_system<T, N>(problem, view, global_thread_index() - index * problem.systems, columns);
}

template <class T, int N>
struct alignas(16) StagedColumn {
  T at[N + Pack<T>::kSize];
  FL_DEVICE T operator[](int i) const { return at[i]; }
};

template <class T, int N>
FL_DEVICE T substitute_across_lanes(const StagedColumn<T, N>* columns, int n, int lane, bool twice,
                                    T x) {
  const T inverse = columns[lane][lane];
#pragma unroll 4
  for (int j = 0; j < n - 1; ++j) {
    const T known = shuffle(x * inverse, j, N), coefficient = columns[j][lane];
    if (lane > j) x = subtract_product(x, coefficient, known);
  }
  x = x * inverse;
  if (!twice) return x;
#pragma unroll 4
  for (int i = n - 1; i > 0; --i) {
    const T known = shuffle(x * conj(inverse), i, N), coefficient = columns[lane][i];
    if (lane < i) x = subtract_product(x, conj(coefficient), known);
  }
  return x * conj(inverse);
}

template <class T, int N>
FL_KERNEL(kThreads, sizeof(T) == 4 ? 16 : 1)
solve_warp_kernel(SolveProblem problem) {
  const int n = problem.n, lane = thread_index() % N, groups = ceil_div(problem.systems, N);
  const int64_t group = global_thread_index() / N,
                index = lesser(group / groups, problem.batch - 1);
  const Forward<T> view(problem, index);
  auto* columns = shared_memory<StagedColumn<T, N>>() + thread_index() / N * N;

  const bool row_major = view.lower.row_major();
  const Matrix<T> along_lanes = row_major ? view.lower.transposed() : view.lower;
  const int first = row_major ? lane + problem.unit : 0;
  const unsigned count = lane >= n ? 0 : (row_major ? n - lane : lane + 1) - problem.unit;
  const T first_b = view.b.load(lane, 0, lane < n);
  T entries[N];
#pragma unroll
  for (int k = 0; k < N; ++k) entries[k] = along_lanes.load(lane, k, unsigned(k - first) < count);
  if (row_major) {
#pragma unroll
    for (int k = 0; k < N; ++k) columns[lane].at[k] = entries[k];
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) columns[k].at[lane] = entries[k];
  }
  T& diagonal = columns[lane].at[lane];
  diagonal = lane < n && !problem.unit ? reciprocal(diagonal) : T(1);
  sync_warp();

  if (problem.systems == 1) {
    const T x = substitute_across_lanes(columns, n, lane, problem.twice, first_b);
    return view.x.store(lane, 0, x, lane < n && group == index);
  }
  const int64_t system = (group - index * groups) * N + lane;
  if (system < problem.systems) solve_system<T, N>(problem, view, system, columns);
}

}  // namespace

void solve_thread(const SolveProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<1, 2, 3, 4>(problem.n, [&](auto size) {
      const int64_t blocks = ceil_div(problem.batch * problem.systems, kThreadKernelThreads);
      launch(solve_thread_kernel<decltype(scalar), decltype(size)::value>,
             {blocks, kThreadKernelThreads}, stream, problem);
    });
  });
}

void solve_warp(const SolveProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<8, 16, 32>(problem.n, [&](auto size) {
      using T = decltype(scalar);
      constexpr int N = decltype(size)::value;
      const int64_t blocks = ceil_div(problem.batch * round_up(problem.systems, N), kThreads);
      launch(solve_warp_kernel<T, N>, {blocks, kThreads, kThreads * sizeof(StagedColumn<T, N>)},
             stream, problem);
    });
  });
}

}  // namespace fl
