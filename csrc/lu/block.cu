// LU of a matrix that fits in a block's shared memory, with its solve, inverse or determinant.
// See LAPACK's getrf and getrs.
//
// It is right-looking, by panels of 16 columns. Rows never move: `order` has the row at each place.
// Right-hand sides come in strips, as further columns, and meet the same trsm and gemm.
#include "lu/elimination.cuh"

namespace fl {
namespace {

constexpr int W = kBlockPanelColumns, kTileRows = 8;

template <class T>
class BlockLu {
  static constexpr int kPack = Pack<T>::kSize;

  struct alignas(16) Header {
    Offers<T, W, kMostBlockRows / kWarp> offers[2];  // For even and odd steps.
    int order[kMostBlockRows];
  };
  static_assert(sizeof(Header) <= kBlockHeaderBytes);

  // An odd number of packs, against bank conflicts.
  FL_HOST_DEVICE static int pitch(const SmallLu& problem, const LuBlocks& plan) {
    return (round_up(problem.columns, W) + plan.strip) | kPack;
  }

 public:
  static size_t shared_bytes(const SmallLu& problem, const LuBlocks& plan) {
    return sizeof(Header) + round_up(problem.rows, W) * pitch(problem, plan) * sizeof(T);
  }

  FL_DEVICE BlockLu(const SmallLu& problem, const LuBlocks& plan)
      : problem_(problem),
        plan_(plan),
        index_(blockIdx.x / plan.copies),
        rows_(problem.rows),
        width_(round_up(problem.columns, W)),
        pitch_(pitch(problem, plan)) {}

  FL_DEVICE void run() {
    const bool known = problem_.known_pivots.data;
    const bool invalid = load();
    const int count = lesser(rows_, problem_.columns), copy = blockIdx.x % plan_.copies;
    for (int first = 0; first < count && !known; first += W) {
      factor_panel(first, lesser(W, count - first), copy == 0 && problem_.pivots);
      if (first + W < width_) apply<false>(first, {first + W, width_ - first - W});
    }
    if (copy == 0 && !known) report();
    if (!problem_.solve.nrhs) return;
    if (known) info_ = load_global(problem_.info + index_, problem_.info);
    const bool failed =
        sync_block_any(invalid || (thread_index() == 0 && info_ && problem_.strict));
    const RightHandSides<T> b(problem_.solve, index_, failed);
    if (problem_.solve.nrhs == 1) return solve_vector(b);
    for (int j = copy * plan_.strip; j < problem_.solve.nrhs; j += plan_.copies * plan_.strip) {
      solve(b, {j, lesser(plan_.strip, problem_.solve.nrhs - j)});
    }
  }

 private:
  const SmallLu& problem_;
  const LuBlocks& plan_;
  const int64_t index_;
  const int rows_, width_, pitch_;
  int info_ = 0, swaps_ = 0;  // In the first warp.

  FL_DEVICE static Header& header() { return *shared_memory<Header>(); }
  FL_DEVICE T* stored_row(int i) const { return reinterpret_cast<T*>(&header() + 1) + i * pitch_; }
  FL_DEVICE T* row_at(int place) const { return stored_row(header().order[place]); }

  // Calls visit(i, j) for each entry, with the lanes along the rows or down the columns.
  template <class Visit>
  FL_DEVICE static void for_each(int rows, int columns, bool along_rows, Visit visit) {
    const int lines = along_rows ? rows : columns, length = along_rows ? columns : rows;
#pragma unroll 1
    for (int fast = lane_index(); fast < length; fast += kWarp) {
#pragma unroll 4
      for (int slow = warp_index(); slow < lines; slow += block_threads() / kWarp) {
        visit(along_rows ? slow : fast, along_rows ? fast : slow);
      }
    }
  }

  // Pads with zeros to whole panels. Known factors go where they would have ended. Returns whether
  // a pivot is out of range.
  FL_DEVICE bool load() const {
    int own = thread_index();
    if (problem_.known_pivots.data && own < rows_)
      own = original_row(Matrix<int>(problem_.known_pivots, index_), rows_, rows_, own);
    header().order[thread_index()] = own < 0 ? thread_index() : own;
    sync_block();
    const Matrix<T> a(problem_.a, index_);
    for_each(round_up(rows_, W), width_, a.row_major(), [&](int i, int j) {
      if (i < rows_ && j < problem_.columns) {
        copy_async<sizeof(T)>(row_at(i) + j, a.address(i, j));
      } else {
        stored_row(i)[j] = 0;
      }
    });
    commit_copies();
    await_copies<0>();
    sync_block();
    return own < 0;
  }

