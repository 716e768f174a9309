// Householder reduction of the columns that do not fit on chip, as in LAPACK's latrd (Dongarra,
// Sorensen and Hammarling, 1989).
//
// Within a panel the matrix is only read: the updates so far stay as A - V Wᴴ - W Vᴴ, and one
// product applies them at the panel's end. So a panel is one launch over the whole GPU, which keeps
// as much of A on chip as fits (run_of_columns.cuh). The blocks meet twice for a column x: after
// they have multiplied it by A, Vᴴ and Wᴴ, and after they have combined those products into v, w
// and the next column. Only the upper triangle, where x lies in a column, is kept up to date.
#include "core/dataflow.cuh"
#include "gemm/gemm.h"
#include "tridiagonal/reduction.cuh"
#include "tridiagonal/run_of_columns.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp;
// A block combines kGroup packs of rows at a time, and kGroup lanes add up a dot product's slices.
constexpr int kGroup = 16, kGroups = kThreads / kGroup;

// A matrix's vectors, in columns of the reduction's pitch.
template <class T>
struct Vectors {
  static constexpr int kColumns = 3 * kStreamedPanel + 2;
  T* first;
  int pitch;

  // V, W and V again, so that [V W] and [W V] are both views.
  FL_DEVICE T* v(int p) const { return first + p * pitch; }
  FL_DEVICE T* w(int p) const { return v(kStreamedPanel + p); }
  // Column k above its last entry, alpha, and then zeros to the end of that pack.
  FL_DEVICE T* x() const { return v(3 * kStreamedPanel); }
  FL_DEVICE T& alpha(int k) const { return v(3 * kStreamedPanel + 1)[k % 2]; }
};

template <class T>
struct Panel {
  static constexpr int kDots = 2 * kStreamedPanel;

  Runs<T> runs;  // Their size is the panel's first k.
  int stored;    // Patches in shared memory, for each warp.
  T* vectors;
  T* parts;           // Of A x.
  Real<T>* energies;  // Each run's term of xᴴ A x.
  T* dots;            // Slices of xᴴ x, and then of Vᴴ x and Wᴴ x in turn.
  int* arrivals;

  FL_HOST_DEVICE int slices() const { return lesser(kGroup, ceil_div(runs.size, Runs<T>::kRows)); }
};

template <class T>
struct Storage {
  Pack<T> sums[kWarps][2][kGroup];
  T last_sums[kWarps];
  Real<T> energies[kWarps];
};

template <class T>
class PanelReducer {
  using R = Real<T>;
  static constexpr int kPack = Pack<T>::kSize, kRows = kGroup * kPack;

 public:
  FL_DEVICE PanelReducer(const Reduction& reduction, const Panel<T>& panel, int index)
      : reduction_(reduction),
        panel_(panel),
        index_(index),
        pitch_(reduction.t.pitch),
        a_(reduction.rest<T>(index)),
        vectors_{panel.vectors + int64_t(index) * Vectors<T>::kColumns * pitch_, pitch_} {}

  // `arrivals` counts those that the launch has seen.
  FL_DEVICE void run(int& arrivals) const {
    const int size = panel_.runs.size, warps = gridDim.x * kWarps;
    const int warp = uniform(global_warp_index());
    Pack<T>* room = reinterpret_cast<Pack<T>*>(&shared() + 1) +
                    warp_index() * panel_.stored * kPatchColumns * kWarp;
    for (int i = global_thread_index(); i < round_up(size + 1, kPack); i += gridDim.x * kThreads) {
      set_column(size, i, load_global(column(size) + i, i <= size));
    }
    const RunOfColumns<T, true> mine(a_, pitch_, panel_.runs, warp, room, panel_.stored);
#pragma unroll 1
    for (int done = 0, k = size; done < kStreamedPanel; ++done, --k) {
      signal(panel_.arrivals);
      const Patch<T> ahead = mine.request(k);
      await_signals(panel_.arrivals, arrivals += gridDim.x);
      record_energy(warp, mine.multiply(vectors_.x(), k, ahead, panel_.parts, [&] {
        for (int job = warp; job < (2 * done + 1) * panel_.slices(); job += warps) dot(k, job);
      }));
      for (int number = warp + warps; number < panel_.runs.count; number += warps) {
        const RunOfColumns<T, false> other(a_, pitch_, panel_.runs, number, room, 0);
        record_energy(number,
                      other.multiply(vectors_.x(), k, other.request(k), panel_.parts, [] {}));
      }
      signal(panel_.arrivals);
      await_signals(panel_.arrivals, arrivals += gridDim.x);
      for (int first = blockIdx.x * kRows; first < k; first += gridDim.x * kRows) {
        if (first != int(blockIdx.x) * kRows) sync_block();
        combine(k, done, first);
      }
    }
  }

 private:
  const Reduction& reduction_;
  const Panel<T>& panel_;
  const int index_, pitch_;
  const T* const a_;
  const Vectors<T> vectors_;

