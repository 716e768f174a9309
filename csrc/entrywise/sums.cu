// Sums over columns. Up to a warp shares a column, so that each lane has about four entries, and a
// whole block shares a long one.
#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "entrywise/entrywise.h"

namespace fl {
namespace {

constexpr int kBlockShift = 8, kThreads = 1 << kBlockShift;

template <class T>
FL_KERNEL(kThreads, 1)
column_sums_kernel(SumsProblem problem, int shift) {
  using R = Real<T>;
  const int lanes = 1 << shift, lane = threadIdx.x & (lanes - 1);
  const int64_t wanted = global_thread_index() >> shift;
  const int64_t number = lesser(wanted, problem.batch * problem.columns - 1);
  const int64_t index = number / problem.columns;
  const Matrix<T> column =
      Matrix<T>(problem.source, index).from(lane, number - index * problem.columns);
  const int count = (problem.rows - lane + lanes - 1) >> shift;
  const auto entry = [&](int i) { return *column.address(i << shift, 0); };
  const R sum = problem.logarithms
                    ? sum_over<1>(0, count, [&](int i) { return 2 * std::log(real(entry(i))); })
                    : sum_over<1>(0, count, [&](int i) { return squared(entry(i)); });
  const R total = lanes > kWarp ? block_sum(sum, shared_memory<R>()) : group_sum(sum, lanes);
  store_global(static_cast<R*>(problem.sums) + number, total, lane == 0 && wanted == number);
}

}  // namespace

void column_sums(const SumsProblem& problem, Stream stream) {
  int shift = 0;
  while (1 << shift < kWarp && 4 << shift < problem.rows) ++shift;
  if (problem.rows > kThreads) shift = kBlockShift;
  with_scalar(problem.dtype, [&](auto scalar) {
    const int64_t threads = problem.batch * problem.columns << shift;
    launch(column_sums_kernel<decltype(scalar)>,
           {ceil_div(threads, kThreads), kThreads, kWarp * sizeof(double)}, stream, problem, shift);
  });
}

}  // namespace fl
