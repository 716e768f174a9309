// What the launches of a subspace iteration know about one matrix.
#pragma once

#include "core/collective.cuh"
#include "subspace/subspace.h"

namespace fl {

struct SubspaceState {
  enum Phase { kRunning, kConverged, kAbandoned };
  double upper;  // Meant to bound the spectrum. If it does not, convergence suffers.
  double norm;   // At most the matrix's.
  double shift;  // That the matrix and its Ritz values have lost.
  Phase phase;
  bool may_be_graded;
};
static_assert(sizeof(SubspaceState) <= kSubspaceStateBytes);

template <class T>
struct SubspaceOf {
  using R = Real<T>;
  const Subspace& all;
  const int64_t index;

  FL_DEVICE SubspaceState& state() const { return static_cast<SubspaceState*>(all.state)[index]; }
  FL_DEVICE T* matrix(int j) const { return column(all.matrix, all.n, j); }
  FL_DEVICE T* block(int j) const { return column(all.block, all.width, j); }
  FL_DEVICE T* image(int j) const { return column(all.image, all.width, j); }
  FL_DEVICE R* diagonal() const { return static_cast<R*>(all.diagonal) + index * all.n; }
  FL_DEVICE R* ritz() const { return static_cast<R*>(all.ritz) + index * all.width; }
  FL_DEVICE R* weights() const { return static_cast<R*>(all.weights) + index * all.width; }

 private:
  FL_DEVICE T* column(void* data, int columns, int j) const {
    return static_cast<T*>(data) + (index * columns + j) * all.n;
  }
};

}  // namespace fl
