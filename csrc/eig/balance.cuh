// B = D⁻¹ Pᵀ A P D, with exposed eigenvalues on its diagonal, and rows as large as its columns.
// See LAPACK's gebal, and James, Langou and Lowery, "On matrix balancing and eigenvector
// computation", 2014, for counting the diagonal in the norms.
#pragma once

#include "core/team.cuh"

namespace fl {

template <class T, int kLanes>
class Balance {
  using R = Real<T>;
  using Lanes = Team<kLanes>;
  using Grid = typename Lanes::template Grid<T>;
  // Entries start below this and no scale passes it, so none overflows and few underflow.
  static constexpr R kRange = kIsSingle<T> ? 0x1p56 : 0x1p500;
  static constexpr int kMostPasses = 100, kGraded = 16;

 public:
  typename Lanes::template Array<int> order;  // The row of A that each row of B comes from.
  typename Lanes::template Array<R> scales;
  R largest = 0;     // Of A's entries.
  int exponent = 0;  // B's eigenvalues are this many powers of two below A's.

  FL_HOST_DEVICE Balance(typename Lanes::Space& space, int n)
      : order(space.template array<int>(n)),
        scales(space.template array<R>(n)),
        links_(space.template array<unsigned>(n)),
        n_(n) {}

  // Fills b, with entries below 2, if A is finite. `spare` is scratch. Returns whether D is not I.
  FL_DEVICE bool run(const Matrix<T>& a, const Grid& b, const Grid& spare, bool may_scale) {
    Lanes::gather(
        n_, n_, a.row_major(), [&](int i, int j, bool valid) { return a.load(i, j, valid); },
        [&](int i, int j, T x) { spare(i, j) = x; });
    Lanes::sync();
    largest = largest_of(spare);
    if (!is_finite(largest)) return false;
    const Columns active = permute(spare);
    const Scaling<R> outer(largest / kRange);
    Lanes::each(0, n_, [&](int i) {
      scales[i] = 1;
      for (int j = 0; j < n_; ++j) b(i, j) = spare(order[i], order[j]) * outer.down;
    });
    Lanes::sync();
    int passes = 0;
    while (may_scale && passes < kMostPasses && equalize(b, active)) ++passes;
    sort(b, spare, active);
    const Scaling<R> inner(largest_of(b));
    Lanes::sync();
    Lanes::each(0, n_, [&](int i) {
      for (int j = 0; j < n_; ++j) b(i, j) = b(i, j) * inner.down;
    });
    Lanes::sync();
    exponent = exponent_of(outer.up) + exponent_of(inner.up);
    return passes > 0;
  }

  FL_DEVICE T entry(const Matrix<T>& a, int i, int j) const {
    const int bits = exponent_of(scales[j]) - exponent_of(scales[i]) - exponent;
    return shifted(a.load(order[i], order[j]), bits);
  }

 private:
  typename Lanes::template Array<unsigned> links_;  // A bit for each entry off the diagonal.
  int n_;

  FL_DEVICE R largest_of(const Grid& a) const {
    R most = 0;
    Lanes::each(0, n_, [&](int i) {
      for (int j = 0; j < n_; ++j) most = fmax(most, magnitude(a(i, j)));
    });
    return Lanes::largest(most);
  }

  // Sends rows without links last, and columns without links first. Returns what lies between.
  FL_DEVICE Columns permute(const Grid& a) const {
    Lanes::each(0, n_, [&](int i) {
      unsigned links = 0;
      for (int j = 0; j < n_; ++j) links |= unsigned(j != i && magnitude(a(i, j)) > 0) << j;
      links_[i] = links;
    });
    Lanes::sync();
    unsigned active = ~0u >> (kWarp - n_), before = 0;
    int first = 0, end = n_;
    const auto place = [&](int i, int at) {
      if (Lanes::leads()) order[at] = i;
      active ^= 1u << i;
    };
    while (active != before) {
      before = active;
      unsigned linked = 0;
      for (int i = n_ - 1; i >= 0; --i) {
        if (!(active >> i & 1)) continue;
        linked |= links_[i];
        if (!(links_[i] & active)) place(i, --end);
      }
      for (int j = 0; j < n_; ++j) {
        if ((active & ~linked) >> j & 1) place(j, first++);
      }
    }
    for (int i = 0, at = first; i < n_; ++i) {
      if (active >> i & 1) place(i, at++);
    }
    Lanes::sync();
    return {first, end - first};
  }

  // A graded matrix's large rows go first, where the QR algorithm keeps them from the small ones.
  FL_DEVICE void sort(const Grid& b, const Grid& spare, Columns active) const {
    const int end = active.first + active.width;
    R most = 0, least = kInfinity<R>;
    Lanes::each(active.first, end, [&](int k) {
      R size = 0;
      for (int i = active.first; i < end; ++i) size += abs1(b(i, k)) + abs1(b(k, i));
      spare(k, 0) = size, most = fmax(most, size), least = fmin(least, size);
    });
    if (!(Lanes::largest(most) > -kGraded * Lanes::largest(-least))) return;
    Lanes::sync();
#pragma unroll 1
    for (int k = active.first; k + 1 < end; ++k) {
      int best = k;
      for (int i = k + 1; i < end; ++i) best = real(spare(i, 0)) > real(spare(best, 0)) ? i : best;
      Lanes::sync();
      Lanes::each(0, n_, [&](int i) { swap_if(true, b(i, k), b(i, best)); });
      Lanes::sync();
      Lanes::each(0, n_, [&](int j) { swap_if(true, b(k, j), b(best, j)); });
      if (Lanes::leads()) {
        swap_if(true, order[k], order[best]), swap_if(true, scales[k], scales[best]);
        swap_if(true, spare(k, 0), spare(best, 0));
      }
      Lanes::sync();
    }
  }

  // One pass. Returns whether it changed a scale.
  FL_DEVICE bool equalize(const Grid& b, Columns active) const {
    const int end = active.first + active.width;
    bool changed = false;
#pragma unroll 1
    for (int k = active.first; k < end; ++k) {
      R column = 0, row = 0;
      Lanes::each(active.first, end, [&](int i) { column += abs1(b(i, k)), row += abs1(b(k, i)); });
      column = Lanes::sum(column), row = Lanes::sum(row);
      if (!(fmin(column, row) > 0) || fmax(column, row) < 2 * fmin(column, row)) continue;
      const R old = scales[k], wanted = Scaling(sqrt(2 * row) / sqrt(column)).up;
      const Scaling<R> step(fmin(fmax(wanted, 1 / kRange / old), kRange / old));
      if (!(column * step.up + row * step.down < R(0.95) * (column + row))) continue;
      Lanes::sync();
      Lanes::each(0, n_, [&](int i) {
        if (i == k) {
          scales[k] = old * step.up;
        } else {
          b(i, k) = b(i, k) * step.up, b(k, i) = b(k, i) * step.down;
        }
      });
      Lanes::sync();
      changed = true;
    }
    return changed;
  }
};

}  // namespace fl
