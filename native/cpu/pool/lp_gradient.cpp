#include "cpu/pool/lp_gradient.h"

#include "common/dtype.h"
#include "cpu/kernels.h"
#include "cpu/pool/forward.h"
#include "cpu/pool/spread.h"
#include "cpu/pool/tuning.h"

namespace pyops::cpu::pool {
namespace {

// The gradient in one width of sums.
struct Attempt {
  Launch slopes;  // absent for p = 1, where all are 1
  Launch spread;
  int64_t slopes_bytes;

  // Returns whether the data was in range.
  [[nodiscard]] bool run(const Call& call) const {
    std::atomic<bool> out_of_range = false;
    void* found = slopes.run ? call.workspace : nullptr;
    Call step = call;
    step.workspace = static_cast<char*>(call.workspace) + slopes_bytes;
    if (slopes.run) {
      const std::array<void*, 3> data{call.data[0], found, &out_of_range};
      step.data = data.data();
      slopes.run(step);
      if (out_of_range) return false;
    }
    const std::array<void*, 5> data{call.data[1], call.data[2], call.data[0], found, &out_of_range};
    step.data = data.data();
    spread.run(step);
    return !out_of_range;
  }
};

std::optional<Attempt> plan_attempt(const PoolProblem& problem, const Reducer& reducer,
                                    const Spreader& spreader,
                                    const PlainSpreaders& between_stages) {
  Prepared slopes = problem.p == 1 ? Launch{} : prepare_forward(problem, {reducer});
  Prepared spread = prepare_spread(problem, {spreader}, between_stages);
  if (!std::holds_alternative<Launch>(slopes) || !std::holds_alternative<Launch>(spread)) return {};
  const int64_t bytes = problem.p == 1 ? 0 : problem.output_count() * reducer.result_bytes;
  return Attempt{std::get<Launch>(std::move(slopes)), std::get<Launch>(std::move(spread)),
                 round_up(bytes, kWorkspaceAlignment)};
}

Prepared prepare_attempts(const PoolProblem& problem, const LpGradientLoops& loops) {
  std::vector<Attempt> attempts;
  int64_t workspace_bytes = 0;
  bool holds_any_data = false;
  for (size_t i = 0; i < loops.slopes.size() && !holds_any_data; ++i) {
    std::optional<Attempt> attempt =
        plan_attempt(problem, loops.slopes[i], loops.spreaders[i], loops.between_stages);
    if (!attempt) continue;
    const int64_t own = greater(attempt->slopes.workspace_bytes, attempt->spread.workspace_bytes);
    workspace_bytes = greater(workspace_bytes, attempt->slopes_bytes + own);
    attempts.push_back(*std::move(attempt));
    holds_any_data =
        loops.slopes[i].safe_magnitude == kNever && loops.spreaders[i].safe_magnitude == kNever;
  }
  if (attempts.empty()) return Refusal{"the windows over one cell are more than a tile holds"};
  Launch scaled = holds_any_data ? Launch{} : plain_lp_gradient(problem);
  workspace_bytes = greater(workspace_bytes, scaled.workspace_bytes);
  return Launch{[attempts = std::move(attempts), scaled = std::move(scaled)](const Call& call) {
                  for (const Attempt& attempt : attempts) {
                    if (attempt.run(call)) return;
                  }
                  scaled.run(call);
                },
                workspace_bytes};
}

}  // namespace

// Planes go in groups, whose x and slopes are still cached when they are read again.
Prepared prepare_lp_gradient(const PoolProblem& problem, const LpGradientLoops& loops) {
  const int64_t x_bytes = problem.input_plane() * problem.inner * bytes_of(problem.dtype);
  const int64_t dy_bytes = problem.output_plane() * problem.inner * bytes_of(problem.dtype);
  const int64_t groups = problem.outer / (kLeastStreamedBytes / 2 / greater(x_bytes, dy_bytes) + 1);
  if (groups < 2) return prepare_attempts(problem, loops);

  PoolProblem group = problem;
  const int64_t planes = group.outer = problem.outer / groups;
  Prepared usual = prepare_attempts(group, loops);
  group.outer += problem.outer % groups;
  Prepared last = prepare_attempts(group, loops);
  if (std::holds_alternative<Refusal>(usual)) return usual;
  if (std::holds_alternative<Refusal>(last)) return last;
  const std::array launches{std::get<Launch>(usual), std::get<Launch>(last)};
  const auto run = [=](const Call& call) {
    for (int64_t number = 0; number < groups; ++number) {
      const auto at = [&](int operand, int64_t bytes) -> void* {
        return static_cast<char*>(call.data[operand]) + number * planes * bytes;
      };
      const std::array data{at(0, x_bytes), at(1, dy_bytes), at(2, x_bytes)};
      Call step = call;
      step.data = data.data();
      launches[number + 1 < groups ? 0 : 1].run(step);
    }
  };
  return Launch{run, greater(launches[0].workspace_bytes, launches[1].workspace_bytes)};
}

}  // namespace pyops::cpu::pool
