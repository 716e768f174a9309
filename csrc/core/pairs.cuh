// Visits each entry of a square matrix together with its mirror image, and makes it Hermitian.
//
// A block has a square of 32×32 on or below the diagonal and the square opposite, and passes the
// second through shared memory, so that all accesses to a column-major matrix run along the lanes.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"

namespace fl {

template <class T>
class PairedSquares {
 public:
  static constexpr int kThreads = 256;
  const int64_t index;

  static Launch shape(int64_t batch, int n) {
    return {batch * count(n), kThreads, kWarp * (kWarp + 1) * sizeof(T)};
  }

  FL_DEVICE explicit PairedSquares(int n) : index(blockIdx.x / count(n)), n_(n) {}

  // out(i, j) = entry(i, j, source(i, j), conj(source(j, i))) for j ≤ i, and its conjugate above.
  // Without `both`, only the part of `source` below the diagonal is read. The two may be the same.
  template <class Entry>
  FL_DEVICE void rewrite(const Matrix<T>& source, const Matrix<T>& out, bool both,
                         Entry entry) const {
    const auto [down, across] = triangle_position(blockIdx.x % count(n_));
    const int row = down * kWarp, column = across * kWarp, lane = lane_index();
    auto opposite = shared_memory<T[kWarp + 1]>();
    T mine[kEach];
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      const int j = column + slow(k), i = row + lane;
      mine[k] = source.load(i, j, i < n_ && j + !both <= i);
    }
    if (both) {
#pragma unroll
      for (int k = 0; k < kEach; ++k) {
        const int j = column + lane, i = row + slow(k);
        opposite[slow(k)][lane] = conj(source.load(j, i, i < n_ && j <= i));
      }
      sync_block();
    }
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      const int j = column + slow(k), i = row + lane;
      if (i >= n_ || j > i) continue;
      T& place = opposite[lane][slow(k)];
      place = entry(i, j, mine[k], both ? place : T(0));
      out.store(i, j, i == j ? T(real(place)) : place, both || i == j);
    }
    sync_block();
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      const int j = column + lane, i = row + slow(k);
      if (i < n_ && j < i) out.store(j, i, conj(opposite[slow(k)][lane]));
    }
  }

 private:
  static constexpr int kWarps = kThreads / kWarp, kEach = kWarp / kWarps;
  const int n_;

  FL_HOST_DEVICE static int count(int n) { return triangle_size(ceil_div(n, kWarp)); }
  FL_DEVICE static int slow(int k) { return warp_index() + k * kWarps; }
};

}  // namespace fl
