// LU of a panel of up to 32 columns, its row swaps, and the rows of U beside it. See LAPACK's getf2
// and laswp, and BLAS's trsm.
//
// Blocks that share a panel offer their best rows to each other, in one trip through L2 a step.
#include "lu/elimination.cuh"

namespace fl {
namespace {

template <class T>
constexpr int kWidth = lesser<int>(kPanelColumns, kPanelRowBytes / sizeof(T));
template <class T>
constexpr int kMostThreads = sizeof(T) == 4 ? 1024 : 512;
constexpr int kSwapThreads = 128, kColumnThreads = 1024;

using Word [[gnu::may_alias]] = uint64_t;

// Of the panel's rows: the one that came to each leading place, and where each leading one went.
struct Moves {
  int sources[kPanelColumns], targets[kPanelColumns];
};

FL_DEVICE void record_pivot(const LuPanel& problem, int64_t index, int step, int row) {
  problem.pivots[index * lesser(problem.rows, problem.columns) + problem.first + step] =
      problem.first + row + 1;
}

// By one thread, with the panel's first bad step counted from 1, or 0.
FL_DEVICE void record_info(const LuPanel& problem, int64_t index, int bad) {
  if (problem.first == 0 || (bad && !problem.info[index]))
    problem.info[index] = bad ? problem.first + bad : 0;
}

template <class T>
class Panel {
  static constexpr int W = kWidth<T>, kWords = W * sizeof(T) / sizeof(uint64_t);
  static_assert(kWords <= kWarp, "a lane sends a word of a row");

 public:
  struct Storage {
    Offers<T, W, kWarp> own[2], others;  // The first two serve even and odd steps.
  };

  FL_DEVICE Panel(const LuPanel& problem, const PanelGroups& plan, int64_t index)
      : problem_(problem), plan_(plan), index_(index) {}

  FL_DEVICE void run(Moves& moves) const {
    const int height = problem_.rows - problem_.first;
    const int steps = lesser(W, lesser(height, problem_.columns - problem_.first));
    const int origin = member() * block_threads() + thread_index();
    const Matrix<T> a = Matrix<T>(problem_.a, index_).from(problem_.first, problem_.first);
    PanelRow<T, W> row(a.address(lesser(origin, height - 1), 0), origin, height);
    int pivot_place = 0;
    T diagonal = 1;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      row.offer(shared().own[step % 2], step);
      sync_block();
      Offer<T> pivot = shared().own[step % 2].best(warps());
      if (plan_.group_size > 1) pivot = exchange(pivot, problem_.first + step);
      if (origin == step) pivot_place = pivot.place, diagonal = pivot.row[0];
      row.eliminate(pivot, step);
    }
    const int bad = __ffs(ballot(is_bad_pivot(diagonal, problem_.strict)));
    if (origin == 0) record_info(problem_, index_, bad);
    if (origin >= height) return;
    if (row.place < steps) moves.sources[row.place] = origin;
    if (origin < steps) {
      moves.targets[origin] = row.place;
      record_pivot(problem_, index_, origin, pivot_place);
    }
    row.store(a.address(row.place, 0), steps);
  }

 private:
  const LuPanel& problem_;
  const PanelGroups& plan_;
  const int64_t index_;

  FL_DEVICE static Storage& shared() { return *shared_memory<Storage>(); }
  FL_DEVICE static int warps() { return block_threads() / kWarp; }
  FL_DEVICE int member() const { return blockIdx.x % plan_.group_size; }

