// A warp's share of the product of a large Hermitian matrix with one vector after another.
//
// The upper triangle is cut into bands of rows, a pack to each lane, and those into runs of
// columns. Each entry is read once, for itself and its mirror image. A run's first patches of 16
// columns stay in registers and shared memory, and the others come from global memory each time.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"

namespace fl {

constexpr int kPatchColumns = 16, kHeldPatches = 2, kMostStoredPatches = 3;

// How the leading size×size is cut. The runs of all bands line up in pieces, counted from the
// right.
template <class T>
struct Runs {
  static constexpr int kRows = kWarp * Pack<T>::kSize;
  int size, length, count;

  // The shortest that number at most `most`, or else one for each band.
  static Runs cut(int size, int most) {
    for (Runs runs{size, kHeldPatches * kPatchColumns, 0};; runs.length += kPatchColumns) {
      runs.count = 0;
      for (int piece = 0; piece * runs.length < runs.end(); ++piece)
        runs.count += runs.bands(piece);
      if (runs.count <= most || runs.length >= size) return runs;
    }
  }

  FL_HOST_DEVICE int end() const { return round_up(size, kPatchColumns); }
  FL_HOST_DEVICE int bands(int piece) const { return ceil_div(end() - piece * length, kRows); }
  // The parts that make up a band's entries of A x: one from each band up to it, by the mirror
  // image, and then one from each of its own runs.
  FL_HOST_DEVICE int parts(int band) const {
    return band + 1 + ceil_div(end() - band * kRows, length);
  }
  static int most_parts(int size) {
    return ceil_div(size, kRows) + ceil_div(size, kHeldPatches * kPatchColumns);
  }
};

template <class T>
struct Patch {
  Pack<T> columns[kPatchColumns];
};

// With kResident, the first patches stay on chip.
template <class T, bool kResident>
class RunOfColumns {
  using R = Real<T>;
  static constexpr int kPack = Pack<T>::kSize, kRows = Runs<T>::kRows;
  static constexpr int kHeld = kResident ? kHeldPatches : 0;
  static constexpr int kMostStored = kResident ? kMostStoredPatches : 0;

 public:
  // `room` is the warp's shared memory, for `stored` patches. A number beyond the last is idle.
  FL_DEVICE RunOfColumns(const T* a, int pitch, const Runs<T>& runs, int number, Pack<T>* room,
                         int stored)
      : a_(a), pitch_(pitch), size_(runs.size), room_(room + lane_index()) {
    const bool idle = number >= runs.count;
    for (band_ = idle ? 0 : number; band_ >= runs.bands(piece_); ++piece_) {
      band_ -= runs.bands(piece_);
    }
    const int end = runs.end() - piece_ * runs.length;
    first_ = greater(band_ * kRows, end - runs.length);
    patches_ = idle ? 0 : (end - first_) / kPatchColumns;
    resident_ = lesser(patches_, kHeld + stored);
#pragma unroll
    for (int p = 0; p < kHeld; ++p) held_[p] = upper_half(p, load(p));
#pragma unroll 1
    for (int p = kHeld; p < resident_; ++p) {
      const Patch<T> patch = upper_half(p, load(p));
#pragma unroll
      for (int c = 0; c < kPatchColumns; ++c) stored_column(p, c) = patch.columns[c];
    }
  }

  // Starts to read the streamed patch that step k takes in the given turn.
  FL_DEVICE Patch<T> request(int k, int turn = 0) const { return load(streamed(k, turn)); }

