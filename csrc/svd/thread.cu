// The SVD and the polar decomposition up to 4×4: a thread runs one-sided Jacobi on a whole matrix
// in registers. See LAPACK's gesvj.
//
// Rotations make the columns of B V orthogonal, where B is the one of A and Aᴴ that is not wide:
// Hestenes, "Inversion of matrices by biorthogonalization", 1958. The left vectors come from QR of
// the sorted columns, and not from their directions, so they are a whole basis at any rank.
#include "core/phase.cuh"
#include "eigh_small/rotation.cuh"
#include "qr/in_registers.cuh"
#include "svd/columns.cuh"

namespace fl {
namespace {

template <class T, int N>
struct SmallSvd {
  using R = Real<T>;
  using RegisterTile = typename LaneGroup<T, N>::RegisterTile;
  RegisterTile left, right;
  R squares[N], up;
  int info;
  bool reflects = false;  // Whether the product of the real bases' determinants is -1.

  FL_DEVICE SmallSvd(LaneGroup<T, N>& group, const Matrices& batch, int rows, int columns) {
    const Matrix<T> a(batch, group.number);
    left =
        group.load(rows < columns ? a.adjoint() : a, greater(rows, columns), lesser(rows, columns));
    R largest = 0;
    group.for_each(left, [&](int, int, T x) { largest = fmax(largest, magnitude(x)); });
    const Scaling<R> scaling(largest);
    group.for_each(left, [&](int, int, T& x) {
      x = is_finite(largest) ? x * scaling.down * R(kJacobiLift) : T(0);
    });
    up = scaling.up;
    info = !orthogonalize() ? kInaccurate : is_finite(largest) ? kSolved : kNotFinite;
    sort();
    if (info == kSolved && !is_finite(scaled_value(0) * up)) info = kInaccurate;
  }

  FL_DEVICE R scaled_value(int j) const { return sqrt(squares[j]) / R(kJacobiLift); }

  FL_DEVICE void measure() {
#pragma unroll
    for (int j = 0; j < N; ++j) {
      squares[j] = 0;
#pragma unroll
      for (int i = 0; i < N; ++i) squares[j] += squared(left.at[j][i]);
    }
  }

  // The least of the rows' and columns' largest entries that is not zero.
  FL_DEVICE R least_line() {
    R lines[2 * N] = {}, least = kInfinity<R>;
    LaneGroup<T, N>::for_each(left, [&](int i, int j, T x) {
      const R size = fmax(fabs(real(x)), fabs(imag(x)));
      lines[i] = fmax(lines[i], size), lines[N + j] = fmax(lines[N + j], size);
    });
#pragma unroll
    for (int k = 0; k < 2 * N; ++k) least = lines[k] > 0 ? fmin(least, lines[k]) : least;
    return least;
  }

  // Returns whether another sweep might be needed.
  FL_DEVICE bool rotate(int p, int q, Orthogonality<R> test) {
    T product = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) product = add_product(product, conj(left.at[p][i]), left.at[q][i]);
    const R limit = test.limit(squares[p], squares[q]);
    if (squared(product) <= limit / 4) return false;
    const auto rotation = Rotation<T>::annihilating(squares[p], squares[q], product);
    squares[p] -= rotation.shift;
    squares[q] += rotation.shift;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      rotation.apply_right(left.at[p][i], left.at[q][i]);
      rotation.apply_right(right.at[p][i], right.at[q][i]);
    }
    return squared(product) > 16 * limit;
  }

  FL_DEVICE bool orthogonalize() {
    LaneGroup<T, N>::for_each(right, [](int i, int j, T& x) { x = R(i == j); });
    const Orthogonality<R> test(least_line());
    bool unsettled = true;
#pragma unroll 1
    for (int sweep = 0;; ++sweep) {
      measure();
      if (!unsettled || sweep == kMaxSweeps) return !unsettled;
      unsettled = false;
#pragma unroll
      for (int p = 0; p < N; ++p) {
#pragma unroll
        for (int q = p + 1; q < N; ++q) unsettled |= rotate(p, q, test);
      }
    }
  }

  // Equal columns keep their order, so the padding stays last.
  FL_DEVICE void sort() {
#pragma unroll
    for (int pass = 0; pass < N; ++pass) {
#pragma unroll
      for (int j = pass % 2; j + 1 < N; j += 2) {
        const bool inverted = squares[j + 1] > squares[j];
        reflects ^= inverted;
        swap_if(inverted, squares[j], squares[j + 1]);
#pragma unroll
        for (int i = 0; i < N; ++i) {
          swap_if(inverted, left.at[j][i], left.at[j + 1][i]);
          swap_if(inverted, right.at[j][i], right.at[j + 1][i]);
        }
      }
    }
  }

