// The term of a gradient that couples two vectors: the skew part of X = Vᴴ gV, over their gap.
// _ops/ties.py has the same rules in torch ops, and docs/accuracy.md gives the reasons.
//
// Where both are within rounding, the quotient is noise. The term is then a rate times the
// Hermitian part of X. The rate is zero for a loss on the tied subspace, and f' / 2f for one on V
// f(w) Vᴴ. The seeds of the tied values tell which it is, and if they fit neither or both, it is
// NaN.
#pragma once

#include "core/matrix.cuh"
#include "gaps/gaps.h"

namespace fl {

template <class R>
struct VectorNote {
  R value, seed;
  R along;  // Its entry on the diagonal of X.
  R size;   // The largest entry of its seed.
  R rate = 0;
  R reach = kInfinity<R>;  // Beyond this gap, the quotient is better than the rate.
  bool idle = true;        // The loss reads neither its value nor those tied with it.
};
static_assert(sizeof(VectorNote<double>) == kVectorNoteBytes);

// Without its size, and the entry of X.
template <class R>
FL_DEVICE VectorNote<R> plain_note(const GapProblem& problem, int64_t index, int j) {
  if (j >= problem.n) return {kNan<R>, 0, 0, 0};
  return {Matrix<R>(problem.values, index).load(0, j),
          Matrix<R>(problem.value_seeds, index).load(0, j, problem.value_seeds.data), 0, 0};
}

template <class T>
class Ties {
  using R = Real<T>;
  using Note = VectorNote<R>;

 public:
  FL_DEVICE Ties(const GapProblem& problem, int64_t index)
      : broadening_(problem.broadening),
        rounding_(problem.rounding),
        as_torch_(problem.as_torch),
        seeded_(problem.value_seeds.data) {
    const Matrix<R> values(problem.values, index);
    norm_ = fmax(fabs(values.load(0, 0)), fabs(values.load(0, problem.n - 1)));
  }

  FL_DEVICE bool is_near(R gap) const { return fabs(gap) <= rounding_ * norm_; }

  // Completes a note from all `count` plain ones, which are at(k).
  template <int kUnroll, class At>
  FL_DEVICE Note settled(Note mine, int count, At at) const {
    if (!seeded_) return mine;
    R top = 0, most = 0, spread = 0, most_along = 0, spread_along = 0;
#pragma unroll(kUnroll)
    for (int k = 0; k < count; ++k) {
      const Note other = at(k);
      top = fmax(top, magnitude(other.seed));
      if (!is_near(other.value - mine.value)) continue;
      most = fmax(most, magnitude(other.seed));
      spread = fmax(spread, magnitude(other.seed - mine.seed));
      most_along = fmax(most_along, fabs(other.along));
      spread_along = fmax(spread_along, fabs(other.along - mine.along));
    }
    const R noise = kQuiet * rounding_ * mine.size, negligible = 4 * rounding_ * top;
    mine.idle = most <= negligible;
    if (spread <= sqrt(kEpsilon<T>) * most + negligible) {
      const bool fits_both = mine.size == 0
                                 ? !mine.idle && mine.value == 0
                                 : spread_along <= noise && (!mine.idle || most_along <= noise);
      if (fits_both) mine.rate = kNan<R>, mine.reach = noise / most;
      return mine;
    }
    mine.reach = noise / most;
    const auto within_reach = [&](const Note& other) {
      return fabs(other.value - mine.value) <= fmin(mine.reach, rounding_ * norm_);
    };
    R along = 0, seed = 0, misfit = 0;
#pragma unroll(kUnroll)
    for (int k = 0; k < count; ++k) {
      const Note other = at(k);
      if (within_reach(other) && fabs(other.along) > fabs(along))
        along = other.along, seed = other.seed;
    }
    const R rate = seed / along;
#pragma unroll(kUnroll)
    for (int k = 0; k < count; ++k) {
      const Note other = at(k);
      if (within_reach(other)) misfit = fmax(misfit, magnitude(other.seed - rate * other.along));
    }
    const R tolerance = kQuiet * kQuiet * rounding_ + sqrt(kEpsilon<T>);
    mine.rate = misfit <= tolerance * most ? rate : kNan<R>;
    return mine;
  }

  // For the entry x of X, and the conjugate of its mirror image.
  FL_DEVICE T over_gap(T x, T mirrored, const Note& row, const Note& column) const {
    const T skew = x * R(0.5) - mirrored * R(0.5);
    const R gap = column.value - row.value;
    if (!broadening_ && !is_near(gap)) return divided(skew, gap);
    return at_tie(*this, skew, x * R(0.5) + mirrored * R(0.5), gap,
                  {fmax(fabs(row.value), fabs(column.value)), row.size + column.size,
                   row.rate / 2 + column.rate / 2, fmin(row.reach, column.reach)});
  }

  // Whether a quotient by one singular value, or the sum of two, is zero over zero.
  FL_DEVICE bool vanishes(R numerator, R sum, R size, bool idle) const {
    return idle && is_near(sum) && is_quiet(numerator, size);
  }

  FL_DEVICE static T divided(T x, R by) { return from_parts<T>(real(x) / by, imag(x) / by); }

 private:
  // A numerator is noise up to this many times the rounding of the values.
  static constexpr R kQuiet = 16;

  double broadening_;
  R rounding_, norm_;
  bool as_torch_, seeded_;

  struct Pair {
    R value, size, rate, reach;
  };

  FL_DEVICE bool is_quiet(R numerator, R size) const {
    return numerator <= kQuiet * rounding_ * size && is_finite(size);
  }

  FL_DEVICE_CALL static T at_tie(Ties ties, T skew, T hermitian, R gap, Pair pair) {
    if (ties.broadening_) {
      const double weight = gap / fma(double(gap), double(gap), ties.broadening_);
      return from_parts<T>(real(skew) * weight, imag(skew) * weight);
    }
    R least = kEpsilon<T> * fmin(4 * ties.norm_, 64 * pair.value);
    if (ties.is_quiet(magnitude(skew), pair.size)) {
      if (fabs(gap) > pair.reach) return divided(skew, gap);
      if (pair.rate == pair.rate) return hermitian * pair.rate;
      if (pair.size > 0 && ties.is_quiet(magnitude(hermitian), pair.size)) return T(0);
      least = pair.reach * (2 * kEpsilon<T> / (kQuiet * ties.rounding_));
    }
    return fabs(gap) > least || ties.as_torch_ ? divided(skew, gap) : not_a_number<T>();
  }
};

}  // namespace fl
