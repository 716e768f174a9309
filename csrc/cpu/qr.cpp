// QR with a matrix in each lane.
// See LAPACK's geqr2 and org2r.
#include "cpu/group.h"
#include "cpu/householder.h"

namespace fl {
namespace {

template <class T>
void factor_group(const QrProblem& problem, Group<T> group, Across<T>* a) {
  using V = Across<T>;
  const int rows = problem.rows, columns = problem.columns;
  Real<V> ups[kLargestInLanes];
  group.load(problem.a, rows, columns, a);
  for (int j = 0; j < columns; ++j) ups[j] = normalize(a + j * rows, rows).up;

  const LanesQr<V> qr(a, rows, columns);
  V* const out = a + rows * columns;
  for (int j = 0; j < columns; ++j) {
    for (int i = 0; i < problem.r_rows; ++i) {
      const V x = a[j * rows + i];
      out[j * problem.r_rows + i] = i <= j ? x * ups[j] : problem.taus ? x : V(0);
    }
  }
  group.store(out, problem.r_rows * columns, problem.r);
  if (problem.taus) group.store(qr.taus, problem.count(), problem.taus);
  if (!problem.q) return;
  qr.form_q(out, problem.q_columns);
  group.store(out, rows * problem.q_columns, problem.q);
}

}  // namespace

template <>
void qr_range<FL_VECTOR_BYTES>(const QrProblem& problem, Range range) {
  in_groups(problem.dtype, range,
            [&](auto group, auto* scratch) { factor_group(problem, group, scratch); });
}

}  // namespace fl
