// P B D = Q R for a B that is not wide, in a team's shared memory. See LAPACK's geqr2.
//
// D scales the columns by powers of two. P brings each step's largest row up, which keeps the
// digits of light rows in any order: Powell and Reid, "On applying Householder transformations to
// linear least squares problems", 1969. A lane keeps its rows throughout, so reflectors need no
// barrier.
#pragma once

#include "core/householder.cuh"
#include "core/team.cuh"

namespace fl {

template <class T, int kLanes>
struct TeamQr {
  using R = Real<T>;
  using Lanes = Team<kLanes>;
  template <class X>
  using Array = typename Lanes::template Array<X>;
  using Grid = typename Lanes::template Grid<T>;

  int rows, columns;
  Grid packed;  // R above the diagonal, and the reflectors from it down.
  Array<T> taus;
  Array<R> diagonal;
  Array<int> order;      // The row of B that each row comes from.
  Array<int> exponents;  // Of D⁻¹.

  FL_HOST_DEVICE TeamQr(typename Lanes::Space& space, int height, int width)
      : rows(height),
        columns(width),
        packed(space.template grid<T>(height, width)),
        taus(space.template array<T>(width)),
        diagonal(space.template array<R>(width)),
        order(space.template array<int>(height)),
        exponents(space.template array<int>(width)) {}

  FL_DEVICE T r(int i, int j) const { return i < j ? packed(i, j) : T(i == j ? diagonal[j] : 0); }

  // Returns whether B is finite.
  FL_DEVICE bool load(const Matrix<T>& b, bool hermitian) const {
    bool finite = true;
    Lanes::sync();
    Lanes::gather(
        rows, columns, b.row_major(),
        [&](int i, int j, bool valid) {
          return hermitian ? b.load_hermitian(i, j, valid) : b.load(i, j, valid);
        },
        [&](int i, int j, T x) { packed(i, j) = x, finite &= is_finite(magnitude(x)); });
    Lanes::sync();
    return !Lanes::any(!finite);
  }

  FL_DEVICE void normalize_rows() const {
    Lanes::each(0, rows, [&](int i) {
      R most = 0, length = 0;
      for (int j = 0; j < columns; ++j) most = fmax(most, magnitude(packed(i, j)));
      const R down = Scaling(most).down;
      for (int j = 0; j < columns; ++j) length += squared(packed(i, j) * down);
      const R inverse = most > 0 ? inverse_sqrt(length) : 0;
      for (int j = 0; j < columns; ++j) packed(i, j) = packed(i, j) * down * inverse;
    });
  }

  FL_DEVICE void factor() const {
    Lanes::each(0, rows, [&](int i) { order[i] = i; });
#pragma unroll 1
    for (int j = 0; j < columns; ++j) {
      const int exponent = normalize(packed.column(j), rows);
      if (Lanes::leads()) exponents[j] = exponent;
    }
#pragma unroll 1
    for (int k = 0; k < columns; ++k) eliminate(k);
    Lanes::sync();
  }

  // Scales a vector to entries near 1, and returns the power of two that undoes it.
  FL_DEVICE static int normalize(const Array<T>& x, int count) {
    R most = 0;
    Lanes::each(0, count, [&](int i) { most = fmax(most, magnitude(x[i])); });
    const Scaling<R> scaling(Lanes::largest(most));
    Lanes::each(0, count, [&](int i) { x[i] = x[i] * scaling.down; });
    return exponent_of(scaling.up);
  }

  // The first columns of X become those of Q X, or of Qᴴ X.
  FL_DEVICE void multiply(const Grid& x, int width, bool adjoint) const {
#pragma unroll 1
    for (int step = 0; step < columns; ++step) {
      const int k = adjoint ? step : columns - 1 - step;
      reflect(k, conj_if(adjoint, taus[k]), x, 0, width);
    }
  }

 private:
  // Of the columns from `first` to `end`. A warp takes several together, which share their
  // exchanges.
  template <int kCount = (kLanes == 1 ? 2 : 8)>
  FL_DEVICE void reflect(int k, T tau, const Grid& x, int first, int end) const {
#pragma unroll 1
    for (; first + kCount <= end; first += kCount) {
      T sums[kCount] = {};
      Lanes::each(k, rows, [&](int i) {
        const T v = conj(packed(i, k));
#pragma unroll
        for (int c = 0; c < kCount; ++c) sums[c] = add_product(sums[c], v, x(i, first + c));
      });
      Lanes::sums(sums);
      Lanes::each(k, rows, [&](int i) {
        const T v = packed(i, k) * tau;
#pragma unroll
        for (int c = 0; c < kCount; ++c)
          x(i, first + c) = subtract_product(x(i, first + c), v, sums[c]);
      });
    }
    if constexpr (kCount > 1) reflect<kCount / 2>(k, tau, x, first, end);
  }

  // Returns the magnitude of the entry that comes to (k, k).
  FL_DEVICE R pivot(int k) const {
    R own = -1;
    int row = k;
    Lanes::each(k, rows, [&](int i) {
      if (const R size = magnitude(packed(i, k)); size > own) own = size, row = i;
    });
    const R most = Lanes::largest(own);
    row = Lanes::least(own == most ? row : rows);
    Lanes::sync();
    if (row != k) {
      Lanes::each(0, columns, [&](int j) { swap_if(true, packed(k, j), packed(row, j)); });
      if (Lanes::leads()) swap_if(true, order[k], order[row]);
    }
    Lanes::sync();
    return most;
  }

  FL_DEVICE void eliminate(int k) const {
    const Scaling<R> scaling(pivot(k));
    R rest = 0;
    Lanes::each(k + 1, rows, [&](int i) { rest += squared(packed(i, k) * scaling.down); });
    const Reflector<T> h(packed(k, k) * scaling.down, Lanes::sum(rest));
    Lanes::sync();
    Lanes::each(k, rows, [&](int i) {
      packed(i, k) = i == k ? T(1) : packed(i, k) * scaling.down * h.scale;
    });
    if (Lanes::leads()) taus[k] = h.tau, diagonal[k] = h.beta * scaling.up;
    reflect(k, conj(h.tau), packed, k + 1, columns);
  }
};

}  // namespace fl
