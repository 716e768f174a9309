// B = Z H Zᴴ, with a triangular H that keeps a 2×2 block for each pair of a real matrix.
// See LAPACK's gehd2 and lahqr. Francis's double shift serves complex matrices too.
#pragma once

#include "core/householder.cuh"
#include "core/team.cuh"
#include "eig/two_by_two.cuh"

namespace fl {

template <class T, int kLanes>
class Schur {
  using R = Real<T>;
  using C = Complex<R>;
  using Lanes = Team<kLanes>;
  using Grid = typename Lanes::template Grid<T>;
  // In sweeps without a deflation: between exceptional shifts, and until the norm sets the test.
  static constexpr int kExceptional = 10, kPatience = 30;

 public:
  Grid h, z;  // h begins as B, with entries below 2.
  typename Lanes::template Array<C> values;

  FL_HOST_DEVICE Schur(typename Lanes::Space& space, int n, bool with_z)
      : h(space.template grid<T>(n, n)),
        z(space.template grid<T>(n, n)),
        values(space.template array<C>(n)),
        v_(space.template array<T>(n)),
        n_(n),
        with_z_(with_z) {}

  // Returns whether it converged.
  FL_DEVICE bool run(int most_sweeps) const {
    Lanes::each(0, with_z_ ? n_ : 0, [&](int i) {
      for (int j = 0; j < n_; ++j) z(i, j) = R(i == j);
    });
#pragma unroll 1
    for (int k = 1; k + 1 < n_; ++k) reduce_column(k);
    int sweeps = 0;
#pragma unroll 1
    for (int last = n_ - 1; last >= 0;) {
      const int first = deflate(last, sweeps > kPatience);
      if (last - first < 2) {
        finish(first, last);
        last = first - 1, sweeps = 0;
      } else {
        if (++sweeps > most_sweeps) return false;
        sweep(first, last, sweeps);
      }
    }
    return true;
  }

 private:
  typename Lanes::template Array<T> v_;
  int n_;
  bool with_z_;

  // Makes column k - 1 zero below row k.
  FL_DEVICE void reduce_column(int k) const {
    R most = 0, rest = 0;
    Lanes::each(k, n_, [&](int i) { most = fmax(most, magnitude(h(i, k - 1))); });
    const Scaling<R> scaling(Lanes::largest(most));
    Lanes::each(k + 1, n_, [&](int i) { rest += squared(h(i, k - 1) * scaling.down); });
    const Reflector<T> reflector(h(k, k - 1) * scaling.down, Lanes::sum(rest));
    Lanes::sync();
    Lanes::each(k, n_, [&](int i) {
      v_[i] = i == k ? T(1) : h(i, k - 1) * scaling.down * reflector.scale;
      h(i, k - 1) = i == k ? reflector.beta * scaling.up : 0;
    });
    Lanes::sync();
    Lanes::each(k, n_, [&](int j) {
      T sum = 0;
      for (int i = k; i < n_; ++i) sum = add_product(sum, conj(v_[i]), h(i, j));
      sum = sum * conj(reflector.tau);
      for (int i = k; i < n_; ++i) h(i, j) = subtract_product(h(i, j), v_[i], sum);
    });
    Lanes::sync();
    on_rows(n_, [&](const Grid& m, int i) {
      T sum = 0;
      for (int j = k; j < n_; ++j) sum = add_product(sum, m(i, j), v_[j]);
      sum = sum * reflector.tau;
      for (int j = k; j < n_; ++j) m(i, j) = subtract_product(m(i, j), sum, conj(v_[j]));
    });
    Lanes::sync();
  }

  // Calls change(m, i) for the first rows of H, and for all of Z.
  template <class Change>
  FL_DEVICE void on_rows(int rows, Change change) const {
    Lanes::each(0, rows + with_z_ * n_, [&](int i) {
      change(Grid{{i < rows ? h.entries.first : z.entries.first}, h.pitch},
             i < rows ? i : i - rows);
    });
  }

  // The second test keeps small eigenvalues' digits: Ahues and Tisseur, "A new deflation criterion
  // for the QR algorithm", 1997.
  FL_DEVICE bool is_negligible(int k, bool beside_the_norm) const {
    const R below = abs1(h(k, k - 1));
    if (below <= (beside_the_norm ? kEpsilon<R> : kNegligibleSquare<R>)) return true;
    R near = abs1(h(k - 1, k - 1)) + abs1(h(k, k));
    if (near == 0)
      near = (k > 1 ? abs1(h(k - 1, k - 2)) : 0) + (k + 1 < n_ ? abs1(h(k + 1, k)) : 0);
    if (below > kEpsilon<R> * near) return false;
    const R above = abs1(h(k - 1, k)), own = abs1(h(k, k)), gap = abs1(h(k - 1, k - 1) - h(k, k));
    const R scale = fmax(below, above) + fmax(own, gap);
    return fmin(below, above) * (fmax(below, above) / scale) <=
           fmax(kNegligibleSquare<R>, kEpsilon<R> * fmin(own, gap) * (fmax(own, gap) / scale));
  }

