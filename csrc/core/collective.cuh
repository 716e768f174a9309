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

// Tells the compiler that all lanes have this value. What follows from it then takes no registers
// of theirs, and a branch on it needs no test for divergence before each shuffle.
FL_DEVICE int uniform(int x) { return shuffle(x, 0); }

// The launch must allow kAlignment bytes more than the object's size.
template <class T, int kAlignment>
FL_DEVICE T* aligned_shared_memory() {
  char* first = shared_memory<char>();
  return reinterpret_cast<T*>(first + -shared_address(first) % kAlignment);
}

template <class R>
FL_DEVICE Complex<R> shuffle(Complex<R> x, int lane, int width = kWarp) {
  return {shuffle(x.re, lane, width), shuffle(x.im, lane, width)};
}

template <class R>
FL_DEVICE Complex<R> shuffle_xor(Complex<R> x, int mask) {
  return {shuffle_xor(x.re, mask), shuffle_xor(x.im, mask)};
}

// The width of a group that shares a column, so that each lane has about four entries.
inline int lanes_for_column(int rows) {
  int lanes = 1;
  while (lanes < kWarp && 4 * lanes < rows) lanes *= 2;
  return lanes;
}

// A group is an aligned run of `width` lanes, a power of two. Each lane gets its group's result.
template <class T, class Combine>
FL_DEVICE T group_reduce(T x, int width, Combine combine) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) {
    if (step < width) x = combine(x, shuffle_xor(x, step));
  }
  return x;
}

template <class T>
FL_DEVICE T group_sum(T x, int width = kWarp) {
  return group_reduce(x, width, [](T a, T b) { return a + b; });
}

template <class R>
FL_DEVICE R group_max(R x, int width = kWarp) {
  return group_reduce(x, width, [](R a, R b) { return fmax(a, b); });
}

FL_DEVICE int group_min(int x, int width = kWarp) {
  return group_reduce(x, width, [](int a, int b) { return lesser(a, b); });
}

// Several sums at once, whose exchanges overlap.
template <class T, int kCount>
FL_DEVICE void group_sums(T (&x)[kCount], int width) {
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (step < width) x[i] = x[i] + shuffle_xor(x[i], step);
    }
  }
}

// Sums each x[i] over the lanes that differ in the bits kHighest down to kLowest, and gives each
// lane one of the sums: the one whose i is the leading bits of those. Each exchange halves what a
// lane carries, so this takes few more than one sum would.
template <int kHighest, int kLowest, class T, int kCount>
FL_DEVICE T scattered_sum(const T (&x)[kCount]) {
  if constexpr (kCount == 1) {
    T sum = x[0];
#pragma unroll
    for (int step = kHighest; step >= kLowest; step /= 2) sum = sum + shuffle_xor(sum, step);
    return sum;
  } else {
    static_assert(kHighest >= kLowest && kCount % 2 == 0);
    const bool upper = threadIdx.x & kHighest;
    T kept[kCount / 2];
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const T low = x[i], high = x[i + kCount / 2];
      kept[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, kHighest);
    }
    return scattered_sum<kHighest / 2, kLowest>(kept);
  }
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

// Shared-memory entries that a staged record takes. Odd, against bank conflicts.
FL_HOST_DEVICE constexpr int record_pitch(int count) { return count | 1; }

// Thread t of the grid has record t of `total`, each of `count` ≤ `most` entries, and puts it here.
template <class T>
FL_DEVICE T* staged_record(int count, int most) {
  return shared_memory<T>() + warp_index() * kWarp * record_pitch(most) +
         lane_index() * record_pitch(count);
}

// Writes the staged records to the dense array `out` in whole cache lines, where direct stores
// would each touch a part of many.
template <int kMost, class T>
FL_DEVICE void flush_records(T* out, int count, int64_t total) {
  static_assert(kMost <= 64, "the quotient below is exact for these");
  const int lane = lane_index(), inverse = count % 2 ? 0 : (1 << 20) / count + 1;
  const T* staging = staged_record<T>(count, kMost) - lane * record_pitch(count);
  const int64_t first = global_thread_index() - lane;
  const int valid = lesser<int64_t>(total - first, kWarp) * count;
  sync_warp();
#pragma unroll
  for (int i = 0; i < kMost; ++i) {
    const int index = i * kWarp + lane;
    if (index < valid) out[first * count + index] = staging[index + (index * inverse >> 20)];
  }
}

template <class T, int kCount>
FL_DEVICE void store_records(T* out, const T (&record)[kCount], int64_t total) {
  T* staged = staged_record<T>(kCount, kCount);
#pragma unroll
  for (int i = 0; i < kCount; ++i) staged[i] = record[i];
  flush_records<kCount>(out, kCount, total);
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
