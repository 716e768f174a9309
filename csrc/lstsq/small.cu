// Least squares and the pseudo-inverse in one launch: a thread or a warp for each matrix.
// See lstsq.h for the method, and LAPACK's gels and gelss.
#include "lstsq/team_qr.cuh"
#include "lstsq/team_svd.cuh"
#include "lstsq/threshold.cuh"

namespace fl {
namespace {

template <class T, int kLanes>
class SmallLstsq {
  using R = Real<T>;
  using Lanes = Team<kLanes>;
  template <class X>
  using Array = typename Lanes::template Array<X>;
  // The SVD's entries are lifted by so many powers of two, which keeps small squares in range.
  static constexpr int kLift = 40;

 public:
  typename Lanes::Space space;
  int rank = 0;

  FL_HOST_DEVICE explicit SmallLstsq(const LstsqProblem& problem)
      : wide_(problem.rows < problem.columns),
        n_(lesser(problem.rows, problem.columns)),
        qr_(space, greater(problem.rows, problem.columns), n_),
        svd_(space, n_),
        together_(kLanes == 1 || qr_.rows > 256
                      ? 1
                      : greater(1, lesser(8, lesser(problem.chunk, problem.nrhs)))),
        y_(space.template grid<T>(qr_.rows, together_)),
        z_(space.template grid<T>(n_, together_)),
        shifts_(space.template array<int>(together_)),
        weights_(space.template array<R>(n_)) {}

  // Returns `info`.
  FL_DEVICE int factor(const Matrix<T>& a, bool hermitian, const RankRule& rule, int allowed) {
    full_ = allowed == n_;
#pragma unroll 1
    for (int trial = wide_ && rule.wide_trial > 0; trial >= 0; --trial) {
      if (!qr_.load(wide_ ? a.adjoint() : a, hermitian)) return kNotFinite;
      if (trial) qr_.normalize_rows();
      qr_.factor();
      full_ &= is_above(trial ? Threshold{rule.wide_trial, 0, 0} : rule.full);
    }
    if (full_) rank = n_;
    return full_ || truncate(rule.cut, allowed) ? kSolved : kInaccurate;
  }

  // Of so many right-hand sides, whose entries are b(i, j).
  template <class Entry>
  FL_DEVICE void solve(Entry b, const Matrix<T>& x, int nrhs) const {
#pragma unroll 1
    for (int j = 0; j < nrhs; j += together_) {
      solve_together([&](int i, int c) { return b(i, j + c); }, x.from(0, j),
                     kLanes == 1 ? 1 : lesser(together_, nrhs - j));
    }
  }

 private:
  bool wide_, full_ = false;
  int n_, exponent_ = 0;  // The largest of the columns' exponents.
  TeamQr<T, kLanes> qr_;
  TeamSvd<T, kLanes> svd_;
  int together_;  // Right-hand sides.
  typename Lanes::template Grid<T> y_, z_;
  Array<int> shifts_;  // The powers of two that their solutions lack.
  Array<R> weights_;

  template <class Entry>
  FL_DEVICE void solve_together(Entry b, const Matrix<T>& x, int width) const {
    const int count = wide_ ? n_ : qr_.rows;
    const bool by_column = full_ && wide_;
    Lanes::sync();
#pragma unroll 1
    for (int c = 0; c < width; ++c) {
      Lanes::each(0, count, [&](int i) {
        y_(i, c) = shifted(b(wide_ ? i : qr_.order[i], c), by_column ? -qr_.exponents[i] : 0);
      });
      const int exponent = qr_.normalize(y_.column(c), count) - (full_ ? 0 : exponent_ - kLift);
      if (Lanes::leads()) shifts_[c] = exponent;
    }
    if (!wide_) qr_.multiply(y_, width, true);
    Lanes::sync();
    if (full_) substitute(width);
#pragma unroll 1
    for (int c = 0; c < width && !full_; ++c) apply_svd(y_.column(c), z_.column(c));
    Lanes::sync();
    if (wide_) {
      Lanes::each(0, qr_.rows, [&](int i) {
        for (int c = 0; c < width; ++c) y_(i, c) = i < n_ ? z_(i, c) : T(0);
      });
      qr_.multiply(y_, width, false);
    }
    Lanes::each(0, wide_ ? qr_.rows : n_, [&](int i) {
      const int row = wide_ ? qr_.order[i] : i, own = full_ && !wide_ ? qr_.exponents[i] : 0;
      for (int c = 0; c < width; ++c)
        x.store(row, c, shifted(wide_ ? y_(i, c) : z_(i, c), shifts_[c] - own));
    });
  }

