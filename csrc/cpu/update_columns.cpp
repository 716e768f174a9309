// The factor of L Lᴴ ± V Vᴴ at any n, a matrix at a time. The vector registers run down a column.
// See LINPACK's chud and chdd.
//
// Columns pass through a dense panel, so that a row-major factor is read in whole cache lines.
#include "cholesky/givens.cuh"
#include "core/matrix.cuh"
#include "cpu/cpu.h"

namespace fl {
namespace {

// Calls visit(i, j) for the lower triangle's entries in some columns, in the order of its memory.
template <class T, class Visit>
FL_DEVICE void for_lower(Matrix<T> a, int n, int first, int end, Visit visit) {
  if (a.row_major()) {
    for (int i = first; i < n; ++i) {
      for (int j = first; j < lesser(end, i + 1); ++j) visit(i, j);
    }
  } else {
    for (int j = first; j < end; ++j) {
      for (int i = j; i < n; ++i) visit(i, j);
    }
  }
}

// Returns info.
template <class T, bool kDown>
int update(const UpdateProblem& problem, int64_t index, T* panel) {
  const int n = problem.n, count = greater(problem.vectors, 1);
  const Matrix<T> l(problem.l, index), out(problem.factor, index), given(problem.v, index);
  T* const vectors = panel + kUpdatePanel * n;
  for (int64_t p = 0; p < count; ++p) {
    for (int i = 0; i < n; ++i) vectors[p * n + i] = given.load(i, p, problem.vectors);
  }
  for (int first = 0; first < n; first += kUpdatePanel) {
    const int end = lesser(first + kUpdatePanel, n);
    const auto column = [=](int j) { return panel + (j - first) * n; };
    for_lower(l, n, first, end, [=](int i, int j) { column(j)[i] = l.load(i, j); });
    for (int64_t p = 0; p < count; ++p) {
      for (int j = first; j < end; ++j) {
        T* __restrict x = column(j), * __restrict v = vectors + p * n;
        const auto givens = Givens<T, kDown>::annihilating(x[j], v[j]);
        for (int i = j + 1; i < n; ++i) givens.apply(x[i], v[i]);
      }
    }
    for (int j = first; j < end; ++j) {
      if (!is_finite(real(column(j)[j]))) return j + 1;
    }
    for_lower(out, n, first, end, [=](int i, int j) { out.store(i, j, column(j)[i]); });
  }
  return 0;
}

}  // namespace

template <>
void update_columns_range<FL_VECTOR_BYTES>(const UpdateProblem& problem, Range range) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int64_t entries = int64_t(problem.n) * problem.n;
    for (int64_t index = range.first; index < range.end; ++index) {
      T* out = Matrix<T>(problem.factor, index).data;
      std::memset(static_cast<void*>(out), 0, entries * sizeof(T));
      const auto run = problem.downdate ? update<T, true> : update<T, false>;
      if (!(problem.info[index] = run(problem, index, static_cast<T*>(range.scratch)))) continue;
      for (int64_t i = 0; i < entries; ++i) out[i] = not_a_number<T>();
    }
  });
}

}  // namespace fl
