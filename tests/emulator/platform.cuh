// The CPU twin of csrc/cuda/platform.cuh, which documents each function. Approximate instructions
// are made as inexact as the hardware's, so that accuracy tests mean something here.
#pragma once

#include <cmath>
#include <cstring>
#include <functional>

#include "machine.h"

#define FL_DEVICE inline
#define FL_HOST_DEVICE inline
#define FL_DEVICE_CALL inline
#define FL_KERNEL(threads, blocks_per_sm) void

namespace fl {

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

struct DeviceGuard {
  explicit DeviceGuard(int) {}
};

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Launch& shape, Stream stream,
            Arguments... arguments) {
  if (stream != kWorkspaceQuery) emulator::run(shape, [&] { kernel(arguments...); });
}

inline void clear_async(void* data, size_t bytes, Stream stream) {
  if (stream != kWorkspaceQuery) std::memset(data, 0, bytes);
}
inline DeviceProperties device_properties(Stream) { return emulator::settings.device; }
inline int stream_multiprocessors(Stream) { return emulator::settings.device.multiprocessors; }

// ---- CUDA's own names ----

inline constexpr const emulator::Index& threadIdx = emulator::thread;
inline constexpr const emulator::Index& blockIdx = emulator::block;
inline constexpr const emulator::Index& blockDim = emulator::block_size;
inline constexpr const emulator::Index& gridDim = emulator::grid_size;

inline unsigned not_hoisted(unsigned x) { return x; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __clz(unsigned x) { return __builtin_clz(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }

template <class T>
T atomicAdd(T* address, T amount) {
  return (*address += amount) - amount;
}

template <class T>
void atomicMax(T* address, T value) {
  if (value > *address) *address = value;
}

// ---- Blocks and warps ----

template <class T>
T* shared_memory() {
  return static_cast<T*>(emulator::shared_memory());
}

inline unsigned shared_address(const void* address) { return uintptr_t(address); }

inline void sync_block(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  emulator::sync_block(false, file, line);
}

inline bool sync_block_any(bool vote, const char* file = __builtin_FILE(),
                           int line = __builtin_LINE()) {
  return emulator::sync_block(vote, file, line);
}

// What every lane of the warp passed to the constructor.
template <class T>
class Gathered {
 public:
  static_assert(sizeof(T) <= emulator::kSlotBytes);
  explicit Gathered(const T& mine) : slots_(emulator::exchange(&mine, sizeof(T))) {}
  const T& operator[](int lane) const {
    return *reinterpret_cast<const T*>(slots_ + lane * emulator::kSlotBytes);
  }

 private:
  const char* slots_;
};

inline void sync_warp() { Gathered<char>(0); }

inline unsigned ballot(bool vote) {
  const Gathered<bool> votes(vote);
  unsigned mask = 0;
  for (int lane = 0; lane < kWarp; ++lane) mask |= unsigned(votes[lane]) << lane;
  return mask;
}

template <class T>
T shuffle(T value, int lane, int width = kWarp) {
  const int source = (threadIdx.x % kWarp & -width) | (lane & (width - 1));
  return Gathered<T>(value)[source];
}

template <class T>
T shuffle_xor(T value, int mask) {
  return shuffle(value, threadIdx.x ^ mask);
}

template <class T>
T* in_local_memory(T* array) {
  return array;
}

// ---- Global memory ----

template <class T>
T* advance(T* address, int count, int bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<intptr_t>(address) + int64_t(count) * bytes);
}

template <class T>
T load_global(const T* address, bool valid) {
  return valid ? *address : T{};
}

template <class T>
void store_global(T* address, T value, bool valid) {
  if (valid) *address = value;
}

inline void prefetch(const void*) {}

// ---- Between blocks ----

struct alignas(16) Message {
  uint64_t low, high;
};

inline Message load_relaxed(const Message* address) { return *address; }
inline void store_relaxed(Message* address, Message message) { *address = message; }
inline unsigned or_difference(unsigned sum, unsigned a, unsigned b) { return sum | (a ^ b); }
inline int load_acquire(const int* flag) { return *flag; }
inline void add_release(int* flag, int amount) { *flag += amount; }
inline int load_relaxed(const int* flag) { return *flag; }
inline void spin(unsigned = 0) { emulator::spin(); }

// ---- Asynchronous copies ----

template <int kBytes>
void copy_async(void* shared, const void* global) {
  emulator::copy_async(shared, global, kBytes);
}

inline void copy_async_padded(void* shared, const void* global, int bytes) {
  alignas(16) char padded[16] = {};
  std::memcpy(padded, global, bytes);
  emulator::copy_async(shared, bytes == 16 ? global : padded, 16);
}

using emulator::commit_copies;

template <int kPending>
void await_copies() {
  emulator::await_copies(kPending);
}

// ---- Arithmetic ----

inline bool sums_as_hopper() { return emulator::settings.device.capability == 90; }
inline bool has_fast_tf32() { return emulator::settings.device.capability != 86; }

template <class R>
R flushed(R x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(R(0), x) : x;
}

inline float truncated(double x) {
  return __longlong_as_double(__double_as_longlong(x) & ~0x1fffffffll);
}

inline double high_word(double x) {
  return __longlong_as_double(__double_as_longlong(x) & ~0xffffffffll);
}

inline float rough_rsqrt(float x) { return truncated(1 / std::sqrt(double(flushed(x)))); }
inline float rough_reciprocal(float x) { return flushed(truncated(1 / double(flushed(x)))); }
inline double rough_rsqrt(double x) { return high_word(1 / std::sqrt(flushed(x))); }
inline double rough_reciprocal(double x) { return flushed(high_word(1 / flushed(x))); }

inline double tensor_operand(double x) { return x; }
inline double tensor_operand(float x) { return __uint_as_float(__float_as_uint(x) & 0xffffe000u); }

using Floats = float __attribute__((vector_size(32)));
using Ints = int __attribute__((vector_size(32)));

template <class Combine>
int folded(Ints x, Combine combine) {
  x = combine(x, __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3));
  x = combine(x, __builtin_shufflevector(x, x, 2, 3, 0, 1, 6, 7, 4, 5));
  return combine(x, __builtin_shufflevector(x, x, 1, 0, 3, 2, 5, 4, 7, 6))[0];
}

