// Cholesky beyond a block's registers: one launch of tasks, each of which finishes a 64×64 tile of
// the factor.
//
// Task (i, j) subtracts the products of the earlier tiles of rows i and j as those become ready,
// and then solves against tile (j, j). Tasks of later columns start early and wait only for their
// last products, which gives look-ahead to few large matrices and plain left-looking order to a
// full batch. A bad pivot spreads NaN, but every task still signals.
//
// Few matrices are bound by the chain of diagonal tiles, so there each link of it is one task:
// (j + 1, j) goes on to factor tile (j + 1, j + 1). Task (i, i) then only prepares that tile, by
// subtracting all products but the last. And a column's tasks solve while its diagonal tile is
// still being factored (handover.cuh).
#include "cholesky/diagonal.cuh"
#include "cholesky/handover.cuh"
#include "core/dataflow.cuh"
#include "product/tile_product.cuh"

namespace fl {
namespace {

constexpr int kIdleThread = 2 * kWarp;  // Its warp has no part in the product of a diagonal tile.

struct Schedule {
  Columns columns;
  int down, across;  // In tiles.
  int tasks;         // Of one attempt on the whole batch.
  int first_attempt, attempts;
  int* counters;  // The tickets, then each matrix's MatrixCounters.
  Parcel* slots;  // With links: for each diagonal tile that has others below it.

  FL_HOST_DEVICE int counters_per_matrix() const { return 2 * down + 2; }
  FL_HOST_DEVICE int handovers() const { return lesser(across, down - 1); }
  template <class T>
  FL_DEVICE Handover<T> handover(int64_t index, int column) const {
    return Handover<T>(slots + (index * handovers() + column) * Handover<T>::kSlots);
  }
  FL_HOST_DEVICE int tiles_before(int column) const {
    return column * down - column * (column - 1) / 2;
  }
};

template <bool kLinks>
struct Task {
  static constexpr bool kLinked = kLinks;
  int index, i, j;
  int round;  // The attempts that this launch has made before.

  // Column by column: every matrix's next diagonal tile, and then each matrix's tiles below.
  FL_DEVICE Task(const Schedule& schedule, int batch, int ticket)
      : round(kLinks ? 0 : ticket / schedule.tasks) {
    ticket -= round * schedule.tasks;
    const int tiles = ticket / batch;
    j = 0;
    for (int step = 1 << (31 - __clz(schedule.across)); step > 0; step /= 2) {
      if (j + step < schedule.across && schedule.tiles_before(j + step) <= tiles) j += step;
    }
    ticket -= schedule.tiles_before(j) * batch;
    const int below = schedule.down - j - 1;
    index = ticket < batch ? ticket : (ticket - batch) / below;
    if (kLinks && ticket < batch && j > 0) ++j;
    i = ticket < batch ? j : j + 1 + (ticket - batch) % below;
  }

  // Whether the chain of diagonal tiles is likely to wait for it.
  FL_DEVICE bool is_urgent() const { return kLinks || i <= j + 1; }
  FL_DEVICE bool is_idle(const Schedule& schedule) const { return kLinks && j == schedule.across; }
  FL_DEVICE bool is_link(const Schedule& schedule) const {
    return kLinks && i == j + 1 && i < schedule.across;
  }
  FL_DEVICE bool factors(const Schedule& schedule) const {
    return kLinks ? i == 0 || is_link(schedule) : i == j;
  }
  // The earlier tiles of its rows whose products it subtracts.
  FL_DEVICE int depth() const { return kLinks && i == j ? greater(0, j - 1) : j; }
};

struct MatrixCounters {
  int* first;

  FL_DEVICE MatrixCounters(const Schedule& schedule, int index)
      : first(schedule.counters + kTicketCounters + index * schedule.counters_per_matrix()) {}

