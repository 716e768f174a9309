// The Python module of the CPU's kernels. Its programs take a number of threads for their stream.
#include <atomic>
#include <thread>

#include "binding/program.h"
#include "cpu/cpu.h"

namespace fl {

struct Vectorising {
  int vector_bytes;  // 16; on x86-64 also 32 with AVX2, or 64 with AVX-512.
  int64_t chunk;     // The matrices that are worth a thread's start.
};
FL_FIELDS(Vectorising, vector_bytes, chunk)

namespace {

struct alignas(64) Line {
  char bytes[64];
};

// Calls body(bytes, first, end, scratch) for chunks of the batch, with the vector size as a
// constant.
template <class Body>
void in_chunks(int64_t batch, int scratch_vectors, Vectorising plan, Stream stream, Body body) {
  if (stream == kRehearsal) return;
  const int64_t threads = lesser<int64_t>(reinterpret_cast<intptr_t>(stream), batch / plan.chunk);
  std::vector<Line> scratch(greater<int64_t>(threads, 1) * scratch_vectors + 1);
  std::atomic<int64_t> next = 0;
  const auto work = [&](int thread) {
    with_size<FL_VECTOR_SIZES>(plan.vector_bytes, [&](auto bytes) {
      for (int64_t first; (first = next.fetch_add(plan.chunk)) < batch;) {
        Line* mine = scratch.data() + thread * scratch_vectors;
        mine += reinterpret_cast<uintptr_t>(mine) / sizeof(Line) % 2;  // For pairs of vectors.
        body(bytes, first, lesser(batch, first + plan.chunk), mine);
      }
    });
  };
  std::vector<std::thread> helpers;
  try {
    for (int thread = 1; thread < threads; ++thread) helpers.emplace_back(work, thread);
  } catch (const std::system_error&) {  // Those that did start share all chunks.
  }
  work(0);
  for (std::thread& helper : helpers) helper.join();
}

void cholesky_in_lanes(const CholeskyProblem& problem, Vectorising plan, Stream stream) {
  in_chunks(problem.batch, 2 * problem.n * problem.n, plan, stream,
            [&](auto bytes, auto... range) { cholesky_range<bytes>(problem, range...); });
}

void eigh_in_lanes(const EighProblem& problem, Columns wanted, Vectorising plan, Stream stream) {
  require(problem.n <= kLargestInLanes, "the matrices are too large for a lane each");
  in_chunks(problem.batch, 2 * problem.n * problem.n, plan, stream,
            [&](auto bytes, auto... range) { eigh_range<bytes>(problem, wanted, range...); });
}

void fix_signs(const EighProblem& problem, Vectorising plan, Stream stream) {
  in_chunks(problem.batch, 0, plan, stream, [&](auto bytes, int64_t first, int64_t end, void*) {
    sign_range<bytes>(problem, first, end);
  });
}

}  // namespace
}  // namespace fl

PYBIND11_MODULE(_fastlinalg_cpu, module) {
  using namespace fl;
  auto program = define_program(module);
  FL_LAUNCHER(cholesky_in_lanes);
  FL_LAUNCHER(eigh_in_lanes);
  FL_LAUNCHER(fix_signs);
}
