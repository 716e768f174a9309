// One-sided Jacobi up to 32×32, in the registers of a few lanes. See LAPACK's gesvj, and for the
// order Brent and Luk, "The solution of singular-value and symmetric eigenvalue problems on
// multiprocessor arrays", 1985.
//
// A lane holds whole rows of X = B V and of V, so it rotates all pairs of columns by itself, and
// writes them to the next round's places. Only the pairs' products and rotations cross lanes.
#include "eigh_small/rotation.cuh"
#include "svd/columns.cuh"
#include "svd/lines.cuh"

namespace fl {
namespace {

template <class T, int N>
class LaneJacobi {
  using R = Real<T>;
  static constexpr int kEach = lesser<int>(2, 256 / (N * sizeof(T))), kPairs = N / 2;
  using Rows = T[kEach][N];

 public:
  static constexpr int G = N / kEach, kMatrices = kWarp / G;

  struct alignas(16) Storage {
    struct alignas(sizeof(T) == 4 ? 8 : 16) {
      T s;
      R c;
    } rotations[kPairs];
    R squares[N], inverse_lengths[N];
    int ranks[N];
    int margin[4];  // Puts the groups of a warp in different banks.
  };

  FL_DEVICE LaneJacobi(const JacobiSvd& problem, const SvdParts& parts)
      : problem_(problem),
        parts_(parts),
        index_(lesser(global_thread_index() / G, problem.batch - 1)),
        active_(index_ == global_thread_index() / G) {}

  FL_DEVICE void run() {
    const Matrix<T> b(problem_.b, index_);
    const R largest = load(b);
    const Grading grading = find_grading();
    const bool turns = grading == kRowsOnly && problem_.rows == problem_.columns;
    if (ballot(turns)) load(turns ? b.adjoint() : b);
    const bool converged = orthogonalize(Orthogonality<R>(grading == kNone ? kJacobiLift : 0));
    store();
    if (!active_ || lane() > 0) return;
    parts_.largest[index_] = leading_bits(largest);
    parts_.solved[index_] = converged ? kSolved : kInaccurate;
    problem_.grading[index_] = turns ? kRowsOnly : kNone;
  }

 private:
  const JacobiSvd& problem_;
  const SvdParts& parts_;
  const int64_t index_;
  const bool active_;
  Rows x_, v_;

  FL_DEVICE static int lane() { return threadIdx.x % G; }
  FL_DEVICE static int row(int r) { return lane() + r * G; }
  FL_DEVICE static int pair() { return lane() * kPairs / G; }
  FL_DEVICE static bool leads_pair() { return lane() % (G / kPairs) == 0; }
  FL_DEVICE static Storage& storage() { return shared_memory<Storage>()[threadIdx.x / G]; }

  // Returns the largest magnitude.
  FL_DEVICE R load(const Matrix<T>& b) {
    const bool skipped = load_global(parts_.skip + index_, parts_.skip);
    R largest = 0;
#pragma unroll
    for (int e = 0; e < kEach * N; ++e) {
      const int i = row(e / N), j = e % N;
      x_[e / N][j] = b.load(i, j, i < problem_.rows && j < problem_.columns && !skipped);
      largest = fmax(largest, magnitude(x_[e / N][j]));
    }
    largest = group_max(largest, G);
#pragma unroll
    for (int e = 0; e < kEach * N; ++e) {
      T& x = x_[e / N][e % N];
      x = is_finite(largest) ? x * Scaling(largest).down * R(kJacobiLift) : T(0);
      v_[e / N][e % N] = R(row(e / N) == e % N);
    }
    return largest;
  }

  FL_DEVICE Grading find_grading() const {
    unsigned filled = 0, large = 0;
    bool has_small_row = false;
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      unsigned filled_here = 0, large_here = 0;
#pragma unroll
      for (int j = 0; j < N; ++j) {
        if (magnitude(x_[r][j]) > 0) filled_here |= 1u << j;
        if (magnitude(x_[r][j]) * kGradedLines >= kJacobiLift) large_here |= 1u << j;
      }
      has_small_row |= filled_here && !large_here;
      filled |= filled_here, large |= large_here;
    }
    const auto of_any = [](unsigned bits) {
      return group_reduce(bits, G, [](unsigned a, unsigned b) { return a | b; });
    };
    const bool has_small_column = of_any(filled) != of_any(large);
    has_small_row = group_ballot(has_small_row, G);
    return has_small_column ? kColumns : has_small_row ? kRowsOnly : kNone;
  }

  // The sum over all rows of term(row, first column), for the lane's pair.
  template <class Term>
  FL_DEVICE static auto sum_for_pair(const Rows& rows, Term term) {
    decltype(term(rows[0], 0)) sums[kPairs];
#pragma unroll
    for (int k = 0; k < kPairs; ++k) {
      sums[k] = term(rows[0], 2 * k);
      if (kEach > 1) sums[k] = sums[k] + term(rows[kEach - 1], 2 * k);
    }
    return scattered_sum<G / 2, 1>(sums);
  }

