// The steps of LU on a panel of W columns, with R rows in each thread's registers. See LAPACK's
// getf2.
//
// Rows stay with their threads, which only note their places. In a step each warp offers its best
// row in shared memory, so that one barrier settles the pivot. A stage of 8 steps is a loop: it
// rotates its 8 columns, which keeps the pivot's in one register, and leaves earlier ones alone.
#pragma once

#include "lu/pivot.cuh"

namespace fl {

template <class T>
struct Offer {
  const T* row;  // From the pivot's column on.
  int place;
  PivotDivider<T> divider;
};

// A row from each warp. One that has none offers a negative size.
template <class T, int W, int kWarps>
struct Offers {
  struct alignas(16) Row {
    T at[W];
    PivotDivider<T> divider;
  } rows[kWarps];
  struct alignas(2 * sizeof(Real<T>)) Key {
    Real<T> size;
    int place_and_warp;
  } keys[kWarps];

  FL_DEVICE void set_key(Real<T> size, int place) {
    keys[warp_index()] = {size, place * kWarp + warp_index()};
  }

  FL_DEVICE Offer<T> only() const {
    return {rows[0].at, int(unsigned(keys[0].place_and_warp) / kWarp), rows[0].divider};
  }

  FL_DEVICE Offer<T> best(int warps) const {
    const Key key = keys[lesser(lane_index(), warps - 1)];
    const unsigned found = first_largest<kWarp>(key.size, key.place_and_warp);
    return {rows[found % kWarp].at, int(found / kWarp), rows[found % kWarp].divider};
  }
};

template <class T, int W, int R>
class PanelRows {
  static constexpr int kPack = Pack<T>::kSize, kStage = 8;

 public:
  Pack<T> packs[R][W / kPack];
  int places[R];  // In the panel, after the swaps so far. There are no rows from `height` on.

  // Steps take the two sets of offers in turn. settle(offers, step) follows the barrier, and
  // returns the pivot. A warp that is not `busy` only keeps the barriers.
  template <int kWarps, class Settle>
  FL_DEVICE void factor(int height, int steps, bool busy, Offers<T, W, kWarps> (&offers)[2],
                        Settle settle) {
#pragma unroll
    for (int first = 0; first < W; first += kStage) {
      if (first >= steps) break;
      int step = first;
#pragma unroll 1
      for (; step < lesser(steps, first + kStage); ++step) {
        if (busy) offer(offers[step % 2], first, step, height);
        sync_block();
        if (busy) eliminate(settle(offers[step % 2], step), first, step, height);
      }
#pragma unroll 1
      for (; step < first + kStage; ++step) rotate(first);
    }
  }

 private:
  FL_DEVICE T& at(int r, int k) { return packs[r][k / kPack].at[k % kPack]; }

  template <int kWarps>
  FL_DEVICE void offer(Offers<T, W, kWarps>& offers, int first, int step, int height) {
    Real<T> size = -1;
    int place = 0;
    T entry = 0;
#pragma unroll
    for (int r = 0; r < R; ++r) {
      const bool open = unsigned(places[r] - step) < unsigned(height - step);
      const Real<T> mine = open ? pivot_size(at(r, first)) : -1;
      if (r == 0 || (mine > size) | ((mine == size) & (places[r] < place)))
        size = mine, place = places[r], entry = at(r, first);
    }
    const int chosen = first_largest<kWarp>(size, place);
    const auto divider = PivotDivider<T>::for_column(entry);
    if (place != chosen) return;
    offers.set_key(size, place);
    offers.rows[warp_index()].divider = divider;
#pragma unroll
    for (int r = 0; r < R; ++r) {
      if (R > 1 && places[r] != place) continue;
#pragma unroll
      for (int k = first; k < W; k += kPack)
        store_pack(offers.rows[warp_index()].at + k - first, packs[r][k / kPack]);
    }
  }

  // Finished rows subtract a zero multiple, and finished columns a multiple of zero.
  FL_DEVICE void eliminate(Offer<T> pivot, int first, int step, int height) {
    T factors[R], last[R];
#pragma unroll
    for (int r = 0; r < R; ++r) {
      int& place = places[r];
      place = place == pivot.place ? step : place == step ? pivot.place : place;
      const bool open = unsigned(place - step - 1) < unsigned(height - step - 1);
      const T multiplier = pivot.divider.multiplier(at(r, first));
      factors[r] = open ? multiplier : T(0);
      last[r] = open ? multiplier : at(r, first);
    }
#pragma unroll
    for (int k = first; k < W; k += kPack) {
      const Pack<T> pack = load_pack(pivot.row + k - first);
#pragma unroll
      for (int p = k == first; p < kPack; ++p) {
        const int j = k + p;
        const bool rotates = j < first + kStage;
        const T u = rotates && j - first >= first + kStage - step ? T(0) : pack.at[p];
#pragma unroll
        for (int r = 0; r < R; ++r) at(r, j - rotates) = subtract_product(at(r, j), factors[r], u);
      }
    }
#pragma unroll
    for (int r = 0; r < R; ++r) at(r, first + kStage - 1) = last[r];
  }

  FL_DEVICE void rotate(int first) {
#pragma unroll
    for (int r = 0; r < R; ++r) {
      const T leading = at(r, first);
#pragma unroll
      for (int k = first + 1; k < first + kStage; ++k) at(r, k - 1) = at(r, k);
      at(r, first + kStage - 1) = leading;
    }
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
