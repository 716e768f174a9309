// Householder QR of matrices of one size: geqrf, orgqr and ormqr.
#pragma once

#include "lapack/routines.h"

namespace fl::lapack {

template <class T>
class Householder {
 public:
  Householder(int rows, int columns)
      : rows_(rows), columns_(columns), count_(lesser(rows, columns)) {}

  T* taus() { return taus_.array(count_); }

  void factor(const Matrix<T>& a) {
    factoring_.run([&](T* work, int size, int* info) {
      call<T>(kGeqrf, rows_, columns_, a.data, pitch(a), taus(), work, size, info);
    });
  }

  // In place of the reflectors.
  void form_q(const Matrix<T>& q, int columns) {
    applying_.run([&](T* work, int size, int* info) {
      call<T>(kOrgqr, rows_, columns, count_, q.data, pitch(q), taus(), work, size, info);
    });
  }

  // X becomes Q X, or Qᴴ X.
  void multiply(const Matrix<T>& packed, bool adjoint, const Matrix<T>& x, int columns) {
    const char operation = !adjoint ? 'N' : kIsComplex<T> ? 'C' : 'T';
    applying_.run([&](T* work, int size, int* info) {
      call<T>(kOrmqr, 'L', operation, rows_, columns, count_, packed.data, pitch(packed), taus(),
              x.data, pitch(x), work, size, info);
    });
  }

 private:
  int rows_, columns_, count_;
  Scratch<T> taus_;
  Workspace<T> factoring_, applying_;  // The latter serves one of the two routines.
};

}  // namespace fl::lapack
