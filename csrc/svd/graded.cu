// Gives the small singular values of a graded matrix their digits, by one-sided block Jacobi on the
// columns of X = B V: Demmel and Veselić, "Jacobi's method is more accurate than QR", 1992. With
// the eigensolver's V, only the columns of small values are far from orthogonal, so few sweeps
// remain.
//
// A step pairs all blocks of 16 columns. For each pair it forms the Gram matrix, runs two-sided
// Jacobi on that, and applies the rotations to X and V. All of it is one launch of tasks
// (dataflow.cuh), which ends at once if no matrix is graded.
#include "core/dataflow.cuh"
#include "core/matrix.cuh"
#include "eigh_small/rotation.cuh"
#include "svd/values.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256, kHalf = 16, kWidth = 2 * kHalf, kSlabRows = 64, kMostSweeps = 60;

// Columns under this squared length, beside entries near 1, are not worth rotating.
template <class T>
constexpr double kLeastSquare =
    double(kEpsilon<T>) * kEpsilon<T> * kEpsilon<T> * kEpsilon<T> / (1 << 20);

template <class T>
using Wide = std::conditional_t<kIsComplex<T>, Complex<double>, double>;

template <class To, class From>
FL_DEVICE To converted(From x) {
  return from_parts<To>(real(x), imag(x));
}

struct State {
  int listed, finished_tasks;
  // Whether it starts from B, because the errors of V would bury a column in B V.
  int afresh;
  int rotated_sweeps;  // One more than the last sweep that rotated anything.
};

struct Work {
  int* counters;  // The tickets, the number of graded matrices and of those that are done.
  State* states;
  int* list;
  int* stamps;  // For each block of columns: one more than the last step that changed it.
  double* squares;
  void *stacks, *grams;  // X above V, column by column; and each task's part of a Gram matrix.
  int pairs, chunks, height;

  FL_DEVICE int* graded() const { return counters + kTicketCounters; }
  FL_DEVICE int* done() const { return graded() + 1; }
};

// The players of pair k in a round of a tournament of `count`, the lower first.
FL_DEVICE Position round_robin(int count, int round, int k) {
  const int ring = count - 1, a = (round + k) % ring, b = k ? (round + ring - k) % ring : ring;
  return {lesser(a, b), greater(a, b)};
}

// Warps share out each matrix's rows and columns. They leave one at its first large entry.
template <class T>
FL_KERNEL(kThreads, 1)
find_graded_kernel(GradedProblem problem, SvdParts parts, Work work, int warps) {
  using R = Real<T>;
  const int64_t index = global_warp_index() / warps;
  if (index >= problem.batch || parts.solved[index]) return;
  const int n = problem.columns;
  // Above this fraction of the largest, the eigensolver's values are within the gate.
  const R resolved = parts.squares ? R(1e-4) : R(0.1) / problem.columns;
  if (scaled_value<R>(parts, index, n, n - 1) >= resolved * scaled_value<R>(parts, index, n, 0))
    return;
  const Matrix<T> b(problem.b, index);
  int* listed = &work.states[index].listed;
  for (int line = global_warp_index() % warps; line < n + problem.rows; line += warps) {
    const Matrix<T> entries = line < n ? b.from(0, line) : b.from(line - n, 0).transposed();
    const int length = line < n ? problem.rows : n;
    R largest = 0;
    bool large = false;
    for (int first = 0; first < length && !large; first += kWarp) {
      const int i = first + lane_index();
      largest = fmax(largest, magnitude(entries.load(i, 0, i < length)));
      large = ballot(largest * kGradedLines >= 1);
    }
    if (large || !ballot(largest > 0)) continue;
    if (lane_index() == 0 && atomicAdd(listed, 1) == 0)
      work.list[atomicAdd(work.graded(), 1)] = index;
    if (line >= n) return;
    if (!parts.squares && group_max(largest) < kEpsilon<T>) work.states[index].afresh = 1;
  }
}

template <class T>
class Task {
  using R = Real<T>;
  using W = Wide<T>;

 public:
  struct Storage {
    int ticket;
    W gram[kWidth][kWidth + 1], turn[kWidth][kWidth + 1];  // [row][column]
    W slab[kWidth][kSlabRows + 1];
    Rotation<W> rotations[kHalf];
    int ranks[kWidth];
  };

