// The decisions of a subspace iteration (subspace.h). A block for each matrix.
//
// A filter is the Chebyshev polynomial that stays within ±1 from a cut to the upper end of the
// spectrum. Its degree is as high as keeps the block's columns apart. Pairs that have converged far
// below the others would hold that degree down, so a low-rank term moves them up to the last one.
#include "core/group_phase.cuh"
#include "core/matrix.cuh"
#include "subspace/state.cuh"

namespace fl {
namespace {

constexpr int kThreads = 1024, kMostWanted = 1024;

using State = SubspaceState;

// Of a wanted pair, as a part of the norm. The direct solver leaves about a third of this.
template <class T>
constexpr double kMostResidual = 12 * kEpsilon<T>;
// The logarithms of the most that a filter may favour one of the block's directions over another,
// and of the most that it may grow at all.
template <class T>
constexpr double kMostSpread = kIsSingle<T> ? 10 : 20;
constexpr double kMostGrowth = 40;

struct Filter {
  double centre, radius;

  FL_DEVICE Filter(double cut, double upper, double least_radius)
      : radius(fmax((upper - cut) / 2, least_radius)) {
    centre = cut + radius;
  }
  // The logarithm of its growth at x, for each degree.
  FL_DEVICE double rate(double x) const { return std::acosh(fmax(1., (centre - x) / radius)); }
};

template <class T>
FL_DEVICE void shift_matrix(const SubspaceOf<T>& own, double shift) {
  for (int i = thread_index(); i < own.all.n; i += kThreads)
    own.matrix(i)[i] = own.diagonal()[i] - Real<T>(shift);
}

// A degree of 0 makes the whole round idle.
template <class T>
FL_DEVICE void publish(const SubspaceOf<T>& own, const State& state, double radius, int degree) {
  if (const int pair = thread_index(); pair < kMostDegree / 2)
    own.all.idle[pair * own.all.batch + own.index] = 2 * pair >= degree;
  if (thread_index() > 0) return;
  own.state() = state;
  static_cast<Real<T>*>(own.all.scale)[own.index] = 2 / radius;
}

FL_DEVICE int degree_within(double most) {
  return int(fmin(fmax(most, 2.), 1. * kMostDegree)) & ~1;
}

template <class T>
FL_KERNEL(kThreads, 1)
begin_kernel(Subspace problem, Lanczos lanczos) {
  using R = Real<T>;
  constexpr int K = kLanczosSteps;
  const SubspaceOf<T> own{problem, blockIdx.x};
  R largest = 0, least = kInfinity<R>;
  for (int i = thread_index(); i < problem.n; i += kThreads) {
    const R size = fabs(own.diagonal()[i] = real(own.matrix(i)[i]));
    largest = fmax(largest, size), least = fmin(least, size);
  }
  largest = block_max(largest, shared_memory<R>());
  least = -block_max(-least, shared_memory<R>() + kWarp);

  const R* nodes = static_cast<const R*>(lanczos.nodes) + own.index * K;
  const R* vectors = static_cast<const R*>(lanczos.vectors) + own.index * K * K;
  const R residual = fabs(static_cast<R*>(lanczos.last_coupling)[own.index] * vectors[K * K - 1]);
  int cut = 0;  // The first node below which the block's share of the spectrum surely lies.
  for (R share = 0; cut < K - 2 && share * problem.n < problem.width; ++cut)
    share += squared(vectors[cut * K]);
  State state{nodes[K - 1] + residual, fmax(fabs(nodes[0]), fabs(nodes[K - 1])), 0, State::kRunning,
              least < largest / 256};
  const Filter filter(nodes[cut], state.upper, kEpsilon<T> * state.norm);
  shift_matrix(own, state.shift = R(filter.centre));
  publish(own, state, filter.radius, degree_within(kMostSpread<T> / filter.rate(nodes[0])));
}

template <class T>
class Review {
  using R = Real<T>;

 public:
  FL_DEVICE explicit Review(const Subspace& problem)
      : own_{problem, blockIdx.x}, state_(own_.state()), wanted_(problem.wanted) {}

  FL_DEVICE void run(int rounds_left) {
    if (state_.phase == State::kRunning) measure();
    sync_block();
    const double top = value(own_.all.width - 1), last = value(wanted_ - 1);
    state_.upper = fmax(state_.upper, top);
    state_.norm = fmax(state_.norm, fabs(value(0)));
    const Filter filter(top, state_.upper, kEpsilon<T> * state_.norm);
    if (state_.phase == State::kRunning) judge(filter.rate(last) * rounds_left * kMostDegree);
    if (rounds_left == 0) return prepare_proof();

    const bool running = state_.phase == State::kRunning;
    int locked = 0;
    while (running && locked < wanted_ && residuals()[locked] < tolerance() / 2 &&
           filter.centre - value(locked) > 2 * (filter.centre - last))
      ++locked;
    for (int j = thread_index(); j < own_.all.width; j += kThreads)
      own_.weights()[j] = j < locked ? last - value(j) : 0;
    if (!running) return publish(own_, state_, 1, 0);
    const double fastest = filter.rate(value(lesser(locked, wanted_ - 1)));
    shift_matrix(own_, state_.shift = R(filter.centre));
    publish(
        own_, state_, filter.radius,
        degree_within(fmin(kMostSpread<T> / (fastest - filter.rate(last)), kMostGrowth / fastest)));
  }

