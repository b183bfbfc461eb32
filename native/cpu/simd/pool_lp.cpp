// The reducers of Lp norms. They sum powers without scaling, and notice the rare data that needs
// it.
#include "cpu/pool/repair.h"
#include "cpu/simd/pool_power.h"
#include "cpu/simd/pool_range.h"
#include "cpu/simd/pool_sums.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

template <class Sum>
[[gnu::flatten]] bool finish_slopes(const pool::Finish& job, const Block& block) {
  const auto* sums = static_cast<const Sum*>(job.scratch);
  auto* slopes = static_cast<Sum*>(job.y);
  const Power power(1 / job.reducer->p - 1);
  for_each_vector<kLanes<Sum>>(block, [&](Place at, auto lanes) {
    lanes.store(slopes + at.operand, power(load<Vector<Sum>>(sums + at.scratch)));
  });
  return false;
}

template <class T, class Sum>
[[gnu::flatten]] bool finish_norms(const pool::Finish& job, const Block& block) {
  using Values = Widened<T, Sum>;
  const auto* sums = static_cast<const Sum*>(job.scratch);
  auto* y = static_cast<T*>(job.y);
  const Power root(1 / job.reducer->p);
  for_each_vector<Values::kCount>(block, [&](Place at, auto lanes) {
    const auto norms = Values::joined(
        [&](int first) { return root(load<Vector<Sum>>(sums + at.scratch + first)); });
    lanes.store(y + at.operand, narrow<T>(norms));
  });
  return false;
}

template <class T, class Sum, bool kIsUsual>
class Powers {
 public:
  using Values = Widened<T, Sum>;
  using Parts = typename Values::Parts;
  static constexpr bool kIsSlow = !kIsUsual;
  static constexpr auto finish = finish_norms<T, Sum>;

  explicit Powers(const pool::Reducer& reducer)
      : power_(reducer.p), range_(reducer.safe_magnitude) {}

  Parts operator()(const T* from, auto lanes) {
    const auto values = Values::load(from, lanes);
    range_.note(values);
    Parts terms = Values::split(values);
    for (Vector<Sum>& term : terms) {
      term = kIsUsual ? power_.usual_of_magnitude(term) : power_.of_magnitude(term);
    }
    return terms;
  }

  [[nodiscard]] bool needs_repair() const { return range_.has_failed(); }

  static pool::Reducer reducer(double p, pool::LpResult result) {
    pool::Reducer reducer = Summation<T, Sum, Powers>::reducer();
    reducer.p = p;
    reducer.longest_chain = kLongestChain<T, Sum>;
    reducer.tap_cycles = Power(p).cycles();
    // First powers leave the range only if the norm does.
    if (p != 1) reducer.safe_magnitude = safe_magnitude<T>(kPowerBits<Sum> / greater(p, 1.0));
    reducer.repair = pool::redo_norms_out_of_range;
    if (result == pool::LpResult::kSlope) {
      reducer.finish = finish_slopes<Sum>;
      reducer.result_bytes = sizeof(Sum);
      reducer.repair = pool::report_out_of_range;
    }
    return reducer;
  }

 private:
  Power power_;
  RangeCheck<Wide<T>> range_;
};

template <class T, class Sum>
pool::Reducer reducer_for(double p, pool::LpResult result) {
  // With the usual exponents, 16-bit floats seldom need float64.
  if constexpr (sizeof(Sum) <= 2 * sizeof(T)) {
    if (Power(p).is_usual()) return Powers<T, Sum, true>::reducer(p, result);
  }
  return Powers<T, Sum, false>::reducer(p, result);
}

std::vector<pool::Reducer> reducers_for(const PoolProblem& problem, pool::LpResult result) {
  return visit_float(problem.dtype, [&]<class T>(T) -> std::vector<pool::Reducer> {
    const pool::Reducer wide = reducer_for<T, double>(problem.p, result);
    if (!sums_powers_in_float<T>(problem.p)) return {wide};
    return {reducer_for<T, Wide<T>>(problem.p, result), wide};
  });
}

}  // namespace
}  // namespace pyops::cpu::PYOPS_LEVEL

namespace pyops::cpu::pool {

template <>
std::vector<Reducer> lp_reducers<PYOPS_LEVEL::kLevel>(const PoolProblem& problem, LpResult result) {
  return PYOPS_LEVEL::reducers_for(problem, result);
}

}  // namespace pyops::cpu::pool
