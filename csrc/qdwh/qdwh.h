// The weights of the iteration X ← X (a + b XᴴX) (1 + c XᴴX)⁻¹, which takes all singular values
// to 1. See Nakatsukasa, Bai and Gygi, "Optimizing Halley's iteration for computing the matrix
// polar decomposition", 2010. Python queues the products and factorisations between these
// launchers.
//
// c is held under 100, where Cholesky is stable. That takes more steps than their QR does, but in
// no more time and half of the memory. A last step of Newton and Schulz squares the error.
#pragma once

#include "core/types.h"

namespace fl {

// They lift singular values from 1e-16, and in single precision from 1e-7.
constexpr int kDoubleQdwhSteps = 15, kSingleQdwhSteps = 8;

// A step is X += growth · X (I + weight · XᴴX)⁻¹. All arrays are dense, with the batch fastest.
struct Qdwh {
  Dtype dtype;
  int64_t batch;
  int n, steps;
  void *weights, *growths;  // Real, for each step.
  void* last_factor;        // Real. After the steps, this times X is nearly orthonormal.
  int* idle;                // For each step, and then for what follows them.
  void* unit;               // The first column of I.
};

struct QdwhBounds {
  const double *gram, *inverse;  // The squared lengths of the columns of XᴴX, and of its inverse.
  const int* largest;            // Optional. As from `scale`: extreme matrices stay idle.
  const int* skip;               // Optional.
  // Whether a matrix whose rank is in doubt takes all steps. Otherwise it stays idle.
  bool any_rank;
};

void qdwh_schedule(const Qdwh& problem, const QdwhBounds& bounds, Stream stream);

struct QdwhVerdict {
  const void* errors;  // Real. The squared lengths of the columns of I - XᴴX, before the last step.
  int* done;           // Whether the result is orthonormal. The others are idle from here on.
};

void qdwh_judge(const Qdwh& problem, const QdwhVerdict& verdict, Stream stream);

}  // namespace fl
