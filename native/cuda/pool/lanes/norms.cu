// Norms, in lanes. Powers are summed as plain numbers, and a window whose sum has left their range
// is done again tap by tap.
#include "cuda/pool/lanes/walks.cuh"
#include "cuda/pool/norms/plain_powers.cuh"
#include "cuda/pool/norms/scaled.cuh"

namespace pyops::cuda {
namespace {

// In both reducers, a sum is zero only if all its elements are.
template <class T>
struct SizesOrSquares : Summing<T, Sum<T>> {
  using Real = Sum<T>;
  static constexpr int kWorkToLift = 0;

  explicit SizesOrSquares(double p) : squares_(p == 2) {}

  __device__ Real lift(T word, int /*code*/) const {
    const Real size = std::fabs(static_cast<Real>(word));
    if constexpr (std::is_same_v<T, double>) {
      return __dmul_ru(size, squares_ ? size : 1);
    } else {
      return __fmul_ru(size, squares_ ? size : 1);
    }
  }

  [[nodiscard]] __device__ bool can_spoil() const { return squares_ && !std::is_same_v<T, __half>; }

  [[nodiscard]] __device__ Real root_of(Real sum) const {
    if (!squares_) return sum;
    if constexpr (std::is_same_v<T, double>) {
      return std::sqrt(sum);
    } else {
      return LowPowers<float, float>{}.value(sum);
    }
  }

 private:
  bool squares_;
};

template <class T>
struct HigherPowers : Summing<T, Sum<T>> {
  using Real = Sum<T>;
  static constexpr int kWorkToLift = 20;

  explicit HigherPowers(double p) : raise_(p), lower_(1 / p) {}

  __device__ Real lift(T word, int /*code*/) const {
    const Real size = std::fabs(static_cast<Real>(word));
    return raise_(size) + std::fmin(size, std::numeric_limits<Real>::min());
  }

  static __device__ bool can_spoil() { return true; }
  [[nodiscard]] __device__ Real root_of(Real sum) const { return lower_(sum); }

 private:
  Exponent<Real> raise_;
  Exponent<Real> lower_;
};

template <class Real>
__device__ __forceinline__ bool is_spoiled(Real sum) {
  return (sum > 0 && sum < kLeastSafe<Real>) || sum > std::numeric_limits<Real>::max() / 2;
}

template <class Reducer>
struct NormArguments {
  Reducer reducer;
  SmallProblem problem;
  double p;
};

template <class Reducer, class Walk>
__global__ void __launch_bounds__(Walk::kResidentThreads)
    norm_in_lanes(const __grid_constant__ typename Walk::Plan plan,
                  const __grid_constant__ NormArguments<Reducer> arguments,
                  const ForwardOperands data) {
  using T = typename Reducer::Element;
  if (Walk::is_idle(plan)) return;
  const Reducer& reducer = arguments.reducer;
  Walk walk(plan, static_cast<const T*>(data.x));
  const Results<Reducer> norms(walk.targets(), data.y);
  walk.reduce(reducer, [&](int /*number*/, uint32_t offset, const LaneStates<Reducer>& sums) {
    norms.store(offset, [&](int w) { return static_cast<T>(reducer.root_of(sums.at[w])); });
    if (!reducer.can_spoil()) return;
    uint32_t spoiled = 0;
#pragma unroll
    for (int w = 0; w < LaneStates<Reducer>::kWords; ++w) spoiled |= is_spoiled(sums.at[w]) << w;
#pragma unroll 1
    for (; spoiled != 0; spoiled &= spoiled - 1) {
      T* norm = norms.address(offset, __ffs(static_cast<int>(spoiled)) - 1);
      *norm = ScaledNorms<T>(arguments.problem, arguments.p, static_cast<const T*>(data.x))
                  .norm_at(norm - static_cast<T*>(data.y));
    }
  });
}

}  // namespace

std::optional<Launch> prepare_lane_norms(const PoolProblem& problem, pyops_device device) {
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small) return std::nullopt;
  const auto with = [&]<class Reducer>(Reducer reducer) {
    return prepare_walk<Reducer>(norm_in_lanes<Reducer, DirectWalk<Reducer>>,
                                 norm_in_lanes<Reducer, SlideWalk<Reducer>>,
                                 NormArguments<Reducer>{reducer, *small, problem.p}, problem,
                                 device, {.work_to_lift = Reducer::kWorkToLift});
  };
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    return problem.p == 1 || problem.p == 2 ? with(SizesOrSquares<T>(problem.p))
                                            : with(HigherPowers<T>(problem.p));
  });
}

}  // namespace pyops::cuda
