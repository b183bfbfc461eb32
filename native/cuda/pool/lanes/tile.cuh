// Finds a block's tiles, and what its passes need to know of them: see tiling.h.
#pragma once

#include "cuda/box.cuh"
#include "cuda/pool/lanes/tiling.h"

namespace pyops::cuda {

template <bool kSpreads>
__device__ __forceinline__ void find_tile(const AxiswiseTiling& tiling, LaneTile& found) {
  const LaneGroups& groups = tiling.groups;
  LaneTile tile;
  Extent numbers;
  int group = -groups.lone_before;
  uint32_t block = blockIdx.x;
#pragma unroll
  for (int b = kInnerAxis; b >= 0; --b) {
    numbers[b] = static_cast<int>(b > 0 ? tiling.tiles[b].take_digit(block) : block);
    if (b == groups.axis) group += numbers[b];
  }
  tile.spacing = group >= 0 && group < groups.count;
  int along = (group + groups.lone_before) * groups.size;
  if (group >= groups.count) {
    along = groups.results.end + (group - groups.count) * groups.size;
  } else if (group >= 0) {
    along = lesser(groups.results.begin + group * groups.span, groups.results.end - groups.span);
  }
#pragma unroll
  for (int b = 0; b < kBoxAxes; ++b) {
    const int origin =
        lesser(b == groups.axis ? along : numbers[b] * tiling.tile[b], tiling.last_tile[b]);
    tile.box[b] = tile.origin[b] = origin;
    if (b == kOuterAxis || b == kInnerAxis) continue;
    const AxisRule& rule = tiling.rules[b - 1];
    const SmallAxis& axis = rule.axis;
    const int first = kSpreads ? rule.windows_around(origin).begin : rule.start_of(origin);
    const int box = tile.box[b] = lesser(greater(first, 0), tiling.last_box[b]);
    tile.taps[b - 1] = {kSpreads ? origin - axis.start(box) : axis.start(origin) - box, axis.stride,
                        axis.kernel, (kSpreads ? axis.output : axis.input) - box};
    const int before = tiling.count_include_pad ? axis.pad_before : 0;
    const int after = tiling.count_include_pad ? axis.pad_after : 0;
    tile.terms[b - 1] = {axis.start(kSpreads ? box : origin) + before, axis.stride, axis.kernel,
                         before + axis.input + after};
  }
  tile.source = dot(tile.box, tiling.source_stride);
  tile.target = dot(tile.origin, tiling.target_stride);
  found = tile;
}

// A thread has only a few loads under way at a time, so one warp asks for all the boxes at once.
template <class T>
__device__ __forceinline__ void prefetch_boxes(const AxiswiseTiling& tiling, const T* first) {
  constexpr int kPerLine = kLineBytes / sizeof(T);
  const int step = tiling.prefetched.team.divisor() * kPerLine;
  for_each_run(tiling.prefetched, tiling.boxes, [&](int64_t offset, int, int length, int member) {
    const T* run = first + offset;
#pragma unroll 1
    for (int i = member * kPerLine - misalignment(run, kPerLine); i < length; i += step)
      prefetch(run + greater(i, 0));
  });
}

template <bool kSpreads, class T>
__device__ __forceinline__ const LaneTile& open_tile(const AxiswiseTiling& tiling,
                                                     const T* source) {
  LaneTile& tile = *shared_at<LaneTile>(0);
  if (threadIdx.x == 0) find_tile<kSpreads>(tiling, tile);
  __syncthreads();
  if (threadIdx.x < kWarpSize && tile.spacing != 0) prefetch_boxes(tiling, source + tile.source);
  return tile;
}

}  // namespace pyops::cuda
