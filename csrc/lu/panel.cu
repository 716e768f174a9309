// LU of a panel of up to 32 columns, its row swaps, and the rows of U beside it. See LAPACK's getf2
// and laswp, and BLAS's trsm.
//
// Blocks that share a panel offer their best rows to each other, in one exchange a step: within
// their cluster, or else through L2.
#include "core/inbox.cuh"
#include "lu/elimination.cuh"
#include "lu/panel_results.cuh"

namespace fl {
namespace {

template <class T>
constexpr int kWidth = lesser<int>(kPanelColumns, kPanelRowBytes / sizeof(T));
// With R rows each. Four are 1 to 20% slower than two.
template <class T, int R>
constexpr int kMostThreads = R * kWidth<T> * sizeof(T) <= 256 ? 512 : 256;
constexpr int kPolls = 2;  // In flight for each warp.
constexpr int kSwapThreads = 128;

using Word [[gnu::may_alias]] = uint64_t;

// Of the panel's rows: the one that came to each leading place, and where each leading one went.
struct Moves {
  int sources[kPanelColumns], targets[kPanelColumns];
};

template <class T, int R, Link kLink>
class Panel {
  static constexpr int W = kWidth<T>, kWords = W * sizeof(T) / sizeof(uint64_t);
  static constexpr int kPack = Pack<T>::kSize, kPacks = W / kPack;
  static constexpr int kWarps = kMostThreads<T, R> / kWarp;
  static_assert(kWords <= kWarp, "a lane sends a word of a row");

  struct Letter {
    typename Offers<T, W, kWarps>::Row row;
    alignas(16) int place;
  };
  struct alignas(16) Storage {
    Offers<T, W, kWarps> own[2], others;
    Letter letters[2][kLink == Link::kCluster ? kLargestCluster : 1];
    Inbox inbox;
  };
  // Global memory is reached by whole rows, which a warp turns round in one of these.
  using Staging = Pack<T>[kWarp][kPacks + 1];

 public:
  static size_t shared_bytes(int threads) {
    return sizeof(Storage) + threads / kWarp * sizeof(Staging);
  }

  FL_DEVICE Panel(const LuPanel& problem, const PanelGroups& plan, int64_t index)
      : problem_(problem),
        plan_(plan),
        index_(index),
        height_(problem.rows - problem.first),
        member_(kLink == Link::kNone ? 0 : blockIdx.x % plan.group_size),
        top_((member_ * warps() + warp_index()) * R * kWarp),
        slots_(static_cast<Message*>(plan.slots) + 2 * index * plan.group_size * kWarp +
               lane_index()) {}

  FL_DEVICE void run(Moves& moves) {
    const int steps = lesser(W, lesser(height_, problem_.columns - problem_.first));
    const int origin = top_ + lane_index();
    load();
    if constexpr (kLink == Link::kCluster) shared().inbox.open();
    int pivot_place = 0;
    T diagonal = 1;
    rows_.factor(height_, steps, true, shared().own, [&](auto& offers, int step) {
      Offer<T> pivot = offers.best(warps());
      if constexpr (kLink == Link::kCluster) pivot = exchange_in_cluster(pivot, step);
      if constexpr (kLink == Link::kL2) pivot = exchange(pivot, step);
      if (origin == step) pivot_place = pivot.place, diagonal = pivot.row[0];
      return pivot;
    });
    const int bad = __ffs(ballot(is_bad_pivot(diagonal, problem_.strict)));
    if (origin == 0) record_info(problem_, index_, bad);
    if (origin < steps) {
      moves.targets[origin] = rows_.places[0];
      record_pivot(problem_, index_, origin, pivot_place);
    }
#pragma unroll
    for (int r = 0; r < R; ++r) {
      if (rows_.places[r] < steps) moves.sources[rows_.places[r]] = origin + r * kWarp;
    }
    store();
  }

 private:
  const LuPanel& problem_;
  const PanelGroups& plan_;
  const int64_t index_;
  const int height_, member_;
  const int top_;         // The warp's first row.
  Message* const slots_;  // The lane's own.
  PanelRows<T, W, R> rows_;

