// The steps of cholesky/pivoted.cu at any n, a matrix at a time. The vector registers run down a
// column.
// See LAPACK's pstf2.
#include "cholesky/stopping.cuh"
#include "core/matrix.cuh"
#include "cpu/cpu.h"

namespace fl {
namespace {

template <class T>
class PivotedFactorizer {
  using R = Real<T>;

 public:
  PivotedFactorizer(const PivotedProblem& problem, int64_t index, void* scratch)
      : problem_(problem),
        index_(index),
        n_(problem.n),
        a_(problem.a, index),
        l_(static_cast<T*>(problem.factor) + index * n_ * problem.width),
        remaining_(static_cast<R*>(scratch)) {}

  void run() {
    int64_t* pivots = problem_.pivots + index_ * problem_.width;
    Survey<R> found;
    for (int i = 0; i < n_; ++i) found.see(remaining_[i] = real(a_.load(i, i)), i);
    Stopping<R> stopping(found, n_, problem_.tolerance);
    int rank = 0;
    for (; !stopping.fails(found) && rank < lesser(n_, problem_.width); ++rank) {
      if (!stopping.takes(found)) break;
      pivots[rank] = found.row;
      found = eliminate(rank, found.row, found.largest);
    }
    const bool failed = stopping.fails(found);
    const int kept = failed ? 0 : rank;
    for (T* x = column(kept); x < column(problem_.width); ++x) *x = failed ? not_a_number<T>() : 0;
    for (int j = kept; j < problem_.width; ++j) pivots[j] = -1;
    problem_.ranks[index_] = kept;
    problem_.info[index_] = failed ? rank + 1 : 0;
  }

 private:
  const PivotedProblem& problem_;
  const int64_t index_;
  const int n_;
  const Matrix<T> a_;
  T* const l_;
  R* const remaining_;  // +Inf once the row has been a pivot.

  T* column(int64_t j) const { return l_ + j * n_; }

  // Adds the terms of kCount columns as one, which keeps the long sum's error small.
  template <int kCount>
  FL_DEVICE void add_terms(T* __restrict sums, int first, int pivot_row) const {
    const int64_t n = n_;
    const T* __restrict known = column(first);
    for (int i = 0; i < n; ++i) {
      T part = 0;
      for (int k = 0; k < kCount; ++k) {
        part = add_product(part, known[k * n + i], conj(known[k * n + pivot_row]));
      }
      sums[i] = sums[i] + part;
    }
  }

  Survey<R> eliminate(int j, int pivot_row, R pivot) const {
    constexpr int kAtOnce = 8;
    T* x = column(j);
    for (int i = 0; i < n_; ++i) x[i] = 0;
    int k = 0;
    for (; k + kAtOnce <= j; k += kAtOnce) add_terms<kAtOnce>(x, k, pivot_row);
    for (; k < j; ++k) add_terms<1>(x, k, pivot_row);
    for (int i = 0; i < n_; ++i) x[i] = a_.load_hermitian(i, pivot_row) - x[i];

    const R length = sqrt(pivot);
    Survey<R> found;
    remaining_[pivot_row] = kInfinity<R>;
    for (int i = 0; i < n_; ++i) {
      const bool open = remaining_[i] < kInfinity<R>;
      x[i] = open ? from_parts<T>(real(x[i]) / length, imag(x[i]) / length) : T(0);
      if (open) found.see(remaining_[i] -= squared(x[i]), i);
    }
    x[pivot_row] = length;
    return found;
  }
};

}  // namespace

template <>
void pivoted_range<FL_VECTOR_BYTES>(const PivotedProblem& problem, Range range) {
  with_scalar(problem.dtype, [&](auto scalar) {
    for (int64_t index = range.first; index < range.end; ++index) {
      PivotedFactorizer<decltype(scalar)>(problem, index, range.scratch).run();
    }
  });
}

}  // namespace fl
