// Shares a strided copy among threads, in slabs whose memory is fetched ahead.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cpu/copy/cutting.h"
#include "cpu/copy/footprint.h"
#include "cpu/copy/transposition.h"
#include "cpu/threads.h"

namespace pyops::cpu {
namespace {

// A result that moves more would leave the caches before anyone read it.
constexpr int64_t kLeastStreamedBytes = 16 << 20;
// The hardware follows fewer runs by itself. With more, they are too short to make a slab of.
constexpr int64_t kLeastFetchedRuns = 8;
constexpr int64_t kMostFetchedRuns = 256;

// The longest axis that is slower than every bounded one in the bounded array, or -1.
int slab_axis(const CopyProblem& problem) {
  const auto step = [&](const CopyAxis& axis) {
    return std::abs(problem.pads ? axis.source_stride : axis.destination_stride);
  };
  int64_t slowest_bounded = -1;
  for (const CopyAxis& axis : std::span(problem.axes, problem.rank)) {
    if (axis.bound != kUnbounded) slowest_bounded = greater(slowest_bounded, step(axis));
  }
  int longest = -1;
  for (int a = 0; a < problem.rank; ++a) {
    const CopyAxis& axis = problem.axes[a];
    if (step(axis) <= slowest_bounded) continue;
    if (longest < 0 || axis.size > problem.axes[longest].size) longest = a;
  }
  return longest;
}

// A copy as slabs along one axis, each a list of boxes.
class Slabs {
 public:
  Slabs(const CopyProblem& problem, FindPanelKernel find_kernel)
      : bytes_(problem.count() * problem.element_bytes) {
    const int a = slab_axis(problem);
    if (a < 0 || !cut_along(problem, a)) {
      usual_ = last_ = cut_slab(problem, find_kernel);
      return;
    }
    const int64_t rest = problem.axes[a].size - (steps_.size - 1) * thickness_;
    usual_ = cut_slab(narrowed(problem, a, {0, thickness_}), find_kernel);
    last_ = cut_slab(narrowed(problem, a, {0, rest}), find_kernel);
    if (2 * bytes_ >= kLeastStreamedBytes && !usual_.later.empty() && is_dense_slab(problem, a)) {
      stream_ = find_kernel({1, {}, {}, {}, nullptr, /*streams=*/true});
      destination_lines_ = {};
    }
  }

  void operator()(const Call& call) const {
    // Too few slabs would leave threads idle, so those share each box instead.
    if (steps_.size < 4 * call.threads && usual_.later.empty() && last_.later.empty()) {
      return run_together(call);
    }
    parallel_for(call.threads, steps_.size, 2 * bytes_, [&](int64_t begin, int64_t end) {
      for (int64_t slab = begin; slab < end; ++slab) run_alone(call, slab);
    });
  }

 private:
  // Declines if slabs would gain nothing.
  bool cut_along(const CopyProblem& problem, int a) {
    const CopyAxis& axis = problem.axes[a];
    const int64_t slice_bytes = bytes_ / axis.size;
    thickness_ = std::clamp<int64_t>(kSlabBytes / slice_bytes, 1, axis.size);
    if (slice_bytes <= kSlabBytes && thickness_ < axis.size) {
      const CopyProblem slab = narrowed(problem, a, {0, thickness_});
      source_lines_ = Footprint(slab, &CopyAxis::source_stride, slab.source_offset);
      destination_lines_ = Footprint(slab, &CopyAxis::destination_stride, slab.destination_offset);
    }
    const int64_t runs = greater(source_lines_.runs(), destination_lines_.runs());
    if (!problem.has_bounds() && (runs < kLeastFetchedRuns || runs > kMostFetchedRuns))
      return false;
    steps_ = {ceil_div(axis.size, thickness_), thickness_ * axis.source_stride,
              thickness_ * axis.destination_stride};
    return true;
  }

