// G V with orthogonal columns, for a square G in a team's shared memory, by one-sided Jacobi.
// See LAPACK's gesvj. A lane takes one pair of each round of a round robin.
#pragma once

#include "core/team.cuh"
#include "eigh_small/rotation.cuh"

namespace fl {

template <class T, int kLanes>
struct TeamSvd {
  using R = Real<T>;
  using Lanes = Team<kLanes>;

  int n;
  typename Lanes::template Grid<T> g, v;
  typename Lanes::template Array<R> squares;  // Of the singular values, in no order.

  FL_HOST_DEVICE TeamSvd(typename Lanes::Space& space, int size)
      : n(size),
        g(space.template grid<T>(size, size)),
        v(space.template grid<T>(size, size)),
        squares(space.template array<R>(size)) {}

  // Leaves alone the columns whose squared length is up to `least`. Returns whether it converged.
  FL_DEVICE bool run(R least) const {
    Lanes::each(0, n, [&](int j) {
      for (int i = 0; i < n; ++i) v(i, j) = R(i == j);
    });
    Lanes::sync();
    const int rounds = round_up(n, 2) - 1;
    bool unsettled = true;
#pragma unroll 1
    for (int sweep = 0; unsettled && sweep < kMaxSweeps; ++sweep) {
      unsettled = false;
#pragma unroll 1
      for (int round = 0; round < rounds; ++round) {
        Lanes::each(n % 2, (n + 1) / 2, [&](int seat) {
          const int p = seat ? (round + seat) % rounds : rounds;
          unsettled |= rotate(p, (round + rounds - seat) % rounds, least);
        });
        Lanes::sync();
      }
      unsettled = Lanes::any(unsettled);
    }
    Lanes::each(0, n, [&](int j) {
      R sum = 0;
      for (int i = 0; i < n; ++i) sum += squared(g(i, j));
      squares[j] = sum;
    });
    Lanes::sync();
    return !unsettled;
  }

 private:
  // Returns whether another sweep might be needed.
  FL_DEVICE bool rotate(int p, int q, R least) const {
    R first = 0, second = 0;
    T product = 0;
    for (int i = 0; i < n; ++i) {
      first += squared(g(i, p)), second += squared(g(i, q));
      product = add_product(product, conj(g(i, p)), g(i, q));
    }
    const R rounding = kEpsilon<R> * sqrt(first) * sqrt(second), size = magnitude(product);
    if (fmin(first, second) <= least || size <= rounding / 2) return false;
    const R gap = second - first, down = Scaling(fmax(fabs(gap), size)).down;
    const auto rotation = Rotation<T>::annihilating(0, gap * down, product * down);
    for (int i = 0; i < n; ++i) {
      rotation.apply_right(g(i, p), g(i, q));
      rotation.apply_right(v(i, p), v(i, q));
    }
    return size > 4 * rounding;
  }
};

}  // namespace fl
