// What the blocks of a group add up in a step of the reduction.
#pragma once

#include "core/collective.cuh"

namespace fl {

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

// The totals as real numbers, which is how they travel.
template <class T>
struct TotalTerms {
  using R = Real<T>;
  static constexpr int kCount = kIsComplex<T> ? 7 : 5, kPack = Pack<R>::kSize;
  static constexpr int kPacks = ceil_div(kCount, kPack);
  R at[kCount];

  FL_DEVICE static TotalTerms of(const Totals<T>& x) {
    TotalTerms terms{{x.energy, x.rest, real(x.alpha), real(x.product), x.corner}};
    if constexpr (kIsComplex<T>) terms.at[5] = imag(x.alpha), terms.at[6] = imag(x.product);
    return terms;
  }

  // Over a group of lanes, each of which has one block's packs.
  FL_DEVICE static TotalTerms summed(const Pack<R>* packs, bool counts, int lanes) {
    TotalTerms terms;
#pragma unroll
    for (int i = 0; i < kCount; ++i) terms.at[i] = counts ? packs[i / kPack].at[i % kPack] : 0;
    group_sums(terms.at, lanes);
    return terms;
  }

  FL_DEVICE Pack<R> pack(int number) const {
    Pack<R> pack = {};
#pragma unroll
    for (int p = 0; p < kPack; ++p) {
      if (number * kPack + p < kCount) pack.at[p] = at[number * kPack + p];
    }
    return pack;
  }

  FL_DEVICE Totals<T> totals() const {
    return {at[0], at[1], from_parts<T>(at[2], at[kCount - 2]),
            from_parts<T>(at[3], at[kCount - 1]), at[4]};
  }
};

}  // namespace fl