  FL_DEVICE static Storage& shared() { return *shared_memory<Storage>(); }
  FL_DEVICE static Staging& staging() {
    return reinterpret_cast<Staging*>(&shared() + 1)[warp_index()];
  }
  FL_DEVICE static int warps() { return block_threads() / kWarp; }

  // In turn k, a lane moves its pack of this one of a warp's rows.
  FL_DEVICE static int moved_row(int k) { return (k * kWarp + lane_index()) / kPacks; }
  FL_DEVICE static Pack<T>& moved_pack(int k) {
    return staging()[moved_row(k)][lane_index() % kPacks];
  }
  FL_DEVICE T* moved_address(int row) const {
    const int first = problem_.first;
    return Matrix<T>(problem_.a, index_)
        .address(first + row, first + lane_index() % kPacks * kPack);
  }

  FL_DEVICE void load() {
#pragma unroll
    for (int r = 0; r < R; ++r) {
#pragma unroll
      for (int k = 0; k < kPacks; ++k) {
        rows_.packs[r][k] =
            load_pack(moved_address(lesser(top_ + r * kWarp + moved_row(k), height_ - 1)));
      }
    }
#pragma unroll
    for (int r = 0; r < R; ++r) {
      rows_.places[r] = top_ + r * kWarp + lane_index();
#pragma unroll
      for (int k = 0; k < kPacks; ++k) moved_pack(k) = rows_.packs[r][k];
      sync_warp();
#pragma unroll
      for (int k = 0; k < kPacks; ++k) rows_.packs[r][k] = staging()[lane_index()][k];
      sync_warp();
    }
  }

  FL_DEVICE void store() const {
#pragma unroll
    for (int r = 0; r < R; ++r) {
#pragma unroll
      for (int k = 0; k < kPacks; ++k) staging()[lane_index()][k] = rows_.packs[r][k];
      sync_warp();
#pragma unroll 4
      for (int k = 0; k < kPacks; ++k) {
        const int place = shuffle(rows_.places[r], moved_row(k));
        if (place < height_) store_pack(moved_address(place), moved_pack(k));
      }
      sync_warp();
    }
  }

  FL_DEVICE Real<T> size_of_offer(T entry, int place, int step) const {
    return place >= step && place < height_ ? pivot_size(entry) : -1;
  }

  // Warps take the receivers in turn, and a lane sends 16 bytes of the letter.
  FL_DEVICE Offer<T> exchange_in_cluster(Offer<T> own, int step) const {
    constexpr int kPieces = sizeof(Letter) / sizeof(Message);
    const int lane = lane_index(), blocks = plan_.group_size;
    Inbox& inbox = shared().inbox;
    Letter* const letters = shared().letters[step % 2];
    Pack<T> piece = load_pack(own.row + lesser(lane, kPieces - 2) * kPack);
    if (lane == kPieces - 1) memcpy(static_cast<void*>(&piece), &own.place, sizeof(int));
#pragma unroll 1
    for (int rank = warp_index(); rank < blocks; rank += warps()) {
      if (lane < kPieces)
        inbox.send(step, rank, reinterpret_cast<Message*>(letters + member_) + lane, piece);
    }
    if (thread_index() == 0) inbox.expect(step, blocks * kPieces);
    inbox.await(step);
    const int sender = lesser(lane, blocks - 1), place = letters[sender].place;
    const unsigned found = first_largest<kWarp>(
        size_of_offer(letters[sender].row.at[0], place, step), place * kWarp + sender);
    const auto& row = letters[found % kWarp].row;
    return {row.at, int(found / kWarp), row.divider};
  }

