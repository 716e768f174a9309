// Cholesky beyond a block's registers: one launch of tasks, each of which finishes a 64×64 tile of
// the factor.
// See LAPACK's potrf, as the tile algorithm of Buttari, Langou, Kurzak and Dongarra, "A class of
// parallel tiled linear algebra algorithms for multicore architectures", 2009.
//
// Task (i, j) subtracts the products of the earlier tiles of rows i and j as those become ready,
// and then solves against tile (j, j). Tasks of later columns start early and wait only for their
// last products, which gives look-ahead to few large matrices and plain left-looking order to a
// full batch. A bad pivot spreads NaN, but every task still signals.
//
// Few matrices are bound by the chain of diagonal tiles, so there the tasks overlap. A column's
// tasks solve while its diagonal tile is still being factored, and the next diagonal task
// multiplies while the tile beside it is still being solved (handover.cuh). The other tasks go on
// after each part of a tile.
//
// In float32 a task may also leave its tile as split fp16, which the products then read.
//
// A second launch retries the matrices that failed, and fills those that still do with NaN. Tensor
// cores truncate, which can cost a nearly singular matrix its definiteness. So retries multiply
// plainly, and in single precision the first of them has no jitter.
//
// Panels are slower for batches: 1.7 ms at 640×512, against 1.2. Split fp16 sums of 32 terms are 3
// to 7% faster than those of 16, but miss a log determinant's tolerance by up to 3 times. In
// double precision, serial sums are up to 20% faster, but miss the residual's by up to 3.5 times.
#include "cholesky/diagonal.cuh"
#include "cholesky/handover.cuh"
#include "core/dataflow.cuh"
#include "core/tile_solver.cuh"
#include "gemm/split_fp16_tile.cuh"

namespace fl {
namespace {

constexpr int kIdleThread = 2 * kWarp;  // Its warp has no part in the solve of a real tile.

struct Schedule {
  Columns columns;
  int down, across;  // In tiles.
  int tasks;         // Of one attempt on the whole batch.
  int first_attempt, attempts;
  int* counters;  // The tickets, then each matrix's MatrixCounters.
  // With overlap: for each diagonal tile that has others below it, and for the first of those.
  Message* slots;
  SplitFp16 split_fp16;

  FL_HOST_DEVICE int counters_per_matrix() const { return 2 * down + 3; }
  FL_HOST_DEVICE int handovers() const { return lesser(across, down - 1); }
  template <class T>
  FL_DEVICE Handover<T> handover(int64_t index, int i, int j) const {
    return Handover<T>(slots + (2 * index * handovers() + i + j) * Handover<T>::kSlots);
  }
  FL_HOST_DEVICE int tiles_before(int column) const {
    return column * down - column * (column - 1) / 2;
  }
};

// What the products read.
enum class Operands { kColumnMajor, kRowMajor, kSplitFp16, kRetried };

template <class T, Operands kOperands, bool kOverlap>
struct Task {
  static constexpr bool kOverlaps = kOverlap, kSplitFp16 = kOperands == Operands::kSplitFp16,
                        kRowMajor = kOperands == Operands::kRowMajor,
                        kRetries = kOperands == Operands::kRetried;
  using Product = std::conditional_t<
      kSplitFp16, SplitFp16Tile<kOverlap ? 5 : 3>,
      TileGemm<T, kRowMajor, kRowMajor, 1024, kRetries ? Sums::kPlain : Sums::kTruncated>>;
  // The columns that one signal stands for.
  static constexpr int kPart = !kOverlap ? kTile : sizeof(T) == 4 ? 32 : 16;
  int index, i, j;
  int round;  // The attempts that this launch has made before.

