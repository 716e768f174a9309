// Least squares and the pseudo-inverse of small real matrices of full rank, by modified
// Gram-Schmidt. That is Householder's QR below a square of zeros, so it is as stable: Björck and
// Paige, "Loss and recapture of orthogonality in the modified Gram-Schmidt algorithm", 1992.
//
// B = Q U, where U has a unit diagonal and Q's columns keep their lengths. A group of at least N
// lanes holds B, with a few whole rows in each, and lane i then works on row i of U.
#include "core/collective.cuh"
#include "lstsq/threshold.cuh"

namespace fl {
namespace {

constexpr int kThreads = 64, kRows = 4;
// For unit columns. A smaller singular value may come from light rows, which need row pivoting.
constexpr double kLeastValue = 1e-4;

// Without kSolves it forms the pseudo-inverse. With it, column N is the right-hand side.
template <class T, int N, bool kSolves>
class GramSchmidt {
  static constexpr int kColumns = N + kSolves;
  // With squared lengths between this and its reciprocal, all that matters stays in range.
  static constexpr T kLeast = kIsSingle<T> ? 1e-18 : 1e-150;

 public:
  // U above the diagonal, the squared lengths on it, and the transposed inverse below.
  using Triangles = T[N][N + 1];

  FL_DEVICE GramSchmidt(int lanes, const Matrix<T>& b, int rows, int columns)
      : lanes_(lanes),
        lane_(thread_index() & (lanes - 1)),
        rows_(rows),
        n_(columns),
        u_(shared_memory<Triangles>()[thread_index() / lanes]) {
    constexpr int kPack = Pack<T>::kSize;
    const bool packed = columns % kPack == 0 && b.transposed().has_packed_columns();
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int j = 0; j < N; j += kPack) {
        Pack<T> pack = {};
        if (packed) {
          if (row(r) < rows && j < columns) pack = load_pack(b.address(row(r), j));
        } else {
#pragma unroll
          for (int k = 0; k < kPack; ++k)
            pack.at[k] = b.load(row(r), j + k, row(r) < rows && j + k < columns);
        }
#pragma unroll
        for (int k = 0; k < kPack; ++k) q_[j + k][r] = pack.at[k];
      }
    }
  }

  FL_DEVICE bool leads() const { return lane_ == 0; }

  // Returns the power of two that the solution will lack.
  FL_DEVICE T append(const Matrix<T>& column) {
    T most = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r)
      most = fmax(most, magnitude(q_[N][r] = column.load(row(r), 0, row(r) < rows_)));
    const Scaling<T> scaling(group_max(most, lanes_));
#pragma unroll
    for (int r = 0; r < kRows; ++r) q_[N][r] *= scaling.down;
    return scaling.up;
  }

  template <int k = 0>
  FL_DEVICE void factor() {
    T sums[kColumns - k];
#pragma unroll
    for (int j = k; j < kColumns; ++j) sums[j - k] = partial_product(q_[k], q_[j]);
    add_up(sums);
    if (leads()) u_[k][k] = sums[0];
#pragma unroll
    for (int j = k + 1; j < kColumns; ++j) {
      const T ratio = divide(sums[j - k], sums[0]);
      if (leads()) u_[k][j] = ratio;
#pragma unroll
      for (int r = 0; r < kRows; ++r) q_[j][r] = fma(-ratio, q_[k][r], q_[j][r]);
    }
    if constexpr (k + 1 < N) {
      if (k + 1 < n_) factor<k + 1>();
    }
  }

  // Whether no singular value can be small, by the test of small.cu with a margin.
  FL_DEVICE bool invert_and_test(Threshold threshold) {
    threshold.by_column = fmax(threshold.by_column, kLeastValue);
    sync_warp();
    const int i = lesser(lane_, n_ - 1);
    T length = u_[i][i], inverse[N];
    const bool in_range = length > kLeast;
    for (int k = 0; k + 1 < n_; ++k) length += k < i ? u_[k][k] * u_[k][i] * u_[k][i] : 0;
    const T whole = group_sum(lane_ < n_ ? length : 0, lanes_);
    const T bound = bound_of<T>(threshold, {sqrt(length), 0}, {sqrt(whole), 0}, 0);
    T total = in_range && whole < 1 / kLeast ? 0 : kNan<T>;
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if (j >= n_) break;
      inverse[j] = i == j;
#pragma unroll
      for (int k = 0; k < j; ++k) inverse[j] = fma(-inverse[k], u_[k][j], inverse[j]);
      total = fma(squared(bound * inverse[j]), fast_reciprocal(u_[j][j]), total);
      if (!kSolves && lane_ < j) u_[j][i] = inverse[j];
    }
    sync_warp();
    return group_sum(lane_ < n_ ? total : 0, lanes_) < T(0.25);
  }

  FL_DEVICE void store_solution(const Matrix<T>& x, T scale, bool valid) const {
    const int i = lesser(lane_, n_ - 1);
    T entry = u_[i][N];
    for (int j = n_ - 1; j > 0; --j) {
      const T known = shuffle(entry, j, lanes_);
      if (i < j) entry = fma(-u_[i][j], known, entry);
    }
    x.store(i, 0, entry * scale, valid && lane_ < n_);
  }

  // Column c of its transpose is the y of least norm with Qᵀ y = row c of U⁻¹. Q has lost some of
  // its orthogonality, so each step first takes out what y has along that column.
  FL_DEVICE void store_inverse(const Matrix<T>& transposed, bool valid) const {
    constexpr int kTogether = 4;
#pragma unroll 1
    for (int first = 0; first < n_; first += kTogether) {
      T y[kTogether][kRows] = {};
#pragma unroll
      for (int k = N - 1; k >= 0; --k) {
        if (k >= n_) continue;
        T sums[kTogether];
#pragma unroll
        for (int c = 0; c < kTogether; ++c) sums[c] = partial_product(q_[k], y[c]);
        add_up(sums);
#pragma unroll
        for (int c = 0; c < kTogether; ++c) {
          const T wanted = first + c < k ? u_[k][first + c] : T(first + c == k);
          const T step = divide(wanted - sums[c], u_[k][k]);
#pragma unroll
          for (int r = 0; r < kRows; ++r) y[c][r] = fma(step, q_[k][r], y[c][r]);
        }
      }
#pragma unroll
      for (int e = 0; e < kTogether * kRows; ++e) {
        const int c = e / kRows, r = e % kRows;
        transposed.store(row(r), first + c, y[c][r], valid && row(r) < rows_ && first + c < n_);
      }
    }
  }

 private:
  const int lanes_, lane_, rows_, n_;
  Triangles& u_;
  T q_[kColumns][kRows];

  FL_DEVICE int row(int r) const { return lane_ + r * lanes_; }

  FL_DEVICE static T partial_product(const T (&x)[kRows], const T (&y)[kRows]) {
    T sum = x[0] * y[0];
#pragma unroll
    for (int r = 1; r < kRows; ++r) sum = fma(x[r], y[r], sum);
    return sum;
  }

  template <int kCount>
  FL_DEVICE void add_up(T (&sums)[kCount]) const {
#pragma unroll 1
    for (int step = lanes_ / 2; step > 0; step /= 2) {
#pragma unroll
      for (T& sum : sums) sum += shuffle_xor(sum, step);
    }
  }
};

