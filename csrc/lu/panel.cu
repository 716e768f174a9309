// LU of a panel of up to 32 columns, with a row in each thread's registers, and its row swaps.
// See LAPACK's getf2 and laswp.
//
// Rows stay with their threads, which note their places and store them there at the end. In a step
// each warp offers its best row in shared memory, so that one barrier settles the pivot. Blocks
// that share a panel then offer theirs to each other, in one trip through L2. A step rotates the
// row by one entry, which keeps the pivot's column in the first register and lets the steps be a
// loop.
#include "lu/pivot.cuh"

namespace fl {
namespace {

template <class T>
constexpr int kWidth = lesser<int>(kPanelColumns, kPanelRowBytes / sizeof(T));
template <class T>
constexpr int kMostThreads = sizeof(T) == 4 ? 1024 : 512;
constexpr int kSwapThreads = 128, kColumnThreads = 1024;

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
  static constexpr int W = kWidth<T>, kPack = Pack<T>::kSize;
  static constexpr int kWords = W * sizeof(T) / sizeof(uint64_t);
  static_assert(kWords <= kWarp, "a lane sends a word of a row");

  // A row from each warp. Its place is kUnbounded if the warp has none.
  struct Offers {
    struct alignas(16) Row {
      T at[W + kPack];
    } rows[kWarp];
    int places[kWarp];
  };

 public:
  struct Storage {
    Offers own[2], others;  // The first two serve even and odd steps.
  };

  FL_DEVICE Panel(const LuPanel& problem, const PanelGroups& plan, int64_t index)
      : problem_(problem), plan_(plan), index_(index) {}

  FL_DEVICE void run(Moves& moves) {
    const int height = problem_.rows - problem_.first;
    const int steps = lesser(W, lesser(height, problem_.columns - problem_.first));
    const int origin = member() * block_threads() + thread_index();
    const Matrix<T> a = Matrix<T>(problem_.a, index_).from(problem_.first, problem_.first);
#pragma unroll
    for (int k = 0; k < W; k += kPack) {
      const Pack<T> pack = load_pack(a.address(lesser(origin, height - 1), k));
#pragma unroll
      for (int p = 0; p < kPack; ++p) row_[k + p] = pack.at[p];
    }
    int place = origin, bad = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const bool open = place >= step && place < height;
      Offers* offers = &shared().own[step % 2];
      offer(*offers, step, open ? place : kUnbounded);
      int winner = best(*offers);
      if (plan_.group_size > 1) {
        exchange(*offers, winner, problem_.first + step);
        winner = best(*(offers = &shared().others));
      }
      const int chosen = offers->places[winner];
      const T* pivot_row = offers->rows[winner].at;
      if (origin == 0) record_pivot(problem_, index_, step, chosen);
      if (!bad && is_bad_pivot(pivot_row[0], problem_.strict)) bad = step + 1;
      place = place == chosen ? step : place == step ? chosen : place;
      open&& place != step ? eliminate(pivot_row) : rotate();
    }
#pragma unroll 1
    for (int step = steps; step < W; ++step) rotate();

    if (origin == 0) record_info(problem_, index_, bad);
    if (origin >= height) return;
    if (place < steps) moves.sources[place] = origin;
    if (origin < steps) moves.targets[origin] = place;
#pragma unroll
    for (int k = 0; k < W; k += kPack) store_pack(a.address(place, k), pack(k));
  }

 private:
  const LuPanel& problem_;
  const PanelGroups& plan_;
  const int64_t index_;
  T row_[W];

  FL_DEVICE static Storage& shared() { return *shared_memory<Storage>(); }
  FL_DEVICE int member() const { return blockIdx.x % plan_.group_size; }
  FL_DEVICE static Real<T> size_of_offer(T entry, int place) {
    return place < kUnbounded ? pivot_size(entry) : Real<T>(-1);
  }

  FL_DEVICE Pack<T> pack(int k) const {
    Pack<T> x;
#pragma unroll
    for (int p = 0; p < kPack; ++p) x.at[p] = row_[k + p];
    return x;
  }

