// A warp's products of float16 operands. tests/emulator/half_mma.cuh is the CPU twin.
#pragma once

#include "platform.cuh"

namespace fl {

// Four squares of 8×8. A lane has entries 2 t and 2 t + 1 of row g of each, as for mma.
struct HalfSquares {
  uint32_t pairs[4];
};

// Lane 8 s + r names row r of square s: 16 aligned bytes of shared memory.
FL_DEVICE HalfSquares load_squares(const Half* row) {
  HalfSquares x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(x.pairs[0]), "=r"(x.pairs[1]), "=r"(x.pairs[2]), "=r"(x.pairs[3])
               : "r"(shared_address(row))
               : "memory");
  return x;
}

FL_DEVICE HalfSquares load_transposed_squares(const Half* row) {
  HalfSquares x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(x.pairs[0]), "=r"(x.pairs[1]), "=r"(x.pairs[2]), "=r"(x.pairs[3])
               : "r"(shared_address(row))
               : "memory");
  return x;
}

// One square after another, each row by row.
FL_DEVICE void store_squares(Half* first, const HalfSquares& x) {
#pragma unroll
  for (int s = 0; s < 4; ++s)
    reinterpret_cast<uint32_t*>(first)[s * kWarp + threadIdx.x % kWarp] = x.pairs[s];
}

// Rounds two numbers, and what that leaves of them.
FL_DEVICE void split_pair(const float* pair, uint32_t& high, uint32_t& low) {
  const __half2 leading = __floats2half2_rn(pair[0], pair[1]);
  const __half2 rest =
      __floats2half2_rn(pair[0] - __low2float(leading), pair[1] - __high2float(leading));
  memcpy(&high, &leading, 4);
  memcpy(&low, &rest, 4);
}

// The same for two of mma's C, side by side.
FL_DEVICE void split_squares(const float (&x)[2][4], HalfSquares& high, HalfSquares& low) {
#pragma unroll
  for (int s = 0; s < 4; ++s) split_pair(x[s / 2] + s % 2 * 2, high.pairs[s], low.pairs[s]);
}

// And for a row of a square, whose parts each go to 16 aligned bytes.
FL_DEVICE void store_split(Half* high, Half* low, const float (&x)[8]) {
  uint4 leading, rest;
  split_pair(x, leading.x, rest.x), split_pair(x + 2, leading.y, rest.y);
  split_pair(x + 4, leading.z, rest.z), split_pair(x + 6, leading.w, rest.w);
  *reinterpret_cast<uint4*>(high) = leading, *reinterpret_cast<uint4*>(low) = rest;
}

// C (16×8) += A (16×16) Bᵀ, where the sum truncates. A's squares run down and then across, and B is
// squares 2 half and 2 half + 1 of `b`, side by side.
FL_DEVICE void mma(float (&c)[4], const HalfSquares& a, const HalfSquares& b, int half) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b.pairs[2 * half]),
        "r"(b.pairs[2 * half + 1]));
}

}  // namespace fl
