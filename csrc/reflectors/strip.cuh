// A strip of columns in a block's registers, and the reflectors that pass over it.
//
// A group of up to 32 lanes holds four columns, each lane every `lanes`-th pack of rows. So a
// reflector costs one sum within the group and no barrier. The rows end with the last pack, and the
// packs that lie wholly above a reflector are skipped.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "reflectors/reflectors.h"

namespace fl {

constexpr int kMostStripThreads = 256;

template <class T>
class Strip {
 public:
  static constexpr int kPack = Pack<T>::kSize, kPacks = kStripLaneBytes / 16;
  static constexpr int kColumns = kStripGroupColumns, kEach = kPacks * kPack;

  // A lane's packs of a column that passes through shared memory. One more spreads the banks.
  struct Share {
    Pack<T> packs[kPacks + 1];
  };

  const int lanes, rows, warp = uniform(warp_index());
  T at[kColumns][kEach];

  FL_HOST_DEVICE static int width(int lanes, int threads) { return threads / lanes * kColumns; }

  FL_DEVICE Strip(int group_lanes, int height)
      : lanes(group_lanes),
        rows(height),
        shift_(binary_log(lanes)),
        padding_(lanes * kEach - round_up(rows, kPack)) {}

  FL_DEVICE int lane() const { return threadIdx.x & (lanes - 1); }
  FL_DEVICE int column(int c) const { return (threadIdx.x >> shift_) * kColumns + c; }
  // Negative in the padding.
  FL_DEVICE int row(int e) const { return first_row((e / kPack << shift_) + lane()) + e % kPack; }

  // The packs of a whole column are numbered from the top.
  FL_DEVICE int packs() const { return kPacks << shift_; }
  FL_DEVICE int first_row(int number) const { return number * kPack - padding_; }
  FL_DEVICE int number_of(int row) const { return unsigned(row + padding_) / kPack; }
  FL_DEVICE Pack<T>& staged(Share* column, int number) const {
    return column[number & (lanes - 1)].packs[number >> shift_];
  }
  // The first of each lane's packs that reflector k touches.
  FL_DEVICE int first_pack(int k) const { return number_of(k) >> shift_; }

  // Calls body(first) with a constant, so that the body's register indices are constant too.
  template <int kFirst = 0, class Body>
  FL_DEVICE static void with_constant(int first, Body body) {
    if (first == kFirst) {
      body(std::integral_constant<int, kFirst>());
    } else if constexpr (kFirst + 1 < kPacks) {
      with_constant<kFirst + 1>(first, body);
    }
  }

  // Calls visit(row, c, entry) for the thread's entries.
  template <class Visit>
  FL_DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kColumns * kEach; ++i)
      visit(row(i % kEach), i / kEach, at[i / kEach][i % kEach]);
  }

  // Both take the first `height` rows and `columns` columns. The rest is loaded as zeros.
  FL_DEVICE void load(const Matrix<T>& source, int height, int columns) {
    const Matrix<T> mine = source.from(0, column(0));
    const int count = columns - column(0);
    const auto inside = [&](int i, int c) { return unsigned(i) < unsigned(height) && c < count; };
    if (kPack == 1 || !is_packed(source, height)) {
      return for_each([&](int i, int c, T& x) { x = mine.load(i, c, inside(i, c)); });
    }
    for_each_pack([&](int i, int c, T* x) {
      unpack(load_global(reinterpret_cast<const Pack<T>*>(mine.address(i, c)), inside(i, c)), x);
    });
  }

  FL_DEVICE void store(const Matrix<T>& target, int height, int columns) {
    const Matrix<T> mine = target.from(0, column(0));
    const int count = columns - column(0);
    const auto inside = [&](int i, int c) { return unsigned(i) < unsigned(height) && c < count; };
    if (kPack == 1 || !is_packed(target, height)) {
      return for_each([&](int i, int c, T x) { mine.store(i, c, x, inside(i, c)); });
    }
    for_each_pack([&](int i, int c, const T* x) {
      Pack<T> pack;
#pragma unroll
      for (int p = 0; p < kPack; ++p) pack.at[p] = x[p];
      store_global(reinterpret_cast<Pack<T>*>(mine.address(i, c)), pack, inside(i, c));
    });
  }

  // Multiplies by kCount reflectors I - tau v vᴴ in turn, whose v are zero in the packs before
  // kFirst. Two share the wait for their sums: the second's is corrected by their product.
  template <int kFirst, int kCount>
  FL_DEVICE void reflect(const Share* const (&columns)[kCount], const T (&taus)[kCount]) {
    static_assert(kCount <= 2);
    constexpr int kProducts = kCount * kColumns;
    T v[kCount][kEach], sums[kProducts + kCount - 1] = {};
#pragma unroll
    for (int e = kFirst * kPack; e < kEach; ++e) {
#pragma unroll
      for (int r = 0; r < kCount; ++r) {
        if (e % kPack == 0) unpack(columns[r][lane()].packs[e / kPack], v[r] + e);
      }
#pragma unroll
      for (int s = 0; s < kProducts; ++s) {
        sums[s] = add_product(sums[s], conj(v[s / kColumns][e]), at[s % kColumns][e]);
      }
      if constexpr (kCount == 2) {
        sums[kProducts] = add_product(sums[kProducts], conj(v[1][e]), v[0][e]);
      }
    }
    group_sums(sums, lanes);
#pragma unroll
    for (int s = 0; s < kProducts; ++s) {
      if constexpr (kCount == 2) {
        if (s >= kColumns) sums[s] = subtract_product(sums[s], sums[kProducts], sums[s % kColumns]);
      }
      sums[s] = sums[s] * taus[s / kColumns];
    }
#pragma unroll
    for (int e = kFirst * kPack; e < kEach; ++e) {
#pragma unroll
      for (int s = 0; s < kProducts; ++s) {
        at[s % kColumns][e] = subtract_product(at[s % kColumns][e], v[s / kColumns][e], sums[s]);
      }
    }
  }

 private:
  const int shift_, padding_;

  FL_DEVICE static int binary_log(int x) { return __ffs(x) - 1; }
  FL_DEVICE static void unpack(const Pack<T> pack, T* entries) {
#pragma unroll
    for (int p = 0; p < kPack; ++p) entries[p] = pack.at[p];
  }
  FL_DEVICE static bool is_packed(const Matrix<T>& matrix, int height) {
    return matrix.has_packed_columns() && height % kPack == 0 && !matrix.conjugate;
  }

  template <class Visit>
  FL_DEVICE void for_each_pack(Visit visit) {
#pragma unroll
    for (int i = 0; i < kColumns * kEach; i += kPack) {
      visit(row(i % kEach), i / kEach, &at[i / kEach][i % kEach]);
    }
  }
};

