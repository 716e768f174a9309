// The steps of the gradients of eigh and the SVD that are not products.
// See Giles, "Collected matrix derivative results for forward and reverse mode algorithmic
// differentiation", 2008.
#include "core/pairs.cuh"
#include "gaps/ties.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256;

// A group of lanes for each column of a batch. One beyond the last repeats its work.
struct Column {
  int lanes, lane, j;
  int64_t index;
  bool active;

  static Launch shape(int64_t columns, int lanes) {
    return {ceil_div(columns * lanes, kThreads), kThreads};
  }

  FL_DEVICE Column(int64_t batch, int columns, int width)
      : lanes(width), lane(threadIdx.x % width) {
    const int64_t number = global_thread_index() / lanes;
    j = number % columns;
    index = lesser(number / columns, batch - 1);
    active = index == number / columns;
  }

  template <class T>
  FL_DEVICE Real<T> largest(const Matrices& batch, int rows) const {
    const Matrix<T> matrix(batch, index);
    Real<T> found = 0;
#pragma unroll 8
    for (int i = lane; i < (batch.data ? rows : 0); i += lanes) {
      found = fmax(found, magnitude(matrix.load(i, j)));
    }
    return group_max(found, lanes);
  }
};

template <class T>
FL_DEVICE T inner_entry(const Basis& basis, int64_t index, int i, int j) {
  return Matrix<T>(basis.inner, index).load(i, j, basis.inner.data);
}

template <class T>
FL_DEVICE EigenvectorTerms<Real<T>>* terms_of(const GapProblem& problem, int64_t index) {
  return static_cast<EigenvectorTerms<Real<T>>*>(problem.all_terms) + index * problem.n;
}

template <class T>
FL_KERNEL(kThreads, 1)
vector_terms_kernel(GapProblem problem, int lanes) {
  using R = Real<T>;
  const Column column(problem.batch, problem.n, lanes);
  const int64_t index = column.index;
  const auto plain = [&](int k) {
    EigenvectorTerms<R> terms = plain_terms<R>(problem, index, k);
    terms.along = real(inner_entry<T>(problem.left, index, k, k) +
                       inner_entry<T>(problem.right, index, k, k));
    return terms;
  };
  const int j = column.j;
  EigenvectorTerms<R> terms = plain(j);
  terms.size = column.largest<T>(problem.left.cotangent, problem.left.rows) +
               column.largest<T>(problem.right.cotangent, problem.right.rows);
  if (column.lane != 0 || !column.active) return;
  const Ties<T> ties(problem, index);
  const auto is_tied = [&](int k) {
    return k >= 0 && ties.is_near(plain_terms<R>(problem, index, k).value - terms.value);
  };
  if (is_tied(j - 1) || is_tied(j + 1) || (problem.singular && ties.is_near(terms.value))) {
    terms = ties.template settled<4>(terms, problem.n, plain);
  }
  terms_of<T>(problem, index)[j] = terms;
}

template <class T>
FL_KERNEL(PairedSquares<T>::kThreads, 2)
hermitian_gaps_kernel(GapProblem problem) {
  const PairedSquares<T> squares(problem.n);
  const Ties<T> ties(problem, squares.index);
  const auto* all_terms = terms_of<T>(problem, squares.index);
  const Matrix<T> inner(problem.left.inner, squares.index), out(problem.out, squares.index);
  squares.rewrite(inner, out, true, [&](int i, int j, T x, T mirrored) {
    return i == j ? T(all_terms[i].cotangent)
                  : ties.over_gap(x, mirrored, all_terms[i], all_terms[j]);
  });
}

// A thread for each entry.
template <class T>
FL_KERNEL(kThreads, 1)
singular_gaps_kernel(GapProblem problem) {
  using R = Real<T>;
  const int n = problem.n, i = global_thread_index() % n, j = global_thread_index() / n % n;
  const int64_t index = global_thread_index() / n / n;
  if (index >= problem.batch) return;
  const Ties<T> ties(problem, index);
  const EigenvectorTerms<R> row = terms_of<T>(problem, index)[i],
                            column = terms_of<T>(problem, index)[j];
  const T left = inner_entry<T>(problem.left, index, i, j);
  const T right = inner_entry<T>(problem.right, index, i, j);
  const T left_mirror = conj(inner_entry<T>(problem.left, index, j, i));
  const T right_mirror = conj(inner_entry<T>(problem.right, index, j, i));
  const T apart = (left - left_mirror) * R(0.5) - (right - right_mirror) * R(0.5);
  const T entry =
      ties.of_singular_pair(i == j, left + right, left_mirror + right_mirror, apart, row, column);
  Matrix<T>(problem.out, index).store(i, j, entry);
}

