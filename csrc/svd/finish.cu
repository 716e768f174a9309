// The passes that turn an eigensolver's and a QR's results into an SVD, and an SVD into a rotation.
// The results are those of LAPACK's gesvd.
#include "core/group_phase.cuh"
#include "svd/values.cuh"

namespace fl {
namespace {

constexpr int kThreads = 128, kMostThreads = 1024;

// A group of lanes for each of `width` columns, or a whole block for a long one.
template <class T, bool kIsLong>
FL_KERNEL(kIsLong ? kMostThreads : kThreads, 1)
svd_finish_kernel(SvdProblem problem, SvdParts parts, int width, int lanes) {
  using R = Real<T>;
  const int64_t number = global_thread_index() / lanes,
                index = lesser(number / width, problem.batch - 1);
  const int j = number % width, lane = threadIdx.x % lanes, count = problem.count();
  const bool active = number / width == index, paired = active && j < count;
  const R largest = from_leading_bits<R>(parts.largest[index]), up = Scaling(largest).up;
  int info = is_finite(largest) ? parts.solved[index] : kNotFinite;
  if (info == kSolved && !is_finite(scaled_value<R>(parts, index, count, 0) * up))
    info = kInaccurate;
  if (paired && lane == 0) {
    const R value = scaled_value<R>(parts, index, count, j) * up;
    static_cast<R*>(problem.values)[index * count + j] = info ? kNan<R> : value;
    if (j == 0) problem.info[index] = info;
    if (j == count - 1 && parts.resolved) {
      const double least = resolution(parts, lesser(problem.rows, problem.columns));
      parts.resolved[index] = scaled_value<R>(parts, index, count, j) >=
                              least * scaled_value<R>(parts, index, count, 0);
    }
  }
  if (!problem.u) return;

  T* u = static_cast<T*>(problem.u) + (index * problem.u_columns() + j) * problem.rows;
  T* v = static_cast<T*>(problem.vh) + (index * problem.v_columns() + j) * problem.columns;
  const int u_rows = active && j < problem.u_columns() ? problem.rows : 0;
  const int v_rows = active && j < problem.v_columns() ? problem.columns : 0;
  const bool skipped = load_global(parts.skip + index, parts.skip);
  const T pivot = load_global(
      static_cast<const T*>(parts.triangle) + (index * count + j) * count + j, paired && !skipped);
  const T phase = fix_phase_by_group<kIsLong>(v, info || skipped ? 0 : v_rows, lanes);
  if (skipped) {
    for (int i = lane; i < greater(u_rows, v_rows); i += lanes)
      store_global(u + i, T(0), i < u_rows), store_global(v + i, T(0), i < v_rows);
    return;
  }
  const T factor = info ? not_a_number<T>() : paired ? (real(pivot) < 0 ? -phase : phase) : T(1);
  if (real(factor) != 1 || imag(factor) != 0) {
#pragma unroll 8
    for (int i = lane; i < u_rows; i += lanes) u[i] = u[i] * factor;
  }
  if (!kIsComplex<T> && !info) return;
#pragma unroll 8
  for (int i = lane; i < v_rows; i += lanes) v[i] = info ? not_a_number<T>() : conj(v[i]);
}

// A block for each kept triplet.
template <class T>
FL_KERNEL(kThreads, 1)
take_leading_kernel(SvdProblem problem, WholeSvd whole) {
  const int64_t place = blockIdx.x, index = place / problem.kept;
  if (whole.done[index]) return;
  const int64_t from = index * lesser(problem.rows, problem.columns) + place % problem.kept;
  const auto take = [&](auto* to, const void* all, int length) {
    for (int i = thread_index(); i < length && to; i += kThreads)
      to[place * length + i] =
          static_cast<const std::decay_t<decltype(*to)>*>(all)[from * length + i];
  };
  take(static_cast<Real<T>*>(problem.values), whole.values_of_all, 1);
  take(static_cast<T*>(problem.u), whole.u_of_all, problem.rows);
  take(static_cast<T*>(problem.vh), whole.vh_of_all, problem.columns);
  if (thread_index() == 0 && place % problem.kept == 0)
    problem.info[index] = whole.info_of_all[index];
}

// A thread for each matrix. Every real reflector but the identity has determinant -1.
template <class R>
FL_KERNEL(kThreads, 1)
orient_kernel(Orientation problem) {
  const int64_t index = global_thread_index(), n = problem.n;
  if (index >= problem.batch) return;
  const R* packed = static_cast<const R*>(problem.packed) + index * n * n;
  const R* taus = static_cast<const R*>(problem.taus) + index * n;
  bool reflects = false;
#pragma unroll 8
  for (int k = 0; k < n; ++k) reflects ^= (packed[k * (n + 1)] < 0) != (taus[k] != 0);
  if (!reflects) return;
  const int64_t last = index * n + n - 1;
  static_cast<R*>(problem.values)[last] *= -1;
#pragma unroll 8
  for (int i = 0; i < n; ++i) static_cast<R*>(problem.u)[last * n + i] *= -1;
}

}  // namespace

void svd_finish(const SvdProblem& problem, const SvdParts& parts, Stream stream) {
  const int width = problem.u ? greater(problem.u_columns(), problem.v_columns()) : problem.count();
  const int length = greater(problem.rows, problem.columns);
  const int lanes = !problem.u        ? 1
                    : length >= 32768 ? kMostThreads
                    : length >= 2048  ? kThreads
                                      : lanes_for_column(length),
            threads = greater(kThreads, lanes);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(lanes > kWarp ? svd_finish_kernel<T, true> : svd_finish_kernel<T, false>,
           {ceil_div(problem.batch * width * lanes, threads), threads, kWarp * sizeof(double)},
           stream, problem, parts, width, lanes);
  });
}

void svd_take_leading(const SvdProblem& problem, const WholeSvd& whole, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(take_leading_kernel<decltype(scalar)>, {problem.batch * problem.kept, kThreads}, stream,
           problem, whole);
  });
}

void orient(const Orientation& problem, Stream stream) {
  launch(problem.dtype == Dtype::kFloat32 ? orient_kernel<float> : orient_kernel<double>,
         {ceil_div(problem.batch, kThreads), kThreads}, stream, problem);
}

}  // namespace fl
