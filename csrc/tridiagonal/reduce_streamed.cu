// Householder reduction of the columns that do not fit on chip, as in LAPACK's latrd.
//
// Within a panel the matrix is only read: the updates so far stay as A - V Wᴴ - W Vᴴ, and one
// product applies them at the panel's end. A column x takes two launches. The first multiplies x by
// A, reading each tile above the diagonal once for itself and its mirror image, and by Vᴴ and Wᴴ.
// The second combines those products into v, w and the next column. Only the upper triangle, where
// x lies in a column, is kept up to date.
#include "core/collective.cuh"
#include "product/product.h"
#include "tridiagonal/reduction.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp;
constexpr int kSide = 128, kLaneRows = kSide / kWarp, kWarpColumns = kSide / kWarps;

// A matrix's scratch, in columns of the reduction's pitch.
template <class T>
struct Scratch {
  T* first;
  int pitch;

  FL_HOST_DEVICE static int columns(int n) { return 3 * kStreamedPanel + 3 + ceil_div(n, kSide); }

  FL_DEVICE Scratch(T* all, const Reduction& reduction, int64_t index)
      : first(all + index * columns(reduction.t.n) * reduction.t.pitch), pitch(reduction.t.pitch) {}

  // V, W and V again, so that [V W] and [W V] are both views.
  FL_DEVICE T* v(int p) const { return first + p * pitch; }
  FL_DEVICE T* w(int p) const { return v(kStreamedPanel + p); }
  // Vᴴ v and Wᴴ v, interleaved; then the reflector's scale, and A's last diagonal entry.
  FL_DEVICE T* dots() const { return v(3 * kStreamedPanel); }
  FL_DEVICE T& scale() const { return dots()[2 * kStreamedPanel]; }
  FL_DEVICE T& corner() const { return dots()[2 * kStreamedPanel + 1]; }
  // Each tile's part of xᴴ A x, and each column of tiles' part of A x.
  FL_DEVICE T* energies() const { return v(3 * kStreamedPanel + 1); }
  FL_DEVICE T* products(int t) const { return v(3 * kStreamedPanel + 3 + t); }
};

FL_HOST_DEVICE int tile_count(int k) { return triangle_size(ceil_div(k, kSide)); }
FL_HOST_DEVICE int dot_blocks(int done) { return ceil_div(2 * done + 1, kWarps); }

// A warp for each column of V and of W so far, and one more for the reflector itself.
template <class T>
FL_DEVICE void multiply_by_panel(const Reduction& reduction, int64_t index,
                                 const Scratch<T>& scratch, int k, int done, int c) {
  using R = Real<T>;
  constexpr int kPack = Pack<T>::kSize;
  if (c > 2 * done) return;
  const T* x = reduction.rest<T>(index) + int64_t(k) * reduction.t.pitch;
  const T* column = c == 2 * done ? x : c % 2 ? scratch.w(c / 2) : scratch.v(c / 2);
  const int lane = lane_index(), whole = (k - 1) / kPack * kPack;
  T sum = 0;
  R rest = 0;
#pragma unroll 8
  for (int i = lane * kPack; i < whole; i += kWarp * kPack) {
    const Pack<T> entries = load_pack(column + i), xs = load_pack(x + i);
#pragma unroll
    for (int p = 0; p < kPack; ++p) {
      sum = add_product(sum, conj(entries.at[p]), xs.at[p]);
      rest += squared(xs.at[p]);
    }
  }
  if (const int i = whole + lane; i < k - 1) {
    sum = add_product(sum, conj(column[i]), x[i]);
    rest += squared(x[i]);
  }
  sum = group_sum(sum);
  const Reflector<T> h(x[k - 1], group_sum(rest));
  if (c == 2 * done) reduction.clear_margins<T>(index, k, lane);
  if (lane != 0) return;
  scratch.dots()[c] = add_product(conj(column[k - 1]), sum, h.scale);
  if (c < 2 * done) return;
  scratch.scale() = h.scale;
  scratch.corner() = x[k - 1 - reduction.t.pitch];
  reduction.diagonal<R>(index, k) = real(x[k]);
  reduction.record(index, k, h);
}

template <class T>
struct ProductStorage {
  T by_rows[kWarps][kSide];
  T by_columns[kSide][kWarp + 1];
  Real<T> energies[kWarps];
};

