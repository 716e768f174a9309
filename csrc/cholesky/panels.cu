// The kernels of a huge float32 Cholesky, whose trailing updates are float16 products.
//
// Rows and columns are first scaled by powers of two, so that every row of the factor has a length
// near 2¹⁴. Each finished panel is split into a high and a low float16 half and scaled back. The
// halves lie side by side as [high low high high], so that one product of the last three with the
// first three adds the small terms first. Tensor cores truncate as they add; since the first
// columns of a factor are its largest, they come last too.
#include "cholesky/cholesky.h"
#include "core/collective.cuh"
#include "core/matrix.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp;

FL_DEVICE int row_exponent(const Matrix<float>& a, int i) {
  const int exponent = __float_as_uint(a.load(i, i)) >> 23 & 0xff;
  return 14 - (exponent - 125) / 2;
}

FL_DEVICE float power_of_two(int exponent) { return __uint_as_float((exponent + 127) << 23); }

// A block's 32×32 entries, of `down` blocks by `across`.
struct Patch {
  int index, row, column;

  FL_DEVICE Patch(int down, int across)
      : index(blockIdx.x / (down * across)),
        row(blockIdx.x % down * kWarp),
        column(blockIdx.x / down % across * kWarp) {}

  // Calls visit(i, j) in local coordinates, with the lanes along the short stride of `matrix`.
  template <class Visit>
  FL_DEVICE static void for_each(const Matrix<float>& matrix, Visit visit) {
#pragma unroll
    for (int k = 0; k < kWarp; k += kWarps) {
      const int slow = k + warp_index();
      visit(matrix.row_major() ? slow : lane_index(), matrix.row_major() ? lane_index() : slow);
    }
  }
};

struct PatchStorage {
  float entries[kWarp][kWarp + 1];
  float scales[2][kWarp];
};

FL_KERNEL(kThreads, 1)
equilibrate_kernel(CholeskyProblem problem) {
  const int n = problem.n;
  const Patch patch(ceil_div(n, kWarp), ceil_div(n, kWarp));
  if (patch.row < patch.column) return;
  const Matrix<float> a(problem.a, patch.index), l(problem.factor, patch.index);
  auto& storage = *shared_memory<PatchStorage>();
  if (warp_index() < 2) {
    const int i = (warp_index() ? patch.column : patch.row) + lane_index();
    storage.scales[warp_index()][lane_index()] = power_of_two(row_exponent(a, lesser(i, n - 1)));
  }
  Patch::for_each(a, [&](int i, int j) {
    const int row = patch.row + i, column = patch.column + j;
    storage.entries[i][j] = column <= row && row < n ? a.load(row, column) : 0;
  });
  sync_block();
  Patch::for_each(l, [&](int i, int j) {
    const float x = storage.entries[i][j] * storage.scales[0][i] * storage.scales[1][j];
    if (patch.row + i < n && patch.column + j < n) l.store(patch.row + i, patch.column + j, x);
  });
}

// Also clears the panel's columns above it, where the updates leave sums that nothing reads.
FL_KERNEL(kThreads, 1)
split_kernel(CholeskyProblem problem, Columns columns, Matrices halves) {
  const int n = problem.n, width = columns.width;
  const Patch patch(ceil_div(n, kWarp), ceil_div(width, kWarp));
  const Matrix<float> a(problem.a, patch.index);
  const Matrix<float> l =
      Matrix<float>(problem.factor, patch.index).from(patch.row, columns.first + patch.column);
  const bool above = patch.row < columns.first;
  auto& storage = *shared_memory<PatchStorage>();
  if (warp_index() == 0 && !above) {
    storage.scales[0][lane_index()] =
        power_of_two(-row_exponent(a, lesser(patch.row + lane_index(), n - 1)));
  }
  const auto inside = [&](int i, int j) { return patch.row + i < n && patch.column + j < width; };
  Patch::for_each(
      l, [&](int i, int j) { storage.entries[i][j] = inside(i, j) && !above ? l.load(i, j) : 0; });
  sync_block();
  Patch::for_each(l, [&](int i, int j) {
    if (inside(i, j)) l.store(i, j, above ? 0 : storage.entries[i][j] * storage.scales[0][i]);
  });

  const int i = lane_index();
  if (patch.row < columns.first + width || patch.row + i >= n) return;
  Half* row = static_cast<Half*>(halves.data) + patch.index * halves.batch_stride + patch.row + i;
  const int64_t part = width * halves.column_stride;
  for (int j = warp_index(); j < kWarp; j += kWarps) {
    Half* entry = row + (width - 1 - patch.column - j) * halves.column_stride;
    const Half high = Half(storage.entries[i][j]);
    entry[0] = entry[2 * part] = entry[3 * part] = high;
    entry[part] = Half(storage.entries[i][j] - float(high));
  }
}

}  // namespace

void cholesky_equilibrate(const CholeskyProblem& problem, Stream stream) {
  require(problem.dtype == Dtype::kFloat32, "split panels are for float32");
  const int64_t patches = ceil_div(problem.n, kWarp);
  launch(equilibrate_kernel, {problem.batch * patches * patches, kThreads, sizeof(PatchStorage)},
         stream, problem);
}

void cholesky_panel(const CholeskyProblem& problem, Columns columns, const Matrices& halves,
                    Arena arena, Stream stream) {
  CholeskyProblem in_place = problem;
  in_place.a = problem.factor;
  cholesky_columns(in_place, columns, arena, stream);
  const int64_t blocks =
      problem.batch * ceil_div(problem.n, kWarp) * ceil_div(columns.width, kWarp);
  launch(split_kernel, {blocks, kThreads, sizeof(PatchStorage)}, stream, problem, columns, halves);
}

}  // namespace fl
