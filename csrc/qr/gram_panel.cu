// QR of a well-conditioned panel from its Gram matrix in double precision: CholeskyQR, with the
// reflectors reconstructed. See Ballard et al., "Reconstructing Householder vectors from
// tall-skinny QR", 2014.
//
// Cholesky's step k gives row k of R, but for Householder's sign. A reflector subtracts from each
// row a multiple of (row k of A) - (row k of R), which is a step of LU. One block takes both steps
// on the leading square, and the other rows of V are then those of A times one triangle M. So long
// columns cost two products, and no exchange for each step.
#include "gemm/gemm.h"
#include "gemm/tile_gemm.cuh"
#include "qr/qr.h"

namespace fl {
namespace {

constexpr int W = kGramWidth, kSide = 16, kEach = W / kSide, kThreads = kSide * kSide;
static_assert(W == kTile);

// The Gram matrix's rounding reaches Q times the squared length of a column of M, whose rows are
// weighted by the lengths of A's columns. This bounds that square.
template <class T>
constexpr double kMostGrowth = kIsSingle<T> ? 1e6 : 3;
// Below this part of a column's squared length, what lies under its pivot might be zero. LAPACK
// then takes no reflector, and so has the other sign.
template <class T>
constexpr double kLeastRest = kIsSingle<T> ? 1e-8 : 1e-13;

// A thread has every 16th row and column of two squares. After step k, their rows up to k are free.
// Those of A then hold M, and those of the Gram matrix the products of the reflectors so far with
// the rest of each later column, which end as Vᴴ V.
template <class T>
class Reconstruction {
  using D = Wide<T>;

 public:
  struct Storage {
    struct {
      D a_row[W], a_column[W], gram_column[W];
    } steps[2];
    // What step k began with: row k of the Gram matrix, and A's entry on the diagonal.
    D gram_rows[W][W + 1], alphas[W];
  };

  FL_DEVICE Reconstruction(const QrPanel& panel, int index)
      : panel_(panel), index_(index), count_(lesser(W, panel.q.count - panel.first)) {}

  // Returns whether the panel is conditioned well enough. M then takes the Gram matrix's place.
  FL_DEVICE bool run(const Matrix<D>& gram) {
    const Matrix<T> top = Matrix<T>(panel_.q.vectors, index_).from(panel_.first, panel_.first);
    for_each([&](int i, int j, D& a, D& g) {
      a = converted<D>(top.load(i, j, greater(i, j) < count_));
      g = gram.load_hermitian(i, j, greater(i, j) < count_);
    });
#pragma unroll
    for (int r = 0; r < kEach; ++r) squares_[r] = real(gram.load(row(r), row(r), row(r) < count_));
    if (!steps<0>()) return false;
    bool sound = true;
    if (const int k = thread_index(); k < count_) {
      const double whole = real(storage().gram_rows[k][k]),
                   rest = whole - squared(real(storage().alphas[k]));
      sound = whole > kNegligibleSquare<T> && rest > kLeastRest<T> * whole;
    }
    if (sync_block_any(!is_bounded<kEach>() || !sound)) return false;
    const Matrix<T> r = Matrix<T>(panel_.r, index_).from(panel_.first, panel_.first);
    T* taus = static_cast<T*>(panel_.q.taus) + index_ * panel_.q.tau_stride + panel_.first;
    const Matrix<T> grams = Matrix<T>(panel_.grams, index_).from(panel_.first, 0);
    for_each([&](int i, int j, D a, D g) {
      top.store(i, j, i > j ? converted<T>(a) : T(Real<T>(i == j)), greater(i, j) < count_);
      if (i <= j && j < count_) {
        const D alpha = storage().alphas[i], entry = storage().gram_rows[i][j];
        const double inverse = inverse_of_beta(real(storage().gram_rows[i][i]), alpha);
        r.store(i, j, converted<T>(i == j ? D(real(entry) * inverse) : entry * inverse));
        if (i == j) taus[i] = converted<T>(D(1) - alpha * inverse);
      }
      grams.store(i, j, converted<T>(g), i < j && j < count_);
      gram.store(i, j, i <= j && j < count_ ? a : D(0));
    });
    return true;
  }

 private:
  const QrPanel& panel_;
  const int index_, count_;
  D a_[kEach][kEach], gram_[kEach][kEach];
  double
      squares_[kEach];  // The squared lengths of the columns whose numbers the thread's rows have.