  // Whether a slab fills the destination from its own start to that of the next, after cropping.
  static bool is_dense_slab(const CopyProblem& problem, int slab_axis) {
    if (problem.pads) return false;
    int64_t bytes = problem.element_bytes;
    int64_t first = problem.destination_offset;
    std::array<bool, CopyProblem::kBounds> is_counted{};
    for (int a = 0; a < problem.rank; ++a) {
      const CopyAxis& axis = problem.axes[a];
      if (a >= slab_axis)
        return a + 1 == problem.rank && axis.destination_stride == bytes && first == 0;
      if (axis.bound == kUnbounded) {
        if (axis.destination_stride != bytes) return false;
        bytes *= axis.size;
      } else if (!std::exchange(is_counted[axis.bound], true)) {
        if (axis.weight != 1 || axis.destination_stride != bytes) return false;
        const Range<int64_t> kept = problem.bounds[axis.bound];
        first += kept.begin * bytes;
        bytes *= kept.end - kept.begin;
      }
    }
    return false;
  }

  [[nodiscard]] const SlabBoxes& boxes_of(int64_t slab) const {
    return slab + 1 < steps_.size ? usual_ : last_;
  }

  [[nodiscard]] const char* source_of(const Call& call, int64_t slab) const {
    return static_cast<const char*>(call.data[0]) + slab * steps_.source_stride;
  }

  [[nodiscard]] char* destination_of(const Call& call, int64_t slab) const {
    return static_cast<char*>(call.data[1]) + slab * steps_.destination_stride;
  }

  void run_together(const Call& call) const {
    constexpr int64_t kShares = 1 << 12;
    constexpr int64_t kGoldenStep = 2531;
    parallel_for(call.threads, kShares, 2 * bytes_, [&](int64_t begin, int64_t end) {
      int64_t skew = 0;
      for (int64_t slab = 0; slab < steps_.size; ++slab) {
        for (const Box& box : boxes_of(slab).first) {
          // Each box rounds its shares differently, or one thread would get all the small ones.
          skew = (skew + kGoldenStep) % kShares;
          const auto panel = [&](int64_t share) {
            return (share * box.panel_count() + skew) / kShares;
          };
          if (panel(begin) == panel(end)) continue;
          box.run(source_of(call, slab), destination_of(call, slab), {panel(begin), panel(end)},
                  [](int64_t) {});
        }
      }
    });
  }

  void run_alone(const Call& call, int64_t slab) const {
    Footprint::Fetcher next_source(source_lines_, source_of(call, slab + 1));
    Footprint::Fetcher next_destination(destination_lines_, destination_of(call, slab + 1));
    const SlabBoxes& boxes = boxes_of(slab);
    const int passes = boxes.later.empty() ? 1 : 2;
    const auto fetch = [&](int64_t bytes) {
      next_source.fetch(bytes / passes);
      next_destination.fetch(bytes / passes);
    };
    alignas(Footprint::kLineBytes) char result[kSlabBytes];
    const bool streams = stream_ != nullptr && slab + 1 < steps_.size;
    char* const destination = streams ? result : destination_of(call, slab);
    alignas(Footprint::kLineBytes) char buffer[kSlabBytes];
    for (const Box& box : boxes.first) {
      box.run(source_of(call, slab), boxes.later.empty() ? destination : buffer,
              {0, box.panel_count()}, fetch);
    }
    for (const Box& box : boxes.later) box.run(buffer, destination, {0, box.panel_count()}, fetch);
    fetch(kSlabBytes);
    if (streams)
      stream_({steps_.destination_stride, {}, {}, {}}, result, destination_of(call, slab));
  }

  int64_t bytes_;
  int64_t thickness_ = 1;
  CopyAxis steps_;  // from slab to slab
  SlabBoxes usual_;
  SlabBoxes last_;
  Footprint source_lines_;
  Footprint destination_lines_;
  // If set, a slab's short lines meet in a second buffer, which leaves past the caches.
  PanelKernel stream_ = nullptr;
};

}  // namespace

Launch prepare_panel_copy(const CopyProblem& problem, FindPanelKernel find_kernel) {
  if (std::optional<Launch> launch = prepare_transposition(problem, find_kernel))
    return *std::move(launch);
  return {Slabs(problem, find_kernel)};
}

}  // namespace pyops::cpu
