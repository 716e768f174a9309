// Products on tensor cores at full precision, of operands in a warp's registers.
#pragma once

#include "core/scalar.cuh"

namespace fl {

// What becomes of the truncation in single precision sums on tensor cores.
enum class Sums {
  kTruncated,  // It stays: a product is about half an eps too near zero.
  kPlain,      // Tensor cores are not used.
  kSerial,     // As the first, and in double precision they add straight to the running sum.
};

// The nearest TF32 number. What remains of x fits another but for its last bit or two.
FL_DEVICE float leading_part(float x) {
  return __uint_as_float((__float_as_uint(x) + 0x1000u) & 0xffffe000u);
}

// A lane's share of a real operand of one tensor-core product.
template <class R, int kCount>
struct Fragment {
  R whole[kCount], high[kCount], low[kCount];

  FL_DEVICE void set(int i, R x) {
    whole[i] = x;
    if constexpr (sizeof(R) == 4) {
      high[i] = leading_part(x);
      low[i] = x - high[i];
    }
  }
};

// Adds a[0] b[0] + ... to the running sum. Floats join it after each product, doubles after all.
template <Sums kSums = Sums::kTruncated, int kCount, class R>
FL_DEVICE void add_fragment_products(R (&sum)[4], const Fragment<R, 4> (&a)[kCount],
                                     const Fragment<R, 2> (&b)[kCount]) {
  R part[4] = {};
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    if constexpr (sizeof(R) == 4) {
      // The tensor core truncates the whole b. With its rounded part here, every square would lack
      // the square of its low part, and a matrix's pivots would all be too large.
      mma(part, a[k].low, b[k].whole);
      mma(part, a[k].high, b[k].low);
      mma(part, a[k].high, b[k].high);
    } else {
      mma(kSums == Sums::kSerial ? sum : part, a[k].whole, b[k].whole);
    }
    if (sizeof(R) == 8 && (k + 1 < kCount || kSums == Sums::kSerial)) continue;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sum[i] += part[i];
      part[i] = 0;
    }
  }
}

}  // namespace fl
