// Finds what a block of a slide takes: see slide.h.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/pool/lanes/slide.h"

namespace pyops::cuda {

// The items that these results take, from the first that is a whole number of steps from theirs.
template <bool kSpreads>
__device__ __forceinline__ Range<int> items_of(const AxisRule& rule, const AxisCut& cut, int first,
                                               int last) {
  const SmallAxis& axis = rule.axis;
  if constexpr (kSpreads) {
    int window = rule.windows_around(first).begin;
    const int period = axis.stride * axis.dilation;
#pragma unroll 1
    for (int tries = cut.item_step.divisor(); tries > 1; --tries, ++window) {
      uint32_t distance = first - axis.start(window) + 2 * period;
      if (rule.by_dilation.take_digit(distance) == 0) break;
    }
    return {window, rule.windows_around(last).end};
  } else {
    const int start = rule.start_of(first);
    const auto step = static_cast<int>(cut.item_step.divisor());
    const Taps taps = rule.cells_of(last);
    return {start + (greater(-start, 0) + step - 1) / cut.item_step * step,
            axis.adaptive ? taps.first + taps.count
                          : lesser(axis.start(last) + axis.extent(), axis.input)};
  }
}

template <bool kSpreads>
__device__ __forceinline__ void find_stretch(const SlidePlan& plan, int b, SlideTile& tile) {
  const AxisCut& cut = plan.cuts[b];
  uint32_t block = cut.later_tiles.divide(blockIdx.x);
  uint32_t number = cut.tiles.take_digit(block);
  const auto offset = static_cast<int>(cut.result_step.take_digit(number));
  const int group = static_cast<int>(number) - cut.lone_before;
  const bool is_grouped = group >= 0 && group < cut.groups;
  int first = cut.grouped.end + (group - cut.groups) * cut.reach;
  if (group < 0) first = static_cast<int>(number) * cut.reach;
  if (is_grouped) first = lesser(cut.grouped.begin + group * cut.span, cut.grouped.end - cut.span);
  const int end = lesser(first + cut.reach, group < 0 ? cut.grouped.begin : cut.length);
  first += offset;
  Range<int> items{first, end};
  if (is_spatial(b) && first < end) {
    const int last =
        first + (end - 1 - first) / cut.result_step * static_cast<int>(cut.result_step.divisor());
    items = items_of<kSpreads>(plan.rules[b - 1], cut, first, last);
  }
  tile.along[b] = {{first, end}, items};
  tile.is_grouped[b] = is_grouped ? 1 : 0;
}

// A thread for each axis finds it, since that takes as long as several slices.
template <bool kSpreads>
__device__ __forceinline__ const SlideTile& open_slide(const SlidePlan& plan) {
  SlideTile& tile = *shared_at<SlideTile>(0);
  if (threadIdx.x < kBoxAxes) find_stretch<kSpreads>(plan, static_cast<int>(threadIdx.x), tile);
  __syncthreads();
  return tile;
}

// A result's taps along a spatial axis, counted among the tile's items.
template <bool kSpreads>
__device__ __forceinline__ Taps taps_in_tile(const SlidePlan& plan, const TileStretch& stretch,
                                             int b, int result) {
  Taps taps = kSpreads ? plan.rules[b - 1].windows_of(result) : plan.rules[b - 1].cells_of(result);
  taps.first =
      kSpreads && taps.count <= 0 ? 0 : (taps.first - stretch.items.begin) / plan.cuts[b].item_step;
  return taps;
}

template <bool kSpreads, bool kHasCodes>
__device__ __forceinline__ void list_steps(const SlidePlan& plan, const SlideTile& tile,
                                           int count) {
  SlideStep* steps = shared_at<SlideStep>(sizeof(SlideTile));
#pragma unroll 1
  for (auto i = static_cast<int>(threadIdx.x); i < count; i += static_cast<int>(blockDim.x)) {
    SlideStep step{i + 1, 1, 0, {1}};
    if constexpr (kHasCodes) step.start = i * plan.slide.index;
    if (plan.rounds == 0) {
      const int result =
          tile.along[1].results.begin + i * static_cast<int>(plan.cuts[1].result_step.divisor());
      const Taps taps = taps_in_tile<kSpreads>(plan, tile.along[1], 1, result);
      step = {taps.first + taps.count, taps.count, taps.skipped * plan.index.per_tap[0], {}};
      if constexpr (kHasCodes) {
        step.start = plan.start_along(0, result);
      } else if constexpr (!kSpreads) {
        step.terms = plan.rules[0].terms_of(result, plan.count_include_pad);
      }
    }
    steps[i] = step;
  }
}

}  // namespace pyops::cuda
