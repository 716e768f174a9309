// Householder reduction of a matrix whose lower triangle a team of blocks holds on chip.
//
// A step makes one pass over the triangle (resident_triangle.cuh), which applies the previous
// reflector's rank-2 update and multiplies by the next column x. Since v is scale·x with a 1
// appended, A v follows from A x and A's last row, so the pass need not wait for the norm of x, and
// the team exchanges data once per step.
//
// In a team of q×q blocks, index i belongs to set i % q. Block (I, J) holds the rows of set I and
// the columns of set J, and forms the vectors' entries of those two sets for itself.
#include "core/messages.cuh"
#include "tridiagonal/reduction.cuh"
#include "tridiagonal/resident_triangle.cuh"

namespace fl {
namespace {

constexpr int kLargestTeamSide = 12;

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
  Parcel* slots;
};

// The sums that a step needs beside A x. With k - 1 as the last index:
template <class T>
struct alignas(16) Totals {
  Real<T> energy, rest;  // xᴴ A x and xᴴ x, where x has a zero in place of alpha.
  T alpha, product;      // The column's last entry, and that of A x.
  Real<T> corner;        // A's last entry.
};

template <class Shape, bool kTeam>
struct Storage {
  using T = typename Shape::Scalar;
  static constexpr int kSets = kTeam ? 2 : 1, kParts = Shape::kRowParts + Shape::kColumnParts;
  typename Shape::Vectors vectors[kSets];  // For the block's rows, and for its columns.
  typename Shape::Vector parts[kParts], last_row[kSets];
  alignas(16) Real<T> terms[2][Shape::kThreads / kWarp];
  T alphas[2];  // Of even and odd steps.
  Totals<T> totals;
};

template <class Shape, bool kTeam>
class Reducer {
  using T = typename Shape::Scalar;
  using R = Real<T>;
  using Run = typename Shape::Run;
  using Vector = typename Shape::Vector;
  using Shared = Storage<Shape, kTeam>;
  static constexpr int P = Shape::P, kThreads = Shape::kThreads, kWarps = kThreads / kWarp;
  static constexpr int kVectorPacks = sizeof(Vector) / 16, kTotalPacks = sizeof(Totals<T>) / 16;
  // A block sends its parts of A x by rows and by columns, and of the totals.
  static constexpr int kBlockSlots = 2 * kVectorPacks + kTotalPacks;

 public:
  // After the blocks' slots come those of the last row, for each set.
  FL_HOST_DEVICE static int slots(int side) { return side * (side * kBlockSlots + kVectorPacks); }

  FL_DEVICE Reducer(const Reduction& reduction, const Stage& stage, int index)
      : reduction_(reduction),
        stage_(stage),
        index_(index),
        row_set_(blockIdx.x % side()),
        column_set_(blockIdx.x / side() % side()),
        triangle_(reinterpret_cast<Run*>(&shared() + 1)) {}

  FL_DEVICE void run() {
    if (!load()) return;
    // The first step has x = 0, and only fetches the last row. A pass after the last step applies
    // its update.
    for (int k = stage_.size; k >= 1; --k) {
      pass(greater(k, stage_.stop));
      if (k < stage_.stop) return store();
      sync_block();
      if constexpr (kTeam) exchange(k);
      advance(k, kTeam ? shared().totals : own_totals(k));
      sync_block();
    }
  }

 private:
  const Reduction& reduction_;
  const Stage& stage_;
  const int index_, row_set_, column_set_;
  ResidentTriangle<Shape> triangle_;

  FL_DEVICE static Shared& shared() { return *shared_memory<Shared>(); }
  FL_DEVICE int side() const { return kTeam ? stage_.side : 1; }
  FL_DEVICE int local(unsigned i) const { return i / side(); }
  FL_DEVICE int set_of(unsigned i) const { return i % side(); }
  FL_DEVICE int cells(int k) const { return local(k - 1) / Shape::kCellRows + 1; }
  FL_DEVICE int row(int a) const { return (triangle_.r + P * a) * side() + row_set_; }
  FL_DEVICE int column(int b) const { return (triangle_.c + P * b) * side() + column_set_; }
  FL_DEVICE Matrix<T> rest() const {
    return Matrix<T>::column_major(reduction_.rest<T>(index_), reduction_.t.pitch);
  }

