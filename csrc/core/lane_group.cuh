// The algebra of matrices of up to N×N, for a group of one thread (N ≤ 4) or N lanes (8, 16 or 32).
//
// A matrix is a `RegisterTile` of the group, a column for each lane. The group also has one `left`
// matrix that all of its lanes can read, and multiplies or solves by that. With several lanes it
// lies in shared memory, where a read is a 16-byte broadcast, beside a square through which held
// matrices are transposed. Kernels are written once for both kinds of group.
//
// All lanes of a warp must call the members together.
#pragma once

#include "core/collective.cuh"
#include "core/matrix.cuh"

namespace fl {

// Terms are what a kernel wants every lane to know about each column.
template <class T, int N, class Terms = char>
class LaneGroup {
  static constexpr int kPack = Pack<T>::kSize;

 public:
  static constexpr int kLanes = N <= 4 ? 1 : N, kHeld = N / kLanes;
  static constexpr int kThreads = kLanes == 1 ? 128 : 64;
  // Blocks per SM that two held matrices leave room for.
  static constexpr int kBlocks =
      greater<int>(1, 1024 / kThreads / ((kHeld * N * sizeof(T) + 64) / 128 + 1));

  struct RegisterTile {
    T at[kHeld][N];  // [column][row]
  };

  static Launch shape(int64_t groups) {
    const size_t each = kLanes == 1 ? record_pitch(N * N) * sizeof(T) : kStride;
    return {ceil_div(groups * kLanes, kThreads), kThreads, kThreads / kLanes * each};
  }

  // A group beyond the last repeats the last one's work, and stores nothing.
  const int64_t count, number;
  const bool active;

  FL_DEVICE explicit LaneGroup(int64_t groups)
      : count(groups),
        number(lesser(global_thread_index() / kLanes, groups - 1)),
        active(number == global_thread_index() / kLanes) {}

  FL_DEVICE static int lane() { return threadIdx.x % kLanes; }

  // Calls visit(i, j, entry) for this lane's entries.
  template <class Visit>
  FL_DEVICE static void for_each(RegisterTile& x, Visit visit) {
#pragma unroll
    for (int e = 0; e < kHeld * N; ++e) visit(e % N, lane() + e / N, x.at[e / N][e % N]);
  }

  // The same for the first n rows, and as a loop, for a visit that is too long to repeat N times.
  template <class Visit>
  FL_DEVICE void for_each_in_turn(RegisterTile& x, int n, Visit visit) {
    if constexpr (kLanes == 1) {
      for_each(x, [&](int i, int j, T& entry) {
        if (i < n) visit(i, j, entry);
      });
    } else {
      put_rows(x);
#pragma unroll 2
      for (int i = 0; i < n; ++i) visit(i, lane(), storage().scratch[i][lane()]);
      for_each(x, [&](int i, int j, T& entry) { entry = storage().scratch[i][j]; });
    }
  }

  // The leading rows×columns of `source` that lie in the band, and zeros elsewhere.
  FL_DEVICE RegisterTile load(const Matrix<T>& source, int rows, int columns, Band band = {}) {
    const bool flip = kLanes > 1 && !source.row_major();
    const Matrix<T> from = (flip ? source.transposed() : source).from(0, lane());
    const int height = flip ? columns : rows, width = flip ? rows : columns;
    if (flip) band = band.transposed();
    RegisterTile x;
#pragma unroll
    for (int c = 0; c < kHeld; ++c) {
      const int j = lane() + c, first = greater(0, j - band.high);
      const unsigned length = j < width ? greater(0, lesser(height, j - band.low + 1) - first) : 0;
#pragma unroll
      for (int i = 0; i < N; ++i) x.at[c][i] = from.load(i, c, unsigned(i - first) < length);
    }
    return flip ? transposed(x, false) : x;
  }

  FL_DEVICE RegisterTile adjoint(RegisterTile x) { return transposed(x, true); }

  FL_DEVICE RegisterTile hermitian_part(RegisterTile x) {
    const RegisterTile mirror = adjoint(x);
    for_each(x, [&](int i, int j, T& entry) {
      entry = entry * Real<T>(0.5) + mirror.at[j - lane()][i] * Real<T>(0.5);
    });
    return x;
  }

  // Replaces what is above the diagonal by the adjoint of what is below.
  FL_DEVICE RegisterTile mirrored(RegisterTile x) {
    const RegisterTile mirror = adjoint(x);
    for_each(x, [&](int i, int j, T& entry) { entry = i < j ? mirror.at[j - lane()][i] : entry; });
    return x;
  }

