// The matrix exponential by gemm. See expm/taylor.cuh for the method.
#include <utility>
#include <vector>

#include "expm/taylor.cuh"
#include "lapack/lapack.h"
#include "lapack/routines.h"

namespace fl {
namespace {

using namespace lapack;

// It works on the transpose, because the result is row-major.
template <class T>
class Expm {
  using R = Real<T>;

 public:
  explicit Expm(int n) : n_(n), entries_(int64_t(n) * n), ones_(n) {}

  void run(const Matrix<T>& a, T* out) {
    const int n = n_;
    T *first = memory_[0].array(entries_), *second = memory_[1].array(entries_);
    T *third = memory_[2].array(entries_), *y = memory_[3].array(entries_);
    copy(a.transposed(), matrix(first), n, n);
    const R most = largest(first, entries_);
    if (!is_finite(most)) return fill(matrix(out), n, n, not_a_number<T>());
    normalize(first, entries_, most);
    multiply(first, first, second, 0), multiply(first, second, third, 0);
    const Squarings<R> squarings(most, norm(second), norm(third));
    const R factor = squarings.factor, square = factor * factor, cube = factor * square;
    T *const p = second, *const q = third, *const s = first;
    for (int64_t e = 0; e < entries_; ++e) {
      const Cubics<T> cubics{false, first[e] * factor, second[e] * square, third[e] * cube};
      p[e] = cubics.p(), q[e] = cubics.q(), y[e] = cubics.r(), s[e] = cubics.s();
    }
    const T constant = Cubics<T>{true, 0, 0, 0}.q();
    for (int64_t e = 0; e < entries_; e += n + 1) q[e] = q[e] + constant;
    multiply(s, s, y, 1);
    for (int64_t e = 0; e < entries_; ++e) q[e] = q[e] + y[e];
    multiply(q, y, p, 1);
    std::copy_n(power(p, y, squarings.count), entries_, out);
  }

 private:
  const int n_;
  const int64_t entries_;
  Scratch<T> memory_[4], operands_[2];
  std::vector<R> ones_;  // The diagonal of D.

  Matrix<T> matrix(const T* data) const { return Matrix<T>::column_major(data, n_); }

  void multiply(const T* a, const T* b, T* out, T kept) {
    gemm(matrix(a), matrix(b), n_, n_, n_, matrix(out), operands_, T(1), kept);
  }

  R norm(const T* x) const {
    R most = 0;
    for (int j = 0; j < n_; ++j, x += n_) {
      R sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int i = 0; i < n_; ++i) sum += abs1(x[i]);
      most = greater(most, sum);
    }
    return most;
  }

  // Returns the place that has the result.
  T* power(T* excess, T* spare, int count) {
    const int64_t n = n_;
    std::fill(ones_.begin(), ones_.end(), R(1));
    for (int step = 0;; ++step, std::swap(excess, spare)) {
      for (int j = 0; j < n; ++j) {
        T& entry = excess[j * (n + 1)];
        if (step == count || is_far_from_one(entry)) entry = entry + T(std::exchange(ones_[j], 0));
      }
      if (step == count) return excess;
      multiply(excess, excess, spare, 0);
      for (int j = 0; j < n; ++j) {
        for (int i = 0; i < n; ++i)
          spare[j * n + i] = spare[j * n + i] + excess[j * n + i] * (ones_[i] + ones_[j]);
      }
    }
  }
};

}  // namespace

void by_lapack(const ExpmProblem& problem, Range range) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    Expm<T> expm(problem.n);
    for (int64_t index = range.first; index < range.end; ++index)
      expm.run({problem.a, index}, dense<T>(problem.out, index, problem.n, problem.n).data);
  });
}

}  // namespace fl
