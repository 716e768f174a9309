// The sign of an eigenvector (phase.cuh) that lies in global memory.
#pragma once

#include "core/collective.cuh"
#include "core/phase.cuh"

namespace fl {

// For a group of lanes and a dense vector in global memory, which is in L1 after the first pass.
// Returns the factor. A group without a vector passes n = 0. One of more than a warp is the whole
// block, and takes a number of shared memory for each warp.
template <bool kMayBeBlock = false, class T>
FL_DEVICE T fix_phase_by_group(T* vector, int n, int lanes = kWarp) {
  const int lane = threadIdx.x & (lanes - 1);
  Phase<T> mine;
#pragma unroll 8
  for (int i = lane; i < n; i += lanes) mine.see(vector[i]);
  const bool is_block = kMayBeBlock && lanes > kWarp;
  const Phase<T> phase{is_block ? block_max(mine.largest, shared_memory<Real<T>>())
                                : group_max(mine.largest, lanes)};
  int place = n - 1;
#pragma unroll 8
  for (int i = lane; i < n; i += lanes)
    place = phase.qualifies(vector[i]) ? lesser(place, i) : place;
  if (is_block) sync_block();
  place =
      is_block ? -block_max(-Real<T>(place), shared_memory<Real<T>>()) : group_min(place, lanes);
  const T factor = phase.factor(load_global(vector + place, n > 0));
  is_block ? sync_block() : sync_warp();
  if (kIsComplex<T> || real(factor) < 0) {
#pragma unroll 8
    for (int i = lane; i < n; i += lanes) vector[i] = vector[i] * factor;
  }
  if (n > 0 && lane == (place & (lanes - 1))) vector[place] = phase.peak();
  return factor;
}

}  // namespace fl
