// The exponential's steps around the GEMMs of its polynomial. See schemes.cuh for the method.
#include "core/collective.cuh"
#include "expm/schemes.cuh"

namespace fl {
namespace {

constexpr int kThreads = 256;

// A column of the batch, in the place of B, B², B³ or B⁶.
template <class T>
FL_DEVICE T* column_of(const ExpmPowers& problem, int place, int64_t column) {
  return static_cast<T*>(problem.powers) + (place * problem.batch * problem.n + column) * problem.n;
}

FL_DEVICE int& skips(const ExpmPowers& problem, int product, int64_t index) {
  return problem.skips[product * problem.batch + index];
}

FL_DEVICE void choose(const ExpmPowers& problem, int64_t index, Scheme scheme) {
#pragma unroll
  for (int k = 0; k < kExpmProducts; ++k) skips(problem, k, index) = !scheme.uses(k);
}

// A warp for each column. Finds the leading bits of the 1-norm of B, or of those of B² and B³.
template <class T, int kCount>
FL_KERNEL(kThreads, 4)
power_norms_kernel(ExpmPowers problem, int* norms) {
  const int64_t column = global_warp_index(), index = column / problem.n;
  if (index >= problem.batch || (kCount == 2 && problem.lowered && skips(problem, kCube, index)))
    return;
  int bits[kCount];
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    const T* entries = column_of<T>(problem, kCount - 1 + k, column);
    bits[k] = leading_bits(group_sum(sum_over<kWarp>(lane_index(), problem.n, [&](int i) {
      return kIsComplex<T> ? sqrt(squared(entries[i])) : abs1(entries[i]);
    })));
  }
#pragma unroll
  for (int k = 0; k < kCount; ++k)
    if (lane_index() == 0) atomicMax(norms + index * kCount + k, bits[k]);
}

// A thread for each matrix, here and below.
template <class R>
FL_KERNEL(kThreads, 4)
lower_degree_kernel(ExpmPowers problem, const int* norms) {
  const int64_t index = global_thread_index();
  if (index >= problem.batch) return;
  const R largest = from_leading_bits<R>(problem.largest[index]);
  const R norm = shifted(from_leading_bits<R>(norms[index]), exponent_of(largest));
  Scheme scheme{0};
  while (scheme.products < 4 && !(is_finite(largest) && norm <= scheme.reach<R>()))
    ++scheme.products;
  choose(problem, index, scheme);
}

// In single precision, the fifth product would gain no more than a squaring does.
template <class R>
FL_KERNEL(kThreads, 1)
count_squarings_kernel(ExpmPowers problem, const int* norms) {
  const int64_t index = global_thread_index();
  if (index >= problem.batch) return;
  Scheme scheme{4};
  for (int k = 0; k < kExpmProducts && problem.lowered; ++k)
    scheme.products -= k != kSixth && skips(problem, k, index);
  const auto squarings_of = [&] {
    return Squarings<R>(from_leading_bits<R>(problem.largest[index]),
                        from_leading_bits<R>(norms[2 * index]),
                        from_leading_bits<R>(norms[2 * index + 1]), scheme.reach<R>());
  };
  if (!kIsSingle<R> && squarings_of().count > 0) scheme.products = 5;
  const Squarings<R> squarings = squarings_of();
  choose(problem, index, scheme);
  problem.counts[index] = squarings.count;
  atomicMax(problem.most, squarings.count);

  const Scheme::Weights weights = scheme.weights();
  const double x = squarings.factor, scales[kPowers] = {1, x, x * x, x * x * x, squared(x * x * x)};
  R* out = static_cast<R*>(problem.weights) + index * kParts * kPowers;
#pragma unroll
  for (int e = 0; e < kParts * kPowers; ++e)
    out[e] = weights.of[e / kPowers][e % kPowers] * scales[e % kPowers];
}

// A warp for each column.
template <class T>
FL_KERNEL(kThreads, kIsSingle<T> ? 3 : 2)
taylor_terms_kernel(ExpmPowers problem, ExpmTerms terms) {
  using R = Real<T>;
  constexpr int kRun = 16 / sizeof(T);  // Entries whose loads are in flight together.
  constexpr int kPlaces = kIsSingle<T> ? 3 : 4;
  const int64_t column = global_warp_index(), index = column / problem.n;
  if (index >= problem.batch) return;
  const int n = problem.n, diagonal = column - index * n;
  R weights[kPlaces + 1][kPlaces + 1];
  int lengths[kPlaces];
#pragma unroll
  for (int part = 0; part <= kPlaces; ++part) {
#pragma unroll
    for (int k = 0; k <= kPlaces; ++k)
      weights[part][k] =
          static_cast<const R*>(problem.weights)[(index * kParts + part) * kPowers + k];
    if (part < kPlaces) lengths[part] = part > 0 && skips(problem, part - 1, index) ? 0 : n;
  }
  for (int top = lane_index(); top < n; top += kRun * kWarp) {
    T powers[kRun][kPlaces];
#pragma unroll
    for (int e = 0; e < kRun * kPlaces; ++e) {
      const int i = top + e / kPlaces * kWarp, place = e % kPlaces;
      powers[e / kPlaces][place] =
          load_global(column_of<T>(problem, place, column) + i, i < lengths[place]);
    }
#pragma unroll
    for (int e = 0; e < kRun * (kPlaces + 1); ++e) {
      const int run = e % kRun, part = e / kRun, i = top + run * kWarp;
      T sum = 0;
#pragma unroll
      for (int k = kPlaces; k > 0; --k) sum = sum + powers[run][k - 1] * weights[part][k];
      if (i == diagonal) sum = sum + T(weights[part][0]);
      T* out = part == 3 ? static_cast<T*>(terms.s) + column * n
                         : column_of<T>(problem, lesser(part, 3), column);
      store_global(out + i, sum, i < n);
    }
  }
}

// A thread has four real numbers.
template <class R>
FL_KERNEL(kThreads, 4)
add_kernel(R* q, int64_t count) {
  const int64_t first = int64_t(blockIdx.x) * 4 * kThreads + thread_index();
  R sums[4];
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int64_t i = first + k * kThreads;
    sums[k] = load_global(q + i, i < count) + load_global(q + count + i, i < count);
  }
#pragma unroll
  for (int k = 0; k < 4; ++k)
    store_global(q + first + k * kThreads, sums[k], first + k * kThreads < count);
}

