// Hands out pieces of a workspace. Passing an arena by value lends its free part for the length of
// a call, so that consecutive phases share the same bytes.
//
// Nobody computes a workspace's size: it is how far the arena reached in a workspace query
// (launch.h).
#pragma once

#include "core/types.h"

namespace fl {

struct Arena {
  static constexpr uintptr_t kAlignment = 256;

  uintptr_t free;
  uintptr_t* high_water;

  template <class T>
  T* take(int64_t count) {
    const uintptr_t first = round_up(free, kAlignment);
    free = first + count * sizeof(T);
    *high_water = greater(*high_water, free);
    return reinterpret_cast<T*>(first);
  }
};

}  // namespace fl
