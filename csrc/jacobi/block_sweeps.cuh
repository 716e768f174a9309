// Block Jacobi sweeps over a stack of X above V, for those matrices of a batch that are listed.
// See Demmel and Veselić, "Jacobi's method is more accurate than QR", 1992.
//
// A step pairs all blocks of 16 columns. For each pair it forms a Gram matrix, runs two-sided
// Jacobi on that, and applies the rotations to X and V, in double on tensor cores. The Gram matrix
// is Xᴴ X for the SVD of X Vᴴ, and Vᴴ X for its eigenproblem. All of it is one launch of tasks
// (dataflow.cuh), which ends at once if the list is empty.
#pragma once

#include "core/dataflow.cuh"
#include "core/matrix.cuh"
#include "eigh_small/rotation.cuh"

namespace fl::jacobi {

constexpr int kThreads = 256, kHalf = 16, kWidth = 2 * kHalf;

enum class Sides { kOne, kTwo };

// Columns under this squared length, beside entries near 1, are not worth rotating.
template <class T>
constexpr double kLeastSquare =
    double(kEpsilon<T>) * kEpsilon<T> * kEpsilon<T> * kEpsilon<T> / (1 << 20);

struct State {
  int listed, finished_tasks;
  int afresh;          // Whether it starts from V = I.
  int rotated_sweeps;  // One more than the last sweep that rotated anything.
};

struct Work {
  int rows, columns, height;  // Of X, and of the stack.
  int pairs, chunks;          // A pair's rows are shared among so many tasks.
  int* counters;              // The tickets, the number of listed matrices and of finished tasks.
  int64_t counter_count;      // They must start at zero, with the states and the stamps.
  State* states;
  int* stamps;  // For each block of columns: one more than the last step that changed it.
  int* list;
  double* diagonals;     // Of the whole Gram matrix.
  void *stacks, *grams;  // Column by column; and each task's part of a Gram matrix.

  Work() = default;
  Work(int64_t batch, int rows, int columns, bool with_v, int chunks, Arena& arena)
      : rows(rows),
        columns(columns),
        height(rows + with_v * columns),
        pairs(ceil_div(columns, kWidth)),
        chunks(chunks),
        counter_count(kTicketCounters + 2 + batch * (sizeof(State) / sizeof(int) + 2 * pairs)) {
    counters = arena.take<int>(counter_count);
    states = reinterpret_cast<State*>(counters + kTicketCounters + 2);
    stamps = reinterpret_cast<int*>(states + batch);
    list = arena.take<int>(batch);
  }

  // What only the sweeps use.
  template <class T>
  void take_stacks(int64_t batch, Arena& arena) {
    diagonals = arena.take<double>(batch * columns);
    stacks = arena.take<T>(batch * height * columns);
    grams = arena.take<Wide<T>>(chunks > 1 ? batch * pairs * chunks * kWidth * kWidth : 0);
  }

  FL_DEVICE int* listed() const { return counters + kTicketCounters; }
  FL_DEVICE int* done() const { return listed() + 1; }
  FL_DEVICE void enlist(int64_t index) const {
    if (atomicAdd(&states[index].listed, 1) == 0) list[atomicAdd(listed(), 1)] = index;
  }
};

// The players of pair k in a round of a tournament of `count`, the lower first.
FL_DEVICE Position round_robin(int count, int round, int k) {
  const int ring = count - 1, a = (round + k) % ring, b = k ? (round + ring - k) % ring : ring;
  return {lesser(a, b), greater(a, b)};
}

// platform.cuh's mma in double precision, for any scalar type.
template <class T>
FL_DEVICE void add_wide_product(Wide<T> (&c)[4], const T (&a)[4], const Wide<T> (&b)[2]) {
  double sums[2][4], left[2][4];
#pragma unroll
  for (int e = 0; e < 4; ++e) {
    sums[0][e] = real(c[e]), sums[1][e] = imag(c[e]);
    left[0][e] = real(a[e]), left[1][e] = imag(a[e]);
  }
  mma(sums[0], left[0], {real(b[0]), real(b[1])});
  if constexpr (kIsComplex<T>) {
    mma(sums[0], left[1], {-imag(b[0]), -imag(b[1])});
    mma(sums[1], left[0], {imag(b[0]), imag(b[1])});
    mma(sums[1], left[1], {real(b[0]), real(b[1])});
  }
#pragma unroll
  for (int e = 0; e < 4; ++e) c[e] = from_parts<Wide<T>>(sums[0][e], sums[1][e]);
}

template <class T, Sides kSides>
class Task {
  using W = Wide<T>;