// A group for each matrix and right-hand side. One beyond the last repeats its work.
template <class T, int N, bool kSolves>
FL_KERNEL(kThreads, 4)
gram_schmidt_kernel(LstsqProblem problem, RankRule rule, int lanes) {
  const int each = kSolves ? problem.nrhs : 1;
  const int64_t number = global_thread_index() >> (__ffs(lanes) - 1),
                matrix = each == 1 ? number : number / each;
  const int64_t index = lesser(matrix, problem.batch - 1);
  const int side = number - matrix * each, n = lesser(problem.rows, problem.columns);
  const bool wide = problem.rows < problem.columns;
  const Matrix<T> a(problem.a, index), x(problem.x, index);
  GramSchmidt<T, N, kSolves> qr(lanes, wide ? a.transposed() : a,
                                greater(problem.rows, problem.columns), n);
  [[maybe_unused]] T scale = 1;
  if constexpr (kSolves) scale = qr.append(Matrix<T>(problem.b, index).from(0, side));
  qr.factor();
  const bool full = qr.invert_and_test(rule.full) && allowed_rank(rule.given, index, n) == n;
  if (matrix == index && side == 0 && qr.leads())
    problem.rank[index] = n, problem.info[index] = full ? kSolved : kPending;
  if constexpr (kSolves) {
    qr.store_solution(x.from(0, side), scale, matrix == index);
  } else {
    qr.store_inverse(wide ? x : x.transposed(), matrix == index);
  }
}

template <class T, int N, bool kSolves>
void launch_groups(const LstsqProblem& problem, const RankRule& rule, Stream stream) {
  const int rows = greater(problem.rows, problem.columns),
            lanes = greater(N, lanes_for_column(rows));
  require(rows <= kRows * lanes, "too many rows for a warp");
  const int64_t groups = problem.batch * (kSolves ? problem.nrhs : 1);
  launch(gram_schmidt_kernel<T, N, kSolves>,
         {ceil_div(groups * lanes, kThreads), kThreads,
          kThreads / lanes * sizeof(typename GramSchmidt<T, N, kSolves>::Triangles)},
         stream, problem, rule, lanes);
}

}  // namespace

void lstsq_gram_schmidt(const LstsqProblem& problem, const RankRule& rule, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    require(!kIsComplex<T>, "the Gram-Schmidt kernels are for real types");
    with_size<4, 8, 16>(lesser(problem.rows, problem.columns), [&](auto size) {
      constexpr int N = decltype(size)::value;
      (problem.b.data ? launch_groups<Real<T>, N, true>
                      : launch_groups<Real<T>, N, false>)(problem, rule, stream);
    });
  });
}

}  // namespace fl