  FL_DEVICE static R square_of(const Rows& rows, int side) {
    return sum_for_pair(rows, [&](const T* row, int j) { return squared(row[j + side]); });
  }

  FL_DEVICE static void rotate(Rows& rows) {
    Rows moved;
#pragma unroll
    for (int k = 0; k < kPairs; ++k) {
      const auto shared = storage().rotations[k];
#pragma unroll
      for (int r = 0; r < kEach; ++r) {
        Rotation<T>{shared.c, shared.s}.apply_right(rows[r][2 * k], rows[r][2 * k + 1]);
        moved[r][next_position(2 * k, N)] = rows[r][2 * k];
        moved[r][next_position(2 * k + 1, N)] = rows[r][2 * k + 1];
      }
    }
#pragma unroll
    for (int e = 0; e < kEach * N; ++e) rows[e / N][e % N] = moved[e / N][e % N];
  }

  // Returns whether it converged. Each sweep ends with the columns in their first places.
  FL_DEVICE bool orthogonalize(Orthogonality<R> test) {
    R* const squares = storage().squares;
    const int next_p = next_position(2 * pair(), N), next_q = next_position(2 * pair() + 1, N);
    bool unsettled = true;
#pragma unroll 1
    for (int sweep = 0; sweep < kMaxSweeps && ballot(unsettled); ++sweep) {
      R p = square_of(x_, 0), q = square_of(x_, 1);
      bool far = false;
#pragma unroll 1
      for (int round = 1; round < N; ++round) {
        const T product =
            sum_for_pair(x_, [](const T* row, int j) { return conj(row[j]) * row[j + 1]; });
        const R limit = test.limit(p, q);
        const auto rotation = Rotation<T>::annihilating(p, q, product)
                                  .only_where(unsettled && squared(product) > limit / 4);
        far |= squared(product) > 16 * limit;
        sync_warp();
        if (leads_pair()) {
          storage().rotations[pair()] = {rotation.s, rotation.c};
          squares[next_p] = p - rotation.shift;
          squares[next_q] = q + rotation.shift;
        }
        sync_warp();
        p = squares[2 * pair()], q = squares[2 * pair() + 1];
        rotate(x_);
        rotate(v_);
      }
      unsettled &= group_ballot(far, G) != 0;
    }
    return !unsettled;
  }

  // Rounded rotations let a column's length drift, and alike in X and in V. So the values need V
  // too.
  FL_DEVICE void store() const {
    Storage& s = storage();
    const int n = problem_.columns;
    sync_warp();
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const R inverse = inverse_sqrt(square_of(v_, side)), length = sqrt(square_of(x_, side));
      if (!leads_pair()) continue;
      s.inverse_lengths[2 * pair() + side] = inverse;
      s.squares[2 * pair() + side] = -length * inverse / R(kJacobiLift);
    }
    sync_warp();
#pragma unroll 1
    for (int j = lane(); j < n; j += G) {
      s.ranks[j] = rank_of(s.squares, n, j);
      store_global(static_cast<R*>(parts_.eigenvalues) + index_ * n + s.ranks[j], s.squares[j],
                   active_);
    }
    sync_warp();
    if (!problem_.v.data || !active_) return;
    const Matrix<T> x(problem_.x, index_), v(problem_.v, index_);
#pragma unroll
    for (int e = 0; e < kEach * N; ++e) {
      const int r = e % kEach, j = e / kEach;
      if (j >= n) continue;
      // Other matrices' sweeps can change the sign of a zero, which a reflector would see.
      x.store(row(r), s.ranks[j], x_[r][j] + T(0), row(r) < problem_.rows);
      v.store(row(r), s.ranks[j], v_[r][j] * s.inverse_lengths[j] + T(0), row(r) < n);
    }
  }
};

template <class T, int N>
FL_KERNEL(kWarp, 1)
svd_lanes_kernel(JacobiSvd problem, SvdParts parts) {
  LaneJacobi<T, N>(problem, parts).run();
}

}  // namespace

void svd_lanes(const JacobiSvd& problem, const SvdParts& parts, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    with_size<8, 16, sizeof(T) == 16 ? 16 : 32>(problem.rows, [&](auto size) {
      using Solver = LaneJacobi<T, decltype(size)::value>;
      launch(svd_lanes_kernel<T, decltype(size)::value>,
             {ceil_div(problem.batch, Solver::kMatrices), kWarp,
              Solver::kMatrices * sizeof(typename Solver::Storage)},
             stream, problem, parts);
    });
  });
}

}  // namespace fl
