// The reflector H = I - tau v vᴴ with Hᴴ x = beta e, beta real, where e picks the entry `alpha` of
// x. v is 1 at that entry and scale·x elsewhere. x comes from a matrix scaled to entries near 1.
#pragma once

#include "core/scalar.cuh"

namespace fl {

template <class T>
struct Reflector {
  using R = Real<T>;
  R beta;
  T tau, scale;

  // `rest` is the squared norm of x without alpha. As in LAPACK, H = I if x is a real multiple of
  // e. So it is for a negligible x: the trailing block of a low-rank matrix decays towards
  // underflow, where a reflector would not be orthogonal. NaN always spreads.
  // There are no branches, so T may also be a vector of the CPU.
  FL_DEVICE Reflector(T alpha, R rest) {
    const R whole = rest + squared(alpha);
    const auto real_multiple =
        (rest + imag(alpha) * imag(alpha) < kSmallestNormal<R>)&(whole == whole);
    const auto trivial = real_multiple | (whole <= kNegligibleSquare<T>);
    beta = -copysign(root(whole), real(alpha));
    const T pivot = alpha - T(beta);
    tau = from_parts<T>(divide(-real(pivot), beta), divide(-imag(pivot), beta));
    if constexpr (kIsComplex<T>) {
      scale = T(divide(pivot.re, squared(pivot)), divide(-pivot.im, squared(pivot)));
    } else {
      scale = divide(R(1), pivot);
    }
    beta = select(trivial, real(alpha), beta);
    tau = select(trivial, T(0), tau);
    scale = select(trivial, T(0), scale);
  }
};

// An entry of w in Hᴴ A H = A - v wᴴ - w vᴴ, from that entry of v and of A v, and vᴴ A v.
template <class T>
FL_DEVICE T update_entry(T tau, T v, T av, Real<T> vav) {
  return tau * av - v * (Real<T>(0.5) * squared(tau) * vav);
}

}  // namespace fl
