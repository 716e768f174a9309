// Passes over one column-major matrix, before and after LAPACK.
#pragma once

#include <algorithm>

#include "core/matrix.cuh"

namespace fl::lapack {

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

// Matrix `index` of a dense array of column-major ones.
template <class T>
Matrix<T> dense(void* all, int64_t index, int rows, int columns) {
  return Matrix<T>::column_major(static_cast<T*>(all) + index * rows * columns, rows);
}

// Of the entries in the band. A transposition takes few rows at a time, which stay in the cache.
template <class From, class To>
void copy(Matrix<From> from, Matrix<To> to, int rows, int columns, Band band = {}) {
  if (to.row_major()) {
    from = from.transposed(), to = to.transposed(), band = band.transposed();
    std::swap(rows, columns);
  }
  const bool plain = from.row_step == sizeof(From) && to.row_step == sizeof(To) &&
                     is_conjugated(from) == is_conjugated(to);
  const int side = plain ? greater(rows, 1) : 8;
  for (int top = 0; top < rows; top += side) {
    for (int j = 0; j < columns; ++j) {
      const int first = greater(top, j - band.high),
                end = lesser(lesser(top + side, rows), j - band.low + 1);
      if (plain && first < end) {
        std::transform(from.address(first, j), from.address(end, j), to.address(first, j),
                       [](From x) { return converted<To>(x); });
      }
      for (int i = first; i < end && !plain; ++i) to.store(i, j, converted<To>(from.load(i, j)));
    }
  }
}

// The largest magnitude of neighbouring entries. Integers vectorise, and keep NaN.
template <class T>
Real<T> largest(const T* entries, int64_t count) {
  const auto* parts = reinterpret_cast<const Real<T>*>(entries);
  int bits = 0;
  for (int64_t i = 0; i < count << kIsComplex<T>; ++i)
    bits = greater(bits, leading_bits(parts[i]) & 0x7fffffff);
  return magnitude(from_leading_bits<Real<T>>(bits));
}

template <class T>
bool all_finite(const T* entries, int64_t count) {
  return is_finite(largest(entries, count));
}

// Scales them to near 1, and returns the power of two that undoes it.
template <class T>
int normalize(T* entries, int64_t count, Real<T> most) {
  const Scaling<Real<T>> scaling(most);
  for (int64_t i = 0; i < count; ++i) entries[i] = entries[i] * scaling.down;
  return exponent_of(scaling.up);
}

template <class T>
int normalize(T* entries, int64_t count) {
  return normalize(entries, count, largest(entries, count));
}

template <class T>
void fill(Matrix<T> a, int rows, int columns, T x) {
  if (a.row_major()) a = a.transposed(), std::swap(rows, columns);
  for (int j = 0; j < columns; ++j) {
    if (a.row_step == sizeof(T)) std::fill_n(a.address(0, j), rows, conj_if(a.conjugate, x));
    for (int i = 0; i < rows && a.row_step != sizeof(T); ++i) a.store(i, j, x);
  }
}

// Calls visit(below, above, on the diagonal) for each entry of the lower triangle and its mirror
// image.
template <class T, class Visit>
void for_pairs(const Matrix<T>& x, int n, Visit visit) {
  constexpr int kSide = 32;
  for (int top = 0; top < n; top += kSide) {
    for (int j = 0; j < lesser(n, top + kSide); ++j) {
      for (int i = greater(j, top); i < lesser(n, top + kSide); ++i)
        visit(*x.address(i, j), *x.address(j, i), i == j);
    }
  }
}

template <class T>
void mirror_lower(const Matrix<T>& x, int n) {
  for_pairs(x, n, [](T& below, T& above, bool on) { above = on ? T(real(below)) : conj(below); });
}

}  // namespace fl::lapack
