// The CPU twin of csrc/cuda/hopper.cuh. Its copies and products finish at once.
#pragma once

#include <array>

#include "half_mma.cuh"

namespace fl {

// ---- Barriers in shared memory ----

inline void await_all_copies() { commit_copies(), await_copies<0>(); }

constexpr bool kHasClusters = true;

class Mailbox {
 public:
  void open(int arrivals = 1) {
    bytes_ = deliveries_ = 0;
    missing_ = arrivals_ = arrivals;
  }

  void arrive() { expect(0); }

  void arrive_after_copies() { await_all_copies(), arrive(), arrive(); }

  void expect(int bytes) {
    --missing_;
    count(bytes);
  }

  void fetch(void* shared, const void* global, int bytes) {
    std::memcpy(shared, global, bytes);
    count(-bytes);
  }

  void send(int rank, void* shared, Message message) {
    std::memcpy(emulator::in_block(rank, shared), &message, sizeof(message));
    static_cast<Mailbox*>(emulator::in_block(rank, this))->count(-int(sizeof(message)));
  }

  void await(int delivery) {
    while (deliveries_ % 2 == delivery % 2) spin();
  }

 private:
  int bytes_;
  unsigned arrivals_ : 10, missing_ : 10, deliveries_ : 1;

  void count(int bytes) {
    if ((bytes_ += bytes) != 0 || missing_) return;
    missing_ = arrivals_;
    ++deliveries_;
  }
};

using emulator::sync_cluster;

// ---- Products by a warp ----

inline void mma(double (&c)[4], const double (&a)[8], const double (&b)[4]) {
  mma<double>(c, {a[0], a[1], a[2], a[3]}, {b[0], b[1]});
  mma<double>(c, {a[4], a[5], a[6], a[7]}, {b[2], b[3]});
}

// ---- Products by a warpgroup ----

template <int>
void shrink_registers() {}
template <int>
void grow_registers() {}
template <class T>
void settle(T&) {}
template <int kCount>
void begin_products(float (&)[kCount]) {}
inline void commit_products() {}
template <int kCount>
void await_products(float (&)[kCount]) {
  sync_warp();
}

inline void publish_to_products() {}

inline double swizzled_entry(const float* first, int row, int k) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(first + k) + row * 128;
  return tensor_operand(*reinterpret_cast<const float*>(address ^ (address >> 3 & 0x70)));
}

template <int kCount, int kTerms>
void add_outer_products(float (&c)[kCount], const float (&rows)[2][kTerms],
                        const float (&columns)[kCount / 2][kTerms], bool add) {
  for (int e = 0; e < kCount; ++e) {
    c[e] = tensor_sum(add ? c[e] : 0, rows[e / 2 % 2], columns[e / 4 * 2 + e % 2]);
  }
}

template <int kCount>
void warpgroup_mma(float (&c)[kCount], const float (&a)[4], const float* b, bool add) {
  const Gathered<std::array<float, 4>> lanes({a[0], a[1], a[2], a[3]});
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
  float rows[2][8], columns[kCount / 2][8];
  for (int k = 0; k < 8; ++k) {
    for (int i = 0; i < 2; ++i) rows[i][k] = tensor_operand(lanes[4 * g + k % 4][i + k / 4 * 2]);
    for (int j = 0; j < kCount / 2; ++j)
      columns[j][k] = swizzled_entry(b, j / 2 * 8 + 2 * t + j % 2, k);
  }
  add_outer_products(c, rows, columns, add);
}

inline float square_entry(const Half* first, int row, int k) {
  return first[row / 8 * 512 + k / 8 * 64 + row % 8 * 8 + k % 8];
}

// left(i, k) is of the warp's rows.
template <class Left>
void add_half_products(float (&c)[64], Left left, const Half* b, bool add) {
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
  float rows[2][16], columns[32][16];
  for (int k = 0; k < 16; ++k) {
    for (int i = 0; i < 2; ++i) rows[i][k] = left(g + 8 * i, k);
    for (int j = 0; j < 32; ++j) columns[j][k] = square_entry(b, j / 2 * 8 + 2 * t + j % 2, k);
  }
  add_outer_products(c, rows, columns, add);
}

inline void warpgroup_mma(float (&c)[64], const Half* a, const Half* b, bool add) {
  const int top = threadIdx.x / kWarp % 4 * 16;
  add_half_products(c, [&](int i, int k) { return square_entry(a, top + i, k); }, b, add);
}

inline void warpgroup_mma(float (&c)[64], const HalfSquares& a, const Half* b, bool add) {
  add_half_products(c, [&](int i, int k) { return a.at[k / 8 * 2 + i / 8][i % 8][k % 8]; }, b, add);
}

}  // namespace fl
