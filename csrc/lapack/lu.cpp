// LU with its solve, inverse or determinant: getrf and getrs.
#include "lapack/lapack.h"
#include "lapack/routines.h"
#include "lu/determinant.cuh"

namespace fl {
namespace {

using namespace lapack;

template <class T>
class LapackLu {
 public:
  explicit LapackLu(const SmallLu& problem)
      : problem_(problem),
        rows_(problem.rows),
        steps_(lesser(problem.rows, problem.columns)),
        pivots_(steps_) {}

  void run(int64_t index) {
    const int columns = problem_.columns;
    const bool known = problem_.known_pivots.data;
    Matrix<T> a(problem_.a, index);
    // A transpose has the same determinant, and is quicker to copy.
    if (!problem_.factors && !problem_.solve.nrhs && !problem_.info && a.row_major())
      a = a.transposed();
    const Matrix<T> lu = problem_.factors ? dense<T>(problem_.factors, index, rows_, columns)
                         : known          ? factors_.for_result(a, rows_, columns)
                                          : factors_.matrix(rows_, columns);
    deliver(a, lu, rows_, columns);
    const bool failed = known ? !read_pivots(index) : factor(lu, index) && problem_.strict;
    if (problem_.determinants.values || problem_.determinants.signs) {
      const auto pivot = [&](int k) {
        return pivots_[k] == k + 1 ? lu.load(k, k) : -lu.load(k, k);
      };
      product_of<T>(steps_, pivot).store(problem_.determinants, index);
    }
    if (problem_.solve.nrhs) solve(lu, index, failed);
  }

 private:
  const SmallLu& problem_;
  const int rows_, steps_;
  std::vector<int> pivots_;
  Scratch<T> factors_, solution_;

  // Returns whether they are in range.
  bool read_pivots(int64_t index) {
    const Matrix<int> given(problem_.known_pivots, index);
    bool valid = true;
    for (int k = 0; k < steps_; ++k)
      valid &= unsigned(pivots_[k] = *given.address(k, 0)) - 1 < unsigned(rows_);
    return valid;
  }

  int factor(const Matrix<T>& lu, int64_t index) {
    int info;
    call<T>(kGetrf, rows_, problem_.columns, lu.data, rows_, pivots_.data(), &info);
    for (int k = (info ? info : steps_) - 1; k >= 0 && problem_.strict; --k) {
      if (!is_finite(magnitude(lu.load(k, k)))) info = k + 1;
    }
    if (problem_.info) problem_.info[index] = info;
    if (problem_.pivots)
      std::copy(pivots_.begin(), pivots_.end(), problem_.pivots + index * steps_);
    return info;
  }

  void solve(const Matrix<T>& lu, int64_t index, bool failed) {
    const LuSolve& solve = problem_.solve;
    const int n = rows_, nrhs = solve.nrhs;
    const T scale = solve.scale.data ? Matrix<T>(solve.scale, index).load(0, 0) : T(1);
    const Matrix<T> out(solve.x, index);
    if (magnitude(scale) == 0 || failed)
      return fill(out, n, nrhs, magnitude(scale) == 0 ? T(0) : not_a_number<T>());
    const Matrix<T> x = solution_.for_result(out, n, nrhs);
    if (solve.b.data) {
      copy(Matrix<T>(solve.b, index), x, n, nrhs);
    } else {
      fill(x, n, n, T(0));
      for (int i = 0; i < n; ++i) x.store(i, i, scale);
    }
    int info;
    call<T>(kGetrs, solve.adjoint ? 'C' : 'N', n, nrhs, lu.data, pitch(lu), pivots_.data(), x.data,
            pitch(x), &info);
    deliver(x, out, n, nrhs);
  }
};

}  // namespace

void by_lapack(const SmallLu& problem, Range range) {
  with_scalar(problem.dtype, [&](auto scalar) {
    LapackLu<decltype(scalar)> lu(problem);
    for (int64_t index = range.first; index < range.end; ++index) lu.run(index);
  });
}

}  // namespace fl
