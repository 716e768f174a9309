// Reads, transposes and writes a square of as many vector registers as each has lanes.
#pragma once

#include <utility>

#include "cpu/lanes.h"

namespace fl {
namespace {

// With masks a register can move its first bytes alone. Else `bytes` must be all of it.
constexpr bool kHasMasks = FL_VECTOR_BYTES == 64;

template <class S>
FL_DEVICE void read(Lanes<S>& x, const void* from, [[maybe_unused]] int bytes) {
#if FL_VECTOR_BYTES == 64
  x.at = decltype(x.at)(_mm512_maskz_loadu_epi32((1 << bytes / 4) - 1, from));
#else
  std::memcpy(&x.at, from, sizeof(x));
#endif
}

template <class S>
FL_DEVICE void write(Lanes<S> x, void* to, [[maybe_unused]] int bytes) {
#if FL_VECTOR_BYTES == 64
  _mm512_mask_storeu_epi32(to, (1 << bytes / 4) - 1, __m512i(x.at));
#else
  std::memcpy(to, &x.at, sizeof(x));
#endif
}

// Exchanges the runs of kRun lanes that lie off the diagonal of two registers. Compilers make
// shuffles of it.
template <int kRun, class S, int... kLanes>
FL_DEVICE void exchange(Lanes<S>& upper, Lanes<S>& lower, std::integer_sequence<int, kLanes...>) {
  using Vector = typename Lanes<S>::Vector;
  const Vector a = upper.at, b = lower.at;
  upper = Vector{(kLanes & kRun ? b[kLanes ^ kRun] : a[kLanes])...};
  lower = Vector{(kLanes & kRun ? b[kLanes] : a[kLanes ^ kRun])...};
}

template <class S, int kRun = Lanes<S>::kCount / 2>
FL_DEVICE void transpose(Lanes<S>* square) {
  constexpr int kCount = Lanes<S>::kCount;
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) {
    if (i & kRun) continue;
    exchange<kRun>(square[i], square[i + kRun], std::make_integer_sequence<int, kCount>());
  }
  if constexpr (kRun > 1) transpose<S, kRun / 2>(square);
}

}  // namespace
}  // namespace fl
