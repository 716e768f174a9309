// The exponential's steps around its GEMMs, and all of a batch's squarings as one launch of tile
// tasks, whose number only the device knows. See taylor.cuh for the method.
#include "core/dataflow.cuh"
#include "expm/taylor.cuh"
#include "gemm/tile_gemm.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256;
// A matrix has under 2¹¹ squarings, so the tickets of so many tiles fit an int.
constexpr int kMostTiles = 1 << 20;

// A column of the batch, in the power k + 1.
template <class T>
FL_DEVICE T* column_of(const ExpmPowers& problem, int k, int64_t column) {
  return static_cast<T*>(problem.powers) + (k * problem.batch * problem.n + column) * problem.n;
}

// A warp for each column. Finds the leading bits of two norms for each matrix.
template <class T>
FL_KERNEL(kThreads, 4)
power_norms_kernel(ExpmPowers problem, int* norms) {
  const int64_t column = global_warp_index();
  if (column >= problem.batch * problem.n) return;
#pragma unroll
  for (int k = 0; k < 2; ++k) {
    const T* entries = column_of<T>(problem, k + 1, column);
    const Real<T> sum = group_sum(
        sum_over<kWarp>(lane_index(), problem.n, [&](int i) { return abs1(entries[i]); }));
    if (lane_index() == 0) atomicMax(norms + column / problem.n * 2 + k, leading_bits(sum));
  }
}

template <class R>
FL_KERNEL(kThreads, 4)
count_squarings_kernel(ExpmPowers problem, const int* norms) {
  const int64_t index = global_thread_index();
  if (index >= problem.batch) return;
  const Squarings<R> squarings(from_leading_bits<R>(problem.largest[index]),
                               from_leading_bits<R>(norms[2 * index]),
                               from_leading_bits<R>(norms[2 * index + 1]));
  static_cast<R*>(problem.factors)[index] = squarings.factor;
  problem.counts[index] = squarings.count;
  atomicMax(problem.most, squarings.count);
}

// A warp for each column.
template <class T>
FL_KERNEL(kThreads, 4)
taylor_terms_kernel(ExpmPowers problem, ExpmTerms terms) {
  using R = Real<T>;
  constexpr int kRun = 16 / sizeof(T);  // Entries whose loads are in flight together.
  const int64_t column = global_warp_index(), index = column / problem.n;
  if (index >= problem.batch) return;
  const R factor = static_cast<const R*>(problem.factors)[index];
  const int n = problem.n, diagonal = column - index * n;
  T *const r = static_cast<T*>(terms.r) + column * n, *const first =
                                                          column_of<T>(problem, 0, column);
  T *const second = column_of<T>(problem, 1, column), *const third =
                                                          column_of<T>(problem, 2, column);
  for (int top = lane_index(); top < n; top += kRun * kWarp) {
    Cubics<T> cubics[kRun];
    T y[kRun];
#pragma unroll
    for (int k = 0, i = top; k < kRun; ++k, i += kWarp) {
      cubics[k] = {i == diagonal, load_global(first + i, i < n) * factor,
                   load_global(second + i, i < n) * squared(factor),
                   load_global(third + i, i < n) * (factor * squared(factor))};
      y[k] = load_global(r + i, i < n && !terms.s);
    }
#pragma unroll
    for (int k = 0, i = top; k < kRun; ++k, i += kWarp) {
      if (i >= n) break;
      if (terms.s) {
        r[i] = cubics[k].r(), static_cast<T*>(terms.s)[column * n + i] = cubics[k].s();
      } else {
        second[i] = cubics[k].p(), third[i] = cubics[k].q() + y[k];
      }
    }
  }
}

// Without tensor cores in single precision: each squaring would double their bias.
template <class T>
using SquareGemm = TileGemm<T, false, true, 1024, Sums::kPlain>;

// The matrices from `first` on. `ones` has two copies of each one's D, which steps use in turn.
struct SquaringTasks {
  int64_t first;
  int count;
  int* counters;
  unsigned char* ones;
};

