// How the q×q blocks of a group add up their parts of A x, through L2 (messages.cuh).
//
// Block (I, J) has parts for the sets I and J, and needs the sums of both. In a small group it
// reads all of their 2 q parts. In a large one that traffic costs more than a second trip, so each
// block first adds up a share of set I for the others. The totals travel alike.
#pragma once

#include "core/messages.cuh"
#include "tridiagonal/step_sums.cuh"

namespace fl {

constexpr int kLargestGroupSide = 12, kLargestDirectSide = 4;

// A vector has at most kPacks packs.
template <class T, int kPacks>
class BlockGroup {
  using R = Real<T>;
  using Terms = TotalTerms<T>;
  static constexpr int kTotalPacks = Terms::kPacks;
  static constexpr int kSharers = 4;  // The lanes that add up a pack's parts in a large group.
  static constexpr int kGroup = 16;   // Those that add up the totals.
  static_assert(kLargestGroupSide <= kGroup && kLargestDirectSide * kLargestDirectSide <= kGroup);

  // The slots begin with the totals, in groups. Then each set has these vectors.
  static constexpr int kTotalSlots = 2 * kLargestGroupSide * kGroup * kTotalPacks;
  static constexpr int kLastRow = 0, kRelayed = 1, kFirstPart = 2;

 public:
  FL_HOST_DEVICE static int slots(int side) {
    return kTotalSlots + side * (kFirstPart + 2 * side) * kPacks;
  }

  FL_DEVICE BlockGroup(Message* all, int index, int step, int side, int row_set, int column_set)
      : exchange_(all, index, slots(side), step),
        side_(side),
        row_set_(row_set),
        column_set_(column_set) {}

  FL_DEVICE void send_parts(int pack, Pack<T> by_rows, Pack<T> by_columns) const {
    send(vector(row_set_, kFirstPart + column_set_) + pack, by_rows);
    send(vector(column_set_, kFirstPart + side_ + row_set_) + pack, by_columns);
  }

  FL_DEVICE void send_last_row(int pack, Pack<T> entries) const {
    send(vector(column_set_, kLastRow) + pack, entries);
  }

  // By a whole warp.
  FL_DEVICE void send_totals(const Totals<T>& totals, int, int lane) const {
    const Terms terms = Terms::of(totals);
    if (is_direct()) return send_terms(totals_of(0, row_set_ * side_ + column_set_), terms, lane);
    const int line = kLargestGroupSide + row_set_, member = lane % kGroup;
    send_terms(totals_of(line, column_set_), terms, lane);
    Pack<R> messages[kTotalPacks];
    const unsigned first = totals_of(line, lesser(member, side_ - 1));
    exchange_.receive(messages, [&](int i) { return size_t(first) + i; });
    send_terms(totals_of(column_set_, row_set_), Terms::summed(messages, member < side_, kGroup),
               lane);
  }

  // Adds up one line of the `live` packs, in a large group. By a whole warp, of which the block has
  // as many as it takes.
  FL_DEVICE void relay(int live, int turn, int lane) const {
    static_assert(kSharers * kLineSlots == kWarp && kPacks % kLineSlots == 0);
    constexpr int kMost = 2 * kLargestGroupSide / kSharers;
    constexpr int kLeast = 2 * (kLargestDirectSide + 1) / kSharers;
    const int line = turn * side_ + column_set_;
    if (is_direct() || line * kLineSlots >= live) return;
    const int pack = line * kLineSlots + lane % kLineSlots, sharer = lane / kLineSlots;
    const unsigned first = vector(row_set_, kFirstPart + sharer) + pack;
    const int count = unsigned(2 * side_ - sharer + kSharers - 1) / kSharers;
    Pack<R> parts[kMost];
    exchange_.receive(parts, [&](int i) {
      return size_t(first) + (i < kLeast || i < count ? i * kSharers * kPacks : 0);
    });
    Pack<R> sum = sum_of_packs<kMost, kLeast>(parts, count);
#pragma unroll
    for (int p = 0; p < Pack<R>::kSize; ++p) sum.at[p] = scattered_sum<16, kLineSlots>({sum.at[p]});
    if (sharer == 0) exchange_.send(vector(row_set_, kRelayed) + pack, sum);
  }

  // By whole warps.
  FL_DEVICE StepSums<T> gather(bool of_columns, int pack, int lane) const {
    const unsigned first = vector(of_columns ? column_set_ : row_set_, 0) + pack;
    if (side_ == 2) return gather<kFirstPart, 4, 4, 4>(first, 0, 4, lane);
    if (is_direct()) return gather<kFirstPart, 8, 6, kGroup>(first, 0, side_ * side_, lane);
    return gather<kRelayed, 1, 1, kGroup>(first, column_set_, side_, lane);
  }

 private:
  const Exchange<R> exchange_;
  const int side_, row_set_, column_set_;

  FL_DEVICE bool is_direct() const { return side_ <= kLargestDirectSide; }
  FL_DEVICE unsigned vector(int set, int number) const {
    return kTotalSlots + (set * (kFirstPart + 2 * side_) + number) * kPacks;
  }
  FL_DEVICE static unsigned totals_of(int group, int member) {
    return (group * kGroup + member) * kTotalPacks;
  }

  FL_DEVICE void send(unsigned slot, Pack<T> entries) const {
    Pack<R> message;
    memcpy(message.at, entries.at, sizeof(message));
    exchange_.send(slot, message);
  }

  FL_DEVICE void send_terms(unsigned first, const Terms& terms, int lane) const {
#pragma unroll
    for (int i = 0; i < kTotalPacks; ++i) {
      if (lane == 0) exchange_.send(size_t(first) + i, terms.pack(i));
    }
  }

  // Reads kLeast to kMost vectors from kNumber on. kLanes lanes share out a group of the totals.
  template <int kNumber, int kMost, int kLeast, int kLanes>
  FL_DEVICE StepSums<T> gather(unsigned first, int group, int members, int lane) const {
    const int member = lane % kLanes;
    const unsigned totals = totals_of(group, lesser(member, members - 1));
    // With fewer than kMost, the last ones are read twice.
    const unsigned rest = first - (kMost > kLeast && 2 * side_ < kMost) * (kMost - kLeast) * kPacks;
    Pack<R> messages[kMost + 1 + kTotalPacks];
    exchange_.receive(messages, [&](int i) {
      if (i > kMost) return size_t(totals) + (i - kMost - 1);
      if (i == kMost) return size_t(first) + kLastRow * kPacks;
      return size_t(i < kLeast ? first : rest) + (kNumber + i) * kPacks;
    });
    const Terms terms = Terms::summed(messages + kMost + 1, member < members, kLanes);
    const Pack<R> product = sum_of_packs<kMost, kLeast>(messages, 2 * side_);
    StepSums<T> found;
    found.totals = terms.totals();
    memcpy(static_cast<void*>(&found.product), &product, sizeof(product));
    memcpy(static_cast<void*>(&found.last_row), messages + kMost, sizeof(product));
    return found;
  }
};

}  // namespace fl
