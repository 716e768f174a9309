// Householder QR of a matrix that a group holds (lane_group.cuh). A lane has whole columns, so a
// reflector is passed around and needs no sum across lanes.
#pragma once

#include "core/householder.cuh"
#include "core/lane_group.cuh"

namespace fl {

template <class T, int N>
class RegisterQr {
  using Lanes = LaneGroup<T, N>;
  using RegisterTile = typename Lanes::RegisterTile;

 public:
  RegisterTile packed;        // R, with the reflectors below it.
  T taus[Lanes::kHeld] = {};  // Of the lane's columns.

  // Takes `count` steps on a matrix with entries near 1, and zeros beyond its size.
  FL_DEVICE RegisterQr(const RegisterTile& a, int count) : packed(a), count_(count) {
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (k < count) eliminate(k);
    }
  }

  FL_DEVICE RegisterTile q() const {
    RegisterTile x;
    Lanes::for_each(x, [](int i, int j, T& entry) { entry = Real<T>(i == j); });
#pragma unroll
    for (int k = N - 1; k >= 0; --k) {
      if (k >= count_) continue;
      T v[N];
      column(k, v);
      const T tau = Lanes::kLanes == 1 ? taus[k % Lanes::kHeld] : shuffle(taus[0], k, N);
#pragma unroll
      for (int c = 0; c < Lanes::kHeld; ++c) {
        if (Lanes::kLanes > 1 || c >= k) reflect(k, v, tau, x.at[c]);
      }
    }
    return x;
  }

 private:
  const int count_;

  // From row k on.
  FL_DEVICE void column(int k, T (&v)[N]) const {
#pragma unroll
    for (int i = k; i < N; ++i) {
      v[i] = Lanes::kLanes == 1 ? packed.at[k % Lanes::kHeld][i] : shuffle(packed.at[0][i], k, N);
    }
  }

  FL_DEVICE static void reflect(int k, const T (&v)[N], T tau, T (&x)[N]) {
    T sum = x[k];
#pragma unroll
    for (int i = k + 1; i < N; ++i) sum = add_product(sum, conj(v[i]), x[i]);
    sum = sum * tau;
    x[k] = x[k] - sum;
#pragma unroll
    for (int i = k + 1; i < N; ++i) x[i] = subtract_product(x[i], v[i], sum);
  }

  FL_DEVICE void eliminate(int k) {
    T v[N];
    column(k, v);
    Real<T> rest = 0;
#pragma unroll
    for (int i = k + 1; i < N; ++i) rest += squared(v[i]);
    const Reflector<T> h(v[k], rest);
    v[k] = h.beta;
#pragma unroll
    for (int i = k + 1; i < N; ++i) v[i] = v[i] * h.scale;
#pragma unroll
    for (int c = 0; c < Lanes::kHeld; ++c) {
      const int j = Lanes::lane() + c;
      if (j > k) reflect(k, v, conj(h.tau), packed.at[c]);
      if (j == k) taus[c] = h.tau;
#pragma unroll
      for (int i = k; i < N; ++i) packed.at[c][i] = j == k ? v[i] : packed.at[c][i];
    }
  }
};

}  // namespace fl