  FL_DEVICE void factor_panel(int first, int steps, bool writes_pivots) {
    const int height = rows_ - first, warps = ceil_div(height, kWarp);
    const int own = header().order[first + lesser(thread_index(), height - 1)];
    T* const source = stored_row(own) + first;
    PanelRows<T, W, 1> row;
    row.places[0] = thread_index();
#pragma unroll
    for (int k = 0; k < W; k += kPack) row.packs[0][k / kPack] = load_pack(source + k);
    int pivot_place = 0;
    row.factor(height, steps, warp_index() < warps, header().offers, [&](auto& offers, int step) {
      const Offer<T> pivot = offers.best(warps);
      if (thread_index() == step) pivot_place = pivot.place;
      return pivot;
    });
    if (thread_index() < height) {
#pragma unroll
      for (int k = 0; k < W; k += kPack) store_pack(source + k, row.packs[0][k / kPack]);
      header().order[first + row.places[0]] = own;
    }
    sync_block();
    if (warp_index() != 0) return;
    const int k = first + lane_index() % W;
    const bool pivoted = lane_index() < steps;
    const int bad = __ffs(ballot(pivoted && is_bad_pivot(row_at(k)[k], problem_.strict)));
    if (bad && !info_) info_ = first + bad;
    swaps_ += pivoted && pivot_place != lane_index();
    store_global(problem_.pivots + index_ * lesser(rows_, problem_.columns) + k,
                 first + pivot_place + 1, pivoted && writes_pivots);
  }

  // Solves by the panel's triangle of L, or of U, and subtracts the result from the rows beyond.
  template <bool kUpper>
  FL_DEVICE void apply(int first, Columns columns) const {
    trsm<kUpper>(first, columns);
    sync_block();
    gemm(first, kUpper ? 0 : first + W, kUpper ? first : rows_, columns);
    sync_block();
  }

  // A thread for each column.
  template <bool kUpper>
  FL_DEVICE void trsm(int first, Columns columns) const {
#pragma unroll 1
    for (int j = thread_index(); j - lane_index() < columns.width; j += block_threads()) {
      const int column = columns.first + lesser(j, columns.width - 1);
      T x[W];
#pragma unroll
      for (int i = 0; i < W; ++i) x[i] = row_at(first + i)[column];
      substitute_by_rows<kUpper>(
          x, [&](int i) { return row_at(first + i) + first; },
          [&](int i, T rest) {
            if (kUpper) rest = PivotDivider(row_at(first + i)[first + i]).quotient(rest);
            return first + i < rows_ ? rest : T(0);
          });
      sync_warp();
#pragma unroll
      for (int i = 0; i < W; ++i) {
        if (j < columns.width) row_at(first + i)[column] = x[i];
      }
    }
  }

  // A thread takes a pack of columns in each of several rows, which lie from `top` to `end`.
  FL_DEVICE void gemm(int first, int top, int end, Columns columns) const {
    const int packs = columns.width / kPack;
#pragma unroll 1
    for (int tile = thread_index(); tile < ceil_div(end - top, kTileRows) * packs;
         tile += block_threads()) {
      const int place = top + tile / packs * kTileRows, j = columns.first + tile % packs * kPack;
      T* rows[kTileRows];
      Pack<T> sums[kTileRows];
#pragma unroll
      for (int i = 0; i < kTileRows; ++i) rows[i] = row_at(place + i);
#pragma unroll
      for (int i = 0; i < kTileRows; ++i) sums[i] = load_pack(rows[i] + j);
#pragma unroll 2
      for (int k = first; k < first + W; k += kPack) {
        Pack<T> u[kPack];
#pragma unroll
        for (int q = 0; q < kPack; ++q) u[q] = load_pack(row_at(k + q) + j);
#pragma unroll
        for (int i = 0; i < kTileRows; ++i) {
          const Pack<T> l = load_pack(rows[i] + k);
#pragma unroll
          for (int e = 0; e < kPack * kPack; ++e) {
            T& sum = sums[i].at[e % kPack];
            sum = subtract_product(sum, l.at[e / kPack], u[e / kPack].at[e % kPack]);
          }
        }
      }
#pragma unroll
      for (int i = 0; i < kTileRows; ++i) {
        if (place + i < end) store_pack(rows[i] + j, sums[i]);
      }
    }
  }

