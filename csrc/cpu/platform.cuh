// What the shared headers need from a platform, for the CPU's own kernels.
//
// Those are compiled once for each instruction set and linked together, so every function that they
// share must be inlined: the linker would keep a single one of its copies.
#pragma once

#include <cmath>
#include <cstring>

#include "core/launch.h"

#define FL_DEVICE inline __attribute__((always_inline))
#define FL_HOST_DEVICE FL_DEVICE
#define FL_DEVICE_CALL FL_DEVICE

namespace fl {

struct DeviceGuard {
  explicit DeviceGuard(int) {}
};

template <class To, class From>
FL_DEVICE To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

FL_DEVICE unsigned __float_as_uint(float x) { return bit_cast<unsigned>(x); }
FL_DEVICE float __uint_as_float(unsigned x) { return bit_cast<float>(x); }
FL_DEVICE long long __double_as_longlong(double x) { return bit_cast<long long>(x); }
FL_DEVICE double __longlong_as_double(long long x) { return bit_cast<double>(x); }

FL_DEVICE float rough_rsqrt(float x) { return 1 / __builtin_sqrtf(x); }
FL_DEVICE double rough_rsqrt(double x) { return 1 / __builtin_sqrt(x); }
FL_DEVICE float rough_reciprocal(float x) { return 1 / x; }
FL_DEVICE double rough_reciprocal(double x) { return 1 / x; }

template <class T>
FL_DEVICE T* advance(T* address, int count, int bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<intptr_t>(address) + intptr_t(count) * bytes);
}

template <class T>
FL_DEVICE T load_global(const T* address, bool valid) {
  return valid ? *address : T(0);
}

template <class T>
FL_DEVICE void store_global(T* address, T value, bool valid) {
  if (valid) *address = value;
}

}  // namespace fl
