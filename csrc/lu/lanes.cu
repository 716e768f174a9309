// LU up to 32×32, with its solve, inverse or determinant: N = 8, 16 or 32 lanes hold a row each.
// See LAPACK's getf2 and getrs.
//
// Rows never move: a lane only notes its row's place. The pivot's lane publishes its row in shared
// memory, where all of the factors end up. Then each lane substitutes for one right-hand side. A
// group takes N of those, and further groups repeat its work for the rest. For only a few, each
// lane has an unknown instead.
#include "core/lane_square.cuh"
#include "lu/pivot.cuh"

namespace fl {
namespace {

constexpr int kThreads = 64;

template <class T, int N>
class LaneLu {
  static constexpr int kPack = Pack<T>::kSize;

 public:
  struct Storage {
    LaneSquare<T, N> square;  // Each of its columns is a row of the factors.
    int order[N];
  };

  FL_HOST_DEVICE static int groups(const SmallLu& problem) {
    return greater(1, ceil_div(problem.solve.nrhs, N));
  }

  FL_DEVICE explicit LaneLu(const SmallLu& problem)
      : problem_(problem),
        group_(global_thread_index() / N),
        index_(lesser(groups(problem) == 1 ? group_ : group_ / groups(problem), problem.batch - 1)),
        first_((group_ - index_ * groups(problem)) * N) {}

  FL_DEVICE void run() {
    T row[N];
    shared().square.load_row(Matrix<T>(problem_.a, index_), {problem_.rows, problem_.columns, N},
                             row);
    int place = lane(), pivot = lane(), original = lane();
    const bool known = problem_.known_pivots.data;
    if (known) {
      const int n = problem_.rows;
      original = original_row(Matrix<int>(problem_.known_pivots, index_), n, n, lane());
    } else {
      factor(row, place, pivot);
    }
    sync_warp();
    publish(row, place, 0);
    shared().order[place] = greater(original, 0);
    sync_warp();
    const bool failed = known ? original < 0 || load_global(problem_.info + index_,
                                                            problem_.info && problem_.strict)
                              : report(pivot) && problem_.strict;
    if (!problem_.solve.nrhs) return;
    if (problem_.solve.adjoint) {
#pragma unroll
      for (int j = 0; j < N; ++j) row[j] = conj(line(j)[lane()]);
      sync_warp();
      publish(row, lane(), 0);
      sync_warp();
    }
    const RightHandSides<T> b(problem_.solve, index_, failed);
    problem_.solve.nrhs <= N / 8 ? solve_vectors(b) : solve(b);
  }

 private:
  const SmallLu& problem_;
  const int64_t group_, index_;
  const int first_;  // Of its right-hand sides. Past the end for a group beyond the batch.

  FL_DEVICE static int lane() { return thread_index() % N; }
  FL_DEVICE static Storage& shared() { return shared_memory<Storage>()[thread_index() / N]; }
  FL_DEVICE static T* line(int i) { return shared().square.columns[i].at; }
  FL_DEVICE int steps() const { return lesser(problem_.rows, problem_.columns); }

  FL_DEVICE static void publish(const T (&row)[N], int place, int from) {
#pragma unroll
    for (int k = from / kPack * kPack; k < N; k += kPack) {
      Pack<T> pack;
#pragma unroll
      for (int p = 0; p < kPack; ++p) pack.at[p] = row[k + p];
      store_pack(line(place) + k, pack);
    }
  }

  // Calls visit(k, entry) for the entries of line i from `first` to `end`.
  template <class Visit>
  FL_DEVICE static void read(int i, int first, int end, Visit visit) {
#pragma unroll
    for (int k = 0; k < N; k += kPack) {
      if (k + kPack <= first || k >= end) continue;
      const Pack<T> pack = load_pack(line(i) + k);
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        if (k + p >= first && k + p < end) visit(k + p, pack.at[p]);
      }
    }
  }

  // Lane k learns the place that step k swapped with.
  FL_DEVICE void factor(T (&row)[N], int& place, int& pivot) const {
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (k >= steps()) break;
      const bool open = place >= k && place < problem_.rows;
      const int chosen = first_largest<N>(open ? pivot_size(row[k]) : Real<T>(-1), place);
      if (lane() == k) pivot = chosen;
      place = place == chosen ? k : place == k ? chosen : place;
      if (place == k) publish(row, k, k);
      sync_warp();
      if (!open || place == k) continue;
      row[k] = PivotDivider<T>::for_column(line(k)[k]).multiplier(row[k]);
      read(k, k + 1, N, [&](int j, T u) { row[j] = subtract_product(row[j], row[k], u); });
    }
  }

