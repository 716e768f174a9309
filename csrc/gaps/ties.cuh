// The term of a gradient that couples two vectors: the skew part of X = Vᴴ gV, over their gap.
// _ops/shared/ties.py has the same rules in torch ops, and docs/accuracy.md gives the reasons.
//
// Where both are within rounding, the quotient is noise. The term is then a rate times the
// Hermitian part of X. The rate is zero for a loss on the tied subspace, and f' / 2f for one on V
// f(w) Vᴴ. The cotangents of the tied values tell which it is, and if they fit neither or both, it
// is NaN.
#pragma once

#include "core/matrix.cuh"
#include "gaps/gaps.h"

namespace fl {

template <class R>
struct EigenvectorTerms {
  R value, cotangent;
  R along;  // Its entry on the diagonal of X.
  R size;   // The largest entry of its cotangent.
  R rate = 0;
  R reach = kInfinity<R>;  // Beyond this gap, the quotient is better than the rate.
  bool idle = true;        // The loss reads neither its value nor those tied with it.
};
static_assert(sizeof(EigenvectorTerms<double>) == kVectorTermsBytes);

// Without its size, and the entry of X.
template <class R>
FL_DEVICE EigenvectorTerms<R> plain_terms(const GapProblem& problem, int64_t index, int j) {
  if (j >= problem.n) return {kNan<R>, 0, 0, 0};
  return {Matrix<R>(problem.values, index).load(0, j),
          Matrix<R>(problem.value_cotangents, index).load(0, j, problem.value_cotangents.data), 0,
          0};
}

template <class T>
class Ties {
  using R = Real<T>;
  using Terms = EigenvectorTerms<R>;

 public:
  // A numerator is noise up to this many times the rounding of the values.
  static constexpr R kQuiet = 16;

  FL_DEVICE Ties(const GapProblem& problem, int64_t index)
      : broadening_(problem.broadening),
        rounding_(problem.rounding),
        as_torch_(problem.as_torch),
        has_cotangent_(problem.value_cotangents.data) {
    const Matrix<R> values(problem.values, index);
    norm_ = fmax(fabs(values.load(0, 0)), fabs(values.load(0, problem.n - 1)));
  }

  FL_DEVICE R norm() const { return norm_; }
  FL_DEVICE bool is_near(R gap) const { return fabs(gap) <= rounding_ * norm_; }

  // Completes a vector's terms from all `count` plain ones, which are at(k).
  template <int kUnroll, class At>
  FL_DEVICE Terms settled(Terms mine, int count, At at) const {
    if (!has_cotangent_) return mine;
    R top = 0, most = 0, spread = 0, most_along = 0, spread_along = 0, unexplained = 0;
    const R own_rate = mine.cotangent / mine.along;
#pragma unroll(kUnroll)
    for (int k = 0; k < count; ++k) {
      const Terms other = at(k);
      top = fmax(top, magnitude(other.cotangent));
      if (!is_near(other.value - mine.value)) continue;
      most = fmax(most, magnitude(other.cotangent));
      spread = fmax(spread, magnitude(other.cotangent - mine.cotangent));
      most_along = fmax(most_along, fabs(other.along));
      spread_along = fmax(spread_along, fabs(other.along - mine.along));
      unexplained = fmax(unexplained, magnitude(other.cotangent - own_rate * other.along));
    }
    const R noise = kQuiet * rounding_ * mine.size, negligible = 4 * rounding_ * top;
    mine.idle = most <= negligible;
    if (spread <= sqrt(kEpsilon<T>) * most + negligible) {
      const bool fits_both = mine.size == 0
                                 ? !mine.idle && mine.value == 0
                                 : spread_along <= noise && (!mine.idle || most_along <= noise);
      if (fits_both) mine.rate = kNan<R>, mine.reach = noise / most;
      // A function's cotangents may be close by chance. Its rate then explains their spread.
      if (fits_both || mine.idle || !(unexplained < spread / 4)) return mine;
    }
    mine.reach = noise / most;
    const auto within_reach = [&](const Terms& other) {
      return fabs(other.value - mine.value) <= fmin(mine.reach, rounding_ * norm_);
    };
    R along = 0, cotangent = 0, misfit = 0;
#pragma unroll(kUnroll)
    for (int k = 0; k < count; ++k) {
      const Terms other = at(k);
      if (within_reach(other) && fabs(other.along) > fabs(along))
        along = other.along, cotangent = other.cotangent;
    }
    const R rate = cotangent / along;
#pragma unroll(kUnroll)
    for (int k = 0; k < count; ++k) {
      const Terms other = at(k);
      if (within_reach(other))
        misfit = fmax(misfit, magnitude(other.cotangent - rate * other.along));
    }
    const R tolerance = kQuiet * kQuiet * rounding_ + sqrt(kEpsilon<T>);
    mine.rate = misfit <= tolerance * most ? rate : kNan<R>;
    return mine;
  }

  // For the entry x of X, and the conjugate of its mirror image.
  FL_DEVICE T over_gap(T x, T mirrored, const Terms& row, const Terms& column) const {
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

  // The two bases of an SVD turn together by the gaps, and apart by the sums. `both` is the entry
  // of the sum of their X, and `apart` that of the skew part of the difference.
  FL_DEVICE T of_singular_pair(bool on_diagonal, T both, T mirrored, T apart, const Terms& row,
                               const Terms& column) const {
    const T entry = on_diagonal ? T(row.cotangent) : over_gap(both, mirrored, row, column);
    const R sum = row.value + column.value;
    const bool none =
        (on_diagonal && !kIsComplex<T>) ||
        vanishes(magnitude(apart), sum, row.size + column.size, row.idle && column.idle);
    return none ? entry : entry + divided(apart, sum);
  }

  FL_DEVICE static T divided(T x, R by) { return from_parts<T>(real(x) / by, imag(x) / by); }

 private:
  double broadening_;
  R rounding_, norm_;
  bool as_torch_, has_cotangent_;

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
