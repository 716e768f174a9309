// Cholesky, the triangular solves and products, and their gradients: potrf, potri, trsm and gemm.
#include "cholesky/pivot.cuh"
#include "lapack/lapack.h"
#include "lapack/routines.h"

namespace fl {
namespace {

using namespace lapack;

// Calls body(scalar, scratch, index) for each matrix.
template <class Body>
void each_matrix(Dtype dtype, Range range, Body body) {
  with_scalar(dtype, [&](auto scalar) {
    struct {
      Scratch<decltype(scalar)> triangle, result, second, operands[2];
    } scratch;
    for (int64_t index = range.first; index < range.end; ++index) body(scalar, scratch, index);
  });
}

// Returns `info`. Some LAPACKs let NaN and Inf pass.
template <class T>
int factor(const Matrix<T>& a, const Matrix<T>& l, int n, Real<T> jitter) {
  fill(l, n, n, T(0));
  copy(a, l, n, n, Band::lower());
  for (int j = 0; j < n; ++j) l.store(j, j, real(l.load(j, j)) + jitter);
  int info;
  call<T>(kPotrf, l.row_major() ? 'U' : 'L', n, l.data, n, &info);
  for (int j = 0; j < (info ? info - 1 : n); ++j) {
    if (const Real<T> root = real(l.load(j, j)); !(root > 0 && is_finite(root))) return j + 1;
  }
  return info;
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
void invert(const Matrix<T>& l, const Matrix<T>& out, int n) {
  copy(l, out, n, n, Band::lower());
  int info;
  call<T>(kPotri, 'L', n, out.data, n, &info);
  if (info) return fill(out, n, n, not_a_number<T>());
  for_pairs(out, n, [](T& below, T& above, bool on) { above = on ? T(real(below)) : conj(below); });
}

// The result's adjoint is L⁻ᴴ (L⁻ᴴ S)ᴴ.
template <class T, class Scratches>
void differentiate(const Matrix<T>& l, const Matrix<T>& cotangent, const Matrix<T>& out, int n,
                   Scratches& scratch) {
  if (real(l.load(0, 0)) != real(l.load(0, 0))) return fill(out, n, n, T(0));
  const Matrix<T> lower = scratch.second.matrix(n, n);
  fill(lower, n, n, T(0));
  copy(cotangent, lower, n, n, Band::lower());
  gemm(l.adjoint(), lower, n, n, n, out, scratch.operands, T(0.5));
  for_pairs(out, n, [](T& below, T& above, bool on) { above = conj_if(!on, below); });
  for (int side = 0; side < 2; ++side) {
    trsm(l.adjoint(), true, false, n, n, out, scratch.triangle);
    for_pairs(out, n, [&](T& below, T& above, bool) {
      const T old = below;
      below = conj(above), above = conj(old);
      if (!kIsComplex<T> && side) below = above = below * Real<T>(0.5) + above * Real<T>(0.5);
    });
  }
}

template <class T>
bool has_numbers(const Matrix<T>& x, int rows, int columns) {
  for (int j = 0; j < columns; ++j) {
    for (int i = 0; i < rows; ++i) {
      if (const T entry = x.load(i, j); real(entry) == real(entry) && imag(entry) == imag(entry))
        return true;
    }
  }
  return false;
}

}  // namespace

void by_lapack(const CholeskyProblem& problem, Range range) {
  each_matrix(problem.dtype, range, [&](auto scalar, auto&, int64_t index) {
    using T = decltype(scalar);
    const Matrix<T> a(problem.a, index), l(problem.factor, index);
    Real<T> jitter = 0;
    int info, attempt = 0;
    while ((info = factor(a, l, problem.n, jitter)) && attempt < problem.jitter.retries)
      jitter = next_jitter(problem.jitter, a, problem.n, attempt++, jitter);
    report<Real<T>>(problem, index, info, jitter);
    if (info) fill(l, problem.n, problem.n, not_a_number<T>());
  });
}

void by_lapack(const FactorCongruence& problem, Range range) {
  each_matrix(problem.dtype, range, [&](auto scalar, auto& scratch, int64_t index) {
    using T = decltype(scalar);
    const int n = problem.n;
    const auto out = Matrix<T>::column_major(static_cast<T*>(problem.out) + index * n * n, n);
    if (problem.middle == FactorCongruence::Middle::kIdentity)
      return invert({problem.factor, index}, out, n);
    differentiate({problem.factor, index}, {problem.cotangent, index}, out, n, scratch);
  });
}

void by_lapack(const SolveProblem& problem, Range range) {
  each_matrix(problem.dtype, range, [&](auto scalar, auto& scratch, int64_t index) {
    using T = decltype(scalar);
    const int n = problem.n, nrhs = problem.nrhs;
    const Matrix<T> t(problem.triangle, index), out(problem.x, index);
    const Matrix<T> x = scratch.result.for_result(out, n, nrhs);
    copy({problem.b, index}, x, n, nrhs);
    trsm(t, problem.upper, problem.unit, n, nrhs, x, scratch.triangle);
    if (problem.twice) trsm(t.adjoint(), true, false, n, nrhs, x, scratch.triangle);
    deliver(x, out, n, nrhs);
  });
}

void by_lapack(const SolveGradient& problem, Range range) {
  each_matrix(problem.dtype, range, [&](auto scalar, auto& scratch, int64_t index) {
    using T = decltype(scalar);
    const int n = problem.n, nrhs = problem.nrhs;
    const Matrix<T> x(problem.x, index), of_b(problem.of_b, index),
        of_t(problem.of_triangle, index);
    if (!has_numbers(x, n, nrhs)) {
      fill(of_b, n, nrhs, T(0));
      return fill(of_t, n, problem.of_triangle.data ? n : 0, T(0));
    }
    const Matrix<T> solved = scratch.result.for_result(of_b, n, nrhs);
    copy({problem.cotangent, index}, solved, n, nrhs);
    trsm(Matrix<T>(problem.triangle, index).adjoint(), !problem.upper, false, n, nrhs, solved,
         scratch.triangle);
    deliver(solved, of_b, n, nrhs);
    if (!problem.of_triangle.data) return;
    const Matrix<T> whole = scratch.second.for_result(of_t, n, n);
    gemm(solved, x.adjoint(), n, n, nrhs, whole, scratch.operands, T(-1));
    for (int j = 0; j < n; ++j) {
      const int first = problem.upper ? j + 1 : 0, end = problem.upper ? n : j;
      std::fill(whole.address(first, j), whole.address(end, j), T(0));
    }
    deliver(whole, of_t, n, n);
  });
}

void by_lapack(const PlainGemm& problem, Range range) {
  each_matrix(problem.dtype, range, [&](auto scalar, auto& scratch, int64_t index) {
    using T = decltype(scalar);
    T* out = static_cast<T*>(problem.out) + index * problem.rows * problem.columns;
    gemm<T>({problem.a, index}, {problem.b, index}, problem.rows, problem.columns, problem.size_k,
            Matrix<T>::column_major(out, problem.rows), scratch.operands);
  });
}

}  // namespace fl
