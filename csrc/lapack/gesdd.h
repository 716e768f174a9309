// The SVD of matrices of one size.
#pragma once

#include "core/eigh.h"
#include "lapack/routines.h"

namespace fl::lapack {

template <class T>
class Gesdd {
  using R = Real<T>;

 public:
  // The job is 'N' for no vectors, 'S' for the reduced bases and 'A' for the complete ones.
  Gesdd(int rows, int columns, char job)
      : rows_(rows), columns_(columns), count_(lesser(rows, columns)), job_(job) {}

  Matrix<T> input() { return input_.matrix(rows_, columns_); }
  R* values() { return values_.array(count_); }
  Matrix<T> u() { return u_.matrix(rows_, width(rows_)); }
  Matrix<T> vh() { return vh_.matrix(greater(width(columns_), 1), columns_); }

  // Destroys the input, and returns `info`.
  int run() {
    const int64_t n = count_, longer = greater(rows_, columns_);
    if (!all_finite(input().data, n * longer)) return kNotFinite;
    const int failed = workspace_.run([&](T* work, int size, int* info) {
      const auto gesdd = [&](auto... reals) {
        call<T>(kGesdd, job_, rows_, columns_, input().data, rows_, values(), u().data, rows_,
                vh().data, pitch(vh()), work, size, reals..., integers_.array(8 * n), info);
      };
      if constexpr (kIsComplex<T>) {
        gesdd(reals_.array(job_ == 'N' ? 7 * n : n * greater(5 * n + 7, 2 * (longer + n) + 1)));
      } else {
        gesdd();
      }
    });
    const bool finite = all_finite(values(), n) &&
                        all_finite(u().data, int64_t(rows_) * width(rows_)) &&
                        all_finite(vh().data, int64_t(columns_) * width(columns_));
    return failed || !finite ? kInaccurate : kSolved;
  }

 private:
  int rows_, columns_, count_;
  char job_;
  Scratch<T> input_, u_, vh_;
  Scratch<R> values_, reals_;
  Scratch<int> integers_;
  Workspace<T> workspace_;

  int width(int length) const { return job_ == 'N' ? 0 : job_ == 'A' ? length : count_; }
};

}  // namespace fl::lapack
