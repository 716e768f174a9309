// How the blocks of a cooperative launch exchange numbers once per step, in one trip through L2.
//
// A flag beside the data would cost a fence and a second trip. So each 16 bytes say for themselves
// which step they belong to, in the last bit of their first number, and readers poll the data. That
// changes the number by a rounding at most, and equally for all readers.
//
// Steps use two sets of slots in turn, which start as zeros. A slot that is read in a step must
// have been written in every earlier one, and each block must hear from all others in each step:
// then nobody overwrites what another has yet to read.
#pragma once

#include "core/arena.h"
#include "core/collective.cuh"

namespace fl {

// Zeroed slots for `teams` teams of blocks that each need `count` in a step.
inline Parcel* take_slots(int64_t teams, int64_t count, Arena& arena, Stream stream) {
  Parcel* slots = arena.take<Parcel>(2 * teams * count);
  if (teams > 0) clear_async(slots, 2 * teams * count * sizeof(Parcel), stream);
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

template <class R>
class Exchange {
 public:
  // Steps count from 0.
  FL_DEVICE Exchange(Parcel* all, int64_t team, int count, int step)
      : slots_(all + (2 * team + step % 2) * count), mark_(~step >> 1 & 1) {}

  FL_DEVICE void send(int slot, Pack<R> message) const {
    Parcel parcel;
    memcpy(&parcel, &message, sizeof(parcel));
    parcel.low = (parcel.low & ~uint64_t(1)) | mark_;
    store_relaxed(slots_ + slot, parcel);
  }

  // Waits for `count` ≤ kMost slots at a step from `first`, and returns their sum. Meanwhile it
  // waits for the slot `other` too, unless that is negative.
  template <int kMost>
  FL_DEVICE Pack<R> receive(int first, int step, int count, int other, Pack<R>& message) const {
    Parcel parcels[kMost + 1];
#pragma unroll
    for (int i = 0; i <= kMost; ++i) parcels[i] = {mark_, 0};
    for (;; spin()) {
      const int bytes = not_hoisted(step * sizeof(Parcel));
#pragma unroll
      for (int i = 0; i < kMost; ++i)
        load_relaxed(parcels[i], advance(slots_ + first, i, bytes), i < count);
      load_relaxed(parcels[kMost], slots_ + other, other >= 0);
      unsigned stale = 0;
#pragma unroll
      for (int i = 0; i <= kMost; ++i) stale |= unsigned(parcels[i].low) ^ mark_;
      if (stale % 2 == 0) break;
    }
    Pack<R> messages[kMost + 1];
    memcpy(messages, parcels, sizeof(parcels));
    if (other >= 0) message = messages[kMost];
    return sum_of_packs<kMost>(messages);
  }

 private:
  Parcel* const slots_;
  const unsigned mark_;
};

}  // namespace fl
