// Householder reduction of a matrix that a team of blocks holds in registers and shared memory.
//
// The team is one block, a cluster, or part of a cooperative grid. Each block owns a band of rows
// and keeps its own copy of the vectors. A step makes one pass over the matrix, which applies the
// previous reflector's rank-2 update and multiplies by the next column x. Since v is scale·x with a
// 1 appended, A v follows from A x and A's last column, so the pass need not wait for the norm of
// x, and the team exchanges data once per step.
#include "core/dataflow.cuh"
#include "core/householder.cuh"
#include "eigh_large/phases.h"
#include "eigh_large/stage_layout.cuh"

namespace fl {
namespace {

template <class T, Residency kResidency>
class Reducer {
  using R = Real<T>;
  using Message = RowMessage<T>;
  static constexpr int kPack = Pack<T>::kSize;

 public:
  FL_DEVICE Reducer(const Reduction& reduction, const Layout& layout, Message* inboxes, int index)
      : reduction_(reduction),
        layout_(layout),
        inboxes_(inboxes),
        index_(index),
        rank_(kResidency == Residency::kBlock ? 0 : blockIdx.x % layout.blocks),
        rows_(layout.share, shared<Pack<T>>(layout.spill)) {}

  FL_DEVICE void run() {
    load();
    for (int k = layout_.size - 1; k >= layout_.stop; --k) {
      update_and_multiply(k);
      sync_block();
      send(k);
      meet(k);
      advance(k);
      sync_block();
    }
    if (layout_.stop > 1) store();
  }

 private:
  const Reduction& reduction_;
  const Layout& layout_;
  Message* const inboxes_;
  const int index_, rank_;
  ResidentRows<T> rows_;

  template <class U>
  FL_DEVICE static U* shared(int offset) {
    return reinterpret_cast<U*>(shared_memory<Pack<T>>() + offset);
  }
  FL_DEVICE static Scalars<T>& scalars() { return *shared<Scalars<T>>(0); }
  FL_DEVICE T* v() const { return shared<T>(layout_.vectors); }
  FL_DEVICE T* w() const { return v() + layout_.length; }
  FL_DEVICE T* x() const { return w() + layout_.length; }
  FL_DEVICE int band() const { return layout_.share.packs * kPack; }
  FL_DEVICE int my_row() const { return rank_ * band() + rows_.pack * kPack; }
  FL_DEVICE T* column(int j) const {
    return reduction_.matrix<T>(index_) + int64_t(j) * reduction_.pitch;
  }
  FL_DEVICE Message* inbox(int k) const {
    const int messages = layout_.messages();
    if (kResidency == Residency::kGrid) return inboxes_ + (2 * index_ + (k & 1)) * messages;
    return shared<Message>(layout_.inbox) + (k & 1) * messages;
  }

  FL_DEVICE static Mailbox& mailbox(int k) { return scalars().mailboxes[k & 1]; }

  // Takes entry i of column k as the next to eliminate, and returns its part of xᴴ x.
  FL_DEVICE R set_next(int k, int i, T value) {
    if (i == k - 1) scalars().alpha = value;
    if (i >= k - 1) value = 0;
    x()[i] = value;
    return squared(value);
  }

  FL_DEVICE static void share_sum(int which, R part) {
    part = group_sum(part);
    if (lane_index() == 0) scalars().sums[which][warp_index()] = part;
  }

  FL_DEVICE void load() {
    const int size = layout_.size, row = my_row();
    rows_.for_each_group(size, [&](int j, auto held) {
#pragma unroll
      for (int q = 0; q < kGroup; ++q) {
        held(q) = row < size && j + q < size ? load_pack(column(j + q) + row) : Pack<T>{};
      }
    });
    R rest = 0;
    for (int i = thread_index(); i < layout_.length; i += block_threads()) {
      v()[i] = w()[i] = 0;
      rest += set_next(size - 1, i, i < size ? column(size - 1)[i] : T(0));
    }
    share_sum(1, rest);
    if (const int idle = thread_index(); idle >= block_threads() / kWarp && idle < kMostWarps) {
      scalars().sums[0][idle] = scalars().sums[1][idle] = 0;
    }
    if (thread_index() == 0 && rank_ == 0) {
      reduction_.diagonal<R>(index_)[size - 1] = real(column(size - 1)[size - 1]);
    }
    if (kResidency == Residency::kCluster && thread_index() < 2) mailbox(thread_index()).open();
    // No block may write to another's shared memory before that one has started.
    kResidency == Residency::kCluster ? sync_cluster() : sync_block();
  }