  // The Hermitian matrix that the lower triangle defines.
  FL_DEVICE RegisterTile hermitian(RegisterTile x) {
    for_each(x, [&](int i, int j, T& entry) { entry = i == j ? T(real(entry)) : entry; });
    return mirrored(x);
  }

  FL_DEVICE void set_left(const RegisterTile& x) {
    sync();
#pragma unroll
    for (int e = 0; e < kHeld * N; e += kPack) {
      Pack<T> pack;
#pragma unroll
      for (int p = 0; p < kPack; ++p) pack.at[p] = x.at[e / N][e % N + p];
      store_pack(storage().left[lane() + e / N] + e % N, pack);
    }
    sync();
  }

  FL_DEVICE RegisterTile left_adjoint() {
    RegisterTile x;
    for_each(x, [&](int i, int j, T& entry) { entry = conj(storage().left[i][j]); });
    return x;
  }

  // sum + left · x, over the first `size_k` rows of x. The rest of both must be zero.
  FL_DEVICE RegisterTile times(RegisterTile x, int size_k, RegisterTile sum = {}) {
    if constexpr (kLanes == 1) {
      for_each(x, [&](int k, int j, T factor) { add_column(sum.at[j], k, N, factor); });
    } else if constexpr (std::is_same_v<T, double> && N == kWarp) {
      put_rows(x);
      multiply_scratch(size_k);
      for_each(sum, [&](int i, int j, T& entry) { entry += storage().scratch[i][j]; });
    } else {
      put_rows(x);
#pragma unroll 2
      for (int k = 0; k < size_k; ++k) add_column(sum.at[0], k, N, storage().scratch[k][lane()]);
    }
    return sum;
  }

  // Prepares an upper triangular left matrix of size n for `solved`, after which it cannot
  // multiply.
  FL_DEVICE void invert_diagonal(int n) {
    sync();
#pragma unroll
    for (int c = 0; c < kHeld; ++c) {
      T& entry = storage().left[lane() + c][lane() + c];
      entry = lane() + c < n ? reciprocal(entry) : T(0);
    }
    sync();
  }

  // left⁻¹ x, by back substitution.
  FL_DEVICE RegisterTile solved(RegisterTile x) {
#pragma unroll
    for (int c = 0; c < kHeld; ++c) {
#pragma unroll
      for (int k = N - 1; k >= 0; --k) {
        x.at[c][k] = x.at[c][k] * storage().left[k][k];
        add_column(x.at[c], k, k, -x.at[c][k]);
      }
    }
    return x;
  }

  // Sets the terms of each column j to make(j).
  template <class Make>
  FL_DEVICE void set_terms(Make make) {
#pragma unroll
    for (int c = 0; c < kHeld; ++c) storage().all_terms[lane() + c] = make(lane() + c);
    sync();
  }
  FL_DEVICE const Terms& terms(int j) { return storage().all_terms[j]; }

  FL_DEVICE bool any(bool vote) { return kLanes == 1 ? vote : group_ballot(vote, kLanes); }

  // The largest magnitude in this lane's column c.
  FL_DEVICE static Real<T> column_size(const RegisterTile& x, int c) {
    Real<T> size = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) size = fmax(size, magnitude(x.at[c][i]));
    return size;
  }

  // A bit for each column, from test(c) of each lane's own.
  template <class Test>
  FL_DEVICE static unsigned columns_where(Test test) {
    unsigned bits = 0;
#pragma unroll
    for (int c = 0; c < kHeld; ++c) bits |= unsigned(test(c)) << c;
    return kLanes == 1 ? bits : group_ballot(bits, kLanes);
  }

  // Writes this group's matrix of a dense, row-major batch that has one for each group.
  FL_DEVICE void store_dense(T* batch, int rows, int columns, RegisterTile x) {
    const int size = rows * columns;
    if constexpr (kLanes == 1) {
      T* record = staged_record<T>(size, N * N);
      for_each(x, [&](int i, int j, T entry) {
        if (i < rows && j < columns) record[i * columns + j] = entry;
      });
      flush_records<N * N>(batch, size, count);
    } else {
      T* out = batch + number * size + lane();
      const int height = active && lane() < columns ? rows : 0;
      for_each(x, [&](int i, int, T entry) { store_global(out + i * columns, entry, i < height); });
    }
  }

  // The same for a column-major batch.
  FL_DEVICE void store_columns(void* batch, int rows, int columns, RegisterTile x) {
    sync_warp();
    store_dense(static_cast<T*>(batch), columns, rows, transposed(x, false));
  }

