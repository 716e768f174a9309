// QR of a matrix with up to 512 bytes in a row and in a column: a thread holds each column.
// See LAPACK's geqr2.
//
// A reflector passes through shared memory and needs no sum across lanes. Applying it also moves
// the column by one place, so that the pivot is always in the first register and the steps can be
// a loop. There is one loop for each eighth of the height.
#include "core/collective.cuh"
#include "core/householder.cuh"
#include "core/matrix.cuh"
#include "qr/qr.h"

namespace fl {
namespace {

template <class T, int N>
class BlockQr {
  using R = Real<T>;
  static constexpr int kPack = Pack<T>::kSize, kStep = N / 8;

  // The reflector's entries are kept as they were in its column, without their scale.
  struct Header {
    T tau, scale;
    R up;
  };

 public:
  // Column k has its entries of R, and then from the next pack on those of its reflector.
  FL_HOST_DEVICE static int pitch(int rows) {
    return (ceil_div(rows + kStep + kPack, kPack) | 1) * kPack;
  }
  static size_t shared_bytes(int rows, int columns) {
    return N * sizeof(Header) + columns * pitch(rows) * sizeof(T);
  }

  FL_DEVICE explicit BlockQr(const QrProblem& problem)
      : problem_(problem), rows_(problem.rows), pitch_(pitch(rows_)) {}

  FL_DEVICE void run() {
    load();
    eliminate<N>(0);
    sync_block();
    store_r();
    if (!problem_.q) return;
    const int count = problem_.count();
#pragma unroll
    for (int i = 0; i < N; ++i) x_[i] = R(count + i == mine_);
    accumulate<kStep>(count - 1);
    sync_block();
#pragma unroll
    for (int i = 0; i < N; i += kPack) {
      if (i < rows_ && mine_ < problem_.q_columns) store_pack(column(mine_) + i, held(i));
    }
    sync_block();
    store(problem_.q, rows_, problem_.q_columns, [&](int i, int j) { return column(j)[i]; });
  }

 private:
  const QrProblem& problem_;
  const int rows_, pitch_, mine_ = thread_index(), warp_end_ = uniform(mine_) + kWarp;
  T x_[N];

  FL_DEVICE static Header& header(int j) { return shared_memory<Header>()[j]; }
  FL_DEVICE T* column(int j) const { return reinterpret_cast<T*>(&header(N)) + j * pitch_; }
  FL_DEVICE T* reflector(int k) const { return column(k) + (unsigned(k) / kPack + 1) * kPack; }

  FL_DEVICE Pack<T> held(int first) const {
    Pack<T> pack;
#pragma unroll
    for (int p = 0; p < kPack; ++p) pack.at[p] = x_[first + p];
    return pack;
  }

  // Calls visit(i, j) for `count` entries, with the lanes along the lines of that `length`.
  template <class Visit>
  FL_DEVICE static void along_lines(unsigned length, int count, Visit visit) {
    const unsigned inverse = (1u << 22) / length + 1;  // Exact for these sizes.
#pragma unroll 8
    for (int e = thread_index(); e < count; e += block_threads()) {
      const int line = uint64_t(e) * inverse >> 22;
      visit(e - line * length, line);
    }
  }

  FL_DEVICE void load() {
    const Matrix<T> a(problem_.a, blockIdx.x);
    const int columns = problem_.columns;
    const bool across = a.row_major();
    along_lines(across ? columns : rows_, rows_ * columns, [&](int along, int line) {
      const int i = across ? line : along, j = across ? along : line;
      copy_async<sizeof(T)>(column(j) + i, a.address(i, j));
    });
    commit_copies();
    await_copies<0>();
    sync_block();
    R largest = 0;
#pragma unroll
    for (int i = 0; i < N; i += kPack) {
      const bool inside = i < rows_ && mine_ < columns;
      const Pack<T> pack = inside ? load_pack(column(mine_) + i) : Pack<T>{};
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        x_[i + p] = i + p < rows_ ? conj_if(a.conjugate, pack.at[p]) : T(0);
        largest = fmax(largest, magnitude(x_[i + p]));
      }
    }
    const Scaling scaling(largest);
    header(mine_).up = scaling.up;
#pragma unroll
    for (int i = 0; i < N; ++i) x_[i] = x_[i] * scaling.down;
  }

  // Calls visit(i, entry) for reflector k's entries after the first.
  template <int kHeight, bool kDescending, class Visit>
  FL_DEVICE void for_each_entry(int k, Visit visit) const {
    // There are no registers to keep them from one pass to the next.
    const T* entries = reflector(not_hoisted(k));
#pragma unroll
    for (int e = 0; e < kHeight; e += kPack) {
      const int first = kDescending ? kHeight - kPack - e : e;
      const Pack<T> pack = load_pack(entries + first);
#pragma unroll
      for (int q = 0; q < kPack; ++q) {
        const int p = kDescending ? kPack - 1 - q : q;
        if (first + p > 0) visit(first + p, pack.at[p]);
      }
    }
  }