 private:
  const SubspaceOf<T> own_;
  State state_;
  const int wanted_;
  const double shift_ = state_.shift;  // Of the Ritz values.

  FL_DEVICE static R* residuals() { return shared_memory<R>(); }
  FL_DEVICE double value(int j) const { return own_.ritz()[j] + shift_; }
  FL_DEVICE double slack() const {
    return own_.all.slack * sqrt(fabs(value(wanted_ - 1)) * state_.norm);
  }
  FL_DEVICE double tolerance() const { return fmax(kMostResidual<T> * state_.norm, slack()); }
  // An eigenvalue that the proof lets pass is within this of the last wanted one.
  FL_DEVICE double margin() const {
    return fmax((2 + sqrt(1. * own_.all.n)) * kEpsilon<T> * state_.norm, 2 * slack());
  }

  FL_DEVICE void measure() const {
    for (int j = warp_index(); j < wanted_; j += kThreads / kWarp) {
      const T *x = own_.block(j), *image = own_.image(j);
      const R value = own_.ritz()[j];
      const R sum = group_sum(sum_over<kWarp>(
          lane_index(), own_.all.n, [&](int i) { return squared(image[i] - x[i] * value); }));
      if (lane_index() == 0) residuals()[j] = magnitude(sqrt(sum));
    }
  }

  // `hope` is the logarithm of what the remaining rounds can gain at today's rate.
  FL_DEVICE void judge(double hope) {
    double worst = 0, least = kInfinity<double>;
    for (int j = 0; j < wanted_; ++j)
      worst = fmax(worst, 1. * residuals()[j]),
      least = fmin(least, fabs(value(j)) + residuals()[j]);
    // Only the direct solver keeps the digits of a graded matrix's small values.
    const bool too_small =
        state_.may_be_graded &&
        16. * own_.all.n * fmax(1. * kEpsilon<T>, own_.all.slack) * least < margin();
    const bool converged = worst <= tolerance();
    if (too_small || !(converged || std::log(worst / tolerance()) < 4 * hope)) {
      state_.phase = State::kAbandoned;
    } else if (converged) {
      state_.phase = State::kConverged;
    }
  }

  // With the wanted pairs moved up, the matrix must be definite above a shift just under the last
  // of them. Without a result to prove, it gets one that factors at the first try.
  FL_DEVICE void prepare_proof() const {
    const bool proves = state_.phase == State::kConverged;
    for (int j = thread_index(); j < own_.all.width; j += kThreads)
      own_.weights()[j] =
          proves && j < wanted_ ? value(wanted_ - 1) - value(j) + state_.norm / 2 : 0;
    shift_matrix(own_, proves ? value(wanted_ - 1) - margin() : -4. * own_.all.n);
    if (thread_index() == 0) own_.state() = state_;
  }
};

template <class T>
FL_KERNEL(kThreads, 1)
review_kernel(Subspace problem, Rounds rounds) {
  Review<T>(problem).run(rounds.left);
}

// A block for each wanted pair.
template <class T>
FL_KERNEL(kThreads, 1)
finish_kernel(Subspace problem, SubspaceResults out) {
  using R = Real<T>;
  const SubspaceOf<T> own{problem, blockIdx.x / problem.wanted};
  const int j = blockIdx.x % problem.wanted, last = problem.wanted - 1;
  const R largest = from_leading_bits<R>(out.largest[own.index]), up = Scaling(largest).up;
  const auto value = [&](int k) { return R(own.ritz()[k] + own.state().shift) * up; };
  const bool done = own.state().phase == State::kConverged && !out.proof[own.index] &&
                    is_finite(R(2 * own.state().norm) * up) && is_finite(largest);
  if (j == 0 && thread_index() == 0) out.done[own.index] = done, out.info[own.index] = 0;
  if (!done) return;
  const int64_t place = own.index * problem.wanted + (out.negated ? last - j : j);
  store_global(static_cast<R*>(out.values) + place, out.negated ? -value(j) : value(j),
               thread_index() == 0);
  if (!out.vectors) return;
  T* vector = static_cast<T*>(out.vectors) + place * problem.n;
  for (int i = thread_index(); i < problem.n; i += kThreads) vector[i] = own.block(j)[i];
  fix_phase_by_group<true>(vector, problem.n, kThreads);
}

}  // namespace

void subspace_begin(const Subspace& problem, const Lanczos& lanczos, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(begin_kernel<decltype(scalar)>, {problem.batch, kThreads, 2 * kWarp * sizeof(double)},
           stream, problem, lanczos);
  });
}

void subspace_review(const Subspace& problem, Rounds rounds, Stream stream) {
  require(problem.wanted < problem.width && problem.wanted <= kMostWanted, "too many pairs");
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(review_kernel<decltype(scalar)>, {problem.batch, kThreads, kMostWanted * sizeof(double)},
           stream, problem, rounds);
  });
}

void subspace_finish(const Subspace& problem, const SubspaceResults& out, Stream stream) {
  with_scalar(problem.dtype, [&](auto scalar) {
    launch(finish_kernel<decltype(scalar)>,
           {problem.batch * problem.wanted, kThreads, kWarp * sizeof(double)}, stream, problem,
           out);
  });
}

}  // namespace fl