template <class T>
FL_DEVICE void multiply_by_tile(const Matrix<T>& a, const Scratch<T>& scratch, int k, int tile) {
  const auto [across, down] = triangle_position(tile);
  const int lane = lane_index(), row = down * kSide + lane;
  const int local = warp_index() * kWarpColumns, column = across * kSide + local;
  auto& storage = *shared_memory<ProductStorage<T>>();
  const Matrix<T> mine = a.from(row, column);
  T xs[kLaneRows], sums[kLaneRows] = {};
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) xs[r] = a.load(row + r * kWarp, k, row + r * kWarp < k - 1);
  const T factors = a.load(column + lane, k, column + lane < k - 1);
  constexpr int kBatch = 2 * Pack<T>::kSize;
#pragma unroll 1
  for (int first = 0; first < kWarpColumns; first += kBatch) {
    T entries[kBatch][kLaneRows];
#pragma unroll
    for (int e = 0; e < kBatch * kLaneRows; ++e) {
      const int j = first + e / kLaneRows, i = e % kLaneRows * kWarp;
      entries[e / kLaneRows][e % kLaneRows] =
          load_global(mine.address(0, j) + i, i - j <= column - row && j < k - column);
    }
#pragma unroll
    for (int c = 0; c < kBatch; ++c) {
      const T factor = shuffle(factors, first + c);
      T dot = 0;
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) {
        // An entry on the diagonal counts half as itself, and half as its mirror image.
        const bool on = r * kWarp - first - c == column - row;
        const T entry = on ? entries[c][r] * Real<T>(0.5) : entries[c][r];
        sums[r] = add_product(sums[r], entry, factor);
        dot = add_product(dot, conj(entry), xs[r]);
      }
      storage.by_columns[local + first + c][lane] = dot;
    }
  }
  Real<T> energy = 0;
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) {
    storage.by_rows[warp_index()][lane + r * kWarp] = sums[r];
    energy += real_dot(xs[r], sums[r]);
  }
  energy = block_sum(energy, storage.energies);

  const int i = threadIdx.x % kSide;
  T sum = 0;
  const bool by_row = thread_index() < kSide;
  if (thread_index() == 0) scratch.energies()[tile] = 2 * energy;
  if (by_row) {
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) sum = sum + storage.by_rows[warp][i];
  }
  if (by_row == (down == across)) {
#pragma unroll
    for (int part = 0; part < kWarp; ++part) sum = sum + storage.by_columns[i][part];
  }
  const int place = (by_row ? down : across) * kSide + i;
  if (place < k && (by_row || down != across))
    scratch.products(by_row ? across : down)[place] = sum;
}

template <class T>
FL_KERNEL(kThreads, sizeof(T) == 16 ? 2 : 4)
streamed_product_kernel(Reduction reduction, T* all, int k, int done) {
  const int tiles = tile_count(k), blocks = dot_blocks(done) + tiles;
  const int index = blockIdx.x / blocks, number = blockIdx.x % blocks;
  if (reduction.t.skip[index]) return;
  const Scratch<T> scratch(all, reduction, index);
  if (number < dot_blocks(done)) {
    return multiply_by_panel(reduction, index, scratch, k, done, number * kWarps + warp_index());
  }
  // Alternate directions, so that each pass begins with what the last one left in L2.
  multiply_by_tile(Matrix<T>::column_major(reduction.rest<T>(index), reduction.t.pitch), scratch, k,
                   k % 2 ? number - dot_blocks(done) : blocks - 1 - number);
}

template <class T>
struct CombineStorage {
  T sums[2][kWarps][kWarp];
  T last_sums[kWarps];
  Real<T> energies[kWarps];
};

