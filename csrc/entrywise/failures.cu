// What a backward pass needs to know of failed matrices. One thread, a warp or a block has a
// matrix, and reads a single entry of it unless that is NaN.
#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "entrywise/entrywise.h"

namespace fl {
namespace {

constexpr int kThreads = 256;

struct Group {
  const int lanes, lane = threadIdx.x % lanes;
  const int64_t index = global_thread_index() / lanes;

  static int lanes_for(int64_t entries) {
    return entries <= 16 ? 1 : entries <= 4096 ? kWarp : kThreads;
  }

  // Whether some entry passes the test. All threads of a block call it together.
  template <class T, class Test>
  FL_DEVICE bool finds(const Matrix<T>& matrix, int rows, int64_t entries, Test test) const {
    bool found = false;
#pragma unroll 4
    for (int64_t e = lane; e < entries; e += lanes) found |= test(matrix.load(e % rows, e / rows));
    return lanes > kWarp ? sync_block_any(found) : group_ballot(found, lanes);
  }
};

template <class T>
FL_KERNEL(kThreads, 1)
find_failures_kernel(FailureProblem problem, int lanes) {
  const Group group{lanes};
  const bool active = group.index < problem.batch;
  const bool suspect = active && has_failed<T>(problem.evidence, group.index);
  const int64_t entries = suspect ? int64_t(problem.rows) * problem.columns : 0;
  const bool alive = group.finds(Matrix<T>(problem.evidence, group.index), problem.rows, entries,
                                 [](T x) { return real(x) == real(x); });
  store_global(static_cast<T*>(problem.failure_flag) + group.index,
               suspect && !alive ? not_a_number<T>() : T(0), active && group.lane == 0);
}

template <class T, class Cotangent>
FL_KERNEL(kThreads, 1)
expose_failures_kernel(ExposureProblem problem, int lanes) {
  const Group group{lanes};
  const bool failed =
      group.index < problem.batch && has_failed<T>(problem.failure_flag, group.index);
  const int64_t entries = failed ? int64_t(problem.rows) * problem.columns : 0;
  if (!group.finds(Matrix<Cotangent>(problem.cotangent, group.index), problem.rows, entries,
                   [](Cotangent x) { return magnitude(x) != 0; })) {
    return;
  }
  T* gradient = static_cast<T*>(problem.gradient) + group.index * problem.entries;
  for (int64_t e = group.lane; e < problem.entries; e += lanes) gradient[e] = not_a_number<T>();
}

}  // namespace

void find_failures(const FailureProblem& problem, Stream stream) {
  const int lanes = Group::lanes_for(int64_t(problem.rows) * problem.columns);
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(find_failures_kernel<decltype(scalar)>,
           {ceil_div(problem.batch * lanes, kThreads), kThreads}, stream, problem, lanes);
  });
}

void expose_failures(const ExposureProblem& problem, Stream stream) {
  const int lanes = Group::lanes_for(problem.entries);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(
        problem.real_cotangent ? expose_failures_kernel<T, Real<T>> : expose_failures_kernel<T, T>,
        {ceil_div(problem.batch * lanes, kThreads), kThreads}, stream, problem, lanes);
  });
}

}  // namespace fl
