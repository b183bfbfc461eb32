#include "cpu/pool/stages.h"

#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"

namespace pyops::cpu::pool {
namespace {

// A problem for each axis that has windows, in forward order. None if the arrays between them would
// outgrow the operands.
std::vector<PoolProblem> one_axis_at_a_time(const PoolProblem& problem) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double most = lesser(real(problem.input_count()) + real(problem.output_count()), 0x1p56);
  double count = real(problem.input_count());
  std::vector<PoolProblem> problems;
  for (int a = 0; a < kSpatialAxes; ++a) {
    const Axis& axis = problem.axis[a];
    if (is_unpooled(axis)) continue;
    count *= real(axis.output) / real(axis.input);
    if (count > most) return {};
    PoolProblem& alone = problems.emplace_back(problem);
    for (int other = 0; other < kSpatialAxes; ++other) {
      const int64_t size = other < a ? problem.axis[other].output : problem.axis[other].input;
      if (other != a) alone.axis[other] = {.input = size, .output = size};
    }
  }
  return problems;
}

std::optional<Stage> chain(std::vector<PoolProblem> problems, int operands,
                           const Staging& staging) {
  if (problems.size() < 2) return std::nullopt;
  if (staging.is_gradient) std::ranges::reverse(problems);
  std::vector<Launch> launches;
  std::vector<int64_t> offsets{0};  // of each result in the workspace, and then of what is left
  int64_t scratch_bytes = 0;
  double cycles = 0;
  for (const PoolProblem& problem : problems) {
    const bool is_last = &problem == &problems.back();
    const PreparedStage prepared = staging.prepare(problem, launches.empty(), is_last);
    const auto* stage = std::get_if<Stage>(&prepared);
    if (stage == nullptr) return std::nullopt;
    launches.push_back(stage->launch);
    scratch_bytes = greater(scratch_bytes, stage->launch.workspace_bytes);
    cycles += stage->cycles;
    if (is_last) break;
    const int64_t count = staging.is_gradient ? problem.input_count() : problem.output_count();
    offsets.push_back(offsets.back() +
                      round_up(count * staging.between_bytes, kWorkspaceAlignment));
  }
  const auto run = [launches, offsets, operands](const Call& call) {
    auto* workspace = static_cast<char*>(call.workspace);
    std::array<void*, kMostStageOperands> data{};
    std::copy_n(call.data, operands, data.begin());
    Call step = call;
    step.data = data.data();
    step.workspace = workspace + offsets.back();
    for (size_t i = 0; i < launches.size(); ++i) {
      data[1] = i + 1 < launches.size() ? workspace + offsets[i] : call.data[1];
      launches[i].run(step);
      data[0] = data[1];
    }
  };
  return Stage{{run, offsets.back() + scratch_bytes},
               cycles + static_cast<double>(offsets.back()) * cost::kWorkspaceByte};
}

}  // namespace

Prepared prepare_stages(const PoolProblem& problem, int operands, const Staging& staging) {
  PreparedStage prepared = staging.prepare(problem, true, true);
  auto* whole = std::get_if<Stage>(&prepared);
  double overlap = 1;
  for (const Axis& axis : problem.axis) {
    overlap *= greater(static_cast<double>(axis.extent()) / static_cast<double>(axis.stride), 1.0);
  }
  if (staging.between_bytes > 0 && (whole == nullptr || overlap >= kLeastStagedOverlap)) {
    std::optional<Stage> staged = chain(one_axis_at_a_time(problem), operands, staging);
    if (staged && (whole == nullptr || staged->cycles < whole->cycles)) {
      return std::move(staged->launch);
    }
  }
  if (whole == nullptr) return std::get<Refusal>(prepared);
  return std::move(whole->launch);
}

}  // namespace pyops::cpu::pool
