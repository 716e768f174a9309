// The CPU twin of csrc/cuda/redux.cuh.
#pragma once

#include "platform.cuh"

namespace fl {

inline int warp_max(int x) {
  const Gathered<int> all(x);
  for (int lane = 0; lane < kWarp; ++lane) x = all[lane] > x ? all[lane] : x;
  return x;
}

inline int warp_min(int x) { return ~warp_max(~x); }

}  // namespace fl
