// QR: geqrf and orgqr. In single precision they can give NaN on zero rows.
#include "lapack/householder.h"
#include "lapack/lapack.h"

namespace fl {
namespace {

using namespace lapack;

template <class T, class W>
struct Qr {
  const QrProblem& problem;
  Householder<W> qr{problem.rows, problem.columns};
  Scratch<W> factors{}, basis{};

  bool run(int64_t index) {
    const int rows = problem.rows, columns = problem.columns, count = problem.count();
    const int q_columns = problem.q ? problem.q_columns : 0;
    const Matrix<T> r(problem.r_matrices(), index), q = dense<T>(problem.q, index, rows, q_columns);
    const Matrix<W> packed = factors.matrix(rows, columns);
    copy(Matrix<T>(problem.a, index), packed, rows, columns);
    qr.factor(packed);
    const bool finite = all_finite(packed.data, int64_t(rows) * columns);
    if (problem.taus) {
      copy(packed, r, rows, columns);
      copy(dense<W>(qr.taus(), 0, count, 1), dense<T>(problem.taus, index, count, 1), count, 1);
    } else {
      fill(r, problem.r_rows, columns, T(0));
      copy(packed, r, count, columns, Band::lower().transposed());
    }
    if (q_columns) {
      const Matrix<W> formed = basis.for_result(q, rows, q_columns);
      copy(packed, formed, rows, count);
      qr.form_q(formed, q_columns);
      deliver(formed, q, rows, q_columns);
    }
    return finite && all_finite(qr.taus(), count);
  }
};

}  // namespace

void by_lapack(const QrProblem& problem, Range range) { with_retry<Qr>(problem, range); }

}  // namespace fl
