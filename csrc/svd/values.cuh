// The singular values of B, which SvdParts keeps as the eigenvalues that they came from.
#pragma once

#include "core/scalar.cuh"
#include "svd/svd.h"

namespace fl {

// Rounding leaves some of the values that should be zero below it. Cutting those off would make
// exact zeros and exact ties, so all within twice the lowest are lifted, in their order.
template <class R>
FL_DEVICE R lifted(const void* eigenvalues, int64_t place, int64_t last) {
  const R x = -static_cast<const R*>(eigenvalues)[place];
  const R deficit = static_cast<const R*>(eigenvalues)[last];
  return deficit > 0 && x < 2 * deficit ? (x + 2 * deficit) / 2 : fabs(x);
}

// Above this fraction of the largest, the eigensolver's values are within the tolerance.
FL_DEVICE double resolution(const SvdParts& parts, int n) { return parts.squares ? 1e-4 : 0.1 / n; }

// Value j of `count`.
template <class R>
FL_DEVICE R scaled_value(const SvdParts& parts, int64_t index, int count, int j) {
  const int64_t place = index * count + j, last = index * count + count - 1;
  if (parts.squares) return sqrt(lifted<double>(parts.eigenvalues, place, last));
  return lifted<R>(parts.eigenvalues, place, last);
}

template <class R>
FL_DEVICE double square_of(const SvdParts& parts, int64_t place) {
  if (parts.squares) return -static_cast<double*>(parts.eigenvalues)[place];
  return squared(double(static_cast<R*>(parts.eigenvalues)[place]));
}

template <class R>
FL_DEVICE void set_square(const SvdParts& parts, int64_t place, double square) {
  if (parts.squares) static_cast<double*>(parts.eigenvalues)[place] = -square;
  if (!parts.squares) static_cast<R*>(parts.eigenvalues)[place] = -sqrt(square);
}

}  // namespace fl