// A block for each 32 rows; its warps share out the terms of each sum.
template <class T>
FL_KERNEL(kThreads, 1)
streamed_combine_kernel(Reduction reduction, T* all, int k, int done) {
  const int index = blockIdx.x / ceil_div(k, kWarp), tiles = ceil_div(k, kSide);
  if (reduction.t.skip[index]) return;
  const int lane = lane_index(), wanted = blockIdx.x % ceil_div(k, kWarp) * kWarp + lane;
  const int i = lesser(wanted, k - 1), t = thread_index();
  const Scratch<T> scratch(all, reduction, index);
  const T *dots = scratch.dots(), scale = scratch.scale(), corner = scratch.corner();
  const T tau = reduction.tau<T>(index, k);
  T* entry = reduction.rest<T>(index) + int64_t(k) * reduction.t.pitch + i;
  const bool finishes = t < kWarp && wanted < k;
  const T x = load_global(entry, finishes), last = load_global(entry - reduction.t.pitch, finishes);
  auto& storage = *shared_memory<CombineStorage<T>>();

  // This thread's terms of (A v)[i], of the next column's update, of (A v)[k - 1] and of vᴴ A v.
  T av = 0, next = 0, last_av = 0;
  Real<T> vav = 0;
#pragma unroll 4
  for (int j = warp_index(); j < tiles; j += kWarps) av = av + scratch.products(j)[i];
#pragma unroll 4
  for (int j = t; j < tile_count(k); j += kThreads) vav += real(scratch.energies()[j]);
  for (int j = t; j < tiles; j += kThreads) last_av = last_av + scratch.products(j)[k - 1];
  av = av * scale;
  last_av = last_av * scale;
  vav = vav * squared(scale) + 2 * real(last_av);
#pragma unroll 4
  for (int p = warp_index(); p < done; p += kWarps) {
    const T vi = scratch.v(p)[i], wi = scratch.w(p)[i];
    const T v_last = scratch.v(p)[k - 1], w_last = scratch.w(p)[k - 1];
    av = av - add_product(vi * dots[2 * p + 1], wi, dots[2 * p]);
    next = add_product(add_product(next, vi, conj(w_last)), wi, conj(v_last));
    if (lane != 0) continue;
    last_av = last_av - add_product(v_last * dots[2 * p + 1], w_last, dots[2 * p]);
    vav -= 2 * real_dot(dots[2 * p], dots[2 * p + 1]);
  }
  storage.sums[0][warp_index()][lane] = av;
  storage.sums[1][warp_index()][lane] = next;
  last_av = block_sum(last_av, storage.last_sums) + corner;
  vav = block_sum(vav, storage.energies) + real(corner);
  if (!finishes) return;

  for (int warp = 1; warp < kWarps; ++warp) {
    av = av + storage.sums[0][warp][lane];
    next = next + storage.sums[1][warp][lane];
  }
  const T v = i == k - 1 ? T(1) : x * scale, w = update_entry(tau, v, av + last, vav);
  scratch.v(done)[i] = scratch.v(2 * kStreamedPanel + done)[i] = v;
  store_global(reduction.reflector_end<T>(index, k) - i, v, reduction.vectors);
  scratch.w(done)[i] = w;
  if (done == kStreamedPanel - 1) return;
  entry[-reduction.t.pitch] =
      last - add_product(next + w, v, conj(update_entry(tau, T(1), last_av, vav)));
}

}  // namespace

void reduce_streamed(const Reduction& reduction, int stop, Arena arena, Stream stream) {
  require((reduction.t.n - stop) % kStreamedPanel == 0 && stop >= 2 * kStreamedPanel,
          "the streamed columns must be whole panels, and leave two panels' width");
  with_scalar(reduction.t.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int64_t batch = reduction.t.batch, pitch = reduction.t.pitch;
    const int64_t stride = Scratch<T>::columns(reduction.t.n) * pitch;
    T* scratch = arena.take<T>(batch * stride);
    const Matrices a{reduction.rests, pitch * reduction.t.n, 1, pitch, false};
    const Matrices vw{scratch, stride, 1, pitch, false};
    const Matrices wv{scratch + kStreamedPanel * pitch, stride, 1, pitch, false};
    for (int k = reduction.t.n - 1; k >= stop; --k) {
      const int done = (reduction.t.n - 1 - k) % kStreamedPanel;
      launch(streamed_product_kernel<T>,
             {batch * (dot_blocks(done) + tile_count(k)), kThreads, sizeof(ProductStorage<T>)},
             stream, reduction, scratch, k, done);
      launch(streamed_combine_kernel<T>,
             {batch * ceil_div(k, kWarp), kThreads, sizeof(CombineStorage<T>)}, stream, reduction,
             scratch, k, done);
      if (done < kStreamedPanel - 1) continue;
      ProductProblem update{reduction.t.dtype, batch,       k,  k,           2 * kStreamedPanel, vw,
                            wv.adjoint(),      a.adjoint(), -1, a.adjoint(), reduction.t.skip};
      update.result = Result::kLowerOnly;
      product_tiles(update, arena, stream);
    }
  });
}

}  // namespace fl
