// Householder reduction of a matrix whose lower triangle a group of blocks holds on chip.
// See LAPACK's sytd2.
//
// A step makes one pass over the triangle (resident_triangle.cuh), which applies the previous
// reflector's rank-2 update and multiplies by the next column x. Since v is scale·x with a 1
// appended, A v follows from A x and A's last row, so the pass need not wait for the norm of x, and
// the group exchanges data once per step.
//
// In a group of q×q blocks, index i belongs to set i % q. Block (I, J) holds the rows of set I and
// the columns of set J, and forms the vectors' entries of those two sets for itself.
//
// This is slow to compile, so each dtype has a source of its own.
//
// Holding both triangles is slower: 24 ms for eigh of 640×512, against 15.
#pragma once

#include "tridiagonal/block_group.cuh"
#include "tridiagonal/cluster_group.cuh"
#include "tridiagonal/reduction.cuh"
#include "tridiagonal/resident_triangle.cuh"

namespace fl {
namespace {

// The shapes of a block: for n ≤ 64, and then with 64 or 256 threads and all of their registers.
template <class T>
using Small = TriangleShape<T, 8, sizeof(T) == 4 ? 2 : 4, sizeof(T) == 4 ? 2 : 4>;
template <class T, int P>
using Large = TriangleShape<T, P,
                            sizeof(T) == 4   ? 4
                            : sizeof(T) == 8 ? 5
                                             : 3,
                            sizeof(T) == 4   ? 6
                            : sizeof(T) == 8 ? 8
                                             : 5>;

struct Stage {
  int size, stop, side;
  Message* slots;   // Of groups that meet in L2.
  int slot_offset;  // Of a cluster's, in shared memory.
  bool after_streamed;
};

// A block's matrix, and its place in the group.
struct alignas(16) BlockCoord {
  int index, side, row_set, column_set;

  FL_DEVICE bool is_first() const { return row_set + column_set == 0; }
};

template <class Shape, bool kGrouped>
struct Storage {
  using T = typename Shape::Scalar;
  static constexpr int kSets = kGrouped ? 2 : 1, kParts = Shape::kRowParts + Shape::kColumnParts;
  typename Shape::Vectors vectors[kSets];  // For the block's rows, and for its columns.
  typename Shape::Vector parts[kParts], last_row;
  alignas(16) Real<T> terms[2][Shape::kThreads / kWarp];
  T alphas[2];  // Of even and odd steps.
  BlockCoord coord;
  Inbox inbox;
};

template <class Shape, Link kLink>
class Reducer {
  static constexpr bool kGrouped = kLink != Link::kNone;
  using T = typename Shape::Scalar;
  using R = Real<T>;
  using Run = typename Shape::Run;
  using Vector = typename Shape::Vector;
  using Shared = Storage<Shape, kGrouped>;
  static constexpr int P = Shape::P, kThreads = Shape::kThreads, kWarps = kThreads / kWarp;
  static constexpr int kPack = Pack<T>::kSize, kCellPacks = Shape::kCellRows / kPack;

 public:
  using Group =
      std::conditional_t<kLink == Link::kCluster, ClusterGroup<T, Shape::kMost * kCellPacks>,
                         BlockGroup<T, Shape::kMost * kCellPacks>>;

  FL_DEVICE Reducer(const Reduction& reduction, const Stage& stage, int index)
      : reduction_(reduction),
        stage_(stage),
        coord_{index, side(), set_of(blockIdx.x), set_of(local(blockIdx.x))},
        triangle_(reinterpret_cast<Run*>(&shared() + 1)) {}

  // The first step has x = 0, and only fetches the last row.
  FL_DEVICE void run() {
    if (!load()) return;
    if constexpr (kLink == Link::kCluster) shared().inbox.open();
    steps<Shape::kMost * Shape::kCell>(
        {stage_.size, local(stage_.size - 1), set_of(stage_.size - 1)});
    if (stage_.stop > 1) store();
  }

 private:
  const Reduction& reduction_;
  const Stage& stage_;
  const BlockCoord coord_;
  ResidentTriangle<Shape> triangle_;
  const int warp_ = uniform(warp_index());