  FL_DEVICE Task(const GradedProblem& problem, const Work& work, int64_t index, int number)
      : problem_(problem),
        work_(work),
        index_(index),
        pair_(number / work.chunks),
        chunk_(number % work.chunks) {}

  FL_DEVICE void load() {
    choose(0);
    const bool afresh = work_.states[index_].afresh;
    const Matrix<T> b(problem_.b, index_);
    for_own_entries([&](int i, int, int j) {
      const int below = i - problem_.rows;
      stack().store(i, j,
                    !afresh     ? outer(i, j).load(0, 0)
                    : below < 0 ? b.load(i, j)
                                : T(R(below == j)));
    });
  }

  // A pair is passed over if neither block has changed since they last met.
  FL_DEVICE void step(int step, bool forms, bool turns) {
    const int rounds = 2 * work_.pairs - 1;
    choose(step % rounds);
    int* stamps = work_.stamps + index_ * 2 * work_.pairs;
    if (step >= rounds && greater(stamps[blocks_.row], stamps[blocks_.column]) <= step - rounds)
      return;
    if (forms) form_gram();
    if (work_.chunks > 1) exchange_gram(forms);
    if (!turns) return;
    sync_block();
    if (const int c = thread_index(); c < kWidth && chunk_ == 0 && column(c) < problem_.columns) {
      work_.squares[index_ * problem_.columns + column(c)] = real(shared().gram[c][c]);
    }
    if (!diagonalize()) return;
    apply();
    if (thread_index() == 0 && chunk_ == 0) {
      stamps[blocks_.row] = stamps[blocks_.column] = step + 1;
      atomicMax(&work_.states[index_].rotated_sweeps, step / rounds + 1);
    }
  }

  // In descending order of length.
  FL_DEVICE void store(const SvdParts& parts, bool converged) {
    choose(0);
    const int n = problem_.columns;
    if (const int c = thread_index(); c < kWidth && column(c) < n) {
      const double* squares = work_.squares + index_ * n;
      const int rank = shared().ranks[c] = n - 1 - rank_of(squares, n, column(c));
      if (chunk_ == 0) set_square<R>(parts, index_ * n + rank, squares[column(c)]);
      if (!converged && column(c) == 0 && chunk_ == 0) parts.solved[index_] = kInaccurate;
    }
    sync_block();
    if (!problem_.v.data) return;
    for_own_entries(
        [&](int i, int c, int j) { outer(i, shared().ranks[c]).store(0, 0, stack().load(i, j)); });
  }

 private:
  const GradedProblem& problem_;
  const Work& work_;
  const int64_t index_;
  const int pair_, chunk_;
  Position blocks_{};

  FL_DEVICE static Storage& shared() { return *shared_memory<Storage>(); }
  FL_DEVICE void choose(int round) { blocks_ = round_robin(2 * work_.pairs, round, pair_); }
  FL_DEVICE int column(int c) const {
    return (c < kHalf ? blocks_.row : blocks_.column) * kHalf + c % kHalf;
  }
  FL_DEVICE int cut(int rows, int chunk) const { return int64_t(rows) * chunk / work_.chunks; }

  FL_DEVICE Matrix<T> stack() const {
    const T* first = static_cast<T*>(work_.stacks) + index_ * work_.height * problem_.columns;
    return Matrix<T>::column_major(first, work_.height);
  }
  // Where an entry of the stack comes from, and returns to.
  FL_DEVICE Matrix<T> outer(int i, int j) const {
    return i < problem_.rows ? Matrix<T>(problem_.x, index_).from(i, j)
                             : Matrix<T>(problem_.v, index_).from(i - problem_.rows, j);
  }

  template <class Visit>
  FL_DEVICE void for_own_entries(Visit visit) const {
    for (int c = warp_index(); c < kWidth; c += kThreads / kWarp) {
      const int end = column(c) < problem_.columns ? cut(work_.height, chunk_ + 1) : 0;
#pragma unroll 4
      for (int i = cut(work_.height, chunk_) + lane_index(); i < end; i += kWarp)
        visit(i, c, column(c));
    }
  }