  FL_DEVICE void form_vectors(int count, bool wide) {
    const RegisterQr<T, N> qr(left, count);
    left = qr.q();
#pragma unroll
    for (int j = 0; j < N; ++j) {
      renormalize(right.at[j]);
      const R sign = real(qr.packed.at[j][j]) < 0 ? -1 : 1;
      reflects ^= (sign < 0) != (real(qr.taus[j]) != 0);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        left.at[j][i] = left.at[j][i] * sign;
        swap_if(wide, left.at[j][i], right.at[j][i]);
      }
      const T factor = fix_phase<N>(N, [&](int i) -> T& { return right.at[j][i]; });
#pragma unroll
      for (int i = 0; i < N; ++i) left.at[j][i] = left.at[j][i] * factor;
    }
  }
};

template <class T, int N>
FL_KERNEL((LaneGroup<T, N>::kThreads), 1)
svd_thread_kernel(SvdProblem problem) {
  using R = Real<T>;
  const int rows = problem.rows, columns = problem.columns, count = problem.count();
  LaneGroup<T, N> group(problem.batch);
  SmallSvd<T, N> svd(group, problem.a, rows, columns);
  const int info = svd.info;
  store_global(problem.info + group.number, info, group.active);
  R* values = static_cast<R*>(problem.values) + group.number * count;
#pragma unroll
  for (int j = 0; j < N; ++j) {
    store_global(values + j, info ? kNan<R> : svd.scaled_value(j) * svd.up,
                 group.active && j < count);
  }
  if (!problem.u) return;
  svd.form_vectors(count, rows < columns);
  group.for_each(svd.left, [&](int, int, T& x) { x = info ? not_a_number<T>() : x; });
  group.for_each(svd.right, [&](int, int, T& x) { x = info ? not_a_number<T>() : conj(x); });
  group.store_columns(problem.u, rows, problem.u_columns(), svd.left);
  group.store_columns(problem.vh, columns, problem.v_columns(), svd.right);
}

template <class T, int N>
FL_KERNEL((LaneGroup<T, N>::kThreads), 1)
polar_thread_kernel(PolarProblem problem) {
  using R = Real<T>;
  const int rows = problem.rows, columns = problem.columns, count = lesser(rows, columns);
  LaneGroup<T, N> group(problem.batch);
  SmallSvd<T, N> svd(group, problem.a, rows, columns);
  store_global(problem.info + group.number, svd.info, group.active);
  svd.form_vectors(count, rows < columns);
  typename LaneGroup<T, N>::RegisterTile u = {}, h = {};
#pragma unroll
  for (int k = 0; k < N; ++k) {
    const R sign = k >= count ? 0 : k == count - 1 && problem.special && svd.reflects ? -1 : 1;
    const R value = sign * svd.scaled_value(k);
    group.for_each(u, [&](int i, int j, T& x) {
      const T right = conj(svd.right.at[k][j]);
      x = add_product(x, svd.left.at[k][i] * sign, right);
      h.at[j][i] = add_product(h.at[j][i], svd.right.at[k][i] * value, right);
    });
  }
  h = group.hermitian(h);
  group.for_each(u, [&](int, int, T& x) { x = svd.info ? not_a_number<T>() : x; });
  group.for_each(h, [&](int, int, T& x) { x = svd.info ? not_a_number<T>() : x * svd.up; });
  group.store_columns(problem.u, rows, columns, u);
  group.store_columns(problem.h, columns, columns, h);
}

// Calls body(scalar, size).
template <class Problem, class Body>
void with_tile(const Problem& problem, Body body) {
  with_scalar(problem.dtype, [&](auto scalar) {
    with_size<3, 4>(greater(problem.rows, problem.columns), [&](auto size) { body(scalar, size); });
  });
}

}  // namespace

void svd_thread(const SvdProblem& problem, Stream stream) {
  with_tile(problem, [&](auto scalar, auto size) {
    using T = decltype(scalar);
    constexpr int N = decltype(size)::value;
    launch(svd_thread_kernel<T, N>, LaneGroup<T, N>::shape(problem.batch), stream, problem);
  });
}

void polar_thread(const PolarProblem& problem, Stream stream) {
  with_tile(problem, [&](auto scalar, auto size) {
    using T = decltype(scalar);
    constexpr int N = decltype(size)::value;
    launch(polar_thread_kernel<T, N>, LaneGroup<T, N>::shape(problem.batch), stream, problem);
  });
}

}  // namespace fl