  // Column by column: every matrix's diagonal tile, and then each matrix's tiles below.
  FL_DEVICE Task(const Schedule& schedule, int batch, int ticket)
      : round(kRetries ? ticket / schedule.tasks : 0) {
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

  // Whether the chain of diagonal tiles is likely to wait for it.
  FL_DEVICE bool is_urgent() const { return kOverlap || i <= j + 1; }
  FL_DEVICE bool is_handed_last_tile() const { return kOverlap && i == j && j > 0; }
  // The columns of its rows that it reads from the factor.
  FL_DEVICE int size_k() const { return (j - is_handed_last_tile()) * kTile; }
};

struct MatrixCounters {
  int* first;

  FL_DEVICE MatrixCounters(const Schedule& schedule, int index)
      : first(schedule.counters + kTicketCounters + index * schedule.counters_per_matrix()) {}

  FL_DEVICE int* rounds() const { return first; }
  FL_DEVICE int& bad_pivot() const { return first[1]; }
  FL_DEVICE int* failed_rounds() const { return first + 2; }
  // Row i finishes the parts of i tiles in each round, from left to right, and then tile (i, i).
  FL_DEVICE int* row(int i) const { return first + 3 + 2 * i; }
  FL_DEVICE int* diagonal(int i) const { return row(i) + 1; }
};

// Waits until rows i and j have both finished column k. Returns how many columns they are seen to
// have.
template <class Task>
FL_DEVICE int await_rows(const Schedule& schedule, const Task& task, int k) {
  const MatrixCounters counters(schedule, task.index);
  const int row = threadIdx.x % 2 ? task.i : task.j;
  const bool urgent = task.is_urgent() && k + kTile >= task.size_k();
  return Task::kPart * await_pair(counters.row(row), task.round * row, k / Task::kPart + 1, urgent);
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

// Adds X Xᴴ, as X comes.
template <class T, class Product>
FL_DEVICE void add_handed_gram(const Handover<T>& handover, Product& sum) {
  constexpr int kWidth = lesser(16, Product::kTileK), kPack = Pack<T>::kSize;
  typename Handover<T>::template Reader<kWidth> reader(handover);
#pragma unroll 1
  for (int first = 0; first < kTile; first += kWidth) {
    auto& slab = shared_memory<Slab<T, true>>()[first / kWidth % 2];
    reader.receive(first, [&](const auto& entries) {
#pragma unroll
      for (int j = 0; j < reader.kShare; j += kPack) {
        Pack<T> pack;
        memcpy(&pack, entries + j, sizeof(pack));
        store_pack(slab.runs[reader.row()] + reader.offset() + j, pack);
      }
    });
    sum.template add_gram<kWidth>(slab);
  }
  sync_block();
}

// Leaves the tile, less the products of the earlier ones, in shared memory.
template <class T, class Task>
FL_DEVICE void update_tile(const CholeskyProblem& problem, const Schedule& schedule,
                           const Task& task) {
  const Place<T> place(problem, schedule, task);
  const int first = schedule.columns.first, row = place.row, column = place.column;
  const int rows = place.rows, columns = lesser(kTile, problem.n - first - column);
  const Matrix<T>& l = place.l;
  const Matrix<T> a = Matrix<T>(problem.a, task.index).from(first + row, first + column);

  // The sum starts from the entry, so that it shrinks where the products cancel that.
  auto sum = [&] {
    if constexpr (Task::kSplitFp16) {
      return typename Task::Product(schedule.split_fp16, task.index, first + row, first + column);
    } else {
      return typename Task::Product();
    }
  }();
  sum.subtract(a, rows, columns, task.i == task.j);
  sum.skip_upper_quarter(task.i == task.j);
  if (task.i > task.j && task.i < schedule.across) {
    const bool row_major = Task::kSplitFp16 || Task::kRetries ? l.row_major() : Task::kRowMajor;
    const Matrix<T> mirror = row_major ? l.transposed().from(row, column) : l.from(column, row);
    clear_tile(mirror, row_major ? rows : kTile, row_major ? kTile : rows);
  }
  if constexpr (Task::kSplitFp16) sum.scale();
  // A product fetches ahead, so a wait would hold up columns that have come. Hence with overlap
  // each part of the last tile gets a product of its own.
  int size_k = task.size_k();
  if (Task::kRetries && sync_block_any(load_relaxed(place.counters.failed_rounds()) > task.round)) {
    if (size_k) await_rows(schedule, task, size_k - 1);
    size_k = 0;  // Nothing after a bad pivot matters.
  }
  int ready = 0;  // The columns that both rows are known to have finished.
#pragma unroll 1
  for (int begin = 0, end; begin < size_k || !Task::kOverlaps; begin = end) {
    end =
        Task::kOverlaps && task.i > task.j ? greater(begin + Task::kPart, size_k - kTile) : size_k;
    const auto await = [&](int k) {
      if (begin + k >= ready) ready = await_rows(schedule, task, begin + k);
    };
    if constexpr (Task::kSplitFp16) {
      sum.add_columns(first + begin, end - begin, await);
    } else {
      sum.accumulate(l.from(row, begin), l.from(column, begin).adjoint(), rows, columns,
                     end - begin, false, await);
    }
    if (!Task::kOverlaps) break;
  }
  if constexpr (Task::kSplitFp16) sum.unscale();
  if (task.is_handed_last_tile()) {
    add_handed_gram(schedule.handover<T>(task.index, task.i, task.i - 1), sum);
  }

  static_assert(sizeof(DiagonalTile<T>) <= sizeof(TileSolver<T>), "both begin with the tile");
  auto& solver = *shared_memory<TileSolver<T>>();
  sum.for_each([&](int i, int j, T x) { solver.x.at[j][i] = -x; });
}

template <class T, int kCount, class Task>
FL_DEVICE void keep_split_fp16(const Schedule& schedule, const Task& task, int row, int first,
                               const T (&entries)[kCount]) {
  if constexpr (Task::kSplitFp16) {
    const int corner = schedule.columns.first;
    schedule.split_fp16.store(task.index, corner + task.i * kTile + row,
                              corner + task.j * kTile + first, entries,
                              Task::Product::row_scale(row));
  }
}

// Solves the tile in shared memory while the diagonal one comes, and passes it on as it goes.
template <class T, class Task>
FL_DEVICE void solve_overlapping(const CholeskyProblem& problem, const Schedule& schedule,
                                 const Task& task) {
  constexpr int kChunk = TileSolver<T>::kChunk;
  const Place<T> place(problem, schedule, task);
  auto& solver = *shared_memory<TileSolver<T>>();
  typename Handover<T>::template Reader<kChunk> reader(
      schedule.handover<T>(task.index, task.j, task.j));
  const auto needed = [&](int first) {
    reader.receive(first, [&](const auto& entries) {
      solver.set_conjugates(reader.row(), first + reader.offset(), entries);
    });
    if (first > 0 && first % Task::kPart == 0 && thread_index() == kIdleThread) {
      add_release(place.counters.row(task.i), 1);
    }
  };
  solver.template solve<true>(kTile, needed, [&](int row, int first, const T(&entries)[kChunk]) {
    if (task.i == task.j + 1 && task.i < schedule.across) {
      schedule.handover<T>(task.index, task.i, task.j).send(row, first, entries);
    }
    keep_split_fp16(schedule, task, row, first, entries);
    const Matrix<T> out = place.l.from(place.row + row, place.column + first);
#pragma unroll
    for (int j = 0; j < kChunk; ++j) out.store(0, j, entries[j], row < place.rows);
  });
  if (thread_index() == kIdleThread) add_release(place.counters.row(task.i), 1);
}

template <class T, class Task>
FL_DEVICE void solve_tile(const CholeskyProblem& problem, const Schedule& schedule,
                          const Task& task) {
  const auto [row, column, rows, l, counters] = Place<T>(problem, schedule, task);
  auto& solver = *shared_memory<TileSolver<T>>();
  Progress(counters.diagonal(task.j)).await(task.round + 1, task.is_urgent());
  solver.load_triangle(l.from(column, column).adjoint().transposed(), kTile);
  solver.template solve<!Task::kRetries>(
      kTile, [](int) {},
      [&](int system, int first, const auto& entries) {
        keep_split_fp16(schedule, task, system, first, entries);
      });
  solver.x.store(l.from(row, column), rows, kTile);
  signal(counters.row(task.i), kIdleThread);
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
  int info = tile.factor(place.rows, jitter, [&](int row, int first, const auto& entries) {
    if (Task::kOverlaps && task.i < schedule.handovers()) {
      schedule.handover<T>(task.index, task.i, task.i).send(row, first, entries);
    }
  });
  tile.columns.store(out, place.rows, place.rows);
  if (thread_index() == 0) {
    if (task.is_handed_last_tile()) Progress(place.counters.diagonal(task.i - 1)).await(1, true);
    if (info) info += schedule.columns.first + place.row;
    if (task.i > 0 && place.counters.bad_pivot()) info = place.counters.bad_pivot();
    place.counters.bad_pivot() = info;
    if (Task::kRetries && info) atomicMax(place.counters.failed_rounds(), task.round + 1);
    if (task.i == schedule.across - 1 &&
        (schedule.columns.first == 0 || problem.info[task.index] == 0)) {
      report(problem, task.index, info, jitter);
    }
  }
  signal(place.counters.diagonal(task.i));
}

template <class T, class Task>
FL_DEVICE void fill_tiles(const CholeskyProblem& problem, const Schedule& schedule,
                          const Task& task) {
  const Place<T> place(problem, schedule, task);
  const Matrix<T> l = place.l.row_major() ? place.l.transposed() : place.l;
  for (int e = thread_index(); e < kTile * kTile; e += kTileThreads) {
    const int fast = e % kTile, slow = e / kTile, columns = problem.n - place.column;
    l.store(place.row + fast, place.column + slow, not_a_number<T>(),
            fast < place.rows && slow < columns);
    l.store(place.column + fast, place.row + slow, not_a_number<T>(),
            slow < place.rows && fast < columns);
  }
}

template <class T, Operands kOperands, bool kOverlap>
FL_KERNEL(kTileThreads, kOverlap ? 2 : kTileBlocks<T>)
cholesky_tile_kernel(CholeskyProblem problem, Schedule schedule) {
  constexpr bool retrying = kOperands == Operands::kRetried;
  if (retrying) {
    bool failed = false;
    for (int i = thread_index(); i < problem.batch; i += kTileThreads) failed |= problem.info[i];
    if (!sync_block_any(failed)) return;
  }
  for (int ticket; (ticket = draw_ticket(schedule.counters)) <
                   (schedule.attempts + retrying) * schedule.tasks;) {
    const Task<T, kOperands, kOverlap> task(schedule, problem.batch, ticket);
    if (retrying) await_signals(MatrixCounters(schedule, task.index).rounds(), task.round);
    const bool needed = retrying ? sync_block_any(problem.info[task.index])
                                 : !(problem.skip && problem.skip[task.index]);
    if (needed && retrying && task.round == schedule.attempts) {
      fill_tiles<T>(problem, schedule, task);
    } else if (needed) {
      update_tile<T>(problem, schedule, task);
      if (task.i == task.j) {
        factor_diagonal<T>(problem, schedule, task);
      } else if constexpr (kOverlap) {
        solve_overlapping<T>(problem, schedule, task);
      } else {
        solve_tile<T>(problem, schedule, task);
      }
    }
    if (retrying && task.j == schedule.across - 1) {
      signal(MatrixCounters(schedule, task.index).rounds());
    }
  }
}

template <class T, Operands kOperands, bool kOverlap>
void launch_tasks(const CholeskyProblem& problem, const Schedule& schedule, Tiling tiling,
                  Stream stream) {
  const size_t shared =
      greater(Task<T, kOperands, kOverlap>::Product::kSharedBytes, sizeof(TileSolver<T>));
  launch(cholesky_tile_kernel<T, kOperands, kOverlap>,
         {lesser(schedule.tasks, tiling.blocks), kTileThreads, shared}, stream, problem, schedule);
}

Schedule schedule_of(const CholeskyProblem& problem, Columns columns, int first_attempt,
                     int attempts, Tiling tiling) {
  const int down = ceil_div(problem.n - columns.first, kTile),
            across = ceil_div(columns.width, kTile);
  Schedule schedule{columns, down, across, 0, first_attempt, attempts, nullptr, nullptr, {}};
  const int64_t tasks = problem.batch * schedule.tiles_before(across);
  require(tasks * (attempts + 1) < INT32_MAX - tiling.blocks, "too many tiles for one launch");
  schedule.tasks = tasks;
  return schedule;
}

int64_t counters_of(const CholeskyProblem& problem, const Schedule& schedule) {
  return round_up<int64_t>(problem.batch * schedule.counters_per_matrix(), kTicketCounters);
}

}  // namespace

void cholesky_columns(const CholeskyProblem& problem, const SplitFp16& split_fp16, Columns columns,
                      Arena arena, Tiling tiling, Stream stream, const Matrices* original) {
  Schedule schedule = schedule_of(problem, columns, 0, 1, tiling);
  schedule.split_fp16 = split_fp16;
  // Products from a row-major factor are too rare to overlap.
  const bool row_major = problem.factor.column_stride == 1 && !split_fp16.is_taken();
  const bool overlap = tiling.overlap && !row_major;
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    Schedule retries = schedule_of(problem, {0, problem.n}, !kIsSingle<T>,
                                   problem.jitter.retries + kIsSingle<T>, tiling);
    constexpr int kWords = sizeof(Message) / sizeof(int);
    const int64_t counters = counters_of(problem, schedule);
    const int64_t slots = overlap * problem.batch * 2 * schedule.handovers() * Handover<T>::kSlots;
    const int64_t own = round_up<int64_t>(counters + slots * kWords, kTicketCounters);
    const int64_t later = original ? kTicketCounters + counters_of(problem, retries) : 0;
    schedule.counters = take_counters(true, own + later, arena, stream);
    schedule.slots = reinterpret_cast<Message*>(schedule.counters + kTicketCounters + counters);
    auto run = row_major ? launch_tasks<T, Operands::kRowMajor, false>
               : overlap ? launch_tasks<T, Operands::kColumnMajor, true>
                         : launch_tasks<T, Operands::kColumnMajor, false>;
    if constexpr (std::is_same_v<T, float>) {
      if (split_fp16.is_taken())
        run = overlap ? launch_tasks<T, Operands::kSplitFp16, true>
                      : launch_tasks<T, Operands::kSplitFp16, false>;
    }
    run(problem, schedule, tiling, stream);
    if (!original) return;
    CholeskyProblem whole = problem;
    whole.a = *original;
    retries.counters = schedule.counters + kTicketCounters + own;
    launch_tasks<T, Operands::kRetried, false>(whole, retries, tiling, stream);
  });
}

void cholesky_tiles(const CholeskyProblem& problem, Arena arena, Tiling tiling, Stream stream) {
  require(!tiling.split_fp16 || problem.dtype == Dtype::kFloat32, "split fp16 is for float32");
  const SplitFp16 split_fp16 =
      tiling.split_fp16
          ? SplitFp16::take(problem.a, problem.batch, problem.n, tiling.with_lo_lo, arena, stream)
          : SplitFp16{};
  cholesky_columns(problem, split_fp16, {0, problem.n}, arena, tiling, stream, &problem.a);
}

}  // namespace fl