template <class T>
FL_KERNEL(kThreads, 1)
add_outside_kernel(GapProblem problem, Outside outside, int lanes) {
  const Column column(problem.batch, problem.n, lanes);
  const int j = column.j;
  const Real<T> largest = column.largest<T>(outside.part, outside.rows);
  const auto terms = terms_of<T>(problem, column.index)[j];
  const Ties<T> ties(problem, column.index);
  if (!column.active || ties.vanishes(largest, terms.value, terms.size, terms.idle)) return;
  const Matrix<T> part(outside.part, column.index), out(problem.out, column.index);
#pragma unroll 4
  for (int i = column.lane; i < outside.rows; i += lanes) {
    out.store(i, j, out.load(i, j) + ties.divided(part.load(i, j), terms.value));
  }
}

// The convention keeps the peak of a vector real, so its cotangent takes up the turn that the loss
// asks of the whole vector: g[p] -= i Im(vᴴ g) / v[p].
template <class T>
FL_KERNEL(kThreads, 1)
rotate_phases_kernel(GapProblem problem, int columns, int lanes) {
  using R = Real<T>;
  const Column column(problem.batch, columns, lanes);
  const int j = column.j, rows = problem.right.rows;
  const auto phase_derivative_of = [&](const Basis& basis, bool present) {
    const Matrix<T> vectors(basis.vectors, column.index), cotangent(basis.cotangent, column.index);
    R sum = 0;
#pragma unroll 4
    for (int i = column.lane; i < (present && basis.cotangent.data ? basis.rows : 0); i += lanes) {
      sum += imag(conj(vectors.load(i, j)) * cotangent.load(i, j));
    }
    return sum;
  };
  const R rotation = group_sum(
      phase_derivative_of(problem.right, true) + phase_derivative_of(problem.left, j < problem.n),
      lanes);
  const Matrix<T> vectors(problem.right.vectors, column.index);
  R mine = -1;
  int place = rows;
  for (int i = column.lane; i < rows; i += lanes) {
    const R entry = real(vectors.load(i, j));
    if (entry > mine) mine = entry, place = i;
  }
  const R peak = group_max(mine, lanes);
  place = group_min(mine == peak ? place : rows, lanes);
  const Matrix<T> cotangent(problem.right.cotangent, column.index), out(problem.out, column.index);
  for (int i = column.lane; i < rows; i += lanes) {
    const T change = from_parts<T>(0, i == place ? rotation / peak : R(0));
    out.store(i, j, cotangent.load(i, j, problem.right.cotangent.data) - change, column.active);
  }
}

}  // namespace

void find_vector_terms(const GapProblem& problem, Stream stream) {
  const int lanes = lanes_for_column(greater(problem.left.rows, problem.right.rows));
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(vector_terms_kernel<decltype(scalar)>, Column::shape(problem.batch * problem.n, lanes),
           stream, problem, lanes);
  });
}

void divide_by_gaps(const GapProblem& problem, Stream stream) {
  const int64_t batch = problem.batch, n = problem.n;
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    if (problem.singular) {
      launch(singular_gaps_kernel<T>, {ceil_div(batch * n * n, kThreads), kThreads}, stream,
             problem);
    } else {
      launch(hermitian_gaps_kernel<T>, PairedSquares<T>::shape(batch, n), stream, problem);
    }
  });
}

void add_outside(const GapProblem& problem, Outside outside, Stream stream) {
  const int lanes = lanes_for_column(outside.rows);
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(add_outside_kernel<decltype(scalar)>, Column::shape(problem.batch * problem.n, lanes),
           stream, problem, outside, lanes);
  });
}

void rotate_phases(const GapProblem& problem, PhaseColumns rotated, Stream stream) {
  const int lanes = lanes_for_column(greater(problem.left.rows, problem.right.rows));
  const bool single = problem.dtype == Dtype::kComplex64;
  launch(single ? rotate_phases_kernel<Complex<float>> : rotate_phases_kernel<Complex<double>>,
         Column::shape(problem.batch * rotated.columns, lanes), stream, problem, rotated.columns,
         lanes);
}

}  // namespace fl
