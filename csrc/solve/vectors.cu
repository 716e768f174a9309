// Solves with few right-hand sides: one launch of tasks, each of which finishes 64 unknowns.
// See BLAS's trsv and LAPACK's potrs.
//
// A task streams its rows of the triangle, a tile at a time, loading each tile before it waits for
// the unknowns that the tile multiplies. A warp for each of its vectors then substitutes in the
// diagonal tile. The tasks of the second substitution follow those of the first in the same launch.
#include "core/dataflow.cuh"
#include "solve/forward.cuh"

namespace fl {
namespace {

constexpr int kRows = 64, kSide = 16, kEach = kRows / kSide, kThreads = kSide * kSide;

template <class T, int kVectors>
struct Storage {
  T diagonal[kRows][kRows + 1];  // [column][row], with reciprocals on the diagonal.
  Real<T> lifts[kRows];          // By which the rows with a subnormal pivot are scaled.
  union {
    T known[2][kRows][kVectors + 1];
    T sums[kVectors][kSide / 2][kRows + 1];
  };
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

// Lane l holds unknowns l and l + 32. It sets each aside once solved, which spares a branch.
template <class T, int kVectors>
FL_DEVICE void substitute(const Storage<T, kVectors>& storage, T (&x)[2]) {
  const int lane = lane_index();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int mine = half * kWarp + lane;
    const T inverse = storage.diagonal[mine][mine];
    T solved = 0;
#pragma unroll 8
    for (int j = 0; j < kWarp; ++j) {
      const T* column = storage.diagonal[half * kWarp + j];
      const T known = shuffle(x[half] * inverse, j);
      if (lane == j) solved = known;
      x[half] = subtract_product(x[half], column[mine], known);
      if (half == 0) x[1] = subtract_product(x[1], column[kWarp + lane], known);
    }
    x[half] = solved;
  }
}

template <class T, int kVectors>
FL_DEVICE void load_diagonal(Storage<T, kVectors>& storage, const Matrix<T>& diagonal, int rows,
                             bool unit) {
  Patch<T> patch(diagonal.row_major());
  patch.for_each(
      [&](int i, int j, T& entry) { entry = diagonal.load(i, j, i < rows && j + unit <= i); });
  patch.for_each([&](int i, int j, T& entry) { storage.diagonal[j][i] = entry; });
  sync_block();
  const int i = thread_index();
  if (i >= kRows) return;
  const T pivot = i < rows && !unit ? storage.diagonal[i][i] : T(1);
  const bool overflows = !is_finite(magnitude(reciprocal(pivot)));
  const Real<T> lift = storage.lifts[i] = overflows ? pivot_lift(pivot) : 1;
  storage.diagonal[i][i] = reciprocal(pivot * lift);
  for (int j = 0; j < i && overflows; ++j) storage.diagonal[j][i] = storage.diagonal[j][i] * lift;
}

template <class T, int kVectors>
FL_KERNEL(kThreads, sizeof(T) > 4  ? 1
                    : kVectors > 1 ? 2
                                   : 4)
solve_vector_kernel(SolveProblem problem, int* counters) {
  const int ticket = counters ? draw_ticket(counters) : blockIdx.x;
  const int each = ceil_div(problem.nrhs, kVectors), groups = problem.batch * each;
  const int tiles = ceil_div(problem.n, kRows), step = ticket / groups, group = ticket % groups;
  const int earlier = step < tiles ? 0 : tiles, first = (step - earlier) * kRows;
  const int rows = problem.n - first, system = group % each * kVectors;
  const int vectors = kVectors > 1 ? lesser(kVectors, problem.nrhs - system) : 1;
  const Forward<T> view(problem, group / each, earlier);
  int* finished = counters + kTicketCounters + group;
  auto& storage = *shared_memory<Storage<T, kVectors>>();
  load_diagonal(storage, view.lower.from(first, first), rows, problem.unit);

  Progress progress(finished);
  progress.await(earlier * vectors);
  const int mine = warp_index();
  T x[2], sums[kVectors][kEach] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int i = half * kWarp + lane_index();
    x[half] = view.b.load(first + i, system + mine, mine < vectors && i < rows);
  }
  Patch<T> patch(view.lower.row_major());
  for (int k = 0; k < first; k += kRows) {
    const Matrix<T> tile = view.lower.from(first, k), solved = view.x.from(k, system);
    patch.for_each([&](int i, int j, T& entry) { entry = tile.load(i, j, i < rows); });
    progress.await((earlier + k / kRows + 1) * vectors);
    auto& staged = storage.known[k / kRows % 2];
    if constexpr (kVectors > 1) {
#pragma unroll
      for (int e = thread_index(), pass = 0; pass < kRows * kVectors / kThreads; ++pass) {
        const int i = e % kRows, v = e / kRows + pass * kThreads / kRows;
        staged[i][v] = solved.load(i, v, v < vectors);
      }
      sync_block();
    }
#pragma unroll
    for (int e = 0; e < kEach * kVectors; ++e) {
      const int b = e / kVectors, v = e % kVectors, j = patch.column + b * kSide;
      const T known = kVectors > 1 ? staged[j][v] : solved.load(j, 0);
#pragma unroll
      for (int a = 0; a < kEach; ++a) sums[v][a] = add_product(sums[v][a], patch.at[a][b], known);
    }
  }
  if (kVectors > 1) sync_block();
#pragma unroll
  for (int e = 0; e < kEach * kVectors; ++e) {
    const T own = sums[e / kEach][e % kEach];
    const T both = own + shuffle_xor(own, view.lower.row_major() ? 1 : kSide);
    if (patch.column % 2 == 0)
      storage.sums[e / kEach][patch.column / 2][patch.row + e % kEach * kSide] = both;
  }
  sync_block();
  if (mine >= vectors) return;

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int i = half * kWarp + lane_index();
    T sum = 0;
#pragma unroll
    for (int part = 0; part < kSide / 2; ++part) sum = sum + storage.sums[mine][part][i];
    x[half] = (x[half] - sum) * storage.lifts[i];
  }
  substitute(storage, x);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int i = half * kWarp + lane_index();
    view.x.store(first + i, system + mine, x[half], i < rows);
  }
  sync_warp();
  if (lane_index() == 0 && counters) add_release(finished, 1);
}

template <class T, int kVectors>
void launch_vectors(const SolveProblem& problem, Arena arena, Stream stream) {
  const int64_t groups = problem.batch * ceil_div(problem.nrhs, kVectors);
  int* counters = take_counters(problem.n > kRows || problem.twice, groups, arena, stream);
  const int64_t tasks = groups * ceil_div(problem.n, kRows) * (1 + problem.twice);
  launch(solve_vector_kernel<T, kVectors>, {tasks, kThreads, sizeof(Storage<T, kVectors>)}, stream,
         problem, counters);
}

}  // namespace

void solve_vectors(const SolveProblem& problem, Arena arena, Stream stream) {
  with_scalar(problem.dtype,
              [&](auto scalar) { launch_vectors<decltype(scalar), 1>(problem, arena, stream); });
}

void solve_vector_groups(const SolveProblem& problem, Arena arena, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    launch_vectors<decltype(scalar), sizeof(scalar) == 16 ? 4 : 8>(problem, arena, stream);
  });
}

}  // namespace fl