  FL_DEVICE T over_diagonal(T x, int i) const {
    return from_parts<T>(real(x) / qr_.diagonal[i], imag(x) / qr_.diagonal[i]);
  }

  // Whether no singular value can be small: the least is at least 1 / ‖R⁻¹‖_F.
  FL_DEVICE bool is_above(const Threshold& threshold) {
    exponent_ = qr_.exponents[0];
    for (int j = 1; j < n_; ++j) exponent_ = greater(exponent_, qr_.exponents[j]);
    R whole = 0, total = 0;
    Lanes::each(0, n_, [&](int j) {
      R sum = 0;
      for (int i = 0; i <= j; ++i) sum += squared(qr_.r(i, j));
      whole += squared(shifted(weights_[j] = sqrt(sum), qr_.exponents[j] - exponent_));
    });
    whole = sqrt(Lanes::sum(whole));
    Lanes::each(0, n_, [&](int j) {
      const int own = qr_.exponents[j];
      weights_[j] = bound_of<R>(threshold, {weights_[j], own}, {whole, exponent_}, own);
    });
    Lanes::sync();
    Lanes::each(0, n_, [&](int j) {
      const Array<T> inverse = svd_.v.column(j);
      for (int i = j; i >= 0; --i) {
        T sum = R(i == j);
        for (int k = i + 1; k <= j; ++k) sum = subtract_product(sum, qr_.packed(i, k), inverse[k]);
        total += squared((inverse[i] = over_diagonal(sum, i)) * weights_[i]);
      }
    });
    return Lanes::sum(total) < 1;
  }

  // Leaves the inverse squares of the values that stay, and zeros, in the weights.
  FL_DEVICE bool truncate(const Threshold& cut, int allowed) {
    Lanes::sync();
    Lanes::each(0, n_, [&](int j) {
      const int bits = qr_.exponents[j] - exponent_ + kLift;
      for (int i = 0; i < n_; ++i) svd_.g(i, j) = shifted(qr_.r(i, j), bits);
    });
    const auto cutoff = [&](R largest) {
      return bound_of<R>(cut, {}, {largest, exponent_ - kLift}, exponent_ - kLift);
    };
    const R unit = shifted(R(1), kLift), harmless = kEpsilon<R> * fmin(cutoff(unit), unit) / n_;
    if (!svd_.run(fmax(squared(harmless), kNegligibleSquare<R>))) return false;
    R most = 0;
    for (int j = 0; j < n_; ++j) most = fmax(most, svd_.squares[j]);
    const R limit = cutoff(sqrt(most));
    Lanes::each(0, n_, [&](int j) {
      const R own = svd_.squares[j];
      int place = 0;
      for (int k = 0; k < n_; ++k) place += k < j ? svd_.squares[k] >= own : svd_.squares[k] > own;
      const bool stays = sqrt(own) > limit && own > kNegligibleSquare<R> && place < allowed;
      weights_[j] = stays ? 1 / own : 0, rank += stays;
    });
    rank = Lanes::sum(rank);
    return true;
  }

