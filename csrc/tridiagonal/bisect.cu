// The eigenvalues of a tridiagonal matrix by Sturm counts. A group of lanes has an eigenvalue, and
// cuts its interval at as many points: one for full batches, more to shorten the wait for few.
// See LAPACK's stebz.
//
// All groups of a matrix start from one interval and cut it the same number of times, so their
// results ascend even where rounding makes the counts inconsistent.
#include "core/collective.cuh"
#include "tridiagonal/tridiagonal.h"

namespace fl {
namespace {

constexpr int kThreads = 64;

// Counts the sign changes among the leading minors of T - shift, which take no division: Wilkinson,
// "Calculation of the eigenvalues of a symmetric tridiagonal matrix by the method of bisection",
// 1962.
//
// With T's radius in [1, 2) and no coupling under eps / 16, a row multiplies the size of the last
// two minors by 2⁻⁵⁶ to 2³ in float32. So T is scaled by kRadius, which centres that range, and the
// minors are brought back every four rows.
template <class R>
class SturmCounter {
  static constexpr int kPack = Pack<R>::kSize, kChunk = kWarp * kPack, kRun = 16;

 public:
  static constexpr R kRadius = 1 << 28;
  struct Storage {
    Pack<R> d[kWarp], squares[kWarp];
  };

  // Multiplying by `down` brings the radius into [1, 2).
  FL_DEVICE SturmCounter(const R* d, const R* e, int n, R down)
      : d_(d), e_(e), n_(n), scale_(down * kRadius) {}

  // By a whole warp.
  FL_DEVICE int count_below(R shift) const {
    Storage& rows = shared_memory<Storage>()[warp_index()];
    R minor = 1, earlier = 0;
    unsigned signs = 0;
    int count = 0;
    shift *= scale_;
#pragma unroll 1
    for (int first = 0; first < n_; first += kChunk) {
      stage(first, rows);
#pragma unroll 1
      for (int run = 0; run < lesser(kChunk, n_ - first); run += kRun) {
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          const Pack<R> d = rows.d[run / kPack + i / kPack];
          const Pack<R> squares = rows.squares[run / kPack + i / kPack];
          const R next = fma(d.at[i % kPack] - shift, minor, -squares.at[i % kPack] * earlier);
          signs = signs << 1 | unsigned(leading_bits(next)) >> 31;
          earlier = minor;
          minor = next;
          if (i % 4 < 3) continue;
          const int size = leading_bits(fma(fabs(earlier), kRadius, fabs(minor)));
          const R back = from_leading_bits<R>(~size & leading_bits(kInfinity<R>));
          minor *= back;
          earlier *= back;
        }
        count += __popc((signs ^ signs >> 1) & ((1u << kRun) - 1));
      }
    }
    return count;
  }

 private:
  const R *const d_, *const e_;
  const int n_;
  const R scale_;

