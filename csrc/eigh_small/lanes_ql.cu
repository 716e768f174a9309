// eigh for n ≤ 32 at large batches: a few lanes reduce a matrix to tridiagonal form, build the
// product of the reflectors, and run implicit QL on that.
// See LAPACK's syev: sytd2, orgtr and steqr.
//
// QL takes about a tenth of Jacobi's arithmetic, but most of it is one dependent chain that all of
// a matrix's lanes repeat. So a matrix gets as few lanes as can hold it in registers, up to four
// rows each. Shared memory keeps the reflectors, and lets a whole warp load and store each matrix.
// Graded matrices are left to a second launch (grading.cuh). Sorting them for QL is up to 9 times
// quicker, but leaves errors of 100 n eps in their small eigenvalues, where Jacobi leaves 8 eps.
#include "core/householder.cuh"
#include "core/implicit_ql.cuh"
#include "core/matrix.cuh"
#include "core/phase.cuh"
#include "eigh_small/eigh_small.h"
#include "eigh_small/grading.cuh"

namespace fl {
namespace {

template <class T, int N>
class LaneSolver {
  using R = Real<T>;
  static constexpr int kPack = Pack<T>::kSize, kRowBytes = 512;
  static constexpr int kEach = lesser<int>(4, kRowBytes / (N * sizeof(T)));

  struct alignas(16) Storage {
    T a[N][N + kPack];  // The matrix, then a reflector in each row, then an eigenvector.
    T w[N], taus[N];
    TridiagonalEntry<R> snapshot[N];
  };

 public:
  static constexpr int G = N / kEach, kMatrices = kWarp / G;
  // Puts the groups of a warp in different banks.
  static constexpr int kStride = round_up(sizeof(Storage), 128) + greater<int>(16, G * sizeof(T));

  FL_DEVICE explicit LaneSolver(const EighProblem& problem) : problem_(problem), n_(problem.n) {}

  FL_DEVICE void run() {
    load();
    const R largest = take_scaled_rows();
    if (!ballot(!graded_)) {
      const int64_t mine = index(threadIdx.x / G);
      return store_global(problem_.info + mine, kLeftToJacobi, lane() == 0);
    }
    tridiagonalize();
    if (!problem_.vectors) {
      report(largest,
             implicit_ql<G>(entries_, storage().snapshot, false, [](const QlSweep<R>&, int) {}));
      return;
    }
    form_q();
    const auto rotate = [&](const QlSweep<R>& sweep, int i) {
#pragma unroll
      for (int r = 0; r < kEach; ++r) sweep.apply(rows_[r][i], rows_[r][i + 1]);
    };
    store_vectors(report(largest, implicit_ql<G>(entries_, storage().snapshot, false, rotate)));
  }

 private:
  const EighProblem& problem_;
  const int n_;
  T rows_[kEach][N];
  TridiagonalEntry<R> entries_[kEach] = {};
  bool graded_;

  FL_DEVICE static int lane() { return threadIdx.x % G; }
  FL_DEVICE static int row(int r) { return lane() + G * r; }
  FL_DEVICE static Storage& storage(int group = threadIdx.x / G) {
    return *reinterpret_cast<Storage*>(shared_memory<char>() + group * kStride);
  }
  FL_DEVICE static int* ranks() { return reinterpret_cast<int*>(storage().taus); }
  FL_DEVICE static int64_t index(int group) { return int64_t(blockIdx.x) * kMatrices + group; }

  // Calls visit(j, entry) for the first `count` entries of a row in shared memory, or a few more.
  template <class Visit>
  FL_DEVICE static void read_row(const T* from, int count, Visit visit) {
#pragma unroll
    for (int j = 0; j < N; j += kPack) {
      if (j >= count) continue;
      const Pack<T> pack = load_pack(from + j);
#pragma unroll
      for (int p = 0; p < kPack; ++p) visit(j + p, pack.at[p]);
    }
  }

  FL_DEVICE static void write_row(T* to, int count, const T (&from)[N]) {
#pragma unroll
    for (int j = 0; j < N; j += kPack) {
      Pack<T> pack;
#pragma unroll
      for (int p = 0; p < kPack; ++p) pack.at[p] = from[j + p];
      if (j < count) store_pack(to + j, pack);
    }
  }

