// Chooses each matrix's steps from bounds of its singular values, and judges the outcome (qdwh.h).
#include "core/collective.cuh"
#include "qdwh/qdwh.h"

namespace fl {
namespace {

constexpr int kThreads = 128;
// The bound for which c is 100; the least that a Gram matrix in double precision can vouch for; and
// what stands for one that it cannot.
constexpr double kLeastWeighted = 0.05, kLeastTrusted = 3e-7, kLeastLifted = 1e-16;

template <class R>
FL_DEVICE double total(const R* terms, int n) {
  return block_sum(sum_over<kThreads>(thread_index(), n, [&](int i) { return double(terms[i]); }),
                   shared_memory<double>());
}

// A block for each matrix.
template <class T>
FL_KERNEL(kThreads, 1)
schedule_kernel(Qdwh problem, QdwhBounds bounds) {
  using R = Real<T>;
  const int64_t index = blockIdx.x, batch = problem.batch;
  const int n = problem.n;
  for (int i = thread_index(); i < n && index == 0; i += kThreads)
    static_cast<T*>(problem.unit)[i] = R(i == 0);
  const double top = sqrt(sqrt(total(bounds.gram + index * n, n)));
  sync_block();
  double least = 1 / (top * sqrt(sqrt(total(bounds.inverse + index * n, n))));
  if (thread_index() > 0) return;

  bool idle = !(top > 0 && is_finite(top)) || (bounds.skip && bounds.skip[index]);
  if (bounds.largest) {
    const R largest = from_leading_bits<R>(bounds.largest[index]);
    idle |=
        largest < kSmallestNormal<R> / squared(kEpsilon<R>) || largest > kLargest<R> * kEpsilon<R>;
  }
  idle |= !(least >= kLeastTrusted || bounds.any_rank);
  least = least >= kLeastTrusted ? 0.9 * least : kLeastLifted;
  double factor = idle ? 0 : 1 / top;
  for (int step = 0; step < problem.steps; ++step) {
    const int64_t place = step * batch + index;
    if ((problem.idle[place] = idle || 1 - least < sqrt(kEpsilon<R>) / 4)) continue;
    const double square = squared(fmax(least, kLeastWeighted));
    const double d = std::cbrt(4 * (1 - square) / squared(square)), root = sqrt(1 + d);
    const double a = root + sqrt(2 - d + 2 * (2 - square) / (square * root));
    const double b = squared(a - 1) / 4, c = a + b - 1;
    static_cast<R*>(problem.weights)[place] = c * squared(factor);
    static_cast<R*>(problem.growths)[place] = a * c / b - 1;
    factor *= b / c;
    least *= (a + b * squared(least)) / (1 + c * squared(least));
  }
  static_cast<R*>(problem.last_factor)[index] = factor;
  problem.idle[problem.steps * batch + index] = idle;
}

template <class R>
FL_KERNEL(kThreads, 1)
judge_kernel(Qdwh problem, QdwhVerdict verdict) {
  const int64_t index = blockIdx.x;
  const double error = total(static_cast<const R*>(verdict.errors) + index * problem.n, problem.n);
  if (thread_index() > 0) return;
  int& idle = problem.idle[problem.steps * problem.batch + index];
  idle = idle || !(error <= problem.n * kEpsilon<R>);
  verdict.done[index] = !idle;
}

template <class Body>
void over_matrices(const Qdwh& problem, Body body) {
  with_scalar(problem.dtype, [&](auto scalar) {
    body(scalar, Launch{problem.batch, kThreads, kThreads / kWarp * sizeof(double)});
  });
}

}  // namespace

void qdwh_schedule(const Qdwh& problem, const QdwhBounds& bounds, Stream stream) {
  over_matrices(problem, [&](auto scalar, Launch shape) {
    launch(schedule_kernel<decltype(scalar)>, shape, stream, problem, bounds);
  });
}

void qdwh_judge(const Qdwh& problem, const QdwhVerdict& verdict, Stream stream) {
  over_matrices(problem, [&](auto scalar, Launch shape) {
    launch(judge_kernel<Real<decltype(scalar)>>, shape, stream, problem, verdict);
  });
}

}  // namespace fl
