// Moves matrices between memory and the lanes, where each is dense and column-major.
#pragma once

#include "cpu/cpu.h"
#include "cpu/transpose.h"

namespace fl {
namespace {

// Those that are wanted. A Hermitian matrix's are the lower ones, with a real diagonal.
enum class Entries { kAll, kLower, kHermitian };

// The matrices that share the registers. Lanes beyond the batch repeat its last matrix.
template <class T>
struct Group {
  using V = Across<T>;
  using R = Lanes<Real<T>>;
  static constexpr int kCount = R::kCount;
  int64_t first;
  int count;

  FL_DEVICE int64_t index(int lane) const { return first + lesser(lane, count - 1); }

  // The entries that are not wanted may get any value.
  template <Entries kEntries = Entries::kAll>
  void load(const Matrices& batch, int rows, int columns, V* out) const {
    const T* matrices[kCount];
    for (int lane = 0; lane < kCount; ++lane) matrices[lane] = Matrix<T>(batch, index(lane)).data;
    if (Runs runs(batch, rows, columns); moves_in_runs(runs)) {
      do {
        R square[kCount];
#pragma GCC unroll 16
        for (int lane = 0; lane < kCount; ++lane) {
          read(square[lane], matrices[lane] + runs.start, runs.bytes());
        }
        transpose(square);
        runs.for_each([&](int k, int place) {
          out[place] = from_parts<V>(square[k * kParts], square[k * kParts + kParts - 1]);
        });
      } while (runs.advance());
      for (int i = 0; i < rows * columns && kIsComplex<T> && batch.conjugate; ++i) {
        out[i] = conj(out[i]);
      }
    } else {
      for (int i = 0; i < rows; ++i) {
        for (int j = 0; j < (kEntries == Entries::kAll ? columns : i + 1); ++j) {
          const int64_t offset = i * batch.row_stride + j * batch.column_stride;
          V& x = out[j * rows + i];
          if (batch.batch_stride == 0 || count == 1) {
            x = in_all(matrices[0][offset]);
          } else {
            for (int lane = 0; lane < kCount; ++lane) set_lane(x, lane, matrices[lane][offset]);
          }
          x = conj_if(batch.conjugate, x);
        }
      }
    }
    for (int i = 0; i < rows && kEntries == Entries::kHermitian; ++i) {
      out[i * rows + i] = V(real(out[i * rows + i]));
    }
  }

  void store(const V* from, int rows, int columns, const Matrices& batch) const {
    if (Runs runs(batch, rows, columns); moves_in_runs(runs)) {
      T* const matrix = Matrix<T>(batch, first).data;
      const int64_t stride = batch.batch_stride;
      const bool conjugate = batch.conjugate;
      const int lanes = count;
      do {
        R square[kCount] = {};
        runs.for_each([&](int k, int place) {
          const V x = conj_if(conjugate, from[place]);
          square[k * kParts + kParts - 1] = imag(x), square[k * kParts] = real(x);
        });
        transpose(square);
#pragma GCC unroll 16
        for (int lane = 0; lane < kCount; ++lane) {
          if (lane < lanes) write(square[lane], matrix + lane * stride + runs.start, runs.bytes());
        }
      } while (runs.advance());
      return;
    }
    for (int lane = 0; lane < count; ++lane) {
      const Matrix<T> out(batch, first + lane);
      for (int j = 0; j < columns; ++j) {
        for (int i = 0; i < rows; ++i) out.store(i, j, in_lane<T>(from[j * rows + i], lane));
      }
    }
  }

  // Into a dense array with so many entries for each matrix.
  FL_DEVICE void store(const V* from, int entries, void* dense) const {
    store(from, entries, 1, {dense, entries, 1, entries, false});
  }

 private:
  static constexpr int kParts = 1 + kIsComplex<T>, kRun = kCount / kParts;

  // Goes through a dense matrix's memory a register at a time. The last run overlaps the one
  // before.
  struct Runs {
    const int entries, rows;
    const int line;  // The entries of a row, if those are neighbours.
    const bool dense;
    int start = 0;

    FL_DEVICE Runs(const Matrices& batch, int rows, int columns)
        : entries(rows * columns),
          rows(rows),
          line(batch.row_stride == 1 || rows == 1 ? 1 : columns),
          dense(line > 1 ? batch.column_stride == 1 && batch.row_stride == columns
                         : (rows == 1 || batch.row_stride == 1) &&
                               (columns == 1 || batch.column_stride == rows)) {}

    FL_DEVICE int bytes() const { return lesser(entries, kRun) * sizeof(T); }

    FL_DEVICE bool advance() {
      if (start + kRun >= entries) return false;
      start = lesser(start + kRun, entries - kRun);
      return true;
    }

    // Calls visit(k, place) for the run's entries, with their places in column-major order.
    template <class Visit>
    FL_DEVICE void for_each(Visit visit) const {
      int i = start / line, j = start % line;
#pragma GCC unroll 16
      for (int k = 0; k < kRun; ++k) {
        if (!kHasMasks || k < entries) visit(k, j * rows + i);
        if (++j == line) j = 0, ++i;
      }
    }
  };

  FL_DEVICE bool moves_in_runs(const Runs& runs) const {
    return runs.dense && runs.entries >= (kHasMasks ? kRun / 4 : kRun) && count > 1;
  }
};

// Calls run(group, scratch), with both in the dtype's scalar type.
template <class Run>
FL_DEVICE void in_groups(Dtype dtype, Range range, Run run) {
  with_scalar(dtype, [&](auto scalar) {
    using T = decltype(scalar);
    for (int64_t first = range.first; first < range.end; first += Group<T>::kCount) {
      const int count = lesser<int64_t>(range.end - first, Group<T>::kCount);
      run(Group<T>{first, count}, static_cast<Across<T>*>(range.scratch));
    }
  });
}

}  // namespace
}  // namespace fl