  // Of the entries of all the warp's matrices, padded to N×N, this lane's t-th.
  struct Place {
    int group, slow, fast;
    FL_DEVICE explicit Place(unsigned t)
        : group(t * kWarp / (N * N)),
          slow((t * kWarp + threadIdx.x) / N % N),
          fast(threadIdx.x % N) {}
  };

  FL_DEVICE void load() const {
    constexpr int kBatch = lesser(N * N / G, 8 * kPack);
    const bool row_major = Matrix<T>(problem_.a, 0).row_major();
#pragma unroll 1
    for (int first = 0; first < N * N / G; first += kBatch) {
      T x[kBatch];
#pragma unroll
      for (int t = 0; t < kBatch; ++t) {
        const auto [group, slow, fast] = Place(first + t);
        const int i = row_major ? slow : fast, j = row_major ? fast : slow;
        x[t] = Matrix<T>(problem_.a, index(group))
                   .load(i, j, j <= i && i < n_ && index(group) < problem_.batch);
      }
#pragma unroll
      for (int t = 0; t < kBatch; ++t) {
        const auto [group, slow, fast] = Place(first + t);
        const int i = row_major ? slow : fast, j = row_major ? fast : slow;
        if (j < i) storage(group).a[j][i] = conj(x[t]);
        if (j <= i) storage(group).a[i][j] = i == j ? T(real(x[t])) : x[t];
      }
    }
    sync_warp();
  }

  // Returns the largest magnitude.
  FL_DEVICE R take_scaled_rows() {
    R largest = 0, sizes[kEach] = {};
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      read_row(storage().a[row(r)], N, [&](int j, T x) {
        rows_[r][j] = x;
        sizes[r] = fmax(sizes[r], magnitude(x));
      });
      largest = fmax(largest, sizes[r]);
    }
    largest = group_max(largest, G);
    const R down = Scaling<R>(largest).down;
    bool small = false;
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      const R diagonal = magnitude(storage().a[row(r)][row(r)]) * down;
      small |= sizes[r] > 0 && !is_large(diagonal, true) && !is_large(sizes[r] * down, false);
    }
    graded_ = group_ballot(small, G) && is_finite(largest);
#pragma unroll
    for (int e = 0; e < kEach * N; ++e) {
      rows_[e / N][e % N] = is_finite(largest) ? rows_[e / N][e % N] * down : T(0);
    }
    return largest;
  }

  // Eliminates from the last row to the first. Register indices are constant within a phase, which
  // takes the rows that the lanes have in one slot.
  FL_DEVICE void tridiagonalize() {
#pragma unroll
    for (int slot = kEach - 1; slot >= 0; --slot) {
#pragma unroll 1
      for (int k = lesser(n_, G * (slot + 1)) - 1; k >= G * slot; --k) eliminate(slot, k);
    }
  }

