// Moves a matrix of up to N×N between global memory and N lanes of a warp.
//
// Global accesses always run along the lanes. So a lane gets a column of a row-major matrix and a
// row of any other, and a square in shared memory turns the one into the other.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"

namespace fl {

// The entries (i, j) with i < rows, j < columns and j ≤ i + slack. The others count as zero.
struct Extent {
  int rows, columns, slack;
};

template <class T, int N>
struct LaneSquare {
  static constexpr int kPack = Pack<T>::kSize;

  struct alignas(16) Column {
    T at[N + kPack];
    FL_DEVICE T operator[](int i) const { return at[i]; }
  };

  Column columns[N];

  FL_DEVICE static int lane() { return threadIdx.x % N; }

  FL_DEVICE void write_row(const T (&row)[N]) {
#pragma unroll
    for (int j = 0; j < N; ++j) columns[j].at[lane()] = row[j];
  }

  FL_DEVICE void write_column(const T (&column)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) columns[lane()].at[i] = column[i];
  }

  FL_DEVICE void read_column(T (&column)[N]) const {
#pragma unroll
    for (int i = 0; i < N; i += kPack) {
      const Pack<T> pack = load_pack(columns[lane()].at + i);
#pragma unroll
      for (int p = 0; p < kPack; ++p) column[i + p] = pack.at[p];
    }
  }

  // Into the square.
  FL_DEVICE void stage(const Matrix<T>& source, Extent extent) {
    T line[N];
    load_line(source, extent, line);
    source.row_major() ? write_column(line) : write_row(line);
  }

  // Into registers. The square is scratch.
  FL_DEVICE void load_row(const Matrix<T>& source, Extent extent, T (&row)[N]) {
    load_line(source, extent, row);
    if (!source.row_major()) return;
    write_row(row);
    sync_warp();
    read_column(row);
    sync_warp();
  }

 private:
  FL_DEVICE static void load_line(const Matrix<T>& source, Extent extent, T (&line)[N]) {
    const bool down = source.row_major();
    const Matrix<T> along = down ? source.transposed() : source;
    const int first = down ? greater(0, lane() - extent.slack) : 0;
    const int end = down ? extent.rows : lesser(extent.columns, lane() + extent.slack + 1);
    const unsigned count =
        lane() < (down ? extent.columns : extent.rows) ? greater(0, end - first) : 0;
#pragma unroll
    for (int k = 0; k < N; ++k) line[k] = along.load(lane(), k, unsigned(k - first) < count);
  }
};

}  // namespace fl