  // Returns whether there is anything to reduce.
  FL_DEVICE bool load() {
    const int size = stage_.size;
    const bool first = size == reduction_.t.n;
    Status& status = reduction_.t.status[index_];
    if ((kTeam || !first) && is_skipped<R>(status)) return mark(true);

    const Matrix<T> source = first ? reduction_.input<T>(index_) : rest();
    triangle_.template for_each<true>(cells(size), [&](int a, int b, T& x) {
      const int i = row(a), j = column(b);
      x = source.load_hermitian(i, j, b <= a && greater(i, j) < size);
    });
    for (int i = thread_index(); i < int(sizeof(shared().vectors)) / 16; i += kThreads) {
      reinterpret_cast<Pack<R>*>(shared().vectors)[i] = {};
    }
    if (thread_index() < 2) shared().alphas[thread_index()] = 0;
    if (first) {
      const Status found = kTeam ? status : survey();
      if (!kTeam && thread_index() == 0) status = found;
      if (!mark(is_skipped<R>(found))) return false;
      const R down = Scaling(from_leading_bits<R>(found.largest)).down;
      triangle_.template for_each<false>(cells(size), [&](int, int, T& x) { x = x * down; });
    }
    sync_block();
    return true;
  }

  FL_DEVICE bool mark(bool skipped) const {
    if (thread_index() == 0 && row_set_ + column_set_ == 0) reduction_.t.skip[index_] = skipped;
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
    const Matrix<T> target = rest();
    triangle_.template for_each<false>(cells(stage_.stop), [&](int a, int b, T& x) {
      target.store(row(a), column(b), x, column(b) <= row(a) && row(a) < stage_.stop);
    });
  }

