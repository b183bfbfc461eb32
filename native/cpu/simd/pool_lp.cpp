// The reducer of Lp norms. It sums powers in float64, whose range nearly always spares it any
// scaling.
#include "cpu/pool/repair.h"
#include "cpu/simd/pool_power.h"
#include "cpu/simd/pool_sums.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

// A float32 lies within 2^±149. This power of one, times another, is still a normal float64.
constexpr double kLargestSafeExponent = 6;

template <class T>
class Powers {
 public:
  using Values = Widened<T, double>;
  using Parts = typename Values::Parts;

  explicit Powers(const pool::Reducer& reducer) : p_(reducer.p) {}

  Parts operator()(const T* from, auto lanes) const {
    Parts terms = Values::read(from, lanes);
    for (Doubles& term : terms) term = p_ == 2 ? term * term : power(magnitude(term), p_);
    return terms;
  }

  [[gnu::flatten]] static bool finish(const pool::Finish& job, const Block& block) {
    const auto* sums = static_cast<const double*>(job.scratch);
    auto* y = static_cast<T*>(job.y);
    const double root = 1 / job.reducer->p;
    Vector<int64_t> out_of_range{};
    for_each_vector<Values::kCount>(block, [&](Place at, auto lanes) {
      const auto norms = Values::joined([&](int first) {
        const auto sum = load<Doubles>(sums + at.scratch + first);
        const auto is_extreme = sum < 1 / pool::kLargestPower || sum > pool::kLargestPower;
        out_of_range |= lanes.clear_rest(bit_cast<Vector<int64_t>>(is_extreme), first);
        return power(sum, root);
      });
      lanes.store(y + at.operand, narrow<T>(norms));
    });
    return job.reducer->repair != nullptr && nonzero_bytes(out_of_range) != 0;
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
    constexpr bool kIsDouble = std::is_same_v<T, double>;
    // Other powers are only as accurate as a float32 needs.
    if (kIsDouble && problem.p != 1 && problem.p != 2) return {};
    const bool may_leave_range = kIsDouble || problem.p > kLargestSafeExponent;
    pool::Reducer reducer = Summation<T, double, Powers<T>>::reducer();
    reducer.p = problem.p;
    if (may_leave_range) reducer.repair = pool::redo_norms_out_of_range;
    if (result == pool::LpResult::kSlope) {
      if (may_leave_range) return {};
      reducer.finish = finish_slopes;
      reducer.result_bytes = sizeof(double);
    }
    return {reducer};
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
