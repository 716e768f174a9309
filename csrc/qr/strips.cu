// QR of short columns: a block keeps a strip of them in registers (strip.cuh) from start to end.
// See LAPACK's geqr2, left-looking.
//
// It applies the reflectors of the earlier strips as those appear, then finds its own and publishes
// them a chunk at a time. Tickets go strip by strip through the batch, so a full batch never waits,
// and the strips of a single matrix form a pipeline.
//
// Panels with GEMMs between them are no faster at 640×512.
#include "core/dataflow.cuh"
#include "core/householder.cuh"
#include "qr/qr.h"
#include "reflectors/strip.cuh"

namespace fl {
namespace {

template <class T>
class StripFactorizer {
  using R = Real<T>;
  using Share = typename Strip<T>::Share;
  static constexpr int kColumns = Strip<T>::kColumns, kEach = Strip<T>::kEach;
  static constexpr int kPack = Strip<T>::kPack, kChunk = ReflectorStream<T>::kChunk;

  // What is known of one of the strip's columns.
  struct alignas(16) Header {
    T tau;
    R beta, up;
  };

 public:
  static size_t shared_bytes(int lanes, int width) {
    return ReflectorStream<T>::shared_bytes(lanes) + width * sizeof(Header);
  }

  FL_DEVICE StripFactorizer(const StripQr& problem, int lanes, int index, int first, int* chunks)
      : problem_(problem),
        strip_(lanes, problem.q.rows),
        index_(index),
        first_(first),
        chunks_(chunks) {}

  FL_DEVICE void run() {
    const Reflectors& q = problem_.q;
    load();
    Progress published(chunks_);
    const bool idle = first_ + strip_.warp * warp_width() >= problem_.columns;
    ReflectorStream<T>(strip_, q, index_)
        .template apply<true>(lesser(first_, q.count), idle ? 0 : q.count,
                              [&](int end) { published.await(ceil_div(end, kChunk), true); });
    const int own = lesser(Strip<T>::width(strip_.lanes, block_threads()), q.count - first_);
#pragma unroll 1
    for (int j = 0; j < own; ++j) {
      step(j);
      if (chunks_ && (j % kChunk == kChunk - 1 || j == own - 1))
        signal(chunks_, publisher(j) * kWarp);
    }
    store(own);
  }

 private:
  const StripQr& problem_;
  Strip<T> strip_;
  const int index_, first_;
  int* const chunks_;

  FL_DEVICE int warp_width() const { return Strip<T>::width(strip_.lanes, kWarp); }
  FL_DEVICE int owner_of(int j) const { return j * strip_.lanes / (kWarp * kColumns); }
  FL_DEVICE int publisher(int j) const {
    return (owner_of(j) ? owner_of(j) : block_threads() / kWarp) - 1;
  }
  FL_DEVICE Header& header(int j) const {
    char* after = shared_memory<char>() + ReflectorStream<T>::shared_bytes(strip_.lanes);
    return reinterpret_cast<Header*>(after)[j];
  }

  FL_DEVICE void load() {
    strip_.load(Matrix<T>(problem_.a, index_).from(0, first_), strip_.rows,
                problem_.columns - first_);
    R largest[kColumns] = {};
    strip_.for_each([&](int, int c, T x) { largest[c] = fmax(largest[c], magnitude(x)); });
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      largest[c] = group_max(largest[c], strip_.lanes);
      if (strip_.lane() == 0) header(strip_.column(c)).up = Scaling(largest[c]).up;
    }
    strip_.for_each([&](int, int c, T& x) { x = x * Scaling(largest[c]).down; });
  }

  // The reflector also meets its own column and the earlier ones of its warp. That changes only
  // entries below their diagonal, which are not read again.
  FL_DEVICE void step(int j) {
    const int k = first_ + j, owner = owner_of(j);
    Share* staged = shared_memory<Share>() + j % 2 * strip_.lanes;
    if (strip_.warp == owner) {
      strip_.with_constant(strip_.first_pack(k),
                           [&](auto pack) { form_reflector<decltype(pack)::value>(j, staged); });
    }
    sync_block();
    if (strip_.warp >= owner) {
      strip_.with_constant(strip_.first_pack(k), [&](auto pack) {
        strip_.template reflect<decltype(pack)::value, 1>({staged}, {conj(header(j).tau)});
      });
    }
    if (strip_.warp == publisher(j)) publish(j, staged);
  }

