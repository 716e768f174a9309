// sm90 GEMMs in float64 and complex128 (sm90_f64.cuh). See BLAS's dgemm and zgemm.
#include "gemm/sm90_f64.cuh"

namespace fl {
namespace {

using namespace sm90_f64;

template <class T, class AnyRing, int kAcross, bool kLongRuns>
FL_KERNEL(kSm90Threads, 1)
gemm_sm90_f64_kernel(GemmProblem problem, int count) {
  const auto multiply = [&](AnyRing& ring) {
    unsigned slab = 0;
    for_each_task<T, kAcross>(problem, count, [&](const Sm90Task<T>& task) {
      WarpSums<T, kAcross, kLongRuns> sums;
      prefetch_addend<kAcross>(problem, task);
      sums.accumulate(ring, slab, task.size_k, kLongRuns ? problem.run_terms : 1024,
                      problem.a.conjugate, problem.b.conjugate);
      const Epilogue<T> epilogue(problem, task.index, task.row + sums.my_row(),
                                 task.column + sums.my_column());
      const auto each = [&](auto visit) { sums.change_each(visit); };
      epilogue.complete(each);
      epilogue.store(task.slot, each);
    });
  };
  specialize<AnyRing>([&](AnyRing& ring) { ring.fetch(problem, count); }, multiply);
}

template <class T, int kAcross>
void run(const GemmProblem& problem, Stream stream) {
  with_layouts(problem.a, problem.b, [&](auto a, auto b) {
    using Own = DeepRing<T, decltype(a)::value, decltype(b)::value, kAcross>;
    constexpr bool kHasLongRuns = kAcross == 2 || kIsComplex<T>;
    launch_sm90<kAcross>(problem.run_terms ? gemm_sm90_f64_kernel<T, Own, kAcross, kHasLongRuns>
                                           : gemm_sm90_f64_kernel<T, Own, kAcross, false>,
                         kSm90Threads, sizeof(Own), problem, stream);
  });
}

}  // namespace

void gemm_sm90_f64(const GemmProblem& problem, Stream stream) {
  (problem.dtype == Dtype::kComplex128 ? run<Complex<double>, 1>
   : is_narrow(problem)                ? run<double, 1>
                                       : run<double, 2>)(problem, stream);
}

}  // namespace fl
