// The steps of the gradients of eigh and the SVD that are not products.
#include "core/pairs.cuh"
#include "gaps/ties.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256;

// A group of lanes for each column of a batch. One beyond the last repeats its work.
struct Column {
  int lanes, lane, j;
  int64_t index;
  bool active;

  static int lanes_for(int rows) {
    int lanes = 1;
    while (lanes < kWarp && 4 * lanes < rows) lanes *= 2;
    return lanes;
  }

  static Launch shape(int64_t columns, int lanes) {
    return {ceil_div(columns * lanes, kThreads), kThreads};
  }

  FL_DEVICE Column(int64_t batch, int columns, int width)
      : lanes(width), lane(threadIdx.x % width) {
    const int64_t number = global_thread_index() / lanes;
    j = number % columns;
    index = lesser(number / columns, batch - 1);
    active = index == number / columns;
  }

  template <class T>
  FL_DEVICE Real<T> largest(const Matrices& batch, int rows) const {
    const Matrix<T> matrix(batch, index);
    Real<T> found = 0;
#pragma unroll 8
    for (int i = lane; i < (batch.data ? rows : 0); i += lanes) {
      found = fmax(found, magnitude(matrix.load(i, j)));
    }
    return group_max(found, lanes);
  }
};

template <class T>
FL_DEVICE T inner_entry(const Basis& basis, int64_t index, int i, int j) {
  return Matrix<T>(basis.inner, index).load(i, j, basis.inner.data);
}

template <class T>
FL_DEVICE VectorNote<Real<T>>* notes_of(const GapProblem& problem, int64_t index) {
  return static_cast<VectorNote<Real<T>>*>(problem.notes) + index * problem.n;
}

template <class T>
FL_KERNEL(kThreads, 1)
note_vectors_kernel(GapProblem problem, int lanes) {
  using R = Real<T>;
  const Column column(problem.batch, problem.n, lanes);
  const int64_t index = column.index;
  const auto plain = [&](int k) {
    VectorNote<R> note = plain_note<R>(problem, index, k);
    note.along = real(inner_entry<T>(problem.left, index, k, k) +
                      inner_entry<T>(problem.right, index, k, k));
    return note;
  };
  const int j = column.j;
  VectorNote<R> note = plain(j);
  note.size = column.largest<T>(problem.left.seed, problem.left.rows) +
              column.largest<T>(problem.right.seed, problem.right.rows);
  if (column.lane != 0 || !column.active) return;
  const Ties<T> ties(problem, index);
  const auto is_tied = [&](int k) {
    return k >= 0 && ties.is_near(plain_note<R>(problem, index, k).value - note.value);
  };
  if (is_tied(j - 1) || is_tied(j + 1) || (problem.singular && ties.is_near(note.value))) {
    note = ties.template settled<4>(note, problem.n, plain);
  }
  notes_of<T>(problem, index)[j] = note;
}

template <class T>
FL_KERNEL(PairedSquares<T>::kThreads, 2)
hermitian_gaps_kernel(GapProblem problem) {
  const PairedSquares<T> squares(problem.n);
  const Ties<T> ties(problem, squares.index);
  const auto* notes = notes_of<T>(problem, squares.index);
  const Matrix<T> inner(problem.left.inner, squares.index), out(problem.out, squares.index);
  squares.rewrite(inner, out, true, [&](int i, int j, T x, T mirrored) {
    return i == j ? T(notes[i].seed) : ties.over_gap(x, mirrored, notes[i], notes[j]);
  });
}

// A thread for each entry. The two bases turn together by the gaps, and apart by the sums.
template <class T>
FL_KERNEL(kThreads, 1)
singular_gaps_kernel(GapProblem problem) {
  using R = Real<T>;
  const int n = problem.n, i = global_thread_index() % n, j = global_thread_index() / n % n;
  const int64_t index = global_thread_index() / n / n;
  if (index >= problem.batch) return;
  const Ties<T> ties(problem, index);
  const VectorNote<R> row = notes_of<T>(problem, index)[i], column = notes_of<T>(problem, index)[j];
  const T left = inner_entry<T>(problem.left, index, i, j);
  const T right = inner_entry<T>(problem.right, index, i, j);
  const T left_mirror = conj(inner_entry<T>(problem.left, index, j, i));
  const T right_mirror = conj(inner_entry<T>(problem.right, index, j, i));
  T entry =
      i == j ? T(row.seed) : ties.over_gap(left + right, left_mirror + right_mirror, row, column);
  const T apart = (left - left_mirror) * R(0.5) - (right - right_mirror) * R(0.5);
  const R sum = row.value + column.value;
  const bool vanishes =
      ties.vanishes(magnitude(apart), sum, row.size + column.size, row.idle && column.idle);
  if ((i != j || kIsComplex<T>) && !vanishes) entry = entry + ties.divided(apart, sum);
  Matrix<T>(problem.out, index).store(i, j, entry);
}

