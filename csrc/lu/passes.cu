// The passes around a large LU: permutations, unpacking, and determinants.
// See LAPACK's laswp, and LINPACK's gedi.
#include "core/square.cuh"
#include "lu/pivot.cuh"

namespace fl {
namespace {

constexpr int kThreads = Square::kThreads;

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
  const bool in_p = problem.order && j < rows;
  const bool moved = load_global(problem.order + index * rows + j, in_p) == i;
  store_global(static_cast<T*>(problem.p) + line * rows + j, T(Real<T>(moved)), in_p);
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
