// eigh for n ≤ 32 at small batches: a block runs parallel round-robin Jacobi in shared memory.
// See Brent and Luk, "The solution of singular-value and symmetric eigenvalue problems on
// multiprocessor arrays", 1985.
//
// Positions 2I and 2I + 1 form pair I, and thread (I, J) rotates one 2×2 piece of A and of V.
// Instead of choosing new pairs, each round writes its results to the next round's positions in a
// second buffer, so a round has fixed addresses and one barrier. Every fourth also carries the
// convergence vote. Every warp computes all the rotations itself, to save a second barrier. V is a
// round behind, so that its work fills the wait for the next rotations.
#include "core/collective.cuh"
#include "core/matrix.cuh"
#include "core/phase.cuh"
#include "eigh_small/eigh_small.h"
#include "eigh_small/grading.cuh"
#include "eigh_small/rotation.cuh"

namespace fl {
namespace {

constexpr int kRoundsPerVote = 4;

// A quarter for each entry of the 2×2 pieces. A warp reads a few rows of one, which fill the banks.
// The margin moves the entries that turn the ring's corners into the bank that the others vacate.
template <class T, int kMaxPairs>
struct Quartered {
  struct Quarter {
    T at[kMaxPairs][kMaxPairs], margin[2];
  } quarters[4];

  FL_DEVICE T& piece(int k, int I, int J) { return quarters[k].at[I][J]; }
  FL_DEVICE T& operator()(int i, int j) { return piece(i % 2 * 2 + j % 2, i / 2, j / 2); }
};

template <class T, int kMaxPairs>
struct Storage {
  Quartered<T, kMaxPairs> a[2], v[2];
  Real<T> values[2 * kMaxPairs];
  int order[2 * kMaxPairs];
};

// Returns whether it converged. The result is in the first buffers.
template <bool kVectors, class T, int kMaxPairs>
FL_DEVICE bool diagonalize(Storage<T, kMaxPairs>& storage, int size, Real<T> least) {
  const int I = thread_index() / kMaxPairs, J = thread_index() % kMaxPairs;
  T *a_places[4], *v_places[4];  // In the first buffers.
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int column = next_position(2 * J + k % 2, size);
    a_places[k] = &storage.a[0](next_position(2 * I + k / 2, size), column);
    v_places[k] = &storage.v[0](2 * I + k / 2, column);
  }
  constexpr int kBuffer = sizeof(Quartered<T, kMaxPairs>) / sizeof(T);
  const auto rotate_vectors = [&](const Rotation<T>& rotation, int from) {
    T v[2][2];
#pragma unroll
    for (int k = 0; k < 4; ++k) v[k / 2][k % 2] = storage.v[from].piece(k, I, J);
#pragma unroll
    for (int k = 0; k < 2; ++k) rotation.apply_right(v[k][0], v[k][1]);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (kVectors) v_places[k][(1 - from) * kBuffer] = v[k / 2][k % 2];
    }
  };

  Rotation<T> right;
  // Returns whether the thread's piece needs more rounds.
  const auto round = [&](int from, bool votes) {
    const int to = 1 - from;
    auto& a = storage.a[from];
    const Real<T> p = real(a.piece(0, J, J)), q = real(a.piece(3, J, J));
    const T g = a.piece(1, J, J);
    T x[2][2];
#pragma unroll
    for (int k = 0; k < 4; ++k) x[k / 2][k % 2] = a.piece(k, I, J);
    rotate_vectors(right, to);
    right = Rotation<T>::annihilating(p, q, g);
    if (!is_coupled(g, p, q, least)) right = {};
    const Rotation<T> left{shuffle(right.c, I), shuffle(right.s, I)};
#pragma unroll
    for (int k = 0; k < 2; ++k) right.apply_right(x[k][0], x[k][1]);
#pragma unroll
    for (int k = 0; k < 2; ++k) left.apply_left(x[0][k], x[1][k]);
    bool coupled = false;
    if (votes) {
      const Real<T> across[2] = {p - right.shift, q + right.shift};
      const Real<T> down[2] = {shuffle(across[0], I), shuffle(across[1], I)};
#pragma unroll
      for (int k = 0; k < 4; ++k)
        coupled |= is_coupled(x[k / 2][k % 2], down[k / 2], across[k % 2], least);
    }
    if (I == J) {
      x[0][0] = p - right.shift;
      x[1][1] = q + right.shift;
      x[0][1] = x[1][0] = 0;
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) a_places[k][to * kBuffer] = x[k / 2][k % 2];
    return I != J && coupled;
  };
#pragma unroll 1
  for (int done = 0; done < kMaxSweeps * size; done += kRoundsPerVote) {
#pragma unroll
    for (int r = 0; r < kRoundsPerVote - 1; ++r) {
      round(r % 2, false);
      sync_block();
    }
    if (sync_block_any(round(1, true))) continue;
    rotate_vectors(right, 1);
    return true;
  }
  return false;
}

