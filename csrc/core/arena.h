// Hands out pieces of a workspace that the caller allocated. Passing an arena by value lends its
// free part for the length of a call, so that consecutive phases share the same bytes.
#pragma once

#include "core/types.h"

namespace fl {

struct Arena {
  char* free;
  size_t bytes;

  template <class T>
  T* take(int64_t count) {
    const size_t taken = -uintptr_t(free) % 256 + count * sizeof(T);
    require(taken <= bytes, "the plan's workspace is too small");
    bytes -= taken;
    free += taken;
    return reinterpret_cast<T*>(free) - count;
  }
};

}  // namespace fl
