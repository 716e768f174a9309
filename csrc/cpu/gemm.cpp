// Products with a pair of matrices in each lane.
// See BLAS's gemm.
#include "cpu/group.h"

namespace fl {
namespace {

// Sums are kept in blocks that fill half of the registers. One at an edge repeats its last line.
template <class T>
void multiply_group(const PlainGemm& problem, Group<T> group, Across<T>* a) {
  using V = Across<T>;
  constexpr int kRows = kIsComplex<T> ? 2 : 4, kColumns = FL_VECTOR_BYTES == 64 ? 4 : 2;
  const int rows = problem.rows, columns = problem.columns, size_k = problem.size_k;
  V *const b = a + rows * size_k, *const out = b + size_k * columns;
  group.load(problem.a, rows, size_k, a);
  group.load(problem.b, size_k, columns, b);
  for (int j = 0; j < columns; j += kColumns) {
    for (int i = 0; i < rows; i += kRows) {
      const auto for_block = [&](auto visit) {
#pragma GCC unroll 16
        for (int e = 0; e < kRows * kColumns; ++e) {
          visit(e, lesser(i + e % kRows, rows - 1), lesser(j + e / kRows, columns - 1));
        }
      };
      V sums[kRows * kColumns];
      for_block([&](int e, int, int) { sums[e] = V(0); });
      for (int k = 0; k < size_k; ++k) {
        for_block([&](int e, int row, int column) {
          sums[e] = add_product(sums[e], a[k * rows + row], b[column * size_k + k]);
        });
      }
      for_block([&](int e, int row, int column) { out[column * rows + row] = sums[e]; });
    }
  }
  group.store(out, rows * columns, problem.out);
}

}  // namespace

template <>
void gemm_range<FL_VECTOR_BYTES>(const PlainGemm& problem, Range range) {
  in_groups(problem.dtype, range,
            [&](auto group, auto* scratch) { multiply_group(problem, group, scratch); });
}

}  // namespace fl
