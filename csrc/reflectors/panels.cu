// Q C for long columns: each panel of reflectors passes as three matrix products.
// See LAPACK's ormqr, by larfb.
//
// A panel's product is I - V T Vᴴ, where T follows from Vᴴ V: Schreiber and Van Loan, "A
// storage-efficient WY representation for products of Householder transformations", 1989.
#include "core/group_phase.cuh"
#include "gemm/tile_gemm.cuh"
#include "reflectors/reflectors.h"

namespace fl {
namespace {

constexpr int kThreads = 128, kWidest = 256;

// A block for each tile on or above the diagonal of each panel's Vᴴ V, and each part of its rows.
// The parts follow each other as whole batches.
template <class T>
FL_KERNEL(kTileThreads, kTileBlocks<T>)
panel_gram_kernel(Reflectors q, Matrices grams, int width, int parts) {
  const int part = blockIdx.x % parts, block = blockIdx.x / parts;
  const int tiles = triangle_size(ceil_div(width, kTile));
  const int index = block / tiles % q.batch, first = block / tiles / q.batch * width;
  const auto [across, down] = triangle_position(block % tiles);
  const int row = down * kTile, column = across * kTile;
  const int count = lesser(width, q.count - first);
  if ((q.skip && q.skip[index]) || column >= count) return;
  const int height = q.rows - first - column, share = round_up(ceil_div(height, parts), kWarp);
  const int top = lesser(height, part * share);
  const Matrix<T> v = Matrix<T>(q.vectors, index).from(first + column + top, first);
  const Band stored = Band{0, kUnbounded}.from(0, top);
  // On equal entries all errors of Vᴴ V lean one way, and T multiplies them by the panel's width.
  TileGemm<T, true, true, kTile> gram;
  gram.accumulate(
      v.from(0, row).adjoint(), v.from(0, column), count - row, count - column,
      lesser(share, height - top), false, [](int) {}, stored.from(row, column), stored);
  gram.store(Matrix<T>(grams, part * q.batch + index).from(first + row, column), count - row,
             count - column);
}

// A block for each row.
template <class T>
FL_KERNEL(kWidest, 1)
add_gram_parts_kernel(Reflectors q, Matrices all, Matrices grams, int width, int parts) {
  const int index = blockIdx.x / q.count, i = blockIdx.x % q.count, j = thread_index();
  if ((q.skip && q.skip[index]) || j < i % width || i / width * width + j >= q.count) return;
  const T sum = sum_over<1>(
      0, parts, [&](int part) { return *Matrix<T>(all, part * q.batch + index).address(i, j); });
  Matrix<T>(grams, index).store(i, j, sum);
}

// A warp for a few rows i of a panel's T, where T(i, j) = -tau(j) Σ T(i, p) (Vᴴ V)(p, j) over p <
// j.
template <class T, int kWidth, int kRows>
FL_KERNEL(kThreads, 1)
panel_factor_kernel(Reflectors q, Matrices grams, Matrices factors, Columns range, int width) {
  constexpr int kEach = kWidth / kWarp, kAhead = Pack<T>::kSize;
  const int warps = ceil_div(range.width, kRows), lane = lane_index();
  const int64_t warp = int64_t(blockIdx.x) * (kThreads / kWarp) + uniform(warp_index()),
                index = warp / warps;
  if (index >= q.batch || (q.skip && q.skip[index])) return;
  const int k = range.first + warp % warps * kRows, i = k % width, first = k - i;
  const int count = lesser(width, q.count - first);
  const Matrix<T> gram = Matrix<T>(grams, index).from(first, lane), v(q.vectors, index);
  const T* taus = static_cast<const T*>(q.taus) + index * q.tau_stride + first + lane;

  T sums[kRows][kEach];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
#pragma unroll
    for (int s = 0; s < kEach; ++s) {
      const int j = lane + s * kWarp;
      v.store(first + j, k + r, 0, j < i + r && i + r < count);
      sums[r][s] = Real<T>(j == i + r ? -1 : 0);
    }
  }
#pragma unroll
  for (int s = 0; s < kEach; ++s) {
    const int begin = s * kWarp, end = lesser(count, begin + kWarp);
    const T tau = load_global(taus + begin, begin + lane < count);
    // Each run of 32 terms is summed by itself.
    T parts[kRows][kEach] = {};
#pragma unroll 1
    for (int p = greater(i, begin) / kAhead * kAhead; p < end; p += kAhead) {
      T rows[kAhead][kEach];
#pragma unroll
      for (int e = 0; e < kAhead * kEach; ++e) {
        const int a = e / kEach, t = e % kEach, j = t * kWarp;
        if (t >= s)
          rows[a][t] = gram.load(p + a, j, (t > s || p + a < j + lane) && j + lane < count);
      }
#pragma unroll
      for (int e = 0; e < kAhead * kRows; ++e) {
        const int a = e / kRows, r = e % kRows;
        const T known = shuffle(-tau * (sums[r][s] + parts[r][s]), p + a);
#pragma unroll
        for (int t = s; t < kEach; ++t) parts[r][t] = add_product(parts[r][t], known, rows[a][t]);
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int t = s; t < kEach; ++t) sums[r][t] = sums[r][t] + parts[r][t];
      Matrix<T>(factors, index)
          .store(k + r, begin + lane, -tau * sums[r][s], greater(begin + lane, i + r) < count);
    }
  }
}

// A warp for each column.
template <class T>
FL_KERNEL(kThreads, 1)
columns_kernel(Reflectors q, Reflected c, int last) {
  const int64_t index = global_warp_index() / c.columns;
  if (index >= q.batch || (q.skip && q.skip[index])) return;
  const int j = global_warp_index() % c.columns;
  T* column = Matrix<T>(c.matrices, index).address(0, j);
  if (c.fix_phases) return void(fix_phase_by_group(column, q.rows));
  const int rows = j < last ? q.rows : c.columns;
  for (int i = lane_index(); i < rows; i += kWarp) column[i] = Real<T>(i == j);
}

// Fixes the phases of C, or writes the identity to it: from column `last` on, only its square part.
void pass_over_columns(const Reflectors& q, const Reflected& c, int last, Stream stream) {
  with_scalar(q.dtype, [&](auto scalar) {
    launch(columns_kernel<decltype(scalar)>,
           {ceil_div(q.batch * c.columns * kWarp, kThreads), kThreads}, stream, q, c, last);
  });
}

// All panels at once, unless they are so long and few that each needs split-K.
template <class T>
void gram_of_panels(const Reflectors& q, const Matrices& grams, Reflecting plan, Arena arena,
                    Stream stream) {
  const int panels = ceil_div(q.count, plan.width);
  const int64_t blocks = q.batch * panels * triangle_size(ceil_div(plan.width, kTile));
  if (blocks >= plan.blocks || q.rows < 4 * plan.least_share * panels) {
    const int parts =
        greater<int>(1, lesser<int64_t>(plan.blocks / blocks, q.rows / (2 * plan.least_share)));
    Matrices all = grams;
    if (parts > 1) all.data = arena.take<T>(parts * q.batch * grams.batch_stride);
    launch(panel_gram_kernel<T>,
           {blocks * parts, kTileThreads, TileGemm<T, true, true>::kSharedBytes}, stream, q, all,
           plan.width, parts);
    if (parts > 1)
      launch(add_gram_parts_kernel<T>, {q.batch * q.count, plan.width}, stream, q, all, grams,
             plan.width, parts);
    return;
  }
  for (int first = 0; first < q.count; first += plan.width)
    form_panel_gram(q, grams, first, plan, arena, stream);
}

}  // namespace