// c + Σ a[k] b[k], as a tensor core adds in float32: each term is cut off so many bits below the
// largest exponent, and then the sum is truncated.
template <int kTerms>
float truncated_sum(float c, const float (&a)[kTerms], const float (&b)[kTerms], int bits) {
  const auto larger = [](Ints x, Ints y) { return x > y ? x : y; };
  Floats terms[kTerms / 8];
  Ints exponents = Ints{} + int(__float_as_uint(c) >> 23 & 255), units{};
  for (int k = 0; k < kTerms; k += 8) {
    Floats x, y;
    std::memcpy(&x, a + k, sizeof(x));
    std::memcpy(&y, b + k, sizeof(y));
    terms[k / 8] = x * y;
    const Ints sum = (Ints(x) >> 23 & 255) + (Ints(y) >> 23 & 255) - 127;
    exponents = larger(exponents, terms[k / 8] * 0 == 0 ? sum : 255);
  }
  const int top = folded(exponents, larger);
  if (top < 30 || top > 250) {  // Not finite, or too near the ends of the range for what follows.
    double sum = c;
    for (int k = 0; k < kTerms; ++k) sum += double(a[k]) * b[k];
    return truncated(sum);
  }
  const float scale = __uint_as_float((254 + bits - top) << 23);
  for (const Floats& run : terms) units += __builtin_convertvector(run * scale, Ints);
  const double total = double(folded(units, std::plus())) + int(c * scale);
  return truncated(total * __uint_as_float((top - bits) << 23));
}

// Hopper adds all terms at once, with two guard bits. An A100 adds them in two halves, with one.
template <int kTerms>
float tensor_sum(float c, const float (&a)[kTerms], const float (&b)[kTerms]) {
  if (sums_as_hopper()) return truncated_sum(c, a, b, 25);
  for (int first = 0; first < kTerms; first += kTerms / 2) {
    float left[kTerms] = {}, right[kTerms] = {};
    std::memcpy(left, a + first, sizeof(left) / 2);
    std::memcpy(right, b + first, sizeof(right) / 2);
    c = truncated_sum(c, left, right, 24);
  }
  return c;
}

template <class R>
[[gnu::noinline]] void mma(R (&c)[4], const R (&a)[4], const R (&b)[2]) {
  struct Share {
    R a[4], b[2];
  } mine;
  for (int i = 0; i < 4; ++i) mine.a[i] = tensor_operand(a[i]);
  for (int i = 0; i < 2; ++i) mine.b[i] = tensor_operand(b[i]);
  const Gathered<Share> lanes(mine);
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
  R rows[2][8], columns[2][8];
#pragma GCC unroll 16
  for (int e = 0; e < 16; ++e) {
    const int i = e / 8, k = e % 8;
    rows[i][k] = lanes[4 * g + k % 4].a[i + k / 4 * 2];
    columns[i][k] = lanes[8 * t + i * 4 + k % 4].b[k / 4];
  }
#pragma GCC unroll 4
  for (int e = 0; e < 4; ++e) {
    if constexpr (sizeof(R) == 4) {
      c[e] = tensor_sum(c[e], rows[e / 2], columns[e % 2]);
    } else {
#pragma GCC unroll 8
      for (int k = 0; k < 8; ++k) c[e] += rows[e / 2][k] * columns[e % 2][k];
    }
  }
}

}  // namespace fl
