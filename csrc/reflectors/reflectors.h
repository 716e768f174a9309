// Products Q = H(0) H(1) ··· of Householder reflectors H(k) = I - tau v vᴴ, stored as in LAPACK.
#pragma once

#include "gemm/gemm.h"

namespace fl {

// Column k of `vectors` has v from row k on, where it is 1. Above that it has zeros to
// the beginning of those 16 bytes, and the rest may be overwritten.
struct Reflectors {
  Dtype dtype;
  int64_t batch;
  int rows, count;
  Matrices vectors;  // Column-major, with columns at multiples of 16 bytes.
  void* taus;
  int64_t tau_stride;
  const int* skip;  // Optional. Matrices with a non-zero entry are left alone.

  // The reflectors from this one on, without the rows above it.
  template <class T>
  Reflectors from(int first) const {
    return {dtype,
            batch,
            rows - first,
            count - first,
            vectors.from<T>(first, first),
            static_cast<T*>(taus) + first,
            tau_stride,
            skip};
  }
};

// C, which is to become Q C. Its columns have length 1.
struct Reflected {
  Matrices matrices;
  int columns;
  bool identity;    // Whether C is the leading columns of I, and not what `matrices` holds.
  bool fix_phases;  // Whether each column then gets the sign of an eigenvector (phase.cuh).
};

// A lane holds this much of each of four columns.
constexpr int kStripLaneBytes = 128, kStripGroupColumns = 4;

struct Reflecting {
  // Columns that stay in registers while reflectors pass one at a time.
  int lanes;    // That share a column: a power of two up to 32. 0 asks for panels instead.
  int threads;  // Up to 256.
  // Panels of reflectors that pass as matrix products.
  int width;  // Up to 256.
  bool sm90;  // Whether sm90 GEMMs may be used.
  // A projection's K is split to give about this many blocks, each with a least share of it.
  int blocks, least_share;
  // If not 0, so many warps hold a strip while panels pass on tensor cores: 2 to 8, with up to 128
  // rows each. That is for float32 columns of length 1.
  int warps;
  bool bounded = false;  // For the products: see GemmProblem.
};

void reflect_strips(const Reflectors& q, const Reflected& c, Reflecting plan, Stream stream);
void reflect_tensor_strips(const Reflectors& q, const Reflected& c, Reflecting plan, Arena arena,
                           Stream stream);

// Picks the tiles and the split of K for a product that skips what the reflectors skip.
void panel_product(const Reflectors& q, GemmProblem problem, Reflecting plan, Arena arena,
                   Stream stream);

// A panel's product is I - V T Vᴴ, with an upper triangular T. Each matrix has room for all panels'
// T, row-major and one below the other.
Matrices take_panel_factors(const Reflectors& q, Reflecting plan, Arena& arena);
// Vᴴ V of the panel that begins at reflector `first`, laid out as its T is.
void form_panel_gram(const Reflectors& q, const Matrices& grams, int first, Reflecting plan,
                     Arena arena, Stream stream);
// Forms T for the panels that hold `range`, from the entries of Vᴴ V above the diagonal, which are
// laid out alike. Also writes the zeros above their vectors.
void form_panel_factors(const Reflectors& q, const Matrices& grams, const Matrices& factors,
                        Columns range, Reflecting plan, Stream stream);
// Multiplies the `columns` of C by the panel that begins at reflector `first`, or by its adjoint.
// From row `height` on, they count as zero and are only written.
void reflect_by_panel(const Reflectors& q, const Matrices& factors, int first, bool adjoint,
                      const Matrices& c, int height, Columns columns, Reflecting plan, Arena arena,
                      Stream stream);

// By strips or by panels, as the plan says.
void reflect(const Reflectors& q, const Reflected& c, Reflecting plan, Arena arena, Stream stream);

}  // namespace fl
