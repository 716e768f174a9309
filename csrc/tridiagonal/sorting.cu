// Puts the large rows and columns of a graded matrix first. The reduction then keeps its grading,
// and with that the digits of its small eigenvalues.
#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "tridiagonal/tridiagonal.h"

namespace fl {
namespace {

constexpr int kMostThreads = 1024, kCopyThreads = 256;
// Rows within this ratio lose less than the accuracy tolerance allows in any order.
constexpr int kGraded = 256;
// Up to this size, the block that has sorted a matrix's rows also copies them.
constexpr int kOneLaunch = 512;

// Whether a row that is coupled to others has no entry of the given size beside its diagonal.
template <class T>
FL_DEVICE bool is_small_row(const Matrix<T>& a, int n, int i, Real<T> limit) {
  Real<T> largest = 0;
#pragma unroll 1
  for (int first = 0; first < n; first += 8 * kWarp) {
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const int j = first + k * kWarp + lane_index();
      largest = fmax(largest, magnitude(a.load_hermitian(i, j, j < n && j != i)));
    }
    if (ballot(largest >= limit)) return false;
  }
  return ballot(largest > 0);
}

// The lower triangle's columns from `first` to `end`, with a warp for each in turn.
template <class T>
FL_DEVICE void permute(const Matrix<T>& source, const int* order, int n, int first, int end,
                       const Matrix<T>& target) {
  for (int j = first + warp_index(); j < end; j += block_threads() / kWarp) {
#pragma unroll 4
    for (int i = j + lane_index(); i < n; i += kWarp) {
      target.store(i, j, source.load_hermitian(order[i], order[j]));
    }
  }
}

// A block for each matrix. In D B D, both a(i, i) and a(i, p)² / a(p, p) are about d(i)².
template <class T>
FL_KERNEL(kMostThreads, 1)
order_kernel(Matrices all, Tridiagonal t, bool surveyed, Matrices sorted) {
  using R = Real<T>;
  const int n = t.n, threads = block_threads();
  const int64_t index = blockIdx.x;
  const Matrix<T> a(all, index);
  for (int64_t i = global_thread_index(); i < t.cleared_count; i += t.batch * threads)
    t.cleared[i] = 0;
  if (surveyed && !t.status[index].coupled) return void(t.graded[index] = false);
  const auto diagonal = [&](int i) { return magnitude(real(a.load(i, i, i < n))); };
  R top = 0;
  for (int i = thread_index(); i < n; i += threads) top = fmax(top, diagonal(i));
  top = block_max(top, shared_memory<R>());

  bool graded = false;
  for (int first = warp_index() * kWarp; first < n && !graded; first += threads) {
    const int i = first + lane_index();
    unsigned suspects = ballot(i < n && is_finite(top) && diagonal(i) < top / kGraded);
    for (; suspects && !graded; suspects &= suspects - 1) {
      graded = is_small_row(a, n, first + __ffs(suspects) - 1, top / sqrt(R(kGraded)));
    }
  }
  graded = sync_block_any(graded);
  if (thread_index() == 0) t.graded[index] = graded;
  if (!graded) return;

  R place = 0;
  for (int i = thread_index(); i < n; i += threads) place = diagonal(i) == top ? R(i) : place;
  const int p = block_max(place, shared_memory<R>());
  R* scales = t.scale<R>(index);
  for (int i = thread_index(); i < n; i += threads) {
    const R entry = magnitude(a.load_hermitian(i, p));
    scales[i] = fmax(diagonal(i), entry * (entry / top));
  }
  sync_block();
  int* order = t.order + index * t.pitch;
  for (int i = thread_index(); i < n; i += threads) order[n - 1 - rank_of(scales, n, i)] = i;
  if (n > kOneLaunch) return;
  sync_block();
  permute(a, order, n, 0, n, Matrix<T>(sorted, index));
}

template <class T>
FL_KERNEL(kCopyThreads, 1)
permute_kernel(Matrices a, Tridiagonal t, Matrices sorted) {
  const int n = t.n, strips = ceil_div(n, kWarp), first = blockIdx.x % strips * kWarp;
  const int64_t index = blockIdx.x / strips;
  if (!t.graded[index]) return;
  permute(Matrix<T>(a, index), t.order + index * t.pitch, n, first, lesser(n, first + kWarp),
          Matrix<T>(sorted, index));
}

}  // namespace

Matrices sort_graded(const Matrices& a, const Tridiagonal& t, bool surveyed, void* room,
                     Stream stream) {
  const int64_t entries = int64_t(t.n) * t.n;
  const Matrices sorted{room, entries, 1, t.n, false};
  with_scalar(t.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const int threads = lesser(kMostThreads, round_up(t.n, kWarp));
    launch(order_kernel<T>, {t.batch, threads, kWarp * sizeof(double)}, stream, a, t, surveyed,
           sorted);
    if (t.n <= kOneLaunch) return;
    launch(permute_kernel<T>, {t.batch * ceil_div(t.n, kWarp), kCopyThreads}, stream, a, t, sorted);
  });
  return sorted;
}

}  // namespace fl
