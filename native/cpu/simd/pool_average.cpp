// The reducer that averages floats.
#include "cpu/pool/repair.h"
#include "cpu/simd/pool_reduce.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

// The roundings in a row that float32 sums may take. Each errs by up to 2^-24 of the magnitudes: 32
// stay under 2e-6, and 512 far under the last place of a 16-bit float.
template <class T>
constexpr int64_t kLongestFloatChain = sizeof(T) == sizeof(float) ? 32 : 512;

template <class Sum>
struct Add {
  using Lanes = Vector<Sum>;
  explicit Add(const pool::Pass& /*pass*/) {}
  Lanes operator()(Lanes earlier, Lanes later) const { return earlier + later; }
};

// The accumulator is a Sum.
template <class T, class Sum>
class Average {
 public:
  using Source = T;
  static constexpr int kCount = kLanes<Wide<T>>;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the two may be one type
  static constexpr int kParts = sizeof(Sum) / sizeof(Wide<T>);
  using Sums = std::array<Vector<Sum>, kParts>;

  explicit Average(const pool::Gather& /*job*/) {}

  static Sums start(const T* from, auto lanes, uint32_t /*tag*/) {
    const auto values = widen<T>(lanes.template load<Stored<T>>(from));
    if constexpr (kParts == 1) {
      return {values};
    } else {
      return {convert<Sum>(half_of<0>(values)), convert<Sum>(half_of<1>(values))};
    }
  }

  static Sums add(Sums sums, const T* from, auto lanes, uint32_t tag) {
    const Sums next = start(from, lanes, tag);
    for (int part = 0; part < kParts; ++part) sums[part] += next[part];
    return sums;
  }

  static void put(Sums sums, void* scratch, int64_t element, auto lanes) {
    for (int part = 0; part < kParts; ++part) {
      lanes.store(static_cast<Sum*>(scratch) + element, sums[part], part * kLanes<Sum>);
    }
  }

  static bool needs_repair() { return false; }

  [[gnu::flatten]] static bool finish(const pool::Finish& job, const Block& block) {
    const auto* sums = static_cast<const Sum*>(job.scratch);
    auto* y = static_cast<T*>(job.y);
    const auto divisor = static_cast<Sum>(job.divisor);
    const float* divisors = job.divisors;
    Vector<uint8_t> not_finite{};
    for_each_vector<kCount>(block, [&](Place at, auto lanes) {
      const auto divide = [&](int first) {
        const auto tabled = load<Vector<float, kLanes<Sum>>>(divisors + at.table + first);
        return convert<Wide<T>>(load<Vector<Sum>>(sums + at.scratch + first) /
                                (convert<Sum>(tabled) * divisor));
      };
      Vector<Wide<T>> averages;
      if constexpr (kParts == 1) {
        averages = divide(0);
      } else {
        averages = join<Vector<float>>(divide(0), divide(kLanes<Sum>));
      }
      if constexpr (kMayOverflow) {
        // NOLINTNEXTLINE(misc-redundant-expression): zero only if finite
        not_finite |= as_lanes<uint8_t>(lanes.clear_rest(averages - averages));
      }
      lanes.store(y + at.operand, narrow<T>(averages));
    });
    return nonzero_bytes(not_finite) != 0;
  }

  static pool::Reducer reducer() {
    pool::Reducer reducer = reducer_of<Average, Add<Sum>>(sizeof(Sum));
    if constexpr (std::is_same_v<Sum, float>) reducer.longest_chain = kLongestFloatChain<T>;
    reducer.finish = finish;
    reducer.repair = pool::redo_overflowed_averages;
    return reducer;
  }

 private:
  static constexpr bool kMayOverflow = kParts == 1 && !std::is_same_v<T, Float16>;
};

pool::Reducer float_average_reducer(const PoolProblem& problem) {
  int64_t shortest_chain = 1;
  for (const Axis& axis : problem.axis) shortest_chain += axis.kernel - 1;
  return visit_float(problem.dtype, [&]<class T>(T) {
    const bool is_short = shortest_chain <= kLongestFloatChain<T>;
    return is_short ? Average<T, Wide<T>>::reducer() : Average<T, double>::reducer();
  });
}

}  // namespace
}  // namespace pyops::cpu::PYOPS_LEVEL

namespace pyops::cpu::pool {

template <>
Reducer average_reducer<PYOPS_LEVEL::kLevel>(const PoolProblem& problem) {
  return PYOPS_LEVEL::float_average_reducer(problem);
}

}  // namespace pyops::cpu::pool
