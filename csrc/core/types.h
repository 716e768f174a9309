// The scalar types, and the strided view through which launchers receive tensors.
#pragma once

#include <type_traits>

#include "platform.cuh"

namespace fl {

template <class R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im;
  Complex() = default;
  FL_HOST_DEVICE constexpr Complex(R real_part, R imag_part = 0) : re(real_part), im(imag_part) {}
};

template <class T>
struct RealOf {
  using type = T;
};
template <class R>
struct RealOf<Complex<R>> {
  using type = R;
};
template <class T>
using Real = typename RealOf<T>::type;
template <class T>
constexpr bool kIsComplex = !std::is_same_v<T, Real<T>>;

// float or double. The CPU's vectors have one in each lane.
template <class R>
struct ElementOf {
  using type = R;
};
template <class T>
using Element = typename ElementOf<Real<T>>::type;
template <class T>
constexpr bool kIsSingle = sizeof(Element<T>) == 4;

// The scalar type of T's kind in double precision.
template <class T>
using Wide = std::conditional_t<kIsComplex<T>, Complex<double>, double>;

enum class Dtype { kFloat32, kFloat64, kComplex64, kComplex128 };

inline Dtype widened(Dtype dtype) { return Dtype(int(dtype) | 1); }

// Calls `body` with a value of the scalar type that `dtype` names.
template <class Body>
void with_scalar(Dtype dtype, Body body) {
  switch (dtype) {
    case Dtype::kFloat32:
      return body(float());
    case Dtype::kFloat64:
      return body(double());
    case Dtype::kComplex64:
      return body(Complex<float>());
    case Dtype::kComplex128:
      return body(Complex<double>());
  }
}

inline int size_of(Dtype dtype) {
  return dtype == Dtype::kFloat32 ? 4 : dtype == Dtype::kComplex128 ? 16 : 8;
}

// Calls `body` with the first of the ascending kSizes that holds n, as an integral constant.
template <int... kSizes, class Body>
void with_size(int n, Body body) {
  const bool found = ((n <= kSizes && (body(std::integral_constant<int, kSizes>()), true)) || ...);
  require(found, "the plan names a kernel that is too small for the matrix");
}

// A batch of matrices. Strides count elements, and those within a matrix stay under 2 GiB.
// `conjugate` applies on loading and on storing.
struct Matrices {
  void* data;
  int64_t batch_stride, row_stride, column_stride;
  bool conjugate;

  FL_HOST_DEVICE Matrices adjoint() const {
    return {data, batch_stride, column_stride, row_stride, !conjugate};
  }
  template <class T>
  FL_HOST_DEVICE Matrices from(int64_t i, int64_t j) const {
    return {static_cast<T*>(data) + i * row_stride + j * column_stride, batch_stride, row_stride,
            column_stride, conjugate};
  }
};

// The columns [first, first + width) of a matrix.
struct Columns {
  int first, width;
};

// How many lanes share a matrix in shared memory (team.cuh): 1 or 32.
struct Teams {
  int lanes;
};

template <class A, class B>
FL_HOST_DEVICE constexpr A ceil_div(A a, B b) {
  return (a + b - 1) / b;
}

template <class A, class B>
FL_HOST_DEVICE constexpr A round_up(A a, B b) {
  return ceil_div(a, b) * b;
}

template <class A>
FL_HOST_DEVICE constexpr A lesser(A a, A b) {
  return b < a ? b : a;
}

template <class A>
FL_HOST_DEVICE constexpr A greater(A a, A b) {
  return a < b ? b : a;
}

}  // namespace fl
