// How the blocks of a cooperative launch exchange numbers once per step, in one trip through L2.
//
// A flag beside the data would cost a fence and a second trip. So each 16 bytes say for themselves
// which step they belong to, in the last bit of their first number, and readers poll the data. That
// changes the number by a rounding at most, and equally for all readers.
//
// Steps use two sets of slots in turn, which start as zeros. A slot that is read in a step must
// have been written in every earlier one, and each block must hear from all others in each step:
// then nobody overwrites what another has yet to read.
//
// A warp must leave its polling loop as one. If it stays split, each later shuffle takes 60 ns.
#pragma once

#include "core/arena.h"
#include "core/collective.cuh"

namespace fl {

constexpr int kLineSlots = 128 / sizeof(Message);

// Zeroed slots for `groups` groups of blocks that each need `count` in a step.
inline Message* take_slots(int64_t groups, int64_t count, Arena& arena, Stream stream) {
  Message* slots = arena.take<Message>(2 * groups * count);
  if (groups > 0) clear_async(slots, 2 * groups * count * sizeof(Message), stream);
  return slots;
}

// The sum of the first kCount packs, as a tree.
template <int kCount, class T>
FL_DEVICE Pack<T> sum_of_packs(const Pack<T>* packs) {
  if constexpr (kCount == 1) {
    return packs[0];
  } else {
    Pack<T> sum = sum_of_packs<kCount / 2>(packs);
    const Pack<T> rest = sum_of_packs<kCount - kCount / 2>(packs + kCount / 2);
#pragma unroll
    for (int p = 0; p < Pack<T>::kSize; ++p) sum.at[p] = sum.at[p] + rest.at[p];
    return sum;
  }
}

// The sum of the first `count` of them, which are at least kLeast.
template <int kCount, int kLeast, class T>
FL_DEVICE Pack<T> sum_of_packs(const Pack<T>* packs, int count) {
  Pack<T> sum = sum_of_packs<kLeast>(packs);
#pragma unroll
  for (int i = kLeast; i < kCount; ++i) {
#pragma unroll
    for (int p = 0; p < Pack<T>::kSize; ++p) {
      if (i < count) sum.at[p] = sum.at[p] + packs[i].at[p];
    }
  }
  return sum;
}

template <class R>
class Exchange {
 public:
  // Steps count from 0.
  FL_DEVICE Exchange(Message* all, int64_t group, int count, int step)
      : slots_(all + (2 * group + (step & 1)) * count), mark_(~step >> 1 & 1) {}

  FL_DEVICE void send(size_t slot, Pack<R> payload) const {
    Message message;
    memcpy(&message, &payload, sizeof(message));
    message.low = (message.low & ~uint64_t(1)) | mark_;
    store_relaxed(slots_ + slot, message);
  }

  // Waits until payloads[i] has come from slot place(i), for all i. They are read in one trip, so
  // no load has a condition: a caller with fewer messages names some slot twice.
  //
  // By whole warps. Lanes that leave a polling loop one by one stay apart until the next barrier,
  // and each shuffle until then takes 60 ns.
  template <int kCount, class Place>
  FL_DEVICE void receive(Pack<R> (&payloads)[kCount], Place place) const {
    Message messages[kCount];
    for (;; spin()) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) messages[i] = load_relaxed(slots_ + place(i));
      // A chain from the last load. Otherwise the assembler tests the first few before it issues
      // the next, and each such wait is a trip.
      unsigned stale = 0;
#pragma unroll
      for (int i = kCount - 1; i >= 0; --i) stale = or_difference(stale, messages[i].low, mark_);
      if (!ballot(stale % 2)) break;
    }
    memcpy(payloads, messages, sizeof(messages));
  }

 private:
  Message* const slots_;
  const unsigned mark_;
};

}  // namespace fl