void panel_product(const Reflectors& q, GemmProblem problem, Reflecting plan, Arena arena,
                   Stream stream) {
  const auto tiles = [&](int side) {
    const int down = ceil_div(problem.rows, side);
    return q.batch * (problem.result == Result::kFull ? down * ceil_div(problem.columns, side)
                                                      : triangle_size(down));
  };
  const auto most = [&](bool sm90) {
    return greater<int>(1, problem.size_k / (plan.least_share + sm90 * plan.least_share / 2));
  };
  // Narrow ones gain less on plain tiles, so they must fill more of the GPU.
  const bool thin = lesser(problem.rows, problem.columns) <= kTile;
  const int64_t large = tiles(2 * kTile) * (q.dtype == Dtype::kComplex128 && !thin ? 2 : 1);
  const bool sm90 = plan.sm90 && greater(problem.rows, problem.columns) > kTile &&
                    4 * large * most(true) >= (thin ? 3 : 2) * plan.blocks;
  const int64_t wanted = sm90 ? plan.blocks / large : 3 * plan.blocks / tiles(kTile);
  problem.split_k = greater<int64_t>(1, lesser<int64_t>(wanted, most(sm90)));
  problem.skip = q.skip;
  problem.bounded = plan.bounded;
  problem.blocks = problem.a_part == Part::kFull ? plan.blocks : 0;
  (sm90 ? gemm_sm90 : gemm_tiles)(problem, arena, stream);
}

