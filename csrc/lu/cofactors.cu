// The cofactors of a matrix of any rank, up to 32×32: a determinant's gradient. See Stewart, "On
// the adjugate matrix", 1998.
//
// Complete pivoting gives P A Q = L D U, whose triangles are well conditioned. Then the adjugate is
// ± Q U⁻¹ adj(D) L⁻¹ P, and adj(D) needs no division. A lane has a row of the factors, and later a
// column of the result, both in shared memory.
#include "lu/pivot.cuh"

namespace fl {
namespace {

constexpr int kThreads = 64;

template <class T>
class Adjugate {
  using R = Real<T>;

 public:
  // Two squares for each group.
  static size_t shared_bytes(int lanes) { return kThreads * 2 * (lanes + 1) * sizeof(T); }

  FL_DEVICE Adjugate(const Cofactors& problem, int lanes)
      : problem_(problem),
        n_(problem.n),
        lanes_(lanes),
        lane_(thread_index() % lanes),
        wanted_(global_thread_index() / lanes),
        index_(lesser(wanted_, problem.batch - 1)),
        a_(shared_memory<T>() + (thread_index() - lane_) * 2 * (lanes + 1)) {}

  FL_DEVICE void run() {
    const Matrix<T> source(problem_.a, index_);
    for (int i = 0; i < n_; ++i) at(i, lane_) = source.load(i, lane_, lane_ < n_);
    sync_warp();
    for (int k = 0; k < n_; ++k) eliminate(k);
    substitute();
  }

 private:
  const Cofactors& problem_;
  const int n_, lanes_, lane_;
  const int64_t wanted_, index_;
  T* const a_;
  int row_ = lane_, column_ = lane_;  // Of A, at this lane's place.
  Determinant<T> others_;             // The signed product of all pivots but this lane's.

  FL_DEVICE T& at(int i, int j) const { return a_[i * (lanes_ + 1) + j]; }
  FL_DEVICE int partner(int a, int b) const { return lane_ == a ? b : lane_ == b ? a : lane_; }

  FL_DEVICE void eliminate(int k) {
    R size = -1;
    int best = k;
    for (int j = k; j < n_ && lane_ >= k && lane_ < n_; ++j) {
      if (pivot_size(at(lane_, j)) > size) size = pivot_size(at(lane_, j)), best = j;
    }
    const int i = group_min(size == group_max(size, lanes_) ? lane_ : kUnbounded, lanes_);
    const int j = shuffle(best, i, lanes_);
    row_ = shuffle(row_, partner(k, i), lanes_);
    column_ = shuffle(column_, partner(k, j), lanes_);
    sync_warp();
    swap_if(i != k, at(k, lane_), at(i, lane_));
    sync_warp();
    if (lane_ < n_) swap_if(j != k, at(lane_, k), at(lane_, j));
    sync_warp();
    const T pivot = at(k, k);
    const auto divider = PivotDivider<T>::for_column(pivot);
    others_ = others_ * others_.of(lane_ == k ? T(1) : pivot, (i != k) != (j != k));
    const bool open = lane_ > k && lane_ < n_;
    if (open) {
      const T factor = at(lane_, k) = divider.multiplier(at(lane_, k));
      for (int m = k + 1; m < n_; ++m)
        at(lane_, m) = subtract_product(at(lane_, m), factor, at(k, m));
    }
    sync_warp();
    if (open) at(k, lane_) = divider.multiplier(at(k, lane_));
  }

  // The last entry of adj(D) is nearly its largest, and lends all of them its power of two.
  FL_DEVICE void substitute() {
    const auto x = [&](int i) -> T& { return at(lanes_ + i, lane_); };
    const T value = Matrix<T>(problem_.values, index_).load(0, 0);
    const auto scale = others_.of(Matrix<T>(problem_.scale, index_).load(0, 0));
    others_ = others_.normalized();
    const int exponent = shuffle(others_.exponent, n_ - 1, lanes_);
    const T weight = shifted(others_.mantissa, others_.exponent - exponent);
    sync_warp();
    for (int i = 0; i < n_; ++i) {
      T sum = R(i == lane_);
      for (int k = 0; k < i; ++k) sum = subtract_product(sum, at(i, k), x(k));
      x(i) = sum;
    }
    T* out = static_cast<T*>(problem_.out) + (index_ * n_ + row_) * n_;
    for (int i = n_ - 1; i >= 0; --i) {
      T sum = x(i) * shuffle(weight, i, lanes_);
      for (int k = i + 1; k < n_; ++k) sum = subtract_product(sum, at(i, k), x(k));
      x(i) = sum;
      const T entry = shifted(conj(sum) * scale.mantissa, exponent + scale.exponent);
      store_global(out + shuffle(column_, i, lanes_), real(value) == real(value) ? entry : T(0),
                   lane_ < n_ && wanted_ == index_);
    }
  }
};

template <class T>
FL_KERNEL(kThreads, 1)
cofactors_kernel(Cofactors problem, int lanes) {
  Adjugate<T>(problem, lanes).run();
}

}  // namespace

void conjugate_cofactors(const Cofactors& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<2, 4, 8, 16, 32>(problem.n, [&](int lanes) {
      using T = decltype(scalar);
      launch(
          cofactors_kernel<T>,
          {ceil_div(problem.batch * lanes, kThreads), kThreads, Adjugate<T>::shared_bytes(lanes)},
          stream, problem, lanes);
    });
  });
}

}  // namespace fl
