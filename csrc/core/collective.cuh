// Reductions and stores that a group of lanes, a warp or a block performs together. Every sum has
// a fixed order, which keeps results repeatable.
#pragma once

#include "core/scalar.cuh"

namespace fl {

FL_DEVICE int thread_index() { return threadIdx.x; }
FL_DEVICE int block_threads() { return blockDim.x; }
FL_DEVICE int lane_index() { return threadIdx.x % kWarp; }
FL_DEVICE int warp_index() { return threadIdx.x / kWarp; }
FL_DEVICE int64_t global_thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
FL_DEVICE int64_t global_warp_index() { return global_thread_index() / kWarp; }

template <class R>
FL_DEVICE Complex<R> shuffle(Complex<R> x, int lane, int width = kWarp) {
  return {shuffle(x.re, lane, width), shuffle(x.im, lane, width)};
}

template <class R>
FL_DEVICE Complex<R> shuffle_xor(Complex<R> x, int mask) {
  return {shuffle_xor(x.re, mask), shuffle_xor(x.im, mask)};
}

// A group is an aligned run of `width` lanes, a power of two. Each lane gets its group's result.
template <class T>
FL_DEVICE T group_sum(T x, int width = kWarp) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) {
    if (step < width) x = x + shuffle_xor(x, step);
  }
  return x;
}

template <class R>
FL_DEVICE R group_product(R x, int width) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) {
    if (step < width) x *= shuffle_xor(x, step);
  }
  return x;
}

template <class R>
FL_DEVICE R group_max(R x, int width = kWarp) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) {
    if (step < width) x = fmax(x, shuffle_xor(x, step));
  }
  return x;
}

// Bit i is the vote of the group's lane i.
FL_DEVICE unsigned group_ballot(bool vote, int width) {
  return ballot(vote) >> (lane_index() & -width) & (~0u >> (kWarp - width));
}

// Block reductions take one scratch entry per warp, which is busy until the caller's next barrier.
template <class T>
FL_DEVICE T block_sum(T x, T* scratch) {
  x = group_sum(x);
  if (lane_index() == 0) scratch[warp_index()] = x;
  sync_block();
  x = scratch[0];
  for (int warp = 1; warp < block_threads() / kWarp; ++warp) x = x + scratch[warp];
  return x;
}

template <class R>
FL_DEVICE R block_max(R x, R* scratch) {
  x = group_max(x);
  if (lane_index() == 0) scratch[warp_index()] = x;
  sync_block();
  for (int warp = 0; warp < block_threads() / kWarp; ++warp) x = fmax(x, scratch[warp]);
  return x;
}

// The sum of at(first), at(first + kStep), ... before `end`, in batches of independent loads.
template <int kStep, class At>
FL_DEVICE auto sum_over(int first, int end, At at) {
  decltype(at(0)) sum = 0;
#pragma unroll 1
  for (; first < end; first += 8 * kStep) {
    decltype(sum) terms[8] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i * kStep < end - first) terms[i] = at(first + i * kStep);
    }
    sum = sum + (((terms[0] + terms[1]) + (terms[2] + terms[3])) +
                 ((terms[4] + terms[5]) + (terms[6] + terms[7])));
  }
  return sum;
}

// Shared-memory entries that store_records needs for each thread. Odd, against bank conflicts.
FL_HOST_DEVICE constexpr int record_pitch(int count) { return count | 1; }

// Thread t of the grid holds record t of `total`. Writes them to the dense array `out` in whole
// cache lines, where direct stores would each touch a part of many.
template <class T, int kCount>
FL_DEVICE void store_records(T* out, const T (&record)[kCount], int64_t total) {
  constexpr int kPitch = record_pitch(kCount);
  const int lane = lane_index();
  T* staging = shared_memory<T>() + warp_index() * kWarp * kPitch;
  const int64_t first = global_thread_index() - lane;
  const int valid = lesser<int64_t>(total - first, kWarp) * kCount;
#pragma unroll
  for (int i = 0; i < kCount; ++i) staging[lane * kPitch + i] = record[i];
  sync_warp();
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int index = i * kWarp + lane;
    if (index < valid) {
      out[first * kCount + index] = staging[index / kCount * kPitch + index % kCount];
    }
  }
}

// The place of values[index] in ascending order; equal values keep their order.
template <class R>
FL_DEVICE int rank_of(const R* values, int count, int index) {
  const R mine = values[index];
  int rank = 0;
#pragma unroll 4
  for (int i = 0; i < count; ++i) rank += values[i] < mine || (values[i] == mine && i < index);
  return rank;
}

}  // namespace fl