  // By one warp, which is not the next to form a reflector if there are several.
  FL_DEVICE void publish(int j, Share* staged) {
    const Reflectors& q = problem_.q;
    const int k = first_ + j;
    Pack<T>* vector = reinterpret_cast<Pack<T>*>(Matrix<T>(q.vectors, index_).address(0, k));
#pragma unroll 4
    for (int number = strip_.number_of(k) + lane_index(); number < strip_.packs();
         number += kWarp) {
      vector[unsigned(strip_.first_row(number)) / kPack] = strip_.staged(staged, number);
    }
    if (lane_index() == 0) static_cast<T*>(q.taus)[index_ * q.tau_stride + k] = header(j).tau;
  }

  // The other groups of the warp go through the motions.
  template <int kFirst>
  FL_DEVICE void form_reflector(int j, Share* staged) {
    const int k = first_ + j;
    T x[kEach], sums[2] = {};
    R rest[kPack] = {};
#pragma unroll
    for (int e = kFirst * kPack; e < kEach; ++e) {
      const T even = j & 2 ? strip_.at[2][e] : strip_.at[0][e];
      const T odd = j & 2 ? strip_.at[3][e] : strip_.at[1][e];
      x[e] = j & 1 ? odd : even;
      if (e < (kFirst + 1) * kPack && strip_.row(e) == k) sums[0] = x[e];
      if (e < (kFirst + 1) * kPack && strip_.row(e) <= k) x[e] = 0;
      rest[e % kPack] += squared(x[e]);
    }
#pragma unroll
    for (int i = 0; i < kPack; ++i) sums[1] = sums[1] + T(rest[i]);
    group_sums(sums, strip_.lanes);
    const Reflector<T> h(sums[0], real(sums[1]));
    if (strip_.column(0) != j - j % kColumns) return;
    header(j).tau = h.tau;
    header(j).beta = h.beta;
#pragma unroll
    for (int p = kFirst; p < Strip<T>::kPacks; ++p) {
      Pack<T> v;
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        v.at[i] = p == kFirst && strip_.row(p * kPack + i) == k ? T(1) : x[p * kPack + i] * h.scale;
      }
      staged[strip_.lane()].packs[p] = v;
    }
  }

  FL_DEVICE void store(int own) {
    const Matrix<T> r = Matrix<T>(problem_.r, index_).from(0, first_);
    R up[kColumns], beta[kColumns];
#pragma unroll
    for (int c = 0; c < kColumns; ++c)
      up[c] = header(strip_.column(c)).up, beta[c] = header(strip_.column(c)).beta;
    strip_.for_each([&](int i, int c, T& x) {
      const int k = first_ + strip_.column(c);
      x = i > k ? T(0) : (i == k ? T(beta[c]) : x) * up[c];
    });
    strip_.store(r, problem_.r_rows, problem_.columns - first_);
    if (!problem_.packed) return;
    sync_block();
    const Matrix<T> v = Matrix<T>(problem_.q.vectors, index_).from(0, first_);
    for (int j = warp_index(); j < own; j += block_threads() / kWarp) {
      for (int i = first_ + j + 1 + lane_index(); i < strip_.rows; i += kWarp)
        r.store(i, j, v.load(i, j));
    }
  }
};

template <class T>
FL_KERNEL(kMostStripThreads, 1)
qr_strip_kernel(StripQr problem, int lanes, int* counters) {
  const int ticket = counters ? draw_ticket(counters) : blockIdx.x, batch = problem.q.batch;
  const int index = ticket % batch,
            first = ticket / batch * Strip<T>::width(lanes, block_threads());
  if (problem.q.skip && problem.q.skip[index]) return;
  int* chunks = counters ? counters + kTicketCounters + index : nullptr;
  StripFactorizer<T>(problem, lanes, index, first, chunks).run();
}

}  // namespace

void qr_strips(const StripQr& problem, Reflecting plan, Arena arena, Stream stream) {
  const Reflectors& q = problem.q;
  with_scalar(q.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int width = Strip<T>::width(plan.lanes, plan.threads),
              strips = ceil_div(problem.columns, width);
    require(q.rows * int(sizeof(T)) <= plan.lanes * kStripLaneBytes &&
                plan.threads <= kMostStripThreads &&
                (strips == 1 || width % ReflectorStream<T>::kChunk == 0),
            "invalid plan for strips");
    launch(qr_strip_kernel<T>,
           {q.batch * strips, plan.threads, StripFactorizer<T>::shared_bytes(plan.lanes, width)},
           stream, problem, plan.lanes, take_counters(strips > 1, q.batch, arena, stream));
  });
}

}  // namespace fl