  // The first row of the unreduced block that ends at `last`.
  FL_DEVICE int deflate(int last, bool beside_the_norm) const {
    int first = 0;
    Lanes::each(1, last + 1, [&](int k) { first = is_negligible(k, beside_the_norm) ? k : first; });
    first = -Lanes::least(-first);
    Lanes::sync();
    if (first > 0 && Lanes::leads()) h(first, first - 1) = 0;
    Lanes::sync();
    return first;
  }

  // Applies the reflector of x, in `size` rows and columns from k on, and returns its beta. Until
  // the caller's next sync, lanes may still be writing those columns.
  FL_DEVICE R reflect(int k, int size, int last, T x0, T x1, T x2) const {
    const Scaling<R> scaling(fmax(magnitude(x0), fmax(magnitude(x1), magnitude(x2))));
    x1 = x1 * scaling.down, x2 = x2 * scaling.down;
    const Reflector<T> reflector(x0 * scaling.down, squared(x1) + squared(x2));
    const auto apply = [&](T& a, T& b, T& c, T v1, T v2, T tau) {
      const T third = size == 3 ? c : T(0);
      const T sum = add_product(add_product(a, v1, b), v2, third) * tau;
      a = a - sum, b = subtract_product(b, conj(v1), sum);
      if (size == 3) c = subtract_product(third, conj(v2), sum);
    };
    const T v1 = x1 * reflector.scale, v2 = x2 * reflector.scale;
    Lanes::each(k, n_, [&](int j) {
      apply(h(k, j), h(k + 1, j), h(k + size - 1, j), conj(v1), conj(v2), conj(reflector.tau));
    });
    Lanes::sync();
    on_rows(lesser(k + 3, last) + 1, [&](const Grid& m, int i) {
      apply(m(i, k), m(i, k + 1), m(i, k + size - 1), v1, v2, reflector.tau);
    });
    return reflector.beta * scaling.up;
  }

  // For a block of one or two rows.
  FL_DEVICE void finish(int k, int last) const {
    if (k == last) {
      if (Lanes::leads()) values[k] = as_complex(h(k, k));
      return Lanes::sync();
    }
    const T below = h(last, k);
    const TwoByTwo<T> block(h(k, k), h(k, last), below, h(last, last));
    Lanes::sync();
    if (!block.is_pair) reflect(k, 2, last, block.lead, below, 0);
    Lanes::sync();
    if (Lanes::leads()) values[k] = block.first, values[last] = block.second;
    if (Lanes::leads() && !block.is_pair) {
      h(k, k) = from_parts<T>(block.first.re, block.first.im), h(last, k) = 0;
      h(last, last) = from_parts<T>(block.second.re, block.second.im);
    }
    Lanes::sync();
  }

  // Exceptional ones break the cycles of matrices such as permutations.
  FL_DEVICE TwoByTwo<T> shifts(int first, int last, int sweeps) const {
    T a = h(last - 1, last - 1), b = h(last - 1, last), c = h(last, last - 1), d = h(last, last);
    if (sweeps % kExceptional == 0) {
      const bool top = sweeps % (2 * kExceptional);
      const int k = top ? first : last - 2;
      const R size = abs1(h(k + 1, k)) + abs1(h(k + 2, k + 1));
      a = d = (top ? h(first, first) : d) + T(R(0.75) * size);
      b = R(-0.4375) * size, c = size;
    }
    TwoByTwo<T> both(a, b, c, d);
    if (!both.is_pair) both.first = both.second;
    return both;
  }

  FL_DEVICE void sweep(int first, int last, int sweeps) const {
    const TwoByTwo<T> both = shifts(first, last, sweeps);
    const C corner = as_complex(h(first, first));
    const C p = corner - both.first, q = corner - both.second;
    const R down = Scaling(abs1(q) + abs1(h(first + 1, first))).down;
    const T below = h(first + 1, first) * down;
    const C product = p * (q * down), sum = p + (as_complex(h(first + 1, first + 1)) - both.second);
    T x0 = add_product(from_parts<T>(product.re, product.im), below, h(first, first + 1));
    T x1 = below * from_parts<T>(sum.re, sum.im), x2 = below * h(first + 2, first + 1);
    Lanes::sync();
#pragma unroll 1
    for (int k = first; k < last; ++k) {
      const int size = lesser(3, last - k + 1);
      if (k > first)
        x0 = h(k, k - 1), x1 = h(k + 1, k - 1), x2 = size == 3 ? h(k + 2, k - 1) : T(0);
      const R beta = reflect(k, size, last, x0, x1, x2);
      if (k > first) Lanes::each(k, k + size, [&](int i) { h(i, k - 1) = i == k ? beta : 0; });
      Lanes::sync();
    }
  }
};

}  // namespace fl