  // Step k, and the place of the last index, k - 1.
  struct Step {
    int k, local, set;
  };

  FL_DEVICE static Shared& shared() { return *shared_memory<Shared>(); }
  FL_DEVICE int side() const { return kGrouped ? stage_.side : 1; }
  FL_DEVICE int local(unsigned i) const { return i / side(); }
  FL_DEVICE int set_of(unsigned i) const { return i % side(); }
  FL_DEVICE int cells(int k) const { return local(k - 1) / Shape::kCellRows + 1; }
  FL_DEVICE int row(int a, BlockCoord coord) const {
    return (triangle_.r + P * a) * side() + coord.row_set;
  }
  FL_DEVICE int column(int b, BlockCoord coord) const {
    return (triangle_.c + P * b) * side() + coord.column_set;
  }
  FL_DEVICE Matrix<T> rest(BlockCoord coord) const {
    return Matrix<T>::column_major(reduction_.rest<T>(coord.index), reduction_.t.pitch);
  }
  // Read afresh after each pass, through which a group has no registers to keep what follows from
  // it.
  FL_DEVICE BlockCoord fresh_coord() const { return kGrouped ? shared().coord : coord_; }

  // Returns whether there is anything to reduce.
  FL_DEVICE bool load() {
    const int size = stage_.size;
    const bool first = size == reduction_.t.n;
    Status& status = reduction_.t.status[coord_.index];
    if ((kGrouped || !first) && is_skipped<R>(status)) return mark(true);

    const Matrix<T> source = first                   ? reduction_.input<T>(coord_.index)
                             : stage_.after_streamed ? rest(coord_).adjoint()
                                                     : rest(coord_);
    triangle_.template for_each<true>(cells(size), [&](int a, int b, T& x) {
      const int i = row(a, coord_), j = column(b, coord_);
      x = source.load_hermitian(i, j, b <= a && greater(i, j) < size);
    });
    for (int i = thread_index(); i < int(sizeof(shared().vectors)) / 16; i += kThreads) {
      reinterpret_cast<Pack<R>*>(shared().vectors)[i] = {};
    }
    if (thread_index() < 2) shared().alphas[thread_index()] = 0;
    if (kGrouped && thread_index() == 0) shared().coord = coord_;
    if (first) {
      const Status found = kGrouped ? status : survey();
      if (!kGrouped && thread_index() == 0) status = found;
      if (!mark(is_skipped<R>(found))) return false;
      const R down = Scaling(from_leading_bits<R>(found.largest)).down;
      triangle_.template for_each<false>(cells(size), [&](int, int, T& x) { x = x * down; });
    }
    sync_block();
    return true;
  }

  FL_DEVICE bool mark(bool skipped) const {
    if (thread_index() == 0 && coord_.is_first()) reduction_.t.skip[coord_.index] = skipped;
    return !skipped;
  }

  FL_DEVICE Status survey() {
    R diagonal = 0, other = 0;
    triangle_.template for_each<false>(cells(stage_.size), [&](int a, int b, T& x) {
      const bool on = a == b && triangle_.r == triangle_.c;
      diagonal = on ? fmax(diagonal, magnitude(x)) : diagonal;
      other = on ? other : fmax(other, magnitude(x));
    });
    const R largest = block_max(fmax(diagonal, other), shared().terms[0]);
    return {leading_bits(largest), sync_block_any(other != 0), 0};
  }

  FL_DEVICE void store() {
    const BlockCoord coord = fresh_coord();
    const Matrix<T> target = rest(coord);
    triangle_.template for_each<false>(cells(stage_.stop), [&](int a, int b, T& x) {
      const T entry = triangle_.updated(x, a, b, shared().vectors[0], shared().vectors[kGrouped]);
      const int i = row(a, coord), j = column(b, coord);
      target.store(i, j, entry, j <= i && i < stage_.stop);
    });
  }

