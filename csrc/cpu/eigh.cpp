// eigh with a matrix in each lane: Householder reduction, and implicit QL on its basis.
// See LAPACK's syev.
//
// Each lane sweeps a block of its own. Elsewhere its rotations are the identity, so a matrix's
// result does not depend on its neighbours. Lanes with a graded matrix take Jacobi's method
// instead.
#include "core/householder.cuh"
#include "core/phase.cuh"
#include "core/ql_sweep.cuh"
#include "cpu/columns.h"
#include "cpu/group.h"
#include "eigh_small/grading.cuh"
#include "eigh_small/rotation.cuh"

namespace fl {
namespace {

template <class T>
class Eigensystems {
  using S = Real<T>;
  using V = Across<T>;
  using R = Lanes<S>;
  using Mask = typename R::Mask;

 public:
  Eigensystems(const EighProblem& problem, Group<T> group, V* scratch)
      : problem_(problem), group_(group), n_(problem.n), a_(scratch) {}

  void solve(Columns wanted) {
    load();
    const Mask graded = find_graded();
    if (graded.any()) set_aside(graded);
    reduce();
    if (problem_.vectors) form_basis();
    iterate();
    if (graded.any()) rotate_graded(graded);
    store(wanted);
  }

 private:
  const EighProblem& problem_;
  const Group<T> group_;
  const int n_;
  V* const a_;  // Column by column: the lower triangle, then the reflectors, then the vectors.
  V taus_[kLargestInLanes];
  TridiagonalEntry<R> t_[kLargestInLanes];
  R up_ = 0, info_ = 0;

  V* column(int j) const { return a_ + j * n_; }

  template <class Visit>
  void for_lower(Visit visit) {
    for (int j = 0; j < n_; ++j) {
      for (int i = j; i < n_; ++i) visit(column(j)[i]);
    }
  }

  void load() {
    group_.template load<Entries::kHermitian>(problem_.a, n_, n_, a_);
    R largest = 0;
    for_lower([&](V x) { largest = fmax(largest, magnitude(x)); });
    const Scaling<R> scaling(largest);
    up_ = scaling.up, info_ = select(scaling.finite, R(kSolved), R(kNotFinite));
    for_lower([&](V& x) { x = select(scaling.finite, x * scaling.down, V(0)); });
  }

  Mask find_graded() const {
    R sizes[kLargestInLanes];
    Mask graded = Mask();
    for (int j = 0; j < n_; ++j) sizes[j] = 0;
    for (int j = 0; j < n_; ++j) {
      for (int i = j; i < n_; ++i) {
        const R size = magnitude(column(j)[i]);
        sizes[i] = fmax(sizes[i], size), sizes[j] = fmax(sizes[j], size);
      }
      const Mask large = is_large(magnitude(column(j)[j]), true) | is_large(sizes[j], false);
      graded = graded | (select(large, R(0), sizes[j]) > 0);
    }
    return graded;
  }

  V& aside(int i, int j) const { return a_[(n_ + j) * n_ + i]; }

  // Moves the graded matrices behind the others. The identity is left as their basis.
  void set_aside(Mask graded) {
    for (int j = 0; j < n_; ++j) {
      for (int i = j; i < n_; ++i) {
        aside(j, i) = conj(aside(i, j) = select(graded, column(j)[i], V(0)));
        column(j)[i] = select(graded, V(0), column(j)[i]);
      }
    }
  }

  void rotate_graded(Mask graded) {
    R d[kLargestInLanes];
    for (int j = 0; j < n_; ++j) d[j] = real(aside(j, j));
    Mask unsettled = graded;
    for (int sweep = 0; sweep < kMaxSweeps && unsettled.any(); ++sweep) {
      unsettled = Mask();
      for (int p = 0; p < n_; ++p) {
        for (int q = p + 1; q < n_; ++q) unsettled = unsettled | rotate(p, q, d);
      }
    }
    for (int j = 0; j < n_; ++j) t_[j].d = select(graded, d[j], t_[j].d);
    info_ = select(unsettled, R(kInaccurate), info_);
  }

