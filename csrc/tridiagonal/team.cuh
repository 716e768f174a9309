// How the q×q blocks of a team add up their parts of A x, through L2 (messages.cuh).
//
// Block (I, J) has parts for the sets I and J, and needs the sums of both. In a small team it reads
// all of their 2 q parts. In a large one that traffic costs more than a second trip, so each block
// first adds up a share of set I for the others. The totals travel alike.
#pragma once

#include "core/messages.cuh"

namespace fl {

constexpr int kLargestTeamSide = 12, kLargestDirectSide = 4;

// The sums that a step needs beside A x. With k - 1 as the last index:
template <class T>
struct Totals {
  Real<T> energy, rest;  // xᴴ A x and xᴴ x, where x has a zero in place of alpha.
  T alpha, product;      // The column's last entry, and that of A x.
  Real<T> corner;        // A's last entry.
};

// What a thread needs to advance one pack of the vectors.
template <class T>
struct StepSums {
  Totals<T> totals;
  Pack<T> product, last_row;
};

// A vector has at most kPacks packs.
template <class T, int kPacks>
class TeamExchange {
  using R = Real<T>;
  static constexpr int kTotals = kIsComplex<T> ? 7 : 5,
                       kTotalPacks = ceil_div(kTotals, Pack<R>::kSize);
  static constexpr int kSharers = 4;  // The lanes that add up a pack's parts in a large team.

 public:
  FL_HOST_DEVICE static int slots(int side) {
    return side * (2 * side + 2) * kPacks + 2 * side * side * kLineSlots;
  }

  FL_DEVICE TeamExchange(Parcel* all, int index, int step, int side, int row_set, int column_set)
      : exchange_(all, index, slots(side), step),
        side_(side),
        row_set_(row_set),
        column_set_(column_set) {}

  FL_DEVICE void send_parts(int pack, Pack<T> by_rows, Pack<T> by_columns) const {
    send(part(row_set_, column_set_) + pack, by_rows);
    send(part(column_set_, side_ + row_set_) + pack, by_columns);
  }

  FL_DEVICE void send_last_row(int pack, Pack<T> entries) const {
    send(last_row(column_set_) + pack, entries);
  }

  // By a whole warp.
  FL_DEVICE void send_totals(const Totals<T>& totals) const {
    R terms[kTotalPacks * Pack<R>::kSize] = {};
    memcpy(terms, &totals, kTotals * sizeof(R));
    send_terms(totals_of(0, row_set_, column_set_), terms);
    if (is_direct()) return;
    Pack<R> messages[kTotalPacks];
    const int member = lane_index() % 16;
    exchange_.receive(
        messages, [&](int i) { return totals_of(0, row_set_, member) + i; },
        [&](int) { return member < side_; });
    memcpy(terms, messages, sizeof(terms));
    group_sums(reinterpret_cast<R(&)[kTotals]>(terms), 16);
    send_terms(totals_of(1, column_set_, row_set_), terms);
  }

  // Adds up this block's share of the `live` packs, in a large team. By whole warps.
  FL_DEVICE void relay(int live, int warp) const {
    static_assert(kSharers * kLineSlots == kWarp && kPacks % kLineSlots == 0,
                  "a warp relays a line");
    const int share = round_up(ceil_div(live, side_), kLineSlots), mine = thread_index() / kSharers;
    if (is_direct() || warp * kLineSlots >= lesser(share, live - column_set_ * share)) return;
    const int pack = column_set_ * share + mine, sharer = thread_index() % kSharers;
    const int count = 2 * side_ - sharer;
    Pack<R> parts[2 * kLargestTeamSide / kSharers];
    exchange_.receive(
        parts, [&](int i) { return part(row_set_, sharer) + pack + i * kSharers * kPacks; },
        [&](int i) { return i * kSharers < count; });
    Pack<R> sum = sum_of_packs<2 * kLargestTeamSide / kSharers>(parts);
    group_sums(sum.at, kSharers);
    if (sharer == 0) exchange_.send(relayed(row_set_) + pack, sum);
  }

  // By whole warps. A thread without a pack gets the totals only.
  FL_DEVICE StepSums<T> gather(int set, int pack, bool has_pack) const {
    if (!is_direct()) {
      return gather<1, 16>(relayed(set), set, pack, has_pack, totals_of(1, column_set_, 0), side_);
    }
    const int first = part(set, 0), totals = totals_of(0, 0, 0);
    if (side_ == 2) return gather<4, 4>(first, set, pack, has_pack, totals, 4);
    return gather<2 * kLargestDirectSide, 16>(first, set, pack, has_pack, totals, side_ * side_);
  }

 private:
  const Exchange<R> exchange_;
  const int side_, row_set_, column_set_;

  FL_DEVICE bool is_direct() const { return side_ <= kLargestDirectSide; }
  FL_DEVICE int part(int set, int number) const {
    return (set * (2 * side_ + 2) + number) * kPacks;
  }
  FL_DEVICE int last_row(int set) const { return part(set, 2 * side_); }
  FL_DEVICE int relayed(int set) const { return part(set, 2 * side_ + 1); }
  FL_DEVICE int totals_of(int trip, int group, int member) const {
    return part(side_, 0) + ((trip * side_ + group) * side_ + member) * kLineSlots;
  }

  FL_DEVICE void send(int slot, Pack<T> entries) const {
    Pack<R> message;
    memcpy(message.at, entries.at, sizeof(message));
    exchange_.send(slot, message);
  }

  FL_DEVICE void send_terms(int first, const R* terms) const {
    Pack<R> message;
#pragma unroll
    for (int i = 0; i < kTotalPacks * Pack<R>::kSize; ++i) {
      const int pack = i / Pack<R>::kSize;
      if (pack == 0 || pack == lane_index()) message.at[i % Pack<R>::kSize] = terms[i];
    }
    if (lane_index() < kTotalPacks) exchange_.send(first + lane_index(), message);
  }

  // A group of kLanes lanes shares out the `members` terms of the totals.
  template <int kParts, int kLanes>
  FL_DEVICE StepSums<T> gather(int first, int set, int pack, bool has_pack, int totals,
                               int members) const {
    const int member = lane_index() % kLanes;
    Pack<R> messages[kParts + 1 + kTotalPacks];
    exchange_.receive(
        messages,
        [&](int i) {
          if (i > kParts) return totals + member * kLineSlots + (i - kParts - 1);
          return i < kParts ? first + pack + i * kPacks : last_row(set) + pack;
        },
        [&](int i) {
          return i > kParts ? member < members
                            : has_pack && (i < 6 || i == kParts || i < 2 * side_);
        });
    R terms[kTotals];
    memcpy(terms, messages + kParts + 1, sizeof(terms));
    group_sums(terms, kLanes);
    const Pack<R> product = sum_of_packs<kParts>(messages);
    StepSums<T> found;
    memcpy(static_cast<void*>(&found.totals), terms, sizeof(terms));
    memcpy(static_cast<void*>(&found.product), &product, sizeof(product));
    memcpy(static_cast<void*>(&found.last_row), messages + kParts, sizeof(product));
    return found;
  }
};

}  // namespace fl
