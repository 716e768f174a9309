// Which small Hermitian matrices are graded. Householder reduction loses the digits of their small
// eigenvalues, so they go to Jacobi's method, which keeps them.
#pragma once

#include "core/scalar.cuh"

namespace fl {

// Whether an entry makes its row a large one, in a matrix whose largest is near 1. In D B D, both
// a row's diagonal entry and the square of its largest are about d².
template <class R>
FL_DEVICE auto is_large(R size, bool on_diagonal) {
  return (on_diagonal ? size : size * size) >= R(1.0 / 32);
}

// Whether the entry between two diagonal ones is beyond their rounding. Below `least`, they all
// count as that: eps in a graded matrix, and else 1.
template <class T, class R>
FL_DEVICE auto is_coupled(T entry, R p, R q, R least) {
  return squared(entry) >
         fmax(fmin(fabs(p * q), R(1)), least * least) * R(kEpsilon<R> * kEpsilon<R> / 16);
}

}  // namespace fl