  // The rows beyond T lie above every shift.
  FL_DEVICE void stage(int first, Storage& rows) const {
    Pack<R> d, squares;
#pragma unroll
    for (int p = 0; p < kPack; ++p) {
      const int i = first + lane_index() * kPack + p;
      const R entry = load_global(d_ + i, i < n_), e = load_global(e_ + i - 1, 0 < i && i < n_);
      d.at[p] = i < n_ ? entry * scale_ : 3 * kRadius;
      squares.at[p] = squared(fmax(fabs(e * scale_), kEpsilon<R> / 16 * kRadius));
    }
    sync_warp();
    rows.d[lane_index()] = d;
    rows.squares[lane_index()] = squares;
    sync_warp();
  }
};

// The same by the pivots of T - shift, which is slower but keeps the digits of small entries.
template <class R>
FL_DEVICE int count_pivots_below(const R* d, const R* e, int n, R shift) {
  constexpr R kLeast = kSmallestNormal<R> / kEpsilon<R> / kEpsilon<R>;
  R pivot = 1;
  int count = 0;
#pragma unroll 8
  for (int i = 0; i < n; ++i) {
    const R square = squared(load_global(e + i - 1, i > 0));
    pivot = fma(-square, fast_reciprocal(pivot), d[i] - shift);
    pivot = fabs(pivot) < kLeast ? -kLeast : pivot;
    count += pivot < 0;
  }
  return count;
}

// Cuts the interval by the order of floating-point numbers, so that a small eigenvalue gets all of
// its digits. A magnitude's bits are its place in that order.
template <class R>
FL_DEVICE R bisect_graded(const R* d, const R* e, int n, int j, R radius, int lanes) {
  using Bits = std::conditional_t<kIsSingle<R>, uint32_t, uint64_t>;
  Bits zero;
  memcpy(&zero, &radius, sizeof(R));
  const auto number = [&](Bits place) {
    const Bits size = place < zero ? zero - place : place - zero;
    R x;
    memcpy(&x, &size, sizeof(R));
    return place < zero ? -x : x;
  };
  Bits low = 0, high = 2 * zero;
  while (ballot(high - low > 1)) {
    const Bits step = (high - low + lanes) / (lanes + 1);
    const auto point = [&](int k) { return low + lesser<Bits>(step * k, high - low); };
    const int below = count_pivots_below(d, e, n, number(point(lane_index() % lanes + 1)));
    const int passed = __popc(group_ballot(below <= j, lanes));
    if (high - low <= 1) continue;
    const Bits before = point(passed), after = passed < lanes ? point(passed + 1) : high;
    low = before, high = after;
  }
  return number(high);
}

template <class R>
FL_KERNEL(kThreads, 1)
bisect_kernel(Tridiagonal t, R* values, int lanes, int steps) {
  const int n = t.n, warps = ceil_div(n * lanes, kWarp);
  const int64_t index = global_warp_index() / warps;
  if (index >= t.batch || t.skip[index]) return;
  const int j = (global_warp_index() % warps * kWarp + lane_index()) / lanes,
            lane = lane_index() % lanes;
  const R *d = t.diagonal<R>(index), *e = t.coupling<R>(index);

  R radius = 0;
  for (int i = lane_index(); i < n; i += kWarp) {
    radius = fmax(radius, fabs(d[i]) + (i > 0 ? fabs(e[i - 1]) : 0) + (i < n - 1 ? fabs(e[i]) : 0));
  }
  R high = group_max(radius) * (1 + 4 * kEpsilon<R>), low = -high;
  if (t.graded[index]) {
    const R value = bisect_graded(d, e, n, j, high, lanes);
    return store_global(values + index * t.pitch + j, value, j < n && lane == 0);
  }
  const SturmCounter<R> counter(d, e, n, Scaling(high).down);
  const R share = R(lane + 1) / (lanes + 1);
  for (int step = 0; step < steps; ++step) {
    const R point = fma(high - low, share, low);
    const int passed = __popc(group_ballot(counter.count_below(point) <= j, lanes));
    const R before = shuffle(point, greater(passed - 1, 0), lanes),
            after = shuffle(point, passed, lanes);
    if (passed > 0) low = before;
    if (passed < lanes) high = after;
  }
  if (j < n && lane == 0) values[index * t.pitch + j] = (low + high) / 2;
}

}  // namespace

void bisect(const Tridiagonal& t, void* values, int lanes, Stream stream) {
  with_scalar(t.dtype, [&](auto scalar) {
    using R = Real<decltype(scalar)>;
    const int64_t threads = t.batch * round_up(t.n * lanes, kWarp);
    const int steps = std::ceil((std::numeric_limits<R>::digits + 3) / std::log2(lanes + 1));
    const size_t shared = kThreads / kWarp * sizeof(typename SturmCounter<R>::Storage);
    launch(bisect_kernel<R>, {ceil_div(threads, kThreads), kThreads, shared}, stream, t,
           static_cast<R*>(values), lanes, steps);
  });
}

}  // namespace fl
