// The first stage: the QR of each panel below the band, applied from both sides as products.
// See LAPACK's sytrd_sy2sb.
#include "band/band.h"
#include "core/square.cuh"
#include "tridiagonal/reduction.cuh"

namespace fl {
namespace {

constexpr int B = kBandwidth, kThreads = 256;

// Writes both triangles, scaled and padded, behind the reflectors that are the identity.
template <class R>
FL_KERNEL(Square::kThreads, 1)
spread_kernel(Matrices given, Matrices sorted, BandReduction band) {
  const Tridiagonal& t = band.t;
  const Square square(t.pitch, t.pitch + B);
  const Status& status = t.status[square.index];
  if (square.row + square.column == 0 && thread_index() < B) {
    store_global(t.skip + square.index, int(is_skipped<R>(status)), thread_index() == 0);
    static_cast<R*>(band.q.taus)[square.index * t.pitch + thread_index()] = 0;
  }
  if (is_skipped<R>(status)) return;
  const R down = Scaling(from_leading_bits<R>(status.largest)).down;
  const Matrix<R> a(t.graded[square.index] ? sorted : given, square.index),
      out(band.q.vectors, square.index);
  square.move<R>(
      a.row_major() != (square.row < square.column - B), false,
      [&](int i, int j) { return a.load_hermitian(i, j - B, j >= B && greater(i, j - B) < t.n); },
      [&](int i, int j, R x) { out.store(i, j, x * down); });
}

// Puts a panel's V on both sides of the room for W. A block for each column.
template <class R>
FL_KERNEL(kThreads, 1)
flank_kernel(Matrices v, Matrices flanked, int rows, const int* skip) {
  const int index = blockIdx.x / B, j = blockIdx.x % B;
  if (skip[index]) return;
  const Matrix<R> from(v, index), to(flanked, index);
#pragma unroll 4
  for (int i = thread_index() * Pack<R>::kSize; i < rows; i += kThreads * Pack<R>::kSize) {
    const Pack<R> x = load_pack(from.address(i, j));
    store_pack(to.address(i, j), x);
    store_pack(to.address(i, j + 2 * B), x);
  }
}

template <class R>
void reduce(const BandReduction& band, const QrPlan& plan, Arena arena, Stream stream) {
  Reflectors q = band.q;
  const int side = q.rows = q.count = band.t.pitch;
  const auto take = [&](int rows, int columns) {
    const int64_t entries = int64_t(rows) * columns;
    return Matrices{arena.take<R>(q.batch * entries), entries, 1, rows, false};
  };
  const Matrices gram = take(B, B).adjoint(), factor = take(B, B).adjoint(), middle = take(B, B);
  const Matrices u = take(side, B), flanked = take(side, 3 * B), w = flanked.from<R>(0, B);
  int* done = arena.take<int>(q.batch);
  Message* slots = take_panel_slots(q, plan, arena, stream);
  const auto multiply = [&](const GemmProblem& problem) {
    panel_product(q, problem, plan.panels, arena, stream);
  };
  for (int first = B; first < side; first += B) {
    const int rows = side - first;
    QrPanel panel{q, first, band.triangles.from<R>(-B, -B), gram.from<R>(-first, 0)};
    qr_gram_panel(panel, plan, done, arena, stream);
    panel.q.skip = done;
    qr_panel(panel, plan, slots, stream);
    form_panel_factors(q, panel.grams, factor.from<R>(-first, 0), {first, B}, plan.panels, stream);

    // With U = V T and W = A U - V (Uᵀ A U) / 2, the rest becomes A - [V W] [W V]ᵀ.
    const Matrices v = q.vectors.from<R>(first, first);
    const Matrices a = v.from<R>(0, B);
    launch(flank_kernel<R>, {q.batch * B, kThreads}, stream, v, flanked, rows, q.skip);
    GemmProblem weighting{q.dtype, q.batch, rows, B, B, v, factor, u};
    weighting.b_part = Part::kUpper;
    multiply(weighting);
    multiply({q.dtype, q.batch, rows, B, rows, a.adjoint(), u, w});
    multiply({q.dtype, q.batch, B, B, rows, u.adjoint(), w, middle});
    multiply({q.dtype, q.batch, rows, B, B, v, middle, w, -0.5, w});
    GemmProblem update{q.dtype, q.batch, rows, rows, 2 * B, flanked, w.adjoint(), a, -1, a};
    update.result = Result::kHermitian;
    multiply(update);
  }
}

}  // namespace

void reduce_to_band(const Matrices& a, const BandReduction& band, void* spare, const int* done,
                    const QrPlan& plan, Arena arena, Stream stream) {
  const Tridiagonal& t = band.t;
  require(t.pitch % B == 0 && plan.panels.width == B, "invalid plan for two stages");
  with_real(t.dtype, [&](auto real) {
    using R = decltype(real);
    Arena lent = arena;
    survey(a, t, done, stream);
    const Matrices sorted =
        sort_graded(a, t, true, spare ? spare : lent.take<R>(t.batch * t.n * t.n), stream);
    launch(spread_kernel<R>, over_squares<R>(t.batch, t.pitch, t.pitch + B), stream, a, sorted,
           band);
    reduce<R>(band, plan, arena, stream);
  });
}

}  // namespace fl
