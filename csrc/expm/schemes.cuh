// Taylor polynomials of the exponential in up to five products, for matrices whose products are
// dear. Each is p(A) - I = P + (Q + Y) Y with Y = R + S T, where those five are sums of I, A, A²,
// A³ and A⁶. The degrees and their reaches are those of Bader, Blanes and Casas: see taylor.cuh.
#pragma once

#include "expm/taylor.cuh"

namespace fl {

constexpr int kParts = 5, kPowers = 5;

struct Scheme {
  int products;  // 0 to 5, for the degrees 1, 2, 4, 8, 12 and 18.

  struct Weights {
    double of[kParts][kPowers];
  };

  FL_DEVICE bool uses(int product) const {
    return products >= (product == kSquare  ? 1
                        : product == kOuter ? 2
                        : product == kInner ? 3
                        : product == kCube  ? 4
                                            : 5);
  }

  template <class R>
  FL_DEVICE R reach() const {
    switch (products) {
      case 0:
        return kEpsilon<R>;
      case 1:
        return kIsSingle<R> ? 5.97e-4 : 2.58e-8;
      case 2:
        return kIsSingle<R> ? 5.11e-2 : 3.39e-4;
      case 3:
        return kIsSingle<R> ? 0.58 : 4.99e-2;
      case 4:
        return Squarings<R>::kReach;
      default:
        return kIsSingle<R> ? 3.01 : 1.09;
    }
  }

  // Below five products, T is S.
  FL_DEVICE Weights weights() const {
    Weights w = {};
    switch (products) {
      case 0:
        return {{{0, 1}}};
      case 1:
        return {{{0, 1, 0.5}}};
      case 2:
        return {{{0, 1, 0.5}, {0, 2.0 / 3, 1.0 / 6 - 0.25}, {0, 0, 0.25}}};
      case 3:
        return {{{0, 1, 0.13549236135285064},
                 {2.9743072048476265, 0.8765009801785554, -0.04589946180001601},
                 {0, 0, 0.10263163818896757},
                 {0, 0.14113991930789777, 0.07056995965394888},
                 {0, 0.14113991930789777, 0.07056995965394888}}};
      case 4:
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          const Cubics<double> one{k == 0, double(k == 1), double(k == 2), double(k == 3)};
          w.of[0][k] = one.p(), w.of[1][k] = one.q(), w.of[2][k] = one.r();
          w.of[3][k] = w.of[4][k] = one.s();
        }
        return w;
      default:
        return {{{0, 0.24591022090110864, 1.3626670832081904, 0.4989210256916943,
                  -6.409274300585366e-4},
                 {-11.148502971774368, 1.680158138789062, 0.05717798464788655,
                  -6.9821012248805206e-3, 3.349750170860705e-5},
                 {0, -0.06764045190713819, 0.06759613017704597, 0.029555257042931552,
                  -1.391802575160607e-5},
                 {0, -0.10036558103014462, -0.00802924648241157, -8.9213849804573e-4},
                 {0, 0, -0.09233646193671186, -0.016936493900208172, -1.400867981820361e-5}}};
    }
  }
};

}  // namespace fl
