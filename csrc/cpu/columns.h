// Sums and scaling of a run of entries, in each lane.
#pragma once

#include "cpu/lanes.h"

namespace fl {
namespace {

// In pairs of pairs, since the roundings of many equal terms in a row all lean one way.
template <class At>
auto tree_sum(int first, int end, At at) -> decltype(at(0)) {
  if (end - first > 4) {
    const int middle = first + (end - first + 4) / 8 * 4;
    return tree_sum(first, middle, at) + tree_sum(middle, end, at);
  }
  const auto term = [&](int i) { return first + i < end ? at(first + i) : decltype(at(0))(0); };
  return (term(0) + term(1)) + (term(2) + term(3));
}

// In four sums that do not wait for each other.
template <class X, class Y>
FL_DEVICE auto sum_of_products(int first, int end, X x, Y y) {
  using V = decltype(x(0));
  V sums[4] = {V(0), V(0), V(0), V(0)};
  for (; first + 4 <= end; first += 4) {
    for (int k = 0; k < 4; ++k) sums[k] = add_product(sums[k], x(first + k), y(first + k));
  }
  for (int k = 0; k < 3; ++k) {
    if (first + k < end) sums[k] = add_product(sums[k], x(first + k), y(first + k));
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// xᴴ y over some rows.
template <class V>
FL_DEVICE V inner_product(const V* x, const V* y, int first, int end) {
  return sum_of_products(
      first, end, [=](int i) { return conj(x[i]); }, [=](int i) { return y[i]; });
}

// Removes the drift that rounded rotations leave in a unit vector's length.
template <class V>
void renormalize(V* vector, int n) {
  const Real<V> excess = tree_sum(0, n, [&](int i) { return squared(vector[i]); }) - 1;
  for (int i = 0; i < n; ++i) vector[i] = vector[i] - vector[i] * (excess * Element<V>(0.5));
}

// Brings the largest entry near 1.
template <class V>
Scaling<Real<V>> normalize(V* entries, int count) {
  Real<V> largest = 0;
  for (int i = 0; i < count; ++i) largest = fmax(largest, magnitude(entries[i]));
  const Scaling<Real<V>> scaling(largest);
  for (int i = 0; i < count; ++i) entries[i] = entries[i] * scaling.down;
  return scaling;
}

}  // namespace
}  // namespace fl
