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
  if (index >= problem.batch || (problem.skip && problem.skip[index])) return;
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

// Moves a panel's part of R that lies above its inner panels' triangles. A block for each column.
template <class T>
FL_KERNEL(kThreads, 1)
split_off_kernel(QrPanel panel, int width, int inner) {
  const int index = blockIdx.x / width, j = blockIdx.x % width, i = thread_index();
  if (i >= j / inner * inner || (panel.q.skip && panel.q.skip[index])) return;
  const int first = panel.first;
  Matrix<T>(panel.r, index)
      .store(first + i, first + j, Matrix<T>(panel.q.vectors, index).load(first + i, first + j));
}

// Panels within panels: the widths are those of the plan, widest first.
template <class T>
struct NestedPanels {
  const QrPlan& plan;
  Matrices r;
  Message* slots;
  Stream stream;

  int width_below(int outer) const {
    if (plan.outer_width && outer > plan.outer_width) return plan.outer_width;
    return plan.gram_share && outer > kGramWidth ? kGramWidth : plan.panels.width;
  }

  // Finds the reflectors of the columns from `begin` to `end`, and applies them up to there.
  void factor(const Reflectors& q, int begin, int end, int width, Arena arena) const {
    Reflecting products = plan.panels;
    products.width = width;
    Reflectors one = q;
    one.count = width;
    const Matrices grams = take_panel_factors(one, products, arena),
                   factors = take_panel_factors(one, products, arena);
    int* done = arena.take<int>(q.batch);
    for (int first = begin; first < lesser(end, q.count); first += width) {
      const int stop = lesser(first + width, q.count);
      const QrPanel panel{q, first, r, grams.from<T>(-first, 0)};
      QrPanel left = panel;
      if (plan.gram_share && width == kGramWidth) {
        qr_gram_panel(panel, plan, done, arena, stream);
        left.q.skip = done;
      }
      if (width == plan.panels.width) {
        qr_panel(left, plan, slots, stream);
      } else {
        const int inner = width_below(width);
        factor(left.q, first, stop, inner, arena);
        launch(split_off_kernel<T>, {q.batch * (stop - first), kThreads}, stream, left,
               stop - first, inner);
        if (stop < end) form_panel_gram(left.q, panel.grams, first, products, arena, stream);
      }
      if (stop == end) break;
      const Matrices t = factors.from<T>(-first, 0);
      form_panel_factors(q, panel.grams, t, {first, stop - first}, products, stream);
      reflect_by_panel(q, t, first, true, q.vectors, q.rows, {stop, end - stop}, products, arena,
                       stream);
    }
  }
};

template <class T>
void factor_in_panels(const QrProblem& problem, const Reflectors& q, Arena arena,
                      const QrPlan& plan, Stream stream) {
  const int paneled = plan.panel_columns;
  const Matrices r = problem.r_matrices();
  int* largest = arena.take<int>(q.batch * problem.columns);
  const int pitch = q.vectors.column_stride;
  scale({q.dtype, q.batch, q.rows, problem.columns, problem.a, q.vectors, pitch, largest, true,
         q.skip},
        stream);
  Reflectors leading = q;
  leading.count = paneled;
  const NestedPanels<T> panels{plan, r, take_panel_slots(q, plan, arena, stream), stream};
  const int width = panels.width_below(kUnbounded);
  panels.factor(leading, 0, problem.columns, width, arena);
  if (paneled < q.count) {
    const Reflectors last = q.from<T>(paneled);
    qr_strips({last, last.vectors, r.from<T>(paneled, paneled), problem.columns - paneled,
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
    const Reflectors q{problem.dtype, batch,       problem.rows,
                       count,         vectors,     problem.taus ? problem.taus : taus,
                       count,         problem.skip};
    const StripQr whole{
        q, problem.a, problem.r_matrices(), problem.columns, problem.r_rows, bool(problem.taus)};
    const Reflected basis{
        {problem.q, int64_t(problem.rows) * problem.q_columns, 1, problem.rows, false},
        problem.q ? problem.q_columns : 0,
        true,
        false};
    if (!plan.blocks.empty()) return qr_left_looking(whole, basis, plan, arena, stream);
    if (plan.panel_columns) {
      factor_in_panels<T>(problem, q, arena, plan, stream);
    } else {
      qr_strips(whole, plan.strips, arena, stream);
    }
    if (problem.q) reflect(q, basis, plan.back, arena, stream);
  });
}

}  // namespace fl
