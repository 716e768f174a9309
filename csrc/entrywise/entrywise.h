// The passes over memory that join products and solves into whole ops.
#pragma once

#include "core/types.h"

namespace fl {

constexpr int kMostDimensions = 6;

// An array of any number of dimensions, the fastest first. Strides count elements.
struct Strided {
  void* data;
  int64_t strides[kMostDimensions];
};

// target = factor · scales ∘ source, or zero where the failure flag is NaN.
struct CopyProblem {
  Dtype dtype;
  int dimensions;
  int64_t sizes[kMostDimensions];
  Strided source, target;  // They may be the same.
  Strided scales;          // Real. Optional, like the failure flag.
  Strided failure_flag;
  double factor;
  bool conjugate;
  bool restores;  // Copy just the entries whose failure flag is NaN, and leave the others alone.
};

void copy(const CopyProblem& problem, Stream stream);

// A copy in any two layouts. The target's columns beyond the source's become zero.
struct TiledCopy {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices source, target;
  int target_columns;
  const int* skip;  // Optional. Matrices with a nonzero entry here are neither read nor written.
};

void copy_tiles(const TiledCopy& problem, Stream stream);

// A copy in which each matrix, or each column, has a largest magnitude in [1, 2).
struct ScaleProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices source, target;
  int target_rows;  // Those beyond the source's become zero.
  int* largest;     // Receives the leading bits of each largest magnitude, without its mantissa.
  bool by_column;
  const int* skip = nullptr;  // Optional. Matrices with a non-zero entry count as zero.
};

void scale(const ScaleProblem& problem, Stream stream);

// Between dense arrays of real numbers.
struct ConvertProblem {
  float* singles;
  double* doubles;
  int64_t count;
  bool widens;
  const int* skip;  // Optional. Runs of `each` numbers with a non-zero entry are left alone.
  int64_t each;
};

void convert(const ConvertProblem& problem, Stream stream);

struct Bytes {
  void* data;
  int64_t count;
};

void clear(const Bytes& bytes, Stream stream);

// Completes the Hermitian matrix in `out` from the dense `diagonal` and the entries below it.
struct MirrorProblem {
  Dtype dtype;
  int64_t batch;
  int n;
  Matrices out;
  const void* diagonal;
};

void mirror(const MirrorProblem& problem, Stream stream);

// The squared length of each column, or twice the sum of its entries' logarithms.
struct SumsProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices source;
  void* sums;  // Dense, real.
  bool logarithms;
};

void column_sums(const SumsProblem& problem, Stream stream);

// failure flag = NaN where all of the evidence is NaN, and zero elsewhere.
struct FailureProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  Matrices evidence;
  void* failure_flag;  // Dense, one scalar for each matrix.
};

void find_failures(const FailureProblem& problem, Stream stream);

// Fills the gradient of a failed matrix with NaN, unless the cotangent is zero throughout.
struct ExposureProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns;  // Of the cotangent.
  Matrices cotangent;
  bool real_cotangent;
  Matrices failure_flag;
  void* gradient;  // Dense, with so many entries in each matrix.
  int64_t entries;
};

void expose_failures(const ExposureProblem& problem, Stream stream);

}  // namespace fl