  // Writes all results but X, and returns `info`.
  FL_DEVICE int report(int pivot) const {
    const int rows = problem_.rows, columns = problem_.columns;
    const bool writes = first_ == 0, pivoted = lane() < steps();
    const T diagonal = pivoted ? line(lane())[lane()] : T(1);
    const int info = __ffs(group_ballot(is_bad_pivot(diagonal, problem_.strict), N));
    store_global(problem_.info + index_, info, writes && lane() == 0 && problem_.info);
    if (problem_.factors) {
      store_global(problem_.pivots + index_ * steps() + lane(), pivot + 1, writes && pivoted);
      T* out = static_cast<T*>(problem_.factors) + index_ * rows * columns + lane();
      const int width = writes && lane() < rows ? columns : 0;
      read(lane(), 0, N, [&](int j, T x) { store_global(out + j * rows, x, j < width); });
    }
    if (problem_.determinants.values || problem_.determinants.signs) {
      const auto product = group_product(Determinant<T>::of(diagonal, pivot != lane()), N);
      if (writes && lane() == 0) product.store(problem_.determinants, index_);
    }
    return info;
  }

  // The order of a failed matrix may not be a permutation.
  FL_DEVICE int solution_row(int i, const RightHandSides<T>& b) const {
    return problem_.solve.adjoint && !b.failed ? shared().order[i] : i;
  }

  FL_DEVICE void solve_vectors(const RightHandSides<T>& b) const {
    const int n = problem_.rows, i = lane();
    const bool adjoint = problem_.solve.adjoint;
    const PivotDivider lower(adjoint ? line(i)[i] : T(1)), upper(adjoint ? T(1) : line(i)[i]);
    T row[N];
    read(i, 0, N, [&](int k, T entry) { row[k] = entry; });
#pragma unroll 1
    for (int j = 0; j < problem_.solve.nrhs; ++j) {
      T x = b.entry(adjoint ? i : shared().order[i], j, i < n);
#pragma unroll
      for (int k = 0; k < N - 1; ++k) {
        const T known = shuffle(adjoint ? lower.quotient(x) : x, k, N);
        if (i > k) x = subtract_product(x, row[k], known);
      }
      x = lower.quotient(x);
#pragma unroll
      for (int k = N - 1; k > 0; --k) {
        const T known = shuffle(upper.quotient(x), k, N);
        if (i < k && k < n) x = subtract_product(x, row[k], known);
      }
      Matrix<T>(problem_.solve.x, index_)
          .store(solution_row(i, b), j, b.finished(upper.quotient(x)), i < n && first_ == 0);
    }
  }

  FL_DEVICE void solve(const RightHandSides<T>& b) const {
    const int n = problem_.rows, width = lesser(N, problem_.solve.nrhs - first_);
    const bool adjoint = problem_.solve.adjoint;
    T x[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      x[i] = b.entry(adjoint ? i : shared().order[i], first_ + lane(), i < n && lane() < width);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i >= n) break;
      read(i, 0, i, [&](int k, T l) { x[i] = subtract_product(x[i], l, x[k]); });
      if (adjoint) x[i] = PivotDivider(line(i)[i]).quotient(x[i]);
    }
#pragma unroll
    for (int i = N - 1; i >= 0; --i) {
      if (i >= n) continue;
      read(i, i + 1, N, [&](int k, T u) { x[i] = subtract_product(x[i], u, x[k]); });
      if (!adjoint) x[i] = PivotDivider(line(i)[i]).quotient(x[i]);
    }
    sync_warp();
    publish(x, lane(), 0);
    sync_warp();

    const Matrix<T> out = Matrix<T>(problem_.solve.x, index_).from(0, first_);
    const bool by_rows = out.row_major() && width > 1;
#pragma unroll 4
    for (int k = 0; k < (by_rows ? n : width); ++k) {
      const int i = by_rows ? k : lane(), j = by_rows ? lane() : k;
      out.store(solution_row(i, b), j, b.finished(line(j)[i]), i < n && j < width);
    }
  }
};

template <class T, int N>
FL_KERNEL(kThreads, N * sizeof(T) <= 128   ? 16
                    : N * sizeof(T) <= 256 ? 8
                                           : 1)
lu_lanes_kernel(SmallLu problem) {
  LaneLu<T, N>(problem).run();
}

}  // namespace

void lu_lanes(const SmallLu& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<8, 16, 32>(greater(problem.rows, problem.columns), [&](auto size) {
      constexpr int N = decltype(size)::value;
      using Lu = LaneLu<decltype(scalar), N>;
      launch(lu_lanes_kernel<decltype(scalar), N>,
             {ceil_div(problem.batch * Lu::groups(problem) * N, kThreads), kThreads,
              kThreads / N * sizeof(typename Lu::Storage)},
             stream, problem);
    });
  });
}

}  // namespace fl
