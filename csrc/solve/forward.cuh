// One matrix's solve as a forward substitution: an upper triangle is read from its far corner.
#pragma once

#include "core/matrix.cuh"
#include "solve/solve.h"

namespace fl {

template <class T>
struct Forward {
  Matrix<T> lower, b, x;

  // `second` gives the solve with the adjoint that follows the first, in place.
  FL_DEVICE Forward(const SolveProblem& problem, int64_t index, bool second = false)
      : lower(second ? problem.triangle.adjoint() : problem.triangle, index),
        b(second ? problem.x : problem.b, index),
        x(problem.x, index) {
    if (problem.upper == second) return;
    lower = lower.reversed(problem.n);
    b = b.upside_down(problem.n);
    x = x.upside_down(problem.n);
  }
};

}  // namespace fl