  // Applies the pending update to the columns before `columns`, and returns their product with x.
  // Calls then(j, held) after each group.
  template <class Then>
  FL_DEVICE Pack<T> update(int columns, Then then) {
    const Pack<T> my_v = load_pack(v() + my_row()), my_w = load_pack(w() + my_row());
    Pack<T> sum = {};
    rows_.for_each_group(columns, [&](int j, auto held) {
      Pack<T> next = held(0);
#pragma unroll
      for (int first = 0; first < kGroup; first += kPack) {
        const Pack<T> vs = load_pack(v() + j + first), ws = load_pack(w() + j + first);
        const Pack<T> xs = load_pack(x() + j + first);
        // One pack ahead: the compiler would not move a load from shared memory above a store.
#pragma unroll
        for (int q = 0; q < kPack; ++q) {
          Pack<T> a = next;
          if (first + q + 1 < kGroup) next = held(first + q + 1);
#pragma unroll
          for (int p = 0; p < kPack; ++p) {
            a.at[p] = subtract_product(a.at[p], my_v.at[p], conj(ws.at[q]));
            a.at[p] = subtract_product(a.at[p], my_w.at[p], conj(vs.at[q]));
            sum.at[p] = add_product(sum.at[p], a.at[p], xs.at[q]);
          }
          held(first + q) = a;
        }
      }
      then(j, held);
    });
    return sum;
  }

  FL_DEVICE void update_and_multiply(int k) {
    const RowShare& share = layout_.share;
    R energy = 0;
    if (my_row() < k && rows_.slice < share.slices) {
      const Pack<T> sum = update(k, [&](int j, auto held) {
        if (j + kGroup < k) return;
        // Each column overwrites the one before, which leaves column k - 1.
#pragma unroll
        for (int q = 0; q < kGroup; ++q) {
          if (j + q < k) shared<Pack<T>>(layout_.column)[rows_.pack] = held(q);
        }
      });
      shared<Pack<T>>(layout_.partial)[rows_.slice * (share.packs | 1) + rows_.pack] = sum;
      const Pack<T> my_x = load_pack(x() + my_row());
#pragma unroll
      for (int p = 0; p < kPack; ++p) energy += real_dot(my_x.at[p], sum.at[p]);
    }
    share_sum(0, energy);
  }

  // Each of kLanes lanes delivers the message to some of the team.
  template <int kLanes>
  FL_DEVICE void deliver(int k, int slot, Message message) {
    const int lane = threadIdx.x % kLanes;
    if constexpr (kResidency == Residency::kCluster) {
#pragma unroll 1
      for (int to = lane; to < layout_.blocks; to += kLanes)
        mailbox(k).post(to, inbox(k) + slot, message);
    } else if (lane == 0) {
      inbox(k)[slot] = message;
    }
  }

  // kLanes lanes add up the slices' parts of a row's product.
  template <int kLanes>
  FL_DEVICE void send_rows(int k) {
    const int live = lesser(band(), k - rank_ * band()), pitch = (layout_.share.packs | 1) * kPack;
#pragma unroll 1
    for (int first = warp_index() * (kWarp / kLanes); first < live;
         first += block_threads() / kLanes) {
      const int wanted = first + lane_index() / kLanes, i = lesser(wanted, live - 1);
      const T* parts = shared<T>(layout_.partial) + i;
      const T last = shared<T>(layout_.column)[i];
      const T sum = group_sum(sum_over<kLanes>(threadIdx.x % kLanes, layout_.share.slices,
                                               [&](int slice) { return parts[slice * pitch]; }),
                              kLanes);
      if (wanted == i) deliver<kLanes>(k, rank_ * band() + i, {sum, last});
    }
  }

  FL_DEVICE void send(int k) {
    const int warps = block_threads() / kWarp, lane = lane_index();
    if (warp_index() == warps - 1) {
      const Pack<R>* sums = reinterpret_cast<const Pack<R>*>(scalars().sums[lane / kMostWarps]);
      R sum = 0;
#pragma unroll
      for (int i = 0; i < kMostWarps / Pack<R>::kSize; ++i) {
        const Pack<R> pack = sums[i];
        R part = pack.at[0];
#pragma unroll
        for (int p = 1; p < Pack<R>::kSize; ++p) part += pack.at[p];
        sum += part;
      }
      if (lane < kMostWarps) deliver<kMostWarps>(k, layout_.size + rank_, {sum, 0});
      const Reflector<T> h(scalars().alpha, sum);
      if (lane == kMostWarps) {
        scalars().reflector = h;
        if (kResidency == Residency::kCluster)
          mailbox(k).expect((k + layout_.blocks) * sizeof(Message));
      }
    }
    layout_.share.slices > 16 ? send_rows<4>(k) : send_rows<1>(k);
  }

  FL_DEVICE void meet([[maybe_unused]] int k) {
    if constexpr (kResidency == Residency::kGrid) {
      int* arrivals = &reduction_.status[index_].arrivals;
      signal(arrivals);
      await_signals(arrivals, layout_.first_arrivals + (layout_.size - k) * layout_.blocks);
    } else {
      sync_block();
      if (kResidency == Residency::kCluster) mailbox(k).await_posts((layout_.size - 1 - k) >> 1);
    }
  }

