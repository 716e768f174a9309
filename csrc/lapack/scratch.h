// The memory that LAPACK works in.
#pragma once

#include <memory>

#include "lapack/matrices.h"

namespace fl::lapack {

// Memory that the matrices of a batch use in turn. LAPACK's roundings can depend on its alignment.
template <class T>
class Scratch {
 public:
  // What it held is lost if it has to grow.
  T* array(size_t count) {
    if (const size_t lines = count * sizeof(T) / sizeof(Line) + 1; lines > lines_)
      data_.reset(new Line[lines_ = lines]);
    return reinterpret_cast<T*>(data_.get());
  }

  Matrix<T> matrix(int rows, int columns) {
    return Matrix<T>::column_major(array(size_t(rows) * columns), rows);
  }

  // Where a result is formed: in its own place if it has one, and LAPACK can write there.
  template <class Out>
  Matrix<T> for_result(const Matrix<Out>& out, int rows, int columns) {
    if constexpr (std::is_same_v<T, Out>) {
      if (out.data && is_column_major(out, rows) && !is_conjugated(out)) return out;
    }
    return matrix(rows, columns);
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::unique_ptr<Line[]> data_;
  size_t lines_ = 0;
};

template <class T, class Out>
void deliver(const Matrix<T>& formed, const Matrix<Out>& out, int rows, int columns) {
  if (static_cast<void*>(formed.data) != out.data) copy(formed, out, rows, columns);
}

// The `work` of one routine, for matrices of one size.
template <class T>
class Workspace {
 public:
  // Calls routine(work, lwork, info), at first to ask for the size. Returns `info`.
  template <class Call>
  int run(Call routine) {
    int info;
    if (T wanted; !size_) {
      routine(&wanted, -1, &info);
      // A float may have been rounded down.
      size_ = greater(1.0, lesser(real(wanted) * (1.0 + kEpsilon<T>), double(INT32_MAX)));
    }
    routine(memory_.array(size_), size_, &info);
    return info;
  }

 private:
  Scratch<T> memory_;
  int size_ = 0;
};

}  // namespace fl::lapack
