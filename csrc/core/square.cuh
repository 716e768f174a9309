// Passes over matrices whose source and target may lie in different orders.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"

namespace fl {

// A block's 32×32 entries, of which the lanes run along a matrix's memory.
struct Square {
  static constexpr int kThreads = 256, kEach = kWarp * kWarp / kThreads;
  int64_t index;
  int row, column;

  static int64_t count(int rows, int columns) {
    return int64_t(ceil_div(rows, kWarp)) * ceil_div(columns, kWarp);
  }

  FL_DEVICE Square(int rows, int columns) {
    const unsigned down = ceil_div(rows, kWarp), across = ceil_div(columns, kWarp);
    index = blockIdx.x / across / down;
    row = blockIdx.x / across % down * kWarp;
    column = blockIdx.x % across * kWarp;
  }

  // Calls visit(k, i, j) for the thread's entry k, in the square's own coordinates.
  template <class Visit>
  FL_DEVICE static void along(bool row_major, Visit visit) {
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      const int slow = warp_index() + k * (kThreads / kWarp);
      visit(k, row_major ? slow : lane_index(), row_major ? lane_index() : slow);
    }
  }

  // Calls store(i, j, load(i, j)), each in the order that suits it.
  template <class T, class Load, class Store>
  FL_DEVICE void move(bool from_rows, bool to_rows, Load load, Store store) const {
    T x[kEach];
    along(from_rows, [&](int k, int i, int j) { x[k] = load(row + i, column + j); });
    if (from_rows != to_rows) {
      const auto tile = shared_memory<T[kWarp + 1]>();
      along(from_rows, [&](int k, int i, int j) { tile[i][j] = x[k]; });
      sync_block();
      along(to_rows, [&](int k, int i, int j) { x[k] = tile[i][j]; });
    }
    along(to_rows, [&](int k, int i, int j) { store(row + i, column + j, x[k]); });
  }
};

template <class T>
Launch over_squares(int64_t batch, int rows, int columns) {
  return {batch * Square::count(rows, columns), Square::kThreads, kWarp * (kWarp + 1) * sizeof(T)};
}

}  // namespace fl