  FL_DEVICE static Storage<T>& shared() { return *shared_memory<Storage<T>>(); }
  FL_DEVICE const T* column(int j) const { return a_ + int64_t(j) * pitch_; }
  FL_DEVICE static Pack<T> pack_at(const T* address, bool valid) {
    return load_global(reinterpret_cast<const Pack<T>*>(address), valid);
  }

  FL_DEVICE void set_column(int k, int i, T entry) const {
    vectors_.x()[i] = i < k - 1 ? entry : T(0);
    if (i == k - 1) vectors_.alpha(k) = entry;
    if (i == k) reduction_.diagonal<R>(index_, k) = real(entry);
  }

  FL_DEVICE void record_energy(int run, R energy) const {
    store_global(panel_.energies + run, energy, lane_index() == 0 && run < panel_.runs.count);
  }

  // A warp's slice of one dot product.
  FL_DEVICE void dot(int k, int job) const {
    constexpr int kBatch = 2;
    const int c = job / panel_.slices(), slice = job % panel_.slices();
    const int step = panel_.slices() * kWarp * kPack;
    const T* other = c == 0 ? vectors_.x() : c % 2 ? vectors_.v(c / 2) : vectors_.w(c / 2 - 1);
    T sum = 0;
#pragma unroll 1
    for (int i = (slice * kWarp + lane_index()) * kPack; i < k; i += kBatch * step) {
      Pack<T> entries[kBatch], xs[kBatch];
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        entries[b] = pack_at(other + i + b * step, i + b * step < k);
        xs[b] = pack_at(vectors_.x() + i + b * step, i + b * step < k);
      }
#pragma unroll
      for (int e = 0; e < kBatch * kPack; ++e) {
        sum = add_product(sum, conj(entries[e / kPack].at[e % kPack]), xs[e / kPack].at[e % kPack]);
      }
    }
    store_global(panel_.dots + c * kGroup + slice, group_sum(sum), lane_index() == 0);
  }

  // A thread's terms of a pack of A v, of its last entry and of vᴴ A v, or the same of x.
  struct Terms {
    Pack<T> product;
    T last;
    R energy;
  };

  FL_DEVICE Terms add_parts(int k, int first, int row) const {
    constexpr int kBatch = 5;
    const int pitch = RunOfColumns<T, true>::parts_pitch(pitch_), thread = thread_index();
    const int parts = panel_.runs.parts(first / Runs<T>::kRows);
    const int last_parts = panel_.runs.parts((k - 1) / Runs<T>::kRows);
    Terms sums = {};
#pragma unroll 1
    for (int round = 0; round * kBatch * kGroups < parts || round * kThreads < last_parts ||
                        round * kBatch * kThreads < panel_.runs.count;
         ++round) {
      const int mine = round * kThreads + thread;
      const T last = load_global(panel_.parts + int64_t(mine) * pitch + k - 1, mine < last_parts);
      Pack<T> packs[kBatch];
      R energies[kBatch];
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        const int run = (round * kBatch + b) * kThreads + thread, part = run / kGroup;
        packs[b] = pack_at(panel_.parts + int64_t(part) * pitch + row, part < parts && row < k);
        energies[b] = load_global(panel_.energies + run, run < panel_.runs.count);
      }
      sums.last = sums.last + last;
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        sums.energy += energies[b];
#pragma unroll
        for (int e = 0; e < kPack; ++e) sums.product.at[e] = sums.product.at[e] + packs[b].at[e];
      }
    }
    return sums;
  }

  // Forms v, w and the next column for kRows rows. All that it reads comes in one trip.
  FL_DEVICE void combine(int k, int done, int first) const {
    constexpr int kEach = 2 * kStreamedPanel / kGroups;  // Of the columns of V and W.
    const int thread = not_hoisted(threadIdx.x), member = thread % kGroup;
    const int row = first + member * kPack, i = first + thread;
    const bool finishes = thread < kRows && i < round_up(k, kPack);
    const T x = load_global(vectors_.x() + i, finishes), alpha = vectors_.alpha(k);
    const T last = load_global(column(k - 1) + i, finishes && i < k), corner = column(k - 1)[k - 1];
    Pack<T> earlier[kEach];
    T lasts[kEach], dots[kEach + 1];
#pragma unroll
    for (int c = 0; c < kEach; ++c) {
      const int p = thread / kGroup + c / 2 * kGroups;
      const T* vector = c % 2 ? vectors_.w(p) : vectors_.v(p);
      earlier[c] = pack_at(vector + row, p < done && row < k);
      lasts[c] = load_global(vector + k - 1, p < done);
      dots[c] = load_global(panel_.dots + (1 + 2 * p + c % 2) * kGroup + member,
                            p < done && member < panel_.slices());
    }
    dots[kEach] = load_global(panel_.dots + member, member < panel_.slices());
    Terms terms = add_parts(k, first, row);

    group_sums(dots, kGroup);
    const Reflector<T> h(alpha, real(dots[kEach]));
    terms.last = terms.last * h.scale;
    terms.energy = terms.energy * squared(h.scale) + 2 * real(terms.last);
#pragma unroll
    for (int c = 0; c < kEach; ++c) dots[c] = add_product(conj(lasts[c]), dots[c], h.scale);
#pragma unroll
    for (int c = 0; c < kEach; ++c) {
      if (member > 0) break;
      terms.last = subtract_product(terms.last, lasts[c], dots[c ^ 1]);
      terms.energy -= real_dot(dots[c], dots[c ^ 1]);
    }
#pragma unroll
    for (int e = 0; e < kPack; ++e) {
      T sums[2] = {terms.product.at[e] * h.scale, 0};  // Of A v, and of the next column's update.
#pragma unroll
      for (int c = 0; c < kEach; ++c) {
        sums[0] = subtract_product(sums[0], earlier[c].at[e], dots[c ^ 1]);
        sums[1] = add_product(sums[1], earlier[c].at[e], conj(lasts[c ^ 1]));
      }
      shared().sums[thread / kWarp][thread / kGroup % 2][member].at[e] =
          scattered_sum<kGroup, kGroup>(sums);
    }
    terms.energy = group_sum(terms.energy);
    if (lane_index() == 0) shared().energies[thread / kWarp] = terms.energy;
    const T last_av = block_sum(terms.last, shared().last_sums) + corner;
    if (first == 0 && thread >= kThreads - kWarp) {
      reduction_.clear_margins<T>(index_, k, lane_index());
      if (lane_index() == 0) reduction_.record(index_, k, h);
    }
    if (!finishes) return;

    T av = 0, next = 0;
    R vav = real(corner);
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      av = av + shared().sums[warp][0][thread / kPack].at[thread % kPack];
      next = next + shared().sums[warp][1][thread / kPack].at[thread % kPack];
      vav += shared().energies[warp];
    }
    const T v = i == k - 1 ? T(1) : x * h.scale;
    const T w = i < k ? update_entry(h.tau, v, av + last, vav) : T(0);
    vectors_.v(done)[i] = vectors_.v(2 * kStreamedPanel + done)[i] = v;
    vectors_.w(done)[i] = w;
    store_global(reduction_.reflector_end<T>(index_, k) - i, v, i < k && reduction_.vectors);
    set_column(k - 1, i,
               last - add_product(next + w, v, conj(update_entry(h.tau, T(1), last_av, vav))));
  }
};

