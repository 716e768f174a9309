// The lower triangle of a Hermitian matrix, held by P×P threads while it is reduced.
//
// Thread (r, c) has the entries (r + P a, c + P b) with b ≤ a, so that all stay equally busy as the
// matrix shrinks. Those with b = a make up whole squares on the diagonal, both triangles of them.
// A thread works through cells of 4×4 of its entries, or 2×2 of the wider types. The first rows of
// cells lie in registers, and the others in shared memory. The reduction removes the last rows
// first, so the slower store empties first.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"

namespace fl {

// kHeld rows of cells lie in registers, of at most kMost.
template <class T, int kGrid, int kHeldRows, int kMostRows>
struct TriangleShape {
  using Scalar = T;
  static constexpr int P = kGrid, kHeld = kHeldRows, kMost = kMostRows;
  static constexpr int kCell = sizeof(T) == 4 ? 4 : 2, kThreads = P * P, kCellRows = kCell * P;
  // A warp has 8 values of r and 4 of c, so that many warps have parts of a row's or column's sum.
  static constexpr int kRowParts = P / 4, kColumnParts = P / 8;

  // A thread's entries of a vector that belong to one cell, or a row of its cell.
  struct alignas(16) Run {
    T at[kCell];
  };

  // Entry r + P (kCell A + e) is runs[A][r].at[e], which is called slot (A P + r) kCell + e.
  struct Vector {
    Run runs[kMost][P];

    FL_DEVICE T& operator[](int slot) { return reinterpret_cast<T*>(runs)[slot]; }
    FL_DEVICE Pack<T>& pack(int number) { return reinterpret_cast<Pack<T>*>(runs)[number]; }
    FL_DEVICE static int slot_of(unsigned i) {
      return i / kCellRows * kCellRows + i % P * kCell + i / P % kCell;
    }
    FL_DEVICE static int entry_of(unsigned slot) {
      return slot / kCellRows * kCellRows + slot / kCell % P + slot % kCell * P;
    }
  };

  // The pending update is A - v wᴴ - w vᴴ, and x is to be multiplied.
  struct Vectors {
    Vector v, w, x;
  };

  // The runs that a block keeps in shared memory for the rows of cells before this one.
  FL_HOST_DEVICE static constexpr int runs_before(int A) {
    return (triangle_size(A) - triangle_size(kHeld)) * kCell * kThreads;
  }
};

template <class Shape>
class ResidentTriangle {
  using T = typename Shape::Scalar;
  using Run = typename Shape::Run;
  using Vector = typename Shape::Vector;
  using Vectors = typename Shape::Vectors;
  static constexpr int P = Shape::P, kCell = Shape::kCell, kHeld = Shape::kHeld,
                       kMost = Shape::kMost;

 public:
  const int r = threadIdx.x % 8 + warp_index() % (P / 8) * 8;
  const int c = lane_index() / 8 + warp_index() / (P / 8) * 4;

  FL_DEVICE explicit ResidentTriangle(Run* shared) : shared_(shared + threadIdx.x) {}

  // Calls visit(a, b, entry) for the thread's entries in the first rows of cells. With kFresh
  // they have no values yet.
  template <bool kFresh, class Visit>
  FL_DEVICE void for_each(int cells, Visit visit) {
#pragma unroll
    for (int A = 0; A < kHeld; ++A) {
      if (A >= cells) break;
#pragma unroll
      for (int a = A * kCell; a < (A + 1) * kCell; ++a) {
#pragma unroll
        for (int b = 0; b <= a; ++b) visit(a, b, held_[a][b]);
      }
    }
#pragma unroll 1
    for (int A = kHeld; A < cells && kMost > kHeld; ++A) {
#pragma unroll 1
      for (int B = 0; B <= A; ++B) {
        Cell cell = kFresh ? Cell{} : read(A, B);
#pragma unroll
        for (int e = 0; e < kCell * kCell; ++e) {
          visit(A * kCell + e / kCell, B * kCell + e % kCell, cell.rows[e / kCell].at[e % kCell]);
        }
        write(A, B, cell);
      }
    }
  }

  // What a pass gives: this warp's parts of A x, of xᴴ A x and of xᴴ x, and a row of the updated
  // matrix.
  struct Products {
    Vector *parts, *row;
    Real<T> (*terms)[Shape::kThreads / kWarp];
    int last_a;  // Of the wanted row.
    bool keeps;  // Whether this thread has entries of that row.
  };

  // Applies the pending update to the thread's first kRows rows, and multiplies by x. There are
  // next to no branches, which two warps need to fill a scheduler.
  template <int kRows>
  FL_DEVICE void pass(const Vectors& rows, const Vectors& columns, const Products& out) {
    constexpr int kCells = ceil_div(kRows, kCell);
    Run column_sums[kCells] = {};
    Real<T> terms[2] = {};
    const auto pass_over = [&](int A) {
      const int height = lesser(kCell, kRows - A * kCell);
      RowOfCells row(*this, rows, A, height);
#pragma unroll
      for (int B = 0; B < kCells; ++B) {
        if (B > A) break;
        Cell cell;
        if (A >= kHeld) cell = read(A, B, height);
        row.visit(columns, B, column_sums[B], [&](int e, int f) -> T& {
          return A < kHeld ? held_[A * kCell + e][B * kCell + f] : cell.rows[e].at[f];
        });
        if (A >= kHeld) write(A, B, cell, height);
      }
      row.finish(out, terms);
    };
    // Of a scheduler's two warps, one begins in shared memory and the other in registers. So the
    // arithmetic of one covers the traffic of the other.
    constexpr bool kStaggered = kCells > kHeld && Shape::kThreads == 8 * kWarp;
#pragma unroll 1
    for (int turn = 0; turn < 2 * kStaggered; ++turn) {
      if (turn == late_) {
#pragma unroll
        for (int A = kCells - 1; A >= kHeld; --A) pass_over(A);
      } else {
#pragma unroll
        for (int A = lesser(kCells, kHeld) - 1; A >= 0; --A) pass_over(A);
      }
    }
#pragma unroll
    for (int A = kCells - 1; A >= 0; --A) {
      if (!kStaggered) pass_over(A);
      finish_columns(A, column_sums[A], columns.x, out, terms[0]);
    }
    if (c > 0) terms[1] = 0;
    const Real<T> sum = scattered_sum<16, 1>(terms);
    if (lane_index() % 16 == 0) out.terms[lane_index() / 16][warp_index()] = sum;
    if (out.keeps) keep_row(kCells - 1, out.last_a, *out.row);
  }

