// The steps of LU on a panel of W columns, with a row in each thread's registers. See LAPACK's
// getf2.
//
// Rows stay with their threads, which only note their places. In a step each warp offers its best
// row in shared memory, so that one barrier settles the pivot. A step rotates the row by one entry,
// which keeps the pivot's column in the first register and lets the steps be a loop.
#pragma once

#include "lu/pivot.cuh"

namespace fl {

constexpr int kNoPlace = kUnbounded / kWarp;

template <class T>
FL_DEVICE Real<T> size_of_offer(T entry, int place) {
  return place < kNoPlace ? pivot_size(entry) : Real<T>(-1);
}

template <class T>
struct Offer {
  const T* row;
  int place;
};

// A row from each warp.
template <class T, int W, int kWarps>
struct Offers {
  struct alignas(16) Row {
    T at[W + Pack<T>::kSize];
  } rows[kWarps];
  int places[kWarps];

  FL_DEVICE Offer<T> best(int warps) const {
    const int warp = lesser(lane_index(), warps - 1), place = places[warp];
    const unsigned found =
        first_largest<kWarp>(size_of_offer(rows[warp].at[0], place), place * kWarp + warp);
    return {rows[found % kWarp].at, int(found / kWarp)};
  }
};

template <class T, int W>
class PanelRow {
  static constexpr int kPack = Pack<T>::kSize;

 public:
  int place;  // In the panel, after the swaps so far.

  // Threads from `height` on have no row, and may be given any.
  FL_DEVICE PanelRow(const T* source, int place, int height) : place(place), height_(height) {
#pragma unroll
    for (int k = 0; k < W; k += kPack) {
      const Pack<T> pack = load_pack(source + k);
#pragma unroll
      for (int p = 0; p < kPack; ++p) at_[k + p] = pack.at[p];
    }
  }

  // The multipliers that have come round to the row's end become zeros.
  template <int kWarps>
  FL_DEVICE void offer(Offers<T, W, kWarps>& offers, int step) const {
    const int mine = is_open(step) ? place : kNoPlace;
    const int chosen = first_largest<kWarp>(size_of_offer(at_[0], mine), mine);
    T* out = offers.rows[warp_index()].at;
    if (chosen < kNoPlace ? mine == chosen : lane_index() == 0) {
      offers.places[warp_index()] = mine;
      copy_to(out);
    }
    sync_warp();
    if (lane_index() < step) out[W - 1 - lane_index()] = 0;
  }

  FL_DEVICE void eliminate(Offer<T> pivot, int step) {
    place = place == pivot.place ? step : place == step ? pivot.place : place;
    if (!is_open(step + 1)) return rotate();
    const T factor = multiplier(at_[0], pivot.row[0]);
#pragma unroll
    for (int k = 0; k < W; k += kPack) {
      const Pack<T> u = load_pack(pivot.row + k);
#pragma unroll
      for (int p = k == 0; p < kPack; ++p)
        at_[k + p - 1] = subtract_product(at_[k + p], factor, u.at[p]);
    }
    at_[W - 1] = factor;
  }

  FL_DEVICE void store(T* target, int steps) {
#pragma unroll 1
    for (int step = steps; step < W; ++step) rotate();
    copy_to(target);
  }

 private:
  const int height_;
  T at_[W];

  FL_DEVICE bool is_open(int step) const { return place >= step && place < height_; }

  FL_DEVICE void copy_to(T* target) const {
#pragma unroll
    for (int k = 0; k < W; k += kPack) {
      Pack<T> pack;
#pragma unroll
      for (int p = 0; p < kPack; ++p) pack.at[p] = at_[k + p];
      store_pack(target + k, pack);
    }
  }

  FL_DEVICE void rotate() {
    const T first = at_[0];
#pragma unroll
    for (int k = 1; k < W; ++k) at_[k - 1] = at_[k];
    at_[W - 1] = first;
  }
};

// Substitutes in the part of a W×W square below or above its diagonal. row(i) points to a row of
// it, and finish(i, x) makes an unknown of what remains of its equation.
template <bool kUpper, class T, int W, class Row, class Finish>
FL_DEVICE void substitute_by_rows(T (&x)[W], Row row, Finish finish) {
  constexpr int kPack = Pack<T>::kSize;
  const auto in_order = [](int k, int count) { return kUpper ? count - 1 - k : k; };
#pragma unroll
  for (int step = 0; step < W; ++step) {
    const int i = in_order(step, W);
    const T* entries = row(i);
#pragma unroll
    for (int known = 0; known < step; known += kPack) {
      const int first = in_order(known / kPack, W / kPack) * kPack;
      const Pack<T> pack = load_pack(entries + first);
#pragma unroll
      for (int q = 0; q < kPack; ++q) {
        const int p = in_order(q, kPack);
        if (known + q < step) x[i] = subtract_product(x[i], pack.at[p], x[first + p]);
      }
    }
    x[i] = finish(i, x[i]);
  }
}

}  // namespace fl
