// The reducer of Lp norms. It sums powers in float64, whose range spares it any scaling.
#include "cpu/simd/pool_power.h"
#include "cpu/simd/pool_sums.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

// A float32 lies within 2^±149. This power of one, times another, is still a normal float64.
constexpr double kLargestExponent = 6;

template <class T>
class Powers {
 public:
  using Values = Widened<T, double>;
  using Parts = typename Values::Parts;

  explicit Powers(const pool::Reducer& reducer) : p_(reducer.p) {}

  Parts operator()(const T* from, auto lanes) const {
    const Parts values = Values::read(from, lanes);
    if (p_ == 2) return {values[0] * values[0], values[1] * values[1]};
    return {power(magnitude(values[0]), p_), power(magnitude(values[1]), p_)};
  }

  [[gnu::flatten]] static bool finish(const pool::Finish& job, const Block& block) {
    const auto* sums = static_cast<const double*>(job.scratch);
    auto* y = static_cast<T*>(job.y);
    const double root = 1 / job.reducer->p;
    for_each_vector<Values::kCount>(block, [&](Place at, auto lanes) {
      const auto norms = Values::joined(
          [&](int first) { return power(load<Doubles>(sums + at.scratch + first), root); });
      lanes.store(y + at.operand, narrow<T>(norms));
    });
    return false;
  }

 private:
  double p_;
};

[[gnu::flatten]] bool finish_slopes(const pool::Finish& job, const Block& block) {
  const auto* sums = static_cast<const double*>(job.scratch);
  auto* slopes = static_cast<double*>(job.y);
  const double exponent = 1 / job.reducer->p - 1;
  for_each_vector<kLanes<double>>(block, [&](Place at, auto lanes) {
    lanes.store(slopes + at.operand, power(load<Doubles>(sums + at.scratch), exponent));
  });
  return false;
}

std::vector<pool::Reducer> reducers_for(const PoolProblem& problem, pool::LpResult result) {
  return visit_float(problem.dtype, [&]<class T>(T) -> std::vector<pool::Reducer> {
    if constexpr (std::is_same_v<T, double>) {
      return {};
    } else {
      if (problem.p > kLargestExponent) return {};
      pool::Reducer reducer = Summation<T, double, Powers<T>>::reducer();
      reducer.p = problem.p;
      if (result == pool::LpResult::kSlope) {
        reducer.finish = finish_slopes;
        reducer.result_bytes = sizeof(double);
      }
      return {reducer};
    }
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
