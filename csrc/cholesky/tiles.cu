// Cholesky above n = 128: one launch of tasks, each of which finishes a 64×64 tile of the factor.
//
// Task (i, j) subtracts the products of the earlier tiles of rows i and j as those become ready,
// and then factors its tile or solves against tile (j, j). Tasks of later columns start early and
// wait only for their last products, which gives look-ahead to few large matrices and plain
// left-looking order to a full batch. A bad pivot spreads NaN, but every task still signals.
#include "cholesky/diagonal.cuh"
#include "core/dataflow.cuh"
#include "core/tile_solver.cuh"
#include "product/tile_product.cuh"

namespace fl {
namespace {

constexpr int kFillThreads = 256, kFilledColumns = 256;

struct Schedule {
  Columns columns;
  int down, across;  // In tiles.
  int tasks;         // Of one attempt on the whole batch.
  int first_attempt, attempts;
  int* counters;  // The tickets, then each matrix's MatrixCounters.

  FL_HOST_DEVICE int counters_per_matrix() const { return down + 2; }
  FL_HOST_DEVICE int tiles_before(int column) const {
    return column * down - column * (column - 1) / 2;
  }
};

struct Task {
  int index, i, j;
  int round;  // The attempts that this launch has made before.

  // Column by column: every matrix's diagonal tile, and then each matrix's tiles below it.
  FL_DEVICE Task(const Schedule& schedule, int batch, int ticket) : round(ticket / schedule.tasks) {
    ticket -= round * schedule.tasks;
    const int tiles = ticket / batch;
    j = 0;
    for (int step = 1 << (31 - __clz(schedule.across)); step > 0; step /= 2) {
      if (j + step < schedule.across && schedule.tiles_before(j + step) <= tiles) j += step;
    }
    ticket -= schedule.tiles_before(j) * batch;
    const int below = schedule.down - j - 1;
    index = ticket < batch ? ticket : (ticket - batch) / below;
    i = ticket < batch ? j : j + 1 + (ticket - batch) % below;
  }

  // What follows from the task is computed again from this copy, and holds no registers meanwhile.
  FL_DEVICE Task renewed() const {
    Task same = *this;
    same.index = not_hoisted(index);
    same.i = not_hoisted(i);
    same.j = not_hoisted(j);
    same.round = not_hoisted(round);
    return same;
  }

  // The chain of diagonal tiles runs through those just below the diagonal.
  FL_DEVICE bool is_urgent() const { return i <= j + 1; }
};

struct MatrixCounters {
  int* first;

  FL_DEVICE MatrixCounters(const Schedule& schedule, int index)
      : first(schedule.counters + kTicketCounters + index * schedule.counters_per_matrix()) {}

  FL_DEVICE int* rounds() const { return first; }
  FL_DEVICE int& bad_pivot() const { return first[1]; }
  // Row i finishes i + 1 tiles in each round, from left to right.
  FL_DEVICE int* row(int i) const { return first + 2 + i; }
};

template <class T>
FL_DEVICE void factor_diagonal(const CholeskyProblem& problem, const Schedule& schedule,
                               const Task& task, MatrixCounters counters, const Matrix<T>& out,
                               int size) {
  const int attempt = schedule.first_attempt + task.round;
  Real<T> jitter = 0;
  for (int before = 0; before < attempt; ++before) {
    jitter =
        next_jitter(problem.jitter, Matrix<T>(problem.a, task.index), problem.n, before, jitter);
  }
  auto& tile = *shared_memory<DiagonalTile<T>>();
  int info = tile.factor(size, jitter);
  tile.columns.store(out, size, size);
  if (thread_index() != 0) return;

  if (info) info += schedule.columns.first + task.j * kTile;
  if (task.j > 0 && counters.bad_pivot()) info = counters.bad_pivot();
  counters.bad_pivot() = info;
  if (task.j < schedule.across - 1) return;
  if (schedule.columns.first == 0 || problem.info[task.index] == 0) {
    report(problem, task.index, info, jitter);
  }
}

// Waits until rows i and j have each finished that many tiles. Returns how many both are seen to
// have.
FL_DEVICE int await_rows(const Schedule& schedule, const Task& task, int tiles) {
  const MatrixCounters counters(schedule, task.index);
  const auto await = [&](int row, bool urgent) {
    const int before = task.round * (row + 1);
    return Progress(counters.row(row)).await(before + tiles, urgent) - before;
  };
  const int other = task.i > task.j ? await(task.j, false) : task.j;
  return lesser(other, await(task.i, task.is_urgent() && tiles == task.j));
}

// Where a task's tile lies.
template <class T>
struct Place {
  int row, column, rows;
  Matrix<T> l;
  MatrixCounters counters;

