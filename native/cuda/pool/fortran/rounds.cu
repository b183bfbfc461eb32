// The first extreme in column-major order is found by reducing the slowest axis first. Each round
// is a problem with one axis, for which the order doesn't matter, and leaves its choices in the
// workspace. A last launch follows them back.
#include <algorithm>
#include <utility>

#include "common/pool_plain.h"
#include "cuda/dependent_launch.cuh"
#include "cuda/pool/fortran/fortran.h"
#include "cuda/pool/index_order.h"
#include "cuda/pool/span_axis.h"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;

struct Choices {
  struct Round {
    SpanAxis span;
    FastDivisor windows;
    int index_bytes;  // 0 if the axis needs no round
    int64_t offset;   // of its choices in the workspace
    uint32_t weight;
  };

  int64_t count;
  FastDivisor channels;
  std::array<Round, kSpatialAxes> rounds;
  int index_bytes;
};

__global__ void __launch_bounds__(kThreads)
    follow_choices(const __grid_constant__ Choices choices, const char* workspace, void* index) {
  struct Trail {
    uint32_t slower;  // numbers the windows along this axis and the slower ones
    uint32_t faster;  // numbers the chosen cell along the faster axes, and the channel
    uint32_t index;
  };
  const uint32_t first = blockIdx.x * (kThreads * kPerThread) + threadIdx.x;
  Trail trails[kPerThread];
#pragma unroll
  for (int n = 0; n < kPerThread; ++n) {
    trails[n] = {lesser<uint32_t>(first + n * kThreads, choices.count - 1), 0, 0};
    trails[n].faster = choices.channels.take_digit(trails[n].slower);
  }
  uint32_t stride = choices.channels.divisor();
  wait_for_previous_kernel();
#pragma unroll 1
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const Choices::Round& round = choices.rounds[a];
    int chosen[kPerThread] = {};
#pragma unroll
    for (int n = 0; n < kPerThread && round.index_bytes > 0; ++n) {
      chosen[n] =
          static_cast<int>(load_index(workspace + round.offset, round.index_bytes,
                                      int64_t{trails[n].slower} * stride + trails[n].faster));
    }
#pragma unroll
    for (int n = 0; n < kPerThread; ++n) {
      int cell = round.span.fixed_start(round.windows.take_digit(trails[n].slower)) +
                 chosen[n] * round.span.dilation.divisor();
      if (round.index_bytes == sizeof(int32_t)) cell = chosen[n];
      trails[n].faster += cell * stride;
      trails[n].index += (choices.index_bytes < 4 ? chosen[n] : cell) * round.weight;
    }
    stride *= round.span.input;
  }
#pragma unroll
  for (int n = 0; n < kPerThread; ++n) {
    const uint32_t position = first + n * kThreads;
    if (position < choices.count)
      store_index(index, choices.index_bytes, position, trails[n].index);
  }
}

struct Step {
  Launch launch;
  int64_t values;  // where its results go in the workspace
  int64_t choices;
};

// The problem of each round, slowest axis first.
std::array<std::optional<PoolProblem>, kSpatialAxes> rounds_of(const PoolProblem& problem) {
  std::array<std::optional<PoolProblem>, kSpatialAxes> rounds;
  PoolProblem round = problem;
  std::ranges::fill(round.axis, Axis{});
  round.inner *= problem.input_plane();
  for (int a = 0; a < kSpatialAxes; ++a) {
    const Axis& axis = problem.axis[a];
    round.axis[kSpatialAxes - 1] = axis;
    round.inner /= axis.input;
    round.index_bytes = round.compact_index_bytes();
    if (axis.adaptive || round.index_bytes == 0) round.index_bytes = sizeof(int32_t);
    // There is always one, to write y.
    if (axis.kernel > 1 || axis.input != axis.output ||
        (a == kSpatialAxes - 1 && !rounds[0] && !rounds[1]))
      rounds[a] = round;
    round.outer *= axis.output;
  }
  return rounds;
}

}  // namespace

Launch prepare_rounds(const PoolProblem& problem, const PreparePool& forward, pyops_device device) {
  const IndexWeights weights = weights_of(problem, IndexOrder::kColumnMajor);
  Choices choices{problem.output_count(), FastDivisor(problem.inner), {}, problem.index_bytes};
  const auto rounds = rounds_of(problem);
  std::vector<Step> steps;
  int64_t used = 0;
  const auto reserve = [&](int64_t bytes) {
    return std::exchange(used, round_up(used + bytes, kWorkspaceAlignment));
  };
  int64_t scratch_bytes = 0;
  for (int a = 0; a < kSpatialAxes; ++a) {
    const Axis& axis = problem.axis[a];
    choices.rounds[a] = {SpanAxis(axis, /*count_include_pad=*/false, 1), FastDivisor(axis.output),
                         0, 0, weights[a]};
    if (!rounds[a]) continue;
    const PoolProblem& round = *rounds[a];
    const bool is_last = std::none_of(rounds.begin() + a + 1, rounds.end(),
                                      [](const auto& later) { return later.has_value(); });
    steps.push_back({std::get<Launch>(forward(round, device)),
                     reserve(is_last ? 0 : round.output_count() * bytes_of(round.dtype)),
                     reserve(round.output_count() * round.index_bytes)});
    choices.rounds[a].index_bytes = round.index_bytes;
    choices.rounds[a].offset = steps.back().choices;
    scratch_bytes = greater(scratch_bytes, steps.back().launch.workspace_bytes);
  }
  const int64_t scratch = reserve(scratch_bytes);
  const Grid grid{ceil_div<int64_t>(choices.count, kThreads * kPerThread), kThreads, 0,
                  limits_of(device).can_start_early};
  const auto run = [=](const Call& call) {
    char* workspace = static_cast<char*>(call.workspace);
    std::array<void*, 3> data{nullptr, call.data[0], nullptr};
    Call round = call;
    round.data = data.data();
    round.workspace = workspace + scratch;
    for (const Step& step : steps) {
      data = {data[1], &step == &steps.back() ? call.data[1] : workspace + step.values,
              workspace + step.choices};
      step.launch.run(round);
    }
    launch(follow_choices, grid, call.stream, choices, workspace, call.data[2]);
  };
  return {run, used};
}

}  // namespace pyops::cuda
