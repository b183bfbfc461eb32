// L2 norms, one axis at a time.
#include "cuda/pool/axiswise/forward.cuh"
#include "cuda/pool/norm_reducers.cuh"

namespace pyops::cuda {
namespace {

// Squares are rounded up, so a sum is zero only if all its elements are.
template <class T>
struct RoundedSquares : Summing<T, Sum<T>> {
  using Real = Sum<T>;

  __device__ Real lift(T word, int /*code*/) const {
    const auto x = static_cast<Real>(word);
    if constexpr (std::is_same_v<T, double>) {
      return __dmul_ru(x, x);
    } else {
      return kHasRange ? __fmul_ru(x, x) : x * x;
    }
  }

  static __device__ T value(Real sum) {
    if constexpr (std::is_same_v<T, double>) {
      return std::sqrt(sum);
    } else {
      return LowPowers<T, float>{}.value(sum);
    }
  }

  // Whether its squares may have overflowed, or lost digits as subnormal numbers.
  static __device__ bool is_spoiled(Real sum) {
    constexpr Real kLeast = std::is_same_v<T, double> ? 0x1p-960 : 0x1p-96;
    return kHasRange && ((sum > 0 && sum < kLeast) || sum > std::numeric_limits<Real>::max());
  }

 private:
  static constexpr bool kHasRange = !std::is_same_v<T, __half>;  // as wide as a Real's
};

template <class Stored>
__device__ __noinline__ void repair_norm(const PoolProblem& problem, const ForwardOperands& data,
                                         int64_t position) {
  const OutputPlace place(problem, position);
  static_cast<Stored*>(data.y)[position] =
      lp_norm_of(problem, static_cast<const Stored*>(data.x) + place.plane, place.window);
}

template <class Stored, class Reducer = RoundedSquares<Native<Stored>>>
__global__ void __launch_bounds__(kMostAxiswiseThreads)
    norm_axiswise(const __grid_constant__ AxiswiseTiling tiling,
                  const __grid_constant__ PoolProblem problem,
                  const __grid_constant__ ForwardOperands data) {
  using Sums = LaneStates<Reducer>;
  in_tile<Reducer>(tiling, data.x, [&](const LaneTile& tile, const char* box) {
    const Results<Reducer> norms(tiling, tile, data.y);
    reduce_tiles(tiling, tile, Reducer{}, box,
                 [&](int /*number*/, uint32_t offset, const Sums& sums) {
                   norms.store(offset, [&](int w) { return Reducer::value(sums.at[w]); });
                   bool is_any_spoiled = false;
#pragma unroll
                   for (const auto sum : sums.at) is_any_spoiled |= Reducer::is_spoiled(sum);
                   if (!is_any_spoiled) return;
#pragma unroll
                   for (int w = 0; w < Sums::kWords; ++w) {
                     const int64_t lane = int64_t{tile.spacing * tiling.groups.target_pitch} * w;
                     if (Reducer::is_spoiled(sums.at[w]))
                       repair_norm<Stored>(problem, data, tile.target + offset + lane);
                   }
                 });
  });
}

}  // namespace

std::optional<Launch> prepare_axiswise_norms(const PoolProblem& problem, pyops_device device) {
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    return prepare_passes<RoundedSquares<Native<Stored>>>(norm_axiswise<Stored>, problem, problem,
                                                          device);
  });
}

}  // namespace pyops::cuda