  // Writes the run's parts of A x, where x has k entries and `ahead` is from request(k). Returns
  // its term of xᴴ A x. meanwhile() is called when the first loads are on their way.
  template <class Meanwhile>
  FL_DEVICE R multiply(const T* x, int k, Patch<T> ahead, T* parts, Meanwhile meanwhile) const {
    const auto factors_at = [&](int p) {
      const int column = column_of(p) + lane_index();
      return load_global(x + column, column < k);
    };
    const Pack<T> xs = load_global(reinterpret_cast<const Pack<T>*>(x + row()), row() < k);
    T factors[(kHeld + kMostStored) / 2 + 1], next_factors = factors_at(streamed(k, 0));
#pragma unroll
    for (int p = 0; p < kHeld + kMostStored; p += 2) factors[p / 2] = factors_at(p);
    meanwhile();

    Pack<T> sums = {};
    const auto add = [&](int p, T own_factor, int first_lane, auto column) {
      add_patch(own_factor, first_lane, column, xs, sums,
                parts + int64_t(band_) * parts_pitch(pitch_) + column_of(p));
    };
    const auto stream = [&](int turn) {
      const int p = streamed(k, turn);
      ahead = upper_half(p, ahead);
      if (p < patches_) add(p, next_factors, 0, [&](int c) { return ahead.columns[c]; });
      next_factors = factors_at(streamed(k, turn + 1));
      ahead = request(k, turn + 1);
    };
    stream(0);
#pragma unroll
    for (int p = 0; p < kHeld + kMostStored; ++p) {
      if (p >= resident_) break;
      add(p, factors[p / 2], p % 2 * kPatchColumns,
          [&](int c) { return p < kHeld ? held_[p].columns[c] : stored_column(p, c); });
    }
#pragma unroll 1
    for (int turn = 1; turn < patches_ - resident_; ++turn) stream(turn);

    T* own = parts + int64_t(band_ + 1 + piece_) * parts_pitch(pitch_) + row();
    if (patches_ > 0 && row() < size_) store_pack(own, sums);
    R energy = 0;
#pragma unroll
    for (int e = 0; e < kPack; ++e) energy += real_dot(xs.at[e], sums.at[e]);
    return 2 * group_sum(energy);
  }

  FL_HOST_DEVICE static int parts_pitch(int pitch) { return round_up(pitch, kRows); }

 private:
  const T* const a_;
  const int pitch_, size_;
  Pack<T>* const room_;
  int band_, piece_ = 0, first_, patches_, resident_;
  Patch<T> held_[kHeldPatches];

  FL_DEVICE int row() const { return band_ * kRows + lane_index() * kPack; }
  FL_DEVICE int column_of(int p) const { return first_ + p * kPatchColumns; }
  FL_DEVICE Pack<T>& stored_column(int p, int c) const {
    return room_[((p - kHeld) * kPatchColumns + c) * kWarp];
  }

  // Steps alternate in direction, so that each begins with what the last one left in L2.
  FL_DEVICE int streamed(int k, int turn) const {
    return k % 2 || resident_ + turn >= patches_ ? resident_ + turn : patches_ - 1 - turn;
  }

  // Zeros beyond the run.
  FL_DEVICE Patch<T> load(int p) const {
    const int column = column_of(p), begin = row() - column;
    const int end = p < patches_ ? size_ - column : 0;
    const auto* first = reinterpret_cast<const Pack<T>*>(a_ + int64_t(column) * pitch_ + row());
    Patch<T> patch;
#pragma unroll
    for (int c = 0; c < kPatchColumns; ++c) {
      patch.columns[c] = load_global(advance(first, c, pitch_ * sizeof(T)), begin <= c && c < end);
    }
    return patch;
  }

  // An entry on the diagonal counts half as itself, and half as its mirror image.
  FL_DEVICE Patch<T> upper_half(int p, Patch<T> patch) const {
    if (column_of(p) >= (band_ + 1) * kRows) return patch;
#pragma unroll
    for (int e = 0; e < kPatchColumns * kPack; ++e) {
      T& entry = patch.columns[e / kPack].at[e % kPack];
      const int above = column_of(p) - row() + e / kPack - e % kPack;
      entry = entry * (above > 0 ? R(1) : above == 0 ? R(0.5) : R(0));
    }
    return patch;
  }

  // The lanes from `first_lane` on have the entries of x for the patch's columns.
  template <class Column>
  FL_DEVICE static void add_patch(T own_factor, int first_lane, Column column, const Pack<T>& xs,
                                  Pack<T>& sums, T* mirrored) {
    constexpr int kTogether = 2 * kPack, kSharers = kWarp / kTogether;
    Pack<T> terms = {};
#pragma unroll
    for (int first = 0; first < kPatchColumns; first += kTogether) {
      T dots[kTogether] = {};
#pragma unroll
      for (int c = 0; c < kTogether; ++c) {
        const T factor = shuffle(own_factor, first_lane + first + c);
        const Pack<T> entries = column(first + c);
#pragma unroll
        for (int e = 0; e < kPack; ++e) {
          terms.at[e] = add_product(terms.at[e], entries.at[e], factor);
          dots[c] = add_product(dots[c], conj(entries.at[e]), xs.at[e]);
        }
      }
      store_global(mirrored + first + lane_index() / kSharers, scattered_sum<16, 1>(dots),
                   lane_index() % kSharers == 0);
    }
#pragma unroll
    for (int e = 0; e < kPack; ++e) sums.at[e] = sums.at[e] + terms.at[e];
  }
};

}  // namespace fl