  // A thread has four entries, 16 apart.
  template <class Visit>
  FL_DEVICE static void for_own_gram(Visit visit) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      visit(k, thread_index() / kHalf + k / 2 * kHalf, thread_index() % kHalf + k % 2 * kHalf);
    }
  }

  FL_DEVICE void form_gram() const {
    constexpr int kEach = kWidth * kSlabRows / kThreads;
    const int end = cut(problem_.rows, chunk_ + 1), row = thread_index() % kSlabRows;
    const auto across = [](int e) {
      return thread_index() / kSlabRows + e * (kThreads / kSlabRows);
    };
    T next[kEach];
    const auto fetch = [&](int first) {
#pragma unroll
      for (int e = 0; e < kEach; ++e) {
        const int j = column(across(e));
        next[e] = stack().load(first + row, j, first + row < end && j < problem_.columns);
      }
    };
    W sums[4] = {};
    fetch(cut(problem_.rows, chunk_));
#pragma unroll 1
    for (int first = cut(problem_.rows, chunk_); first < end; first += kSlabRows) {
      sync_block();
#pragma unroll
      for (int e = 0; e < kEach; ++e) shared().slab[across(e)][row] = converted<W>(next[e]);
      sync_block();
      fetch(first + kSlabRows);
      W parts[4] = {};
#pragma unroll 4
      for (int i = 0; i < lesser(kSlabRows, end - first); ++i) {
        for_own_gram([&](int k, int a, int b) {
          parts[k] = add_product(parts[k], conj(shared().slab[a][i]), shared().slab[b][i]);
        });
      }
      for_own_gram([&](int k, int, int) { sums[k] = sums[k] + parts[k]; });
    }
    for_own_gram([&](int k, int a, int b) { shared().gram[a][b] = sums[k]; });
  }

  FL_DEVICE void exchange_gram(bool sends) const {
    constexpr int kSize = kWidth * kWidth;
    W* parts = static_cast<W*>(work_.grams) + (index_ * work_.pairs + pair_) * work_.chunks * kSize;
    for_own_gram([&](int, int a, int b) {
      const auto part = [&](int chunk) -> W& { return parts[chunk * kSize + a * kWidth + b]; };
      if (sends) return void(part(chunk_) = shared().gram[a][b]);
      W sum = 0;
#pragma unroll 8
      for (int chunk = 0; chunk < work_.chunks; ++chunk) sum = sum + part(chunk);
      shared().gram[a][b] = sum;
    });
  }

  FL_DEVICE bool is_coupled(int a, int b) const {
    const double p = real(shared().gram[a][a]), q = real(shared().gram[b][b]);
    const double cosine = (2 + sqrt(float(problem_.rows)) / 2) * kEpsilon<T>;
    return fmin(p, q) > kLeastSquare<T> && squared(shared().gram[a][b]) > cosine * cosine * p * q;
  }

  // Leaves the product of the rotations in `turn`. Returns whether there was any.
  FL_DEVICE bool diagonalize() const {
    Storage& s = shared();
    for_own_gram([&](int, int a, int b) { s.turn[a][b] = double(a == b); });
    const int I = thread_index() / kHalf, J = thread_index() % kHalf;
    // With one pair, a second sweep here saves a whole step.
    for (int sweep = 0; sweep < (work_.pairs == 1 ? 3 : 1); ++sweep) {
      bool coupled = false;
      for_own_gram([&](int, int a, int b) { coupled |= a < b && is_coupled(a, b); });
      if (!sync_block_any(coupled)) return sweep > 0;
#pragma unroll 1
      for (int round = 0; round < kWidth - 1; ++round) {
        const auto [a, b] = round_robin(kWidth, round, I);
        const auto [c, d] = round_robin(kWidth, round, J);
        if (I == 0) {
          const double p = real(s.gram[c][c]), q = real(s.gram[d][d]);
          s.rotations[J] =
              is_coupled(c, d) ? Rotation<W>::annihilating(p, q, s.gram[c][d]) : Rotation<W>{};
        }
        sync_block();
        const Rotation<W> left = s.rotations[I], right = s.rotations[J];
        W x[2][2] = {{s.gram[a][c], s.gram[a][d]}, {s.gram[b][c], s.gram[b][d]}};
#pragma unroll
        for (int k = 0; k < 2; ++k) right.apply_right(x[k][0], x[k][1]);
#pragma unroll
        for (int k = 0; k < 2; ++k) left.apply_left(x[0][k], x[1][k]);
        s.gram[a][c] = x[0][0], s.gram[a][d] = x[0][1], s.gram[b][c] = x[1][0],
        s.gram[b][d] = x[1][1];
        right.apply_right(s.turn[a][c], s.turn[a][d]);
        right.apply_right(s.turn[b][c], s.turn[b][d]);
        sync_block();
      }
    }
    return true;
  }

  // A thread for each row.
  FL_DEVICE void apply() const {
    constexpr int kRun = 4;
    const int end = cut(work_.height, chunk_ + 1);
#pragma unroll 1
    for (int i = cut(work_.height, chunk_) + thread_index(); i < end; i += kThreads) {
      const Matrix<T> row = stack().from(i, 0);
      T x[kWidth];
#pragma unroll
      for (int c = 0; c < kWidth; ++c) x[c] = row.load(0, column(c), column(c) < problem_.columns);
#pragma unroll 1
      for (int first = 0; first < kWidth; first += kRun) {
        W sums[kRun] = {};
#pragma unroll
        for (int e = 0; e < kWidth * kRun; ++e) {
          sums[e % kRun] = add_product(sums[e % kRun], converted<W>(x[e / kRun]),
                                       shared().turn[e / kRun][first + e % kRun]);
        }
#pragma unroll
        for (int k = 0; k < kRun; ++k) {
          const int j = column(first + k);
          row.store(0, j, converted<T>(sums[k]), j < problem_.columns);
        }
      }
    }
  }
};