template <class T>
FL_KERNEL(kThreads, 1)
reduce_panel_kernel(Reduction reduction, Panel<T> panel) {
  int arrivals = 0;
#pragma unroll 1
  for (int index = 0; index < reduction.t.batch; ++index) {
    if (!reduction.t.skip[index]) PanelReducer<T>(reduction, panel, index).run(arrivals);
  }
}

}  // namespace

void reduce_streamed(const Reduction& reduction, int stop, Streaming plan, Arena arena,
                     Stream stream) {
  const int n = reduction.t.n, pitch = reduction.t.pitch, warps = plan.blocks * kWarps;
  require((n - stop) % kStreamedPanel == 0 && stop >= 2 * kStreamedPanel,
          "the streamed columns must be whole panels, and leave two panels' width");
  with_scalar(reduction.t.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    constexpr int kLayer = kThreads * sizeof(Patch<T>);
    const int64_t batch = reduction.t.batch, stride = int64_t(Vectors<T>::kColumns) * pitch;
    Panel<T> panel{
        {},
        lesser<int>(kMostStoredPatches, (plan.shared_bytes - int(sizeof(Storage<T>))) / kLayer),
        arena.take<T>(batch * stride),
        arena.take<T>(int64_t(Runs<T>::most_parts(n)) * RunOfColumns<T, true>::parts_pitch(pitch)),
        arena.take<Real<T>>(greater(warps, ceil_div(n, Runs<T>::kRows))),
        arena.take<T>(Panel<T>::kDots * kGroup),
        take_counters(true, (n - stop) / kStreamedPanel, arena, stream)};
    const Matrices a{reduction.rests, int64_t(pitch) * n, 1, pitch, false};
    const Matrices vw{panel.vectors, stride, 1, pitch, false};
    const Matrices wv{panel.vectors + kStreamedPanel * pitch, stride, 1, pitch, false};
    for (int size = n; size > stop; size -= kStreamedPanel, ++panel.arrivals) {
      panel.runs = Runs<T>::cut(size - 1, warps);
      launch(reduce_panel_kernel<T>,
             {plan.blocks, kThreads, sizeof(Storage<T>) + panel.stored * kLayer, true}, stream,
             reduction, panel);
      const int k = size - kStreamedPanel;
      GemmProblem update{reduction.t.dtype, batch,       k,  k,           2 * kStreamedPanel, vw,
                         wv.adjoint(),      a.adjoint(), -1, a.adjoint(), reduction.t.skip};
      update.result = Result::kLowerOnly;
      gemm_tiles(update, arena, stream);
    }
  });
}

}  // namespace fl
