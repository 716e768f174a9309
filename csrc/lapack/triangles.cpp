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

template <class T>
void invert(const Matrix<T>& l, const Matrix<T>& out, int n) {
  copy(l, out, n, n, Band::lower());
  int info;
  call<T>(kPotri, 'L', n, out.data, n, &info);
  if (info) return fill(out, n, n, not_a_number<T>());
  mirror_lower(out, n);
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

// With α = L⁻ᴴ Z, the result is scale · A⁻¹ - α diag(weights) αᴴ.
template <class T, class Scratches>
void differentiate_gaussian(const FactorCongruence& problem, int64_t index, const Matrix<T>& out,
                            Scratches& scratch) {
  using R = Real<T>;
  const int n = problem.n, k = problem.columns;
  const Matrix<T> l(problem.factor, index), z(problem.cotangent, index);
  const bool inverts = problem.scale.data && has_numbers(l, 1, 1);
  inverts ? invert(l, out, n) : fill(out, n, n, T(0));
  const R scale = Matrix<R>(problem.scale, index).load(0, 0, inverts);
  const Matrix<T> alpha = scratch.second.matrix(n, k),
                  solved = dense<T>(problem.solved, index, n, k);
  if (has_numbers(z.from(n - 1, 0), 1, k)) {
    copy(z, alpha, n, k);
    trsm(l.adjoint(), true, false, n, k, alpha, scratch.triangle);
    for (int j = 0; j < k; ++j) {
      const R weight = 2 * Matrix<R>(problem.weights, index).load(0, j);
      for (int i = 0; i < n; ++i) solved.store(i, j, alpha.load(i, j) * weight);
    }
  } else {
    fill(alpha, n, k, T(0)), fill(solved, n, k, T(0));
  }
  gemm(solved, alpha.adjoint(), n, n, k, out, scratch.operands, T(-0.5), T(scale));
  mirror_lower(out, n);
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
    const auto out = dense<T>(problem.out, index, n, n);
    if (problem.middle == FactorCongruence::Middle::kIdentity)
      return invert({problem.factor, index}, out, n);
    if (problem.middle == FactorCongruence::Middle::kGaussian)
      return differentiate_gaussian(problem, index, out, scratch);
    differentiate({problem.factor, index}, {problem.cotangent, index}, out, n, scratch);
  });
}

void by_lapack(const SolveProblem& problem, Range range) {
  each_matrix(problem.dtype, range, [&](auto scalar, auto& scratch, int64_t index) {
    using T = decltype(scalar);
    const int n = problem.n, nrhs = problem.nrhs;
    const Matrix<T> t(problem.triangle, index), out(problem.x, index);
    const Matrix<T> x = scratch.result.for_result(out, n, nrhs);
    copy(Matrix<T>(problem.b, index), x, n, nrhs);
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
    copy(Matrix<T>(problem.cotangent, index), solved, n, nrhs);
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
    gemm<T>({problem.a, index}, {problem.b, index}, problem.rows, problem.columns, problem.size_k,
            dense<T>(problem.out, index, problem.rows, problem.columns), scratch.operands);
  });
}

}  // namespace fl
