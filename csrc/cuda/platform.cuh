// Everything the kernels need from CUDA beyond plain C++. tests/emulator/platform.cuh has a CPU
// twin of each function; the include path picks one of the two.
//
// Warp operations name no mask: all 32 lanes must reach them together.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>
#include <type_traits>

#include "core/launch.h"

#define FL_DEVICE __device__ __forceinline__
#define FL_HOST_DEVICE __host__ __device__ __forceinline__
#define FL_DEVICE_CALL __device__ __noinline__
#define FL_KERNEL(threads, blocks_per_sm) __global__ __launch_bounds__(threads, blocks_per_sm) void

namespace fl {

using Half = __half;

// ---- Host ----

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Do not leave the error for the next call to find.
  throw std::runtime_error(cudaGetErrorString(status));
}

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_));
    if (previous_ != device_) check(cudaSetDevice(device_));
  }
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_, previous_;
};

// Raises the kernel's limit to the device's, not to this launch's need, so that threads which
// launch one kernel with different sizes cannot lower it under each other.
inline int allow_all_shared_memory(const void* kernel) {
  int device, bytes;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  return bytes;
}

// Programmatic dependent launches gain only 1 to 4% on chains of short kernels, and can lose 20%.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Launch& shape, Stream stream,
            Arguments... arguments) {
  if (shape.blocks == 0 || stream == kWorkspaceQuery) return;
  if (shape.shared_bytes > 48 * 1024) allow_all_shared_memory((const void*)kernel);
  require(shape.blocks <= INT32_MAX, "too many blocks for one launch");
  if (shape.cluster > 8)
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  cudaLaunchAttribute attribute;
  if (shape.cluster > 1) {
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {unsigned(shape.cluster), 1, 1};
  } else {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
  }
  const cudaLaunchConfig_t config{dim3(shape.blocks), dim3(shape.threads),
                                  shape.shared_bytes, cudaStream_t(stream),
                                  &attribute,         shape.cooperative || shape.cluster > 1};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

inline void clear_async(void* data, size_t bytes, Stream stream) {
  if (stream != kWorkspaceQuery) check(cudaMemsetAsync(data, 0, bytes, cudaStream_t(stream)));
}

// Of the part of the current device that a stream may use. Throws if this build has no code for it.
DeviceProperties device_properties(Stream stream);
int stream_multiprocessors(Stream stream);

#ifdef __CUDACC__

// ---- Blocks and warps ----

template <class T>
FL_DEVICE T* shared_memory() {
  extern __shared__ __align__(16) unsigned char dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

FL_DEVICE unsigned shared_address(const void* address) { return __cvta_generic_to_shared(address); }

constexpr unsigned kAllLanes = 0xffffffffu;

// Keeps what depends on x inside its loop or branch, where it would otherwise hold registers.
FL_DEVICE unsigned not_hoisted(unsigned x) {
  asm volatile("mov.b32 %0, %0;" : "+r"(x));
  return x;
}

FL_DEVICE void sync_block() { __syncthreads(); }
FL_DEVICE bool sync_block_any(bool vote) { return __syncthreads_or(vote); }
FL_DEVICE void sync_warp() { __syncwarp(); }
FL_DEVICE unsigned ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }

template <class T>
FL_DEVICE T shuffle(T value, int lane, int width = kWarp) {
  return __shfl_sync(kAllLanes, value, lane, width);
}

template <class T>
FL_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(kAllLanes, value, mask);
}

// Hides which entries of a thread's array are meant, which keeps the array out of registers.
template <class T>
FL_DEVICE T* in_local_memory(T* array) {
  return array + 4 * (gridDim.z - 1);
}

// ---- Global memory ----

template <class T>
FL_DEVICE T* advance(T* address, int count, int bytes) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(address) : "r"(count), "r"(bytes));
  return address;
}

#define FL_IF(operand, instruction) \
  "{.reg .pred p; setp.ne.s32 p, " operand ", 0; @p " instruction ";}"

// Zero unless `valid`. For a condition around a plain load, the compiler makes a branch.
template <class T>
FL_DEVICE T load_global(const T* address, bool valid) {
  std::conditional_t<sizeof(T) == 16, uint64_t, uint32_t> words[2] = {};
  if constexpr (sizeof(T) == 4) {
    asm volatile(FL_IF("%2", "ld.global.b32 %0, [%1]")
                 : "+r"(words[0])
                 : "l"(address), "r"(int(valid))
                 : "memory");
  } else if constexpr (sizeof(T) == 8) {
    asm volatile(FL_IF("%3", "ld.global.v2.b32 {%0, %1}, [%2]")
                 : "+r"(words[0]), "+r"(words[1])
                 : "l"(address), "r"(int(valid))
                 : "memory");
  } else {
    asm volatile(FL_IF("%3", "ld.global.v2.b64 {%0, %1}, [%2]")
                 : "+l"(words[0]), "+l"(words[1])
                 : "l"(address), "r"(int(valid))
                 : "memory");
  }
  T value;
  memcpy(&value, words, sizeof(T));
  return value;
}