  // A message is a word of the row, its place, and the column whose pivot it might be. Steps use
  // two sets of slots in turn, and no block is more than a step ahead. Each warp keeps the best of
  // the rows that it has received.
  FL_DEVICE Offer<T> exchange(Offer<T> own, int step) const {
    const int lane = lane_index(), blocks = plan_.group_size, column = problem_.first + step;
    Message* const slots = slots_ + column % 2 * blocks * kWarp;
    const uint64_t mark = uint64_t(column + 1) << 32;
    if (warp_index() == 0) {
      const uint64_t word = reinterpret_cast<const Word*>(own.row)[lane % kWords];
      store_relaxed(slots + member_ * kWarp, {word, mark | unsigned(own.place)});
    }
    uint64_t kept = 0;
    T kept_entry = 0;
    int kept_place = 0;
    Real<T> kept_size = -1;
#pragma unroll 1
    for (int first = warp_index(); first < blocks; first += kPolls * warps()) {
      Message messages[kPolls];
      for (bool waiting = true; ballot(waiting); spin()) {
        waiting = false;
#pragma unroll
        for (int k = 0; k < kPolls; ++k)
          messages[k] = load_relaxed(slots + lesser(first + k * warps(), blocks - 1) * kWarp);
#pragma unroll
        for (int k = 0; k < kPolls; ++k) waiting |= (messages[k].high ^ mark) >> 32 != 0;
      }
#pragma unroll
      for (const Message& message : messages) {
        const uint64_t words[2] = {shuffle(message.low, 0),
                                   sizeof(T) > 8 ? shuffle(message.low, 1) : 0};
        T entry;
        memcpy(&entry, words, sizeof(T));
        const int place = int(message.high);
        const Real<T> size = size_of_offer(entry, place, step);
        if (size > kept_size || (size == kept_size && place < kept_place))
          kept = message.low, kept_entry = entry, kept_place = place, kept_size = size;
      }
    }
    auto& others = shared().others;
    if (lane < kWords) reinterpret_cast<Word*>(others.rows[warp_index()].at)[lane] = kept;
    if (lane == 0) {
      others.set_key(kept_size, kept_place);
      others.rows[warp_index()].divider = PivotDivider<T>::for_column(kept_entry);
    }
    sync_block();
    return others.best(warps());
  }
};

template <class T, int R, Link kLink>
FL_KERNEL((kMostThreads<T, R>), 1)
lu_panel_kernel(LuPanel problem, PanelGroups plan, Moves* moves) {
  const int groups = gridDim.x / plan.group_size;
  for (int64_t index = blockIdx.x / plan.group_size; index < problem.batch; index += groups) {
    if constexpr (kLink != Link::kCluster || kHasClusters)
      Panel<T, R, kLink>(problem, plan, index).run(moves[index]);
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

}  // namespace

void lu_panel(const LuPanel& problem, PanelGroups plan, Arena arena, Stream stream) {
  Moves* moves = arena.take<Moves>(problem.batch);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int held = plan.threads * plan.rows_each;
    require(problem.first % kWidth<T> == 0 &&
                int64_t(held) * plan.group_size >= problem.rows - problem.first,
            "invalid panel");
    with_size<1, 2>(plan.rows_each, [&](auto each) {
      constexpr int R = decltype(each)::value;
      require(plan.threads <= kMostThreads<T, R> && R == plan.rows_each, "invalid panel");
      with_link(plan.group_size, plan.clustered, [&](auto link) {
        constexpr Link kLink = decltype(link)::value;
        require(kLink != Link::kCluster || plan.groups == problem.batch, "invalid panel");
        launch(lu_panel_kernel<T, R, kLink>,
               {int64_t(plan.groups) * plan.group_size, plan.threads,
                Panel<T, R, kLink>::shared_bytes(plan.threads), kLink == Link::kL2,
                kLink == Link::kCluster ? plan.group_size : 1},
               stream, problem, plan, moves);
      });
    });
    const int others = greater(problem.first, problem.columns - kWidth<T>);
    if (others == 0) return;
    const int threads = lesser(kSwapThreads, round_up(others, kWarp)),
              strips = ceil_div(others, threads);
    launch(swap_and_solve_kernel<T>,
           {problem.batch * strips, threads, kWidth<T> * kWidth<T> * sizeof(T)}, stream, problem,
           moves, strips);
  });
}

}  // namespace fl
