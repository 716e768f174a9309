// Cholesky for n ≤ 32: N = 8, 16 or 32 lanes hold a matrix, a row each, in registers.
// See LAPACK's potf2.
//
// Each finished column goes to a tile in shared memory, from which all lanes read it 16 bytes at a
// time for the rank-1 update: a quarter of the instructions that shuffles would take. The same tile
// transposes row-major input and output, so that global accesses always run along the lanes.
#include "cholesky/pivot.cuh"
#include "core/lane_square.cuh"

namespace fl {
namespace {

constexpr int kThreads = 64;

// Leaves the lane's row of L in `row`, and L in the tile. Rows beyond n compute nonsense that
// no other row reads.
template <class T, int N>
FL_DEVICE int factor(T (&row)[N], int n, int lane, Real<T> jitter, LaneSquare<T, N>& tile) {
  constexpr int kPack = Pack<T>::kSize;
  Real<T> my_pivot = 1;
#pragma unroll
  for (int j = 0; j < N; ++j) {
    // This also keeps the compiler from loading more columns ahead than the registers hold.
    if (j % 8 == 0 && j >= n) break;
    const Real<T> pivot = shuffle(real(row[j]), j, N) + jitter;
    if (lane == j) row[j] = my_pivot = pivot;
    row[j] = row[j] * pivot_scale(pivot);
    if (lane < j) row[j] = 0;
    T* column = tile.columns[j].at;
    column[lane] = row[j];
    sync_warp();
#pragma unroll
    for (int k = (j + 1) / kPack * kPack; k < N; k += kPack) {
      const Pack<T> pack = load_pack(column + k);
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        if (k + p > j) row[k + p] = subtract_product(row[k + p], row[j], conj(pack.at[p]));
      }
    }
  }
  return __ffs(group_ballot(lane < n && !is_valid_pivot(my_pivot), N));
}

template <class T, int N>
FL_KERNEL(kThreads, sizeof(T) == 4   ? 16
                    : sizeof(T) == 8 ? 8
                                     : 1)
cholesky_warp_kernel(CholeskyProblem problem) {
  const int n = problem.n, lane = thread_index() % N;
  const int64_t wanted = global_thread_index() / N, index = lesser(wanted, problem.batch - 1);
  auto& tile = shared_memory<LaneSquare<T, N>>()[thread_index() / N];
  const Matrix<T> a(problem.a, index), out(problem.factor, index);

  // A matrix that succeeded repeats its work, to the same bits, while one in its warp retries.
  T row[N];
  Real<T> jitter = 0;
  int info;
  for (int attempt = 0;; ++attempt) {
    tile.load_row(a, {n, n, 0}, row);
    info = factor(row, n, lane, jitter, tile);
    if (attempt == problem.jitter.retries || !ballot(info != 0)) break;
    if (info) jitter = next_jitter(problem.jitter, a, n, attempt, jitter);
    sync_warp();
  }

  if (wanted != index || lane >= n) return;
  if (lane == 0) report(problem, index, info, jitter);
  if (out.row_major()) tile.read_column(row);
  const Matrix<T> along_lanes = out.row_major() ? out.transposed() : out;
#pragma unroll
  for (int j = 0; j < N; ++j) along_lanes.store(lane, j, info ? not_a_number<T>() : row[j], j < n);
}

}  // namespace

void cholesky_warp(const CholeskyProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<8, 16, 32>(problem.n, [&](auto size) {
      using T = decltype(scalar);
      constexpr int N = decltype(size)::value;
      const size_t shared = kThreads / N * sizeof(LaneSquare<T, N>);
      launch(cholesky_warp_kernel<T, N>, {ceil_div(problem.batch, kThreads / N), kThreads, shared},
             stream, problem);
    });
  });
}

}  // namespace fl
