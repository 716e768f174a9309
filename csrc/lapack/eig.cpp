// The general eigenproblem: geev.
#include "lapack/lapack.h"
#include "lapack/routines.h"
#include "lapack/signs.h"

namespace fl {
namespace {

using namespace lapack;

template <class T, class W>
struct Eig {
  using C = Complex<Real<T>>;

  const EigProblem& problem;
  Scratch<W> matrix{}, values{}, vectors{};
  Scratch<Real<W>> reals{};
  Workspace<W> workspace{};

  bool run(int64_t index) {
    const int n = problem.n, columns = problem.vectors ? n : 0;
    const auto w = dense<C>(problem.values, index, n, 1);
    const auto v = dense<C>(problem.vectors, index, n, columns);
    const Matrix<W> a = matrix.matrix(n, n);
    copy(Matrix<T>(problem.a, index), a, n, n);
    int info = all_finite(a.data, int64_t(n) * n) ? geev(a, columns) : kNotFinite;
    if (!info) unpack(w, v, columns);
    if (!info && !(all_finite(w.data, n) && fix_signs(v, n, columns))) info = kInaccurate;
    if (info) fill(w, n, 1, not_a_number<C>()), fill(v, n, columns, not_a_number<C>());
    return (problem.info[index] = info) != kInaccurate;
  }

  // A real matrix's `reals` are the imaginary parts of its values.
  int geev(const Matrix<W>& a, int columns) {
    const int n = problem.n;
    const char job = columns ? 'V' : 'N';
    W *w = values.array(n), *v = vectors.matrix(n, columns).data;
    const int failed = workspace.run([&](W* work, int size, int* info) {
      if constexpr (kIsComplex<W>) {
        call<W>(kGeev, 'N', job, n, a.data, n, w, v, 1, v, n, work, size, reals.array(2 * n), info);
      } else {
        call<W>(kGeev, 'N', job, n, a.data, n, w, reals.array(n), v, 1, v, n, work, size, info);
      }
    });
    return failed ? kInaccurate : kSolved;
  }

  // The vectors of a conjugate pair come as one's real and imaginary part.
  void unpack(const Matrix<C>& w, const Matrix<C>& v, int columns) {
    const int n = problem.n;
    const Matrix<W> found = vectors.matrix(n, columns);
    copy(values.matrix(n, 1), w, n, 1), copy(found, v, n, columns);
    for (int j = 0; j < n && !kIsComplex<W>; ++j) {
      const Real<W> part = reals.array(n)[j];
      w.address(j, 0)->im = part;
      for (int i = 0; i < columns && part > 0; ++i) {
        const C entry(real(found.load(i, j)), real(found.load(i, j + 1)));
        v.store(i, j, entry), v.store(i, j + 1, conj(entry));
      }
    }
  }
};

}  // namespace

void by_lapack(const EigProblem& problem, Range range) { with_retry<Eig>(problem, range); }

}  // namespace fl
