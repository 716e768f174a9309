// Both substitutions of one small system, whose unknowns a thread keeps in registers.
#pragma once

#include "core/scalar.cuh"

namespace fl {

// `columns[j][i]` is entry (i, j) of the triangle, with reciprocals on the diagonal.
template <class T, int N, class Column>
FL_DEVICE void substitute(const Column* columns, bool twice, T (&x)[N]) {
#pragma unroll
  for (int j = 0; j < N; ++j) {
    x[j] = x[j] * columns[j][j];
#pragma unroll
    for (int i = j + 1; i < N; ++i) x[i] = subtract_product(x[i], columns[j][i], x[j]);
  }
  if (!twice) return;
  // Keeps the compiler from holding the whole triangle in registers for the second substitution.
  asm volatile("" ::: "memory");
#pragma unroll
  for (int j = N - 1; j >= 0; --j) {
#pragma unroll
    for (int i = N - 1; i > j; --i) x[j] = subtract_product(x[j], conj(columns[j][i]), x[i]);
    x[j] = x[j] * conj(columns[j][j]);
  }
}

}  // namespace fl