 public:
  static constexpr bool kTwoSided = kSides == Sides::kTwo;

  struct Storage {
    int ticket;
    W gram[kWidth][kWidth + 1], product[kWidth][kWidth + 1];  // [row][column]
    double floors[kWidth];
    Rotation<W> rotations[kHalf];
    int ranks[kWidth];
  };

  const int64_t index;
  const int pair, chunk;

  FL_DEVICE Task(const Work& work, int64_t index, int number)
      : index(index), pair(number / work.chunks), chunk(number % work.chunks), work_(work) {
    choose(0);
  }

  FL_DEVICE static Storage& shared() { return *shared_memory<Storage>(); }
  // The matrix's column that is the pair's column c.
  FL_DEVICE int column(int c) const {
    return (c < kHalf ? blocks_.row : blocks_.column) * kHalf + c % kHalf;
  }
  FL_DEVICE Matrix<T> stack() const {
    const T* first = static_cast<T*>(work_.stacks) + index * work_.height * work_.columns;
    return Matrix<T>::column_major(first, work_.height);
  }
  FL_DEVICE const double* diagonal() const { return work_.diagonals + index * work_.columns; }

  // Calls visit(row, c, column(c)) for the task's part of the stack, with a warp for each column.
  template <class Visit>
  FL_DEVICE void for_own_entries(Visit visit) const {
    for (int c = warp_index(); c < kWidth; c += kThreads / kWarp) {
      const int end = column(c) < work_.columns ? cut(work_.height, chunk + 1) : 0;
#pragma unroll 4
      for (int i = cut(work_.height, chunk) + lane_index(); i < end; i += kWarp)
        visit(i, c, column(c));
    }
  }

  // A pair is passed over if neither block has changed since they last met.
  template <class Floors>
  FL_DEVICE void step(int step, bool forms, bool rotates, Floors set_floors) {
    const int rounds = 2 * work_.pairs - 1;
    choose(step % rounds);
    int* stamps = work_.stamps + index * 2 * work_.pairs;
    if (step >= rounds && greater(stamps[blocks_.row], stamps[blocks_.column]) <= step - rounds)
      return;
    if (forms) form_gram();
    if (work_.chunks > 1) exchange_gram(forms);
    if (!rotates) return;
    set_floors(*this);
    sync_block();
    if constexpr (kTwoSided) symmetrize();
    if (const int c = thread_index(); c < kWidth && chunk == 0 && column(c) < work_.columns) {
      work_.diagonals[index * work_.columns + column(c)] = real(shared().gram[c][c]);
    }
    if (!diagonalize()) return;
    sort();
    if (!kIsSingle<T>) orthogonalize();
    apply();
    if (thread_index() == 0 && chunk == 0) {
      stamps[blocks_.row] = stamps[blocks_.column] = step + 1;
      atomicMax(&work_.states[index].rotated_sweeps, step / rounds + 1);
    }
  }

 private:
  const Work& work_;
  Position blocks_{};

  FL_DEVICE void choose(int round) { blocks_ = round_robin(2 * work_.pairs, round, pair); }
  FL_DEVICE int cut(int rows, int part) const { return int64_t(rows) * part / work_.chunks; }

