// QR of a panel of long columns, by a group of blocks that each hold a slab of its rows.
// See LAPACK's geqr2 and larft.
//
// A step makes one pass over the slab, which applies the last reflector and takes the products of
// the next column x with all columns. One exchange adds those up and spreads the pivot row. Since
// v is scale·x under a 1, that gives vᴴ times every column: the next update, and Vᴴ V as well.
// A slab lies in shared memory if it fits, and else stays where it is.
#include "core/householder.cuh"
#include "core/matrix.cuh"
#include "core/messages.cuh"
#include "qr/qr.h"

namespace fl {
namespace {

constexpr int kThreads = 256, kWidest = 128, kTogether = 4;

struct Panel : QrPanel {
  int width;
  int group_size, slab;  // Blocks, and the rows of each.
  int pitch;             // In shared memory, or 0.
  Message* slots;
};

template <class T>
class PanelFactorizer {
  using R = Real<T>;
  static constexpr int kPack = Pack<T>::kSize;

 public:
  struct Storage {
    Pack<T> parts[kThreads];  // A warp's or a thread's share of the products.
    alignas(16) T products[kWidest], pivot_row[kWidest], factors[kWidest];
  };

  FL_HOST_DEVICE static int slots(int group_size, int width) {
    return (group_size + 1) * round_up(width / kPack, kLineSlots);
  }

  FL_DEVICE PanelFactorizer(const Panel& panel, int index)
      : panel_(panel),
        index_(index),
        member_(blockIdx.x % panel.group_size),
        count_(lesser(panel.width, panel.q.count - panel.first)),
        rows_(greater(0, lesser(panel.slab, round_up(panel.q.rows - panel.first, kPack) -
                                                member_ * panel.slab))),
        home_(Matrix<T>(panel.q.vectors, index)
                  .address(panel.first + member_ * panel.slab, panel.first)),
        slab_(panel.pitch ? reinterpret_cast<T*>(&shared() + 1) : home_),
        pitch_(panel.pitch ? panel.pitch : panel.q.vectors.column_stride) {}

  FL_DEVICE void run() {
    if (panel_.pitch) move(home_, panel_.q.vectors.column_stride, slab_, pitch_);
#pragma unroll 1
    for (int k = 0; k < count_; ++k) {
      sync_block();
      pass(k);
      sync_block();
      gather(k);
      sync_block();
      advance(k);
    }
    sync_block();
    if (member_ == 0) split_off_triangle();
    sync_block();
    if (panel_.pitch) move(slab_, pitch_, home_, panel_.q.vectors.column_stride);
  }

 private:
  const Panel& panel_;
  const int index_, member_, count_, rows_;
  T *const home_, *const slab_;
  const int64_t pitch_;

  FL_DEVICE static Storage& shared() { return *shared_memory<Storage>(); }
  FL_DEVICE T* column(int j) const { return slab_ + j * pitch_; }
  FL_DEVICE int packs() const { return panel_.width / kPack; }
  // The threads that share kTogether columns.
  FL_DEVICE int sharers() const { return kThreads * kTogether / panel_.width; }
  // The slab's first row below pivot k.
  FL_DEVICE int below(int k) const { return member_ ? 0 : k + 1; }

  FL_DEVICE void move(const T* from, int64_t from_pitch, T* to, int64_t to_pitch) const {
    const int each = rows_ / kPack;
#pragma unroll 4
    for (int task = thread_index(); task < each * count_; task += kThreads) {
      const int j = task / each, i = task % each * kPack;
      store_pack(to + j * to_pitch + i, load_pack(from + j * from_pitch + i));
    }
  }

