// The factor of L Lᴴ ± V Vᴴ, by rotations that move each vector's entries onto the diagonal.
// See LINPACK's chud and chdd.
//
// A lane has a row, and its entry of the vector. A group of G lanes goes from left to right through
// its rows' G×G tiles: it applies the rotations that the groups above publish, and finds its own in
// the tile on the diagonal. So L is read and written once, however many vectors there are.
#include "cholesky/cholesky.h"
#include "cholesky/givens.cuh"
#include "core/dataflow.cuh"
#include "core/matrix.cuh"

namespace fl {
namespace {

constexpr int kThreads = 64;

template <class T, bool kDown>
FL_DEVICE Givens<T, kDown> of_lane(const Givens<T, kDown>& givens, int lane, int width) {
  return {shuffle(givens.a, lane, width), shuffle(givens.b, lane, width),
          kDown ? shuffle(givens.c, lane, width) : givens.c};
}

// What the groups of a matrix with several of them pass on.
template <class T, bool kDown>
struct Relay {
  Givens<T, kDown>* rotations;  // For each matrix, vector and column.
  T* entries;                   // Of the vectors after the first, between tiles.
  int* counters;                // The tickets, and each matrix's finished groups.
};

template <class T, int G, bool kDown>
class RowUpdater {
  using Rotation = Givens<T, kDown>;

 public:
  FL_DEVICE RowUpdater(const UpdateProblem& problem, const Relay<T, kDown>& relay, int64_t index,
                       int band)
      : problem_(problem),
        relay_(relay),
        index_(lesser(index, problem.batch - 1)),
        band_(band),
        row_(band * G + lane()),
        active_(row_ < problem.n && index < problem.batch),
        out_(Matrix<T>(problem.factor, index_).from(row_, 0)),
        first_(Matrix<T>(problem.v, index_).load(row_, 0, active_ && problem.vectors)) {}

  FL_DEVICE void run() {
    int* finished = relay_.counters + kTicketCounters + index_;
    // The groups form a chain. Where registers allow it, no access to L is part of that.
    constexpr bool kBoth = G == kWarp && sizeof(T) <= 8;
    T last[G], corner[G];
    if (kBoth) load(band_, corner);
    if constexpr (G == kWarp) {
      Progress progress(finished);
#pragma unroll 1
      for (int tile = 0; tile < band_; ++tile) {
        load(tile, last);
        progress.await(tile + 1, tile + 2 >= band_);
        for_each_vector(tile, [&](int p, T& v) { follow(tile, p, last, v); });
        if (!kBoth || tile + 1 < band_) store(tile, last);
      }
    }
    if (!kBoth) load(band_, corner);
    for_each_vector(band_, [&](int p, T& v) { lead(p, corner, v); });
    const int bad = group_min(bad_ && active_ ? row_ + 1 : kUnbounded, G);
    if (lane() == 0 && active_ &&
        (band_ == 0 || (bad < kUnbounded && problem_.info[index_] == 0))) {
      problem_.info[index_] = bad < kUnbounded ? bad : 0;
    }
    if (relay_.counters) {
      sync_warp();
      if (lane() == 0) add_release(finished, 1);
    }
    if (kBoth && band_ > 0) store(band_ - 1, last);
#pragma unroll
    for (int j = 0; j < G; ++j) {
      corner[j] = bad < kUnbounded ? not_a_number<T>() : j > lane() ? T(0) : corner[j];
    }
    store(band_, corner);
#pragma unroll 8
    for (int j = (band_ + 1) * G; j < problem_.n; ++j) out_.store(0, j, 0, active_);
  }

 private:
  const UpdateProblem& problem_;
  const Relay<T, kDown>& relay_;
  const int64_t index_;
  const int band_, row_;
  const bool active_;
  const Matrix<T> out_;
  T first_;
  bool bad_ = false;

  FL_DEVICE static int lane() { return threadIdx.x % G; }
  FL_DEVICE int64_t place(int p, int i) const {
    return (index_ * problem_.vectors + p) * problem_.n + i;
  }

