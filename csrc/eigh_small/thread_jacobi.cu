// eigh for n ≤ 4: a thread runs cyclic Jacobi on a whole matrix in registers.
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
  FL_DEVICE R load(const Matrix<T>& a) {
    R largest = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
#pragma unroll
      for (int j = 0; j < N; ++j) {
        off[i][j] = a.load_hermitian(i, j);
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
      for (int j = 0; j < N; ++j) off[i][j] = off[i][j] * factor;
      diagonal[i] = real(off[i][i]);
    }
  }

  // Returns whether the entry was large enough to need a rotation.
  FL_DEVICE bool rotate(int p, int q) {
    constexpr R kTolerance = kEpsilon<T> * kEpsilon<T> / 4;
    const R limit = fma(fabs(diagonal[p] * diagonal[q]), kTolerance, kTolerance * kTolerance);
    if (squared(off[p][q]) <= limit) return false;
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

  FL_DEVICE bool diagonalize() {
#pragma unroll 1
    for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
      bool rotated = false;
#pragma unroll
      for (int p = 0; p < N; ++p) {
#pragma unroll
        for (int q = p + 1; q < N; ++q) rotated |= rotate(p, q);
      }
      if (!rotated) return true;
    }
    return false;
  }

  FL_DEVICE void sort() {
#pragma unroll
    for (int pass = 0; pass < N; ++pass) {
#pragma unroll
      for (int j = pass % 2; j + 1 < N; j += 2) {
        const bool inverted = diagonal[j + 1] < diagonal[j];
        swap_if(inverted, diagonal[j], diagonal[j + 1]);
#pragma unroll
        for (int i = 0; i < N; ++i) swap_if(inverted, vectors[j][i], vectors[j + 1][i]);
      }
    }
  }
};

// Without kVectors nothing reads the vectors, and the compiler drops their work.
template <class T, int N, bool kVectors>
FL_KERNEL(kThreads, 1)
eigh_thread_kernel(EighProblem problem) {
  using R = Real<T>;
  const int64_t index = lesser(global_thread_index(), problem.batch - 1);
  SmallEigensystem<T, N> system;
  const R largest = system.load(Matrix<T>(problem.a, index));
  const Scaling<R> scaling(largest);
  system.scale(scaling.down);
  int info = !is_finite(largest) ? kNotFinite : system.diagonalize() ? kSolved : kInaccurate;
#pragma unroll
  for (int j = 0; j < N; ++j) renormalize(system.vectors[j]);
  system.sort();
  const R extreme = fmax(fabs(system.diagonal[0]), fabs(system.diagonal[N - 1]));
  if (info == kSolved && !is_finite(extreme * scaling.up)) info = kInaccurate;

  if (index == global_thread_index()) {
    problem.info[index] = info;
    R* values = static_cast<R*>(problem.values) + index * N;
#pragma unroll
    for (int j = 0; j < N; ++j) values[j] = info ? kNan<R> : system.diagonal[j] * scaling.up;
  }
  if constexpr (kVectors) {
#pragma unroll
    for (int j = 0; j < N; ++j) fix_phase<N>(N, [&](int i) -> T& { return system.vectors[j][i]; });
    T record[N * N];
#pragma unroll
    for (int i = 0; i < N * N; ++i) {
      record[i] = info ? not_a_number<T>() : system.vectors[i / N][i % N];
    }
    store_records(static_cast<T*>(problem.vectors), record, problem.batch);
  }
}

}  // namespace

void eigh_thread_jacobi(const EighProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<1, 2, 3, 4>(problem.n, [&](auto size) {
      using T = decltype(scalar);
      constexpr int N = decltype(size)::value;
      const size_t shared = kThreads * record_pitch(N * N) * sizeof(T);
      launch(problem.vectors ? eigh_thread_kernel<T, N, true> : eigh_thread_kernel<T, N, false>,
             {ceil_div(problem.batch, kThreads), kThreads, shared}, stream, problem);
    });
  });
}

}  // namespace fl
