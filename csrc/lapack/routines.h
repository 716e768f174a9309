// The BLAS and LAPACK that torch has loaded, and column-major matrices as those take them.
#pragma once

#include <algorithm>
#include <memory>

#include "core/matrix.cuh"
#include "cpu/cpu.h"

namespace fl::lapack {

// By their real names.
enum Routine {
  kGemm,
  kTrsm,
  kPotrf,
  kPotri,
  kGetrf,
  kGetrs,
  kGeqrf,
  kOrgqr,
  kOrmqr,
  kSyevd,
  kGesdd,
  kGeev,
  kRoutines
};

// By routine, and by the order of Dtype. Fortran takes every argument by its address.
inline void* addresses[kRoutines][4];

template <class T, class... Arguments>
void call(Routine routine, Arguments&&... arguments) {
  const auto address = [](auto& x) {
    if constexpr (std::is_pointer_v<std::decay_t<decltype(x)>>) {
      return static_cast<const void*>(x);
    } else {
      return static_cast<const void*>(&x);
    }
  };
  using Function = void(decltype(address(arguments))...);
  reinterpret_cast<Function*>(addresses[routine][2 * kIsComplex<T> + !kIsSingle<T>])(
      address(arguments)...);
}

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
int normalize(T* entries, int64_t count) {
  const Scaling<Real<T>> scaling(largest(entries, count));
  for (int64_t i = 0; i < count; ++i) entries[i] = entries[i] * scaling.down;
  return exponent_of(scaling.up);
}

template <class T>
void fill(Matrix<T> a, int rows, int columns, T x) {
  if (a.row_major()) a = a.transposed(), std::swap(rows, columns);
  for (int j = 0; j < columns; ++j) {
    if (a.row_step == sizeof(T)) std::fill_n(a.address(0, j), rows, conj_if(a.conjugate, x));
    for (int i = 0; i < rows && a.row_step != sizeof(T); ++i) a.store(i, j, x);
  }
}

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

// Runs Solver<T, T> on each matrix, and in double precision on those for which that returns false.
// Both parameters of the solver are scalar types: the problem's, and the one that it works in.
template <template <class, class> class Solver, class Problem, class... Options>
void with_retry(const Problem& problem, Range range, const Options&... options) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    Solver<T, T> own{problem, options...};
    Solver<T, Wide<T>> wide{problem, options...};
    for (int64_t index = range.first; index < range.end; ++index) {
      if (!own.run(index) && kIsSingle<T>) wide.run(index);
    }
  });
}

// A matrix as BLAS reads it, which is a copy only if no `operation` gives it.
template <class T>
struct Operand {
  const T* data;
  int leading;
  char operation = 'N';

  Operand(const Matrix<T>& a, int rows, int columns, Scratch<T>& scratch)
      : data(a.data), leading(pitch(a)) {
    if (is_column_major(a, rows) && !is_conjugated(a)) return;
    if (is_column_major(a.transposed(), columns)) {
      leading = pitch(a.transposed()), operation = is_conjugated(a) ? 'C' : 'T';
    } else {
      const Matrix<T> own = scratch.matrix(rows, columns);
      copy(a, own, rows, columns);
      data = own.data, leading = rows;
    }
  }
};

// X = factor · T⁻¹ X, for a column-major X.
template <class T>
void trsm(const Matrix<T>& triangle, bool upper, bool unit, int n, int nrhs, const Matrix<T>& x,
          Scratch<T>& scratch, T factor = 1) {
  const Operand<T> t(triangle, n, n, scratch);
  call<T>(kTrsm, 'L', upper == (t.operation == 'N') ? 'U' : 'L', t.operation, unit ? 'U' : 'N', n,
          nrhs, factor, t.data, t.leading, x.data, pitch(x));
}

// out = factor · A B + kept · out, for a column-major result.
template <class T>
void gemm(const Matrix<T>& a, const Matrix<T>& b, int rows, int columns, int size_k,
          const Matrix<T>& out, Scratch<T> (&scratch)[2], T factor = 1, T kept = 0) {
  if (int64_t(rows) * columns <= 25 && size_k <= 5) {  // The call would take longer than the sums.
    for (int j = 0; j < columns; ++j) {
      for (int i = 0; i < rows; ++i) {
        T sum = 0;
        for (int k = 0; k < size_k; ++k) sum = add_product(sum, a.load(i, k), b.load(k, j));
        out.store(i, j, add_product(out.load(i, j, magnitude(kept) != 0) * kept, factor, sum));
      }
    }
    return;
  }
  const Operand<T> left(a, rows, size_k, scratch[0]), right(b, size_k, columns, scratch[1]);
  call<T>(kGemm, left.operation, right.operation, rows, columns, size_k, factor, left.data,
          left.leading, right.data, right.leading, kept, out.data, pitch(out));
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
