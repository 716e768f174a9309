// Solves with few right-hand sides: one launch of tasks, each of which finishes 64 unknowns.
// See BLAS's trsv and LAPACK's potrs.
//
// A task streams its rows of the triangle, a tile at a time, loading each tile before it waits for
// the unknowns that the tile multiplies. One warp then substitutes in the diagonal tile. The tasks
// of the second substitution follow those of the first in the same launch.
#include "core/dataflow.cuh"
#include "solve/forward.cuh"

namespace fl {
namespace {

constexpr int kRows = 64, kSide = 16, kEach = kRows / kSide, kThreads = kSide * kSide;

template <class T>
struct Storage {
  T diagonal[kRows][kRows + 1];  // [column][row], with reciprocals on the diagonal.
  T sums[kSide][kRows + 1];
};

// A thread's entries of a tile, 16 apart, with neighbouring lanes along the short stride.
template <class T>
struct Patch {
  int row, column;
  T at[kEach][kEach];

  FL_DEVICE explicit Patch(bool row_major)
      : row(row_major ? thread_index() / kSide : thread_index() % kSide),
        column(row_major ? thread_index() % kSide : thread_index() / kSide) {}

  template <class Visit>
  FL_DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int k = 0; k < kEach * kEach; ++k) {
      visit(row + k % kEach * kSide, column + k / kEach * kSide, at[k % kEach][k / kEach]);
    }
  }
};

// Lane l holds unknowns l and l + 32.
template <class T>
FL_DEVICE void substitute(const Storage<T>& storage, T (&x)[2]) {
  const int lane = lane_index();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int mine = half * kWarp + lane;
    const T inverse = storage.diagonal[mine][mine];
#pragma unroll 8
    for (int j = 0; j < kWarp; ++j) {
      const T* column = storage.diagonal[half * kWarp + j];
      const T known = shuffle(x[half] * inverse, j);
      if (lane > j) x[half] = subtract_product(x[half], column[mine], known);
      if (half == 0) x[1] = subtract_product(x[1], column[kWarp + lane], known);
    }
    x[half] = x[half] * inverse;
  }
}

template <class T>
FL_KERNEL(kThreads, sizeof(T) == 4 ? 4 : 1)
solve_vector_kernel(SolveProblem problem, int* counters) {
  const int ticket = counters ? draw_ticket(counters) : blockIdx.x;
  const int vectors = problem.batch * problem.nrhs;
  const int tiles = ceil_div(problem.n, kRows), step = ticket / vectors, vector = ticket % vectors;
  const int earlier = step < tiles ? 0 : tiles, first = (step - earlier) * kRows;
  const int rows = problem.n - first, system = vector % problem.nrhs;
  const Forward<T> view(problem, vector / problem.nrhs, earlier);
  int* finished = counters + kTicketCounters + vector;
  auto& storage = *shared_memory<Storage<T>>();

  Patch<T> patch(view.lower.row_major());
  const Matrix<T> diagonal = view.lower.from(first, first);
  patch.for_each([&](int i, int j, T& entry) {
    entry = diagonal.load(i, j, i < rows && j + problem.unit <= i);
  });
  patch.for_each([&](int i, int j, T& entry) { storage.diagonal[j][i] = entry; });
  if (patch.row == patch.column) {
    for (int i = patch.row; i < kRows; i += kSide) {
      storage.diagonal[i][i] =
          i < rows && !problem.unit ? reciprocal(storage.diagonal[i][i]) : T(1);
    }
  }

  Progress progress(finished);
  progress.await(earlier);
  T x[2], sums[kEach] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int i = half * kWarp + thread_index();
    x[half] = view.b.load(first + i, system, warp_index() == 0 && i < rows);
  }
  for (int k = 0; k < first; k += kRows) {
    const Matrix<T> tile = view.lower.from(first, k);
    patch.for_each([&](int i, int j, T& entry) { entry = tile.load(i, j, i < rows); });
    progress.await(earlier + k / kRows + 1);
#pragma unroll
    for (int b = 0; b < kEach; ++b) {
      const T known = view.x.load(k + patch.column + b * kSide, system);
#pragma unroll
      for (int a = 0; a < kEach; ++a) sums[a] = add_product(sums[a], patch.at[a][b], known);
    }
  }
#pragma unroll
  for (int a = 0; a < kEach; ++a) storage.sums[patch.column][patch.row + a * kSide] = sums[a];
  sync_block();
  if (warp_index() != 0) return;

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    T sum = 0;
#pragma unroll
    for (int part = 0; part < kSide; ++part)
      sum = sum + storage.sums[part][half * kWarp + lane_index()];
    x[half] = x[half] - sum;
    if (const int i = half * kWarp + lane_index(); !is_finite(magnitude(storage.diagonal[i][i]))) {
      const T pivot = diagonal.load(i, i);
      for (int j = 0; j < i; ++j)
        storage.diagonal[j][i] = storage.diagonal[j][i] * pivot_lift(pivot);
      storage.diagonal[i][i] = reciprocal(pivot * pivot_lift(pivot));
      x[half] = x[half] * pivot_lift(pivot);
    }
  }
  substitute(storage, x);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int i = half * kWarp + lane_index();
    view.x.store(first + i, system, x[half], i < rows);
  }
  sync_warp();
  if (lane_index() == 0 && counters) add_release(finished, 1);
}

}  // namespace

void solve_vectors(const SolveProblem& problem, Arena arena, Stream stream) {
  const int64_t vectors = problem.batch * problem.nrhs;
  int* counters = take_counters(problem.n > kRows || problem.twice, vectors, arena, stream);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int64_t tasks = vectors * ceil_div(problem.n, kRows) * (1 + problem.twice);
    launch(solve_vector_kernel<T>, {tasks, kThreads, sizeof(Storage<T>)}, stream, problem,
           counters);
  });
}

}  // namespace fl