  // Returns the lanes that needed it.
  Mask rotate(int p, int q, R* d) {
    const Mask rotates = is_coupled(aside(p, q), d[p], d[q], R(kEpsilon<S>));
    if (!rotates.any()) return rotates;
    const auto rotation = Rotation<V>::annihilating(d[p], d[q], aside(p, q)).only_where(rotates);
    d[p] = d[p] - rotation.shift, d[q] = d[q] + rotation.shift;
    aside(q, p) = conj(aside(p, q) = select(rotates, V(0), aside(p, q)));
    for (int i = 0; i < n_; ++i) {
      if (problem_.vectors) rotation.apply_right(column(p)[i], column(q)[i]);
      if (i == p || i == q) continue;
      rotation.apply_right(aside(i, p), aside(i, q));
      aside(p, i) = conj(aside(i, p)), aside(q, i) = conj(aside(i, q));
    }
    return rotates;
  }

  void reduce() {
    for (int k = 0; k + 1 < n_; ++k) {
      V *v = column(k), w[kLargestInLanes];
      const Reflector<V> h(v[k + 1], tree_sum(k + 2, n_, [&](int i) { return squared(v[i]); }));
      t_[k] = {real(v[k]), h.beta};
      taus_[k] = h.tau;
      for (int i = k + 1; i < n_; ++i) v[i] = v[i] * h.scale, w[i] = V(0);
      v[k + 1] = V(1);
      for (int j = k + 1; j < n_; ++j) {
        const V* a = column(j);
        // The diagonal may be far larger than the rest, so it comes last.
        V sum(0);
        for (int i = j + 1; i < n_; ++i) {
          w[i] = add_product(w[i], a[i], v[j]);
          sum = add_product(sum, conj(a[i]), v[i]);
        }
        w[j] = (w[j] + sum) + v[j] * real(a[j]);
      }
      const R vav = tree_sum(k + 1, n_, [&](int i) { return real_dot(v[i], w[i]); });
      for (int i = k + 1; i < n_; ++i) w[i] = update_entry(h.tau, v[i], w[i], vav);
      for (int j = k + 1; j < n_; ++j) {
        V *a = column(j), vj = conj(v[j]), wj = conj(w[j]);
        for (int i = j; i < n_; ++i)
          a[i] = subtract_product(subtract_product(a[i], v[i], wj), w[i], vj);
      }
    }
    t_[n_ - 1] = {real(column(n_ - 1)[n_ - 1]), 0};
  }

  // In place, from the last column to the first. Column k needs the reflector in column k - 1.
  void form_basis() {
    for (int k = n_ - 1; k >= 0; --k) {
      for (int i = 0; i < n_; ++i) column(k)[i] = V(i == k);
      if (k == 0) return;
      const V* v = column(k - 1);
      for (int j = k; j < n_; ++j) {
        V *x = column(j), sum(0);
        for (int i = k; i < n_; ++i) sum = add_product(sum, conj(v[i]), x[i]);
        sum = sum * taus_[k - 1];
        for (int i = k; i < n_; ++i) x[i] = subtract_product(x[i], v[i], sum);
      }
    }
  }

