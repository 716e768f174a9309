// eigh for n ≤ 32 at large batches: G = 8, 16 or 32 lanes reduce a matrix to tridiagonal form,
// build the product of the reflectors in its place, and run implicit QL on that.
//
// The matrix lies in shared memory with an odd pitch, so that a lane may walk a row or a column
// without bank conflicts. This takes about a tenth of Jacobi's arithmetic, but most of it is one
// dependent chain, so it needs many warps to fill the GPU.
#include "core/householder.cuh"
#include "core/implicit_ql.cuh"
#include "core/matrix.cuh"
#include "core/phase.cuh"
#include "eigh_small/eigh_small.h"

namespace fl {
namespace {

constexpr int kThreads = 64;

template <class T, int G>
struct GroupStorage {
  T a[G][G + 1];
  T w[G];
  union {
    TridiagonalEntry<Real<T>> snapshot[G];
    Real<T> values[G];
  };
};

// Returns the largest magnitude.
template <class T, int G>
FL_DEVICE Real<T> load(const Matrix<T>& source, int n, int lane, T (&a)[G][G + 1]) {
  Real<T> largest = 0;
  constexpr int kBatch = 8;
  const bool row_major = source.row_major();
  for (int first = 0; first < n; first += kBatch) {
    T x[kBatch];
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      const int i = row_major ? first + k : lane, j = row_major ? lane : first + k;
      x[k] = source.load_hermitian(i, j, j <= i && i < n);
    }
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      const int i = row_major ? first + k : lane, j = row_major ? lane : first + k;
      largest = fmax(largest, magnitude(x[k]));
      if (j > i) continue;
      a[i][j] = x[k];
      a[j][i] = conj(x[k]);
    }
  }
  sync_warp();
  return group_max(largest, G);
}

// Eliminates from the last column to the first, a row per lane. Column k keeps reflector k, and
// lane k returns its tau.
template <class T, int G>
FL_DEVICE T tridiagonalize(GroupStorage<T, G>& storage, int n, int lane,
                           TridiagonalEntry<Real<T>>& mine) {
  auto& a = storage.a;
  T my_tau = 0;
  for (int k = n - 1; k > 0; --k) {
    const bool live = lane < k;
    const T x = live ? a[lane][k] : T(0);
    const Reflector<T> h(shuffle(x, k - 1, G), group_sum(lane < k - 1 ? squared(x) : 0, G));
    const T v = lane == k - 1 ? T(1) : x * h.scale;
    if (lane == k) my_tau = h.tau;
    if (lane == k - 1) mine.e = h.beta;
    if (live) a[lane][k] = v;
    sync_warp();
    T av = 0;
    if (live) {
#pragma unroll 4
      for (int j = 0; j < k; ++j) av = add_product(av, a[lane][j], a[j][k]);
    }
    const T w = update_entry(h.tau, v, av, group_sum(real_dot(v, av), G));
    storage.w[lane] = w;
    sync_warp();
    if (live) {
#pragma unroll 4
      for (int j = 0; j < k; ++j) {
        a[lane][j] = a[lane][j] - add_product(v * conj(storage.w[j]), w, conj(a[j][k]));
      }
    }
  }
  if (lane < n) mine.d = real(a[lane][lane]);
  sync_warp();
  return my_tau;
}

// Overwrites the reflectors with Q = H(n-1) ··· H(1), a column per lane.
template <class T, int G>
FL_DEVICE void form_q(T (&a)[G][G + 1], int n, int lane, T my_tau) {
  for (int k = 1; k <= n; ++k) {
    if (lane < k) a[lane][k - 1] = a[k - 1][lane] = Real<T>(lane == k - 1);
    sync_warp();
    if (k == n) break;
    const T tau = shuffle(my_tau, k, G);
    if (lane < k) {
      T projection = 0;
#pragma unroll 4
      for (int i = 0; i < k; ++i) projection = add_product(projection, conj(a[i][k]), a[i][lane]);
      projection = projection * tau;
#pragma unroll 4
      for (int i = 0; i < k; ++i) a[i][lane] = subtract_product(a[i][lane], a[i][k], projection);
    }
    sync_warp();
  }
}

template <class T, int G>
FL_KERNEL(kThreads, 1)
eigh_warp_kernel(EighProblem problem) {
  using R = Real<T>;
  const int n = problem.n, lane = thread_index() % G;
  const int64_t wanted = global_thread_index() / G, index = lesser(wanted, problem.batch - 1);
  auto& storage = shared_memory<GroupStorage<T, G>>()[thread_index() / G];

  const R largest = load(Matrix<T>(problem.a, index), n, lane, storage.a);
  const Scaling<R> scaling(largest);
  T* row = storage.a[lane];
  for (int j = 0; j < n && lane < n; ++j) {
    row[j] = is_finite(largest) ? row[j] * scaling.down : T(0);
  }
  TridiagonalEntry<R> mine{0, 0};
  const T tau = tridiagonalize(storage, n, lane, mine);
  if (problem.vectors) form_q(storage.a, n, lane, tau);
  const bool converged = problem.vectors ? implicit_ql<G>(mine, row, storage.snapshot)
                                         : implicit_ql<G, T>(mine, nullptr, storage.snapshot);

  const R value = mine.d * scaling.up;
  const bool overflowed = group_ballot(!is_finite(value), G);
  const int info = !is_finite(largest)        ? kNotFinite
                   : converged && !overflowed ? kSolved
                                              : kInaccurate;
  sync_warp();
  storage.values[lane] = mine.d;
  sync_warp();
  const int rank = info ? lane : rank_of(storage.values, n, lane);
  const bool writes = wanted == index && lane < n;
  if (writes && lane == 0) problem.info[index] = info;
  if (writes) static_cast<R*>(problem.values)[index * n + rank] = info ? kNan<R> : value;
  if (!problem.vectors) return;
  if (lane < n) fix_phase<4>(n, [&](int i) -> T& { return storage.a[i][lane]; });
  sync_warp();
  T* vectors = static_cast<T*>(problem.vectors) + index * n * n;
  for (int j = 0; j < n; ++j) {
    const int column = shuffle(rank, j, G);
    if (writes) vectors[column * n + lane] = info ? not_a_number<T>() : row[j];
  }
}

}  // namespace

void eigh_warp_ql(const EighProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<8, 16, 32>(problem.n, [&](auto size) {
      using T = decltype(scalar);
      constexpr int G = decltype(size)::value, kGroups = kThreads / G;
      launch(eigh_warp_kernel<T, G>,
             {ceil_div(problem.batch, kGroups), kThreads, kGroups * sizeof(GroupStorage<T, G>)},
             stream, problem);
    });
  });
}

}  // namespace fl
