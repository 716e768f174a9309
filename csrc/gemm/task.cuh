// Which tile of a product a block computes, and over which part of K.
#pragma once

#include "gemm/epilogue.cuh"

namespace fl {

// Tiles run down bands of 16 tile rows, so that the blocks in flight share operands in L2.
FL_DEVICE Position banded_position(int tile, int down, int across) {
  constexpr int kHeight = 16;
  const int band = tile / (kHeight * across) * kHeight, within = tile - band * across;
  const int height = lesser(kHeight, down - band);
  return {band + within % height, within / height};
}

template <class T, int kSide>
struct GemmTask {
  int slot, index;  // Of the result and of the operands.
  int row, column;
  int64_t first;
  int size_k;
  bool needed;

  // Tiles of equal work that fill a triangle are folded into a rectangle: a short row of them
  // continues a long one.
  FL_HOST_DEVICE static bool is_folded(const GemmProblem& problem) {
    return !Epilogue<T>::writes_above(problem) && problem.rows == problem.columns &&
           problem.a_part == Part::kFull && problem.b_part == Part::kFull;
  }

  FL_HOST_DEVICE static Position extent(const GemmProblem& problem) {
    const int down = ceil_div(problem.rows, kSide), across = ceil_div(problem.columns, kSide);
    return is_folded(problem) ? Position{(down + 1) / 2, down | 1} : Position{down, across};
  }

  FL_HOST_DEVICE static int64_t count(const GemmProblem& problem) {
    return problem.batch * problem.split_k * extent(problem).row * extent(problem).column;
  }

  FL_DEVICE GemmTask(const GemmProblem& problem, unsigned number) {
    const auto [down, across] = extent(problem);
    slot = number / (down * across);
    Position tile = banded_position(number - slot * down * across, down, across);
    if (is_folded(problem)) {
      tile.row += across / 2;
      if (tile.column > tile.row) tile = {across - 2 - tile.row, across - 1 - tile.column};
    }
    row = tile.row * kSide;
    column = tile.column * kSide;
    index = slot;
    first = 0;
    int64_t end = problem.size_k;
    if (problem.split_k > 1) {
      const int64_t share = round_up(ceil_div(end, problem.split_k), 32);
      index = slot / problem.split_k;
      first = slot % problem.split_k * share;
      end = lesser(end, first + share);
    }
    if (problem.a_part == Part::kUpper) first = greater<int64_t>(first, row);
    if (problem.b_part == Part::kLower) first = greater<int64_t>(first, column);
    if (problem.a_part == Part::kLower) end = lesser<int64_t>(end, row + kSide);
    if (problem.b_part == Part::kUpper) end = lesser<int64_t>(end, column + kSide);
    const bool above = problem.result != Result::kFull && row < column;
    size_k = above ? 0 : greater<int64_t>(end - first, 0);
    needed = !(above && !Epilogue<T>::writes_above(problem)) && !problem.skips(index);
  }

  // The operands from the tile's first row or column on, and from the first inner index.
  template <class Stored = T>
  FL_DEVICE Matrix<Stored> a(const GemmProblem& problem) const {
    return Matrix<Stored>(problem.a, index).from(row, 0).far_right(first);
  }
  template <class Stored = T>
  FL_DEVICE Matrix<Stored> b(const GemmProblem& problem) const {
    return Matrix<Stored>(problem.b, index)
        .from(0, column)
        .transposed()
        .far_right(first)
        .transposed();
  }
  FL_DEVICE Band a_band(const GemmProblem& problem) const {
    return band_of(problem.a_part, Part::kLower, row, first);
  }
  FL_DEVICE Band b_band(const GemmProblem& problem) const {
    return band_of(problem.b_part, Part::kUpper, column, first);
  }
};

// Calls body(a, b) with constants that say which operands are contiguous along the summed index.
template <class Body>
void with_layouts(const Matrices& a, const Matrices& b, Body body) {
  with_size<0, 1>(a.column_stride == 1, [&](auto row_major) {
    with_size<0, 1>(b.row_stride == 1, [&](auto column_major) { body(row_major, column_major); });
  });
}

}  // namespace fl
