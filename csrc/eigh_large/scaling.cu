// The way into and out of the scaled problem. On the way in, each matrix is surveyed and copied
// with its largest entry in [1, 2). A matrix that is diagonal or not finite is marked instead, and
// gets its exact result, or NaN, on the way out.
#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "core/phase.cuh"
#include "eigh_large/phases.h"

namespace fl {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp, kEach = kWarp / kWarps;

// These order non-negative numbers as integers, and keep their exponents and infinity.
FL_DEVICE int leading_bits(float x) { return __float_as_uint(x); }
FL_DEVICE int leading_bits(double x) { return __double_as_longlong(x) >> 32; }

template <class R>
FL_DEVICE R largest_of(const Status& status) {
  if constexpr (sizeof(R) == 4) {
    return __uint_as_float(status.largest);
  } else {
    return __longlong_as_double(int64_t(status.largest) << 32);
  }
}

// A block's part of the lower triangle: 32 rows by 32 columns.
struct Square {
  int64_t index;
  int row, column;

  FL_HOST_DEVICE static int count(int n) { return triangle_size(ceil_div(n, kWarp)); }

  FL_DEVICE explicit Square(int n) : index(blockIdx.x / count(n)) {
    const auto [down, across] = triangle_position(blockIdx.x % count(n));
    row = down * kWarp;
    column = across * kWarp;
  }

  // Calls visit(i, j, entry) in local coordinates, j ≤ i on the diagonal; zero beyond the matrix.
  template <class T, class Visit>
  FL_DEVICE void read(const Matrix<T>& a, int n, Visit visit) const {
    const bool row_major = a.row_major();
    T x[kEach];
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      const int slow = warp_index() + k * kWarps;
      const int i = row + (row_major ? slow : lane_index());
      const int j = column + (row_major ? lane_index() : slow);
      x[k] = a.load_hermitian(i, j, j <= i && i < n);
    }
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      const int slow = warp_index() + k * kWarps;
      visit(row_major ? slow : lane_index(), row_major ? lane_index() : slow, x[k]);
    }
  }
};

template <class T>
FL_KERNEL(kThreads, 1)
survey_kernel(EighProblem problem, Reduction reduction) {
  const Square square(problem.n);
  Real<T> largest = 0;
  bool coupled = false;
  square.read(Matrix<T>(problem.a, square.index), problem.n, [&](int i, int j, T x) {
    largest = fmax(largest, magnitude(x));
    coupled |= square.row + i != square.column + j && magnitude(x) != 0;
  });
  largest = block_max(largest, shared_memory<Real<T>>());
  coupled = sync_block_any(coupled);
  if (thread_index() == 0) {
    atomicMax(&reduction.status[square.index].largest, leading_bits(largest));
    if (coupled) atomicMax(&reduction.status[square.index].coupled, 1);
  }
}

template <class T>
FL_KERNEL(kThreads, 1)
scale_kernel(EighProblem problem, Reduction reduction) {
  const int n = problem.n, pitch = reduction.pitch;
  const Square square(n);
  const Status& status = reduction.status[square.index];
  const Real<T> largest = largest_of<Real<T>>(status), down = Scaling(largest).down;
  const bool skipped = !status.coupled || !is_finite(largest);
  if (square.row == 0 && thread_index() == 0) reduction.skip[square.index] = skipped;
  if (skipped) return;

  auto tile = shared_memory<T[kWarp + 1]>();
  square.read(Matrix<T>(problem.a, square.index), n,
              [&](int i, int j, T x) { tile[i][j] = x * down; });
  sync_block();
  const auto out = Matrix<T>::column_major(reduction.matrix<T>(square.index), pitch);
  const int i = lane_index();
  for (int j = warp_index(); j < kWarp; j += kWarps) {
    const T mirrored = conj(tile[j][i]);
    if (square.row + i < pitch && square.column + j < n) {
      out.store(square.row + i, square.column + j,
                square.row + i < square.column + j ? mirrored : tile[i][j]);
    }
    if (square.row != square.column && square.row + j < n) {
      out.store(square.column + i, square.row + j, mirrored);
    }
  }
}

// After the first pass the vector is in L1.
template <class T>
FL_DEVICE void fix_phase_by_warp(T* vector, int n) {
  const int lane = lane_index();
  Phase<T> mine;
#pragma unroll 8
  for (int i = lane; i < n; i += kWarp) mine.see(vector[i]);
  const Phase<T> phase{group_max(mine.largest)};
  int place = n - 1;
#pragma unroll 8
  for (int i = lane; i < n; i += kWarp)
    place = phase.qualifies(vector[i]) ? lesser(place, i) : place;
  place = -group_max(-float(place));
  const T factor = phase.factor(vector[place]);
  sync_warp();
  if (kIsComplex<T> || real(factor) < 0) {
#pragma unroll 8
    for (int i = lane; i < n; i += kWarp) vector[i] = vector[i] * factor;
  }
  if (lane == place % kWarp) vector[place] = phase.peak();
}

// A warp for each eigenpair.
template <class T>
FL_KERNEL(kThreads, 1)
finish_kernel(EighProblem problem, Reduction reduction, const Real<T>* all_values) {
  using R = Real<T>;
  const int n = problem.n, j = global_warp_index() % n, lane = lane_index();
  const int64_t index = global_warp_index() / n;
  if (index >= problem.batch) return;
  const Status& status = reduction.status[index];
  const R largest = largest_of<R>(status), up = Scaling(largest).up;
  const R* values = all_values + index * reduction.pitch;

  int info = kSolved, place = j;
  R value = kNan<R>;
  if (!is_finite(largest)) {
    info = kNotFinite;
  } else if (!status.coupled) {
    const Matrix<T> a(problem.a, index);
    value = real(a.load(j, j));
    int before = 0;
    for (int i = lane; i < n; i += kWarp) {
      const R other = real(a.load(i, i));
      before += other < value || (other == value && i < j);
    }
    place = group_sum(before);
  } else if (status.unconverged || !is_finite(values[0] * up) || !is_finite(values[n - 1] * up)) {
    info = kInaccurate;
  } else {
    value = values[j] * up;
  }

  if (lane == 0) static_cast<R*>(problem.values)[index * n + place] = value;
  if (lane == 0 && j == 0) problem.info[index] = info;
  if (!problem.vectors) return;
  T* vector = static_cast<T*>(problem.vectors) + (index * n + place) * n;
  if (info == kSolved && status.coupled) return fix_phase_by_warp(vector, n);
  for (int i = lane; i < n; i += kWarp) vector[i] = info ? not_a_number<T>() : T(R(i == j));
}

}  // namespace

void prepare(const EighProblem& problem, const Reduction& reduction, Stream stream) {
  clear_async(reduction.status, problem.batch * sizeof(Status), stream);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const Launch shape{problem.batch * Square::count(problem.n), kThreads,
                       kWarp * (kWarp + 1) * sizeof(T)};
    launch(survey_kernel<T>, shape, stream, problem, reduction);
    launch(scale_kernel<T>, shape, stream, problem, reduction);
  });
}

void finish(const EighProblem& problem, const Reduction& reduction, const void* values,
            Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(finish_kernel<T>, {ceil_div(problem.batch * problem.n, kWarps), kThreads}, stream,
           problem, reduction, static_cast<const Real<T>*>(values));
  });
}

}  // namespace fl
