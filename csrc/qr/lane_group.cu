// QR up to 32×32: a thread or part of a warp holds the whole matrix in registers.
// See LAPACK's geqr2 and org2r.
#include "qr/in_registers.cuh"
#include "qr/qr.h"

namespace fl {
namespace {

template <class T, int N>
FL_KERNEL((LaneGroup<T, N>::kThreads), 1)
qr_lane_group_kernel(QrProblem problem) {
  using R = Real<T>;
  LaneGroup<T, N> group(problem.batch);
  const bool skipped = load_global(problem.skip + group.number, problem.skip);
  auto a =
      group.load(Matrix<T>(problem.a, group.number), skipped ? 0 : problem.rows, problem.columns);
  R largest[LaneGroup<T, N>::kHeld] = {};
  const auto of = [&](int j) -> R& { return largest[j - group.lane()]; };
  group.for_each(a, [&](int, int j, T x) { of(j) = fmax(of(j), magnitude(x)); });
  group.for_each(a, [&](int, int j, T& x) { x = x * Scaling(of(j)).down; });

  const RegisterQr<T, N> qr(a, problem.count());
  a = qr.packed;
  group.for_each(a, [&](int i, int j, T& x) {
    x = i <= j ? x * Scaling(of(j)).up : problem.taus ? x : T(0);
  });
  group.store_columns(problem.r, problem.r_rows, problem.columns, a);
  if (problem.q) group.store_columns(problem.q, problem.rows, problem.q_columns, qr.q());
  if (!problem.taus || !group.active) return;
  T* taus = static_cast<T*>(problem.taus) + group.number * problem.count() + group.lane();
#pragma unroll
  for (int c = 0; c < LaneGroup<T, N>::kHeld; ++c)
    store_global(taus + c, qr.taus[c], group.lane() + c < problem.count());
}

}  // namespace

void qr_lane_group(const QrProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    with_size<4, 8, 16, sizeof(T) == 16 ? 16 : 32>(
        greater(problem.rows, problem.columns), [&](auto size) {
          constexpr int N = decltype(size)::value;
          launch(qr_lane_group_kernel<T, N>, LaneGroup<T, N>::shape(problem.batch), stream,
                 problem);
        });
  });
}

}  // namespace fl
