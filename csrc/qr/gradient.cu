// The gradient of a small QR, Q gR + B R⁻ᴴ. A group (lane_group.cuh) has one matrix.
// _ops/qr/derivatives.py has the same rules in torch ops, with their reasons. See Seeger and
// others, "Auto-differentiating linear algebra", 2017.
#include "core/lane_group.cuh"
#include "qr/qr.h"

namespace fl {
namespace {

// The columns after the last one of a set.
FL_DEVICE unsigned after(unsigned columns) {
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) columns |= columns >> step;
  return ~columns;
}

template <class T, int N>
FL_KERNEL((LaneGroup<T, N>::kThreads), 1)
qr_gradient_kernel(QrGradient problem) {
  using R = Real<T>;
  using Lanes = LaneGroup<T, N>;
  using RegisterTile = typename Lanes::RegisterTile;
  Lanes group(problem.batch);
  const int rows = problem.rows, columns = problem.columns, width = problem.q_columns;
  const int n = lesser(rows, columns);
  const Band upper = Band::lower().transposed();
  const auto load = [&](const Matrices& batch, int height, int length, Band band = {}) {
    return group.load(Matrix<T>(batch, group.number), height, batch.data ? length : 0, band);
  };

  RegisterTile x = load(problem.r_cotangent, n, columns, upper);
  unsigned read = group.columns_where([&](int c) { return group.column_size(x, c) > 0; });
  group.set_left(x);
  x = load(problem.q_cotangent, rows, width);
  R noise[Lanes::kHeld];
#pragma unroll
  for (int c = 0; c < Lanes::kHeld; ++c) noise[c] = R(problem.noise) * group.column_size(x, c);
  read |= group.columns_where([&](int c) { return group.column_size(x, c) > 0; });
  const auto factor = [&, unread = after(read)](const Matrices& batch, int height, int length,
                                                Band band = {}) {
    RegisterTile whole = load(batch, height, length, band);
    group.for_each(whole, [&](int, int j, T& entry) {
      entry = (unread >> j & 1) && !is_finite(magnitude(entry)) ? T(0) : entry;
    });
    return whole;
  };

  RegisterTile turn = group.times(group.adjoint(factor(problem.r, n, columns, upper)), columns);
  group.set_left(group.adjoint(factor(problem.q, rows, width)));
  const RegisterTile inside = group.times(x, rows);
  group.for_each(turn,
                 [&](int i, int j, T& entry) { entry = inside.at[j - group.lane()][i] - entry; });
  const RegisterTile mirror = group.adjoint(turn);
  group.for_each(turn, [&](int i, int j, T& entry) {
    const int c = j - group.lane();
    const T rotation = i < j ? T(0) : (entry - mirror.at[c][i]) * R(i == j ? 0.5 : 1);
    entry = j >= n ? T(0) : rows > n ? rotation - inside.at[c][i] : rotation;
  });
  group.set_left(group.left_adjoint());
  RegisterTile b = group.times(turn, width, load(problem.q_cotangent, rows, rows > n ? n : 0));
  x = group.times(load(problem.r_cotangent, n, columns, upper), n);

  RegisterTile square = factor(problem.r, n, n, upper);
  R pivots[Lanes::kHeld] = {};
  group.for_each(square, [&](int i, int j, T entry) {
    if (i == j) pivots[j - group.lane()] = magnitude(entry);
  });
  const unsigned turning = group.columns_where([&](int c) {
    return group.lane() + c < n && !(group.column_size(b, c) <= noise[c] && is_finite(noise[c]));
  });
  const unsigned idle = after(turning) & group.columns_where([&](int c) {
    return pivots[c] <=
           fmax(R(problem.dependence) * group.column_size(square, c), kSmallestNormal<R>);
  });
  const unsigned skipped = idle | -idle;  // From the first of them on.
  group.for_each(square, [&](int i, int j, T& entry) {
    if (skipped >> j & 1) entry = R(i == j), b.at[j - group.lane()][i] = 0;
  });
  group.set_left(square);
  group.invert_diagonal(n);
  b = group.adjoint(group.solved(group.adjoint(b)));

  bool alive = false;
  square = load(problem.r, n, columns, upper);
  group.for_each(square, [&](int i, int j, T entry) {
    alive |=
        i <= j && i < n && j < columns && real(entry) == real(entry) && imag(entry) == imag(entry);
  });
  alive = group.any(alive);
  group.for_each(
      x, [&](int i, int j, T& entry) { entry = alive ? entry + b.at[j - group.lane()][i] : T(0); });
  group.store_dense(static_cast<T*>(problem.out), rows, columns, x);
}

}  // namespace

void qr_gradient(const QrGradient& problem, Stream stream) {
  with_roomy_group(
      problem.dtype, greater(problem.rows, problem.columns), [&](auto scalar, auto size) {
        using T = decltype(scalar);
        constexpr int N = decltype(size)::value;
        launch(qr_gradient_kernel<T, N>, LaneGroup<T, N>::shape(problem.batch), stream, problem);
      });
}

}  // namespace fl