  FL_DEVICE void load(int tile, T (&l)[G]) const {
    const Matrix<T> from = Matrix<T>(problem_.l, index_).from(row_, tile * G);
    const int count = active_ ? row_ + 1 - tile * G : 0;
#pragma unroll
    for (int j = 0; j < G; ++j) l[j] = from.load(0, j, j < count);
  }

  FL_DEVICE void store(int tile, const T (&l)[G]) const {
    const Matrix<T> to = out_.from(0, tile * G);
    const int count = active_ ? problem_.n - tile * G : 0;
#pragma unroll
    for (int j = 0; j < G; ++j) to.store(0, j, l[j], j < count);
  }

  template <class Visit>
  FL_DEVICE void for_each_vector(int tile, Visit visit) {
#pragma unroll 1
    for (int p = 0; p < problem_.vectors; ++p) {
      T* kept = relay_.entries + place(p, row_);
      T v = p == 0      ? first_
            : tile == 0 ? Matrix<T>(problem_.v, index_).load(row_, p, active_)
                        : load_global(kept, active_);
      visit(p, v);
      if (p == 0) first_ = v;
      store_global(kept, v, p > 0 && tile < band_ && active_);
    }
  }

  FL_DEVICE void follow(int tile, int p, T (&l)[G], T& v) {
    const Rotation mine = relay_.rotations[place(p, tile * G + lane())];
#pragma unroll
    for (int j = 0; j < G; ++j) of_lane(mine, j, G).apply(l[j], v);
  }

  // Every lane finds each rotation, which spares a second exchange.
  FL_DEVICE void lead(int p, T (&l)[G], T& v) {
    Rotation mine{};
#pragma unroll
    for (int j = 0; j < G; ++j) {
      if (j % 4 == 0 && band_ * G + j >= problem_.n) break;
      T pivot = shuffle(l[j], j, G);
      const Rotation givens = Rotation::annihilating(pivot, shuffle(v, j, G));
      givens.apply(l[j], v);
      if (lane() == j) mine = givens, l[j] = pivot, bad_ |= !is_finite(real(pivot));
    }
    if (relay_.counters && active_) relay_.rotations[place(p, row_)] = mine;
  }
};

// Tickets go band by band through the batch.
template <class T, int G, bool kDown>
FL_KERNEL(kThreads, 1)
cholesky_update_kernel(UpdateProblem problem, Relay<T, kDown> relay) {
  if (G < kWarp || !relay.counters) {
    return RowUpdater<T, G, kDown>(problem, relay, global_thread_index() / G, 0).run();
  }
  const int ticket = shuffle(lane_index() == 0 ? atomicAdd(relay.counters, 1) : 0, 0);
  const int batch = problem.batch;
  if (ticket / batch * G < problem.n)
    RowUpdater<T, G, kDown>(problem, relay, ticket % batch, ticket / batch).run();
}

template <class T, int G, bool kDown>
void update(const UpdateProblem& problem, Arena arena, Stream stream) {
  const int bands = ceil_div(problem.n, G);
  const int64_t places = bands > 1 ? problem.batch * problem.vectors * problem.n : 0;
  const Relay<T, kDown> relay{arena.take<Givens<T, kDown>>(places), arena.take<T>(places),
                              take_counters(bands > 1, problem.batch, arena, stream)};
  launch(cholesky_update_kernel<T, G, kDown>,
         {ceil_div(problem.batch * bands * G, kThreads), kThreads}, stream, problem, relay);
  if (bands == 1) return;
  fill_failed(problem.dtype, problem.batch, int64_t(problem.n) * problem.n, problem.factor.data,
              problem.info, stream);
}

}  // namespace

void cholesky_update(const UpdateProblem& given, Arena arena, Stream stream) {
  UpdateProblem problem = given;
  if (problem.vectors == 0) {
    void* zero = arena.take<char>(size_of(problem.dtype));
    clear_async(zero, size_of(problem.dtype), stream);
    problem.vectors = 1, problem.v = {zero, 0, 0, 0, false};
  }
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<4, 8, kWarp>(lesser(problem.n, kWarp), [&](auto size) {
      using T = decltype(scalar);
      constexpr int G = decltype(size)::value;
      (problem.downdate ? update<T, G, true> : update<T, G, false>)(problem, arena, stream);
    });
  });
}

}  // namespace fl