  FL_DEVICE void pass(int k) {
    const int last = local(k - 1);
    const bool keeps = last % P == triangle_.r && set_of(k - 1) == row_set_;
    R terms[2] = {};
    triangle_.pass(shared().vectors[0], shared().vectors[kTeam],
                   {shared().parts, shared().last_row + kTeam, last / P, keeps}, terms);
    if (triangle_.c + column_set_ > 0) terms[1] = 0;
    const R sum = scattered_sum<16, 1>(terms);
    if (lane_index() % 16 == 0) shared().terms[lane_index() / 16][warp_index()] = sum;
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
  FL_DEVICE static T sum_of_parts(int first, int slot) {
    return tree_sum<kCount>(first, [&](int part) { return shared().parts[part][slot]; });
  }

  // This block's terms of the totals.
  FL_DEVICE Totals<T> own_totals(int k) const {
    const int slot = Vector::slot_of(local(k - 1));
    const bool has_row = set_of(k - 1) == row_set_, has_column = set_of(k - 1) == column_set_;
    const T by_row = sum_of_parts<Shape::kRowParts>(0, slot);
    const T by_column = sum_of_parts<Shape::kColumnParts>(Shape::kRowParts, slot);
    return {tree_sum<kWarps>(0, [](int warp) { return shared().terms[0][warp]; }),
            tree_sum<kWarps>(0, [](int warp) { return shared().terms[1][warp]; }),
            has_row && has_column ? shared().alphas[k % 2] : T(0),
            (has_row ? by_row : T(0)) + (has_column ? by_column : T(0)),
            has_row && has_column ? real(shared().last_row[kTeam][slot]) : R(0)};
  }

  FL_DEVICE static Pack<R>* packs(Vector& vector) { return reinterpret_cast<Pack<R>*>(&vector); }
  FL_DEVICE int first_slot(int rows, int columns) const {
    return (columns * side() + rows) * kBlockSlots;
  }
  FL_DEVICE int last_row_slot(int set) const { return first_slot(0, side()) + set * kVectorPacks; }

  // Leaves the whole team's totals, last row and A x in shared memory. For each of the two sets,
  // A x is in two parts.
  FL_DEVICE void exchange(int k) {
    const Exchange<R> team(stage_.slots, index_, slots(side()), stage_.size - k);
    const int live = cells(k) * (kVectorPacks / Shape::kMost);
    send(team, k, live);
    sync_block();
    // A thread for each pack, set and part. The last warps, which have the fewest, add the totals.
#pragma unroll 1
    for (int task = not_hoisted(thread_index()); task < 4 * live; task += kThreads) {
      gather(team, task / 8 % 4, task / 32 * 8 + task % 8);
    }
    if (const int pack = kWarps - 1 - warp_index(); pack < kTotalPacks) gather_totals(team, pack);
    sync_block();
  }

  FL_DEVICE void send(const Exchange<R>& team, int k, int live) const {
    const int mine = first_slot(row_set_, column_set_);
    if (warp_index() == kWarps - 1) {
      const Totals<T> totals = own_totals(k);
      Pack<R> messages[kTotalPacks] = {};
      memcpy(messages, &totals, offsetof(Totals<T>, corner) + sizeof(R));
#pragma unroll
      for (int i = 0; i < kTotalPacks; ++i) {
        if (lane_index() == i) team.send(mine + 2 * kVectorPacks + i, messages[i]);
      }
    }
#pragma unroll 1
    for (int i = not_hoisted(thread_index()); i < live; i += kThreads) {
      Pack<R> parts[Shared::kParts];
#pragma unroll
      for (int part = 0; part < Shared::kParts; ++part)
        parts[part] = packs(shared().parts[part])[i];
      team.send(mine + i, sum_of_packs<Shape::kRowParts>(parts));
      team.send(mine + kVectorPacks + i,
                sum_of_packs<Shape::kColumnParts>(parts + Shape::kRowParts));
      if (set_of(k - 1) == row_set_) {
        team.send(last_row_slot(column_set_) + i, packs(shared().last_row[1])[i]);
      }
    }
  }

  // Parts 0 and 1 are for the block's rows. An even part comes from the blocks that have the set as
  // their rows, and an odd one from those that have it as their columns.
  FL_DEVICE void gather(const Exchange<R>& team, int part, int i) const {
    const int set = part < 2 ? row_set_ : column_set_;
    const int first = i + (part % 2 ? first_slot(0, set) + kVectorPacks : first_slot(set, 0));
    const int step = part % 2 ? first_slot(1, 0) : first_slot(0, 1);
    const int other = part % 2 ? -1 : last_row_slot(set) + i;
    Pack<R> row = {};
    packs(shared().parts[part])[i] =
        side() <= 4 ? team.template receive<4>(first, step, side(), other, row)
                    : team.template receive<kLargestTeamSide>(first, step, side(), other, row);
    if (other >= 0) packs(shared().last_row[part / 2])[i] = row;
  }

  FL_DEVICE void gather_totals(const Exchange<R>& team, int pack) const {
    constexpr int kEach = ceil_div(kLargestTeamSide * kLargestTeamSide, kWarp);
    const int lane = not_hoisted(lane_index()), count = ceil_div(side() * side() - lane, kWarp);
    Pack<R> sums = {};
    sums = team.template receive<kEach>(lane * kBlockSlots + 2 * kVectorPacks + pack,
                                        kWarp * kBlockSlots, count, -1, sums);
    constexpr int kApart = kWarp / Pack<R>::kSize;
    const R sum = scattered_sum<16, 1>(sums.at);
    Pack<R>& place = reinterpret_cast<Pack<R>*>(&shared().totals)[pack];
    if (lane_index() % kApart == 0) place.at[lane_index() / kApart] = sum;
  }

  // Forms v and w of reflector k, and from them column k - 1 as the update will leave it.
  FL_DEVICE void advance(int k, const Totals<T> totals) {
    const int live = cells(k) * Shape::kCellRows;
    if (warp_index() * kWarp >= Shared::kSets * live) return;
    const Reflector<T> h(totals.alpha, totals.rest);
    const T scaled_last = totals.product * h.scale;
    const R vav = squared(h.scale) * totals.energy + 2 * real(scaled_last) + totals.corner;
    const T last_w = update_entry(h.tau, T(1), scaled_last + T(totals.corner), vav);
    const bool recorded = column_set_ == 0 && (k < stage_.size || k == reduction_.t.n);
    T* reflector = reduction_.reflector_end<T>(index_, k);
#pragma unroll 2
    for (int task = thread_index(); task < Shared::kSets * live; task += kThreads) {
      const int set = kTeam && task >= live, slot = task - set * live;
      const int i = Vector::entry_of(slot) * side() + (set ? column_set_ : row_set_);
      auto& vectors = shared().vectors[set];
      const T last = conj(shared().last_row[set][slot]);
      const T product = sum_of_parts<kTeam ? 2 : Shared::kParts>(2 * set, slot);
      const T v = i == k - 1 ? T(1) : vectors.x[slot] * h.scale;
      const T w = update_entry(h.tau, v, add_product(last, product, h.scale), vav);
      const T next = subtract_product(last - w, v, conj(last_w));
      vectors.v[slot] = v;
      vectors.w[slot] = i < k ? w : T(0);
      vectors.x[slot] = i < k - 2 ? next : T(0);
      if (i == k - 2 && set == 0) shared().alphas[1 - k % 2] = next;
      store_global(reflector - i, v, i < k && set == 0 && recorded && reduction_.vectors);
    }
    if (thread_index() == 0 && row_set_ + column_set_ == 0) {
      reduction_.diagonal<R>(index_, k - 1) = totals.corner - 2 * real(last_w);
      if (recorded) reduction_.record(index_, k, h);
    }
  }
};

template <class Shape, bool kTeam>
FL_KERNEL(Shape::kThreads, Shape::kMost == 2 ? 8 : 1)
reduce_on_chip_kernel(Reduction reduction, Stage stage) {
  if constexpr (kTeam) {
    const int blocks = stage.side * stage.side;
    for (int index = blockIdx.x / blocks; index < reduction.t.batch; index += gridDim.x / blocks) {
      Reducer<Shape, true>(reduction, stage, index).run();
      sync_block();
    }
  } else {
    Reducer<Shape, false>(reduction, stage, blockIdx.x).run();
  }
}

// Calls body(shape, team) with the stage's constants.
template <class Body>
void with_shape(Dtype dtype, const ReductionStage& stage, Body body) {
  with_scalar(dtype, [&](auto scalar) {
    using T = decltype(scalar);
    if (stage.side > 1) return body(Large<T, 16>(), std::true_type());
    if (stage.threads > 64) return body(Large<T, 16>(), std::false_type());
    if (stage.size > 64) return body(Large<T, 8>(), std::false_type());
    body(Small<T>(), std::false_type());
  });
}

template <class Shape>
int cell_rows(const ReductionStage& stage) {
  return ceil_div(stage.size, stage.side * Shape::kCellRows);
}

}  // namespace

StageShape stage_shape(Dtype dtype, const ReductionStage& stage) {
  StageShape found;
  with_shape(dtype, stage, [&](auto shape, auto team) {
    using Shape = decltype(shape);
    const auto bytes = [](int rows) -> int {
      return sizeof(Storage<Shape, decltype(team)::value>) +
             Shape::runs_before(rows) * sizeof(typename Shape::Run);
    };
    int rows = Shape::kHeld;
    const int most = lesser(cell_rows<Shape>(stage), Shape::kMost);
    while (rows < most && bytes(rows + 1) <= stage.shared_bytes) ++rows;
    found = {rows * Shape::kCellRows, Shape::kHeld * Shape::kCellRows, bytes(rows)};
  });
  return found;
}

void reduce_on_chip(const Reduction& reduction, const ReductionStage& plan, int stop, Arena arena,
                    Stream stream) {
  const StageShape held = stage_shape(reduction.t.dtype, plan);
  require(
      stop < plan.size && plan.size <= plan.side * held.most_rows && plan.side <= kLargestTeamSide,
      "invalid reduction stage");
  with_shape(reduction.t.dtype, plan, [&](auto shape, auto team) {
    using Shape = decltype(shape);
    constexpr bool kTeam = decltype(team)::value;
    const int64_t batch = reduction.t.batch;
    const int64_t blocks =
        kTeam ? lesser<int64_t>(plan.teams, batch) * plan.side * plan.side : batch;
    const Stage stage{
        plan.size, stop, plan.side,
        take_slots(kTeam * batch, Reducer<Shape, kTeam>::slots(plan.side), arena, stream)};
    launch(reduce_on_chip_kernel<Shape, kTeam>,
           {blocks, Shape::kThreads, size_t(held.shared_bytes), kTeam}, stream, reduction, stage);
  });
}

}  // namespace fl
