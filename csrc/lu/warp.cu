// LU of a float32 matrix of up to 64×64 in a warp's registers, with its solve, inverse or
// determinant. See LAPACK's getf2 and getrs.
//
// The whole matrix is one panel, with two rows in each lane. The factors then lie in shared memory
// in the pivots' order. Each lane substitutes for two right-hand sides, or for few has two
// unknowns.
#include "lu/elimination.cuh"

namespace fl {
namespace {

constexpr int kEach = 2, kPack = Pack<float>::kSize, kRun = 8;

template <int N>
class WarpLu {
 public:
  struct Storage {
    Offers<float, N, 1> offers[2];
    alignas(16) float rows[N][kEach * kWarp + kPack];
    PivotDivider<float> dividers[N];
    int order[kEach * kWarp];
  };

  FL_DEVICE explicit WarpLu(const SmallLu& problem) : problem_(problem) {}

  FL_DEVICE void run() const {
    const bool failed = factor() && problem_.strict;
    if (!problem_.solve.nrhs) return;
    const RightHandSides<float> b(problem_.solve, blockIdx.x, failed);
    if (problem_.solve.nrhs > 2) return solve_columns(b);
#pragma unroll 1
    for (int j = 0; j < problem_.solve.nrhs; ++j) solve_vector(b, j);
  }

 private:
  const SmallLu& problem_;

  FL_DEVICE static Storage& shared() { return *shared_memory<Storage>(); }
  FL_DEVICE static int own(int r) { return lane_index() + r * kWarp; }
  FL_DEVICE static const float* own_row(int r) { return shared().rows[lesser(own(r), N - 1)]; }

  // The lanes run along the memory, so a row-major matrix passes through shared memory.
  FL_DEVICE void load(PanelRows<float, N, kEach>& panel) const {
    const Matrix<float> a(problem_.a, blockIdx.x);
    const bool turns = a.row_major();
    const Matrix<float> along = turns ? a.transposed() : a;
    const int lines = turns ? problem_.columns : problem_.rows;
    const int length = turns ? problem_.rows : problem_.columns;
#pragma unroll
    for (int e = 0; e < kEach * N; ++e) {
      const int r = e % kEach, k = e / kEach;
      panel.packs[r][k / kPack].at[k % kPack] = along.load(own(r), k, own(r) < lines && k < length);
    }
    if (!turns) return;
#pragma unroll
    for (int e = 0; e < kEach * N; ++e) {
      const int r = e % kEach, k = e / kEach;
      if (own(r) < N) shared().rows[k][own(r)] = panel.packs[r][k / kPack].at[k % kPack];
    }
    sync_warp();
#pragma unroll
    for (int e = 0; e < kEach * N; e += kPack)
      panel.packs[e / N][e % N / kPack] = load_pack(own_row(e / N) + e % N);
  }

  // Writes all results but X, and returns `info`.
  FL_DEVICE int factor() const {
    const int rows = problem_.rows, steps = lesser(rows, problem_.columns);
    PanelRows<float, N, kEach> panel;
    load(panel);
    int pivots[kEach];  // The place that each of the lane's steps swapped with.
#pragma unroll
    for (int r = 0; r < kEach; ++r) pivots[r] = panel.places[r] = own(r);
    panel.factor(rows, steps, true, shared().offers, [&](auto& offers, int step) {
      const Offer<float> pivot = offers.only();
#pragma unroll
      for (int r = 0; r < kEach; ++r) pivots[r] = own(r) == step ? pivot.place : pivots[r];
      return pivot;
    });
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      shared().order[panel.places[r]] = own(r);
#pragma unroll
      for (int k = 0; k < N && panel.places[r] < N; k += kPack)
        store_pack(shared().rows[panel.places[r]] + k, panel.packs[r][k / kPack]);
    }
    sync_warp();

    int info = 0;
    Determinant<float> product;
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      const int i = own(r);
      const float diagonal = i < steps ? own_row(r)[i] : 1;
      if (i < N) shared().dividers[i] = PivotDivider(diagonal);
      if (const int bad = __ffs(ballot(is_bad_pivot(diagonal, problem_.strict))); bad && !info)
        info = r * kWarp + bad;
      product = (product * product.of(diagonal, pivots[r] != i)).normalized();
      store_global(problem_.pivots + int64_t(blockIdx.x) * steps + i, pivots[r] + 1,
                   problem_.pivots && i < steps);
    }
    sync_warp();
    store_global(problem_.info + blockIdx.x, info, lane_index() == 0 && problem_.info);
    if (problem_.factors) store_factors();
    if (problem_.determinants.values || problem_.determinants.signs) {
      product = group_product(product, kWarp);
      if (lane_index() == 0) product.store(problem_.determinants, blockIdx.x);
    }
    return info;
  }

  FL_DEVICE void store_factors() const {
    const int rows = problem_.rows, columns = problem_.columns;
    float* out = static_cast<float*>(problem_.factors) + int64_t(blockIdx.x) * rows * columns;
#pragma unroll 2
    for (int first = 0; first < columns; first += kPack) {
#pragma unroll
      for (int r = 0; r < kEach; ++r) {
        const Pack<float> x = load_pack(own_row(r) + first);
#pragma unroll
        for (int p = 0, j = first; p < kPack; ++p, ++j)
          store_global(out + j * rows + own(r), x.at[p], own(r) < rows && j < columns);
      }
    }
  }

