// Adds the parts of a split-K GEMM. Up to a whole block shares an entry's parts.
#include "core/collective.cuh"
#include "gemm/epilogue.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256;

template <class T>
FL_KERNEL(kThreads, 1)
add_parts_kernel(GemmProblem problem, const T* all_parts, int sharers) {
  const int across = kThreads / sharers, sharer = thread_index() / across;
  const int64_t entries = int64_t(problem.rows) * problem.columns;
  const int64_t wanted = int64_t(blockIdx.x) * across + thread_index() % across;
  const int64_t index = lesser(wanted / entries, problem.batch - 1), entry = wanted % entries;
  const int row = entry % problem.rows, column = entry / problem.rows;
  const bool active = wanted < problem.batch * entries && !problem.skips(index);
  const bool computed = active && (problem.result == Result::kFull || column <= row);

  const T* parts = all_parts + (index * problem.split_k + sharer) * entries + entry;
  T* sums = shared_memory<T>() + thread_index();
  T sum = sum_over<1>(0, computed ? ceil_div(problem.split_k - sharer, sharers) : 0,
                      [&](int part) { return parts[part * entries * sharers]; });
  for (int half = sharers / 2; half > 0; half /= 2) {
    if (sharer >= half && sharer < 2 * half) *sums = sum;
    sync_block();
    if (sharer < half) sum = sum + sums[half * across];
  }
  if (sharer > 0 || !active) return;
  const Epilogue<T> epilogue(problem, index, row, column);
  const auto each = [&](auto visit) { visit(0, 0, sum); };
  epilogue.complete(each);
  epilogue.store(index, each);
}

// For a few parts of a large result. A thread has entries of kEach columns, whose loads overlap.
constexpr int kEach = 4, kFewParts = 16, kRows = 64, kColumns = kThreads / kRows * kEach;

template <class T>
FL_KERNEL(kThreads, 2)
add_few_parts_kernel(GemmProblem problem, const T* all_parts) {
  const int down = ceil_div(problem.rows, kRows), across = ceil_div(problem.columns, kColumns);
  const int index = blockIdx.x / (down * across), tile = blockIdx.x % (down * across);
  if (problem.skips(index)) return;
  const int row = tile % down * kRows + thread_index() % kRows;
  const int column = tile / down * kColumns + thread_index() / kRows * kEach;
  const int last =
      problem.result == Result::kFull ? problem.columns - 1 : lesser(row, problem.columns - 1);
  const int64_t entries = int64_t(problem.rows) * problem.columns;
  const T* first =
      all_parts + int64_t(index) * problem.split_k * entries + int64_t(column) * problem.rows + row;
  T sums[kEach] = {};
#pragma unroll 1
  for (int part = 0; part < problem.split_k; part += 4) {
    T terms[kEach][4];
#pragma unroll
    for (int e = 0; e < 4 * kEach; ++e) {
      terms[e % kEach][e / kEach] = load_global(
          first + (part + e / kEach) * entries + e % kEach * problem.rows,
          part + e / kEach < problem.split_k && row < problem.rows && column + e % kEach <= last);
    }
#pragma unroll
    for (int j = 0; j < kEach; ++j)
      sums[j] = sums[j] + ((terms[j][0] + terms[j][1]) + (terms[j][2] + terms[j][3]));
  }
  const Epilogue<T> epilogue(problem, index, row, column);
  const auto each = [&](auto visit) {
#pragma unroll
    for (int j = 0; j < kEach; ++j) visit(0, j, sums[j]);
  };
  epilogue.complete(each);
  epilogue.store(index, each);
}

}  // namespace

GemmProblem parts_of(const GemmProblem& problem, Arena& arena) {
  const int64_t entries = int64_t(problem.rows) * problem.columns;
  GemmProblem parts = problem;
  with_scalar(problem.dtype, [&](auto scalar) {
    parts.out = {arena.take<decltype(scalar)>(problem.batch * problem.split_k * entries), entries,
                 1, problem.rows, false};
  });
  parts.factor = 1;
  parts.addend = parts.scale = parts.failure_flag = {};
  parts.diagonal = nullptr;
  if (problem.result != Result::kFull) parts.result = Result::kLowerOnly;
  return parts;
}

void add_parts(const GemmProblem& problem, const Matrices& parts, Stream stream) {
  int sharers = 1;
  while (sharers < kThreads && 8 * sharers < problem.split_k) sharers *= 2;
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int64_t tiles =
        problem.batch * ceil_div(problem.rows, kRows) * ceil_div(problem.columns, kColumns);
    if (problem.split_k <= kFewParts && lesser(problem.rows, problem.columns) >= kWarp &&
        tiles >= kWarp) {
      return launch(add_few_parts_kernel<T>, {tiles, kThreads}, stream, problem,
                    static_cast<const T*>(parts.data));
    }
    const int64_t threads = problem.batch * problem.rows * problem.columns * sharers;
    launch(add_parts_kernel<T>, {ceil_div(threads, kThreads), kThreads, kThreads * sizeof(T)},
           stream, problem, static_cast<const T*>(parts.data), sharers);
  });
}

}  // namespace fl