template <class T>
FL_DEVICE void store_global(T* address, T value, bool valid) {
  std::conditional_t<sizeof(T) == 16, uint64_t, uint32_t> words[2];
  memcpy(words, &value, sizeof(T));
  if constexpr (sizeof(T) == 4) {
    asm volatile(FL_IF("%0", "st.global.b32 [%1], %2")::"r"(int(valid)), "l"(address), "r"(words[0])
                 : "memory");
  } else if constexpr (sizeof(T) == 8) {
    asm volatile(FL_IF("%0", "st.global.v2.b32 [%1], {%2, %3}")::"r"(int(valid)), "l"(address),
                 "r"(words[0]), "r"(words[1])
                 : "memory");
  } else {
    asm volatile(FL_IF("%0", "st.global.v2.b64 [%1], {%2, %3}")::"r"(int(valid)), "l"(address),
                 "l"(words[0]), "l"(words[1])
                 : "memory");
  }
}

// Has L2 fetch the 128 bytes around an address.
FL_DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// ---- Between blocks ----

// Sixteen bytes that are written and read as one, past L1.
struct alignas(16) Message {
  uint64_t low, high;
};

FL_DEVICE Message load_relaxed(const Message* address) {
  Message message;
  asm volatile("{.reg .b128 x; ld.relaxed.gpu.global.b128 x, [%2]; mov.b128 {%0, %1}, x;}"
               : "=l"(message.low), "=l"(message.high)
               : "l"(address)
               : "memory");
  return message;
}

FL_DEVICE void store_relaxed(Message* address, Message message) {
  asm volatile(
      "{.reg .b128 x; mov.b128 x, {%1, %2}; st.relaxed.gpu.global.b128 [%0], x;}" ::"l"(address),
      "l"(message.low), "l"(message.high)
      : "memory");
}

#undef FL_IF

// sum | (a ^ b), as one instruction that the compiler does not take apart.
FL_DEVICE unsigned or_difference(unsigned sum, unsigned a, unsigned b) {
  asm("lop3.b32 %0, %0, %1, %2, 0xf6;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

FL_DEVICE int load_acquire(const int* flag) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

FL_DEVICE int load_relaxed(const int* flag) {
  int value;
  asm volatile("ld.relaxed.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

FL_DEVICE void add_release(int* flag, int amount) {
  asm volatile("red.release.gpu.global.add.s32 [%0], %1;" ::"l"(flag), "r"(amount) : "memory");
}

// The body of every loop that waits for another block.
FL_DEVICE void spin(unsigned nanoseconds = 0) {
  if (nanoseconds) __nanosleep(nanoseconds);
}

// ---- Asynchronous copies from global to shared memory ----

template <int kBytes>
FL_DEVICE void copy_async(void* shared, const void* global) {
  const unsigned to = shared_address(shared);
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(global) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(global), "n"(kBytes)
                 : "memory");
  }
}

// Reads only the first `bytes` of 16, and writes zeros for the rest.
FL_DEVICE void copy_async_padded(void* shared, const void* global, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(bytes)
               : "memory");
}

FL_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's committed groups but the newest kPending.
template <int kPending>
FL_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// ---- Arithmetic ----

// Good to about an ulp, for normal numbers.
FL_DEVICE float rough_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
FL_DEVICE float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// Good to about 20 bits, for normal numbers.
FL_DEVICE double rough_rsqrt(double x) {
  asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}
FL_DEVICE double rough_reciprocal(double x) {
  asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}

// By NVIDIA's published rates, TF32 has about 8 times the rate of float32 on an A100, H100 or B200,
// but only once or twice that on the consumer and workstation chips.
FL_DEVICE constexpr bool has_fast_tf32() {
#if (__CUDA_ARCH__ > 800 && __CUDA_ARCH__ < 900) || __CUDA_ARCH__ >= 1200
  return false;
#else
  return true;
#endif
}

// C (16×8) += A (16×8) B (8×8) on tensor cores. With g = lane / 4 and t = lane % 4, a lane holds
// A at (g, t), (g+8, t), (g, t+4), (g+8, t+4); B at (t, g), (t+4, g); and C at (g, 2t), (g, 2t+1),
// (g+8, 2t), (g+8, 2t+1). The float form reads 11 bits of each operand and truncates its sum.
FL_DEVICE void mma(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

FL_DEVICE void mma(double (&c)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(c[i % 2 * 2]), "+d"(c[i % 2 * 2 + 1])
        : "d"(a[i]), "d"(b[i / 2]));
  }
#endif
}

#endif  // __CUDACC__

}  // namespace fl