// A matrix without squarings has one step, which only adds I.
template <class T>
FL_KERNEL(kTileThreads, kTileBlocks<T> == 4 ? 3 : kTileBlocks<T>)
square_kernel(ExpmPowers problem, Squaring squaring, SquaringTasks tasks) {
  using R = Real<T>;
  const int n = problem.n, side = ceil_div(n, kTile), tiles = side * side;
  const int steps = greater(1, *problem.most);
  while (true) {
    const int ticket = draw_ticket(tasks.counters), step = ticket / (tasks.count * tiles);
    if (step >= steps) return;
    const int member = ticket / tiles % tasks.count, tile = ticket % tiles;
    const int64_t index = tasks.first + member;
    const int count = problem.counts[index];
    if (step >= greater(1, count)) continue;
    int* done = tasks.counters + kTicketCounters + member;
    await_signals(done, step * tiles);

    const bool is_last = step + 1 >= count;
    const auto matrix = [&](void* batch) {
      return Matrix<T>::column_major(static_cast<T*>(batch) + index * n * n, n);
    };
    const Matrix<T> from = matrix(step % 2 ? squaring.spare : squaring.excess);
    const Matrix<T> to = matrix(is_last    ? squaring.out
                                : step % 2 ? squaring.excess
                                           : squaring.spare);
    const unsigned char* ones = tasks.ones + (2 * index + step % 2) * n;
    unsigned char* next_ones = tasks.ones + (2 * index + 1 - step % 2) * n;
    const int row = tile % side * kTile, column = tile / side * kTile;
    SquareGemm<T> product;
    product.accumulate(from.from(row, 0), from.from(0, column), n - row, n - column, count ? n : 0);
    product.change_each([&](int down, int across, T& x) {
      const int i = row + product.my_row() + down, j = column + product.my_column() + across;
      if (i >= n || j >= n) return;
      const int weight = step ? ones[i] + ones[j] : count ? 2 : 1;
      x = x + from.load(i, j) * R(weight);
      if (i != j) return;
      const bool takes_one = weight && (is_last || is_far_from_one(x));
      if (takes_one) x = x + T(1);
      next_ones[i] = weight && !takes_one;
    });
    product.store(to.from(row, column), n - row, n - column);
    signal(done);
  }
}

Launch by_columns(const ExpmPowers& problem) {
  return {ceil_div(problem.batch * problem.n * kWarp, kThreads), kThreads};
}

}  // namespace

void expm_count(const ExpmPowers& problem, Arena arena, Stream stream) {
  int* norms = arena.take<int>(2 * problem.batch);
  clear_async(norms, 2 * problem.batch * sizeof(int), stream);
  clear_async(problem.most, sizeof(int), stream);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(power_norms_kernel<T>, by_columns(problem), stream, problem, norms);
    launch(count_squarings_kernel<Real<T>>, {ceil_div(problem.batch, kThreads), kThreads}, stream,
           problem, norms);
  });
}

void expm_terms(const ExpmPowers& problem, ExpmTerms terms, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(taylor_terms_kernel<T>, by_columns(problem), stream, problem, terms);
  });
}

void expm_square(const ExpmPowers& problem, Squaring squaring, Arena arena, Stream stream) {
  const int side = ceil_div(problem.n, kTile), tiles = side * side;
  require(tiles <= kMostTiles, "too many tiles in one matrix");
  unsigned char* ones = arena.take<unsigned char>(2 * problem.batch * problem.n);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    for (int64_t first = 0; first < problem.batch; first += kMostTiles / tiles) {
      const int count = lesser<int64_t>(problem.batch - first, kMostTiles / tiles);
      Arena rest = arena;
      launch(square_kernel<T>,
             {lesser(count * tiles, squaring.blocks), kTileThreads, SquareGemm<T>::kSharedBytes},
             stream, problem, squaring,
             SquaringTasks{first, count, take_counters(true, count, rest, stream), ones});
    }
  });
}

}  // namespace fl
