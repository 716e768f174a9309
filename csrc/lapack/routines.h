// The BLAS and LAPACK that torch has loaded, and column-major matrices as those take them.
#pragma once

#include <algorithm>
#include <memory>

#include "core/matrix.cuh"

namespace fl::lapack {

enum Routine { kGemm, kTrsm, kPotrf, kPotri, kGetrf, kGetrs, kRoutines };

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

template <class T>
bool is_column_major(const Matrix<T>& a, int rows) {
  return a.row_step == sizeof(T) && a.column_step >= int64_t(rows * sizeof(T));
}

template <class T>
bool is_conjugated(const Matrix<T>& a) {
  return kIsComplex<T> && a.conjugate;
}

template <class T>
int pitch(const Matrix<T>& a) {
  return a.column_step / sizeof(T);
}

// Of the entries in the band. A transposition takes few rows at a time, which stay in the cache.
template <class T>
void copy(Matrix<T> from, Matrix<T> to, int rows, int columns, Band band = {}) {
  if (to.row_major()) {
    from = from.transposed(), to = to.transposed(), band = band.transposed();
    std::swap(rows, columns);
  }
  const bool plain = from.row_step == sizeof(T) && to.row_step == sizeof(T) &&
                     is_conjugated(from) == is_conjugated(to);
  const int side = plain ? greater(rows, 1) : 8;
  for (int top = 0; top < rows; top += side) {
    for (int j = 0; j < columns; ++j) {
      const int first = greater(top, j - band.high),
                end = lesser(lesser(top + side, rows), j - band.low + 1);
      if (plain && first < end)
        std::copy(from.address(first, j), from.address(end, j), to.address(first, j));
      for (int i = first; i < end && !plain; ++i) to.store(i, j, from.load(i, j));
    }
  }
}

template <class T>
void fill(Matrix<T> a, int rows, int columns, T x) {
  if (a.row_major()) a = a.transposed(), std::swap(rows, columns);
  for (int j = 0; j < columns; ++j) {
    if (a.row_step == sizeof(T)) std::fill_n(a.address(0, j), rows, conj_if(a.conjugate, x));
    for (int i = 0; i < rows && a.row_step != sizeof(T); ++i) a.store(i, j, x);
  }
}

// Memory for one matrix, taken when it is first needed.
template <class T>
class Scratch {
 public:
  Matrix<T> matrix(int rows, int columns) {
    if (!data_) data_.reset(new T[size_t(rows) * columns]);
    return Matrix<T>::column_major(data_.get(), rows);
  }

  // Where a result is formed: in its own place if LAPACK can write there.
  Matrix<T> for_result(const Matrix<T>& out, int rows, int columns) {
    return is_column_major(out, rows) && !is_conjugated(out) ? out : matrix(rows, columns);
  }

 private:
  std::unique_ptr<T[]> data_;
};

template <class T>
void deliver(const Matrix<T>& formed, const Matrix<T>& out, int rows, int columns) {
  if (formed.data != out.data) copy(formed, out, rows, columns);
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

// out = factor · A B, for a column-major result.
template <class T>
void gemm(const Matrix<T>& a, const Matrix<T>& b, int rows, int columns, int size_k,
          const Matrix<T>& out, Scratch<T> (&scratch)[2], T factor = 1) {
  const Operand<T> left(a, rows, size_k, scratch[0]), right(b, size_k, columns, scratch[1]);
  call<T>(kGemm, left.operation, right.operation, rows, columns, size_k, factor, left.data,
          left.leading, right.data, right.leading, T(0), out.data, pitch(out));
}

}  // namespace fl::lapack
