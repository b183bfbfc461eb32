// The tables that a block fills in shared memory before it marches.
#pragma once

#include "cuda/pool/ring/plan.h"
#include "cuda/pool/spread/spread.cuh"

namespace pyops::cuda {

template <class Real>
__device__ __forceinline__ Real share_along(const SpanAxis& axis, int window) {
  return reciprocal_of<Real>(axis.extent > axis.kernel ? axis.dilated_divisor(window)
                                                       : axis.divisor(window));
}

// The last tile along an axis moves back to fit. What it shares with the one before, both write.
__device__ __forceinline__ int start_of_tile(int tile, int size, int whole) {
  return lesser(tile * size, whole - size);
}

// Where a block's sections start in a slice, and its steps, with those that fill the ring.
struct RingOrigin {
  uint32_t cell;
  uint32_t window;
  int first_step;
  int steps;
};

// Tables each cell's taps and each window's share along the axes across the march.
template <class Real>
__device__ __forceinline__ RingOrigin table_section(const RingPlan& plan) {
  uint32_t block = blockIdx.x;
  const uint32_t channel = start_of_tile(plan.tiles[kInnerAxis].take_digit(block),
                                         plan.cells.size[kInnerAxis], plan.inner);
  RingOrigin origin{channel, channel, 0, 0};
#pragma unroll 1
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const SpanAxis& axis = plan.across[a];
    RingTaps* const taps = shared_at<RingTaps>(plan.cells.tables[a]);
    int window = 0;
    if (plan.tap_bits[a] == 0) {
      if (threadIdx.x == 0) *taps = {0, 1};
    } else {
      const int cells = plan.cells.size[a + 1];
      const int cell = start_of_tile(plan.tiles[a + 1].take_digit(block), cells, axis.input);
      window = lesser(axis.windows_over(cell).begin, axis.output - plan.windows.size[a + 1]);
      origin.cell += cell * plan.cells.stride[a + 1];
      origin.window += window * plan.windows.stride[a + 1];
#pragma unroll 1
      for (int place = threadIdx.x; place < cells; place += blockDim.x) {
        auto [first, end] = axis.windows_over(cell + place);
        if (axis.extent > axis.kernel) {
#pragma unroll 1
          while (first < end && !axis.has_tap_on(first, cell + place)) ++first;
          if (first < end) end = first + 1 + (end - first - 1) / plan.window_steps[a];
        }
        const uint64_t bit_after = uint64_t{1} << greater(end - first, 0) * plan.tap_bits[a];
        taps[place] = {(first - window) * plan.windows.pitch[a + 1],
                       static_cast<uint32_t>(bit_after - 1) & plan.tap_masks[a]};
      }
    }
    // From the last thread, since the first ones have the other tables.
#pragma unroll 1
    for (int place = blockDim.x - 1 - threadIdx.x; place < plan.windows.size[a + 1];
         place += blockDim.x) {
      shared_at<Real>(plan.windows.tables[a])[place] = share_along<Real>(axis, window + place);
    }
  }
  const int long_before = lesser<int>(block, plan.bands.long_bands);
  const int first =
      long_before * plan.bands.long_steps + (block - long_before) * plan.bands.short_steps;
  const int steps =
      long_before < plan.bands.long_bands ? plan.bands.long_steps : plan.bands.short_steps;
  origin.first_step = first - plan.bands.filling_steps;
  origin.steps = lesser(steps, plan.bands.steps - first) + plan.bands.filling_steps;
  return origin;
}

// Tables each step's share, its row of dy and its rows of dx.
template <class Real>
__device__ __forceinline__ void table_steps(const RingPlan& plan, const RingOrigin& origin) {
  const RingMarch& march = plan.march;
  const SpanAxis& axis = march.axis;
  const int before = march.depth - 1;
  const int window_step = march.window_step.divisor();
  const int classes = march.classes.divisor();
#pragma unroll 1
  for (int place = threadIdx.x; place < round_up(origin.steps, kPerChunk<Real>);
       place += blockDim.x) {
    uint32_t rest = origin.first_step + place;
    const bool is_step = static_cast<int>(rest) >= 0 && place < origin.steps;
    if (!is_step) rest = 0;
    const int number = march.steps.take_digit(rest) + march.first_step;
    const int gap = march.gaps.take_digit(rest);
    const int window = march.window_step.take_digit(rest) + number * window_step;
    const int slice = start_of_tile(rest, plan.slices, plan.outer);
    const bool exists = is_step && gap == 0 && window >= 0 && window < axis.output;
    shared_at<uint32_t>(plan.source_table)[place] = origin.window +
                                                    slice * plan.windows.stride[kOuterAxis] +
                                                    (exists ? window * march.window_pitch : 0);
    RingStep<Real> step{exists ? share_along<Real>(axis, window) * march.headroom : 0, 0, 0, 0};
    const int start = lesser(axis.start(window) + gap, axis.input);
    const int end = lesser(axis.start(window + window_step) + gap, axis.input);
    const int oldest = window - before * window_step;
    const auto offset_from = [&](int row) {
      const int rows = (greater(greater(row, 0) - start, 0) + classes - 1) / march.classes;
      return origin.cell + slice * plan.cells.stride[kOuterAxis] +
             static_cast<uint32_t>(start + rows * classes) * march.cell_pitch;
    };
    if (is_step && place >= plan.bands.filling_steps) {
      step.begin = offset_from(0);
      step.full_end =
          offset_from(oldest < 0 && !march.skips_rows ? 0 : lesser(axis.cells(oldest).end, end));
      step.end = offset_from(end);
    }
    shared_at<RingStep<Real>>(plan.step_table)[place] = step;
  }
}

}  // namespace pyops::cuda
