// The SVD and the polar decomposition: gesdd.
#include "lapack/gesdd.h"
#include "lapack/lapack.h"
#include "lapack/signs.h"

namespace fl {
namespace {

using namespace lapack;

// Returns `info`.
template <class T, class W>
int decompose(Gesdd<W>& svd, const Matrix<T>& a, int rows, int columns) {
  copy(a, svd.input(), rows, columns);
  const int info = svd.run();
  return info || is_finite(Real<T>(svd.values()[0])) ? info : kInaccurate;
}

template <class T, class W>
struct Svd {
  const SvdProblem& problem;
  Gesdd<W> svd{problem.rows, problem.columns, !problem.u ? 'N' : problem.full ? 'A' : 'S'};

  bool run(int64_t index) {
    const int rows = problem.rows, columns = problem.columns, count = problem.count();
    const int left = problem.u ? problem.u_columns() : 0, right = left ? problem.v_columns() : 0;
    const auto values = dense<Real<T>>(problem.values, index, count, 1);
    const auto u = dense<T>(problem.u, index, rows, left);
    const auto v = dense<T>(problem.vh, index, columns, right);  // Its conjugate.
    const int info = decompose(svd, Matrix<T>(problem.a, index), rows, columns);
    if ((problem.info[index] = info)) {
      fill(values, count, 1, kNan<T>);
      fill(u, rows, left, not_a_number<T>()), fill(v, columns, right, not_a_number<T>());
      return info != kInaccurate;
    }
    copy(dense<Real<W>>(svd.values(), 0, count, 1), values, count, 1);
    copy(svd.u(), u, rows, left), copy(svd.vh().transposed(), v, columns, right);
    for (int j = 0; j < right; ++j) {
      const T factor = conj(fix_sign(v.address(0, j), columns));
      for (int i = 0; i < rows && j < count; ++i) u.store(i, j, u.load(i, j) * factor);
    }
    return true;
  }
};

template <class T, class W>
struct Polar {
  const PolarProblem& problem;
  Gesdd<W> svd{problem.rows, problem.columns, 'S'};
  Scratch<W> product{}, operands[2]{};
  Scratch<int> pivots{};

  bool run(int64_t index) {
    const int rows = problem.rows, columns = problem.columns, n = lesser(rows, columns);
    const auto u = dense<T>(problem.u, index, rows, columns);
    const auto h = dense<T>(problem.h, index, columns, columns);
    const int info = decompose(svd, Matrix<T>(problem.a, index), rows, columns);
    if ((problem.info[index] = info)) {
      fill(u, rows, columns, not_a_number<T>()), fill(h, columns, columns, not_a_number<T>());
      return info != kInaccurate;
    }
    const Matrix<W> left = svd.u(), vh = svd.vh();
    if (problem.special && is_reflection(left, n) != is_reflection(vh, n)) {
      svd.values()[n - 1] *= -1;
      for (int i = 0; i < n; ++i) left.store(i, n - 1, -left.load(i, n - 1));
    }
    multiply(left, vh, rows, u);
    const Matrix<W> weighted = Matrix<W>::column_major(svd.input().data, n);
    const Real<W>* values = svd.values();
    for (int j = 0; j < columns; ++j) {
      for (int i = 0; i < n; ++i) weighted.store(i, j, vh.load(i, j) * values[i]);
    }
    multiply(vh.adjoint(), weighted, columns, h);
    mirror_lower(h, columns);
    return true;
  }

  void multiply(const Matrix<W>& a, const Matrix<W>& b, int rows, const Matrix<T>& out) {
    const int columns = problem.columns;
    const Matrix<W> formed = product.for_result(out, rows, columns);
    gemm(a, b, rows, columns, lesser(problem.rows, columns), formed, operands);
    deliver(formed, out, rows, columns);
  }

  // Whether a real orthogonal matrix has the determinant -1.
  bool is_reflection(const Matrix<W>& q, int n) {
    const Matrix<W> lu = product.matrix(n, n);
    copy(q, lu, n, n);
    int info, flips = 0, *rows = pivots.array(n);
    call<W>(kGetrf, n, n, lu.data, n, rows, &info);
    for (int k = 0; k < n; ++k) flips += (rows[k] != k + 1) + (real(lu.load(k, k)) < 0);
    return flips % 2;
  }
};

}  // namespace

void by_lapack(const SvdProblem& problem, Range range) { with_retry<Svd>(problem, range); }

void by_lapack(const PolarProblem& problem, Range range) { with_retry<Polar>(problem, range); }

}  // namespace fl