  template <bool kUpper>
  FL_DEVICE void substitute_vector(float (&x)[kEach]) const {
    const int n = problem_.rows, last = (n - 1) / kPack * kPack;
#pragma unroll 1
    for (int done = 0; done <= last; done += kPack) {
      const int first = kUpper ? last - done : done;
      const Pack<float> entries[kEach] = {load_pack(own_row(0) + first),
                                          load_pack(own_row(1) + first)};
#pragma unroll
      for (int step = 0; step < kPack; ++step) {
        const int p = kUpper ? kPack - 1 - step : step, k = first + p;
        float known = shuffle(first < kWarp ? x[0] : x[1], k % kWarp);
        if (kUpper) known = shared().dividers[k].quotient(known);
#pragma unroll
        for (int r = 0; r < kEach; ++r) {
          if (k < n && (kUpper ? own(r) < k : own(r) > k))
            x[r] = subtract_product(x[r], entries[r].at[p], known);
          if (own(r) == k) x[r] = known;
        }
      }
    }
  }

  FL_DEVICE void solve_vector(const RightHandSides<float>& b, int j) const {
    float x[kEach];
#pragma unroll
    for (int r = 0; r < kEach; ++r)
      x[r] = b.entry(shared().order[own(r)], j, own(r) < problem_.rows);
    substitute_vector<false>(x);
    substitute_vector<true>(x);
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      Matrix<float>(problem_.solve.x, blockIdx.x)
          .store(own(r), j, b.finished(x[r]), own(r) < problem_.rows);
    }
  }

  // A loop over runs of unknowns, which rotate through the leading registers. Unrolled, it would
  // wait for its instructions.
  template <bool kUpper>
  FL_DEVICE void substitute(float (&x)[kEach][N]) const {
    const auto held = [](int run) { return kUpper ? N - kRun - run : run; };
#pragma unroll 1
    for (int done = 0; done < N; done += kRun) {
      const int first = held(done), n = problem_.rows;
      float known[kEach][kRun];
#pragma unroll
      for (int r = 0; r < kEach; ++r) {
#pragma unroll
        for (int i = 0; i < kRun; ++i) known[r][i] = x[r][held(0) + i];
        substitute_by_rows<kUpper>(
            known[r], [&](int i) { return shared().rows[first + i] + first; },
            [&](int i, float rest) {
              if (kUpper) rest = shared().dividers[first + i].quotient(rest);
              return first + i < n ? rest : 0;
            });
      }
#pragma unroll
      for (int run = kRun; run < N; run += kRun) {
        const int top = held(done + run);
        const bool meets = top >= 0 && greater(top, first) < n;
#pragma unroll
        for (int e = 0; e < kEach * kRun; ++e)
          x[e % kEach][held(run - kRun) + e / kEach] = x[e % kEach][held(run) + e / kEach];
        if (!meets) continue;
#pragma unroll
        for (int e = 0; e < kRun * kRun; e += kPack) {
          const Pack<float> entries = load_pack(shared().rows[top + e / kRun] + first + e % kRun);
#pragma unroll
          for (int q = 0; q < kEach * kPack; ++q) {
            float& rest = x[q % kEach][held(run - kRun) + e / kRun];
            rest = subtract_product(rest, entries.at[q / kEach],
                                    known[q % kEach][e % kRun + q / kEach]);
          }
        }
      }
#pragma unroll
      for (int e = 0; e < kEach * kRun; ++e)
        x[e % kEach][held(N - kRun) + e / kEach] = known[e % kEach][e / kEach];
    }
  }

  FL_DEVICE void solve_columns(const RightHandSides<float>& b) const {
    const int n = problem_.rows, nrhs = problem_.solve.nrhs;
    float x[kEach][N];
    const auto fill = [&](auto entry) {
#pragma unroll
      for (int e = 0; e < kEach * N; ++e)
        x[e % kEach][e / kEach] = entry(shared().order[e / kEach], own(e % kEach));
    };
    if (b.identity) {
      fill([&](int i, int j) { return i == j ? b.scale : 0; });
    } else {
      fill([&](int i, int j) { return b.b.load(i, j, (i < n) & (j < nrhs)); });
    }
    substitute<false>(x);
    substitute<true>(x);

    const Matrix<float> out(problem_.solve.x, blockIdx.x);
    const auto staged = reinterpret_cast<float (*)[kEach * kWarp + 1]>(shared().rows);
    sync_warp();
#pragma unroll
    for (int e = 0; e < kEach * N; ++e) staged[e / kEach][own(e % kEach)] = x[e % kEach][e / kEach];
    sync_warp();
#pragma unroll 4
    for (int e = 0; e < kEach * (out.row_major() ? n : nrhs); ++e) {
      const int i = out.row_major() ? e / kEach : own(e % kEach),
                j = out.row_major() ? own(e % kEach) : e / kEach;
      out.store(i, j, b.finished(staged[lesser(i, N - 1)][j]), i < n && j < nrhs);
    }
  }
};

template <int N>
FL_KERNEL(kWarp, N <= 48 ? 12 : 8)
lu_warp_kernel(SmallLu problem) {
  WarpLu<N>(problem).run();
}

}  // namespace

void lu_warp(const SmallLu& problem, Stream stream) {
  require(problem.dtype == Dtype::kFloat32 && !problem.solve.adjoint && !problem.known_pivots.data,
          "a warp factors in float32, and takes no adjoint");
  require(problem.solve.nrhs <= kEach * kWarp, "too many right-hand sides for a warp");
  with_size<48, 64>(greater(problem.rows, problem.columns), [&](auto size) {
    constexpr int N = decltype(size)::value;
    launch(lu_warp_kernel<N>, {problem.batch, kWarp, sizeof(typename WarpLu<N>::Storage)}, stream,
           problem);
  });
}

}  // namespace fl
