#include "cuda/copy/side.h"

#include <algorithm>
#include <cstdlib>

namespace pyops::cuda {
namespace {

// Folding saves runs, but a thread can't walk along a folded axis.
constexpr int kLongestFoldedRun = 1024;
constexpr int kLeastWalked = 8;

}  // namespace

Side::Side(const CopyProblem& problem, bool is_source) : problem_(problem), is_source_(is_source) {
  for (int a = 0; a < problem.rank; ++a) {
    const auto slower = [&](int other) { return std::abs(stride(other)) > std::abs(stride(a)); };
    order_.insert(std::ranges::find_if(order_, slower), a);
  }
}

Side::Frontier Side::frontier(const Extents& extents) const {
  int64_t reach = 1;
  for (const bool broadcast : {false, true}) {
    for (const int a : order_) {
      if ((stride(a) == 0) != broadcast) continue;
      reach *= extents[a];
      if (extents[a] < problem_.axes[a].size) return {a, broadcast ? INT32_MAX : reach};
    }
  }
  return {-1, reach};
}

SideLayout Side::lay_out(const Extents& extents, int64_t& shared_bytes) const {
  SideLayout layout{};
  TileSide& side = layout.side;
  side.run_bytes = problem_.element_bytes;
  side.bounded = problem_.pads == is_source_ && problem_.has_bounds();
  side.run_bound = kUnbounded;
  side.offset = is_source_ ? problem_.source_offset : problem_.destination_offset;
  std::array<bool, CopyProblem::kMaxRank> in_run{};
  for (const int a : order_) {
    const CopyAxis& axis = problem_.axes[a];
    in_run[a] = extents[a] == 1 || layout.folded_weights[a] != 0 || fold(layout, a, extents) ||
                extend_run(layout, a, extents[a], side.bounded ? axis.bound : kUnbounded);
  }
  side.origin -= side.run_start;
  // An even number, so that warps meet at the edges of sectors.
  const int chunks =
      round_up(ceil_div(side.run_bytes + kChunkBytes - problem_.element_bytes, kChunkBytes), 2);
  side.chunks = FastDivisor(chunks);
  int64_t runs = 1;
  // An odd number of chunks spreads neighbouring runs over the banks.
  int64_t bytes = int64_t{chunks + 1} * kChunkBytes;
  for (const int a : order_) {
    if (in_run[a]) continue;
    const int64_t pitch = bytes + ((stride(a) - bytes) & (kChunkBytes - 1));
    layout.shared_strides[a] = static_cast<int>(pitch);
    side.run_axes.add(
        {FastDivisor(extents[a]), layout.shared_strides[a], stride(a), Weights(problem_.axes[a])});
    bytes = pitch * extents[a];
    runs *= extents[a];
  }
  side.runs = static_cast<int>(runs);
  side.table = static_cast<int>(shared_bytes);
  side.buffer = static_cast<int>(shared_bytes + runs * sizeof(Run));
  shared_bytes += runs * int64_t{sizeof(Run)} + round_up<int64_t>(bytes, kChunkBytes);
  return layout;
}

// Adds to the run what is kept of the bound whose fastest axis this is, if that pays.
bool Side::fold(SideLayout& layout, int a, const Extents& extents) const {
  const int bound = problem_.axes[a].bound;
  if (!layout.side.bounded || bound == kUnbounded || problem_.axes[a].weight != 1 || stride(a) == 0)
    return false;
  int64_t last = 0;
  int64_t walkable = 1;
  for (const int other : order_) {
    const CopyAxis& axis = problem_.axes[other];
    if (axis.bound != bound) {
      if (layout.folded_weights[other] == 0) walkable *= extents[other];
      continue;
    }
    if (extents[other] < axis.size || axis.weight < 1 || stride(other) != axis.weight * stride(a))
      return false;
    last += (axis.size - 1) * axis.weight;
  }
  const auto [begin, end] = problem_.bounds[bound];
  if (last >= kFoldedLimit || begin < 0 || begin >= end || end > last + 1 ||
      walkable < kLeastWalked || (end - begin) * layout.side.run_bytes > kLongestFoldedRun ||
      !extend_run(layout, a, static_cast<int>(end - begin), kUnbounded))
    return false;
  layout.folds[bound] = true;
  layout.side.offset += begin * stride(a);
  layout.side.origin -= static_cast<int>(begin * stride(a));
  for (const int other : order_) {
    const CopyAxis& axis = problem_.axes[other];
    if (axis.bound != bound) continue;
    layout.shared_strides[other] = static_cast<int>(stride(other));
    layout.folded_weights[other] = axis.weight << (bound * kFoldedBits);
  }
  return true;
}

// A source run may have small gaps, flips and repeats. Whatever is missing from a run must be at
// its ends, so bounded axes are its slowest, and go forwards.
bool Side::extend_run(SideLayout& layout, int a, int extent, int bound) const {
  TileSide& side = layout.side;
  const CopyAxis& axis = problem_.axes[a];
  const int64_t step = stride(a);
  if (step == 0) return bound == kUnbounded;
  // A gap within a sector is read anyway.
  const int64_t gap = std::abs(step) - side.run_bytes;
  if (gap < 0 || gap > (is_source_ ? kSectorBytes : 0)) return false;
  if (side.run_bound != kUnbounded && bound != side.run_bound) return false;
  if (bound != kUnbounded) {
    if (axis.weight < 0) return false;
    if (side.run_bound == kUnbounded ? step / axis.weight < side.run_bytes : step < 0) return false;
    side.run_bound = bound;
    side.run_bound_stride = static_cast<int>(step / axis.weight);
  }
  layout.shared_strides[a] = static_cast<int>(step);
  side.run_bytes += static_cast<int>(std::abs(step)) * (extent - 1);
  side.run_start += static_cast<int>(lesser<int64_t>(step, 0)) * (extent - 1);
  return true;
}

}  // namespace pyops::cuda
