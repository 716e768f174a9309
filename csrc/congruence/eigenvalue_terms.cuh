// What V S Vᴴ needs to know of each eigenpair, and the entries of S that follow from two of them.
// All of it is in double precision. The same rules in torch ops are in _eigenvalue_functions.py and
// _ops/spectral_formulas.py.
#pragma once

#include "congruence/congruence.h"
#include "core/matrix.cuh"

namespace fl {

struct EigenvalueTerms {
  double point;         // The eigenvalue, shifted if the function says so.
  double value, slope;  // Of the function.
};
static_assert(sizeof(EigenvalueTerms) == kValueTermsBytes);

// Not inlined: pow alone is several hundred instructions.
template <class R>
FL_DEVICE_CALL EigenvalueTerms evaluate(SpectralFunction::Kind kind, double x, double power) {
  using Kind = SpectralFunction::Kind;
  if (kind == Kind::kLog) return {x, std::log(x), 1 / x};
  if (kind == Kind::kExp) return {x, std::exp(x), std::exp(x)};
  if (kind == Kind::kSqrt) return {x, sqrt(x), 0.5 / sqrt(x)};
  // This loses two digits at most, which single precision can spare, and takes half the time.
  const bool roughly = sizeof(R) == 4 && x > 0 && is_finite(x);
  const double value = roughly ? std::exp(power * std::log(x)) : std::pow(x, power);
  if (power == 0) return {x, value, 0};
  const bool ordinary = fabs(value) >= kSmallestNormal<double>;
  return {x, value, power * (ordinary ? value / x : std::pow(x, power - 1))};
}

// The value is not finite if the matrix failed, or the eigenvalue is outside the domain.
template <class R>
FL_DEVICE EigenvalueTerms terms_of_function(const VectorCongruence& problem, int64_t index, int j) {
  using Kind = SpectralFunction::Kind;
  const SpectralFunction& f = problem.function;
  EigenvalueTerms terms;
  if (f.kind == Kind::kTabulated) {
    const auto entry = [&](const Matrices& row) { return Matrix<double>(row, index).load(0, j); };
    terms = {entry(f.points), entry(f.values), entry(f.slopes)};
  } else {
    const Matrix<R> w(problem.eigenvalues, index);
    double x = w.load(0, j);
    const double largest = fmax(0.0, double(w.load(0, problem.n - 1)));
    if (f.kind == Kind::kClamp) {
      const double clamped = fmin(fmax(x, f.low), f.high);
      terms = {x, clamped, double(clamped == x)};
    } else {
      if (x < 0 && -x <= f.rounding * largest) x = 0;
      terms = evaluate<R>(f.kind, x + (f.relative ? f.shift * largest : f.shift), f.power);
    }
  }
  if (terms.point != terms.point || !is_finite(R(terms.value))) terms.value = kNan<double>;
  return terms;
}

// (f(a) - f(b)) / (a - b). The mean of the slopes stands in wherever it agrees with the quotient to
// within the quotient's own rounding error, which needs no threshold on the gap.
FL_DEVICE double divided_difference(const EigenvalueTerms& a, const EigenvalueTerms& b) {
  const double gap = a.point - b.point, rise = a.value - b.value, mean = (a.slope + b.slope) / 2;
  const double noise = kEpsilon<double> * ((fabs(a.value) + fabs(a.point * a.slope)) +
                                           (fabs(b.value) + fabs(b.point * b.slope)));
  if (gap == 0 || (is_finite(mean) && fabs(rise - mean * gap) <= noise)) return mean;
  return rise / gap;
}

// An entry of S, from the Hermitian part of Vᴴ cotangent V.
template <class T>
FL_DEVICE T weighed(T x, const EigenvalueTerms& row, const EigenvalueTerms& column) {
  const double weight = divided_difference(row, column);
  return from_parts<T>(real(x) * weight, imag(x) * weight);
}

}  // namespace fl