  // A message is a word of the row, its place, and the column whose pivot it might be. Steps use
  // two sets of slots in turn, and no block is more than a step ahead. Each warp keeps the best of
  // the rows that it has received.
  FL_DEVICE Offer<T> exchange(Offer<T> own, int column) const {
    const int lane = lane_index(), word = lane % kWords, blocks = plan_.group_size;
    Message* slots =
        static_cast<Message*>(plan_.slots) + (2 * index_ + column % 2) * blocks * kWarp;
    const uint64_t mark = uint64_t(column + 1) << 32;
    if (warp_index() == 0) {
      Message message{0, mark | unsigned(own.place)};
      message.low = reinterpret_cast<const Word*>(own.row)[word];
      store_relaxed(slots + member() * kWarp + lane, message);
    }
    uint64_t kept = 0;
    int kept_place = kNoPlace;
    Real<T> kept_size = -1;
#pragma unroll 1
    for (int block = warp_index(); block < blocks; block += warps()) {
      Message message;
      for (;; spin()) {
        message = load_relaxed(slots + block * kWarp + lane);
        if (!ballot((message.high ^ mark) >> 32)) break;
      }
      const uint64_t words[2] = {shuffle(message.low, 0),
                                 sizeof(T) > 8 ? shuffle(message.low, 1) : 0};
      T entry;
      memcpy(&entry, words, sizeof(T));
      const int place = int(message.high);
      const Real<T> size = size_of_offer(entry, place);
      if (size > kept_size || (size == kept_size && place < kept_place)) {
        kept = message.low, kept_place = place, kept_size = size;
      }
    }
    auto& others = shared().others;
    if (lane < kWords) reinterpret_cast<Word*>(others.rows[warp_index()].at)[lane] = kept;
    if (lane == 0) others.places[warp_index()] = kept_place;
    sync_block();
    return others.best(warps());
  }
};

template <class T>
FL_KERNEL(kMostThreads<T>, 1)
lu_panel_kernel(LuPanel problem, PanelGroups plan, Moves* moves) {
  const int groups = gridDim.x / plan.group_size;
  for (int64_t index = blockIdx.x / plan.group_size; index < problem.batch; index += groups) {
    Panel<T>(problem, plan, index).run(moves[index]);
    sync_block();
  }
}

// A thread for each column outside the panel.
template <class T>
FL_KERNEL(kSwapThreads, sizeof(T) == 4 ? 4 : 2)
swap_and_solve_kernel(LuPanel problem, const Moves* all, int strips) {
  constexpr int W = kWidth<T>;
  const int64_t index = blockIdx.x / strips;
  const int other = blockIdx.x % strips * block_threads() + thread_index();
  const int j = other < problem.first ? other : other + W;
  const int steps = lesser(W, lesser(problem.rows, problem.columns) - problem.first);
  const int moved = j < problem.columns ? steps : 0;
  const bool solves = j > problem.first && j < problem.solved_to;
  const Matrix<T> a = Matrix<T>(problem.a, index).from(problem.first, 0), column = a.from(0, j);
  const auto lower = shared_memory<T[W]>();
  if (sync_block_any(solves)) {
    for (int e = thread_index() * Pack<T>::kSize; e < W * W;
         e += block_threads() * Pack<T>::kSize) {
      copy_async<16>(&lower[e / W][e % W],
                     a.address(lesser(e / W, steps - 1), problem.first + e % W));
    }
  }
  commit_copies();
  const int source = all[index].sources[lesser(lane_index(), steps - 1)],
            target = all[index].targets[lesser(lane_index(), steps - 1)];
  T risen[W];
#pragma unroll
  for (int k = 0; k < W; ++k) risen[k] = column.load(shuffle(source, k), 0, k < moved);
  const unsigned sinking = ballot(lane_index() < steps && target >= steps) & -(moved > 0);
#pragma unroll 1
  for (int half = 0; half < W; half += W / 2) {
    T sunk[W / 2];
#pragma unroll
    for (int k = 0; k < W / 2; ++k) sunk[k] = column.load(half + k, 0, sinking >> (half + k) & 1);
#pragma unroll
    for (int k = 0; k < W / 2; ++k)
      column.store(shuffle(target, half + k), 0, sunk[k], sinking >> (half + k) & 1);
  }
  await_copies<0>();
  sync_block();
  if (solves) {
    substitute_by_rows<false>(risen, [&](int i) { return lower[i]; }, [](int, T x) { return x; });
  }
#pragma unroll
  for (int k = 0; k < W; ++k) column.store(k, 0, risen[k], k < moved);
}

// A block for each matrix.
template <class T>
FL_KERNEL(kColumnThreads, 1)
lu_column_kernel(LuPanel problem) {
  using R = Real<T>;
  const int first = problem.first;
  const Matrix<T> a(problem.a, blockIdx.x);
  R size = -1;
  int row = kUnbounded;
#pragma unroll 8
  for (int i = first + thread_index(); i < problem.rows; i += kColumnThreads) {
    if (const R mine = pivot_size(*a.address(i, first)); mine > size) size = mine, row = i;
  }
  R* scratch = shared_memory<R>();
  const R largest = block_max(size, scratch);
  const int chosen = -block_max(-R(size == largest ? row : kUnbounded), scratch + kWarp);
  const T pivot = a.load(chosen, first);
  sync_block();
  for (int j = thread_index(); j < problem.columns; j += kColumnThreads) {
    const T upper = a.load(first, j), lower = a.load(chosen, j);
    a.store(first, j, lower), a.store(chosen, j, upper);
  }
  sync_block();
#pragma unroll 4
  for (int i = first + 1 + thread_index(); i < problem.rows; i += kColumnThreads) {
    *a.address(i, first) = multiplier(*a.address(i, first), pivot);
  }
  if (thread_index() != 0) return;
  record_pivot(problem, blockIdx.x, 0, chosen - first);
  record_info(problem, blockIdx.x, is_bad_pivot(pivot, problem.strict));
}

}  // namespace

void lu_panel(const LuPanel& problem, PanelGroups plan, Arena arena, Stream stream) {
  Moves* moves = arena.take<Moves>(problem.batch);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    require(plan.threads <= kMostThreads<T> && problem.first % kWidth<T> == 0 &&
                int64_t(plan.threads) * plan.group_size >= problem.rows - problem.first,
            "invalid panel");
    launch(lu_panel_kernel<T>,
           {int64_t(plan.groups) * plan.group_size, plan.threads,
            sizeof(typename Panel<T>::Storage), plan.group_size > 1},
           stream, problem, plan, moves);
    const int others = greater(problem.first, problem.columns - kWidth<T>);
    if (others == 0) return;
    const int threads = lesser(kSwapThreads, round_up(others, kWarp)),
              strips = ceil_div(others, threads);
    launch(swap_and_solve_kernel<T>,
           {problem.batch * strips, threads, kWidth<T> * kWidth<T> * sizeof(T)}, stream, problem,
           moves, strips);
  });
}

void lu_column(const LuPanel& problem, Stream stream) {
  require(problem.rows <= 1 << 24, "a row's number must be exact as a float");
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(lu_column_kernel<decltype(scalar)>,
           {problem.batch, kColumnThreads, 2 * kWarp * sizeof(double)}, stream, problem);
  });
}

}  // namespace fl
