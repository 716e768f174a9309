// Passes a tile of the factor to the blocks that wait for it, while it is being formed.
//
// A counter would cost a fence for each few columns, and a second trip. So readers poll the data,
// in slots that start as zeros. Each holds a pack of one row. Its second word travels inverted: all
// ones are a NaN in either precision, which another can replace.
#pragma once

#include "core/tile.cuh"

namespace fl {

template <class T>
class Handover {
  static constexpr int kPack = Pack<T>::kSize;
  static constexpr uint64_t kSecondWord = ~uint64_t(0) << 32;

 public:
  static constexpr int kSlots = kTile * kTile / kPack;

  FL_DEVICE explicit Handover(Message* slots) : slots_(slots) {}

  // A row's entries from column `first` on.
  template <int kWidth>
  FL_DEVICE void send(int row, int first, const T (&entries)[kWidth]) const {
#pragma unroll
    for (int j = 0; j < kWidth; j += kPack) {
      Message message;
      memcpy(&message, entries + j, sizeof(message));
      message.low ^= kSecondWord;
      if (is_empty(message)) message.low |= uint64_t(1) << 32;
      store_relaxed(slot(row, first) + j / kPack * kTile, message);
    }
  }

  // Gives a block kWidth columns after another. A thread gets half of a row's.
  template <int kWidth>
  class Reader {
   public:
    static constexpr int kShare = kWidth * kTile / kTileThreads;
    FL_DEVICE static int row() { return threadIdx.x % kTile; }
    FL_DEVICE static int offset() { return threadIdx.x / kTile * kShare; }

    FL_DEVICE explicit Reader(const Handover& from) : slots_(from.slot(row(), offset())) {
      request(0);
    }

    // Waits for the columns from `first` on, and has take(entries) put the thread's share into
    // shared memory. Ends with a barrier.
    template <class Take>
    FL_DEVICE void receive(int first, Take take) {
      for (; ballot(is_missing()); request(first)) spin();
      T entries[kShare];
#pragma unroll
      for (Message& message : messages_) message.low ^= kSecondWord;
      memcpy(static_cast<void*>(entries), messages_, sizeof(entries));
      take(entries);
      sync_block();
      request(lesser(first + kWidth, kTile - kWidth));
    }

   private:
    const Message* const slots_;
    Message messages_[kShare / kPack];

    FL_DEVICE void request(int first) {
#pragma unroll
      for (int e = 0; e < kShare / kPack; ++e) {
        messages_[e] = load_relaxed(slots_ + first * (kTile / kPack) + e * kTile);
      }
    }
    FL_DEVICE bool is_missing() const {
      bool missing = false;
#pragma unroll
      for (const Message& message : messages_) missing |= is_empty(message);
      return missing;
    }
  };

 private:
  Message* const slots_;

  FL_DEVICE static bool is_empty(Message message) { return (message.low & kSecondWord) == 0; }
  FL_DEVICE Message* slot(int row, int column) const {
    return slots_ + column * (kTile / kPack) + row;
  }
};

}  // namespace fl