Launch by_columns(const ExpmPowers& problem) {
  return {ceil_div(problem.batch * problem.n * kWarp, kThreads), kThreads};
}

// Finds so many norms of each matrix, and what follows from them.
template <int kCount>
void decide(const ExpmPowers& problem, Arena arena, Stream stream) {
  int* norms = arena.take<int>(kCount * problem.batch);
  clear_async(norms, kCount * problem.batch * sizeof(int), stream);
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(power_norms_kernel<T, kCount>, by_columns(problem), stream, problem, norms);
    launch(kCount == 1 ? lower_degree_kernel<Real<T>> : count_squarings_kernel<Real<T>>,
           {ceil_div(problem.batch, kThreads), kThreads}, stream, problem, norms);
  });
}

}  // namespace

void expm_lower_degree(const ExpmPowers& problem, Arena arena, Stream stream) {
  decide<1>(problem, arena, stream);
}

void expm_count(const ExpmPowers& problem, Arena arena, Stream stream) {
  clear_async(problem.most, sizeof(int), stream);
  decide<2>(problem, arena, stream);
}

void expm_terms(const ExpmPowers& problem, ExpmTerms terms, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    launch(taylor_terms_kernel<T>, by_columns(problem), stream, problem, terms);
  });
}

void expm_add(const ExpmPowers& problem, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    using R = Real<decltype(scalar)>;
    const int64_t count = problem.batch * problem.n * problem.n * (sizeof(scalar) / sizeof(R));
    launch(add_kernel<R>, {ceil_div(count, 4 * kThreads), kThreads}, stream,
           static_cast<R*>(problem.powers) + count, count);
  });
}

}  // namespace fl