  // Applies reflector k - 1 to the columns after k, and multiplies all by column k below its pivot.
  FL_DEVICE void pass(int k) const {
    const int first = thread_index() / sharers() * kTogether, sharer = thread_index() % sharers();
    T sums[kTogether] = {}, factors[kTogether], *columns[kTogether];
    bool changes[kTogether];
#pragma unroll
    for (int c = 0; c < kTogether; ++c) {
      changes[c] = k > 0 && first + c > k && first + c < count_;
      factors[c] = changes[c] ? shared().factors[first + c] : T(0);
      columns[c] = column(lesser(first + c, count_ - 1));
      if (first + c >= count_) columns[c] = column(k);
    }
    const T *reflector = column(greater(k - 1, 0)), *next = column(k);
#pragma unroll 2
    for (int i = (below(k - 1) / kPack + sharer) * kPack; i < rows_; i += sharers() * kPack) {
      Pack<T> v = load_pack(reflector + i), x = load_pack(next + i), a[kTogether];
#pragma unroll
      for (int c = 0; c < kTogether; ++c) a[c] = load_pack(columns[c] + i);
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        if (i + p < below(k - 1)) v.at[p] = 0;
        if (i + p < below(k)) x.at[p] = 0;
      }
#pragma unroll
      for (int c = 0; c < kTogether; ++c) {
        T sum = 0;
#pragma unroll
        for (int p = 0; p < kPack; ++p) {
          a[c].at[p] = subtract_product(a[c].at[p], v.at[p], factors[c]);
          sum = add_product(sum, conj(x.at[p]), a[c].at[p]);
        }
        sums[c] = sums[c] + sum;
        if (changes[c]) store_pack(columns[c] + i, a[c]);
      }
    }
    group_sums(sums, lesser(sharers(), kWarp));
    if (sharer % kWarp) return;
    T* part = reinterpret_cast<T*>(shared().parts + sharer / kWarp * packs());
#pragma unroll
    for (int c = 0; c < kTogether; ++c) part[first + c] = sums[c];
  }

  FL_DEVICE Pack<T> sum_of_parts(int count, int pack) const {
    Pack<T> sum[2] = {};
#pragma unroll 4
    for (int part = 0; part < count; ++part) {
      sum[1] = shared().parts[part * packs() + pack];
      sum[0] = sum_of_packs<2>(sum);
    }
    return sum[0];
  }

  FL_DEVICE Pack<T> own_pivot_row(int k, int pack) const {
    Pack<T> row;
#pragma unroll
    for (int p = 0; p < kPack; ++p) row.at[p] = column(lesser(pack * kPack + p, count_ - 1))[k];
    return row;
  }

  // Leaves the whole group's products, and the pivot row, in shared memory.
  FL_DEVICE void gather(int k) const {
    constexpr int kAtOnce = 4;
    const int pack = thread_index() % packs(), part = thread_index() / packs(),
              group_size = panel_.group_size;
    Pack<T> sum = {}, row = {};
    if (part == 0) sum = sum_of_parts(ceil_div(sharers(), kWarp), pack);
    if (part == 0 && member_ == 0) row = own_pivot_row(k, pack);
    if (group_size > 1) {
      const Exchange<T> exchange(panel_.slots, index_, slots(group_size, panel_.width), k);
      const int pitch = round_up(packs(), kLineSlots);
      if (part == 0) exchange.send((member_ + 1) * pitch + pack, sum);
      if (part == 0 && member_ == 0) exchange.send(pack, row);
      sync_block();
      const int parts = lesser(kThreads / packs(), ceil_div(group_size, kAtOnce));
      Pack<T> sums[2] = {};
#pragma unroll 1
      for (int first = 0; first < group_size && warp_index() * kWarp < parts * packs();
           first += parts * kAtOnce) {
        const int from = first + part * kAtOnce;
        Pack<T> messages[kAtOnce + 1];
        exchange.receive(messages, [&](int i) {
          return i < kAtOnce ? lesser(from + 1 + i, group_size) * pitch + pack : pack;
        });
        row = messages[kAtOnce];
        sums[1] = sum_of_packs<kAtOnce, 1>(messages, group_size - from);
        if (from < group_size) sums[0] = sum_of_packs<2>(sums);
      }
      shared().parts[thread_index()] = sums[0];
      sync_block();
      if (part == 0) sum = sum_of_parts(parts, pack);
    }
    if (part > 0) return;
    store_pack(shared().products + pack * kPack, sum);
    store_pack(shared().pivot_row + pack * kPack, row);
  }