// A matrix's phases: its load, then the steps of each sweep, and its store in place of the first
// step after a sweep without rotations. A step is two phases if chunks share its Gram matrix.
template <class T>
FL_KERNEL(kThreads, sizeof(T) == 16 ? 1 : 2)
refine_graded_kernel(GradedProblem problem, SvdParts parts, Work work) {
  const int graded = *work.graded(), each = work.pairs * work.chunks;
  if (!graded) return;
  const int halves = work.chunks > 1 ? 2 : 1, phases = (2 * work.pairs - 1) * halves;
  while (!sync_block_any(thread_index() == 0 && load_relaxed(work.done()) == graded * each)) {
    const unsigned ticket = draw_ticket(work.counters);
    const int phase = ticket / each / graded, index = work.list[ticket / each % graded];
    const int sweep = (phase - 1) / phases, within = (phase - 1) % phases;
    State& state = work.states[index];
    await_signals(&state.finished_tasks, phase * each);
    Task<T> task(problem, work, index, ticket % each);
    const int rotated = load_relaxed(&state.rotated_sweeps);
    if (phase == 0) {
      task.load();
    } else if (sweep <= rotated && sweep < kMostSweeps) {
      task.step((phase - 1) / halves, within % halves == 0, within % halves == halves - 1);
    } else if (within == 0 && sweep == lesser(rotated + 1, kMostSweeps)) {
      task.store(parts, rotated < kMostSweeps);
      signal(work.done());
    }
    signal(&state.finished_tasks);
  }
}

}  // namespace

void svd_graded(const GradedProblem& problem, const SvdParts& parts, Arena arena, Stream stream) {
  const int64_t batch = problem.batch, n = problem.columns;
  Work work;
  work.pairs = ceil_div(n, kWidth);
  work.height = problem.rows + (problem.v.data ? n : 0);
  work.chunks = greater<int64_t>(
      1, lesser<int64_t>(problem.blocks / (batch * work.pairs), problem.rows / 512));
  const int64_t words = sizeof(State) / sizeof(int);
  work.counters = take_counters(true, 2 + batch * (words + 2 * work.pairs), arena, stream);
  work.states = reinterpret_cast<State*>(work.counters + kTicketCounters + 2);
  work.stamps = reinterpret_cast<int*>(work.states + batch);
  work.list = arena.take<int>(batch);
  work.squares = arena.take<double>(batch * n);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int64_t tasks = batch * work.pairs * work.chunks;
    work.stacks = arena.take<T>(batch * work.height * n);
    work.grams = arena.take<Wide<T>>(work.chunks > 1 ? tasks * kWidth * kWidth : 0);
    const int warps = lesser<int64_t>(ceil_div(problem.rows + n, 32), 4096);
    launch(find_graded_kernel<T>, {ceil_div(batch * warps * kWarp, kThreads), kThreads}, stream,
           problem, parts, work, warps);
    launch(refine_graded_kernel<T>,
           {lesser<int64_t>(tasks, problem.blocks), kThreads, sizeof(typename Task<T>::Storage)},
           stream, problem, parts, work);
  });
}

}  // namespace fl