  // Each number of a thread's rows has a loop of its own, in which all sizes are constants. Where
  // steps are short, the first turn of one more loop costs more than a finer count would save.
  template <int kRows>
  FL_DEVICE void steps(Step step) {
    constexpr int kCells = ceil_div(kRows, Shape::kCell);
    constexpr int kFewer = kRows - (P == 16 && kCells > 2 ? 2 : Shape::kCell);
#pragma unroll 1
    while (step.local >= kFewer * P && step.k >= stage_.stop) {
      const bool keeps =
          unsigned(step.local) % P == unsigned(triangle_.r) && step.set == fresh_coord().row_set;
      triangle_.template pass<kRows>(shared().vectors[0], shared().vectors[kGrouped],
                                     {shared().parts, &shared().last_row, shared().terms,
                                      int(unsigned(step.local) / P), keeps});
      sync_block();
      conclude<kCells * kCellPacks>(step);
      sync_block();
      const bool wraps = !kGrouped || step.set == 0;
      step = {step.k - 1, step.local - wraps, wraps ? side() - 1 : step.set - 1};
    }
    if constexpr (kFewer > 0) steps<kFewer>(step);
  }

  template <int kCount, class At>
  FL_DEVICE static auto tree_sum(int first, At at) {
    if constexpr (kCount == 1) {
      return at(first);
    } else {
      return tree_sum<kCount / 2>(first, at) +
             tree_sum<kCount - kCount / 2>(first + kCount / 2, at);
    }
  }

  template <int kCount>
  FL_DEVICE static Pack<T> sum_of_parts(int first, int pack) {
    Pack<T> parts[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) parts[i] = shared().parts[first + i].pack(pack);
    return sum_of_packs<kCount>(parts);
  }

  // This block's terms of the totals.
  FL_DEVICE Totals<T> own_totals(Step step, BlockCoord coord) const {
    const int slot = Vector::slot_of(step.local);
    const auto part = [&](int i) { return shared().parts[i][slot]; };
    const T by_row = tree_sum<Shape::kRowParts>(0, part);
    const T by_column = tree_sum<Shape::kColumnParts>(Shape::kRowParts, part);
    const Totals<T> all{tree_sum<kWarps>(0, [](int warp) { return shared().terms[0][warp]; }),
                        tree_sum<kWarps>(0, [](int warp) { return shared().terms[1][warp]; }),
                        shared().alphas[step.k & 1], by_row + by_column,
                        real(shared().last_row[slot])};
    if constexpr (!kGrouped) return all;
    const bool has_row = step.set == coord.row_set, has_column = step.set == coord.column_set;
    return {all.energy, coord.column_set ? 0 : all.rest, has_row && has_column ? all.alpha : T(0),
            (has_row ? by_row : T(0)) + (has_column ? by_column : T(0)),
            has_row && has_column ? all.corner : 0};
  }

  FL_DEVICE Group group_at(int step, BlockCoord at) const {
    if constexpr (kLink == Link::kCluster) {
      Message* slots = shared_memory<Message>() + stage_.slot_offset;
      return {shared().inbox, slots, step, at.side, at.row_set, at.column_set};
    } else {
      return {stage_.slots, at.index, step, at.side, at.row_set, at.column_set};
    }
  }

  // The last warp sends the totals, and the others a pack of the parts each.
  template <int kLive>
  FL_DEVICE void send(const Group& group, Step step, BlockCoord coord, int thread) const {
    // In a cluster, two threads share a pack's receivers if there are enough.
    constexpr int kCopies = kLink == Link::kCluster && 2 * kLive <= kThreads - kWarp ? 2 : 1;
    static_assert(kLive <= kThreads - kWarp);
    const int lane = unsigned(thread) % kWarp, copy = kCopies == 2 && thread >= kLive,
              pack = thread - copy * kLive;
    if (warp_ == kWarps - 1) return group.send_totals(own_totals(step, coord), kLive, lane);
    if (pack < kLive) {
      const Pack<T> by_rows = sum_of_parts<Shape::kRowParts>(0, pack),
                    by_columns = sum_of_parts<Shape::kColumnParts>(Shape::kRowParts, pack);
      if constexpr (kLink == Link::kCluster) {
#pragma unroll
        for (int turn = 0; turn < 2; turn += kCopies) {
          group.send_parts(pack, turn + copy, by_rows, by_columns);
          if (step.set == coord.row_set)
            group.send_last_row(pack, turn + copy, shared().last_row.pack(pack));
        }
      } else {
        group.send_parts(pack, by_rows, by_columns);
        if (step.set == coord.row_set) group.send_last_row(pack, shared().last_row.pack(pack));
      }
    }
    if constexpr (kLink == Link::kL2) group.relay(kLive, kWarps - 2 - warp_, lane);
  }