  // An entry as the pending update leaves it.
  FL_DEVICE T updated(T x, int a, int b, const Vectors& rows, const Vectors& columns) const {
    const auto at = [](const Vector& of, int i, int own) {
      return of.runs[i / kCell][own].at[i % kCell];
    };
    x = subtract_product(x, at(rows.v, a, r), conj(at(columns.w, b, c)));
    return subtract_product(x, at(rows.w, a, r), conj(at(columns.v, b, c)));
  }

 private:
  struct Cell {
    Run rows[kCell];
  };

  T held_[kHeld * kCell][kHeld * kCell];  // Only [a][b] with b ≤ a is used.
  Run* const shared_;
  const int late_ = uniform(warp_index()) / 4;

  FL_DEVICE Run& stored(int A, int B, int e) const {
    return shared_[Shape::runs_before(A) + (B * kCell + e) * Shape::kThreads];
  }

  FL_DEVICE Cell read(int A, int B, int height = kCell) const {
    Cell cell;
#pragma unroll
    for (int e = 0; e < kCell; ++e) {
      if (e < height) cell.rows[e] = stored(A, B, e);
    }
    return cell;
  }

  FL_DEVICE void write(int A, int B, const Cell& cell, int height = kCell) const {
#pragma unroll
    for (int e = 0; e < kCell; ++e) {
      if (e < height) stored(A, B, e) = cell.rows[e];
    }
  }

  class RowOfCells {
   public:
    FL_DEVICE RowOfCells(const ResidentTriangle& owner, const Vectors& rows, int A, int height)
        : r_(owner.r),
          c_(owner.c),
          A_(A),
          height_(height),
          v_(rows.v.runs[A][r_]),
          w_(rows.w.runs[A][r_]),
          x_(rows.x.runs[A][r_]) {}

    template <class Entry>
    FL_DEVICE void visit(const Vectors& columns, int B, Run& column_sums, Entry entry) {
      const bool triangular = B == A_;
      const Run v = columns.v.runs[B][c_], w = columns.w.runs[B][c_], x = columns.x.runs[B][c_];
#pragma unroll
      for (int e = 0; e < kCell; ++e) {
#pragma unroll
        for (int f = 0; f < kCell; ++f) {
          if (e >= height_ || (triangular && f > e)) continue;
          T& a = entry(e, f);
          a = subtract_product(a, v_.at[e], conj(w.at[f]));
          a = subtract_product(a, w_.at[e], conj(v.at[f]));
          sums_.at[e] = add_product(sums_.at[e], a, x.at[f]);
          if (triangular && f == e) continue;
          column_sums.at[f] = add_product(column_sums.at[f], conj(a), x_.at[e]);
        }
      }
    }

    FL_DEVICE void finish(const Products& out, Real<T> (&terms)[2]) const {
#pragma unroll
      for (int e = 0; e < kCell; ++e) {
        if (e >= height_) break;
        terms[0] += real_dot(x_.at[e], sums_.at[e]);
        terms[1] += squared(x_.at[e]);
      }
      const T sum = scattered_sum<16, 8>(sums_.at);
      T& place = out.parts[c_ / 4].runs[A_][r_].at[c_ % 4 / (4 / kCell)];
      if (c_ % (4 / kCell) == 0) place = sum;
    }

   private:
    const int r_, c_, A_, height_;
    const Run v_, w_, x_;
    Run sums_ = {};
  };

  FL_DEVICE void finish_columns(int B, const Run& sums, const Vector& x, const Products& out,
                                Real<T>& energy) const {
    const Run mine = x.runs[B][c];
#pragma unroll
    for (int f = 0; f < kCell; ++f) energy += real_dot(mine.at[f], sums.at[f]);
    const T sum = scattered_sum<4, 1>(sums.at);
    T& place = out.parts[Shape::kRowParts + r / 8].runs[B][c].at[r % 8 / (8 / kCell)];
    if (r % (8 / kCell) == 0) place = sum;
  }

  FL_DEVICE void keep_row(int A, int wanted, Vector& row) const {
    if (A >= kHeld) {
#pragma unroll
      for (int B = 0; B <= A; ++B) row.runs[B][c] = stored(A, B, wanted % kCell);
      return;
    }
#pragma unroll
    for (int a = A * kCell; a < (A + 1) * kCell; ++a) {
      if (a != wanted) continue;
#pragma unroll
      for (int B = 0; B <= A; ++B) {
        Run run = {};
#pragma unroll
        for (int f = 0; f < kCell && B * kCell + f <= a; ++f) run.at[f] = held_[a][B * kCell + f];
        row.runs[B][c] = run;
      }
    }
  }
};

}  // namespace fl