  FL_DEVICE static Storage& storage() { return *shared_memory<Storage>(); }
  FL_DEVICE static double inverse_of_beta(double whole, D alpha) {
    return -copysign(inverse_sqrt(whole), real(alpha));
  }
  FL_DEVICE static int row(int r) { return threadIdx.x % kSide + r * kSide; }
  FL_DEVICE static int column(int c) { return threadIdx.x / kSide % kSide + c * kSide; }

  template <class Visit>
  FL_DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int e = 0; e < kEach * kEach; ++e) {
      const int r = e % kEach, c = e / kEach;
      visit(row(r), column(c), a_[r][c], gram_[r][c]);
    }
  }

  // Of the thread's first so many columns of M.
  template <int kCount>
  FL_DEVICE bool is_bounded() {
    double growth[kCount] = {};
#pragma unroll
    for (int e = 0; e < kCount * kCount; ++e) {
      const int r = e % kCount, c = e / kCount;
      if (row(r) <= column(c) && column(c) < count_) growth[c] += squares_[r] * squared(a_[r][c]);
    }
    group_sums(growth, kSide);
    bool bounded = true;
#pragma unroll
    for (int c = 0; c < kCount; ++c) bounded &= growth[c] <= kMostGrowth<T>;
    return bounded;
  }

  // Double precision often fails, and then mostly in the first stage.
  template <int kStage>
  FL_DEVICE bool steps() {
#pragma unroll 1
    for (int k = kStage * kSide; k < lesser(count_, (kStage + 1) * kSide); ++k) step<kStage>(k);
    if (kStage == 0 && !kIsSingle<T> && sync_block_any(!is_bounded<1>())) return false;
    if constexpr (kStage + 1 < kEach) {
      return steps<kStage + 1>();
    } else {
      return true;
    }
  }

  // Row and column k are among the threads' rows and columns number kStage.
  template <int kStage>
  FL_DEVICE void step(int k) {
    auto& shared = storage().steps[k % 2];
    D* const gram_row = storage().gram_rows[k];
    const bool has_row = row(kStage) == k, has_column = column(kStage) == k;
#pragma unroll
    for (int e = 0; e < kEach; ++e) {
      if (has_row) shared.a_row[column(e)] = a_[kStage][e];
      if (has_row && e >= kStage) {
        gram_row[column(e)] = gram_[kStage][e];
        if (column(e) >= k) a_[kStage][e] = Real<D>(column(e) == k), gram_[kStage][e] = 0;
      }
    }
#pragma unroll
    for (int e = 0; e < kEach; ++e) {
      if (has_column) shared.a_column[row(e)] = a_[e][kStage];
      if (has_column) shared.gram_column[row(e)] = gram_[e][kStage];
    }
    if (has_row && has_column) storage().alphas[k] = shared.a_row[k];
    sync_block();
    const D alpha = shared.a_row[k];
    const double whole = real(gram_row[k]);
    const double inverse = inverse_of_beta(whole, alpha), beta = whole * inverse;
    const D pivot = alpha - D(beta);
    const D scale = kIsComplex<T> ? conj(pivot) * fast_reciprocal(squared(pivot))
                                  : D(fast_reciprocal(real(pivot)));

    D of_r[kEach], of_u[kEach];  // Row k of R, and of LU's U, in the later columns.
#pragma unroll
    for (int c = kStage; c < kEach; ++c) {
      const bool later = c > kStage || column(c) > k;
      of_r[c] = later ? gram_row[column(c)] * inverse : D(0);
      of_u[c] = later ? shared.a_row[column(c)] - of_r[c] : D(0);
    }
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      const bool finished = r < kStage || (r == kStage && row(r) <= k);
      const D v = shared.a_column[row(r)] * scale, known = shared.gram_column[row(r)];
      // A finished reflector's entry in row k, and its product with the new one.
      const D entry = r == kStage && has_row ? D(1) : conj(shared.a_row[row(r)]);
      const D product = finished ? (known - entry * beta) * scale : D(0);
      const D leaving = finished ? entry : known * inverse;
#pragma unroll
      for (int c = kStage; c < kEach; ++c) {
        a_[r][c] = subtract_product(a_[r][c], v, of_u[c]);
        gram_[r][c] = subtract_product(gram_[r][c], leaving, of_r[c]);
        if (r <= kStage) gram_[r][c] = subtract_product(gram_[r][c], product, of_u[c]);
      }
      if (has_column) a_[r][kStage] = v, gram_[r][kStage] = product;
    }
  }
};

