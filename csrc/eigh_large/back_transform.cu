// Applies the reduction's reflectors to the tridiagonal eigenvectors, 64 at a time.
//
// A panel's product H(k) H(k-1) ··· is I - Y Vᴴ, where V holds the vectors in that order and
// Y(i) = tau(i) (V(i) - Σ Y(p) V(p)ᴴ V(i)) over p < i. One launch forms every panel's Y by that
// substitution; each panel then takes two matrix products.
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
reflector_panel_kernel(Reduction reduction, T* ys) {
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

void back_transform(const Reduction& reduction, const Matrices& vectors, Arena arena,
                    Stream stream) {
  with_scalar(reduction.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int n = reduction.n, panels = ReflectorPanel::count(n),
              height = lesser(kTile, reduction.pitch);
    const int64_t batch = reduction.batch;
    T* ys = arena.take<T>(batch * reduction.pitch * n);
    const Matrices projections{arena.take<T>(batch * height * n), height * n, 1, height, false};
    const size_t shared = greater(TileProduct<T, true, true>::kSharedBytes, sizeof(TileSolver<T>));
    launch(reflector_panel_kernel<T>, {batch * panels, kTileThreads, shared}, stream, reduction,
           ys);
    for (int q = panels - 1; q >= 0; --q) {
      const ReflectorPanel panel(n, q);
      const Matrices v = panel.in(reduction.matrix<T>(0), reduction), y = panel.in(ys, reduction);
      product_tiles({reduction.dtype,
                     batch,
                     panel.width,
                     n,
                     panel.rows,
                     v.adjoint(),
                     vectors,
                     projections,
                     1,
                     {},
                     reduction.skip},
                    arena, stream);
      product_tiles({reduction.dtype, batch, panel.rows, n, panel.width, y, projections, vectors,
                     -1, vectors, reduction.skip},
                    arena, stream);
    }
  });
}

}  // namespace fl
