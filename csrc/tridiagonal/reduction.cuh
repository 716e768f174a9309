// What the kernels of the reduction share.
//
// They see A with its rows and columns reversed, and eliminate from the last row to the first, so
// that what is left is always a leading block. Step k eliminates row k by a reflector of k entries,
// of which the last is 1. The accessors below turn the results back to LAPACK's order.
#pragma once

#include "core/householder.cuh"
#include "core/matrix.cuh"
#include "tridiagonal/tridiagonal.h"

namespace fl {

struct Reduction {
  Tridiagonal t;
  Matrices a, sorted;
  void *vectors, *taus;
  // What one stage leaves to the next, scaled, column by column at the pitch of T: the upper
  // triangle from the streamed stage, with zeros to the end of each pack, and the lower one from
  // the others.
  void* rests;

  template <class T>
  FL_DEVICE Matrix<T> input(int64_t index) const {
    return (t.graded[index] ? Matrix<T>(sorted, index) : Matrix<T>(a, index))
        .reversed(t.n)
        .adjoint();
  }
  template <class T>
  FL_HOST_DEVICE T* rest(int64_t index) const {
    return static_cast<T*>(rests) + index * t.pitch * t.n;
  }

  template <class R>
  FL_DEVICE R& diagonal(int64_t index, int k) const {
    return t.diagonal<R>(index)[t.n - 1 - k];
  }
  template <class T>
  FL_DEVICE T& tau(int64_t index, int k) const {
    return static_cast<T*>(taus)[index * t.pitch + t.n - k];
  }
  template <class T>
  FL_DEVICE void record(int64_t index, int k, const Reflector<T>& h) const {
    if (k < t.n) t.coupling<Real<T>>(index)[t.n - 1 - k] = h.beta;
    tau<T>(index, k) = h.tau;
  }
  // Entry i of step k's reflector lies i places before this address.
  template <class T>
  FL_DEVICE T* reflector_end(int64_t index, int k) const {
    return static_cast<T*>(vectors) + (index * t.n + t.n - k) * t.pitch + t.n - 1;
  }
  // Threads 0 to 2 write the zeros that share a pack with the reflector's 1, or with its last row.
  template <class T>
  FL_DEVICE void clear_margins(int64_t index, int k, int thread) const {
    T* end = reflector_end<T>(index, k);
    store_global(end - k - thread, T(0),
                 vectors && thread < int(unsigned(t.n - k) % Pack<T>::kSize));
    store_global(end + 1 + thread, T(0), vectors && thread < int(unsigned(-t.n) % Pack<T>::kSize));
  }
};

template <class R>
FL_DEVICE bool is_skipped(const Status& status) {
  return !status.coupled || !is_finite(from_leading_bits<R>(status.largest));
}

// Leaves the leading `stop` rows and columns in `rests`, where it also begins.
void reduce_streamed(const Reduction& reduction, int stop, Streaming plan, Arena arena,
                     Stream stream);

template <class T>
struct OnChip {
  static StageShape shape(const ReductionStage& stage);
  // A stage of size n reads the input, and surveys that itself if its group is one block.
  static void reduce(const Reduction& reduction, const ReductionStage& stage, int stop,
                     bool after_streamed, Arena arena, Stream stream);
};

}  // namespace fl
