#include "cpu/pool/weave.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "common/dtype.h"
#include "cpu/pool/prefetcher.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

bool gains_by_weaving(const PoolProblem& problem, WovenJob job) {
  if (problem.outer < kLeastWovenPlanes || problem.inner > kMostWovenChannels ||
      greater(problem.input_plane(), problem.output_plane()) > kWovenBytes ||
      std::ranges::all_of(problem.axis, is_one_whole_window)) {
    return false;
  }
  const Axis& width = problem.axis[2];
  if (is_unpooled(width)) return false;
  const int64_t row = width.input * problem.inner;
  // Without padding, one loop mostly runs on from row to row.
  const bool is_padded = width.pad_before > 0 || width.pad_after > 0;
  const bool rows_are_apart = is_padded || width.adaptive;
  if (rows_are_apart && row <= kShortRow) return true;
  if (job != WovenJob::kForward) return false;
  const int64_t row_bytes = row * bytes_of(problem.dtype);
  if (row_bytes <= kShortRowBytes) return true;
  if (problem.selects() && width.stride == 1) return false;
  if (rows_are_apart && row <= kLongestWovenRow && row_bytes <= kLongestWovenRowBytes) return true;
  // Along a row, all but one lane in each stride are summed for nothing. That counts unless the
  // other axes leave few rows.
  return !problem.selects() && problem.axis[0].stride == 1 && problem.axis[1].stride == 1 &&
         lesser(width.stride, width.kernel) >= kLeastWovenStride &&
         (is_padded || !std::has_single_bit<uint64_t>(width.stride));
}

struct Operand {
  int64_t element_bytes;
  int64_t plane_elements;
  bool is_result;
  int64_t offset = 0;  // in scratch
  Panel panel{};
  PanelKernel move = nullptr;

  [[nodiscard]] int64_t plane_bytes() const { return element_bytes * plane_elements; }
};

constexpr int kMostOperands = 3;

std::vector<Operand> operands_of(const PoolProblem& problem, WovenJob job) {
  const int64_t bytes = bytes_of(problem.dtype);
  const int64_t cells = problem.input_plane() * problem.inner;
  const int64_t windows = problem.output_plane() * problem.inner;
  if (job == WovenJob::kAverageGradient) return {{bytes, windows, false}, {bytes, cells, true}};
  if (job == WovenJob::kLpGradient) {
    return {{bytes, cells, false}, {bytes, windows, false}, {bytes, cells, true}};
  }
  std::vector<Operand> operands{{bytes, cells, false}, {bytes, windows, true}};
  if (problem.index_bytes > 0) operands.push_back({problem.index_bytes, windows, true});
  return operands;
}

// A batch is some bundles of planes, each of which becomes one plane.
struct Weave {
  std::vector<Operand> operands;
  int64_t planes = 0;
  int64_t batch_planes = 0;
  int64_t moved_bytes = 0;
  int64_t workspace_offset = 0;
  Launch traversal{};

  void operator()(const Call& call) const {
    // A last, partial batch overlaps the one before, so the same thread takes both.
    const int64_t batches = planes / batch_planes;
    parallel_for(call.threads, batches, moved_bytes, [&](int64_t begin, int64_t end) {
      run(call, {begin * batch_planes, end == batches ? planes : end * batch_planes});
    });
  }

