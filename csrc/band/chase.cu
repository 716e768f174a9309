// The second stage: each sweep eliminates a column of the band, and chases its bulge to the end.
// See LAPACK's sytrd_sb2st, and Lang, "A parallel algorithm for reducing symmetric banded matrices
// to tridiagonal form", 1993.
//
// A block keeps one position for all sweeps: the square D on the diagonal, and the square E to its
// left. In a sweep E meets the last position's reflector v from the right. Its first column then
// gives the reflector u, which meets E from the left and D from both sides. Then both squares move
// down the diagonal by one, and the next position supplies their new last row.
//
// A thread holds a line in its registers: a row of E, a column of E, or a row of D. So no product
// crosses threads. An update also shifts the line, and the thread whose line has left takes the
// new.
#include "band/band.h"
#include "core/dataflow.cuh"
#include "core/householder.cuh"
#include "core/matrix.cuh"
#include "core/messages.cuh"

namespace fl {
namespace {

constexpr int B = kBandwidth, kLast = B - 1, kThreads = 3 * B;

template <class R>
class Chaser {
  static constexpr int kPack = Pack<R>::kSize, kPacks = B / kPack;
  // The slots of a position: v, the corner entry of E, and the last row of D.
  static constexpr int kCorner = kPacks, kRow = kPacks + kLineSlots;
  enum Role { kRowOfE, kColumnOfE, kRowOfD };

 public:
  static constexpr int kSlots = kRow + kPacks;

  struct alignas(16) Storage {
    R v[2][B], row[2][B];  // As each warp of a role has received them.
    R y[B], x[B];          // tau E v, and the column that gives u.
    R u[B], z[B], p[B];    // Also tau Eᵀ u and D u.
    R leaving[B];          // The first row of both squares, which the last position gets.
    R column[B];           // The first column of D, which becomes the last of E.
    R corner;
  };

  FL_DEVICE Chaser(const BandReduction& band, Message* slots, int ticket)
      : band_(band),
        slots_(slots),
        ticket_(ticket),
        index_(ticket / band.positions()),
        position_(ticket % band.positions()),
        role_(uniform(thread_index() / B)),
        half_(uniform(warp_index() % 2)) {}

  FL_DEVICE void run() {
    load();
    // A slot must have been written in every step, and the first sweep has all its entries.
    if (role_ == kRowOfE) send_corner(-1, 0);
    if (role_ == kRowOfD) send_row(-1, {});
#pragma unroll 1
    for (int s = 0; s < band_.sweeps(position_); ++s) sweep(s);
  }

 private:
  const BandReduction& band_;
  Message* const slots_;
  const int ticket_, index_, position_, role_, half_;
  R line_[B];

  FL_DEVICE static Storage& shared() { return *shared_memory<Storage>(); }
  FL_DEVICE Exchange<R> exchange(int offset, int s) const {
    return {slots_, ticket_ + offset, kSlots, s};
  }

  FL_DEVICE void load() {
    const Matrix<R> dense(band_.dense<R>(), index_), triangles(band_.triangles, index_);
    const int top = band_.top(0, position_), mine = top + thread_index() % B;
#pragma unroll
    for (int e = 0; e < B; ++e) {
      const int a = mine - B * (role_ == kColumnOfE), b = top + e - B * (role_ == kRowOfE);
      const int i = greater(a, b), j = lesser(a, b);
      line_[e] = load_global(i / B == j / B ? dense.address(i, j) : triangles.address(i - B, j),
                             j >= 0 && i - j <= B && i < band_.t.n);
    }
    if (position_ == 0 && thread_index() == 0) band_.t.diagonal<R>(index_)[0] = dense.load(0, 0);
  }

  FL_DEVICE void send_corner(int s, R beta) const {
    Pack<R> payload = {};
    payload.at[kPack - 1] = beta;
    if (position_ > 0 && thread_index() == B / 2) exchange(-1, s + 1).send(kCorner, payload);
  }

