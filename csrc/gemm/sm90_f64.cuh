// An sm90 tile (sm90.cuh) on the float64 tensor cores, from operands of any scalar type.
//
// A warp has 64×32 entries, or 32×32 of a narrow tile. The warps meet at no barrier, so some use
// the tensor cores while others load. Complex tiles are narrow: a + i b of A is the real square
// [a -b; b a], an entry of B is two rows, and so are those of the result.
#pragma once

#include "gemm/sm90.cuh"

namespace fl::sm90_f64 {

constexpr int kFetcherRegisters = 56, kMultiplierRegisters = 224;

template <class T, bool kRowMajorA, bool kColumnMajorB, int kAcross>
using DeepRing = SlabRing<T, kRowMajorA, kColumnMajorB, kAcross,
                          kAcross == 2      ? 5
                          : sizeof(T) == 16 ? 6
                                            : 7>;

// Gives each warpgroup its job, as a function of the ring.
template <class AnyRing, class Fetch, class Multiply>
FL_DEVICE void specialize(Fetch fetch, Multiply multiply) {
  auto& ring = *shared_memory<AnyRing>();
  ring.open(2 * kTileThreads);
  sync_block();
  if (thread_index() >= 2 * kTileThreads) {
    shrink_registers<kFetcherRegisters>();
    fetch(ring);
  } else {
    grow_registers<kMultiplierRegisters>();
    multiply(ring);
  }
}

// With kLongRuns the tensor cores add straight to the running sums. Else they add 16 terms.
template <class T, int kAcross, bool kLongRuns>
class WarpSums {
  using D = Wide<T>;
  static constexpr int kTileK = Slab<T, true>::kTileK;
  // The rows and terms of one mma, and how many of those lie down the warp's entries.
  static constexpr int kSpan = kIsComplex<T> ? 8 : 16, kDown = 32 * kAcross / kSpan;
  static_assert(kDown <= 4, "the sums must fit a thread's registers");

 public:
  // Of the thread's first entry in the tile.
  FL_DEVICE static int my_row() { return group() * kTile + top() + lane_index() / 4; }
  FL_DEVICE static int my_column() { return left() + lane_index() % 4 * 2; }

  // A long sum is parked every so many terms, which are a power of two.
  template <int kStages, bool kRowMajorA, bool kColumnMajorB>
  FL_DEVICE void accumulate(SlabRing<T, kRowMajorA, kColumnMajorB, kAcross, kStages>& ring,
                            unsigned& slab, int size_k, int run_terms, bool conjugate_a,
                            bool conjugate_b) {
    const unsigned run = run_terms / kTileK;
    double totals[16 * kDown];
    const LongSums long_sums(totals);
#pragma unroll 1
    for (unsigned step = 0; int(step * kTileK) < size_k; ++step, ++slab) {
      if (step > 0 && !(step & (run - 1))) long_sums.park(sums_[0][0], step == run);
      const unsigned slot = slab % kStages;
      ring.copied[slot].await(slab / kStages);
#pragma unroll
      for (int k = 0; k < kTileK; k += kSpan)
        add(ring.a[slot][group()], ring.b[slot][left() / kTile], k, conjugate_a, conjugate_b);
      ring.read[slot].arrive();
    }
    if (size_k > run_terms) long_sums.collect(sums_[0][0]);
  }

  // As in TileGemm.
  template <class Visit>
  FL_DEVICE void change_each(Visit visit) {
    constexpr int kEach = kIsComplex<T> ? 2 : 4;
#pragma unroll
    for (int slot = 0; slot < 4 * kDown * kEach; ++slot) {
      const int m = slot / (4 * kEach), n = slot / kEach % 4, e = slot % kEach;
      double *re = sums_[m][n] + e, *im = re + 4 - kEach;
      D x = from_parts<D>(*re, *im);
      visit(m * kSpan + e / 2 * 8, 8 * n + e % 2, x);
      *im = imag(x);
      *re = real(x);
    }
  }

 private:
  double sums_[kDown][4][4] = {};

  FL_DEVICE static int group() { return threadIdx.x / kTileThreads; }
  FL_DEVICE static int top() { return kAcross == 1 ? warp_index() % 4 / 2 * 32 : 0; }
  FL_DEVICE static int left() { return warp_index() % (2 * kAcross) * 32; }

  template <class A, class B>
  FL_DEVICE void add(const A& rows, const B& columns, int first, bool conjugate_a,
                     bool conjugate_b) {
    const int g = lane_index() / 4, k = first + lane_index() % 4;
    double b[4][4];
#pragma unroll
    for (int e = 0; e < kSpan; ++e) {
      const int n = e / (kSpan / 4), h = e % (kSpan / 4);
      const D x = converted<D>(columns(left() % kTile + 8 * n + g, k + 4 * h));
      if constexpr (kIsComplex<T>) {
        b[n][2 * h] = x.re, b[n][2 * h + 1] = conj_if(conjugate_b, x).im;
      } else {
        b[n][h] = x;
      }
    }
#pragma unroll
    for (int m = 0; m < kDown; ++m) {
      const int i = top() + m * kSpan + g;
      double a[8];
#pragma unroll
      for (int h = 0; h < kSpan / 4; ++h) {
        const D x = converted<D>(rows(i, k + 4 * h));
        if constexpr (kIsComplex<T>) {
          a[4 * h] = a[4 * h + 3] = x.re;
          a[4 * h + 1] = conj_if(conjugate_a, x).im, a[4 * h + 2] = conj_if(!conjugate_a, x).im;
        } else {
          a[2 * h] = x, a[2 * h + 1] = rows(i + 8, k + 4 * h);
        }
      }
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        double part[4] = {};
        mma(kLongRuns ? sums_[m][n] : part, a, b[n]);
#pragma unroll
        for (int e = 0; e < 4 && !kLongRuns; ++e) sums_[m][n][e] += part[e];
      }
    }
  }
};

}  // namespace fl::sm90_f64