  // Writes all results but X and the pivots.
  FL_DEVICE void report() const {
    const int columns = problem_.columns;
    store_global(problem_.info + index_, info_, thread_index() == 0 && problem_.info);
    if (problem_.factors) {
      T* out = static_cast<T*>(problem_.factors) + index_ * rows_ * columns;
      for_each(rows_, ceil_div(columns, kPack), false, [&](int i, int pack) {
        const Pack<T> x = load_pack(row_at(i) + pack * kPack);
#pragma unroll
        for (int p = 0; p < kPack; ++p) {
          const int j = pack * kPack + p;
          store_global(out + j * rows_ + i, x.at[p], j < columns);
        }
      });
    }
    if (warp_index() != 0 || !(problem_.determinants.values || problem_.determinants.signs)) return;
    Determinant<T> product{Real<T>(swaps_ % 2 ? -1 : 1)};
    for (int k = lane_index(); k < rows_; k += kWarp) product = product * product.of(row_at(k)[k]);
    product = group_product(product.normalized(), kWarp);
    if (lane_index() == 0) product.store(problem_.determinants, index_);
  }

  // The columns of an inverse come in the pivots' order, so that the first solve can skip zeros.
  FL_DEVICE void solve(const RightHandSides<T>& b, Columns given) const {
    const Columns strip{width_, round_up(given.width, kPack)};
    for_each(width_, strip.width, b.identity || b.b.row_major(), [&](int i, int j) {
      (b.identity ? row_at(i) : stored_row(i))[width_ + j] =
          b.entry(i, given.first + j, i < rows_ && j < given.width);
    });
    sync_block();
    for (int first = b.identity ? given.first / W * W : 0; first < rows_; first += W) {
      const int reached = b.identity ? lesser(strip.width, first + W - given.first) : strip.width;
      apply<false>(first, {width_, reached});
    }
    for (int first = width_ - W; first >= 0; first -= W) apply<true>(first, strip);
    const Matrix<T> out(problem_.solve.x, index_);
    for_each(rows_, given.width, out.row_major(), [&](int i, int j) {
      const int column = b.identity ? header().order[given.first + j] : given.first + j;
      out.store(i, column, b.finished(row_at(i)[width_ + j]));
    });
    sync_block();
  }

  // A thread for each unknown. A panel's lanes find theirs, and then publish them.
  template <bool kUpper>
  FL_DEVICE T substitute_vector(T x) const {
    const int i = thread_index();
    const T* row = row_at(lesser(i, rows_ - 1));
    const PivotDivider divider(row[lesser(i, rows_ - 1)]);
    const auto unknown = [&] { return i >= rows_ ? T(0) : kUpper ? divider.quotient(x) : x; };
#pragma unroll 1
    for (int done = 0; done < width_; done += W) {
      const int first = kUpper ? width_ - W - done : done;
      Pack<T> entries[W / kPack];
#pragma unroll
      for (int k = 0; k < W; k += kPack) entries[k / kPack] = load_pack(row + first + k);
      T* const published = header().offers[done / W % 2].rows[kUpper].at;
      const auto subtract = [&](auto solved) {
#pragma unroll
        for (int step = 0; step < W; ++step) {
          const int k = kUpper ? W - 1 - step : step;
          const T known = solved(k);
          if (kUpper ? i < first + k : i > first + k)
            x = subtract_product(x, entries[k / kPack].at[k % kPack], known);
        }
      };
      const bool leads = warp_index() == first / kWarp;
      if (leads) {
        subtract([&](int k) { return shuffle(unknown(), first % kWarp + k); });
        if (i / W == first / W) published[i % W] = unknown();
      }
      sync_block();
      if (!leads) subtract([&](int k) { return published[k]; });
    }
    return unknown();
  }

  FL_DEVICE void solve_vector(const RightHandSides<T>& b) const {
    const int i = thread_index();
    const T x =
        substitute_vector<true>(substitute_vector<false>(b.entry(header().order[i], 0, i < rows_)));
    Matrix<T>(problem_.solve.x, index_).store(i, 0, b.finished(x), i < rows_);
  }
};

template <class T>
FL_KERNEL(kMostBlockRows, sizeof(T) == 4 ? 2 : 1)
lu_block_kernel(SmallLu problem, LuBlocks plan) {
  BlockLu<T>(problem, plan).run();
}

}  // namespace

void lu_block(const SmallLu& problem, LuBlocks plan, Stream stream) {
  require(problem.rows <= plan.threads && plan.threads <= kMostBlockRows && plan.strip % 4 == 0,
          "invalid block");
  require(!(problem.solve.adjoint || problem.a.conjugate), "a block takes no adjoint");
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(lu_block_kernel<T>,
           {problem.batch * plan.copies, plan.threads, BlockLu<T>::shared_bytes(problem, plan)},
           stream, problem, plan);
  });
}

}  // namespace fl