template <class T>
FL_KERNEL(kThreads, 1)
add_outside_kernel(GapProblem problem, Outside outside, int lanes) {
  const Column column(problem.batch, problem.n, lanes);
  const int j = column.j;
  const Real<T> largest = column.largest<T>(outside.part, outside.rows);
  const auto note = notes_of<T>(problem, column.index)[j];
  const Ties<T> ties(problem, column.index);
  if (!column.active || ties.vanishes(largest, note.value, note.size, note.idle)) return;
  const Matrix<T> part(outside.part, column.index), out(problem.out, column.index);
#pragma unroll 4
  for (int i = column.lane; i < outside.rows; i += lanes) {
    out.store(i, j, out.load(i, j) + ties.divided(part.load(i, j), note.value));
  }
}

// The convention keeps the peak of a vector real, so its seed takes up the turn that the loss asks
// of the whole vector: g[p] -= i Im(vᴴ g) / v[p].
template <class T>
FL_KERNEL(kThreads, 1)
turn_phases_kernel(GapProblem problem, int columns, int lanes) {
  using R = Real<T>;
  const Column column(problem.batch, columns, lanes);
  const int j = column.j, rows = problem.right.rows;
  const auto turn_of = [&](const Basis& basis, bool present) {
    const Matrix<T> vectors(basis.vectors, column.index), seed(basis.seed, column.index);
    R sum = 0;
#pragma unroll 4
    for (int i = column.lane; i < (present && basis.seed.data ? basis.rows : 0); i += lanes) {
      sum += imag(conj(vectors.load(i, j)) * seed.load(i, j));
    }
    return sum;
  };
  const R turn =
      group_sum(turn_of(problem.right, true) + turn_of(problem.left, j < problem.n), lanes);
  const Matrix<T> vectors(problem.right.vectors, column.index);
  R mine = -1;
  int place = rows;
  for (int i = column.lane; i < rows; i += lanes) {
    const R entry = real(vectors.load(i, j));
    if (entry > mine) mine = entry, place = i;
  }
  const R peak = group_max(mine, lanes);
  place = group_min(mine == peak ? place : rows, lanes);
  const Matrix<T> seed(problem.right.seed, column.index), out(problem.out, column.index);
  for (int i = column.lane; i < rows; i += lanes) {
    const T change = from_parts<T>(0, i == place ? turn / peak : R(0));
    out.store(i, j, seed.load(i, j, problem.right.seed.data) - change, column.active);
  }
}

}  // namespace

void note_vectors(const GapProblem& problem, Stream stream) {
  const int lanes = Column::lanes_for(greater(problem.left.rows, problem.right.rows));
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(note_vectors_kernel<decltype(scalar)>, Column::shape(problem.batch * problem.n, lanes),
           stream, problem, lanes);
  });
}

void divide_by_gaps(const GapProblem& problem, Stream stream) {
  const int64_t batch = problem.batch, n = problem.n;
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    if (problem.singular) {
      launch(singular_gaps_kernel<T>, {ceil_div(batch * n * n, kThreads), kThreads}, stream,
             problem);
    } else {
      launch(hermitian_gaps_kernel<T>, PairedSquares<T>::shape(batch, n), stream, problem);
    }
  });
}

void add_outside(const GapProblem& problem, Outside outside, Stream stream) {
  const int lanes = Column::lanes_for(outside.rows);
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(add_outside_kernel<decltype(scalar)>, Column::shape(problem.batch * problem.n, lanes),
           stream, problem, outside, lanes);
  });
}

void turn_phases(const GapProblem& problem, PhaseColumns turned, Stream stream) {
  const int lanes = Column::lanes_for(greater(problem.left.rows, problem.right.rows));
  const bool single = problem.dtype == Dtype::kComplex64;
  launch(single ? turn_phases_kernel<Complex<float>> : turn_phases_kernel<Complex<double>>,
         Column::shape(problem.batch * turned.columns, lanes), stream, problem, turned.columns,
         lanes);
}

}  // namespace fl
