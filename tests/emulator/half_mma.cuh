// The CPU twin of csrc/cuda/half_mma.cuh.
#pragma once

#include "platform.cuh"

namespace fl {

// Every lane has the whole squares, which spares the products any exchange.
struct HalfSquares {
  float at[4][8][8];
};

inline HalfSquares load_squares(const Half* row) {
  struct Row {
    float at[8];
  } mine;
  for (int k = 0; k < 8; ++k) mine.at[k] = row[k];
  const Gathered<Row> rows(mine);
  HalfSquares x;
  for (int lane = 0; lane < kWarp; ++lane) std::memcpy(x.at[lane / 8][lane % 8], &rows[lane], 32);
  return x;
}

inline HalfSquares load_transposed_squares(const Half* row) {
  const HalfSquares x = load_squares(row);
  HalfSquares y;
  for (int e = 0; e < 256; ++e) y.at[e / 64][e / 8 % 8][e % 8] = x.at[e / 64][e % 8][e / 8 % 8];
  return y;
}

inline void store_squares(Half* first, const HalfSquares& x) {
  for (int e = 0; e < 8; ++e) {
    const int place = threadIdx.x % kWarp * 2 + e % 2;
    first[e / 2 * 64 + place] = Half(x.at[e / 2][place / 8][place % 8]);
  }
}

inline void split_squares(const float (&x)[2][4], HalfSquares& high, HalfSquares& low) {
  struct Pairs {
    float at[4][2];
  } mine;
  for (HalfSquares* half : {&high, &low}) {
    for (int e = 0; e < 8; ++e) {
      float& entry = mine.at[e / 2][e % 2];
      entry = Half(x[e / 4][e % 4] - (half == &low ? entry : 0));
    }
    const Gathered<Pairs> all(mine);
    for (int e = 0; e < 4 * kWarp; ++e) {
      std::memcpy(&half->at[e / kWarp][e / 4 % 8][e % 4 * 2], all[e % kWarp].at[e / kWarp], 8);
    }
  }
}

inline void store_split(Half* high, Half* low, const float (&x)[8]) {
  for (int k = 0; k < 8; ++k) high[k] = Half(x[k]), low[k] = Half(x[k] - float(high[k]));
}

inline void mma(float (&c)[4], const HalfSquares& a, const HalfSquares& b, int half) {
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
  float rows[2][16], columns[2][16];
  for (int e = 0; e < 4; ++e) {
    const int i = e / 2, run = e % 2;
    std::memcpy(rows[i] + 8 * run, a.at[2 * run + i][g], 32);
    std::memcpy(columns[i] + 8 * run, b.at[2 * half + run][2 * t + i], 32);
  }
  for (int e = 0; e < 4; ++e) c[e] = tensor_sum(c[e], rows[e / 2], columns[e % 2]);
}

}  // namespace fl
