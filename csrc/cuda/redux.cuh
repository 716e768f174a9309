// Reductions of integers over a whole warp, in one instruction.
#pragma once

#include "platform.cuh"

namespace fl {

FL_DEVICE int warp_max(int x) { return __reduce_max_sync(kAllLanes, x); }
FL_DEVICE int warp_min(int x) { return __reduce_min_sync(kAllLanes, x); }

}  // namespace fl
