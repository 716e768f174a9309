// How a panel of LU notes its pivots and its failure.
#pragma once

#include "core/scalar.cuh"
#include "lu/lu.h"

namespace fl {

FL_DEVICE void record_pivot(const LuPanel& problem, int64_t index, int step, int row) {
  problem.pivots[index * lesser(problem.rows, problem.columns) + problem.first + step] =
      problem.first + row + 1;
}

// By one thread, with the panel's first bad step counted from 1, or 0.
FL_DEVICE void record_info(const LuPanel& problem, int64_t index, int bad) {
  if (problem.first == 0 || (bad && !problem.info[index]))
    problem.info[index] = bad ? problem.first + bad : 0;
}

}  // namespace fl