// Without kVectors nothing stores the vectors, and the compiler drops their work.
template <class T, int kMaxPairs, bool kVectors>
FL_DEVICE void solve(const EighProblem& problem, int64_t index) {
  using R = Real<T>;
  auto& storage = *shared_memory<Storage<T, kMaxPairs>>();
  const int n = problem.n, t = thread_index();
  // An odd matrix gains a zero row and column at position 0, which never moves or rotates.
  const int pad = n % 2, size = n + pad;
  const Matrix<T> source(problem.a, index);

  T x[4];
  R largest = 0;
  bool coupled = false;
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int i = t / kMaxPairs * 2 + k / 2 - pad, j = t % kMaxPairs * 2 + k % 2 - pad;
    x[k] = source.load_hermitian(i, j, lesser(i, j) >= 0 && greater(i, j) < n);
    largest = fmax(largest, magnitude(x[k]));
    coupled |= i != j && magnitude(x[k]) != 0;
  }
  largest = block_max(largest, storage.values);
  const Scaling<R> scaling(largest);
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int i = t / kMaxPairs * 2 + k / 2, j = t % kMaxPairs * 2 + k % 2;
    storage.a[0](i, j) = x[k] * scaling.down;
    storage.v[0](i, j) = R(i == j);
    storage.v[1](i, j) = R(i == next_position(j, size));  // The same, a round earlier.
  }
  bool graded = false;
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const auto makes_large = [&](int c) {
      return is_large(magnitude(x[2 * r + c]) * scaling.down,
                      t / kMaxPairs == t % kMaxPairs && c == r);
    };
    const bool large = group_ballot(makes_large(0) || makes_large(1), kMaxPairs);
    graded |= !large && (magnitude(x[2 * r]) > 0 || magnitude(x[2 * r + 1]) > 0);
  }
  graded = sync_block_any(graded);
  coupled = sync_block_any(coupled);

  const R least = graded ? kEpsilon<T> : 1;
  const bool solved =
      uniform(is_finite(largest)) && (!coupled || diagonalize<kVectors>(storage, size, least));
  const R value = solved && t < n ? real(storage.a[0](t + pad, t + pad)) : R(0);
  if (t < n) storage.values[t] = value;
  const bool failed = sync_block_any(!solved || !is_finite(value * scaling.up));
  if (t == 0)
    problem.info[index] = !failed ? kSolved : is_finite(largest) ? kInaccurate : kNotFinite;
  if (t < n) {
    const int rank = failed ? t : rank_of(storage.values, n, t);
    static_cast<R*>(problem.values)[index * n + rank] = failed ? kNan<R> : value * scaling.up;
    storage.order[rank] = t;
  }
  if (!kVectors) return;

  // Rounded rotations let the columns' lengths drift; their angles stay accurate.
  auto& v = storage.v[0];
  sync_block();
  T* vectors = static_cast<T*>(problem.vectors) + index * n * n;
  for (int j = warp_index(), i = lane_index(); j < n; j += block_threads() / kWarp) {
    T entry = i < n ? v(i + pad, storage.order[j] + pad) : T(0);
    entry = entry * inverse_sqrt(group_sum(squared(entry)));
    const Phase<T> phase{group_max(Phase<T>::size(entry))};
    const int place = __ffs(ballot(phase.qualifies(entry))) - 1;
    entry = entry * phase.factor(shuffle(entry, place & (kWarp - 1)));
    if (i < n) vectors[j * n + i] = failed ? not_a_number<T>() : i == place ? phase.peak() : entry;
  }
}

// A block has `span` matrices, of which it solves all, or else those that are left to it.
template <class T, int kMaxPairs, bool kVectors>
FL_KERNEL(kMaxPairs* kMaxPairs, 1)
eigh_jacobi_kernel(EighProblem problem, int span, bool all) {
  const int64_t first = int64_t(blockIdx.x) * span, mine = first + lane_index();
  const bool present = !all && lane_index() < span && mine < problem.batch;
  unsigned waiting = all ? 1 : ballot(load_global(problem.info + mine, present) == kLeftToJacobi);
#pragma unroll 1
  for (; waiting; waiting &= waiting - 1) {
    if (!all) sync_block();
    solve<T, kMaxPairs, kVectors>(problem, first + __ffs(waiting) - 1);
  }
}

void launch_jacobi(const EighProblem& problem, int span, bool all, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<16, 32>(problem.n, [&](auto size) {
      using T = decltype(scalar);
      constexpr int kPairs = decltype(size)::value / 2;
      const int threads = round_up(ceil_div(problem.n, 2) * kPairs, kWarp);
      launch(problem.vectors ? eigh_jacobi_kernel<T, kPairs, true>
                             : eigh_jacobi_kernel<T, kPairs, false>,
             {ceil_div(problem.batch, span), threads, sizeof(Storage<T, kPairs>)}, stream, problem,
             span, all);
    });
  });
}

}  // namespace

void eigh_block_jacobi(const EighProblem& problem, Stream stream) {
  launch_jacobi(problem, 1, true, stream);
}

// Few blocks end soon if nothing is left.
void eigh_remaining(const EighProblem& problem, Stream stream) {
  launch_jacobi(problem, lesser<int64_t>(kWarp, ceil_div(problem.batch, 2048)), false, stream);
}

}  // namespace fl