  // vᴴ times the column that has `head` in row k, and x_[i - kShift] in row k + i.
  template <int kHeight, int kShift>
  FL_DEVICE T projection(int k, T head) const {
    T sums[4] = {};
    for_each_entry<kHeight, false>(k, [&](int i, T entry) {
      sums[i % 4] = add_product(sums[i % 4], conj(entry), x_[i - kShift]);
    });
    return add_product(head, conj(header(k).scale), (sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

  template <int kHeight>
  FL_DEVICE void form_reflector(int k) const {
    R rest[4] = {};
#pragma unroll
    for (int i = 0; i < kHeight; ++i) {
      if (i % kPack == 0) store_pack(reflector(k) + i, held(i));
      if (i > 0) rest[i % 4] += squared(x_[i]);
    }
    const Reflector<T> h(x_[0], (rest[0] + rest[1]) + (rest[2] + rest[3]));
    header(k).tau = h.tau;
    header(k).scale = h.scale;
    column(k)[k] = h.beta;
  }

  template <int kHeight>
  FL_DEVICE void eliminate(int k) {
#pragma unroll 1
    for (; k < problem_.count() && rows_ - k > kHeight - kStep; ++k) {
      if (mine_ == k) form_reflector<kHeight>(k);
      sync_block();
      if (k + 1 >= warp_end_) continue;
      const T sum = projection<kHeight, 0>(k, x_[0]) * conj(header(k).tau),
              factor = sum * header(k).scale;
      if (mine_ > k && mine_ < problem_.columns) column(mine_)[k] = x_[0] - sum;
      for_each_entry<kHeight, false>(
          k, [&](int i, T entry) { x_[i - 1] = subtract_product(x_[i], entry, factor); });
      x_[kHeight - 1] = 0;
    }
    if constexpr (kHeight > kStep) eliminate<kHeight - kStep>(k);
  }

  // Applies the reflectors from k down to the identity, whose columns now move the other way.
  template <int kHeight>
  FL_DEVICE void accumulate(int k) {
#pragma unroll 1
    for (; k >= 0 && rows_ - k <= kHeight; --k) {
      if (k >= warp_end_) continue;
      const T head = R(k == mine_), sum = projection<kHeight, 1>(k, head) * header(k).tau;
      const T factor = sum * header(k).scale;
      for_each_entry<kHeight, true>(
          k, [&](int i, T entry) { x_[i] = subtract_product(x_[i - 1], entry, factor); });
      x_[0] = head - sum;
    }
    if constexpr (kHeight < N) accumulate<kHeight + kStep>(k);
  }

  template <class Entry>
  FL_DEVICE static void store(void* batch, int rows, int columns, Entry entry) {
    T* out = static_cast<T*>(batch) + int64_t(blockIdx.x) * rows * columns;
    along_lines(rows, rows * columns,
                [&](int i, int j) { store_global(out + j * rows + i, entry(i, j), true); });
  }

  FL_DEVICE void store_r() const {
    const int count = problem_.count();
    if (!problem_.taus) {
      return store(problem_.r, problem_.r_rows, problem_.columns, [&](int i, int j) {
        const T entry = column(j)[i] * header(j).up;
        return i <= j ? entry : T(0);
      });
    }
    store(problem_.r, problem_.r_rows, problem_.columns, [&](int i, int j) {
      return i <= j ? column(j)[i] * header(j).up : reflector(j)[i - j] * header(j).scale;
    });
    if (mine_ < count)
      static_cast<T*>(problem_.taus)[int64_t(blockIdx.x) * count + mine_] = header(mine_).tau;
  }
};

template <class T, int N>
FL_KERNEL(N, N * sizeof(T) <= 256 ? 512 / N : 256 / N)
qr_block_kernel(QrProblem problem) {
  if (!problem.skip || !problem.skip[blockIdx.x]) BlockQr<T, N>(problem).run();
}

}  // namespace

void qr_block(const QrProblem& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    constexpr int kMost = 512 / sizeof(T);
    with_size<lesser(64, kMost), kMost>(greater(problem.rows, problem.columns), [&](auto size) {
      constexpr int N = decltype(size)::value;
      const int columns = greater(problem.columns, problem.q_columns);
      launch(qr_block_kernel<T, N>,
             {problem.batch, round_up(columns, kWarp),
              BlockQr<T, N>::shared_bytes(problem.rows, columns)},
             stream, problem);
    });
  });
}

}  // namespace fl