  FL_DEVICE int* rounds() const { return first; }
  FL_DEVICE int& bad_pivot() const { return first[1]; }
  // Row i finishes i + 1 tiles in each round, from left to right.
  FL_DEVICE int* row(int i) const { return first + 2 + 2 * i; }
  // Whether tile (i, i) has been prepared.
  FL_DEVICE int* prepared(int i) const { return row(i) + 1; }
};

// Waits until rows i and j have each finished that many tiles. Returns how many both are seen to
// have.
template <class Task>
FL_DEVICE int await_rows(const Schedule& schedule, const Task& task, int tiles) {
  const MatrixCounters counters(schedule, task.index);
  const int row = threadIdx.x % 2 ? task.i : task.j, before = task.round * (row + 1);
  const bool urgent = task.is_urgent() && tiles == task.depth();
  return await_pair(counters.row(row), before, tiles, urgent);
}

// Where a task's tile lies.
template <class T>
struct Place {
  int row, column, rows;
  Matrix<T> l;
  MatrixCounters counters;

  template <class Task>
  FL_DEVICE Place(const CholeskyProblem& problem, const Schedule& schedule, const Task& task)
      : row(task.i * kTile),
        column(task.j * kTile),
        rows(lesser(kTile, problem.n - schedule.columns.first - row)),
        l(Matrix<T>(problem.factor, task.index)
              .from(schedule.columns.first, schedule.columns.first)),
        counters(schedule, task.index) {}
};

// Leaves the tile, less the products of the earlier ones, in shared memory.
template <class T, bool kRowMajor, class Task>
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
  sum.accumulate(l.from(row, 0), l.from(column, 0).adjoint(), rows, columns, task.depth() * kTile,
                 false, [&](int k) {
                   if (k >= ready) ready = kTile * await_rows(schedule, task, k / kTile + 1);
                 });

