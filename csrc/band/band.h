// The reduction of real matrices in two stages: by products to a band, and by bulge chasing from
// there. It reads a matrix once for each panel, where one stage reads it for each column. See
// LAPACK's sytrd_2stage, and Bischof, Lang and Sun, "A framework for symmetric band reduction",
// 2000.
#pragma once

#include "qr/qr.h"
#include "tridiagonal/tridiagonal.h"

namespace fl {

constexpr int kBandwidth = kGramWidth;

struct TwoStages {
  int blocks;     // That chase bulges, all at the same time. 0 asks for one stage instead.
  QrPlan panels;  // Of kBandwidth columns.
};

// Both stages work on matrices that zeros have padded to T's pitch, a multiple of kBandwidth.
struct BandReduction {
  Tridiagonal t;
  // The first stage's reflectors, of which the first kBandwidth are the identity. The matrix itself
  // lies in the columns from there on, and ends with the band's diagonal blocks.
  Reflectors q;
  Matrices triangles;  // Entry (kBandwidth + i, j) of the band, where it is below those blocks.
  // Optional. The second stage's reflectors, each with its tau in the place of its 1.
  void* chased;

  BandReduction() = default;
  BandReduction(const Tridiagonal& t, const Reflectors& q, bool keeps_chased, Arena& arena)
      : t(t), q(q) {
    const auto take = [&](int64_t each) {
      return arena.take<char>(t.batch * each * size_of(t.dtype));
    };
    const int64_t entries = int64_t(t.pitch) * (kBandwidth + 1);
    triangles = {take(entries), entries, 1, kBandwidth, false};
    chased = keeps_chased ? take(reflectors_before(positions()) * kBandwidth) : nullptr;
  }

  template <class R>
  FL_HOST_DEVICE Matrices dense() const {
    return q.vectors.from<R>(0, kBandwidth);
  }

  // Sweep s has a reflector at each position k, for kBandwidth rows from this one.
  FL_HOST_DEVICE static int top(int sweep, int position) {
    return sweep + 1 + position * kBandwidth;
  }
  FL_HOST_DEVICE int positions() const { return ceil_div(t.n - 1, kBandwidth); }
  FL_HOST_DEVICE int sweeps(int position) const { return t.n - top(0, position); }
  FL_HOST_DEVICE int64_t reflectors_before(int position) const {
    return int64_t(position) * (sweeps(0) + sweeps(position - 1)) / 2;
  }
  template <class R>
  FL_DEVICE R* reflectors(int64_t index, int position) const {
    const int64_t before = index * reflectors_before(positions()) + reflectors_before(position);
    return static_cast<R*>(chased) + before * kBandwidth;
  }
};

template <class Body>
void with_real(Dtype dtype, Body body) {
  require(dtype == Dtype::kFloat32 || dtype == Dtype::kFloat64, "two stages are for real types");
  dtype == Dtype::kFloat32 ? body(float()) : body(double());
}

// `spare` and `done` are as for tridiagonalize.
void reduce_to_band(const Matrices& a, const BandReduction& band, void* spare, const int* done,
                    const QrPlan& plan, Arena arena, Stream stream);
// Writes T.
void chase_bulges(const BandReduction& band, int blocks, Arena arena, Stream stream);
// Multiplies the `columns` of Z by the second stage's reflectors.
void reflect_chased(const BandReduction& band, const Matrices& z, int columns, Arena arena,
                    Stream stream);
// What that does in float32, for columns of length 1.
void reflect_chased_split_fp16(const BandReduction& band, const Matrices& z, int columns,
                               Arena arena, Stream stream);

}  // namespace fl
