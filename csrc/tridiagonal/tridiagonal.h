// Real symmetric tridiagonal matrices T: the reduction A = Q T Qᴴ, and the eigenproblem of T.
#pragma once

#include "core/arena.h"

namespace fl {

// What is known of a matrix. The reduction works on it scaled to a largest entry in [1, 2).
struct Status {
  int largest;      // The leading bits of the largest magnitude.
  int coupled;      // Whether any entry off the diagonal is non-zero.
  int unconverged;  // Set by the solvers of T.
};

struct Tridiagonal {
  Dtype dtype;  // Of A.
  int64_t batch;
  int n, pitch;
  void *diagonals, *couplings;
  Status* status;
  int* skip;  // Non-zero for a matrix that is diagonal or not finite. It has no T.
  // Whether its rows differ widely in scale. If so, T comes from its rows and columns in `order`.
  int *graded, *order;
  void* scales;  // Of a graded matrix's rows, as they were given.
  // The first launch clears these, which spares a later phase a launch of its own.
  int* cleared;
  int64_t cleared_count;

  template <class R>
  FL_HOST_DEVICE R* scale(int64_t index) const {
    return static_cast<R*>(scales) + index * pitch;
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
};

// One launch of the on-chip reduction. It runs until the matrix has the next stage's size.
struct ReductionStage {
  int size;
  int threads;       // 64 or 256.
  int side;          // A group of side×side blocks holds a matrix.
  int groups;        // Matrices in flight, if side > 1.
  int shared_bytes;  // The most that a block may use.
  bool clustered;    // Whether a group is a cluster, of up to 4×4 blocks.
};

// How a stage holds its matrix: the rows that a block has room for, and those in registers.
struct StageShape {
  int most_rows, register_rows, shared_bytes;
};
StageShape stage_shape(Dtype dtype, const ReductionStage& stage);

// Columns beyond the first stage's size are reduced from global memory, in panels of this width.
constexpr int kStreamedPanel = 32;

struct Streaming {
  int blocks;        // They share each matrix in turn, and must all run at the same time.
  int shared_bytes;  // The most that a block may use.
};

// Fills `status`. Matrices that are `done`, if that is given, count as zero.
void survey(const Matrices& a, const Tridiagonal& t, const int* done, Stream stream);

// Fills `graded`, `scales` and `order`. Returns the lower triangles of the graded matrices in that
// order. With `surveyed`, the status tells which matrices are diagonal.
Matrices sort_graded(const Matrices& a, const Tridiagonal& t, bool surveyed, void* room,
                     Stream stream);

// Reads the lower triangles. Q has n reflectors (reflectors.h) at the pitch of T, of which the
// first is the identity. `vectors` may be null, and so may `spare`, which is room for a copy of A.
// Matrices that are `done`, if that is given, may be treated as zero.
void tridiagonalize(const Matrices& a, const Tridiagonal& t, void* vectors, void* taus, void* spare,
                    Streaming streaming, const std::vector<ReductionStage>& stages, const int* done,
                    Arena arena, Stream stream);

// Both solvers write the ascending eigenvalues to `values`, at the pitch of T.
void bisect(const Tridiagonal& t, void* values, int lanes, Stream stream);

struct Merging {
  int leaf;         // The most rows that one block solves: 32, 64 or 128.
  int root_lanes;   // For each root of a secular equation above that: 1, or a warp.
  int unstored_to;  // Halves up to this size meet a float32 U that is never stored.
  int sm90_from;    // Others of this size or more are multiplied by sm90 GEMMs. 0 for none.
  int blocks;       // That share out the tiles of those.
};

// The real `vectors` receive the wanted eigenvectors.
void divide_and_conquer(const Tridiagonal& t, void* values, const Matrices& vectors, Columns wanted,
                        Merging plan, Arena arena, Stream stream);

}  // namespace fl
