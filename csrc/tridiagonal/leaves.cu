// Divide and conquer within a block, with a thread for each row and eigenpair.
// See LAPACK's steqr and laed0.
//
// Runs of 8 rows are solved by implicit QL, whose chain of rotations grows with the square of its
// size. Merges (merge.cuh) join them in shared memory. U is never stored: a thread forms the
// entries of its column as it multiplies by them.
#include "core/implicit_ql.cuh"
#include "core/matrix.cuh"
#include "tridiagonal/merge.cuh"

namespace fl {
namespace {

constexpr int kMostThreads = 128, kBase = 8;

template <class R>
class Leaf {
  static constexpr int kPack = Pack<R>::kSize;
  // Bytes for each row, beside the eigenvectors.
  static constexpr int kRowBytes =
      10 * sizeof(R) + sizeof(Member<R>) + sizeof(Deflated<R>) + 2 * sizeof(int);

 public:
  static Launch shape(int64_t leaves, int size) {
    int half = kBase;
    while (2 * half < size) half *= 2;
    const int threads = round_up(size, kWarp);
    return {leaves, threads, threads * kRowBytes + half * (threads + kPack) * sizeof(R)};
  }

  FL_DEVICE Leaf(const Tridiagonal& t, int64_t index, int first, int size) : size_(size) {
    char* free = shared_memory<char>();
    const auto take = [&](auto*& array) {
      array = reinterpret_cast<std::decay_t<decltype(array)>>(free);
      free += block_threads() * sizeof(*array);
    };
    take(snapshots_), take(couplings_), take(arrays_.values), take(arrays_.poles);
    take(arrays_.rows), take(arrays_.roots), take(arrays_.members), take(arrays_.deflated);
    take(arrays_.ranks), take(arrays_.pole_count), take(vectors_);
    solve_base(t.diagonal<R>(index) + first, t.coupling<R>(index) + first, first, t.n - first,
               t.graded[index]);
  }

  // Returns whether this thread's iterations converged.
  FL_DEVICE bool solve(R* values, const Matrix<R>& out, Columns wanted) {
    for (int half = kBase;; half *= 2) {
      const bool last = 2 * half >= size_;
      const int mine = lesser(thread_index(), size_ - 1);
      const Merge<R> merge = merge_at(half, mine);
      find_eigenvalues(merge, half);
      const MergedVector<R, 1> u(merge, mine - merge.first);
      converged_ &= u.scale() > 0 && is_finite(u.scale());
      const int rank = arrays_.ranks[mine];
      const bool kept =
          active() && (!last || unsigned(rank - wanted.first) < unsigned(wanted.width));
      const auto emit = [&](int row, const auto& entries) {
        if (!last) sync_block();
        if (!kept || row >= size_) return;
        last ? store(entries, out.from(row, rank - wanted.first), size_ - row)
             : store_packs(entries, column(rank) + row);
      };
      half < 32 ? multiply<kBase>(merge, half, u, emit) : multiply<32>(merge, half, u, emit);
      if (last) break;
    }
    if (active()) values[thread_index()] = arrays_.values[thread_index()];
    return converged_;
  }

 private:
  const int size_;
  MergeArrays<R> arrays_;
  TridiagonalEntry<R>* snapshots_;
  R *couplings_, *vectors_;  // The eigenvectors of all solved runs lie side by side.
  bool converged_;

  FL_DEVICE bool active() const { return thread_index() < size_; }
  FL_DEVICE R* column(int j) const { return vectors_ + j * (block_threads() + kPack); }
  FL_DEVICE Merge<R> merge_at(int half, int row) const {
    return {arrays_, couplings_, size_, half, row};
  }

  // The matrix has `before` rows before the leaf, and `rest` from its first on.
  FL_DEVICE void solve_base(const R* d, const R* e, int before, int rest, bool graded) {
    const int i = thread_index(), lane = i % kBase, first = i - lane;
    const bool ends = lane == kBase - 1 || i == size_ - 1;
    const R coupling = couplings_[i] = load_global(e + i, active() && i < rest - 1);
    const R torn = load_global(e + i - 1, active() && lane == 0 && before + i > 0);
    TridiagonalEntry<R> mine[1] = {{load_global(d + i, active()) - fabs(torn), coupling}};
    if (ends) mine[0] = {mine[0].d - fabs(coupling), 0};
    R row[kBase];
#pragma unroll
    for (int j = 0; j < kBase; ++j) row[j] = j == lane;
    converged_ = implicit_ql<kBase>(
        mine, snapshots_ + first, graded,
        [&](const QlSweep<R>& sweep, int j) { sweep.apply(row[j], row[j + 1]); });
    arrays_.values[i] = mine[0].d;
    sync_warp();
    const int rank =
        active() ? rank_of(arrays_.values + first, lesser(kBase, size_ - first), lane) : lane;
    sync_warp();
    arrays_.values[first + rank] = mine[0].d;
#pragma unroll
    for (int j = 0; j < kBase; ++j) column(shuffle(rank, j, kBase))[i] = row[j];
  }

