// One root of the secular equation f(x) = 1 / rho + Σ z² / (d - x), with ascending, distinct d.
//
// A root is kept as an offset from its nearer pole, so that its distance to every pole has full
// relative accuracy. Each step solves a model with two poles that matches f and f' (R.-C. Li's
// middle way), inside a bracket that bisection falls back on.
#pragma once

#include "core/collective.cuh"

namespace fl {

template <class R>
struct alignas(2 * sizeof(R)) Pole {
  R d, z;
};

template <class R>
struct alignas(2 * sizeof(R)) Root {
  R origin, offset;

  FL_DEVICE R value() const { return origin + offset; }
  FL_DEVICE R distance_to(R pole) const { return (pole - origin) - offset; }
};

// The terms of f on one side of a root, and their derivative.
template <class R>
struct SecularSide {
  R sum = 0, slope = 0;

  FL_DEVICE void add(Pole<R> pole, Root<R> x) {
    const R ratio = pole.z * fast_reciprocal(x.distance_to(pole.d));
    sum = fma(ratio, pole.z, sum);
    slope = fma(ratio, ratio, slope);
  }
};

// The root of c - near / t + far / (gap - t) that lies between the poles, or else beyond both.
template <class R>
FL_DEVICE R model_root(R c, R near, R far, R gap, bool between) {
  const R rest = fma(c, gap, far), a = rest + near;
  const R radical = sqrt(fma(rest - near, rest - near, 4 * near * far));
  const R signed_radical = between ? radical : -radical;
  return (a > 0) == between ? 2 * near * gap / (a + signed_radical)
                            : (a - signed_radical) / (2 * c);
}

// Finds the root above pole j, given Σ z² ≤ 1. Returns whether it converged. kLanes is 1 or a warp.
template <int kLanes, class R>
FL_DEVICE bool solve_secular(const Pole<R>* poles, int count, R rho, int j, Root<R>& x) {
  const int lane = threadIdx.x % kLanes;
  const bool between = j < count - 1;
  const int split = between ? j + 1 : j;  // The first pole of the right side.
  const Pole<R> right = poles[split];
  const Pole<R> left = split > 0 ? poles[split - 1] : Pole<R>{right.d - 1, 0};
  const R width = right.d - left.d, constant = 1 / rho;
  bool from_left = between;
  R low = 0, high = between ? width : 2 * rho;
  x = {poles[j].d, between ? width / 2 : rho / 2};

  for (int step = 0; step < 4 * std::numeric_limits<R>::digits; ++step) {
    SecularSide<R> below, above;
#pragma unroll 4
    for (int i = lane; i < split; i += kLanes) below.add(poles[i], x);
#pragma unroll 4
    for (int i = count - 1 - lane; i >= split; i -= kLanes) above.add(poles[i], x);
    below = {group_sum(below.sum, kLanes), group_sum(below.slope, kLanes)};
    above = {group_sum(above.sum, kLanes), group_sum(above.slope, kLanes)};
    const R f = constant + below.sum + above.sum;
    const R noise = kEpsilon<R> * (constant + fabs(below.sum) + fabs(above.sum));
    if (fabs(f) <= (step + 1) * noise) return true;
    if (step == 0 && between && f < 0) {
      from_left = false;
      x = {right.d, -width / 2};
      high = 0;
    }
    (f < 0 ? low : high) = x.offset;

    // The first model takes the two poles' own weights, which gives a root close to a light pole
    // its order of magnitude at once.
    const R to_left = x.distance_to(left.d), to_right = x.distance_to(right.d);
    const R left_weight = step ? below.slope * to_left * to_left : left.z * left.z;
    const R right_weight = step ? above.slope * to_right * to_right : right.z * right.z;
    const R c =
        f - left_weight * fast_reciprocal(to_left) - right_weight * fast_reciprocal(to_right);
    const R next =
        model_root(c, from_left ? left_weight : right_weight,
                   from_left ? right_weight : left_weight, from_left ? width : -width, between);
    // No pole is nearer than the origin, so the model's error in f is of this order, squared.
    const R change = (next - x.offset) * fast_reciprocal(x.offset);
    if (step > 0 && change * change <= kEpsilon<R> / 4) {
      x.offset = next;
      return true;
    }
    if (high - low <= 2 * kEpsilon<R> * fabs(x.offset)) return true;
    x.offset = low < next && next < high ? next : (low + high) / 2;
  }
  return false;
}

}  // namespace fl
