// The phases of eigh_large, and the state that they pass on.
#pragma once

#include "eigh_large/eigh_large.h"

namespace fl {

// Starts as zeros. A cache line each, because blocks poll `arrivals`.
struct alignas(128) Status {
  int largest;      // The leading 32 bits of the largest magnitude.
  int coupled;      // Whether any entry off the diagonal is non-zero.
  int unconverged;  // Set by the tridiagonal solver.
  int arrivals;     // At the barriers of the reduction.
};

// The scaled matrices, on their way to Q T Qᴴ with Q = H(n-1) ··· H(1).
//
// The reduction eliminates from the last column to the first. Column k then holds the vector of
// H(k): k entries, of which the last is 1.
struct Reduction {
  Dtype dtype;
  int64_t batch;
  int n, pitch;
  void *matrices, *diagonals, *couplings, *taus;
  Status* status;
  int* skip;  // Non-zero for a matrix that is diagonal or not finite.

  // Column-major, with both triangles.
  template <class T>
  FL_HOST_DEVICE T* matrix(int64_t index) const {
    return static_cast<T*>(matrices) + index * pitch * n;
  }
  template <class R>
  FL_HOST_DEVICE R* diagonal(int64_t index) const {
    return static_cast<R*>(diagonals) + index * pitch;
  }
  // Entry i couples i with i + 1.
  template <class R>
  FL_HOST_DEVICE R* coupling(int64_t index) const {
    return static_cast<R*>(couplings) + index * pitch;
  }
  template <class T>
  FL_HOST_DEVICE T* tau(int64_t index) const {
    return static_cast<T*>(taus) + index * pitch;
  }
};

void prepare(const EighProblem& problem, const Reduction& reduction, Stream stream);

// The first leaves the leading `stop` rows and columns, the first stage's size, to the second.
void reduce_streamed(const Reduction& reduction, int stop, Arena arena, Stream stream);
void reduce_on_chip(const Reduction& reduction, const std::vector<ReductionStage>& stages,
                    Arena arena, Stream stream);

// Both write the ascending eigenvalues of T to `values`, at the reduction's pitch. The real
// `vectors` receive its eigenvectors.
void bisect(const Reduction& reduction, void* values, Stream stream);
void divide_and_conquer(const Reduction& reduction, void* values, const Matrices& vectors,
                        int root_lanes, Arena arena, Stream stream);

// vectors ← Q vectors.
void back_transform(const Reduction& reduction, const Matrices& vectors, BackTransform plan,
                    Arena arena, Stream stream);

// Writes the eigenvalues and `info`, and all outputs of the matrices that were skipped or failed.
void finish(const EighProblem& problem, const Reduction& reduction, const void* values,
            Stream stream);

}  // namespace fl
