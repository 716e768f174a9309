// eigh by syevd, which in single precision can fail on low rank with zero rows, and its gradient.
#include "gaps/ties.cuh"
#include "lapack/lapack.h"
#include "lapack/routines.h"
#include "lapack/signs.h"

namespace fl {
namespace {

using namespace lapack;

template <class T, class W>
struct Eigh {
  const EighProblem& problem;
  Columns wanted;
  Scratch<W> matrix{};
  Scratch<Real<W>> values{}, reals{};
  Scratch<int> integers{};
  Workspace<W> workspace{};

  bool run(int64_t index) {
    const int n = problem.n, width = wanted.width, columns = problem.vectors ? width : 0;
    const Matrix<Real<T>> w = dense<Real<T>>(problem.values, index, width, 1);
    const Matrix<T> out = dense<T>(problem.vectors, index, n, columns);
    const Matrix<W> v = columns == n ? matrix.for_result(out, n, n) : matrix.matrix(n, n);
    int info = load(Matrix<T>(problem.a, index), v) ? syevd(v) : kNotFinite;
    if (!info) {
      copy(values.matrix(n, 1).from(wanted.first, 0), w, width, 1);
      deliver(v.from(0, wanted.first), out, n, columns);
      const Real<T> norm = fmax(-values.array(n)[0], values.array(n)[n - 1]);
      if (!(is_finite(norm) && all_finite(w.data, width) && fix_signs(out, n, columns)))
        info = kInaccurate;
    }
    if (info) fill(w, width, 1, kNan<T>), fill(out, n, columns, not_a_number<T>());
    return (problem.info[index] = info) != kInaccurate;
  }

  // LAPACK may print or hang for a matrix that is not finite.
  bool load(const Matrix<T>& a, const Matrix<W>& v) const {
    const int n = problem.n;
    copy(a, v, n, n, Band::lower());
    for (int j = 0; j < n; ++j) {
      v.store(j, j, real(v.load(j, j)));
      if (!all_finite(v.address(j, j), n - j)) return false;
    }
    return true;
  }

  int syevd(const Matrix<W>& v) {
    const int n = problem.n, integer_count = 3 + 5 * n;
    const char job = problem.vectors ? 'V' : 'N';
    const int failed = workspace.run([&](W* work, int size, int* info) {
      if constexpr (kIsComplex<W>) {
        const int real_count = lesser<int64_t>(1 + 5 * n + 2ll * n * n * (job == 'V'), INT32_MAX);
        call<W>(kSyevd, job, 'L', n, v.data, n, values.array(n), work, size,
                reals.array(real_count), real_count, integers.array(integer_count), integer_count,
                info);
      } else {
        call<W>(kSyevd, job, 'L', n, v.data, n, values.array(n), work, size,
                integers.array(integer_count), integer_count, info);
      }
    });
    return failed ? kInaccurate : kSolved;
  }
};

// V S Vᴴ, by the steps of gaps/between_gemms.cu.
template <class T>
class EighGradient {
  using R = Real<T>;

 public:
  explicit EighGradient(const GapProblem& problem)
      : problem_(problem), n_(problem.n), terms_(problem.n) {}

  void run(int64_t index) {
    const int n = n_;
    const Matrix<T> v(problem_.left.vectors, index), out = dense<T>(problem_.out.data, index, n, n);
    if (has_failed<T>(problem_.left.vectors, index)) return fill(out, n, n, T(0));
    const Matrix<T> half = half_.matrix(n, n);
    if (problem_.left.cotangent.data) {
      copy(Matrix<T>(problem_.left.cotangent, index), half, n, n);
      for (int j = 0; j < n && kIsComplex<T>; ++j) add_phase_term(v.from(0, j), half.address(0, j));
      gemm(v.adjoint(), half, n, n, n, out, operands_);
      divide_by_gaps(index, half, out);
      gemm(v, out, n, n, n, half, operands_);
    } else {
      copy(v, half, n, n);
      for (int j = 0; j < n; ++j) {
        const R weight = plain_terms<R>(problem_, index, j).cotangent;
        for (int i = 0; i < n; ++i) half.store(i, j, half.load(i, j) * weight);
      }
    }
    gemm(half, v.adjoint(), n, n, n, out, operands_);
    mirror_lower(out, n);
  }

 private:
  const GapProblem& problem_;
  const int n_;
  std::vector<EigenvectorTerms<R>> terms_;
  Scratch<T> half_, operands_[2];

  void add_phase_term(const Matrix<T>& vector, T* cotangent) const {
    R turn = 0;
    int peak = 0;
    for (int i = 0; i < n_; ++i) {
      turn += imag(conj(vector.load(i, 0)) * cotangent[i]);
      if (real(vector.load(i, 0)) > real(vector.load(peak, 0))) peak = i;
    }
    cotangent[peak] = cotangent[peak] - from_parts<T>(0, turn / real(vector.load(peak, 0)));
  }

  // Turns X = Vᴴ cotangent into S.
  void divide_by_gaps(int64_t index, const Matrix<T>& cotangent, const Matrix<T>& x) {
    const Ties<T> ties(problem_, index);
    const auto plain = [&](int k) {
      EigenvectorTerms<R> terms = plain_terms<R>(problem_, index, k);
      terms.along = real(x.load(k, k));
      return terms;
    };
    for (int j = 0; j < n_; ++j) {
      EigenvectorTerms<R> terms = plain(j);
      terms.size = largest(cotangent.address(0, j), n_);
      const auto is_tied = [&](int k) {
        return 0 <= k && k < n_ && ties.is_near(plain(k).value - terms.value);
      };
      terms_[j] =
          is_tied(j - 1) || is_tied(j + 1) ? ties.template settled<1>(terms, n_, plain) : terms;
    }
    for (int j = 0; j < n_; ++j) {
      x.store(j, j, terms_[j].cotangent);
      for (int i = j + 1; i < n_; ++i) {
        const T entry = ties.over_gap(x.load(i, j), conj(x.load(j, i)), terms_[i], terms_[j]);
        x.store(i, j, entry), x.store(j, i, conj(entry));
      }
    }
  }
};

}  // namespace

void by_lapack(const EighProblem& problem, Range range, Columns wanted) {
  with_retry<Eigh>(problem, range, wanted);
}

void by_lapack(const GapProblem& problem, Range range) {
  with_scalar(problem.dtype, [&](auto scalar) {
    EighGradient<decltype(scalar)> gradient(problem);
    for (int64_t index = range.first; index < range.end; ++index) gradient.run(index);
  });
}

}  // namespace fl
