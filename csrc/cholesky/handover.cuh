// Passes a diagonal tile's factor to the blocks that solve with it, while it is being formed.
//
// A counter would cost a fence for each strip and a second trip. So readers poll the data, in slots
// that start as zeros. The second word of each travels inverted: all ones are a NaN in either
// precision, which another can replace.
#pragma once

#include "core/tile_solver.cuh"

namespace fl {

template <class T>
class Handover {
  static constexpr int kPack = Pack<T>::kSize, kColumnSlots = kTile / kPack;
  static constexpr int kChunk = TileSolver<T>::kChunk, kEach = kChunk * kColumnSlots / kTileThreads;
  static constexpr uint64_t kSecondWord = ~uint64_t(0) << 32;

 public:
  static constexpr int kSlots = kTile * kColumnSlots;

  FL_DEVICE explicit Handover(Parcel* slots) : slots_(slots + threadIdx.x) {}

  template <int kWidth>
  FL_DEVICE void send(const TileColumns<T>& factor, int first) const {
#pragma unroll
    for (int e = 0; e < kWidth * kColumnSlots / kTileThreads; ++e) {
      const Pack<T> pack = load_pack(&factor.at[first + column(e)][row()]);
      Parcel parcel;
      memcpy(&parcel, &pack, sizeof(parcel));
      parcel.low ^= kSecondWord;
      if (is_empty(parcel)) parcel.low |= uint64_t(1) << 32;
      store_relaxed(slot(first, e), parcel);
    }
  }

  // Starts to read a chunk of columns.
  FL_DEVICE void request(int first) {
#pragma unroll
    for (int e = 0; e < kEach; ++e) parcels_[e] = load_relaxed(slot(first, e));
  }

  // Waits for that chunk, gives its conjugate to the solver, and requests the next. Has a barrier.
  FL_DEVICE void receive(int first, TileSolver<T>& solver) {
    static_assert(kEach == 2);
    for (; ballot(is_empty(parcels_[0]) || is_empty(parcels_[1])); request(first)) spin();
#pragma unroll
    for (int e = 0; e < kEach; ++e) {
      const int j = first + column(e);
      parcels_[e].low ^= kSecondWord;
      Pack<T> pack;
      memcpy(static_cast<void*>(&pack), parcels_ + e, sizeof(pack));
      Real<T> diagonal = 1;
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        if (row() + p == j) diagonal = real(pack.at[p]);
        pack.at[p] = conj(pack.at[p]);
      }
      if (row() >= first) store_pack(&solver.coefficient(row(), j), pack);
      // A square root is a normal number.
      const Real<T> high = fast_reciprocal(diagonal), low = high * fma(-diagonal, high, Real<T>(1));
      if (unsigned(j - row()) < kPack) solver.set_inverse(j, high, low);
    }
    sync_block();
    request(lesser(first + kChunk, kTile - kChunk));
  }

 private:
  Parcel* const slots_;
  Parcel parcels_[kEach];

  FL_DEVICE static bool is_empty(Parcel parcel) { return (parcel.low & kSecondWord) == 0; }
  FL_DEVICE static int row() { return threadIdx.x % kColumnSlots * kPack; }
  FL_DEVICE static int column(int e) { return (threadIdx.x + e * kTileThreads) / kColumnSlots; }
  FL_DEVICE Parcel* slot(int first, int e) const {
    return slots_ + first * kColumnSlots + e * kTileThreads;
  }
};

}  // namespace fl
