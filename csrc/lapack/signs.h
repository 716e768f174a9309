// Gives a vector that LAPACK has found the sign of core/phase.cuh, in passes that vectorise.
#pragma once

#include "core/phase.cuh"
#include "lapack/matrices.h"

namespace fl::lapack {

// Returns the factor, which is NaN for a vector that is not finite.
template <class T>
T fix_sign(T* vector, int n) {
  using R = Real<T>;
  using Bits = std::conditional_t<kIsSingle<T>, int32_t, int64_t>;  // These keep NaN.
  Bits largest = 0;
  for (int i = 0; i < n; ++i)
    largest = greater(largest, bit_cast<Bits>(fabs(Phase<T>::size(vector[i]))));
  const Phase<T> phase{bit_cast<R>(largest)};
  if (!is_finite(phase.largest)) return not_a_number<T>();
  const int place =
      std::find_if(vector, vector + n, [&](T x) { return phase.qualifies(x); }) - vector;
  const T factor = phase.factor(vector[place]);
  for (int i = 0; i < n; ++i) vector[i] = vector[i] * factor;
  vector[place] = phase.peak();
  return factor;
}

// Of each column. Returns whether all are finite.
template <class T>
bool fix_signs(const Matrix<T>& vectors, int rows, int columns) {
  for (int j = 0; j < columns; ++j) {
    if (!is_finite(real(fix_sign(vectors.address(0, j), rows)))) return false;
  }
  return true;
}

}  // namespace fl::lapack
