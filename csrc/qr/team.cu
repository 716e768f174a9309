// QR up to 32×32: a thread or part of a warp holds the whole matrix in registers.
#include "qr/in_registers.cuh"
#include "qr/qr.h"

namespace fl {
namespace {

template <class T, int N>
FL_KERNEL((Team<T, N>::kThreads), 1)
qr_team_kernel(QrProblem problem) {
  using R = Real<T>;
  Team<T, N> team(problem.batch);
  auto a = team.load(Matrix<T>(problem.a, team.number), problem.rows, problem.columns);
  R largest[Team<T, N>::kHeld] = {};
  const auto of = [&](int j) -> R& { return largest[j - team.lane()]; };
  team.for_each(a, [&](int, int j, T x) { of(j) = fmax(of(j), magnitude(x)); });
  team.for_each(a, [&](int, int j, T& x) { x = x * Scaling(of(j)).down; });

  const HeldQr<T, N> qr(a, problem.count());
  a = qr.packed;
  team.for_each(a, [&](int i, int j, T& x) {
    x = i <= j ? x * Scaling(of(j)).up : problem.taus ? x : T(0);
  });
  team.store_columns(problem.r, problem.r_rows, problem.columns, a);
  if (problem.q) team.store_columns(problem.q, problem.rows, problem.q_columns, qr.q());
  if (!problem.taus || !team.active) return;
  T* taus = static_cast<T*>(problem.taus) + team.number * problem.count() + team.lane();
#pragma unroll
  for (int c = 0; c < Team<T, N>::kHeld; ++c)
    store_global(taus + c, qr.taus[c], team.lane() + c < problem.count());
}

}  // namespace

void qr_team(const QrProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    with_size<4, 8, 16, sizeof(T) == 16 ? 16 : 32>(
        greater(problem.rows, problem.columns), [&](auto size) {
          constexpr int N = decltype(size)::value;
          launch(qr_team_kernel<T, N>, Team<T, N>::shape(problem.batch), stream, problem);
        });
  });
}

}  // namespace fl