  static_assert(sizeof(DiagonalTile<T>) <= sizeof(TileSolver<T>), "both begin with the tile");
  auto& solver = *shared_memory<TileSolver<T>>();
  sum.for_each([&](int i, int j, T x) { solver.x.at[j][i] = -x; });
}

// Solves the tile in shared memory. A link leaves the next diagonal tile there instead.
template <class T, class Task>
FL_DEVICE void solve_tile(const CholeskyProblem& problem, const Schedule& schedule,
                          const Task& task) {
  const auto [row, column, rows, l, counters] = Place<T>(problem, schedule, task);
  auto& solver = *shared_memory<TileSolver<T>>();
  if constexpr (Task::kLinked) {
    Handover<T> handover = schedule.handover<T>(task.index, task.j);
    handover.request(0);
    solver.template solve<true>(kTile, [&](int first) { handover.receive(first, solver); });
  } else {
    Progress(counters.row(task.j)).await((task.round + 1) * (task.j + 1), task.is_urgent());
    solver.load_triangle(l.from(column, column).adjoint().transposed(), kTile);
    solver.template solve<true>(kTile);
  }
  solver.x.store(l.from(row, column), rows, kTile);
  signal(counters.row(task.i), kIdleThread);
  if (!task.is_link(schedule)) return;

  const int first = schedule.columns.first;
  if (task.i > 1) Progress(counters.prepared(task.i)).await(1, true);
  const Matrix<T> source = task.i > 1 ? l : Matrix<T>(problem.a, task.index).from(first, first);
  TileProduct<T, true, true> next;
  next.subtract(source.from(row, row), rows, rows, true);
  next.skip_upper_quarter(true);
  next.add_gram(solver.x);
  sync_block();
  next.for_each([&](int i, int j, T x) { solver.x.at[j][i] = -x; });
}

// Factors tile (i, i), which is in shared memory.
template <class T, class Task>
FL_DEVICE void factor_diagonal(const CholeskyProblem& problem, const Schedule& schedule,
                               const Task& task) {
  const Place<T> place(problem, schedule, task);
  const Matrix<T> out = place.l.from(place.row, place.row);
  const int attempt = schedule.first_attempt + task.round;
  Real<T> jitter = 0;
  for (int before = 0; before < attempt; ++before) {
    jitter =
        next_jitter(problem.jitter, Matrix<T>(problem.a, task.index), problem.n, before, jitter);
  }
  auto& tile = *shared_memory<DiagonalTile<T>>();
  const Handover<T> handover = schedule.handover<T>(task.index, Task::kLinked ? task.i : 0);
  int info = tile.factor(place.rows, jitter, [&](int first) {
    if (Task::kLinked && task.i < schedule.handovers()) {
      handover.template send<DiagonalTile<T>::kWidth>(tile.columns, first);
    }
  });
  tile.columns.store(out, place.rows, place.rows);
  if (thread_index() == 0) {
    if (Task::kLinked && task.i > 0) Progress(place.counters.row(task.i - 1)).await(task.i, true);
    if (info) info += schedule.columns.first + place.row;
    if (task.i > 0 && place.counters.bad_pivot()) info = place.counters.bad_pivot();
    place.counters.bad_pivot() = info;
    if (task.i == schedule.across - 1 &&
        (schedule.columns.first == 0 || problem.info[task.index] == 0)) {
      report(problem, task.index, info, jitter);
    }
  }
  signal(place.counters.row(task.i));
}

template <class T, class Task>
FL_DEVICE void finish_task(const CholeskyProblem& problem, const Schedule& schedule,
                           const Task& task) {
  if (task.i > task.j) {
    solve_tile<T>(problem, schedule, task);
    if (!task.is_link(schedule)) return;
  } else if (!task.factors(schedule)) {
    const Place<T> place(problem, schedule, task);
    sync_block();
    shared_memory<TileColumns<T>>()->store(place.l.from(place.row, place.row), place.rows,
                                           place.rows);
    return signal(place.counters.prepared(task.i));
  }
  factor_diagonal<T>(problem, schedule, task);
}

template <class T, bool kRowMajor, bool kLinks>
FL_KERNEL(kTileThreads, kLinks ? 2 : kTileBlocks<T>)
cholesky_tile_kernel(CholeskyProblem problem, Schedule schedule) {
  const bool retrying = !kLinks && schedule.first_attempt > 0;
  if (retrying) {
    bool failed = false;
    for (int i = thread_index(); i < problem.batch; i += kTileThreads) failed |= problem.info[i];
    if (!sync_block_any(failed)) return;
  }
  for (int ticket;
       (ticket = draw_ticket(schedule.counters)) < schedule.attempts * schedule.tasks;) {
    const Task<kLinks> task(schedule, problem.batch, ticket);
    if (task.is_idle(schedule)) continue;
    if (retrying) await_signals(MatrixCounters(schedule, task.index).rounds(), task.round);
    if (!retrying || sync_block_any(problem.info[task.index])) {
      update_tile<T, kRowMajor>(problem, schedule, task);
      finish_task<T>(problem, schedule, task);
    }
    if (retrying && task.factors(schedule) && task.i == schedule.across - 1) {
      signal(MatrixCounters(schedule, task.index).rounds());
    }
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
                    nullptr,
                    nullptr};
  const int64_t tasks = problem.batch * schedule.tiles_before(schedule.across);
  require(tasks * attempts < INT32_MAX - tiling.blocks, "too many tiles for one launch");
  schedule.tasks = tasks;
  // Slots serve one attempt only. A row-major factor is rare enough to do without links.
  const bool row_major = problem.factor.column_stride == 1;
  const bool links = tiling.links && first_attempt == 0 && !row_major;
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    constexpr int kWords = sizeof(Parcel) / sizeof(int);
    const int64_t counters =
        round_up<int64_t>(problem.batch * schedule.counters_per_matrix(), kTicketCounters);
    const int64_t slots = links * problem.batch * schedule.handovers() * Handover<T>::kSlots;
    schedule.counters = take_counters(true, counters + slots * kWords, arena, stream);
    schedule.slots = reinterpret_cast<Parcel*>(schedule.counters + kTicketCounters + counters);
    const size_t shared =
        greater(TileProduct<T, true, true>::kSharedBytes,
                greater(TileProduct<T, false, false>::kSharedBytes, sizeof(TileSolver<T>)));
    launch(row_major ? cholesky_tile_kernel<T, true, false>
           : links   ? cholesky_tile_kernel<T, false, true>
                     : cholesky_tile_kernel<T, false, false>,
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
  fill_failed(problem.dtype, problem.batch, int64_t(problem.n) * problem.n, problem.factor.data,
              problem.info, stream);
}

void cholesky_tiles(const CholeskyProblem& problem, Arena arena, Tiling tiling, Stream stream) {
  cholesky_columns(problem, {0, problem.n}, arena, tiling, stream);
  cholesky_conclude(problem, arena, tiling, stream);
}

}  // namespace fl
