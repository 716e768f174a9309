// Queues the steps of QR at any size. Panels work on a scaled copy, which becomes the reflectors.
// See LAPACK's geqrf and orgqr.
#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "entrywise/entrywise.h"
#include "qr/qr.h"

namespace fl {
namespace {

constexpr int kThreads = 256, kRun = 512;

// Completes R from the copy, and undoes the scaling. A warp has a run of rows of one column.
template <class T>
FL_KERNEL(kThreads, 1)
collect_kernel(QrProblem problem, Matrices copies, const int* largest, int paneled, int width) {
  const int runs = ceil_div(problem.r_rows, kRun);
  const int64_t number = global_warp_index() / runs, index = number / problem.columns;
  if (index >= problem.batch) return;
  const int j = number % problem.columns, first = global_warp_index() % runs * kRun;
  const Real<T> up = Scaling(from_leading_bits<Real<T>>(largest[number])).up;
  const T* copy = Matrix<T>(copies, index).address(0, j);
  T* r = static_cast<T*>(problem.r) + number * problem.r_rows;
  // From this row on, a panel or a strip has written the column.
  const int written = j < paneled ? j / width * width : paneled;
#pragma unroll 4
  for (int i = first + lane_index(); i < lesser(problem.r_rows, first + kRun); i += kWarp) {
    const T x = load_global(i > j || i < written ? copy + i : r + i, i <= j || problem.taus);
    r[i] = i > j ? x : x * up;
  }
}

template <class T>
void factor_in_panels(const QrProblem& problem, const Reflectors& q, Arena arena,
                      const QrPlan& plan, Stream stream) {
  const int paneled = plan.panel_columns, width = plan.panels.width;
  const Matrices r = problem.r_matrices();
  int* largest = arena.take<int>(q.batch * problem.columns);
  const int pitch = q.vectors.column_stride;
  scale({q.dtype, q.batch, q.rows, problem.columns, problem.a, q.vectors, pitch, largest, true},
        stream);
  Reflectors leading = q;
  leading.count = paneled;
  const Matrices factors = take_panel_factors(leading, plan.panels, arena);
  const Matrices grams = take_panel_factors(leading, plan.panels, arena);
  for (int first = 0; first < paneled; first += width) {
    qr_panel(leading, first, r, grams, plan, arena, stream);
    const int end = lesser(first + width, paneled);
    if (end == problem.columns) break;
    form_panel_factors(leading, grams, factors, {first, end - first}, plan.panels, stream);
    reflect_by_panel(leading, factors, first, true, q.vectors, q.rows, {end, problem.columns - end},
                     plan.panels, arena, stream);
  }
  if (paneled < q.count) {
    const Matrices rest = q.vectors.from<T>(paneled, paneled);
    const Reflectors last{q.dtype,           q.batch, q.rows - paneled,
                          q.count - paneled, rest,    static_cast<T*>(q.taus) + paneled,
                          q.tau_stride,      nullptr};
    qr_strips({last, rest, r.from<T>(paneled, paneled), problem.columns - paneled,
               problem.r_rows - paneled, false},
              plan.strips, arena, stream);
  }
  const int64_t warps = q.batch * problem.columns * ceil_div(problem.r_rows, kRun);
  launch(collect_kernel<T>, {ceil_div(warps * kWarp, kThreads), kThreads}, stream, problem,
         q.vectors, largest, paneled, width);
}

}  // namespace

void qr_large(const QrProblem& problem, Arena arena, const QrPlan& plan, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int count = problem.count();
    const int64_t batch = problem.batch, pitch = round_up(problem.rows, 4);
    const int64_t entries = pitch * (plan.panel_columns ? problem.columns : count);
    const Matrices vectors{arena.take<T>(batch * entries), entries, 1, pitch, false};
    T* taus = arena.take<T>(batch * count);
    const Reflectors q{problem.dtype, batch,   problem.rows,
                       count,         vectors, problem.taus ? problem.taus : taus,
                       count,         nullptr};
    if (plan.panel_columns) {
      factor_in_panels<T>(problem, q, arena, plan, stream);
    } else {
      qr_strips(
          {q, problem.a, problem.r_matrices(), problem.columns, problem.r_rows, bool(problem.taus)},
          plan.strips, arena, stream);
    }
    if (!problem.q) return;
    const Matrices out{problem.q, int64_t(problem.rows) * problem.q_columns, 1, problem.rows,
                       false};
    reflect(q, {out, problem.q_columns, true, false}, plan.back, arena, stream);
  });
}

}  // namespace fl
