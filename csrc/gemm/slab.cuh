// How the operands of a product reach tensor cores: through slabs in shared memory.
#pragma once

#include "core/tile.cuh"
#include "gemm/fragment.cuh"

namespace fl {

// kTile outer indices by kTileK inner ones of an operand, in shared memory. The pitches spread a
// fragment over all banks.
template <class T, bool kInnerContiguous>
struct Slab {
  static constexpr int kTileK = 128 / sizeof(T);
  static constexpr int kRun = kInnerContiguous ? kTileK : kTile;
  static constexpr int kRuns = kInnerContiguous ? kTile : kTileK;
  static constexpr int kPitch = kRun + (kInnerContiguous ? 4 : 32 / sizeof(T));
  alignas(16) T runs[kRuns][kPitch];

  FL_DEVICE T operator()(int outer, int inner) const {
    return kInnerContiguous ? runs[outer][inner] : runs[inner][outer];
  }

  // Four floats from an inner index that is a multiple of four.
  FL_DEVICE Pack<T> four(int outer, int inner) const {
    if constexpr (kInnerContiguous) {
      return load_pack(runs[outer] + inner);
    } else {
      return {{runs[inner][outer], runs[inner + 1][outer], runs[inner + 2][outer],
               runs[inner + 3][outer]}};
    }
  }

  // Whether 16-byte copies can fetch source(outer, inner), at any multiple of kTileK.
  FL_DEVICE static bool is_aligned(const Matrix<T>& source) {
    return (kInnerContiguous ? source.transposed() : source).has_packed_columns();
  }

  // Starts to copy source(outer, inner) for outer < outers and inner < inners, within the band;
  // the rest is zero. A run of kTileThreads threads calls it.
  template <class AnyBand>
  FL_DEVICE void fetch(const Matrix<T>& source, bool aligned, int outers, int inners,
                       AnyBand band) {
    constexpr int kPack = Pack<T>::kSize;
    const Matrix<T> from = kInnerContiguous ? source : source.transposed();
    const int count = kInnerContiguous ? outers : inners;
    const int length = kInnerContiguous ? inners : outers;
    if (aligned && (length >= kRun || length % kPack == 0) && band.covers(kTile, kTileK)) {
      copy<Pack<T>, false>(from, count, length, NoBand());
    } else {
      copy<T, false>(from, count, length, kInnerContiguous ? band : band.transposed());
    }
  }

  // The same for a whole, aligned slab, without the bounds checks.
  FL_DEVICE void fetch_whole(const Matrix<T>& source) {
    copy<Pack<T>, true>(kInnerContiguous ? source : source.transposed(), kRuns, kRun, NoBand());
  }

 private:
  template <class Piece, bool kWhole, class AnyBand>
  FL_DEVICE void copy(const Matrix<T>& from, int count, int length, AnyBand band) {
    constexpr unsigned kWidth = sizeof(Piece) / sizeof(T), kAcross = kRun / kWidth;
    const unsigned thread = kWhole ? threadIdx.x : not_hoisted(threadIdx.x);
    const int first = thread % kTileThreads / kAcross, offset = thread % kAcross * kWidth;
    const int mine = offset < length ? count - first : 0;
    const T* address = from.address(first, offset);
#pragma unroll
    for (int i = 0; i < kRuns; i += kTileThreads / kAcross) {
      Piece* to = reinterpret_cast<Piece*>(&runs[first + i][offset]);
      const T* piece = advance(address, i, from.row_step);
      const bool valid = kWhole || (i < mine && band.from(first, offset).covers_entry(i, 0));
      if (valid) copy_async<sizeof(Piece)>(to, piece);
      if (!valid) *to = Piece{};
    }
  }
};

}  // namespace fl
