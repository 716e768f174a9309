// One matrix of a strided batch in global memory, as kernels read and write it.
//
// Strides are 32-bit byte counts, so that an address costs one instruction per index. Accesses take
// a predicate instead of standing under a branch, so that a run of loads is in flight together.
#pragma once

#include "core/scalar.cuh"

namespace fl {

FL_HOST_DEVICE constexpr int triangle_size(int side) { return side * (side + 1) / 2; }

struct Position {
  int row, column;
};

// Of entry `number` in a lower triangle that is numbered row by row.
FL_DEVICE Position triangle_position(int number) {
  int row = (sqrt(8.0f * number + 1) - 1) / 2;
  row -= triangle_size(row) > number;
  return {row, number - triangle_size(row)};
}

constexpr int kUnbounded = 1 << 29;

// The entries (i, j) with low ≤ j - i ≤ high.
struct Band {
  int low = -kUnbounded, high = kUnbounded;

  FL_DEVICE static Band lower() { return {-kUnbounded, 0}; }
  FL_DEVICE Band from(int i, int j) const { return {low + i - j, high + i - j}; }
  FL_DEVICE Band transposed() const { return {-high, -low}; }
  FL_DEVICE bool covers_entry(int i, int j) const { return low <= j - i && j - i <= high; }
  FL_DEVICE bool covers(int rows, int columns) const {
    return low <= 1 - rows && columns - 1 <= high;
  }
};

// Every entry, as the compiler can see.
struct NoBand {
  FL_DEVICE NoBand from(int, int) const { return {}; }
  FL_DEVICE NoBand transposed() const { return {}; }
  FL_DEVICE bool covers_entry(int, int) const { return true; }
  FL_DEVICE bool covers(int, int) const { return true; }
};

template <class T>
struct Matrix {
  T* data;
  int row_step, column_step;
  bool conjugate;

  FL_DEVICE Matrix(const Matrices& batch, int64_t index)
      : data(static_cast<T*>(batch.data) + index * batch.batch_stride),
        row_step(batch.row_stride * sizeof(T)),
        column_step(batch.column_stride * sizeof(T)),
        conjugate(batch.conjugate) {}

  FL_DEVICE static Matrix column_major(const T* first, int pitch) {
    return {const_cast<T*>(first), sizeof(T), int(pitch * sizeof(T)), false};
  }

  FL_DEVICE T* address(int i, int j) const {
    return advance(advance(data, i, row_step), j, column_step);
  }
  // Zero unless `valid`.
  FL_DEVICE T load(int i, int j, bool valid = true) const {
    return conj_if(conjugate, load_global(address(i, j), valid));
  }
  FL_DEVICE void store(int i, int j, T x, bool valid = true) const {
    store_global(address(i, j), conj_if(conjugate, x), valid);
  }

  // Entry (i, j) of the Hermitian matrix that the lower triangle defines.
  FL_DEVICE T load_hermitian(int i, int j, bool valid = true) const {
    const T x = load(greater(i, j), lesser(i, j), valid);
    return i == j ? T(real(x)) : conj_if(i < j, x);
  }

  FL_DEVICE Matrix from(int i, int j) const {
    return {address(i, j), row_step, column_step, conjugate};
  }
  // From a column that may lie beyond 2³¹.
  FL_DEVICE Matrix far_right(int64_t j) const {
    return {reinterpret_cast<T*>(reinterpret_cast<intptr_t>(data) + j * column_step), row_step,
            column_step, conjugate};
  }
  FL_DEVICE Matrix transposed() const { return {data, column_step, row_step, conjugate}; }
  FL_DEVICE Matrix adjoint() const { return {data, column_step, row_step, !conjugate}; }
  // The leading `rows` rows, last first.
  FL_DEVICE Matrix upside_down(int rows) const {
    return {address(rows - 1, 0), -row_step, column_step, conjugate};
  }
  // Rows and columns last first, which turns an upper triangle into a lower one.
  FL_DEVICE Matrix reversed(int n) const {
    return {address(n - 1, n - 1), -row_step, -column_step, conjugate};
  }
  FL_DEVICE bool row_major() const { return std::abs(column_step) < std::abs(row_step); }
  // Whether 16-byte accesses can run down the columns, from any row that is a multiple of a pack.
  FL_DEVICE bool has_packed_columns() const {
    return row_step == sizeof(T) && (column_step | reinterpret_cast<uintptr_t>(data)) % 16 == 0;
  }

 private:
  FL_DEVICE Matrix(T* first, int down, int across, bool conjugated)
      : data(first), row_step(down), column_step(across), conjugate(conjugated) {}
};

// A failure flag begins with NaN if and only if its matrix failed: it is a factorisation's own
// result, which `info` has filled with NaN, or comes from `find_failures`. It may have no data.
template <class T>
FL_DEVICE bool has_failed(const Matrices& failure_flag, int64_t index) {
  const Real<T> first = real(Matrix<T>(failure_flag, index).load(0, 0, failure_flag.data));
  return first != first;
}

}  // namespace fl