  FL_DEVICE void send_row(int s, Pack<R> payload) const {
    if (position_ > 0 && half_ == 0 && lane_index() < kPacks)
      exchange(-1, s + 1).send(kRow + lane_index(), payload);
  }

  FL_DEVICE bool has_next(int s) const { return s < band_.sweeps(position_ + 1); }

  // The product of the line with a vector that begins with 1, without that term.
  FL_DEVICE R product_of_rest(const R* vector) const {
    R sums[4] = {};
#pragma unroll
    for (int e = 0; e < B; e += kPack) {
      const Pack<R> x = load_pack(vector + e);
#pragma unroll
      for (int p = e == 0; p < kPack; ++p)
        sums[(e + p) % 4] = add_product(sums[(e + p) % 4], line_[e + p], x.at[p]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // The whole line for the thread that is last, and else its last entry.
  FL_DEVICE void extend(int me, const R* last_line, R entry) {
    line_[kLast] = entry;
    if (me != kLast) return;
#pragma unroll
    for (int e = 0; e < B; e += kPack) {
      const Pack<R> x = last_line ? load_pack(last_line + e) : Pack<R>{};
#pragma unroll
      for (int p = 0; p < kPack && e + p < kLast; ++p) line_[e + p] = x.at[p];
    }
  }

  FL_DEVICE void meet_v(int s, int me) {
    const bool has_v = position_ > 0, has_corner = s > 0 && has_next(s - 1);
    const int pack = lane_index() % kPacks;
    Pack<R> messages[2] = {};
    if (has_v || has_corner) {
      exchange(0, s).receive(messages,
                             [&](int i) { return (i ? has_corner : !has_v) ? kCorner : pack; });
    }
    R* v = shared().v[half_];
    if (lane_index() < kPacks) store_pack(v + pack * kPack, has_v ? messages[0] : Pack<R>{});
    const R corner = has_corner ? messages[1].at[kPack - 1] : 0;
    if (s > 0) extend(me, nullptr, me == kLast ? corner : shared().column[me]);
    sync_warp();
    const R y = shared().y[me] = v[0] * (line_[0] + product_of_rest(v));
    shared().x[me] = has_v ? line_[0] - y : line_[kLast];
    if (thread_index() == 0) shared().corner = corner;
  }

  FL_DEVICE void receive_row(int s, int me) {
    Pack<R> message[1] = {};
    if (has_next(s - 1))
      exchange(0, s).receive(message, [](int) { return kRow + lane_index() % kPacks; });
    R* row = shared().row[half_];
    if (lane_index() < kPacks) store_pack(row + lane_index() * kPack, message[0]);
    sync_warp();
    extend(me, row, row[me]);
  }

  FL_DEVICE void pass_on(int s, const Reflector<R>& h) const {
    send_corner(s, h.beta);
    if (thread_index() >= kPacks) return;
    Pack<R> u = load_pack(shared().x + thread_index() * kPack);
#pragma unroll
    for (int p = 0; p < kPack; ++p) u.at[p] *= h.scale;
    if (thread_index() == 0) u.at[0] = h.tau;
    if (has_next(s)) exchange(1, s).send(thread_index(), u);
    if (band_.chased)
      store_pack(band_.reflectors<R>(index_, position_) + s * B + thread_index() * kPack, u);
    if (position_ == 0 && thread_index() == 0) band_.t.coupling<R>(index_)[s] = h.beta;
  }

  // The product of two vectors without their first entries, by a warp.
  FL_DEVICE static R lane_share(const R* a, const R* b) {
    const int i = lane_index();
    return (i ? a[i] * b[i] : 0) + a[i + kWarp] * b[i + kWarp];
  }

  // Subtracts a left + b right from the line, and drops its first entry.
  FL_DEVICE void update(R a, const R* left, R b, const R* right) {
#pragma unroll
    for (int e = 0; e < B; e += kPack) {
      const Pack<R> l = load_pack(left + e), r = load_pack(right + e);
#pragma unroll
      for (int p = e == 0; p < kPack; ++p) {
        line_[e + p - 1] = subtract_product(subtract_product(line_[e + p], a, l.at[p]), b, r.at[p]);
      }
    }
  }

  FL_DEVICE void sweep(int s) {
    Storage& all = shared();
    const int me = (thread_index() - s) & kLast;
    if (role_ == kRowOfE) meet_v(s, me);
    if (role_ == kColumnOfE && s > 0) extend(me, all.column, 0);
    if (role_ == kRowOfD && s > 0) receive_row(s, me);
    sync_block();

    R sums[2] = {lane_share(all.x, all.x), lane_share(all.x, all.y)};
    group_sums(sums, kWarp);
    const Reflector<R> h(all.x[0], sums[0]);
    const R u = me ? all.x[me] * h.scale : 1;
    R a, b;  // The line's two factors in the update.
    if (role_ == kRowOfE) {
      pass_on(s, h);
      a = all.y[me];
      b = all.u[me] = u;
    } else {
      if (role_ == kColumnOfE && s > 0 && me == kLast) line_[kLast] = all.corner;
      b = line_[0] + h.scale * product_of_rest(all.x);
      if (role_ == kColumnOfE) {
        a = me ? all.v[0][me] : 1;
        b = all.z[me] = h.tau * (b - a * (all.y[0] + h.scale * sums[1]));
        if (me) all.leaving[me - 1] = line_[0] - a * all.y[0] - b;
      } else {
        a = h.tau * u;
        all.p[me] = b;
        if (!me) all.leaving[kLast] = line_[0];
      }
    }
    sync_block();

    if (role_ == kRowOfD) {
      const R upu = all.p[0] + group_sum(lane_share(all.u, all.p));
      Pack<R> row = load_pack(all.leaving + lane_index() % kPacks * kPack);
      const bool has_diagonal = lane_index() == kPacks - 1;
      if (has_diagonal) row.at[kPack - 1] -= 2 * update_entry(h.tau, R(1), all.p[0], upu);
      send_row(s, row);
      if (position_ == 0 && half_ == 0 && has_diagonal)
        band_.t.diagonal<R>(index_)[s + 1] = row.at[kPack - 1];
      b = h.tau * (b - a * upu);
      all.column[(me - 1) & kLast] = me ? line_[0] - a * all.p[0] - b : 0;
    }
    update(a,
           role_ == kRowOfE      ? all.v[0]
           : role_ == kColumnOfE ? all.y
                                 : all.p,
           b, role_ == kRowOfE ? all.z : all.u);
    sync_block();
  }
};

// The last positions have the fewest sweeps, so blocks draw them from a counter.
template <class R>
FL_KERNEL(kThreads, kIsSingle<R> ? 3 : 2)
chase_kernel(BandReduction band, Message* slots, int* tickets) {
  for (int ticket; (ticket = draw_ticket(tickets)) < band.t.batch * band.positions();) {
    if (!band.t.skip[ticket / band.positions()]) Chaser<R>(band, slots, ticket).run();
  }
}

}  // namespace

void chase_bulges(const BandReduction& band, int blocks, Arena arena, Stream stream) {
  require(blocks >= band.positions(), "too few blocks to chase bulges");
  with_real(band.t.dtype, [&](auto real) {
    using R = decltype(real);
    const int64_t count = band.t.batch * band.positions();
    Message* slots = take_slots(count, Chaser<R>::kSlots, arena, stream);
    launch(chase_kernel<R>,
           {lesser<int64_t>(blocks, count), kThreads, sizeof(typename Chaser<R>::Storage), true},
           stream, band, slots, take_counters(true, 0, arena, stream));
  });
}

}  // namespace fl
