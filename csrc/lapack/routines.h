// Calls of the BLAS and LAPACK that torch has loaded.
#pragma once

#include "cpu/cpu.h"
#include "lapack/scratch.h"

namespace fl::lapack {

// By their real names.
enum Routine {
  kGemm,
  kTrsm,
  kPotrf,
  kPotri,
  kGetrf,
  kGetrs,
  kGeqrf,
  kOrgqr,
  kOrmqr,
  kSyevd,
  kGesdd,
  kGeev,
  kRoutines
};

// By routine, and by the order of Dtype. Fortran takes every argument by its address.
inline void* addresses[kRoutines][4];

template <class T, class... Arguments>
void call(Routine routine, Arguments&&... arguments) {
  const auto address = [](auto& x) {
    if constexpr (std::is_pointer_v<std::decay_t<decltype(x)>>) {
      return static_cast<const void*>(x);
    } else {
      return static_cast<const void*>(&x);
    }
  };
  using Function = void(decltype(address(arguments))...);
  reinterpret_cast<Function*>(addresses[routine][2 * kIsComplex<T> + !kIsSingle<T>])(
      address(arguments)...);
}

// Runs Solver<T, T> on each matrix, and in double precision on those for which that returns false.
// Both parameters of the solver are scalar types: the problem's, and the one that it works in.
template <template <class, class> class Solver, class Problem, class... Options>
void with_retry(const Problem& problem, Range range, const Options&... options) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    Solver<T, T> own{problem, options...};
    Solver<T, Wide<T>> wide{problem, options...};
    for (int64_t index = range.first; index < range.end; ++index) {
      if (!own.run(index) && kIsSingle<T>) wide.run(index);
    }
  });
}

// A matrix as BLAS reads it, which is a copy only if no `operation` gives it.
template <class T>
struct Operand {
  const T* data;
  int leading;
  char operation = 'N';

  Operand(const Matrix<T>& a, int rows, int columns, Scratch<T>& scratch)
      : data(a.data), leading(pitch(a)) {
    if (is_column_major(a, rows) && !is_conjugated(a)) return;
    if (is_column_major(a.transposed(), columns)) {
      leading = pitch(a.transposed()), operation = is_conjugated(a) ? 'C' : 'T';
    } else {
      const Matrix<T> own = scratch.matrix(rows, columns);
      copy(a, own, rows, columns);
      data = own.data, leading = rows;
    }
  }
};

// X = factor · T⁻¹ X, for a column-major X.
template <class T>
void trsm(const Matrix<T>& triangle, bool upper, bool unit, int n, int nrhs, const Matrix<T>& x,
          Scratch<T>& scratch, T factor = 1) {
  const Operand<T> t(triangle, n, n, scratch);
  call<T>(kTrsm, 'L', upper == (t.operation == 'N') ? 'U' : 'L', t.operation, unit ? 'U' : 'N', n,
          nrhs, factor, t.data, t.leading, x.data, pitch(x));
}

// out = factor · A B + kept · out, for a column-major result.
template <class T>
void gemm(const Matrix<T>& a, const Matrix<T>& b, int rows, int columns, int size_k,
          const Matrix<T>& out, Scratch<T> (&scratch)[2], T factor = 1, T kept = 0) {
  if (int64_t(rows) * columns <= 25 && size_k <= 5) {  // The call would take longer than the sums.
    for (int j = 0; j < columns; ++j) {
      for (int i = 0; i < rows; ++i) {
        T sum = 0;
        for (int k = 0; k < size_k; ++k) sum = add_product(sum, a.load(i, k), b.load(k, j));
        out.store(i, j, add_product(out.load(i, j, magnitude(kept) != 0) * kept, factor, sum));
      }
    }
    return;
  }
  const Operand<T> left(a, rows, size_k, scratch[0]), right(b, size_k, columns, scratch[1]);
  call<T>(kGemm, left.operation, right.operation, rows, columns, size_k, factor, left.data,
          left.leading, right.data, right.leading, kept, out.data, pitch(out));
}

}  // namespace fl::lapack