  // Writes Xᴴ to a dense, column-major batch, or else `filler` if it is to be replaced.
  FL_DEVICE void store_adjoint(void* batch, int n, RegisterTile x, bool replaced, T filler) {
    for_each(x, [&](int, int, T& entry) { entry = replaced ? filler : conj(entry); });
    store_dense(static_cast<T*>(batch), n, n, x);
  }

 private:
  static constexpr int kPitch = kLanes == 1 ? N : N + kPack;

  struct alignas(16) Storage {
    T left[N][kPitch];  // [column][row]
    T scratch[N][kPitch];
    Terms all_terms[N];
  };
  // Puts the groups of a warp in different banks.
  static constexpr int kStride = round_up(sizeof(Storage), 128) + kLanes * sizeof(T) % 128;

  std::conditional_t<kLanes == 1, Storage, char> registers_;

  FL_DEVICE Storage& storage() {
    if constexpr (kLanes == 1) {
      return registers_;
    } else {
      return *reinterpret_cast<Storage*>(shared_memory<char>() + threadIdx.x / kLanes * kStride);
    }
  }

  FL_DEVICE static void sync() {
    if (kLanes > 1) sync_warp();
  }

  FL_DEVICE void put_rows(RegisterTile& x) {
    sync();
    for_each(x, [&](int i, int j, T entry) { storage().scratch[i][j] = entry; });
  }

  FL_DEVICE RegisterTile transposed(RegisterTile x, bool conjugate) {
    if constexpr (kLanes == 1) {
      const RegisterTile old = x;
      for_each(x, [&](int i, int j, T& entry) { entry = conj_if(conjugate, old.at[i][j]); });
      return x;
    }
    put_rows(x);
    sync();
#pragma unroll
    for (int e = 0; e < kHeld * N; e += kPack) {
      const Pack<T> pack = load_pack(storage().scratch[lane() + e / N] + e % N);
#pragma unroll
      for (int p = 0; p < kPack; ++p) x.at[e / N][e % N + p] = conj_if(conjugate, pack.at[p]);
    }
    return x;
  }

  // scratch = left · scratch on tensor cores, which read shared memory a third as often. Their
  // inner index is shuffled against bank conflicts.
  FL_DEVICE void multiply_scratch(int size_k) {
    const int g = lane() / 4, t = lane() % 4;
    const auto& left = storage().left;
    auto& scratch = storage().scratch;
    sync();
#pragma unroll 1
    for (int column = 0; column < N; column += 16) {
      double sums[2][2][4] = {};
#pragma unroll 1
      for (int k = 2 * t; k - 2 * t < size_k; k += 8) {
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          const int i = e / 2 * 16 + g, j = column + e % 2 * 8 + g;
          const auto at = [&](const auto& x, int h, int place) {
            return k + h < size_k ? x[k + h][place] : 0.0;
          };
          mma(sums[e / 2][e % 2],
              {at(left, 0, i), at(left, 0, i + 8), at(left, 1, i), at(left, 1, i + 8)},
              {at(scratch, 0, j), at(scratch, 1, j)});
        }
      }
      sync();
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const double* pair = sums[e / 4][e / 2 % 2] + e % 2 * 2;
        store_pack(scratch[e / 4 * 16 + e % 2 * 8 + g] + column + e / 2 % 2 * 8 + 2 * t,
                   Pack<double>{{pair[0], pair[1]}});
      }
    }
    sync();
  }

  // Adds a multiple of the first `rows` entries of the left matrix's column k.
  FL_DEVICE void add_column(T (&sum)[N], int k, int rows, T factor) {
#pragma unroll
    for (int i = 0; i < rows; i += kPack) {
      const Pack<T> pack = load_pack(storage().left[k] + i);
#pragma unroll
      for (int p = 0; p < kPack; ++p) {
        if (i + p < rows) sum[i + p] = add_product(sum[i + p], pack.at[p], factor);
      }
    }
  }
};

// Calls body(scalar, size) with the smallest group size that holds n ≤ 32.
template <class Body>
void with_lane_group(Dtype dtype, int n, Body body) {
  with_scalar(dtype, [&](auto scalar) {
    with_size<4, 8, 16, 32>(n, [&](auto size) { body(scalar, size); });
  });
}

// The same for a kernel that holds four matrices at once, which beyond 16 only float32 has room
// for.
template <class Body>
void with_roomy_group(Dtype dtype, int n, Body body) {
  with_scalar(dtype, [&](auto scalar) {
    with_size<4, 8, 16, sizeof(scalar) == 4 ? 32 : 16>(n, [&](auto size) { body(scalar, size); });
  });
}

}  // namespace fl