  FL_DEVICE void find_eigenvalues(const Merge<R>& merge, int half) {
    const int i = thread_index() - merge.first;
    sync_block();
    if (active())
      place_entry(merge, i, [&](int row, int j) { return column(j)[merge.first + row]; });
    sync_block();
    for (int row = warp_index() * 2 * half; row < size_;
         row += block_threads() / kWarp * 2 * half) {
      deflate(merge_at(half, row));
    }
    sync_block();
    if (active()) converged_ &= find_root<1>(merge, i);
    sync_block();
    if (active()) weigh<1>(merge, i);
    sync_block();
  }

  // Calls emit(row, entries) for each kChunk rows of the thread's new eigenvector. Those rows of
  // the old ones are then no longer needed.
  template <int kChunk, class Emit>
  FL_DEVICE void multiply(const Merge<R>& merge, int half, const MergedVector<R, 1>& u, Emit emit) {
#pragma unroll 1
    for (int row = 0; row < lesser(2 * half, size_); row += kChunk) {
      const int offset = row < half ? 0 : half;
      const int size_k = row >= merge.size ? 0 : row < half ? merge.half : merge.size - half;
      R sums[kChunk] = {};
#pragma unroll 4
      for (int k = 0; k < size_k; ++k) {
        const R factor = u[offset + k];
#pragma unroll
        for (int i = 0; i < kChunk; i += kPack) {
          const Pack<R> pack = load_pack(column(k) + merge.first + row + i);
#pragma unroll
          for (int p = 0; p < kPack; ++p) sums[i + p] = fma(pack.at[p], factor, sums[i + p]);
        }
      }
#pragma unroll
      for (int i = 0; i < kChunk; ++i) sums[i] *= u.scale();
      emit(merge.first + row, sums);
    }
  }

  template <int kChunk>
  FL_DEVICE static void store_packs(const R (&entries)[kChunk], R* to, int count = kChunk) {
#pragma unroll
    for (int i = 0; i < kChunk; i += kPack) {
      Pack<R> pack;
#pragma unroll
      for (int p = 0; p < kPack; ++p) pack.at[p] = entries[i + p];
      if (i < count) store_pack(to + i, pack);
    }
  }

  template <int kChunk>
  FL_DEVICE static void store(const R (&entries)[kChunk], const Matrix<R>& out, int count) {
    if (out.has_packed_columns() && count % kPack == 0)
      return store_packs(entries, out.data, count);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) out.store(i, 0, entries[i], i < count);
  }
};

template <class R>
FL_KERNEL(kMostThreads, sizeof(R) == 4 ? 5 : 2)
leaf_kernel(Tridiagonal t, int leaf, R* values, Matrices vectors, Columns wanted) {
  const int leaves = ceil_div(t.n, leaf), first = blockIdx.x % leaves * leaf;
  const int64_t index = blockIdx.x / leaves;
  if (t.skip[index]) return;
  Leaf<R> mine(t, index, first, lesser(leaf, t.n - first));
  if (!mine.solve(values + index * t.pitch + first, Matrix<R>(vectors, index).from(first, 0),
                  wanted)) {
    t.status[index].unconverged = 1;
  }
}

}  // namespace

void solve_leaves(const Tridiagonal& t, int leaf, void* values, const Matrices& vectors,
                  Columns wanted, Stream stream) {
  require(leaf <= kMostThreads, "the plan's leaves are too large");
  with_scalar(t.dtype, [&](auto scalar) {
    using R = Real<decltype(scalar)>;
    launch(leaf_kernel<R>, Leaf<R>::shape(t.batch * ceil_div(t.n, leaf), leaf), stream, t, leaf,
           static_cast<R*>(values), vectors, wanted);
  });
}

}  // namespace fl
