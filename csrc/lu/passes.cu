// The passes around a large LU: copies between layouts, permutations, unpacking, and determinants.
// See LAPACK's lacpy and laswp, and LINPACK's gedi.
#include "lu/pivot.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256, kEach = kWarp * kWarp / kThreads;

// A block's 32×32 entries, of which the lanes run along a matrix's memory.
struct Square {
  int64_t index;
  int row, column;

  static int64_t count(int rows, int columns) {
    return int64_t(ceil_div(rows, kWarp)) * ceil_div(columns, kWarp);
  }

  FL_DEVICE Square(int rows, int columns) {
    const unsigned down = ceil_div(rows, kWarp), across = ceil_div(columns, kWarp);
    index = blockIdx.x / across / down;
    row = blockIdx.x / across % down * kWarp;
    column = blockIdx.x % across * kWarp;
  }

  // Calls visit(k, i, j) for the thread's entry k, in the square's own coordinates.
  template <class Visit>
  FL_DEVICE static void along(bool row_major, Visit visit) {
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      const int slow = warp_index() + k * (kThreads / kWarp);
      visit(k, row_major ? slow : lane_index(), row_major ? lane_index() : slow);
    }
  }

  // Calls store(i, j, load(i, j)), each in the order that suits it.
  template <class T, class Load, class Store>
  FL_DEVICE void move(bool from_rows, bool to_rows, Load load, Store store) const {
    T x[kEach];
    along(from_rows, [&](int k, int i, int j) { x[k] = load(row + i, column + j); });
    if (from_rows != to_rows) {
      const auto tile = shared_memory<T[kWarp + 1]>();
      along(from_rows, [&](int k, int i, int j) { tile[i][j] = x[k]; });
      sync_block();
      along(to_rows, [&](int k, int i, int j) { x[k] = tile[i][j]; });
    }
    along(to_rows, [&](int k, int i, int j) { store(row + i, column + j, x[k]); });
  }
};

template <class T>
Launch over_squares(int64_t batch, int rows, int columns) {
  return {batch * Square::count(rows, columns), kThreads, kWarp * (kWarp + 1) * sizeof(T)};
}

template <class T>
FL_KERNEL(kThreads, 1)
copy_tiles_kernel(TiledCopy problem) {
  const Square square(problem.rows, problem.target_columns);
  const Matrix<T> source(problem.source, square.index), target(problem.target, square.index);
  square.move<T>(
      source.row_major(), target.row_major(),
      [&](int i, int j) { return source.load(i, j, i < problem.rows && j < problem.columns); },
      [&](int i, int j, T x) {
        target.store(i, j, x, i < problem.rows && j < problem.target_columns);
      });
}

// Each thread follows its row back through all swaps, which is quicker than making them in turn.
// So many warps share a matrix.
FL_KERNEL(kThreads, 1)
row_order_kernel(RowOrder problem, int warps) {
  const int64_t index = global_warp_index() / warps;
  if (index >= problem.batch) return;
  const Matrix<int> pivots(problem.pivots, index);
  const int own = global_warp_index() % warps * kWarp + lane_index();
  const auto swapped_with = [&](int k) {
    return k < problem.count && k >= 0 ? unsigned(*pivots.address(k, 0)) - 1 : unsigned(k);
  };
  int row = own, first = (problem.count - 1) / kWarp * kWarp;
  bool invalid = false;
  for (unsigned next = swapped_with(first + lane_index()); first >= 0; first -= kWarp) {
    const unsigned mine = next;
    next = swapped_with(first - kWarp + lane_index());
    invalid |= first + lane_index() < problem.count && mine >= unsigned(problem.rows);
#pragma unroll
    for (int k = kWarp - 1; k >= 0; --k) {
      const int other = shuffle(mine, k);
      row = row == first + k ? other : row == other ? first + k : row;
    }
  }
  store_global(problem.order + index * problem.rows + own, ballot(invalid) ? -1 : row,
               own < problem.rows);
}