  FL_DEVICE Place(const CholeskyProblem& problem, const Schedule& schedule, const Task& task)
      : row(task.i * kTile),
        column(task.j * kTile),
        rows(lesser(kTile, problem.n - schedule.columns.first - row)),
        l(Matrix<T>(problem.factor, task.index)
              .from(schedule.columns.first, schedule.columns.first)),
        counters(schedule, task.index) {}
};

// Leaves the tile, less the products of the earlier ones, in shared memory.
template <class T, bool kRowMajor>
FL_DEVICE void update_tile(const CholeskyProblem& problem, const Schedule& schedule,
                           const Task& task) {
  const Place<T> place(problem, schedule, task);
  const int first = schedule.columns.first, row = place.row, column = place.column;
  const int rows = place.rows, columns = lesser(kTile, problem.n - first - column);
  const Matrix<T>& l = place.l;
  const Matrix<T> a = Matrix<T>(problem.a, task.index).from(first + row, first + column);

  // The sum starts from the entry, so that it shrinks where the products cancel that.
  TileProduct<T, kRowMajor, kRowMajor> sum;
  sum.subtract(a, rows, columns, task.i == task.j);
  sum.skip_upper_quarter(task.i == task.j);
  if (task.i > task.j && task.i < schedule.across) {
    const Matrix<T> mirror = kRowMajor ? l.transposed().from(row, column) : l.from(column, row);
    const int i = threadIdx.x % kTile;
    for (int j = threadIdx.x / kTile; j < (kRowMajor ? kTile : rows); j += kTileThreads / kTile) {
      mirror.store(i, j, 0, !kRowMajor || i < rows);
    }
  }
  int ready = 0;  // The columns that both rows are known to have finished.
  sum.accumulate(l.from(row, 0), l.from(column, 0).adjoint(), rows, columns, column, false,
                 [&](int k) {
                   if (k >= ready)
                     ready = kTile * await_rows(schedule, task.renewed(), k / kTile + 1);
                 });

  static_assert(sizeof(DiagonalTile<T>) <= sizeof(TileSolver<T>), "both begin with the tile");
  auto& solver = *shared_memory<TileSolver<T>>();
  sum.for_each([&](int i, int j, T x) { solver.x.at[j][i] = -x; });
}

template <class T>
FL_DEVICE void finish_tile(const CholeskyProblem& problem, const Schedule& schedule,
                           const Task& task) {
  const auto [row, column, rows, l, counters] = Place<T>(problem, schedule, task);
  auto& solver = *shared_memory<TileSolver<T>>();
  if (task.i == task.j) {
    factor_diagonal(problem, schedule, task, counters, l.from(row, row), rows);
  } else {
    Progress(counters.row(task.j)).await((task.round + 1) * (task.j + 1), task.is_urgent());
    solver.load_triangle(l.from(column, column).adjoint().transposed(), kTile);
    solver.solve(kTile);
    solver.x.store(l.from(row, column), rows, kTile);
  }
  signal(counters.row(task.i));
}

template <class T, bool kRowMajor>
FL_KERNEL(kTileThreads, kTileBlocks<T>)
cholesky_tile_kernel(CholeskyProblem problem, Schedule schedule) {
  const bool retrying = schedule.first_attempt > 0;
  if (retrying) {
    bool failed = false;
    for (int i = thread_index(); i < problem.batch; i += kTileThreads) failed |= problem.info[i];
    if (!sync_block_any(failed)) return;
  }
  for (int ticket;
       (ticket = draw_ticket(schedule.counters)) < schedule.attempts * schedule.tasks;) {
    const Task task(schedule, problem.batch, ticket);
    if (retrying) await_signals(MatrixCounters(schedule, task.index).rounds(), task.round);
    if (!retrying || sync_block_any(problem.info[task.index])) {
      update_tile<T, kRowMajor>(problem, schedule, task);
      finish_tile<T>(problem, schedule, task.renewed());
    }
    if (retrying && task.j == schedule.across - 1)
      signal(MatrixCounters(schedule, task.index).rounds());
  }
}

template <class T>
FL_KERNEL(kFillThreads, 1)
fill_failed_kernel(CholeskyProblem problem) {
  const int n = problem.n, parts = ceil_div(n, kFilledColumns);
  const int index = blockIdx.x / parts, first = blockIdx.x % parts * kFilledColumns;
  if (problem.info[index] == 0) return;
  T* part = Matrix<T>(problem.factor, index).data + int64_t(first) * n;
  for (int i = thread_index(); i < lesser(kFilledColumns, n - first) * n; i += kFillThreads) {
    part[i] = not_a_number<T>();
  }
}

void launch_attempts(const CholeskyProblem& problem, Columns columns, int first_attempt,
                     int attempts, Arena arena, Tiling tiling, Stream stream) {
  Schedule schedule{columns,
                    ceil_div(problem.n - columns.first, kTile),
                    ceil_div(columns.width, kTile),
                    0,
                    first_attempt,
                    attempts,
                    nullptr};
  const int64_t tasks = problem.batch * schedule.tiles_before(schedule.across);
  require(tasks * attempts < INT32_MAX - tiling.blocks, "too many tiles for one launch");
  schedule.tasks = tasks;
  schedule.counters =
      take_counters(true, problem.batch * schedule.counters_per_matrix(), arena, stream);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const size_t shared =
        greater(TileProduct<T, true, true>::kSharedBytes,
                greater(TileProduct<T, false, false>::kSharedBytes, sizeof(TileSolver<T>)));
    launch(problem.factor.column_stride == 1 ? cholesky_tile_kernel<T, true>
                                             : cholesky_tile_kernel<T, false>,
           {lesser<int64_t>(tasks, tiling.blocks), kTileThreads, shared}, stream, problem,
           schedule);
  });
}

}  // namespace

void cholesky_columns(const CholeskyProblem& problem, Columns columns, Arena arena, Tiling tiling,
                      Stream stream) {
  launch_attempts(problem, columns, 0, 1, arena, tiling, stream);
}

void cholesky_conclude(const CholeskyProblem& problem, Arena arena, Tiling tiling, Stream stream) {
  if (problem.jitter.retries) {
    launch_attempts(problem, {0, problem.n}, 1, problem.jitter.retries, arena, tiling, stream);
  }
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(fill_failed_kernel<decltype(scalar)>,
           {problem.batch * ceil_div(problem.n, kFilledColumns), kFillThreads}, stream, problem);
  });
}

void cholesky_tiles(const CholeskyProblem& problem, Arena arena, Tiling tiling, Stream stream) {
  cholesky_columns(problem, {0, problem.n}, arena, tiling, stream);
  cholesky_conclude(problem, arena, tiling, stream);
}

}  // namespace fl