  // Z = R⁻¹ Y, or R⁻ᴴ Y for a wide matrix. The lanes go down a lone column, or else take one each.
  FL_DEVICE void substitute(int width) const {
    const bool shares = width == 1;
    const int c = shares ? 0 : Lanes::lane();
#pragma unroll 1
    for (int step = 0; step < n_ && c < width; ++step) {
      const int j = wide_ ? step : n_ - 1 - step, first = wide_ ? j + 1 : 0, end = wide_ ? n_ : j;
      const T known = over_diagonal(y_(j, c), j);
      if (!shares || Lanes::leads()) z_(j, c) = known;
      const auto subtract = [&](int i) {
        y_(i, c) =
            subtract_product(y_(i, c), wide_ ? conj(qr_.packed(j, i)) : qr_.packed(i, j), known);
      };
      if (shares) Lanes::each(first, end, subtract), Lanes::sync();
      for (int i = first; i < end && !shares; ++i) subtract(i);
    }
  }

  // The same with the pseudo-inverse, V W Gᴴ.
  FL_DEVICE void apply_svd(const Array<T>& y, const Array<T>& z) const {
    const auto inner = wide_ ? svd_.v : svd_.g, outer = wide_ ? svd_.g : svd_.v;
    Lanes::each(0, n_, [&](int j) {
      T sum = 0;
      for (int i = 0; i < n_; ++i) sum = add_product(sum, conj(inner(i, j)), y[i]);
      z[j] = sum * weights_[j];
    });
    Lanes::sync();
    Lanes::each(0, n_, [&](int i) {
      T sum = 0;
      for (int j = 0; j < n_; ++j) sum = add_product(sum, outer(i, j), z[j]);
      y[i] = sum;
    });
    Lanes::sync();
    Lanes::each(0, n_, [&](int i) { z[i] = y[i]; });
  }
};

template <class T, int kLanes>
FL_KERNEL(kWarp, 8)
lstsq_small_kernel(LstsqProblem problem, RankRule rule, int chunks) {
  using Lanes = Team<kLanes>;
  const int64_t index = chunks == 1 ? Lanes::number() : Lanes::number() / chunks;
  if (index >= problem.batch) return;
  if (problem.only_pending && !Lanes::any(problem.info[index] == kPending)) return;
  const int first = (Lanes::number() - index * chunks) * problem.chunk;
  SmallLstsq<T, kLanes> solver(problem);
  const int allowed = allowed_rank(rule.given, index, lesser(problem.rows, problem.columns));
  const int info = solver.factor(Matrix<T>(problem.a, index), problem.hermitian, rule, allowed);
  if (first == 0 && Lanes::leads()) problem.rank[index] = solver.rank, problem.info[index] = info;
  const Matrix<T> b(problem.b, index), x(problem.x, index);
  const int nrhs = lesser(problem.chunk, problem.nrhs - first);
  const auto entry = [&](int i, int j) {
    return problem.b.data ? b.load(i, first + j) : T(Real<T>(i == first + j));
  };
  if (info == kSolved) return solver.solve(entry, x.from(0, first), nrhs);
  for (int j = first; j < first + nrhs; ++j)
    Lanes::each(0, problem.columns, [&](int i) { x.store(i, j, not_a_number<T>()); });
}

}  // namespace

void lstsq_small(const LstsqProblem& problem, const RankRule& rule, Teams teams, Stream stream) {
  const int chunks = greater(1, ceil_div(problem.nrhs, problem.chunk));
  require(!problem.only_pending || chunks == 1, "one team would hide a matrix from the next");
  with_team(problem.dtype, teams, [&](auto scalar, auto lanes) {
    using T = decltype(scalar);
    constexpr int kLanes = decltype(lanes)::value;
    launch(lstsq_small_kernel<T, kLanes>,
           Team<kLanes>::shape(problem.batch * chunks, SmallLstsq<T, kLanes>(problem).space),
           stream, problem, rule, chunks);
  });
}

}  // namespace fl
