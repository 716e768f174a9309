// Hermitian results of the form W S Wᴴ, where W is an inverse factor or a matrix of eigenvectors:
// inverses, matrix functions, and their gradients and Cholesky's. For n ≤ 32 each is one
// launch. Above, products do the work, and `weigh_pairs` and `tabulate` the steps between them.
//
// Results are dense and column-major. A gradient is zero for a matrix that failed.
#pragma once

#include "core/types.h"

namespace fl {

// out = L⁻ᴴ S L⁻¹, for a lower triangular L.
struct FactorCongruence {
  enum class Middle {
    kIdentity,  // The inverse of L Lᴴ.
    kCholesky,  // Half of the lower triangle of Lᴴ cotangent, mirrored: the gradient of L Lᴴ. As in
                // torch, a complex diagonal stays complex.
    kGaussian,  // scale I - cotangent diag(weights) cotangentᴴ, for a cotangent of `columns` ≤ n
                // columns.
  };
  Dtype dtype;
  int64_t batch;
  int n;
  Middle middle;
  Matrices factor;
  void* out;
  Matrices cotangent;
  int columns;
  Matrices scale, weights;  // Real: 1×1, and a row. Without data they are zero.
  void* solved;             // If given, takes 2 L⁻ᴴ cotangent diag(weights).
};

void congruence_by_factor(const FactorCongruence& problem, Stream stream);

// A function of the eigenvalues.
struct SpectralFunction {
  enum class Kind { kTabulated, kPower, kSqrt, kLog, kExp, kClamp };
  Kind kind;
  double power, shift;
  bool relative;     // The shift is a fraction of the largest eigenvalue.
  double rounding;   // A negative eigenvalue within this fraction of the largest counts as zero.
  double low, high;  // For the clamp.
  Matrices points, values, slopes;  // The table: rows of doubles.
};

// out = V S Vᴴ, for eigenvectors V.
struct VectorCongruence {
  enum class Middle {
    kFunction,     // diag(f(w)).
    kDifferences,  // K ∘ Vᴴ cotangent V, with the divided differences K: the gradient of that
                   // function.
  };
  Dtype dtype;
  int64_t batch;
  int n;
  Middle middle;
  Matrices eigenvalues;  // A real row.
  Matrices vectors;
  void* out;
  Matrices cotangent;
  SpectralFunction function;
  // Above n = 32: what is known of each column, kValueTermsBytes each, and f(w) in the scalar
  // type's precision. The latter is NaN throughout for a matrix that failed.
  void *all_terms, *factors;
};

constexpr int kValueTermsBytes = 24;

void congruence_by_vectors(const VectorCongruence& problem, Stream stream);

// Fills the terms and the factors.
void tabulate(const VectorCongruence& problem, Stream stream);
// Turns the product in `out`, Vᴴ cotangent V, into S.
void weigh_pairs(const VectorCongruence& problem, Stream stream);

}  // namespace fl