  // Forms reflector k in its column, and applies it to the next column and to the pivot row.
  FL_DEVICE void advance(int k) const {
    const Reflector<T> h(shared().pivot_row[k], real(shared().products[k]));
    const auto projection = [&](int j) {
      return add_product(shared().pivot_row[j], conj(h.scale), shared().products[j]);
    };
    const bool has_next = k + 1 < count_;
    const T factor = has_next ? conj(h.tau) * projection(k + 1) : T(0);
#pragma unroll 4
    for (int i = below(k) + thread_index(); i < rows_; i += kThreads) {
      const T v = column(k)[i] = column(k)[i] * h.scale;
      if (has_next) column(k + 1)[i] = subtract_product(column(k + 1)[i], v, factor);
    }
    const int j = thread_index();
    if (j >= count_) return;
    shared().factors[j] = conj(h.tau) * projection(j);
    if (member_ > 0) return;
    if (j < k) Matrix<T>(panel_.grams, index_).store(panel_.first + j, k, conj(projection(j)));
    if (j > k) column(j)[k] = column(j)[k] - shared().factors[j];
    if (j != k) return;
    column(k)[k] = squared(h.tau) == 0 ? real(column(k)[k]) : h.beta;
    static_cast<T*>(panel_.q.taus)[index_ * panel_.q.tau_stride + panel_.first + k] = h.tau;
  }

  FL_DEVICE void split_off_triangle() const {
    const Matrix<T> r = Matrix<T>(panel_.r, index_).from(panel_.first, panel_.first);
    for (int j = warp_index(); j < count_; j += kThreads / kWarp) {
      for (int i = lane_index(); i <= j; i += kWarp) {
        r.store(i, j, column(j)[i]);
        column(j)[i] = R(i == j);
      }
    }
  }
};

template <class T>
FL_KERNEL(kThreads, 1)
qr_panel_kernel(Panel panel) {
  for (int index = blockIdx.x / panel.group_size; index < panel.q.batch;
       index += gridDim.x / panel.group_size) {
    if (panel.q.skip && panel.q.skip[index]) continue;
    PanelFactorizer<T>(panel, index).run();
    sync_block();
  }
}

}  // namespace

// After a multiple of four steps, every slot has the mark that a zero has.
Message* take_panel_slots(const Reflectors& q, const QrPlan& plan, Arena& arena, Stream stream) {
  int count = 0;
  with_scalar(q.dtype, [&](auto scalar) {
    count = PanelFactorizer<decltype(scalar)>::slots(plan.group_size, plan.panels.width);
  });
  return take_slots(plan.group_size > 1 ? q.batch : 0, count, arena, stream);
}

void qr_panel(const QrPanel& panel, const QrPlan& plan, Message* slots, Stream stream) {
  const Reflectors& q = panel.q;
  const int width = plan.panels.width, height = q.rows - panel.first;
  require(kTogether <= width && width <= kWidest && !(width & (width - 1)),
          "invalid plan for panels");
  with_scalar(q.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    // The first slab holds all pivots.
    const int slab = greater(width, round_up(ceil_div(height, plan.group_size), 4)),
              group_size = ceil_div(height, slab);
    const size_t fixed = sizeof(typename PanelFactorizer<T>::Storage),
                 whole = fixed + size_t(slab) * width * sizeof(T);
    const bool fits = whole <= size_t(plan.shared_bytes);
    const int64_t blocks =
        group_size > 1 ? lesser<int64_t>(plan.groups, q.batch) * group_size : q.batch;
    launch(qr_panel_kernel<T>, {blocks, kThreads, fits ? whole : fixed, group_size > 1}, stream,
           Panel{panel, width, group_size, slab, fits ? slab : 0, slots});
  });
}

}  // namespace fl
