// Replaces failed factors by NaN, for the kernels whose blocks cannot know of a later failure.
// See LAPACK's laset.
#include "cholesky/cholesky.h"
#include "core/collective.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256, kPart = 1 << 18;

template <class T>
FL_KERNEL(kThreads, 1)
fill_failed_kernel(T* matrices, int64_t entries, const int* info) {
  const int parts = ceil_div(entries, kPart), index = blockIdx.x / parts;
  if (info[index] == 0) return;
  const int64_t first = int64_t(blockIdx.x % parts) * kPart;
  for (int i = thread_index(); i < lesser<int64_t>(kPart, entries - first); i += kThreads) {
    matrices[index * entries + first + i] = not_a_number<T>();
  }
}

}  // namespace

void fill_failed(Dtype dtype, int64_t batch, int64_t entries, void* matrices, const int* info,
                 Stream stream) {
  with_scalar(dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(fill_failed_kernel<T>, {batch * ceil_div(entries, kPart), kThreads}, stream,
           static_cast<T*>(matrices), entries, info);
  });
}

}  // namespace fl
