// Gives the vectors that LAPACK has found the signs of core/phase.cuh.
#include "core/phase.cuh"
#include "cpu/cpu.h"
#include "cpu/lanes.h"

namespace fl {
namespace {

// Returns the factor.
template <class T>
T fix_sign(T* vector, int n) {
  using S = Real<T>;
  // Sizes are compared as integers, which vectorises and keeps NaN.
  using Bits = std::conditional_t<kIsSingle<T>, int32_t, int64_t>;
  Bits largest = 0;
  for (int i = 0; i < n; ++i)
    largest = greater(largest, bit_cast<Bits>(fabs(Phase<T>::size(vector[i]))));
  const Phase<T> phase{bit_cast<S>(largest)};
  if (!is_finite(phase.largest)) return 1;
  int place = n - 1;
  for (int i = 0; i < n; ++i) place = lesser(place, phase.qualifies(vector[i]) ? i : n);
  const T factor = phase.factor(vector[place]);
  for (int i = 0; i < n; ++i) vector[i] = vector[i] * factor;
  vector[place] = phase.peak();
  return factor;
}

template <class T>
T* column_of(const DenseColumns& all, int64_t index, int j) {
  return static_cast<T*>(all.data) + (index * all.columns + j) * all.rows;
}

}  // namespace

template <>
void sign_range<FL_VECTOR_BYTES>(const SignProblem& problem, Range range) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const auto [vectors, partners] = std::pair(problem.vectors, problem.partners);
    for (int64_t index = range.first; index < range.end; ++index) {
      for (int j = 0; j < vectors.columns; ++j) {
        const T factor = conj(fix_sign(column_of<T>(vectors, index, j), vectors.rows));
        if (j >= partners.columns) continue;
        T* partner = column_of<T>(partners, index, j);
        for (int i = 0; i < partners.rows; ++i) partner[i] = partner[i] * factor;
      }
    }
  });
}

}  // namespace fl
