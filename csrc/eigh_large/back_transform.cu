// Applies the reduction's reflectors to the tridiagonal eigenvectors, 64 at a time.
//
// A panel's product H(k) H(k-1) ··· is I - Y Vᴴ, where V holds the vectors in that order and
// Y(i) = tau(i) (V(i) - Σ Y(p) V(p)ᴴ V(i)) over p < i. One launch forms every panel's Y by that
// substitution; each panel then takes two matrix products. For wide products, neighbours are first
// joined: (I - Y₁ V₁ᴴ)(I - Y₂ V₂ᴴ) = I - [Y₁, Y₂ - Y₁ V₁ᴴ Y₂] [V₁, V₂]ᴴ. See Schreiber and Van
// Loan, "A storage-efficient WY representation for products of Householder transformations", 1989.
#include "core/tile_solver.cuh"
#include "eigh_large/phases.h"
#include "product/product.h"
#include "product/tile_product.cuh"

namespace fl {
namespace {

// Panel q begins at column `rows` and runs to the left.
struct ReflectorPanel {
  int rows, width;

  FL_HOST_DEVICE static int count(int n) { return ceil_div(n - 1, kTile); }
  FL_HOST_DEVICE ReflectorPanel(int n, int q)
      : rows(n - 1 - q * kTile), width(lesser(kTile, n - 1 - q * kTile)) {}

  template <class T>
  FL_HOST_DEVICE Matrices in(T* matrices, const Reduction& reduction) const {
    const int64_t pitch = reduction.pitch;
    return {matrices + rows * pitch, pitch * reduction.n, 1, -pitch, false};
  }
};

template <class T>
FL_KERNEL(kTileThreads, kTileBlocks<T>)
reflector_panel_kernel(Reduction reduction, T* ys, bool paired) {
  const int64_t index = blockIdx.x % reduction.batch;
  if (reduction.skip[index]) return;
  const ReflectorPanel panel(reduction.n, blockIdx.x / reduction.batch);
  const Matrix<T> v(panel.in(reduction.matrix<T>(0), reduction), index);
  const Matrix<T> y(panel.in(ys, reduction), index);

  // The shorter vectors end in what the reduction left behind.
  for (int k = thread_index(); k < kTile * panel.width; k += kTileThreads) {
    const int below = k % kTile, i = k / kTile;
    v.store(panel.rows - 1 - below, i, 0, below < i);
  }
  if (paired && blockIdx.x / reduction.batch % 2) {
    for (int k = thread_index(); k < kTile * panel.width; k += kTileThreads) {
      v.store(panel.rows + k % kTile, k / kTile, 0);
      y.store(panel.rows + k % kTile, k / kTile, 0);
    }
  }
  sync_block();
  TileProduct<T, true, true> gram;
  gram.accumulate(v.adjoint(), v, panel.width, panel.width, panel.rows);
  auto& solver = *shared_memory<TileSolver<T>>();
  gram.for_each([&](int p, int i, T x) {
    if (p < i) solver.coefficient(i, p) = x;
  });
  if (const int i = thread_index(); i < kTile) {
    solver.set_inverse(i, i < panel.width ? reduction.tau<T>(index)[panel.rows - i] : T(0));
  }
  for (int row = 0; row < panel.rows; row += kTile) {
    solver.x.load(v.from(row, 0), panel.rows - row, panel.width);
    solver.solve(panel.width);
    solver.x.store(y.from(row, 0), panel.rows - row, panel.width);
  }
}

}  // namespace

void back_transform(const Reduction& reduction, const Matrices& vectors, BackTransform plan,
                    Arena arena, Stream stream) {
  with_scalar(reduction.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int n = reduction.n, panels = ReflectorPanel::count(n), group = plan.wide ? 2 : 1;
    const int height = lesser(group * kTile, reduction.pitch);
    const int64_t batch = reduction.batch;
    T* ys = arena.take<T>(batch * reduction.pitch * n);
    const Matrices projections{arena.take<T>(batch * height * n), height * n, 1, height, false};
    const size_t shared = greater(TileProduct<T, true, true>::kSharedBytes, sizeof(TileSolver<T>));
    launch(reflector_panel_kernel<T>, {batch * panels, kTileThreads, shared}, stream, reduction, ys,
           plan.wide);

    // target -= Y Vᴴ target, for `width` reflectors from the panel's first on.
    const auto reflect = [&](ReflectorPanel panel, int width, const Matrices& target, int columns) {
      const Matrices v = panel.in(reduction.matrix<T>(0), reduction), y = panel.in(ys, reduction);
      const auto product = width > kTile ? product_wide : product_tiles;
      ProductProblem project{reduction.dtype, batch,       width,  columns,
                             panel.rows,      v.adjoint(), target, projections};
      ProductProblem update{reduction.dtype, batch,  panel.rows, columns, width, y,
                            projections,     target, -1,         target};
      project.skip = update.skip = reduction.skip;
      project.splits = greater(1, lesser(plan.splits, panel.rows / plan.least_share));
      product(project, arena, stream);
      product(update, arena, stream);
    };
    for (int q = (panels - 1) / group * group; q >= 0; q -= group) {
      const ReflectorPanel panel(n, q), next(n, q + 1);
      const int joined = plan.wide && q + 1 < panels ? next.width : 0;
      if (joined) reflect(panel, panel.width, next.in(ys, reduction), joined);
      reflect(panel, panel.width + joined, vectors, n);
    }
  });
}

}  // namespace fl