  void iterate() {
    R largest = 0;
    for (int i = 0; i < n_; ++i) largest = fmax(largest, fmax(fabs(t_[i].d), fabs(t_[i].e)));
    const Deflation<R> deflation(largest, false);
    for (int sweeps = 0;; ++sweeps) {
      // Each lane's first block, or -1. The others are the ends of the run of couplings at row i.
      R first = -1, last = -1, second = 1, bottom = 0, run_last = 0, run_bottom = 0;
      TridiagonalEntry<R> top{0, 1};
      for (int i = n_ - 1; i >= 0; --i) {
        const auto coupled = deflation.couples(t_[i]);
        run_last = select(coupled, run_last, R(i)),
        run_bottom = select(coupled, run_bottom, t_[i].d);
        first = select(coupled, R(i), first);
        last = select(coupled, run_last, last), bottom = select(coupled, run_bottom, bottom);
        top = {select(coupled, t_[i].d, top.d), select(coupled, t_[i].e, top.e)};
        second = select(coupled, t_[lesser(i + 1, n_ - 1)].d, second);
      }
      if (last.largest() < 0) return;
      if (sweeps == 30 * n_) return void(info_ = select(last < 0, info_, R(kInaccurate)));
      sweep(QlSweep<R>(top, second, bottom), first, last);
    }
  }

  void sweep(QlSweep<R> chase, R first, R last) {
    const int lowest = -select(last < 0, R(-n_), -first).largest(), highest = last.largest();
    for (int i = highest - 1; i >= lowest; --i) {
      const auto active = (first <= R(i)) & (R(i) < last);
      QlSweep<R> next = chase;
      const TridiagonalEntry<R> entry = next.rotate(t_[i]), old = t_[i + 1];
      const R coupling = select(last == R(i + 1), R(0), entry.e);
      t_[i + 1] = {select(active, entry.d, old.d), select(active, coupling, old.e)};
      for (R QlSweep<R>::* part : {&QlSweep<R>::g, &QlSweep<R>::p, &QlSweep<R>::below}) {
        chase.*part = select(active, next.*part, chase.*part);
      }
      // Until its block begins, a lane keeps the ones that a sweep starts with.
      chase.s = select(active, next.s, R(1)), chase.c = select(active, next.c, R(1));
      const auto ends = first == R(i);
      t_[i] = {select(ends, next.first_entry().d, t_[i].d),
               select(ends, next.first_entry().e, t_[i].e)};
      if (!problem_.vectors) continue;
      next.s = select(active, next.s, R(0)), next.c = chase.c;
      V *x = column(i), *y = column(i + 1);
      for (int row = 0, n = n_; row < n; ++row) next.apply(x[row], y[row]);
    }
  }

  void store(Columns wanted) {
    const int n = n_;
    R ranks[kLargestInLanes];
    for (int j = 0; j < n; ++j) {
      ranks[j] = R(-wanted.first);
      for (int i = 0; i < n; ++i) {
        ranks[j] = ranks[j] + select(i < j ? t_[i].d <= t_[j].d : t_[i].d < t_[j].d, R(1), R(0));
      }
      info_ = select(is_finite(t_[j].d * up_), info_, R(kInaccurate));
      if (!problem_.vectors) continue;
      renormalize(column(j), n);
      fix_phase<1>(n, [&](int i) -> V& { return column(j)[i]; });
    }
    for (int lane = 0; lane < group_.count; ++lane) {
      const int64_t index = group_.first + lane;
      const bool failed = (problem_.info[index] = info_.at[lane]) != kSolved;
      for (int j = 0; j < n; ++j) {
        const int rank = failed ? j : ranks[j].at[lane];
        if (rank < 0 || rank >= wanted.width) continue;
        const int64_t place = index * wanted.width + rank;
        static_cast<S*>(problem_.values)[place] =
            failed ? kNan<S> : t_[j].d.at[lane] * up_.at[lane];
        if (!problem_.vectors) continue;
        T* vector = static_cast<T*>(problem_.vectors) + place * n;
        const V* from = column(j);
        for (int i = 0; i < n; ++i)
          vector[i] = failed ? not_a_number<T>() : in_lane<T>(from[i], lane);
      }
    }
  }
};

}  // namespace

template <>
void eigh_range<FL_VECTOR_BYTES>(const EighProblem& problem, Columns wanted, Range range) {
  in_groups(problem.dtype, range, [&](auto group, auto* scratch) {
    Eigensystems(problem, group, scratch).solve(wanted);
  });
}

}  // namespace fl
