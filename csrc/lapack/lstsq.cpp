// Least squares and the pseudo-inverse, by the rules of lstsq/lstsq.h: geqrf, or else gesdd.
#include "lapack/gesdd.h"
#include "lapack/householder.h"
#include "lapack/lapack.h"
#include "lstsq/threshold.cuh"

namespace fl {
namespace {

using namespace lapack;

template <class T>
Real<T> squared_length(const T* entries, int count) {
  Real<T> sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; ++i) sum += squared(entries[i]);
  return sum;
}

// It factors the one of A and Aᴴ that is not wide, with its columns scaled by powers of two.
template <class T, class W>
class Lstsq {
  using R = Real<W>;
  static constexpr int kBlock = 64;  // Columns of R⁻ᴴ.

 public:
  Lstsq(const LstsqProblem& problem, const RankRule& rule)
      : problem_(problem),
        rule_(rule),
        wide_(problem.rows < problem.columns),
        m_(greater(problem.rows, problem.columns)),
        n_(lesser(problem.rows, problem.columns)),
        noise_(m_ * kEpsilon<W> / 4.0),
        qr_(m_, n_),
        svd_(m_, n_, 'S') {}

  // Single precision declines small matrices, and those whose rank its rounding could decide.
  bool run(int64_t index) {
    if (kIsSingle<W> && m_ <= kLargestInLanes) return false;
    const Matrix<T> a(problem_.a, index), x(problem_.x, index);
    const Matrix<W> packed = packed_.matrix(m_, n_);
    const int allowed = allowed_rank(rule_.given, index, n_);
    int info = kSolved, rank = n_;
    bool full = allowed == n_;
    for (int trial = wide_ && rule_.wide_trial > 0; trial >= 0 && full; --trial) {
      load(wide_ ? a.adjoint() : a, packed, m_, n_);
      full = all_finite(packed.data, int64_t(m_) * n_) && factor(packed, trial);
    }
    if (full) {
      substitute(packed, index);
    } else if (kIsSingle<W> && rule_.full.rtol < 4 * noise_) {
      return false;
    } else {
      info = truncate(a, index, allowed, rank);
    }
    if (info) fill(x, problem_.columns, problem_.nrhs, not_a_number<T>());
    problem_.rank[index] = info ? 0 : rank;
    return (problem_.info[index] = info) != kInaccurate;
  }

 private:
  const LstsqProblem& problem_;
  const RankRule& rule_;
  const bool wide_;
  const int m_, n_;
  // What QR can add to a singular value, for unit columns. On equal entries the roundings of its
  // sums all lean one way, and reach a twentieth of the length times eps.
  const double noise_;
  Householder<W> qr_;
  Gesdd<W> svd_;
  Scratch<W> packed_, sides_, inner_, operands_[2];
  Scratch<R> bounds_;
  Scratch<int> exponents_, shifts_;

  void load(const Matrix<T>& from, const Matrix<W>& to, int rows, int columns) const {
    copy(from, to, rows, columns, problem_.hermitian ? Band::lower() : Band());
    if (problem_.hermitian) mirror_lower(to, rows);
  }

  void normalize_rows(const Matrix<W>& b) {
    const Matrix<W> row = inner_.matrix(n_, 1);
    for (int i = 0; i < m_; ++i) {
      copy(b.from(i, 0).transposed(), row, n_, 1);
      normalize(row.data, n_);
      const R square = squared_length(row.data, n_), inverse = square > 0 ? 1 / sqrt(square) : 0;
      for (int j = 0; j < n_; ++j) b.store(i, j, row.data[j] * inverse);
    }
  }

  // Returns whether no singular value can be small: the least is at least 1 / ‖R⁻¹‖_F.
  bool factor(const Matrix<W>& packed, bool trial) {
    if (trial) normalize_rows(packed);
    int* exponents = exponents_.array(n_);
    for (int j = 0; j < n_; ++j) exponents[j] = normalize(packed.address(0, j), m_);
    qr_.factor(packed);
    Threshold threshold = trial ? Threshold{rule_.wide_trial, 0, 0} : rule_.full;
    if (trial || threshold.by_column > 0 || kIsSingle<W>) threshold.by_column += noise_;
    const int top = *std::max_element(exponents, exponents + n_);
    R *lengths = bounds_.array(n_), whole = 0, total = 0;
    for (int j = 0; j < n_; ++j) {
      if (magnitude(packed.load(j, j)) == 0) return false;
      lengths[j] = sqrt(squared_length(packed.address(0, j), j + 1));
      whole += squared(shifted(lengths[j], exponents[j] - top));
    }
    for (int first = 0; first < n_; first += kBlock) {
      const int rows = n_ - first, width = lesser(kBlock, rows);
      const Matrix<W> part = inner_.matrix(rows, width);
      fill(part, rows, width, W(0));
      for (int j = 0; j < width; ++j) {
        const int own = exponents[first + j];
        part.store(j, j,
                   bound_of<R>(threshold, {lengths[first + j], own}, {sqrt(whole), top}, own));
      }
      trsm(packed.from(first, first).adjoint(), false, false, rows, width, part, operands_[0]);
      total += squared_length(part.data, rows * width);
    }
    return total < 1;
  }

