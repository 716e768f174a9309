// The CPU's problems that have no kernel in lanes, a matrix at a time by BLAS and LAPACK. A
// recorded program calls those itself, which spares a call of a small matrix most of its time.
#pragma once

#include "cpu/cpu.h"
#include "eig/eig.h"
#include "expm/expm.h"
#include "gaps/gaps.h"
#include "lstsq/lstsq.h"

namespace fl {

// Looks for the routines in a loaded library and in what that depends on. Returns whether all are
// there.
bool find_lapack(const char* library);

// The gradients of X = T⁻¹ B, or zeros where X is all NaN.
struct SolveGradient {
  Dtype dtype;
  int64_t batch;
  int n, nrhs;
  Matrices triangle, x, cotangent;
  Matrices of_b, of_triangle;  // The latter is optional.
  bool upper;
};

void by_lapack(const CholeskyProblem& problem, Range range);
void by_lapack(const FactorCongruence& problem, Range range);  // The Gaussian's needs `solved`.
void by_lapack(const SolveProblem& problem, Range range);
void by_lapack(const SolveGradient& problem, Range range);
void by_lapack(const PlainGemm& problem, Range range);
void by_lapack(const SmallLu& problem, Range range);
void by_lapack(const QrProblem& problem, Range range);
void by_lapack(const EighProblem& problem, Range range, Columns wanted);
void by_lapack(const GapProblem& problem, Range range);  // The gradient of eigh.
void by_lapack(const SvdProblem& problem, Range range);
void by_lapack(const PolarProblem& problem, Range range);
void by_lapack(const LstsqProblem& problem, Range range, const RankRule& rule);
void by_lapack(const EigProblem& problem, Range range);
void by_lapack(const ExpmProblem& problem, Range range);

}  // namespace fl
