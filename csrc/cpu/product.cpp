// Products with a pair of matrices in each lane.
#include "cpu/columns.h"
#include "cpu/group.h"

namespace fl {
namespace {

template <class T>
void multiply_group(const PlainProduct& problem, Group<T> group, Across<T>* adjoint) {
  const int rows = problem.rows, columns = problem.columns, depth = problem.depth;
  Across<T>* const b = adjoint + depth * rows;
  Across<T>* const out = b + depth * columns;
  group.load(problem.a.adjoint(), depth, rows, adjoint);
  group.load(problem.b, depth, columns, b);
  for (int j = 0; j < columns; ++j) {
    for (int i = 0; i < rows; ++i) {
      out[j * rows + i] = inner_product(adjoint + i * depth, b + j * depth, 0, depth);
    }
  }
  group.store(out, rows * columns, problem.out);
}

}  // namespace

template <>
void product_range<FL_VECTOR_BYTES>(const PlainProduct& problem, Range range) {
  in_groups(problem.dtype, range,
            [&](auto group, auto* scratch) { multiply_group(problem, group, scratch); });
}

}  // namespace fl
