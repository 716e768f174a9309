// All of a batch's squarings as one launch of tile tasks, whose number only the device knows.
// See taylor.cuh for the method.
//
// Each squaring would double the bias of single precision on tensor cores. So sm90 tiles multiply
// in double precision, and the others in plain arithmetic.
#include "core/dataflow.cuh"
#include "expm/taylor.cuh"
#include "gemm/sm90_f64.cuh"
#include "gemm/tile_gemm.cuh"

namespace fl {
namespace {

// A matrix has under 2¹¹ squarings, so the numbers of so many tiles fit an int.
constexpr int kMostTiles = 1 << 20;
constexpr int kRunTerms = 4096;

// The matrices from `first` on. `ones` has two copies of each one's D, which steps use in turn.
struct Tasks {
  ExpmPowers problem;
  void* out;
  int64_t first;
  int count;
  int* counters;
  unsigned char* ones;
};

// One tile of one step. A matrix without squarings has one step, which only adds I.
template <class T, int kRows, int kColumns>
class Task {
 public:
  int step, row, column;

  FL_HOST_DEVICE static int tiles(int n) { return ceil_div(n, kRows) * ceil_div(n, kColumns); }
  FL_DEVICE static int count(const Tasks& tasks) {
    return greater(1, *tasks.problem.most) * tasks.count * tiles(tasks.problem.n);
  }

  FL_DEVICE Task(const Tasks& tasks, int number) : tasks_(tasks), n_(tasks.problem.n) {
    const Position tile =
        banded_position(number % tiles(n_), ceil_div(n_, kRows), ceil_div(n_, kColumns));
    row = tile.row * kRows, column = tile.column * kColumns;
    step = number / tiles(n_) / tasks.count, member_ = number / tiles(n_) % tasks.count;
    squarings_ = tasks.problem.counts[index()];
  }

  FL_DEVICE bool is_needed() const { return step < greater(1, squarings_); }
  FL_DEVICE int size_k() const { return squarings_ ? n_ : 0; }
  FL_DEVICE int* done() const { return tasks_.counters + kTicketCounters + member_; }
  FL_DEVICE Matrix<T> from() const { return matrix(tasks_.problem.powers, step % 2); }

  // Stores E² + D E + E D, given the sums of E².
  template <class Sums>
  FL_DEVICE void finish(Sums& sums) const {
    const int top = row + sums.my_row(), left = column + sums.my_column();
    const bool is_last = step + 1 >= squarings_;
    const unsigned char* ones = tasks_.ones + (2 * index() + step % 2) * n_;
    unsigned char* next_ones = tasks_.ones + (2 * index() + 1 - step % 2) * n_;
    const auto one = [&](int i) { return step ? ones[lesser(i, n_ - 1)] : 1; };
    const auto inside = [&](int i, int j) { return top + i < n_ && left + j < n_; };
    const Matrix<T> excess = from().from(top, left);
    sums.change_each([&](int i, int j, auto& x) {
      using Sum = std::decay_t<decltype(x)>;
      const Real<Sum> weight = squarings_ ? one(top + i) + one(left + j) : 1;
      x = x + converted<Sum>(excess.load(i, j, inside(i, j))) * weight;
    });
    if (row < column + kColumns && column < row + kRows) {
      sums.change_each([&](int i, int j, auto& x) {
        if (top + i != left + j || !inside(i, j)) return;
        const bool has_one = one(top + i), takes_one = has_one && (is_last || is_far_from_one(x));
        if (takes_one) x = x + std::decay_t<decltype(x)>(1);
        next_ones[top + i] = has_one && !takes_one;
      });
    }
    const Matrix<T> to =
        (is_last ? matrix(tasks_.out, 0) : matrix(tasks_.problem.powers, 1 - step % 2))
            .from(top, left);
    sums.change_each([&](int i, int j, auto x) { to.store(i, j, converted<T>(x), inside(i, j)); });
  }

 private:
  const Tasks& tasks_;
  const int n_;
  int member_, squarings_;

