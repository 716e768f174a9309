// Products of small real matrices, one at a time. The vector registers run down a column.
// See BLAS's gemm.
#include "cpu/cpu.h"
#include "cpu/lanes.h"

namespace fl {
namespace {

constexpr int kSide = kLargestInLanes, kColumns = 4, kRegisters = 2;

// `a` is a copy with columns of kSide entries. A block at the edge repeats its last column.
template <class R>
void multiply(const PlainGemm& problem, const R* a, const Matrix<R>& b, R* out) {
  using V = Lanes<R>;
  constexpr int kRows = kRegisters * V::kCount;
  const int rows = problem.rows, columns = problem.columns;
  for (int j = 0; j < columns; j += kColumns) {
    for (int i = 0; i < rows; i += kRows) {
      V sums[kColumns][kRegisters] = {};
      for (int k = 0; k < problem.size_k; ++k) {
        const V* column = reinterpret_cast<const V*>(a + k * kSide + i);
#pragma GCC unroll 4
        for (int c = 0; c < kColumns; ++c) {
          const V factor = *b.address(k, lesser(j + c, columns - 1));
          for (int r = 0; r < kRegisters; ++r) sums[c][r] = fma(column[r], factor, sums[c][r]);
        }
      }
      for (int c = 0; c < lesser(kColumns, columns - j); ++c) {
        std::memcpy(out + (j + c) * rows + i, sums[c], lesser(kRows, rows - i) * sizeof(R));
      }
    }
  }
}

template <class R>
void multiply_range(const PlainGemm& problem, Range range) {
  const int rows = problem.rows;
  R* const a = static_cast<R*>(range.scratch);
  std::memset(a, 0, problem.size_k * kSide * sizeof(R));
  for (int64_t index = range.first; index < range.end; ++index) {
    const Matrix<R> given(problem.a, index);
    for (int k = 0; k < problem.size_k; ++k) {
      for (int i = 0; i < rows; ++i) a[k * kSide + i] = *given.address(i, k);
    }
    multiply(problem, a, Matrix<R>(problem.b, index),
             static_cast<R*>(problem.out) + index * rows * problem.columns);
  }
}

}  // namespace

template <>
void gemm_columns_range<FL_VECTOR_BYTES>(const PlainGemm& problem, Range range) {
  problem.dtype == Dtype::kFloat32 ? multiply_range<float>(problem, range)
                                   : multiply_range<double>(problem, range);
}

}  // namespace fl
