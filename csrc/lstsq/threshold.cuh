// The rules for the rank that both sizes of least squares share.
#pragma once

#include "core/matrix.cuh"
#include "lstsq/lstsq.h"

namespace fl {

// The most values that a matrix may keep, of its n.
FL_DEVICE int allowed_rank(const Matrices& given, int64_t index, int n) {
  if (!given.data) return n;
  return lesser<int64_t>(n, static_cast<const int64_t*>(given.data)[index * given.batch_stride]);
}

// A length whose power of two stands apart.
template <class R>
struct Length {
  R mantissa;
  int exponent;
};

// The threshold for one column's row of R⁻¹, in units of 2^unit.
template <class R>
FL_DEVICE R bound_of(const Threshold& threshold, Length<R> column, Length<R> whole, int unit) {
  const R absolute = shifted(threshold.atol, -unit);
  const R relative = shifted(R(threshold.rtol) * whole.mantissa, whole.exponent - unit);
  const R own = shifted(R(threshold.by_column) * column.mantissa, column.exponent - unit);
  return fmax(fmax(absolute, relative), own);
}

}  // namespace fl
