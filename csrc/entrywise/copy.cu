// A strided copy with a thread for each entry.
// See LAPACK's lacpy.
#include "core/collective.cuh"
#include "entrywise/entrywise.h"

namespace fl {
namespace {

constexpr int kThreads = 256, kEach = 4;

// Index is 32 bits wide where that is enough, for the sake of its divisions.
template <class T, class Index>
FL_KERNEL(kThreads, 4)
copy_kernel(CopyProblem problem, Index count) {
  using R = Real<T>;
  const bool in_place = problem.source.data == problem.target.data && !problem.scales.data;
  T entries[kEach];
  R scales[kEach], witnesses[kEach];
  T* targets[kEach];
  const Index first = Index(blockIdx.x) * kThreads * kEach + threadIdx.x;
#pragma unroll
  for (int e = 0; e < kEach; ++e) {
    Index rest = first + e * kThreads;
    const bool valid = rest < count;
    int64_t source = 0, target = 0, scale = 0, failure_flag = 0;
#pragma unroll
    for (int d = 0; d < kMostDimensions; ++d) {
      if (d == problem.dimensions) break;
      const Index size = problem.sizes[d], next = d + 1 < problem.dimensions ? rest / size : 0;
      const Index i = rest - next * size;
      source += i * problem.source.strides[d];
      target += i * problem.target.strides[d];
      scale += i * problem.scales.strides[d];
      failure_flag += i * problem.failure_flag.strides[d];
      rest = next;
    }
    entries[e] = load_global(static_cast<T*>(problem.source.data) + source, valid && !in_place);
    scales[e] =
        load_global(static_cast<R*>(problem.scales.data) + scale, valid && problem.scales.data);
    witnesses[e] =
        load_global(reinterpret_cast<R*>(static_cast<T*>(problem.failure_flag.data) + failure_flag),
                    valid && problem.failure_flag.data);
    targets[e] = static_cast<T*>(problem.target.data) + target;
  }
#pragma unroll
  for (int e = 0; e < kEach; ++e) {
    const bool failed = witnesses[e] != witnesses[e];
    const R scale = R(problem.factor) * (problem.scales.data ? scales[e] : R(1));
    const T entry = conj_if(problem.conjugate, entries[e] * scale);
    store_global(targets[e], failed && !problem.restores ? T(0) : entry,
                 first + e * kThreads < count && (failed || !(in_place || problem.restores)));
  }
}

}  // namespace

void copy(const CopyProblem& problem, Stream stream) {
  int64_t count = 1;
  for (int d = 0; d < problem.dimensions; ++d) count *= problem.sizes[d];
  const Launch shape{ceil_div(count, kThreads * kEach), kThreads};
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    if (count <= INT32_MAX) {
      launch(copy_kernel<T, unsigned>, shape, stream, problem, unsigned(count));
    } else {
      launch(copy_kernel<T, int64_t>, shape, stream, problem, count);
    }
  });
}

void clear(const Bytes& bytes, Stream stream) { clear_async(bytes.data, bytes.count, stream); }

}  // namespace fl