  // A thread has four entries, 16 apart.
  template <class Visit>
  FL_DEVICE static void for_own_gram(Visit visit) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      visit(k, thread_index() / kHalf + k / 2 * kHalf, thread_index() % kHalf + k % 2 * kHalf);
    }
  }

  // Half of the warps have each 16 rows of it, and share out the stack's rows. A lane reads a run
  // of those.
  FL_DEVICE void form_gram() const {
    constexpr int kSteps = kIsComplex<T> ? 1 : 2, kSharers = kThreads / kWarp / 2;
    const int g = lane_index() / 4, t = lane_index() % 4, top = warp_index() / kSharers * kHalf;
    const int end = cut(work_.rows, chunk + 1), sharer = warp_index() % kSharers;
    W sums[4][4] = {};
#pragma unroll 1
    for (int first = cut(work_.rows, chunk) + sharer * 8 * kSteps; first < end;
         first += kSharers * 8 * kSteps) {
      T left[2][2 * kSteps], right[4][2 * kSteps];
#pragma unroll
      for (int e = 0; e < 8 * kSteps; ++e) {
        const int k = e / 4, n = e % 4, i = first + t * 2 * kSteps + k;
        const auto read = [&](int below, int c) {
          return stack().load(below + i, column(c), i < end && column(c) < work_.columns);
        };
        right[n][k] = read(0, 8 * n + g);
        if (n < 2) left[n][k] = conj(read(kTwoSided * work_.rows, top + 8 * n + g));
      }
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        W part[4] = {};
#pragma unroll
        for (int k = 0; k < 2 * kSteps; k += 2) {
          add_wide_product<T>(part, {left[0][k], left[1][k], left[0][k + 1], left[1][k + 1]},
                              {converted<W>(right[n][k]), converted<W>(right[n][k + 1])});
        }
#pragma unroll
        for (int e = 0; e < 4; ++e) sums[n][e] = sums[n][e] + part[e];
      }
    }
#pragma unroll 1
    for (int turn = 0; turn < kSharers; ++turn) {
#pragma unroll
      for (int e = 0; e < 16 && turn == sharer; ++e) {
        W& entry = shared().gram[top + g + e / 2 % 2 * 8][e / 4 * 8 + 2 * t + e % 2];
        entry = turn ? entry + sums[e / 4][e % 4] : sums[e / 4][e % 4];
      }
      sync_block();
    }
  }

  FL_DEVICE void exchange_gram(bool sends) const {
    constexpr int kSize = kWidth * kWidth;
    W* parts = static_cast<W*>(work_.grams) + (index * work_.pairs + pair) * work_.chunks * kSize;
    for_own_gram([&](int, int a, int b) {
      const auto part = [&](int chunk) -> W& { return parts[chunk * kSize + a * kWidth + b]; };
      if (sends) return void(part(chunk) = shared().gram[a][b]);
      W sum = 0;
#pragma unroll 8
      for (int chunk = 0; chunk < work_.chunks; ++chunk) sum = sum + part(chunk);
      shared().gram[a][b] = sum;
    });
  }

  FL_DEVICE static void symmetrize() {
    auto& gram = shared().gram;
    for_own_gram([&](int, int a, int b) {
      if (a < b) gram[b][a] = conj(gram[a][b] = (gram[a][b] + conj(gram[b][a])) * 0.5);
    });
    sync_block();
  }

  FL_DEVICE static double size_of_column(int c) {
    const double entry = real(shared().gram[c][c]);
    return kTwoSided ? fmax(fabs(entry), shared().floors[c]) : entry;
  }

  FL_DEVICE bool is_coupled(int a, int b) const {
    const double p = size_of_column(a), q = size_of_column(b);
    const double cosine = (2 + sqrt(float(work_.rows)) / 2) * kEpsilon<T>;
    return fmin(p, q) > kLeastSquare<T> && squared(shared().gram[a][b]) > cosine * cosine * p * q;
  }

  // Leaves the product of the rotations in `product`. Returns whether there was any.
  FL_DEVICE bool diagonalize() const {
    Storage& s = shared();
    for_own_gram([&](int, int a, int b) { s.product[a][b] = double(a == b); });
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
        right.apply_right(s.product[a][c], s.product[a][d]);
        right.apply_right(s.product[b][c], s.product[b][d]);
        sync_block();
      }
    }
    return true;
  }

  // Long columns move to the front, which saves graded rows a quarter of the sweeps. See de Rijk,
  // "A one-sided Jacobi algorithm for computing the singular value decomposition", 1989.
  FL_DEVICE void sort() const {
    Storage& s = shared();
    const int c = thread_index();
    if (!kTwoSided && c < kWidth) s.floors[c] = -magnitude(real(s.gram[c][c]));
    sync_warp();
    if (c < kWidth) s.ranks[kTwoSided ? c : rank_of(s.floors, kWidth, c)] = c;
    sync_block();
  }

  // A Newton–Schulz step on the product. Its 31 rounds would otherwise leave most of V's error.
  FL_DEVICE static void orthogonalize() {
    Storage& s = shared();
    for_own_gram([&](int, int a, int b) {
      W excess = -double(a == b);
#pragma unroll 4
      for (int i = 0; i < kWidth; ++i)
        excess = add_product(excess, conj(s.product[i][a]), s.product[i][b]);
      s.gram[a][b] = excess;
    });
    sync_block();
    W changes[4] = {};
    for_own_gram([&](int k, int a, int b) {
#pragma unroll 4
      for (int i = 0; i < kWidth; ++i)
        changes[k] = add_product(changes[k], s.product[a][i], s.gram[i][b]);
    });
    sync_block();
    for_own_gram(
        [&](int k, int a, int b) { s.product[a][b] = s.product[a][b] - changes[k] * 0.5; });
    sync_block();
  }

  // A warp for each 16 rows. The inner index is shuffled against bank conflicts.
  FL_DEVICE void apply() const {
    const int g = lane_index() / 4, t = lane_index() % 4, end = cut(work_.height, chunk + 1);
    const auto inner = [&](int step) { return step / 2 * kHalf + 4 * t + step % 2 * 2; };
#pragma unroll 1
    for (int top = cut(work_.height, chunk) + warp_index() * 16; top < end;
         top += kThreads / kWarp * 16) {
      const Matrix<T> rows = stack().from(top + g, 0);
      const auto holds = [&](int i, int j) { return top + g + i < end && j < work_.columns; };
      T x[4][4];
#pragma unroll
      for (int e = 0; e < 16; ++e) {
        const int i = e % 2 * 8, j = column(inner(e / 4) + e / 2 % 2);
        x[e / 4][e % 4] = rows.load(i, j, holds(i, j));
      }
#pragma unroll 2
      for (int first = 0; first < kWidth; first += 8) {
        const int source = shared().ranks[first + g];
        W sums[4] = {};
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          const auto& product = shared().product;
          add_wide_product<T>(sums, x[step],
                              {product[inner(step)][source], product[inner(step) + 1][source]});
        }
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          const int i = e / 2 * 8, j = column(first + 2 * t + e % 2);
          rows.store(i, j, converted<T>(sums[e]), holds(i, j));
        }
      }
    }
  }
};

