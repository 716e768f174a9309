// Multiplies float64 eigenvectors by the second stage's reflectors, one by one and in registers.
// See Haidar et al., "A novel hybrid CPU-GPU generalized eigensolver", 2014, for the order.
//
// A warp applies one position's reflectors to a strip of columns, from the last sweep to the first.
// Each begins one row above the one before, so the warp's rows slide up the strip: one enters and
// one leaves in each step. The next position follows it. Two lanes share 16 bytes of each row.
#include "band/band.h"
#include "core/dataflow.cuh"
#include "core/matrix.cuh"
#include "entrywise/entrywise.h"

namespace fl {
namespace {

// Steps whose operands are fetched together, and the number of those chunks between two signals.
constexpr int kChunk = 16, kSignalled = 4;
constexpr int B = kBandwidth, kHalf = B / 2, kStripPacks = kWarp / 2;

class Window {
  static constexpr int kPack = Pack<double>::kSize;

 public:
  static constexpr int kColumns = kStripPacks * kPack;

  struct Chunk {
    Pack<double> rows[kChunk][kStripPacks];
    double reflectors[kChunk][B];
  };

  FL_DEVICE Window(const BandReduction& band, const Matrix<double>& strip, int64_t index,
                   int position)
      : strip_(strip.from(band.top(0, position), lane_index() % kStripPacks * kPack)),
        reflectors_(band.reflectors<double>(index, position)),
        sweeps_(band.sweeps(position)) {}

  // A counter has the number of chunks that are done, of so many for the first position.
  FL_DEVICE void run(const int* before, int* counter, int chunks) {
    const int first = (sweeps_ - 1) / kChunk;
    Progress progress(before);
    int told = 0;
#pragma unroll 1
    for (int c = first + 1; c >= 0; --c) {
      if (c > 0) {
        if (before) progress.await(chunks - c + 1);
        sync_warp();
        fetch(c - 1);
      }
      commit_copies();
      if (c > first) continue;
      await_copies<1>();
      sync_warp();
      const Chunk& chunk = shared_memory<Chunk>()[c % 2];
#pragma unroll 1
      for (int i = kChunk - 1; i >= 0; --i) step(chunk, i, c * kChunk + i);
      if (c % kSignalled) continue;
      if (c == 0) flush();
      sync_warp();
      if (lane_index() == 0) add_release(counter, chunks - c - told);
      told = chunks - c;
    }
  }

 private:
  const Matrix<double> strip_;
  const double* const reflectors_;
  const int sweeps_;
  Pack<double> rows_[kHalf] = {};

  FL_DEVICE static int half() { return lane_index() / kStripPacks; }

  FL_DEVICE void fetch(int c) const {
    Chunk& chunk = shared_memory<Chunk>()[c % 2];
    const int count = sweeps_ - c * kChunk;
#pragma unroll
    for (int i = half(); i < kChunk; i += 2) {
      copy_async_padded(&chunk.rows[i][lane_index() % kStripPacks],
                        strip_.address(c * kChunk + (i < count ? i : 0), 0), i < count ? 16 : 0);
    }
#pragma unroll
    for (int first = 0; first < kChunk * B; first += kWarp * kPack) {
      const int e = first + lane_index() * kPack;
      const bool valid = e / B < count;
      copy_async_padded(chunk.reflectors[0] + e, reflectors_ + c * kChunk * B + (valid ? e : 0),
                        valid ? 16 : 0);
    }
  }

  FL_DEVICE void step(const Chunk& chunk, int i, int s) {
    double v[kHalf];
#pragma unroll
    for (int e = 0; e < kHalf; e += kPack) {
      const Pack<double> x = load_pack(chunk.reflectors[i] + half() * kHalf + e);
#pragma unroll
      for (int p = 0; p < kPack; ++p) v[e + p] = x.at[p];
    }
    if (half() == 0) rows_[0] = chunk.rows[i][lane_index()], v[0] = 1;
    double factors[kPack];
#pragma unroll
    for (int p = 0; p < kPack; ++p) {
      double sums[2] = {};
#pragma unroll
      for (int e = kHalf - 1; e >= 0; --e)
        sums[e % 2] = add_product(sums[e % 2], v[e], rows_[e].at[p]);
      const double sum = sums[0] + sums[1];
      factors[p] = chunk.reflectors[i][0] * (sum + shuffle_xor(sum, kStripPacks));
    }
    Pack<double> leaving;
#pragma unroll
    for (int e = kHalf - 1; e >= 0; --e) {
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        (e + 1 < kHalf ? rows_[e + 1] : leaving).at[p] =
            subtract_product(rows_[e].at[p], factors[p], v[e]);
      }
    }
    store_global(reinterpret_cast<Pack<double>*>(strip_.address(s + B - 1, 0)), leaving,
                 half() && s + B - 1 < sweeps_);
#pragma unroll
    for (int p = 0; p < kPack; ++p) rows_[0].at[p] = shuffle_xor(leaving.at[p], kStripPacks);
  }

  FL_DEVICE void flush() const {
#pragma unroll
    for (int e = 0; e < kHalf; ++e) {
      const int row = half() * kHalf + e - 1;
      store_global(reinterpret_cast<Pack<double>*>(strip_.address(row, 0)), rows_[e],
                   row >= 0 && row < sweeps_);
    }
  }
};

FL_KERNEL(kWarp, 8)
reflect_chased_kernel(BandReduction band, Matrices z, int strips, int* counters) {
  const int ticket = draw_ticket(counters), each = band.t.batch * strips;
  const int position = ticket / each, index = ticket % each / strips;
  if (band.t.skip[index]) return;
  int* counter = counters + kTicketCounters + ticket;
  Window(band, Matrix<double>(z, index).from(0, ticket % strips * Window::kColumns), index,
         position)
      .run(position ? counter - each : nullptr, counter, ceil_div(band.sweeps(0), kChunk));
}

}  // namespace

// It works on a row-major copy.
void reflect_chased(const BandReduction& band, const Matrices& z, int columns, Arena arena,
                    Stream stream) {
  const Tridiagonal& t = band.t;
  if (t.dtype == Dtype::kFloat32) return reflect_chased_split_fp16(band, z, columns, arena, stream);
  const int strips = ceil_div(columns, Window::kColumns), pitch = strips * Window::kColumns;
  const int64_t entries = int64_t(t.n) * pitch, tasks = t.batch * strips * band.positions();
  const Matrices copy{arena.take<double>(t.batch * entries), entries, pitch, 1, false};
  copy_tiles({t.dtype, t.batch, t.n, columns, z, copy, pitch, t.skip}, stream);
  launch(reflect_chased_kernel, {tasks, kWarp, 2 * sizeof(Window::Chunk)}, stream, band, copy,
         strips, take_counters(true, tasks, arena, stream));
  copy_tiles({t.dtype, t.batch, t.n, columns, copy, z, columns, t.skip}, stream);
}

}  // namespace fl
