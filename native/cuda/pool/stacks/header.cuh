// Where a block's stack lies. A few threads work that out, at the start of shared memory.
#pragma once

#include "cuda/chunks.cuh"
#include "cuda/pool/stacks/plan.h"

namespace pyops::cuda::stacks {

// A lane with this coordinate doesn't exist.
constexpr int kPastArray = 5 << 28;

// Where the block's tiles lie along an axis.
struct Part {
  std::array<int, Box::kBoxes> first;  // in the array
  std::array<int, Box::kBoxes> count;
  // Among the cells that are read: where the first window, the tile's own, and the array begin.
  int window_start;
  int own_start;
  int array_start;
};

// Where a walk begins, and the size of its box.
struct alignas(kChunkBytes) Origin {
  int64_t array;
  int along_lanes;
  int shared;
  std::array<int, kBoxAxes> counts;  // for each digit
  int end;                           // of the stepped one
};

struct Header {
  std::array<Origin, Box::kBoxes> origins;
  std::array<Part, kBoxAxes> parts;
  int zero;
};
static_assert(sizeof(Header) <= kStackHeaderBytes);

__device__ __forceinline__ Header& header() { return *shared_at<Header>(0); }

// Keeps a number from the plan in a register. The assembler would fetch it again at each use.
__device__ __forceinline__ int pinned(int number) { return settled(number + header().zero); }

// Tiles stop at the ends of the array, except along the lanes' axis, where each lane would stop
// elsewhere. There, cells that don't exist are read as the least value, and windows as zero.
__device__ __forceinline__ Part part_of(const StackPlan::Cut& cut, bool has_lanes) {
  uint32_t rest = cut.blocks_per_place.divide(blockIdx.x);
  uint32_t tile = cut.places.take_digit(rest);
  const int residue = cut.classes.take_digit(tile);
  const int cell_spacing = cut.cell_spacing.divisor();
  const int window_spacing = cut.window_spacing.divisor();
  const int stride = cut.stride.divisor();

  // The class's first window, and where it starts in the class.
  uint32_t lead = residue + cut.pad_before;
  const bool has_windows = cut.common.take_digit(lead) == 0;
  uint32_t multiple = lead * cut.inverse;
  const int first_window = cut.window_spacing.take_digit(multiple);
  const int start = (first_window * stride - static_cast<int>(lead) + cut.kernel * window_spacing) /
                        cut.window_spacing -
                    cut.kernel;
  const int all_cells = (cut.input - residue + cell_spacing - 1) / cut.cell_spacing;
  const int all_windows = (cut.output - first_window + window_spacing - 1) / cut.window_spacing;

  const int begin = tile * cut.advance;
  const Range<int> own{begin, has_lanes ? begin + cut.own : lesser(begin + cut.own, all_cells)};
  const auto windows_up_to = [&](int cell) {
    return (cell - start + (cut.kernel + 1) * stride) / cut.stride - cut.kernel;
  };
  Range<int> windows{windows_up_to(own.begin - cut.kernel), windows_up_to(own.end - 1)};
  if (!has_lanes) windows = {greater(windows.begin, 0), lesser(windows.end, all_windows)};
  const int window_count = has_windows ? greater(windows.end - windows.begin, 0) : 0;
  const int window_start = window_count > 0 ? start + windows.begin * stride : own.begin;
  Range<int> cells = own;
  if (window_count > 0) {
    cells = {lesser(own.begin, window_start),
             greater(own.end, window_start + (window_count - 1) * stride + cut.kernel)};
  }
  if (!has_lanes) cells = {greater(cells.begin, 0), lesser(cells.end, all_cells)};
  return {{residue + cells.begin * cell_spacing, first_window + windows.begin * window_spacing,
           residue + own.begin * cell_spacing},
          {window_count > 0 ? cells.end - cells.begin : 0, window_count, own.end - own.begin},
          window_start - cells.begin,
          own.begin - cells.begin,
          has_lanes ? -cells.begin : -StackPlan::kLastCode};
}

__device__ __forceinline__ Origin origin_of(const StackPlan& plan, int box) {
  const Walk& walk = plan.walks[box];
  const auto& parts = header().parts;
  Origin origin{0, parts[plan.lane_axis].first[box], 0, {}, 0};
#pragma unroll
  for (int a = 0; a < kBoxAxes; ++a) {
    origin.array += parts[a].first[box] * walk.stride[a];
    if (parts[a].count[box] <= 0) origin.along_lanes = kPastArray;
    if (box == Box::kOwn) origin.shared += parts[a].own_start * plan.line_pitch[a];
    origin.counts[a] = parts[walk.digits[a].axis].count[box];
  }
  origin.end = parts[walk.stepped_axis].count[box];
  return origin;
}

__device__ __forceinline__ void find_tiles(const StackPlan& plan) {
  const int thread = threadIdx.x;
  if (thread < kWarpSize) {
    if (thread < kBoxAxes)
      header().parts[thread] = part_of(plan.cuts[thread], thread == plan.lane_axis);
    if (thread == 0) header().zero = 0;
    __syncwarp();
    if (thread < Box::kBoxes) header().origins[thread] = origin_of(plan, thread);
  }
  __syncthreads();
}

}  // namespace pyops::cuda::stacks