  // Row i is shifted by shift(i), and then each column is scaled to entries near 1.
  template <class Shift>
  Matrix<W> right_hand_sides(int64_t index, Shift shift) {
    const int rows = problem_.rows, nrhs = problem_.nrhs;
    const Matrix<W> y = sides_.matrix(m_, nrhs);
    fill(y, m_, nrhs, W(0));
    if (problem_.b.data) copy(Matrix<T>(problem_.b, index), y, rows, nrhs);
    int* shifts = shifts_.array(nrhs);
    for (int j = 0; j < nrhs; ++j) {
      W* column = y.address(0, j);
      if (!problem_.b.data) column[j] = 1;
      for (int i = 0; i < rows; ++i) column[i] = shifted(column[i], shift(i));
      shifts[j] = normalize(column, rows);
    }
    return y;
  }

  template <class Shift>
  void store(const Matrix<W>& y, int64_t index, Shift shift) {
    const int* shifts = shifts_.array(problem_.nrhs);
    for (int j = 0; j < problem_.nrhs; ++j) {
      W* column = y.address(0, j);
      for (int i = 0; i < problem_.columns; ++i)
        column[i] = shifted(column[i], shifts[j] + shift(i));
    }
    copy(y, Matrix<T>(problem_.x, index), problem_.columns, problem_.nrhs);
  }

  void substitute(const Matrix<W>& packed, int64_t index) {
    const int nrhs = problem_.nrhs, *exponents = exponents_.array(n_);
    const Matrix<W> y = right_hand_sides(index, [&](int i) { return wide_ ? -exponents[i] : 0; });
    if (!wide_) qr_.multiply(packed, true, y, nrhs);
    trsm(wide_ ? packed.adjoint() : packed, !wide_, false, n_, nrhs, y, operands_[0]);
    if (wide_) qr_.multiply(packed, false, y, nrhs);
    store(y, index, [&](int i) { return wide_ ? 0 : -exponents[i]; });
  }

  // Returns `info`. Of a wide matrix that lacks rank, gesdd's vectors can lose a digit more.
  int truncate(const Matrix<T>& a, int64_t index, int allowed, int& rank) {
    const int rows = problem_.rows, columns = problem_.columns, nrhs = problem_.nrhs;
    load(wide_ ? a.adjoint() : a, svd_.input(), m_, n_);
    const int exponent = normalize(svd_.input().data, int64_t(m_) * n_);
    if (const int info = svd_.run()) return info;
    const R *values = svd_.values(),
            limit = bound_of<R>(rule_.cut, {}, {values[0], exponent}, exponent);
    rank = 0;
    while (rank < allowed && values[rank] > limit) ++rank;
    const Matrix<W> y = right_hand_sides(index, [](int) { return 0; });
    const Matrix<W> inner = inner_.matrix(n_, nrhs);
    const Matrix<W> uh = wide_ ? svd_.vh() : svd_.u().adjoint();
    const Matrix<W> v = wide_ ? svd_.u() : svd_.vh().adjoint();
    if (problem_.b.data) {
      gemm(uh, y, rank, nrhs, rows, inner, operands_);
    } else {
      copy(uh, inner, rank, nrhs);
    }
    for (int j = 0; j < nrhs; ++j) {
      for (int i = 0; i < rank; ++i) inner.store(i, j, inner.load(i, j) * (1 / values[i]));
    }
    gemm(v, inner, columns, nrhs, rank, y, operands_);
    store(y, index, [&](int) { return -exponent; });
    return kSolved;
  }
};

}  // namespace

void by_lapack(const LstsqProblem& problem, Range range, const RankRule& rule) {
  with_retry<Lstsq>(problem, range, rule);
}

}  // namespace fl
