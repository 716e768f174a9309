// Householder QR with a matrix in each lane. Matrices are dense and column-major.
#pragma once

#include "core/householder.cuh"
#include "cpu/columns.h"
#include "cpu/cpu.h"

namespace fl {
namespace {

template <class V>
class LanesQr {
 public:
  V taus[kLargestInLanes];

  // Replaces a matrix with entries near 1 by R, with the reflectors below it.
  LanesQr(V* packed, int rows, int columns)
      : packed_(packed), rows_(rows), count_(lesser(rows, columns)) {
    for (int k = 0; k < count_; ++k) {
      V* v = packed + k * rows;
      const Reflector<V> h(v[k], tree_sum(k + 1, rows, [&](int i) { return squared(v[i]); }));
      v[k] = h.beta, taus[k] = h.tau;
      for (int i = k + 1; i < rows; ++i) v[i] = v[i] * h.scale;
      for (int j = k + 1; j < columns; ++j) reflect(k, conj(h.tau), packed + j * rows);
    }
  }

  void form_q(V* q, int columns) const {
    for (int j = 0; j < columns; ++j) {
      for (int i = 0; i < rows_; ++i) q[j * rows_ + i] = V(i == j);
    }
    for (int k = count_ - 1; k >= 0; --k) {
      for (int j = k; j < columns; ++j) reflect(k, taus[k], q + j * rows_);
    }
  }

 private:
  const V* const packed_;
  const int rows_, count_;

  FL_DEVICE void reflect(int k, V tau, V* x) const {
    const int rows = rows_;
    const V* v = packed_ + k * rows;
    const V sum = (inner_product(v, x, k + 1, rows) + x[k]) * tau;
    x[k] = x[k] - sum;
    for (int i = k + 1; i < rows; ++i) x[i] = subtract_product(x[i], v[i], sum);
  }
};

}  // namespace
}  // namespace fl