template <class T>
FL_KERNEL(kThreads, 1)
permute_rows_kernel(Permutation problem, LuSolve solve) {
  const int n = problem.n;
  const Square square(n, solve.nrhs);
  const int* order = problem.order + square.index * n;
  const bool failed = order[0] < 0 || load_global(problem.info + square.index, problem.info);
  const RightHandSides<T> b(solve, square.index, failed);
  const Matrix<T> out(solve.x, square.index);
  const auto inside = [&](int i, int j) { return i < n && j < solve.nrhs; };
  const auto moved = [&](int i, bool moves) { return moves && !failed && i < n ? order[i] : i; };
  square.move<T>(
      b.b.row_major(), out.row_major(),
      [&](int i, int j) { return b.b.load(moved(i, !solve.adjoint), j, inside(i, j)); },
      [&](int i, int j, T x) {
        if (solve.scale.data) x = x * b.scale;
        out.store(moved(i, solve.adjoint), j, b.finished(x), inside(i, j));
      });
}

// A thread for each row and each column of the wider of P and U.
template <class T>
FL_KERNEL(kThreads, 1)
unpack_lu_kernel(Unpacking problem) {
  const int rows = problem.rows, columns = problem.columns, count = lesser(rows, columns);
  const int64_t line = global_thread_index() / greater(rows, columns), index = line / rows;
  const int i = line - index * rows, j = global_thread_index() - line * greater(rows, columns);
  if (index >= problem.batch) return;
  const T x = Matrix<T>(problem.factors, index).load(i, j, j < columns);
  const bool moved = load_global(problem.order + index * rows + j, j < rows) == i;
  store_global(static_cast<T*>(problem.p) + line * rows + j, T(Real<T>(moved)), j < rows);
  store_global(static_cast<T*>(problem.l) + line * count + j, j < i ? x : T(Real<T>(i == j)),
               j < count);
  store_global(static_cast<T*>(problem.u) + (index * count + i) * columns + j, j < i ? T(0) : x,
               i < count && j < columns);
}

// A warp for each matrix.
template <class T>
FL_KERNEL(kThreads, 1)
lu_determinants_kernel(LuFactors problem, Determinants out) {
  const int64_t index = global_warp_index();
  if (index >= problem.batch) return;
  const Matrix<T> a(problem.a, index);
  Determinant<T> product;
#pragma unroll 4
  for (int k = lane_index(); k < problem.n; k += kWarp) {
    const bool swapped = problem.pivots[index * problem.n + k] != k + 1;
    product = (product * product.of(*a.address(k, k), swapped)).normalized();
  }
  product = group_product(product, kWarp);
  if (lane_index() == 0) product.store(out, index);
}

}  // namespace

void copy_tiles(const TiledCopy& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(copy_tiles_kernel<T>,
           over_squares<T>(problem.batch, problem.rows, problem.target_columns), stream, problem);
  });
}

void row_order(const RowOrder& problem, Stream stream) {
  const int warps = ceil_div(problem.rows, kWarp);
  launch(row_order_kernel, {ceil_div(problem.batch * warps * kWarp, kThreads), kThreads}, stream,
         problem, warps);
}

void unpack_lu(const Unpacking& problem, Stream stream) {
  const int64_t threads = problem.batch * problem.rows * greater(problem.rows, problem.columns);
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(unpack_lu_kernel<decltype(scalar)>, {ceil_div(threads, kThreads), kThreads}, stream,
           problem);
  });
}

void permute_rows(const Permutation& problem, const LuSolve& solve, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(permute_rows_kernel<T>, over_squares<T>(problem.batch, problem.n, solve.nrhs), stream,
           problem, solve);
  });
}

void lu_determinants(const LuFactors& problem, const Determinants& out, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(lu_determinants_kernel<decltype(scalar)>,
           {ceil_div(problem.batch * kWarp, kThreads), kThreads}, stream, problem, out);
  });
}

}  // namespace fl
