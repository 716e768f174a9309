// Queues the stages of the reduction, and surveys the matrices for those that cannot.
// See LAPACK's sytrd.
#include "core/collective.cuh"
#include "tridiagonal/reduction.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp, kEach = kWarp / kWarps;

// A block's part of the lower triangle: 32 rows by 32 columns.
struct Square {
  int64_t index;
  int row, column;

  FL_HOST_DEVICE static int count(int n) { return triangle_size(ceil_div(n, kWarp)); }

  FL_DEVICE explicit Square(int n) : index(blockIdx.x / count(n)) {
    const auto [down, across] = triangle_position(blockIdx.x % count(n));
    row = down * kWarp;
    column = across * kWarp;
  }

  // Calls visit(i, j, entry) in local coordinates, j ≤ i on the diagonal; zero beyond the matrix.
  template <class T, class Visit>
  FL_DEVICE void read(const Matrix<T>& a, int n, Visit visit) const {
    const bool row_major = a.row_major();
    T x[kEach];
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      const int slow = warp_index() + k * kWarps;
      const int i = row + (row_major ? slow : lane_index());
      const int j = column + (row_major ? lane_index() : slow);
      x[k] = a.load_hermitian(i, j, j <= i && i < n);
    }
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      const int slow = warp_index() + k * kWarps;
      visit(row_major ? slow : lane_index(), row_major ? lane_index() : slow, x[k]);
    }
  }
};

template <class T>
FL_KERNEL(kThreads, 1)
survey_kernel(Matrices a, Tridiagonal t, const int* done) {
  const Square square(t.n);
  if (done && done[square.index]) return;
  Real<T> largest = 0;
  bool coupled = false;
  square.read(Matrix<T>(a, square.index), t.n, [&](int i, int j, T x) {
    largest = fmax(largest, magnitude(x));
    coupled |= square.row + i != square.column + j && magnitude(x) != 0;
  });
  largest = block_max(largest, shared_memory<Real<T>>());
  coupled = sync_block_any(coupled);
  if (thread_index() == 0) {
    atomicMax(&t.status[square.index].largest, leading_bits(largest));
    if (coupled) atomicMax(&t.status[square.index].coupled, 1);
  }
}

template <class T>
FL_KERNEL(kThreads, 1)
scale_kernel(Reduction reduction) {
  using R = Real<T>;
  const int n = reduction.t.n, pitch = reduction.t.pitch;
  const Square square(n);
  const Status& status = reduction.t.status[square.index];
  if (square.row == 0 && thread_index() == 0) {
    reduction.t.skip[square.index] = is_skipped<R>(status);
    reduction.tau<T>(square.index, n) = 0;
  }
  if (is_skipped<R>(status)) return;
  if (const int i = square.row + thread_index(); square.column == 0 && thread_index() < kWarp) {
    store_global(reduction.reflector_end<T>(square.index, n) - i, T(R(i == n - 1)),
                 i < n && reduction.vectors);
    if (square.row == 0) reduction.clear_margins<T>(square.index, n, i);
  }

  const R down = Scaling(from_leading_bits<R>(status.largest)).down;
  auto tile = shared_memory<T[kWarp + 1]>();
  square.read(reduction.input<T>(square.index), n,
              [&](int i, int j, T x) { tile[i][j] = x * down; });
  sync_block();
  const auto out = Matrix<T>::column_major(reduction.rest<T>(square.index), pitch);
  const int i = lane_index();
  for (int j = warp_index(); j < kWarp; j += kWarps) {
    if (square.row + j < n && square.column + i < round_up(square.row + j + 1, Pack<T>::kSize)) {
      out.store(square.column + i, square.row + j, conj(tile[j][i]));
    }
  }
}

template <class T>
Launch over_squares(const Tridiagonal& t) {
  return {t.batch * Square::count(t.n), kThreads, kWarp * (kWarp + 1) * sizeof(T)};
}

void copy_scaled(const Reduction& reduction, Stream stream) {
  with_scalar(reduction.t.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(scale_kernel<T>, over_squares<T>(reduction.t), stream, reduction);
  });
}

}  // namespace

void survey(const Matrices& a, const Tridiagonal& t, const int* done, Stream stream) {
  clear_async(t.status, t.batch * sizeof(Status), stream);
  with_scalar(t.dtype, [&](auto scalar) {
    launch(survey_kernel<decltype(scalar)>, over_squares<decltype(scalar)>(t), stream, a, t, done);
  });
}

StageShape stage_shape(Dtype dtype, const ReductionStage& stage) {
  StageShape found;
  with_scalar(dtype, [&](auto scalar) { found = OnChip<decltype(scalar)>::shape(stage); });
  return found;
}

void tridiagonalize(const Matrices& a, const Tridiagonal& t, void* vectors, void* taus, void* spare,
                    Streaming streaming, const std::vector<ReductionStage>& stages, const int* done,
                    Arena arena, Stream stream) {
  require(!stages.empty(), "the plan has no reduction stage");
  const bool streamed = stages[0].size < t.n, surveyed = streamed || stages[0].side > 1;
  if (surveyed) survey(a, t, done, stream);
  if (!spare) spare = arena.take<char>(t.batch * t.n * t.n * size_of(t.dtype));
  Reduction reduction{t, a, sort_graded(a, t, surveyed, spare, stream), vectors, taus, nullptr};
  if (streamed || stages.size() > 1) {
    reduction.rests = arena.take<char>(t.batch * t.pitch * t.n * size_of(t.dtype));
  }
  if (streamed) {
    copy_scaled(reduction, stream);
    reduce_streamed(reduction, stages[0].size, streaming, arena, stream);
  }
  for (size_t s = 0; s < stages.size(); ++s) {
    const int stop = s + 1 < stages.size() ? stages[s + 1].size : 1;
    with_scalar(t.dtype, [&](auto scalar) {
      OnChip<decltype(scalar)>::reduce(reduction, stages[s], stop, streamed && s == 0, arena,
                                       stream);
    });
  }
}

}  // namespace fl
