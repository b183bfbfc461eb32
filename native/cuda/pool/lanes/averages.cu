// Averages, in lanes.
#include "cuda/pool/lanes/walks.cuh"
#include "cuda/pool/sum_reducers.cuh"

namespace pyops::cuda {
namespace {

// Two bytes, each summed in half a register. A negative low sum borrows from the high one.
struct BytePairAverage : Summing<uint8_t, uint32_t> {
  using Single = ShortIntegerAverage<uint8_t>;
  using Word = uint32_t;
  static constexpr int kPerWord = 2;
  static constexpr int kMostTerms = 256;

  __device__ State lift(Word word, int /*code*/) const { return (word ^ signs()) - signs(); }
  static __device__ Single::Divisor divisor(int terms) { return Single::divisor(terms); }

  __device__ Word value(State sums, Single::Divisor divisor) const {
    const uint32_t biases = signs() * kMostTerms;
    const int bias = static_cast<int>(biases >> 16);
    sums += biases;
    return Single::value(static_cast<int>(sums & 0xffffU) - bias, divisor) |
           Single::value(static_cast<int>(sums >> 16) - bias, divisor) << 16;
  }

 private:
  [[nodiscard]] __device__ uint32_t signs() const {
    return static_cast<uint32_t>(arguments.order.flip) * 0x10001U;
  }
};

// ShortIntegerAverage's way, in float64, which is exact enough for 2^14 terms of 32 bits.
template <class T>
struct WordAverage : IntegerSum<T, int64_t> {
  static_assert(kMostLaneTaps <= 1 << 14);
  using Divisor = Average<double>::Divisor;

  static __device__ Divisor divisor(int terms) { return {static_cast<double>(terms), 1.0 / terms}; }

  static __device__ T value(int64_t sum, Divisor divisor) {
    constexpr double kMiddle = 0x1.8p52;
    const double total = bit_cast<double>(bit_cast<int64_t>(kMiddle) + sum) - kMiddle;
    const double rough = total * divisor.reciprocal;
    const double quotient = fma(fma(-rough, divisor.terms, total), divisor.reciprocal, rough);
    return static_cast<T>(bit_cast<int64_t>(quotient + kMiddle));
  }
};

// If a sum isn't finite, the walk goes again with smaller terms and replaces just those results.
template <class Reducer, class Walk>
__global__ void __launch_bounds__(Walk::kResidentThreads)
    average_in_lanes(const __grid_constant__ typename Walk::Plan plan, const IntegerOrder order,
                     const ForwardOperands data) {
  if (Walk::is_idle(plan)) return;
  Reducer reducer{};
  reducer.arguments.order = order;
  Walk walk(plan, static_cast<const typename Reducer::Element*>(data.x));
  const Results<Reducer> averages(walk.targets(), data.y);
#pragma unroll 1
  for (bool rescuing = false;; rescuing = true) {
    typename Reducer::State spoiled = 0;  // NaN once a sum isn't finite
    walk.reduce(reducer, [&](int number, uint32_t offset, const LaneStates<Reducer>& sums) {
      const auto divisor =
          Reducer::divisor(plan.uniform_terms > 0 ? plan.uniform_terms : walk.terms_of(number));
      if constexpr (Reducer::kCanOverflow) {
        if (rescuing) {
          return averages.store(offset, [&](int w) {
            return reducer.rescued(*averages.address(offset, w), sums.at[w], divisor);
          });
        }
#pragma unroll
        for (const auto sum : sums.at) spoiled = fma(sum, decltype(sum){0}, spoiled);
      }
      averages.store(offset, [&](int w) { return reducer.value(sums.at[w], divisor); });
    });
    if (!Reducer::kCanOverflow || rescuing || !walk.repeats_if_any(spoiled != 0)) return;
    reducer.arguments.scale = kSafeScale;
  }
}

}  // namespace

std::optional<Launch> prepare_lane_averages(const PoolProblem& problem, pyops_device device) {
  const auto with = [&]<class Reducer>(Reducer) {
    return prepare_walk<Reducer>(average_in_lanes<Reducer, DirectWalk<Reducer>>,
                                 average_in_lanes<Reducer, SlideWalk<Reducer>>, order_of(problem),
                                 problem, device);
  };
  return visit_summable(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    if constexpr (!std::is_integral_v<T>) {
      return with(Average<T>{});
    } else {
      if constexpr (sizeof(T) == 1) {
        if (problem.tap_count() <= BytePairAverage::kMostTerms) return with(BytePairAverage{});
      } else if constexpr (sizeof(T) == 2) {
        if (problem.tap_count() <= most_terms_of_short_average(sizeof(T)))
          return with(ShortIntegerAverage<T>{});
      }
      return with(std::conditional_t<sizeof(T) <= 4, WordAverage<T>, IntegerAverage<T>>{});
    }
  });
}

}  // namespace pyops::cuda
