// Householder reduction of the columns that do not fit on chip, as in LAPACK's latrd.
//
// Within a panel the matrix is only read: the updates so far stay as A - V Wᴴ - W Vᴴ, and one
// product applies them at the panel's end. A column takes two launches. The first multiplies
// [A V W]ᴴ by v, and the second combines those products into w and the next column.
#include "core/collective.cuh"
#include "core/householder.cuh"
#include "eigh_large/phases.h"
#include "matmul/matmul.h"

namespace fl {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp;
static_assert(kStreamedPanel == kWarp, "a lane stands for a column of the panel");

// A matrix's scratch columns: V, W, V again (so that [V W] and [W V] are both views), and products.
constexpr int kScratchColumns = 3 * kStreamedPanel + 2;

template <class T>
struct Panel {
  T* scratch;
  int pitch;

  FL_DEVICE Panel(T* all, const Reduction& reduction, int64_t index)
      : scratch(all + index * kScratchColumns * reduction.pitch), pitch(reduction.pitch) {}
  FL_DEVICE T* v(int p) const { return scratch + p * pitch; }
  FL_DEVICE T* w(int p) const { return v(kStreamedPanel + p); }
  FL_DEVICE T* products() const { return v(3 * kStreamedPanel); }
};

// A warp for each of the k columns of A, and for the `done` columns of V and of W, interleaved.
template <class T>
FL_KERNEL(kThreads, 1)
streamed_product_kernel(Reduction reduction, T* scratch, int k, int done) {
  using R = Real<T>;
  constexpr int kPack = Pack<T>::kSize;
  const int64_t index = global_warp_index() / (k + 2 * done);
  if (index >= reduction.batch || reduction.skip[index]) return;
  // Alternate directions, so that each pass begins with what the last one left in L2.
  const int number = global_warp_index() % (k + 2 * done), lane = lane_index();
  const int c = k % 2 ? number : k + 2 * done - 1 - number;
  const Panel<T> panel(scratch, reduction, index);
  const T* a = reduction.matrix<T>(index);
  const T* x = a + int64_t(k) * reduction.pitch;
  const T* column = c < k         ? a + int64_t(c) * reduction.pitch
                    : (c - k) % 2 ? panel.w((c - k) / 2)
                                  : panel.v((c - k) / 2);
  T sum = 0;
  R rest = 0;
  const int whole = (k - 1) / kPack * kPack;
#pragma unroll 4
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
  if (lane != 0) return;
  panel.products()[c] = add_product(conj(column[k - 1]), sum, h.scale);
  if (c < k) panel.v(done)[c] = c == k - 1 ? T(1) : x[c] * h.scale;
  if (c == 0) {
    reduction.diagonal<R>(index)[k] = real(x[k]);
    reduction.coupling<R>(index)[k - 1] = h.beta;
    reduction.tau<T>(index)[k] = h.tau;
  }
}

template <class T>
struct CombineStorage {
  T sums[2][kWarps][kWarp];
  Real<T> scratch[kWarps];
};

// A block for each 32 rows; its warps share out the panel's columns.
template <class T>
FL_KERNEL(kThreads, 1)
streamed_combine_kernel(Reduction reduction, T* scratch, int k, int done) {
  using R = Real<T>;
  const int64_t index = blockIdx.x / ceil_div(k, kWarp);
  if (reduction.skip[index]) return;
  const int lane = lane_index(), wanted = blockIdx.x % ceil_div(k, kWarp) * kWarp + lane;
  const int i = lesser(wanted, k - 1);
  const Panel<T> panel(scratch, reduction, index);
  const T *v = panel.v(done), *products = panel.products(), *with_panel = products + k;
  auto& storage = *shared_memory<CombineStorage<T>>();

  T av = 0, next = 0;
#pragma unroll 4
  for (int p = warp_index(); p < done; p += kWarps) {
    const T vi = panel.v(p)[i], wi = panel.w(p)[i];
    av = add_product(add_product(av, vi, with_panel[2 * p + 1]), wi, with_panel[2 * p]);
    next = add_product(add_product(next, vi, conj(panel.w(p)[k - 1])), wi, conj(panel.v(p)[k - 1]));
  }
  storage.sums[0][warp_index()][lane] = av;
  storage.sums[1][warp_index()][lane] = next;
  R vav = 0;
#pragma unroll 8
  for (int j = thread_index(); j < k; j += kThreads) vav += real_dot(v[j], products[j]);
  T last_av = 0;
  if (const int p = thread_index(); p < done) {
    vav -= 2 * real_dot(with_panel[2 * p], with_panel[2 * p + 1]);
    last_av = panel.v(p)[k - 1] * with_panel[2 * p + 1] + panel.w(p)[k - 1] * with_panel[2 * p];
  }
  vav = block_sum(vav, storage.scratch);
  if (warp_index() != 0) return;

  last_av = products[k - 1] - group_sum(last_av);
  for (int warp = 1; warp < kWarps; ++warp) {
    av = av + storage.sums[0][warp][lane];
    next = next + storage.sums[1][warp][lane];
  }
  if (wanted != i) return;
  const T tau = reduction.tau<T>(index)[k];
  const T w = update_entry(tau, v[i], products[i] - av, vav);
  T* entry = reduction.matrix<T>(index) + int64_t(k) * reduction.pitch + i;
  *entry = panel.v(2 * kStreamedPanel + done)[i] = v[i];
  panel.w(done)[i] = w;
  if (done == kStreamedPanel - 1) return;
  entry -= reduction.pitch;
  *entry = *entry - add_product(next + w, v[i], conj(update_entry(tau, T(1), last_av, vav)));
}

}  // namespace

void reduce_streamed(const Reduction& reduction, int stop, Arena arena, Stream stream) {
  require((reduction.n - stop) % kStreamedPanel == 0 && stop >= 2 * kStreamedPanel,
          "the streamed columns must be whole panels, and leave two panels' width");
  with_scalar(reduction.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int64_t batch = reduction.batch, pitch = reduction.pitch;
    T* scratch = arena.take<T>(batch * kScratchColumns * pitch);
    const Matrices a{reduction.matrices, pitch * reduction.n, 1, pitch, false};
    const Matrices vw{scratch, kScratchColumns * pitch, 1, pitch, false};
    const Matrices wv{scratch + kStreamedPanel * pitch, vw.batch_stride, 1, pitch, false};
    for (int k = reduction.n - 1; k >= stop; --k) {
      const int done = (reduction.n - 1 - k) % kStreamedPanel;
      launch(streamed_product_kernel<T>, {ceil_div(batch * (k + 2 * done), kWarps), kThreads},
             stream, reduction, scratch, k, done);
      launch(streamed_combine_kernel<T>,
             {batch * ceil_div(k, kWarp), kThreads, sizeof(CombineStorage<T>)}, stream, reduction,
             scratch, k, done);
      if (done < kStreamedPanel - 1) continue;
      matmul_tiles({reduction.dtype, batch, k, k, 2 * kStreamedPanel, vw, wv.adjoint(), a, a,
                    reduction.skip},
                   stream);
    }
  });
}

}  // namespace fl