  FL_DEVICE void eliminate(int slot, int k) {
    const int width = G * (slot + 1);
    T* reflector = storage().a[k];
    if (row(slot) == k) write_row(reflector, width, rows_[slot]);
    sync_warp();
    if (row(slot) == k) entries_[slot].d = real(reflector[k]);
    if (k == 0) return;

    T v[kEach], av[kEach] = {};
    R rest = 0, vav = 0;
#pragma unroll
    for (int r = 0; r <= slot; ++r) {
      v[r] = row(r) < k - 1 ? conj(reflector[row(r)]) : T(0);
      rest += squared(v[r]);
    }
    const T alpha = conj(reflector[k - 1]);
    const Reflector<T> h(alpha, group_sum(rest, G));
    sync_warp();
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      v[r] = r > slot ? T(0) : row(r) == k - 1 ? T(1) : v[r] * h.scale;
      if (G * r < round_up(width, kPack)) reflector[row(r)] = v[r];
      if (row(r) == k - 1) entries_[r].e = h.beta;
    }
    if (lane() == 0) storage().taus[k] = h.tau;
    sync_warp();
    read_row(reflector, width, [&](int j, T vj) {
#pragma unroll
      for (int r = 0; r <= slot; ++r) av[r] = add_product(av[r], rows_[r][j], vj);
    });
#pragma unroll
    for (int r = 0; r <= slot; ++r) vav += real_dot(v[r], av[r]);
    vav = group_sum(vav, G);
    T w[kEach];
#pragma unroll
    for (int r = 0; r <= slot; ++r)
      storage().w[row(r)] = w[r] = update_entry(h.tau, v[r], av[r], vav);
    sync_warp();
    subtract_outer(slot, width, v, storage().w);
    subtract_outer(slot, width, w, reflector);
  }

  // The rows up to a slot lose left · rightᴴ in their first `width` entries.
  FL_DEVICE void subtract_outer(int slot, int width, const T (&left)[kEach], const T* right) {
    read_row(right, width, [&](int j, T x) {
#pragma unroll
      for (int r = 0; r <= slot && j < width; ++r) {
        rows_[r][j] = subtract_product(rows_[r][j], left[r], conj(x));
      }
    });
  }

  // Q = H(n-1) ··· H(1). A row is multiplied from the right, which needs no exchange.
  FL_DEVICE void form_q() {
#pragma unroll
    for (int e = 0; e < kEach * N; ++e) rows_[e / N][e % N] = R(row(e / N) == e % N);
#pragma unroll
    for (int slot = kEach - 1; slot >= 0; --slot) {
      const int width = G * (slot + 1);
#pragma unroll 1
      for (int k = lesser(n_, width) - 1; k >= greater(1, G * slot); --k) {
        T projections[kEach] = {};
        read_row(storage().a[k], width, [&](int j, T vj) {
#pragma unroll
          for (int r = 0; r < kEach; ++r)
            projections[r] = add_product(projections[r], rows_[r][j], vj);
        });
#pragma unroll
        for (int r = 0; r < kEach; ++r) projections[r] = projections[r] * storage().taus[k];
        subtract_outer(kEach - 1, width, projections, storage().a[k]);
      }
    }
  }

  // Writes `info` and the eigenvalues, and leaves their ranks in shared memory.
  FL_DEVICE bool report(R largest, bool converged) const {
    const R up = Scaling<R>(largest).up;
    R* values = reinterpret_cast<R*>(storage().w);
    bool overflowed = false;
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      values[row(r)] = entries_[r].d;
      overflowed |= !is_finite(entries_[r].d * up);
    }
    overflowed = group_ballot(overflowed, G);
    sync_warp();
    const int info = !is_finite(largest)        ? kNotFinite
                     : converged && !overflowed ? kSolved
                                                : kInaccurate;
    const int64_t mine = index(threadIdx.x / G);
    if (mine < problem_.batch && lane() == 0) problem_.info[mine] = graded_ ? kLeftToJacobi : info;
#pragma unroll 1
    for (int i = lane(); i < N; i += G) {
      const int rank = ranks()[i] = info || i >= n_ ? i : rank_of(values, n_, i);
      store_global(static_cast<R*>(problem_.values) + mine * n_ + rank,
                   info ? kNan<R> : values[i] * up, mine < problem_.batch && i < n_);
    }
    sync_warp();
    return info;
  }

  FL_DEVICE void store_vectors(bool failed) const {
#pragma unroll
    for (int j = 0; j < N; ++j) {
      T* vector = storage().a[ranks()[j]];
#pragma unroll
      for (int r = 0; r < kEach; ++r) vector[row(r)] = failed ? not_a_number<T>() : rows_[r][j];
    }
    sync_warp();
#pragma unroll 1
    for (int j = lane(); j < n_ && !failed; j += G) {
      T vector[N];
      read_row(storage().a[j], N, [&](int i, T x) { vector[i] = x; });
      fix_phase<N>(N, [&](int i) -> T& { return vector[i]; });
      write_row(storage().a[j], N, vector);
    }
    sync_warp();
    T* vectors = static_cast<T*>(problem_.vectors) + index(0) * n_ * n_;
#pragma unroll 8
    for (int t = 0; t < N * N / G; ++t) {
      const auto [group, j, i] = Place(t);
      store_global(vectors + (group * n_ + j) * n_ + i, storage(group).a[j][i],
                   i < n_ && j < n_ && index(group) < problem_.batch);
    }
  }
};

template <class T, int N>
FL_KERNEL(kWarp, 1)
eigh_lanes_kernel(EighProblem problem) {
  LaneSolver<T, N>(problem).run();
}

}  // namespace

void eigh_lanes_ql(const EighProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<8, 16, 32>(problem.n, [&](auto size) {
      using T = decltype(scalar);
      using Solver = LaneSolver<T, decltype(size)::value>;
      launch(
          eigh_lanes_kernel<T, decltype(size)::value>,
          {ceil_div(problem.batch, Solver::kMatrices), kWarp, Solver::kMatrices * Solver::kStride},
          stream, problem);
    });
  });
  eigh_remaining(problem, stream);
}

}  // namespace fl
