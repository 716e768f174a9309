// eigh for n ≤ 4, or 8 if real: a thread runs Jacobi on a whole matrix in registers.
// See Golub and Van Loan, "Matrix Computations", section 8.5.
//
// Closed forms for the cubic and the quartic are shorter, but lose half their digits on close
// eigenvalues. Stores are gathered per warp into whole cache lines.
#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "core/phase.cuh"
#include "eigh_small/eigh_small.h"
#include "eigh_small/rotation.cuh"

namespace fl {
namespace {

constexpr int kThreads = 128;

template <class T, int N>
struct SmallEigensystem {
  using R = Real<T>;
  R diagonal[N];
  T off[N][N];      // Both triangles, kept conjugate.
  T vectors[N][N];  // [column][row]

  // Returns the largest magnitude.
  FL_DEVICE R load(const Matrix<T>& a, int n) {
    R largest = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
#pragma unroll
      for (int j = 0; j < N; ++j) {
        off[i][j] = j <= i ? a.load_hermitian(i, j, i < n) : T(0);
        vectors[i][j] = R(i == j);
        if (j <= i) largest = fmax(largest, magnitude(off[i][j]));
      }
    }
    return largest;
  }

  FL_DEVICE void scale(R factor) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
#pragma unroll
      for (int j = 0; j <= i; ++j) off[j][i] = conj(off[i][j] = off[i][j] * factor);
      diagonal[i] = real(off[i][i]);
    }
  }

  FL_DEVICE bool is_negligible(int p, int q) const {
    constexpr R kTolerance = kEpsilon<T> * kEpsilon<T> / 4;
    return squared(off[q][p]) <=
           fma(fabs(diagonal[p] * diagonal[q]), kTolerance, kTolerance * kTolerance);
  }

  // Returns whether the entry was large enough to need a rotation.
  FL_DEVICE bool rotate(int p, int q) {
    if (is_negligible(p, q)) return false;
    const auto rotation = Rotation<T>::annihilating(diagonal[p], diagonal[q], off[p][q]);
    diagonal[p] -= rotation.shift;
    diagonal[q] += rotation.shift;
    off[p][q] = off[q][p] = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      rotation.apply_right(vectors[p][i], vectors[q][i]);
      if (i == p || i == q) continue;
      rotation.apply_right(off[i][p], off[i][q]);
      off[p][i] = conj(off[i][p]);
      off[q][i] = conj(off[i][q]);
    }
    return true;
  }

  // Rotates all neighbours of a real matrix at once, and moves them to their next places. It keeps
  // only the lower triangle. At 65536×8×8, one rotation after another takes 0.091 ms.
  FL_DEVICE void play_round() {
    SmallEigensystem next = *this;
    const auto place = [&](int i, int j, T x) {
      const int a = next_position(i, N), b = next_position(j, N);
      next.off[greater(a, b)][lesser(a, b)] = x;
    };
    Rotation<T> rotations[N / 2];
#pragma unroll
    for (int k = 0; k < N / 2; ++k) {
      const int p = 2 * k, q = 2 * k + 1;
      const bool needed = !is_negligible(p, q);
      const auto mine = rotations[k] =
          Rotation<T>::annihilating(diagonal[p], diagonal[q], off[q][p]).only_where(needed);
      next.diagonal[next_position(p, N)] = diagonal[p] - mine.shift;
      next.diagonal[next_position(q, N)] = diagonal[q] + mine.shift;
      place(q, p, needed ? 0 : off[q][p]);
#pragma unroll
      for (int j = 0; j < p; j += 2) {
        rotations[j / 2].apply_right(off[p][j], off[p][j + 1]);
        rotations[j / 2].apply_right(off[q][j], off[q][j + 1]);
      }
#pragma unroll
      for (int j = 0; j < N; ++j) {
        mine.apply_right(vectors[p][j], vectors[q][j]);
        next.vectors[next_position(p, N)][j] = vectors[p][j];
        next.vectors[next_position(q, N)][j] = vectors[q][j];
        if (j >= p) continue;
        mine.apply_left(off[p][j], off[q][j]);
        place(p, j, off[p][j]), place(q, j, off[q][j]);
      }
    }
    *this = next;
  }

  // Returns whether any pair needs a rotation. Up to N = 4 it gets one on the way.
  FL_DEVICE bool sweep() {
    bool needed = false;
#pragma unroll
    for (int p = 0; p < N; ++p) {
#pragma unroll
      for (int q = p + 1; q < N; ++q) needed |= N <= 4 ? rotate(p, q) : !is_negligible(p, q);
    }
    return needed;
  }

  FL_DEVICE bool diagonalize() {
    constexpr int kRounds = N <= 4 ? 1 : N - 1;
#pragma unroll 1
    for (int round = 0;; ++round) {
      if (round % kRounds == 0) {
        const bool needed = sweep();
        if (!needed | (round == kMaxSweeps * kRounds)) return !needed;
      }
      if constexpr (N > 4) play_round();
    }
  }

  // The place of value j among the first n. Equal ones keep their order.
  FL_DEVICE int rank(int j, int n) const {
    int below = 0;
#pragma unroll
    for (int i = 0; i < N; ++i)
      below += i < j ? diagonal[i] <= diagonal[j] : i < n && diagonal[i] < diagonal[j];
    return below;
  }
};

// Without kVectors nothing reads the vectors, and the compiler drops their work.
template <class T, int N, bool kVectors>
FL_KERNEL(kThreads, N > 4 && sizeof(T) == 4 ? 4 : 1)
eigh_thread_kernel(EighProblem problem) {
  using R = Real<T>;
  const int n = N <= 4 || problem.n == N ? N : N - 1;
  const int64_t index = lesser(global_thread_index(), problem.batch - 1);
  const bool active = index == global_thread_index();
  SmallEigensystem<T, N> system;
  const R largest = system.load(Matrix<T>(problem.a, index), n);
  const Scaling<R> scaling(largest);
  system.scale(scaling.down);
  int info = !is_finite(largest) ? kNotFinite : system.diagonalize() ? kSolved : kInaccurate;
#pragma unroll
  for (int j = 0; j < N; ++j) {
    if (info == kSolved && !is_finite(system.diagonal[j] * scaling.up)) info = kInaccurate;
  }
  store_global(problem.info + index, info, active);
  T* record = staged_record<T>(n * n, N * N);
#pragma unroll
  for (int j = 0; j < N; ++j) {
    if (j >= n) continue;
    const int rank = info ? j : system.rank(j, n);
    store_global(static_cast<R*>(problem.values) + index * n + rank,
                 info ? kNan<R> : system.diagonal[j] * scaling.up, active);
    if constexpr (kVectors) {
      renormalize(system.vectors[j]);
      fix_phase<N>(N, [&](int i) -> T& { return system.vectors[j][i]; });
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < n) record[rank * n + i] = info ? not_a_number<T>() : system.vectors[j][i];
      }
    }
  }
  if (kVectors) flush_records<N * N>(static_cast<T*>(problem.vectors), n * n, problem.batch);
}

}  // namespace

void eigh_thread_jacobi(const EighProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    with_size<1, 2, 3, 4, kIsComplex<T> ? 4 : 6, kIsComplex<T> ? 4 : 8>(problem.n, [&](auto size) {
      constexpr int N = decltype(size)::value;
      const size_t shared = kThreads * record_pitch(N * N) * sizeof(T);
      launch(problem.vectors ? eigh_thread_kernel<T, N, true> : eigh_thread_kernel<T, N, false>,
             {ceil_div(problem.batch, kThreads), kThreads, shared}, stream, problem);
    });
  });
}

}  // namespace fl
