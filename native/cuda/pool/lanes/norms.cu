// L1 and L2 norms, in lanes.
#include "cuda/pool/lanes/walks.cuh"
#include "cuda/pool/norm_reducers.cuh"

namespace pyops::cuda {
namespace {

// Squares are rounded up, so a sum is zero only if all its elements are.
template <class T>
struct RoundedPowers : Summing<T, Sum<T>> {
  using Real = Sum<T>;
  static constexpr bool kIsDouble = std::is_same_v<T, double>;
  // Whether a square can leave a Real's range.
  static constexpr bool kHasRange = !std::is_same_v<T, __half>;
  // A smaller sum may have lost digits in subnormal squares.
  static constexpr Real kLeast = kIsDouble ? 0x1p-960 : 0x1p-96;
  static constexpr Real kLargest = std::numeric_limits<Real>::max();
  // Scales that bring sums from beyond those limits well within them.
  static constexpr Real kShrink = kIsDouble ? 0x1p-600 : 0x1p-80;
  static constexpr Real kGrow = kIsDouble ? 0x1p600 : 0x1p108;

  __device__ Real lift(T word, int /*code*/) const {
    const Real size = std::fabs(static_cast<Real>(word)) * (kHasRange ? scale : 1);
    const Real factor = squares ? size : 1;
    if constexpr (kIsDouble) {
      return __dmul_ru(size, factor);
    } else {
      return kHasRange ? __fmul_ru(size, factor) : size * factor;
    }
  }

  static __device__ bool is_spoiled(Real sum) {
    return (sum > 0 && sum < kLeast) || sum > kLargest;
  }

  // Zero or infinite if the sum is spoiled.
  static __device__ Real root_of(Real sum) {
    if (kHasRange && sum < kLeast) return 0;
    if constexpr (kIsDouble) {
      return std::sqrt(sum);
    } else {
      return LowPowers<float, float>{}.value(sum);
    }
  }

  // `first`, unless it was spoiled in the way that this scale mends.
  __device__ T rescued(T first, Real sum) const {
    const auto known = static_cast<Real>(first);
    const Real root = root_of(sum);
    if (scale == kGrow) return known == 0 ? static_cast<T>(root * (1 / kGrow)) : first;
    // Rounding up must not lift a norm past the largest number.
    const Real most = kLargest * kShrink;
    const bool is_rounding =
        root > most && root <= most * (1 + 2 * std::numeric_limits<Real>::epsilon());
    return known > kLargest ? static_cast<T>((is_rounding ? most : root) * (1 / kShrink)) : first;
  }

  bool squares;
  Real scale = 1;
};

// If a sum of squares is spoiled, the walk goes twice more, with smaller and with larger elements.
template <class Reducer, class Walk>
__global__ void __launch_bounds__(Walk::kResidentThreads)
    norm_in_lanes(const __grid_constant__ typename Walk::Plan plan, const bool squares,
                  const ForwardOperands data) {
  using T = typename Reducer::Element;
  if (Walk::is_idle(plan)) return;
  Reducer reducer{{}, squares};
  const Walk walk(plan, static_cast<const T*>(data.x));
  const Results<Reducer> norms(walk.targets(), data.y);
  bool is_spoiled = false;
#pragma unroll 1
  while (true) {
    walk.reduce(reducer, [&](int /*number*/, uint32_t offset, const LaneStates<Reducer>& sums) {
      if (!squares) return norms.store(offset, [&](int w) { return static_cast<T>(sums.at[w]); });
      if (Reducer::kHasRange && reducer.scale != 1) {
        return norms.store(
            offset, [&](int w) { return reducer.rescued(norms.stored(offset, w), sums.at[w]); });
      }
      norms.store(offset, [&](int w) { return static_cast<T>(Reducer::root_of(sums.at[w])); });
#pragma unroll
      for (const auto sum : sums.at) is_spoiled |= Reducer::is_spoiled(sum);
    });
    if (!Reducer::kHasRange || reducer.scale == Reducer::kGrow || !Walk::is_any(is_spoiled)) return;
    reducer.scale = reducer.scale == 1 ? Reducer::kShrink : Reducer::kGrow;
  }
}

}  // namespace

std::optional<Launch> prepare_lane_norms(const PoolProblem& problem, pyops_device device) {
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    using Reducer = RoundedPowers<Native<Stored>>;
    return prepare_walk<Reducer>(norm_in_lanes<Reducer, DirectWalk<Reducer>>,
                                 norm_in_lanes<Reducer, TileWalk<Reducer>>, problem.p == 2, problem,
                                 device);
  });
}

}  // namespace pyops::cuda