  FL_DEVICE int64_t index() const { return tasks_.first + member_; }
  FL_DEVICE Matrix<T> matrix(void* batches, int batch) const {
    return Matrix<T>::column_major(
        static_cast<T*>(batches) + (batch * tasks_.problem.batch + index()) * n_ * n_, n_);
  }
};

template <class T>
using PlainTile = TileGemm<T, false, true, 1024, Sums::kPlain>;

template <class T>
FL_KERNEL(kTileThreads, kTileBlocks<T> == 4 ? 3 : kTileBlocks<T>)
square_kernel(Tasks tasks) {
  using Own = Task<T, kTile, kTile>;
  const int n = tasks.problem.n, count = Own::count(tasks);
  for (int ticket; (ticket = draw_ticket(tasks.counters)) < count;) {
    const Own task(tasks, ticket);
    if (!task.is_needed()) continue;
    await_signals(task.done(), task.step * Own::tiles(n));
    PlainTile<T> sums;
    sums.accumulate(task.from().from(task.row, 0), task.from().from(0, task.column), n - task.row,
                    n - task.column, task.size_k());
    task.finish(sums);
    signal(task.done());
  }
}

template <class T, int kAcross>
using SquareRing = sm90_f64::DeepRing<T, false, true, kAcross>;

// The fetcher runs ahead, so blocks take the tasks in turn and not by tickets. All must be
// resident.
template <class T, int kAcross>
FL_KERNEL(kSm90Threads, 1)
square_sm90_kernel(Tasks tasks) {
  using Own = Task<T, kSm90Side, kAcross * kTile>;
  const int n = tasks.problem.n;
  const auto each_task = [&](auto body) {
    const int count = Own::count(tasks);
    unsigned slab = 0;
#pragma unroll 1
    for (unsigned number = blockIdx.x; number < unsigned(count); number += gridDim.x) {
      if (const Own task(tasks, number); task.is_needed()) body(task, slab);
    }
  };
  const auto fetch = [&](auto& ring) {
    each_task([&](const Own& task, unsigned& slab) {
      Progress(task.done()).await(task.step * Own::tiles(n) * 2 * kTileThreads / kWarp);
      ring.fetch(
          {task.from().from(task.row, 0), n - task.row, task.size_k(), {}},
          {task.from().from(0, task.column).transposed(), n - task.column, task.size_k(), {}},
          slab);
    });
    await_all_copies();
  };
  const auto multiply = [&](auto& ring) {
    each_task([&](const Own& task, unsigned& slab) {
      sm90_f64::WarpSums<T, kAcross, true> sums;
      sums.accumulate(ring, slab, task.size_k(), kRunTerms, false, false);
      task.finish(sums);
      sync_warp();
      if (lane_index() == 0) add_release(task.done(), 1);
    });
  };
  sm90_f64::specialize<SquareRing<T, kAcross>>(fetch, multiply);
}

}  // namespace

void expm_square(const ExpmPowers& problem, Squaring squaring, Arena arena, Stream stream) {
  unsigned char* ones = arena.take<unsigned char>(2 * problem.batch * problem.n);
  const auto run = [&](void (*kernel)(Tasks), int tiles, Launch shape) {
    require(tiles <= kMostTiles, "too many tiles in one matrix");
    for (int64_t first = 0; first < problem.batch; first += kMostTiles / tiles) {
      const int count = lesser<int64_t>(problem.batch - first, kMostTiles / tiles);
      Arena rest = arena;
      shape.blocks = lesser(count * tiles, squaring.blocks);
      launch(kernel, shape, stream,
             Tasks{problem, squaring.out, first, count, take_counters(true, count, rest, stream),
                   ones});
    }
  };
  const auto run_sm90 = [&](auto scalar, auto across) {
    using T = decltype(scalar);
    constexpr int kAcross = decltype(across)::value;
    run(square_sm90_kernel<T, kAcross>, Task<T, kSm90Side, kAcross * kTile>::tiles(problem.n),
        {0, kSm90Threads, sizeof(SquareRing<T, kAcross>), true});
  };
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    if (!squaring.sm90_columns) {
      return run(square_kernel<T>, Task<T, kTile, kTile>::tiles(problem.n),
                 {0, kTileThreads, PlainTile<T>::kSharedBytes});
    }
    if (squaring.sm90_columns == kTile) return run_sm90(scalar, std::integral_constant<int, 1>());
    constexpr bool kHasWide = std::is_same_v<T, double>;
    require(kHasWide, "only float64 has wide tiles");
    if constexpr (kHasWide) run_sm90(scalar, std::integral_constant<int, 2>());
  });
}

}  // namespace fl
