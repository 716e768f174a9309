// Queues the phases of the large eigensolver. Nothing here depends on the matrices' values.
#include "eigh_large/phases.h"

namespace fl {

void eigh_large(const EighProblem& problem, Arena arena, const EighPlan& plan, Stream stream) {
  const std::vector<ReductionStage>& stages = plan.stages;
  require(!stages.empty(), "the plan has no reduction stage");
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    using R = Real<T>;
    const int n = problem.n, pitch = round_up(n, 4);
    const int64_t batch = problem.batch, entries = int64_t(n) * n;
    const Reduction reduction{problem.dtype,
                              batch,
                              n,
                              pitch,
                              arena.take<T>(batch * pitch * n),
                              arena.take<R>(batch * pitch),
                              arena.take<R>(batch * pitch),
                              arena.take<T>(batch * pitch),
                              arena.take<Status>(batch),
                              arena.take<int>(batch)};
    R* values = arena.take<R>(batch * pitch);

    prepare(problem, reduction, stream);
    if (stages[0].size < n) reduce_streamed(reduction, stages[0].size, arena, stream);
    reduce_on_chip(reduction, stages, arena, stream);
    if (problem.vectors) {
      constexpr int kParts = kIsComplex<T> ? 2 : 1;
      if (kIsComplex<T>) clear_async(problem.vectors, batch * entries * sizeof(T), stream);
      const Matrices real_parts{problem.vectors, kParts * entries, kParts, kParts * n, false};
      divide_and_conquer(reduction, values, real_parts, plan.root_lanes, arena, stream);
      back_transform(reduction, {problem.vectors, entries, 1, n, false}, plan.back, arena, stream);
    } else {
      bisect(reduction, values, stream);
    }
    finish(problem, reduction, values, stream);
  });
}

}  // namespace fl