  void run(const Call& call, Range<int64_t> own) const {
    alignas(kWorkspaceAlignment) std::array<char, kWovenBytes> scratch;
    std::array<void*, kMostOperands> woven{};
    for (size_t i = 0; i < operands.size(); ++i) {
      if (call.data[i] != nullptr) woven[i] = scratch.data() + operands[i].offset;
    }
    const auto move = [&](bool results, int64_t first) {
      for (size_t i = 0; i < operands.size(); ++i) {
        const Operand& operand = operands[i];
        if (operand.is_result != results || woven[i] == nullptr) continue;
        char* array = static_cast<char*>(call.data[i]) + first * operand.plane_bytes();
        char* held = static_cast<char*>(woven[i]);
        operand.move(operand.panel, results ? held : array, results ? array : held);
      }
    };
    Prefetcher prefetcher;
    Call step = call;
    step.data = woven.data();
    step.workspace = scratch.data() + workspace_offset;
    step.threads = 1;
    if (moved_bytes >= kLeastPrefetchedBytes) step.prefetcher = &prefetcher;
    const int64_t last = own.end - batch_planes;
    for (int64_t done = own.begin; done < own.end; done += batch_planes) {
      const int64_t first = lesser(done, last);
      move(false, first);
      prefetcher.start_tile();
      for (size_t i = 0; i < operands.size(); ++i) {
        const int64_t next = operands[i].is_result ? first : lesser(first + batch_planes, last);
        const int64_t bytes = operands[i].plane_bytes();
        prefetcher.add(call.data[i], 1, {planes, 1, 1, 1, bytes},
                       {{next}, {batch_planes, 1, 1, 1, bytes}});
      }
      traversal.run(step);
      move(true, first);
    }
  }
};

// With `lanes` planes to a bundle, if they fit.
std::optional<Launch> plan_weave(PoolProblem problem, std::vector<Operand> operands, int64_t lanes,
                                 PrepareTraversal traversal, FindPanelKernel find_kernel) {
  int64_t plane_bytes = 0;
  for (const Operand& operand : operands) plane_bytes += operand.plane_bytes();
  if (problem.outer < kLeastWovenBundles * lanes || lanes * plane_bytes > kWovenBytes) return {};
  Weave weave{.operands = std::move(operands),
              .planes = problem.outer,
              .moved_bytes = problem.outer * plane_bytes};
  const int64_t batch_bytes =
      std::clamp(weave.moved_bytes / kSharedBatches, kLeastBatchBytes, kMostBatchBytes);
  const int64_t all_bundles = ceil_div(problem.outer, lanes);
  const int64_t most_bundles =
      std::clamp<int64_t>(batch_bytes / (lanes * plane_bytes), 1, problem.outer / lanes);
  const int64_t bundles = ceil_div(all_bundles, ceil_div(all_bundles, most_bundles));
  weave.batch_planes = bundles * lanes;
  for (Operand& operand : weave.operands) {
    const int64_t unit = operand.element_bytes;
    const int64_t count = operand.plane_elements;
    const CopyAxis repeated{bundles, lanes * count * unit, lanes * count * unit};
    operand.panel =
        operand.is_result
            ? Panel{unit, {count, lanes * unit, unit}, {lanes, unit, count * unit}, repeated}
            : Panel{unit, {lanes, count * unit, unit}, {count, unit, lanes * unit}, repeated};
    operand.move = find_kernel(operand.panel);
    operand.offset = weave.workspace_offset;
    weave.workspace_offset += round_up(weave.batch_planes * count * unit, kWorkspaceAlignment);
  }
  problem.outer = bundles;
  problem.inner *= lanes;
  Prepared prepared = traversal(problem);
  auto* launch = std::get_if<Launch>(&prepared);
  if (launch == nullptr || launch->workspace_bytes > kWovenBytes - weave.workspace_offset)
    return {};
  weave.traversal = std::move(*launch);
  return Launch{std::move(weave)};
}

}  // namespace

std::optional<Launch> prepare_woven(const PoolProblem& problem, WovenJob job,
                                    PrepareTraversal traversal, FindPanelKernel find_kernel) {
  if (!gains_by_weaving(problem, job)) return {};
  for (int64_t bytes = kWidestBundleBytes; bytes >= kNarrowestBundleBytes; bytes /= 2) {
    const int64_t lanes = bytes / bytes_of(problem.dtype);
    if (auto launch = plan_weave(problem, operands_of(problem, job), lanes, traversal, find_kernel))
      return launch;
  }
  return {};
}

}  // namespace pyops::cpu::pool