  FL_DEVICE R total_energy(const Message* parts) const {
    const auto part = [&](int block) { return real(parts[block].product); };
    if constexpr (kResidency == Residency::kBlock) {
      return part(0);
    } else if constexpr (kResidency == Residency::kCluster) {
      return sum_over<1>(0, layout_.blocks, part);
    } else {
      return group_sum(sum_over<kWarp>(lane_index(), layout_.blocks, part));
    }
  }

  // Forms v and w of reflector k, and from them column k - 1 as the update will leave it.
  FL_DEVICE void advance(int k) {
    R rest = 0;
    if (warp_index() * kWarp < k) {
      const Message* messages = inbox(k);
      const Message last = messages[k - 1];
      Message mine = messages[lesser(thread_index(), k - 1)];
      const Reflector<T> h = scalars().reflector;
      const R energy = total_energy(messages + layout_.size);
      const T scaled_last = last.product * h.scale;
      const R vav = squared(h.scale) * energy + 2 * real(scaled_last) + real(last.column);
      const T last_w = update_entry(h.tau, T(1), scaled_last + last.column, vav);
      T* reflector = column(k);
#pragma unroll 1
      for (int i = thread_index(); i < k; i += block_threads()) {
        const Message message = mine;
        mine = messages[lesser(i + block_threads(), k - 1)];
        const T vi = i == k - 1 ? T(1) : x()[i] * h.scale;
        const T wi =
            update_entry(h.tau, vi, add_product(message.column, message.product, h.scale), vav);
        v()[i] = vi;
        w()[i] = wi;
        rest += set_next(k - 1, i, subtract_product(message.column - wi, vi, conj(last_w)));
        store_global(reflector + i, vi, unsigned(i - rank_ * band()) < unsigned(band()));
      }
      if (thread_index() == 0) {
        v()[k] = w()[k] = 0;
        if (rank_ == 0) {
          reduction_.diagonal<R>(index_)[k - 1] = real(last.column) - 2 * real(last_w);
          reduction_.coupling<R>(index_)[k - 1] = h.beta;
          reduction_.tau<T>(index_)[k] = h.tau;
        }
      }
      rest = group_sum(rest);
    }
    if (lane_index() == 0) scalars().sums[1][warp_index()] = rest;
  }

  FL_DEVICE void store() {
    const int size = layout_.stop, row = my_row();
    if (row >= size) return;
    update(size, [&](int j, auto held) {
#pragma unroll
      for (int q = 0; q < kGroup; ++q) {
        if (j + q < size) store_pack(column(j + q) + row, held(q));
      }
    });
  }
};

template <class T, Residency kResidency>
FL_KERNEL(kMostThreads, 1)
reduce_on_chip_kernel(Reduction reduction, Layout layout, RowMessage<T>* inboxes) {
  const int teams = gridDim.x / layout.blocks;
  for (int index = blockIdx.x / layout.blocks; index < reduction.batch; index += teams) {
    if (!reduction.skip[index]) Reducer<T, kResidency>(reduction, layout, inboxes, index).run();
    if (kResidency != Residency::kGrid) break;
    sync_block();
  }
}

template <class T>
void launch_stage(const Reduction& reduction, const ReductionStage& stage, const Layout& layout,
                  Arena arena, Stream stream) {
  const bool grid = stage.residency == Residency::kGrid;
  const Launch shape{
      (grid ? lesser<int64_t>(stage.teams, reduction.batch) : reduction.batch) * stage.blocks,
      stage.threads, size_t(layout.end) * 16, stage.residency, stage.blocks};
  const auto kernel = grid ? reduce_on_chip_kernel<T, Residency::kGrid>
                      : stage.residency == Residency::kCluster
                          ? reduce_on_chip_kernel<T, Residency::kCluster>
                          : reduce_on_chip_kernel<T, Residency::kBlock>;
  launch(kernel, shape, stream, reduction, layout,
         arena.take<RowMessage<T>>(grid * 2 * reduction.batch * layout.messages()));
}

}  // namespace

int reduction_shared_bytes(Dtype dtype, const ReductionStage& stage) {
  int bytes = 0;
  with_scalar(dtype, [&](auto scalar) {
    using T = decltype(scalar);
    if (RowShare::packs_of<T>(stage.size, stage.blocks) <= stage.threads) {
      bytes = make_layout<T>(stage, 1, 0).end * 16;
    }
  });
  return bytes;
}

void reduce_on_chip(const Reduction& reduction, const std::vector<ReductionStage>& stages,
                    Arena arena, Stream stream) {
  with_scalar(reduction.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    int arrivals = 0;
    for (size_t s = 0; s < stages.size(); ++s) {
      const ReductionStage& stage = stages[s];
      const int stop = s + 1 < stages.size() ? stages[s + 1].size : 1;
      require(stop < stage.size && stage.threads <= kMostThreads, "invalid reduction stage");
      launch_stage<T>(reduction, stage, make_layout<T>(stage, stop, arrivals), arena, stream);
      if (stage.residency == Residency::kGrid) arrivals += (stage.size - stop) * stage.blocks;
    }
  });
}

}  // namespace fl