  // All that follows a pass. A thread has a pack of one set's vectors, and the last warp, which
  // seldom has any, looks after the scalars.
  template <int kLive>
  FL_DEVICE void conclude(Step step) {
    constexpr int kTasks = Shared::kSets * kLive;
    const BlockCoord coord = fresh_coord();
    const Group group = group_at(stage_.size - step.k, coord);
    const bool last_warp = warp_ == kWarps - 1;
    const unsigned thread = kGrouped ? not_hoisted(threadIdx.x) : threadIdx.x,
                   lane = thread % kWarp;
    if constexpr (kGrouped) send<kLive>(group, step, coord, thread);
    const bool records = last_warp && coord.is_first();
#pragma unroll
    for (int first = 0; first < kTasks; first += kThreads) {
      if (first + warp_ * kWarp >= kTasks && !(records && first == 0)) return;
      const int task = first + thread, set = kGrouped && task >= kLive;
      const int pack = lesser(task - set * kLive, kLive - 1);
      StepSums<T> found;
      if constexpr (kGrouped) {
        found = group.gather(set, pack, lane);
      } else {
        found = {own_totals(step, coord), sum_of_parts<Shared::kParts>(0, pack),
                 shared().last_row.pack(pack)};
      }
      advance(step.k, coord, found, set, pack, task < kTasks, records && first == 0);
    }
  }

  // Forms v and w of reflector k, and from them column k - 1 as the update will leave it.
  FL_DEVICE void advance(int k, BlockCoord coord, const StepSums<T>& found, int set, int pack,
                         bool has_pack, bool records) {
    auto& vectors = shared().vectors[set];
    Pack<T> v, w, x = {};
    if (has_pack) x = vectors.x.pack(pack);
    const Totals<T>& totals = found.totals;
    const Reflector<T> h(totals.alpha, totals.rest);
    const T scaled_last = totals.product * h.scale;
    const R vav = squared(h.scale) * totals.energy + 2 * real(scaled_last) + totals.corner;
    const T last_w = update_entry(h.tau, T(1), scaled_last + T(totals.corner), vav);
    const bool is_new = k < stage_.size || k == reduction_.t.n;
    if (has_pack) {
      const int first =
          Vector::entry_of(pack * kPack) * coord.side + (set ? coord.column_set : coord.row_set);
      const bool stores = set == 0 && coord.column_set == 0 && is_new && reduction_.vectors;
      T* reflector = reduction_.reflector_end<T>(coord.index, k) - first;
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        const int offset = p * P * coord.side, beyond = first + offset - k;
        const T last = conj(found.last_row.at[p]);
        v.at[p] = beyond == -1 ? T(1) : x.at[p] * h.scale;
        const T entry =
            update_entry(h.tau, v.at[p], add_product(last, found.product.at[p], h.scale), vav);
        const T next = subtract_product(last - entry, v.at[p], conj(last_w));
        w.at[p] = beyond < 0 ? entry : T(0);
        x.at[p] = beyond < -2 ? next : T(0);
        if (beyond == -2 && set == 0) shared().alphas[~k & 1] = next;
        store_global(reflector - offset, v.at[p], beyond < 0 && stores);
      }
      vectors.v.pack(pack) = v;
      vectors.w.pack(pack) = w;
      vectors.x.pack(pack) = x;
    }
    if (!records) return;
    if (is_new) reduction_.clear_margins<T>(coord.index, k, lane_index());
    if (lane_index() == 0) {
      reduction_.diagonal<R>(coord.index, k - 1) = totals.corner - 2 * real(last_w);
      if (is_new) reduction_.record(coord.index, k, h);
    }
  }
};

template <class Shape, Link kLink>
FL_KERNEL(Shape::kThreads, Shape::kMost == 2 ? 8 : 1)
reduce_on_chip_kernel(Reduction reduction, Stage stage) {
  if constexpr (kLink == Link::kL2) {
    const int blocks = stage.side * stage.side;
    for (int index = blockIdx.x / blocks; index < reduction.t.batch; index += gridDim.x / blocks) {
      Reducer<Shape, kLink>(reduction, stage, index).run();
      sync_block();
    }
  } else if constexpr (kLink == Link::kNone) {
    Reducer<Shape, kLink>(reduction, stage, blockIdx.x).run();
  } else if constexpr (kHasClusters) {
    Reducer<Shape, kLink>(reduction, stage, blockIdx.x / (stage.side * stage.side)).run();
  }
}

// Calls body(shape, link) with the stage's constants.
template <class T, class Body>
void with_shape(const ReductionStage& stage, Body body) {
  using Alone = std::integral_constant<Link, Link::kNone>;
  if (stage.side > 1 || stage.threads > 64) {
    return with_link(stage.side * stage.side, stage.clustered,
                     [&](auto link) { body(Large<T, 16>(), link); });
  }
  if (stage.size > 64) return body(Large<T, 8>(), Alone());
  body(Small<T>(), Alone());
}

template <class Shape>
int cell_rows(const ReductionStage& stage) {
  return ceil_div(stage.size, stage.side * Shape::kCellRows);
}

}  // namespace

