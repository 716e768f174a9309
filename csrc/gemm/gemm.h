// Batched GEMM at the full precision of the scalar type, whatever torch's flags say.
//
//   out = addend + factor · scale · A B
//
// Every launcher serves every problem; they differ in the shapes at which they are fast.
#pragma once

#include <utility>

#include "core/arena.h"

namespace fl {

// The part of an operand that is read. The rest counts as zero, and its work is skipped.
enum class Part { kFull, kLower, kUpper };

// All but the first compute the lower triangle only, and differ in what they do with the rest.
enum class Result {
  kFull,
  kLower,          // Zeros above the diagonal.
  kStrictlyLower,  // Zeros on it too.
  kLowerOnly,      // Nothing is written above it.
  kHermitian,      // The mirror image above it, and a real diagonal.
};

struct GemmProblem {
  Dtype dtype;
  int64_t batch;
  int rows, columns;
  int64_t size_k;
  Matrices a, b, out;
  double factor = 1;
  Matrices addend = {};       // Optional, like all that follow. It may be `out`.
  const int* skip = nullptr;  // Matrices with a non-zero entry are left alone.
  Part a_part = Part::kFull, b_part = Part::kFull;
  Result result = Result::kFull;
  Matrices scale = {};         // One real number for each matrix.
  Matrices failure_flag = {};  // A B counts as zero where this begins with NaN.
  // Takes the diagonal, as a dense vector, so that an operand may be the upper triangle of `out`.
  void* diagonal = nullptr;
  // Split-K: K is shared among this many sums, which are then added in a fixed order.
  int split_k = 1;
  // If not 0, so many blocks may share out the tiles. That suits tiles of equal work.
  int blocks = 0;
  // If not 0, a power of two: double precision may then add so many terms in a row on the tensor
  // cores, in place of 16. That is faster, but not enough for orthogonal vectors.
  int run_terms = 0;
  int skip_stride = 1;
  // Whether no entry of A or B exceeds 4, and errors of 2⁻³⁸ in them do no harm. Wide sm90 tiles
  // then split floats into fp16.
  bool bounded = false;

  FL_HOST_DEVICE bool skips(int64_t index) const { return skip && skip[index * skip_stride]; }
};

// The side of the squares that a thread or part of a warp multiplies: 4, 8, 16 or 32.
struct Squares {
  int side;
};

void gemm_small(const GemmProblem& problem, Squares squares, Arena arena, Stream stream);
void gemm_tiles(const GemmProblem& problem, Arena arena, Stream stream);
// By tiles too, and meant for Xᴴ X. Only A and B have the dtype: all else is in double precision.
void gemm_widening(const GemmProblem& problem, Arena arena, Stream stream);

// Forms the float32 products whose operands each seem to have one sign, without tensor cores:
// nothing cancels in those, so truncation would be most of their error. Rounding each sum to odd
// takes that bias away too, but leaves 6 times the error in a stochastic matrix's powers. Notes
// which they are.
struct Signs {
  int *mixed, *alike;
};

void gemm_of_like_signs(const GemmProblem& problem, Signs signs, Arena arena, Stream stream);

// After a real product without options: forms again what Inf or a huge entry has spoiled.
void mend_extremes(const GemmProblem& problem, Arena arena, Stream stream);

// The problem of forming the parts of a split product, one result for each matrix and split.
GemmProblem parts_of(const GemmProblem& problem, Arena& arena);
void add_parts(const GemmProblem& problem, const Matrices& parts, Stream stream);

// Calls multiply(problem), or does so for its parts and adds them.
template <class Multiply>
void with_split_k(const GemmProblem& problem, Arena arena, Stream stream, Multiply multiply) {
  if (problem.split_k == 1) return multiply(problem);
  const GemmProblem parts = parts_of(problem, arena);
  multiply(parts);
  add_parts(problem, parts.out, stream);
}

void gemm_sm90_3xtf32(const GemmProblem& problem, Stream stream);
void gemm_sm90_3xfp16(const GemmProblem& problem, Stream stream);
void gemm_sm90_f64(const GemmProblem& problem, Stream stream);

// The same full product, as Bᵀ Aᵀ.
inline GemmProblem transposed(GemmProblem problem) {
  const auto mirrored = [](Part part) {
    return part == Part::kFull ? part : part == Part::kLower ? Part::kUpper : Part::kLower;
  };
  std::swap(problem.rows, problem.columns);
  std::swap(problem.a, problem.b);
  problem.a_part = mirrored(std::exchange(problem.b_part, mirrored(problem.a_part)));
  for (Matrices* x : {&problem.a, &problem.b, &problem.out, &problem.addend})
    std::swap(x->row_stride, x->column_stride);
  return problem;
}

// On Hopper, but for complex64. Its narrow tiles have few columns, so few rows are turned into
// those.
inline void gemm_sm90(const GemmProblem& whole, Arena arena, Stream stream) {
  const bool single = whole.dtype == Dtype::kFloat32;
  require(whole.dtype != Dtype::kComplex64, "complex64 has no sm90 GEMM");
  const bool turns = whole.rows <= lesser(64, whole.columns - 1) && whole.result == Result::kFull &&
                     !whole.diagonal;
  const bool halves = whole.bounded && lesser(whole.rows, whole.columns) > 64;
  with_split_k(whole, arena, stream, [&](const GemmProblem& problem) {
    (!single  ? gemm_sm90_f64
     : halves ? gemm_sm90_3xfp16
              : gemm_sm90_3xtf32)(turns ? transposed(problem) : problem, stream);
  });
}

}  // namespace fl