  // The multipliers that have come round to the row's end become zeros.
  FL_DEVICE void offer(Offers& offers, int step, int place) const {
    const int chosen = first_largest<kWarp>(size_of_offer(row_[0], place), place);
    T* out = offers.rows[warp_index()].at;
    if (chosen < kUnbounded ? place == chosen : lane_index() == 0) {
      offers.places[warp_index()] = place;
#pragma unroll
      for (int k = 0; k < W; k += kPack) store_pack(out + k, pack(k));
    }
    sync_warp();
    if (lane_index() < step) out[W - 1 - lane_index()] = 0;
  }

  // The warp whose offer is the best. Begins with a barrier.
  FL_DEVICE static int best(const Offers& offers) {
    sync_block();
    const int warp = lesser(lane_index(), block_threads() / kWarp - 1), place = offers.places[warp];
    const int chosen = first_largest<kWarp>(size_of_offer(offers.rows[warp].at[0], place), place);
    return __ffs(ballot(place == chosen)) - 1;
  }

  // A message is a word of the row, its place, and the column whose pivot it might be. Steps use
  // two sets of slots in turn, and no block is more than a step ahead. Each warp keeps the best of
  // the rows that it has received.
  FL_DEVICE void exchange(const Offers& own, int winner, int column) const {
    const int lane = lane_index(), word = lane % kWords, blocks = plan_.group_size;
    Message* slots =
        static_cast<Message*>(plan_.slots) + (2 * index_ + column % 2) * blocks * kWarp;
    const uint64_t mark = uint64_t(column + 1) << 32;
    if (warp_index() == 0) {
      Message message{0, mark | unsigned(own.places[winner])};
      memcpy(&message.low, reinterpret_cast<const char*>(own.rows[winner].at) + 8 * word, 8);
      store_relaxed(slots + member() * kWarp + lane, message);
    }
    uint64_t kept = 0;
    int kept_place = kUnbounded;
    Real<T> kept_size = -1;
#pragma unroll 1
    for (int block = warp_index(); block < blocks; block += block_threads() / kWarp) {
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
    Offers& others = shared().others;
    if (lane < kWords)
      memcpy(reinterpret_cast<char*>(others.rows[warp_index()].at) + 8 * lane, &kept, 8);
    if (lane == 0) others.places[warp_index()] = kept_place;
  }

  FL_DEVICE void eliminate(const T* pivot_row) {
    const T factor = multiplier(row_[0], pivot_row[0]);
#pragma unroll
    for (int k = 0; k < W; k += kPack) {
      const Pack<T> u = load_pack(pivot_row + k);
#pragma unroll
      for (int p = k == 0; p < kPack; ++p)
        row_[k + p - 1] = subtract_product(row_[k + p], factor, u.at[p]);
    }
    row_[W - 1] = factor;
  }

  FL_DEVICE void rotate() {
    const T first = row_[0];
#pragma unroll
    for (int k = 1; k < W; ++k) row_[k - 1] = row_[k];
    row_[W - 1] = first;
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
FL_KERNEL(kSwapThreads, 1)
swap_rows_kernel(LuPanel problem, const Moves* all, int strips) {
  constexpr int W = kWidth<T>;
  const int64_t index = blockIdx.x / strips;
  const int other = blockIdx.x % strips * block_threads() + thread_index();
  const int j = other < problem.first ? other : other + W;
  if (j >= problem.columns) return;
  const int steps = lesser(W, lesser(problem.rows, problem.columns) - problem.first);
  const Matrix<T> column = Matrix<T>(problem.a, index).from(problem.first, j);
  const Moves& moves = all[index];
  T risen[W], sunk[W];
  int targets[W];
#pragma unroll
  for (int k = 0; k < W; ++k) {
    targets[k] = k < steps ? moves.targets[k] : 0;
    risen[k] = column.load(k < steps ? moves.sources[k] : 0, 0, k < steps);
    sunk[k] = column.load(k, 0, targets[k] >= steps);
  }
#pragma unroll
  for (int k = 0; k < W; ++k) {
    column.store(k, 0, risen[k], k < steps);
    column.store(targets[k], 0, sunk[k], targets[k] >= steps);
  }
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
    launch(swap_rows_kernel<T>, {problem.batch * strips, threads}, stream, problem, moves, strips);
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