template <class T>
StageShape OnChip<T>::shape(const ReductionStage& stage) {
  StageShape found;
  with_shape<T>(stage, [&](auto triangle, auto link) {
    using Shape = decltype(triangle);
    constexpr Link kLink = decltype(link)::value;
    const int slots = stage.clustered ? 2 * Reducer<Shape, kLink>::Group::slots(stage.side) : 0;
    const auto bytes = [&](int rows) -> int {
      return sizeof(Storage<Shape, kLink != Link::kNone>) + slots * sizeof(Message) +
             Shape::runs_before(rows) * sizeof(typename Shape::Run);
    };
    int rows = Shape::kHeld;
    const int most = lesser(cell_rows<Shape>(stage), Shape::kMost);
    while (rows < most && bytes(rows + 1) <= stage.shared_bytes) ++rows;
    found = {rows * Shape::kCellRows, Shape::kHeld * Shape::kCellRows, bytes(rows)};
  });
  return found;
}

template <class T>
void OnChip<T>::reduce(const Reduction& reduction, const ReductionStage& plan, int stop,
                       bool after_streamed, Arena arena, Stream stream) {
  const StageShape held = shape(plan);
  require(stop < plan.size && plan.size <= plan.side * held.most_rows &&
              plan.side <= (plan.clustered ? kLargestClusterSide : kLargestGroupSide),
          "invalid reduction stage");
  with_shape<T>(plan, [&](auto triangle, auto link) {
    using Shape = decltype(triangle);
    constexpr Link kLink = decltype(link)::value;
    constexpr bool kInL2 = kLink == Link::kL2;
    const int64_t batch = reduction.t.batch;
    const int members = plan.side * plan.side,
              slots = Reducer<Shape, kLink>::Group::slots(plan.side);
    const Stage stage{plan.size,
                      stop,
                      plan.side,
                      take_slots(kInL2 * batch, slots, arena, stream),
                      held.shared_bytes / int(sizeof(Message)) - 2 * slots,
                      after_streamed};
    launch(reduce_on_chip_kernel<Shape, kLink>,
           {(kInL2 ? lesser<int64_t>(plan.groups, batch) : batch) * members, Shape::kThreads,
            size_t(held.shared_bytes), kInL2, plan.clustered ? members : 1},
           stream, reduction, stage);
  });
}

}  // namespace fl
