// One matrix of a strided batch, as kernels read and write it.
#pragma once

#include "core/scalar.cuh"

namespace fl {

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride, column_stride;
  bool conjugate;

  FL_DEVICE Matrix(T* first, int64_t rows, int64_t columns, bool conjugated = false)
      : data(first), row_stride(rows), column_stride(columns), conjugate(conjugated) {}

  FL_DEVICE Matrix(const Matrices& batch, int64_t index)
      : Matrix(static_cast<T*>(batch.data) + index * batch.batch_stride, batch.row_stride,
               batch.column_stride, batch.conjugate) {}

  FL_DEVICE T* address(int i, int j) const { return data + i * row_stride + j * column_stride; }
  FL_DEVICE T load(int i, int j) const { return conj_if(conjugate, *address(i, j)); }
  FL_DEVICE void store(int i, int j, T x) const { *address(i, j) = conj_if(conjugate, x); }

  // Entry (i, j) of the Hermitian matrix that the lower triangle defines.
  FL_DEVICE T load_hermitian(int i, int j) const {
    const T x = load(greater(i, j), lesser(i, j));
    return i == j ? T(real(x)) : conj_if(i < j, x);
  }

  FL_DEVICE Matrix from(int i, int j) const {
    return {address(i, j), row_stride, column_stride, conjugate};
  }
  FL_DEVICE Matrix transposed() const { return {data, column_stride, row_stride, conjugate}; }
  FL_DEVICE Matrix adjoint() const { return {data, column_stride, row_stride, !conjugate}; }
  // The leading `rows` rows, last first.
  FL_DEVICE Matrix upside_down(int rows) const {
    return {address(rows - 1, 0), -row_stride, column_stride, conjugate};
  }
  // Rows and columns last first, which turns an upper triangle into a lower one.
  FL_DEVICE Matrix reversed(int n) const {
    return {address(n - 1, n - 1), -row_stride, -column_stride, conjugate};
  }
  FL_DEVICE bool row_major() const { return std::abs(column_stride) < std::abs(row_stride); }
};

}  // namespace fl
