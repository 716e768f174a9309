// Moves matrices between memory and the lanes, where each is dense and column-major.
#pragma once

#include "cpu/cpu.h"
#include "cpu/lanes.h"

namespace fl {
namespace {

// Those that are read. A Hermitian matrix's are the lower ones, with a real diagonal.
enum class Entries { kAll, kLower, kHermitian };

// The matrices that share the registers. Lanes beyond the batch repeat its last matrix.
template <class T>
struct Group {
  static constexpr int kCount = Lanes<Real<T>>::kCount;
  int64_t first;
  int count;

  FL_DEVICE int64_t index(int lane) const { return first + lesser(lane, count - 1); }

  template <Entries kEntries = Entries::kAll>
  FL_DEVICE void load(const Matrices& batch, int rows, int columns, Across<T>* out) const {
    const T* matrices[kCount];
    for (int lane = 0; lane < kCount; ++lane) matrices[lane] = Matrix<T>(batch, index(lane)).data;
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < (kEntries == Entries::kAll ? columns : i + 1); ++j) {
        const int64_t offset = i * batch.row_stride + j * batch.column_stride;
        Across<T>& x = out[j * rows + i];
        if (batch.batch_stride == 0) {
          x = in_all(matrices[0][offset]);
        } else {
          for (int lane = 0; lane < kCount; ++lane) set_lane(x, lane, matrices[lane][offset]);
        }
        x = kEntries == Entries::kHermitian && i == j ? Across<T>(real(x))
                                                      : conj_if(batch.conjugate, x);
      }
    }
  }

  FL_DEVICE void store(const Across<T>* from, int rows, int columns, const Matrices& batch) const {
    for (int lane = 0; lane < count; ++lane) {
      const Matrix<T> out(batch, first + lane);
      for (int j = 0; j < columns; ++j) {
        for (int i = 0; i < rows; ++i) out.store(i, j, in_lane<T>(from[j * rows + i], lane));
      }
    }
  }

  // Into a dense array with so many entries for each matrix.
  FL_DEVICE void store(const Across<T>* from, int entries, void* dense) const {
    for (int lane = 0; lane < count; ++lane) {
      T* out = static_cast<T*>(dense) + (first + lane) * entries;
      for (int i = 0; i < entries; ++i) out[i] = in_lane<T>(from[i], lane);
    }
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