// A matrix's phases: load(task), then the steps of each sweep, and store(task, converged) in place
// of the first step after a sweep without rotations. A step is two phases if chunks share its Gram
// matrix. With two sides, set_floors(task) says below what a diagonal entry is rounding.
template <class T, Sides kSides, class Load, class Floors, class Store>
FL_DEVICE void run_sweeps(const Work& work, int most_sweeps, Load load, Floors set_floors,
                          Store store) {
  const int listed = *work.listed(), each = work.pairs * work.chunks;
  if (!listed) return;
  const int parts = work.chunks > 1 ? 2 : 1, phases = (2 * work.pairs - 1) * parts;
  while (!sync_block_any(thread_index() == 0 && load_relaxed(work.done()) == listed * each)) {
    const unsigned ticket = draw_ticket(work.counters);
    const int phase = ticket / each / listed, index = work.list[ticket / each % listed];
    const int sweep = (phase - 1) / phases, within = (phase - 1) % phases;
    State& state = work.states[index];
    await_signals(&state.finished_tasks, phase * each);
    Task<T, kSides> task(work, index, ticket % each);
    const int rotated = load_relaxed(&state.rotated_sweeps);
    if (phase == 0) {
      load(task);
    } else if (sweep <= rotated && sweep < most_sweeps) {
      task.step((phase - 1) / parts, within % parts == 0, within % parts == parts - 1, set_floors);
    } else if (within == 0 && sweep == lesser(rotated + 1, most_sweeps)) {
      store(task, rotated < most_sweeps);
      signal(work.done());
    }
    signal(&state.finished_tasks);
  }
}

}  // namespace fl::jacobi