// It is the lower triangle of the adjoint.
void form_panel_gram(const Reflectors& q, const Matrices& grams, int first, Reflecting plan,
                     Arena arena, Stream stream) {
  with_scalar(q.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int width = lesser(plan.width, q.count - first);
    const Matrices v = q.vectors.from<T>(first, first), out = grams.from<T>(first, 0).adjoint();
    GemmProblem problem{q.dtype, q.batch, width, width, q.rows - first, v.adjoint(), v, out};
    problem.a_part = Part::kUpper;
    problem.b_part = Part::kLower;
    problem.result = Result::kLowerOnly;
    panel_product(q, problem, plan, arena, stream);
  });
}

Matrices take_panel_factors(const Reflectors& q, Reflecting plan, Arena& arena) {
  require(0 < plan.width && plan.width <= kWidest && plan.width % 4 == 0,
          "invalid plan for panels");
  const int64_t entries = int64_t(q.count) * plan.width;
  return {arena.take<char>(q.batch * entries * size_of(q.dtype)), entries, plan.width, 1, false};
}

void form_panel_factors(const Reflectors& q, const Matrices& grams, const Matrices& factors,
                        Columns range, Reflecting plan, Stream stream) {
  with_scalar(q.dtype, [&](auto scalar) {
    with_size<128, kWidest>(plan.width, [&](auto size) {
      using T = decltype(scalar);
      constexpr int kWidth = decltype(size)::value, kRows = kWidth == kWidest ? 1
                                                            : sizeof(T) == 16 ? 2
                                                                              : 4;
      launch(panel_factor_kernel<T, kWidth, kRows>,
             {ceil_div(q.batch * ceil_div(range.width, kRows) * kWarp, kThreads), kThreads}, stream,
             q, grams, factors, range, plan.width);
    });
  });
}

void reflect_by_panel(const Reflectors& q, const Matrices& factors, int first, bool adjoint,
                      const Matrices& c, int height, Columns columns, Reflecting plan, Arena arena,
                      Stream stream) {
  const int width = lesser(plan.width, q.count - first), rows = height - first;
  const auto multiply = [&](const GemmProblem& problem) {
    panel_product(q, problem, plan, arena, stream);
  };
  with_scalar(q.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int64_t pitch = round_up(width, 4), entries = pitch * columns.width;
    const Matrices projected{arena.take<T>(q.batch * entries), entries, 1, pitch, false};
    const Matrices weighted{arena.take<T>(q.batch * entries), entries, 1, pitch, false};
    const Matrices v = q.vectors.from<T>(first, first), t = factors.from<T>(first, 0);
    const Matrices part = c.from<T>(first, columns.first);
    multiply({q.dtype, q.batch, width, columns.width, rows, v.adjoint(), part, projected});
    multiply({q.dtype, q.batch, width, columns.width, width, adjoint ? t.adjoint() : t, projected,
              weighted});
    multiply({q.dtype, q.batch, rows, columns.width, width, v, weighted, part, -1, part});
    if (height == q.rows) return;
    multiply({q.dtype, q.batch, q.rows - height, columns.width, width, v.from<T>(rows, 0), weighted,
              part.from<T>(rows, 0), -1});
  });
}

void reflect(const Reflectors& q, const Reflected& c, Reflecting plan, Arena arena, Stream stream) {
  if (plan.warps) return reflect_tensor_strips(q, c, plan, arena, stream);
  if (plan.lanes) return reflect_strips(q, c, plan, stream);
  plan.width = lesser(plan.width, round_up(q.count, kTile));
  const Matrices factors = take_panel_factors(q, plan, arena);
  Arena lent = arena;
  const Matrices grams = take_panel_factors(q, plan, lent);
  with_scalar(q.dtype,
              [&](auto scalar) { gram_of_panels<decltype(scalar)>(q, grams, plan, lent, stream); });
  form_panel_factors(q, grams, factors, {0, q.count}, plan, stream);
  const int last = (q.count - 1) / plan.width * plan.width;
  // Columns have length 1. The small entries of Q matter where rows have very different weights.
  plan.bounded = !c.identity;
  if (c.identity) pass_over_columns(q, {c.matrices, c.columns, true, false}, last, stream);
  for (int first = last; first >= 0; first -= plan.width) {
    const int untouched = c.identity ? first : 0,
              height = c.identity && first == last ? c.columns : q.rows;
    reflect_by_panel(q, factors, first, false, c.matrices, height,
                     {untouched, c.columns - untouched}, plan, arena, stream);
  }
  if (c.fix_phases) pass_over_columns(q, c, 0, stream);
}

}  // namespace fl