template <class T>
FL_KERNEL(kThreads, kIsComplex<T> ? 1 : 2)
reconstruct_kernel(QrPanel panel, Matrices squares, int* done) {
  const bool skipped = panel.q.skip && panel.q.skip[blockIdx.x];
  const bool sound = skipped || Reconstruction<T>(panel, blockIdx.x).run({squares, blockIdx.x});
  store_global(done + blockIdx.x, int(sound), thread_index() == 0);
}

template <class T>
struct Operands {
  static constexpr int kOfA = Slab<T, false>::kTileK, kOfM = Slab<Wide<T>, true>::kTileK;
  Slab<T, false> a[W / kOfA];
  Slab<Wide<T>, true> m[W / kOfM];
};

// Multiplies the rows below the square by M. So many blocks take a matrix's tiles in turn.
template <class T>
FL_KERNEL(kTileThreads, kIsComplex<T> ? 1 : 3)
lower_rows_kernel(QrPanel panel, Matrices squares, const int* done, int blocks) {
  using D = Wide<T>;
  constexpr int kOfA = Operands<T>::kOfA, kOfM = Operands<T>::kOfM;
  const int index = blockIdx.x / blocks, count = lesser(W, panel.q.count - panel.first);
  if (!done[index] || (panel.q.skip && panel.q.skip[index])) return;
  auto& shared = *shared_memory<Operands<T>>();
#pragma unroll 1
  for (int k = 0; k < W; k += kOfM)
    shared.m[k / kOfM].fetch_whole(Matrix<D>(squares, index).from(k, 0).transposed());
#pragma unroll 1
  for (int top = panel.first + count + blockIdx.x % blocks * kTile; top < panel.q.rows;
       top += blocks * kTile) {
    const Matrix<T> tile = Matrix<T>(panel.q.vectors, index).from(top, panel.first);
    const int rows = panel.q.rows - top;
#pragma unroll 1
    for (int k = 0; k < W; k += kOfA) {
      shared.a[k / kOfA].fetch(tile.from(0, k), Slab<T, false>::is_aligned(tile), rows, count - k,
                               NoBand());
    }
    commit_copies();
    await_copies<0>();
    sync_block();
    TileGemm<D, false, true> product;
#pragma unroll 1
    for (int k = 0; k < lesser(count, product.my_column() / 32 * 32 + 32); k += kOfM) {
      product.template add_product_of<kOfM>(
          [&](int i, int inner) { return shared.a[k / kOfA](i, k % kOfA + inner); },
          shared.m[k / kOfM]);
    }
    sync_block();
    product.for_each(
        [&](int i, int j, D x) { tile.store(i, j, converted<T>(x), i < rows && j < count); });
  }
}

}  // namespace

void qr_gram_panel(const QrPanel& panel, const QrPlan& plan, int* done, Arena arena,
                   Stream stream) {
  const Reflectors& q = panel.q;
  const int count = lesser(W, q.count - panel.first), height = q.rows - panel.first;
  with_scalar(q.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    const Matrices squares{arena.take<Wide<T>>(q.batch * W * W), W * W, 1, W, false};
    const Matrices a = q.vectors.from<T>(panel.first, panel.first);
    const auto blocks = [&](int resident, int most) {
      return int(
          greater<int64_t>(1, lesser<int64_t>(resident * plan.panels.blocks / q.batch, most)));
    };
    GemmProblem gram{q.dtype, q.batch, count, count, height, a.adjoint(), a, squares};
    gram.skip = q.skip;
    gram.result = Result::kLowerOnly;
    gram.split_k = blocks(kTileBlocks<Wide<T>>, height / plan.gram_share);
    gemm_widening(gram, arena, stream);
    launch(reconstruct_kernel<T>, {q.batch, kThreads, sizeof(typename Reconstruction<T>::Storage)},
           stream, panel, squares, done);
    const int each = blocks(kIsComplex<T> ? 1 : 3, ceil_div(height - count, kTile));
    launch(lower_rows_kernel<T>, {q.batch * each, kTileThreads, sizeof(Operands<T>)}, stream, panel,
           squares, done, each);
  });
}

}  // namespace fl