// Brings reflectors into shared memory, a chunk ahead of their use.
template <class T>
class ReflectorStream {
  using Share = typename Strip<T>::Share;
  static constexpr int kPack = Pack<T>::kSize;

 public:
  static constexpr int kChunk = 8;

  FL_HOST_DEVICE static size_t shared_bytes(int lanes) {
    return 2 * kChunk * (lanes * sizeof(Share) + sizeof(T));
  }

  FL_DEVICE ReflectorStream(Strip<T>& strip, const Reflectors& q, int64_t index)
      : strip_(strip),
        vectors_(q.vectors, index),
        taus_(static_cast<const T*>(q.taus) + index * q.tau_stride) {}

  // Multiplies the strip by the product of the first `count` reflectors, or by its adjoint. The
  // warp may leave out those from `limit` on. All threads call before_fetch(k) before any reflector
  // is read that lies before k. Ends with a barrier.
  template <bool kAdjoint, class BeforeFetch>
  FL_DEVICE void apply(int count, int limit, BeforeFetch before_fetch) {
    const int chunks = ceil_div(count, kChunk);
    const auto first_of = [&](int turn) { return (kAdjoint ? turn : chunks - 1 - turn) * kChunk; };
#pragma unroll 1
    for (int turn = -1; turn < chunks; ++turn) {
      await_copies<0>();
      sync_block();
      if (const int first = first_of(turn + 1); turn + 1 < chunks) {
        before_fetch(lesser(count, first + kChunk));
        fetch(first, lesser(kChunk, count - first), (turn + 1) % 2 * kChunk);
      }
      if (turn < 0) continue;
      const int first = first_of(turn), length = lesser(kChunk, lesser(count, limit) - first);
      strip_.with_constant(strip_.first_pack(first), [&](auto pack) {
#pragma unroll 1
        for (int i = 0; i < length; i += 2) {
          const int slot = turn % 2 * kChunk + (kAdjoint ? i : ((length - 1) | 1) - i),
                    next = slot ^ 1;
          strip_.template reflect<decltype(pack)::value, 2>(
              {staged(slot), staged(next)},
              {conj_if(kAdjoint, staged_tau(slot)), conj_if(kAdjoint, staged_tau(next))});
        }
      });
    }
    sync_block();
  }

 private:
  Strip<T>& strip_;
  const Matrix<T> vectors_;
  const T* const taus_;

  FL_DEVICE static T& staged_tau(int slot) { return shared_memory<T>()[slot]; }
  FL_DEVICE Share* staged(int slot) const {
    return reinterpret_cast<Share*>(&staged_tau(2 * kChunk)) + slot * strip_.lanes;
  }

  FL_DEVICE void fetch(int first, int length, int slot) const {
    const int t = thread_index();
    if (t < length) copy_async<sizeof(T)>(&staged_tau(slot + t), taus_ + first + t);
    if (t == length && t < kChunk) staged_tau(slot + t) = 0;
#pragma unroll 1
    for (int number = strip_.first_pack(first) * strip_.lanes + t; number < strip_.packs();
         number += block_threads()) {
      const int row = strip_.first_row(number),
                bytes = lesser(kPack, strip_.rows - row) * sizeof(T);
      // The reflectors that have entries in this pack.
      const int count = lesser(length, row + kPack - first);
      const T* from = vectors_.address(greater(row, 0), first);
      Pack<T>* to = &strip_.staged(staged(slot), number);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        copy_async_padded(to + i * strip_.lanes * (Strip<T>::kPacks + 1),
                          advance(from, lesser(i, length - 1), vectors_.column_step),
                          i < count ? bytes : 0);
      }
    }
    commit_copies();
  }
};

}  // namespace fl
