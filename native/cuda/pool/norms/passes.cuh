// A block's passes over its tile, one axis at a time.
#pragma once

#include "cuda/pool/moving_box.cuh"
#include "cuda/pool/norms/tiling.h"

namespace pyops::cuda {

// Spelled out, since indexing would move the array from registers to memory.
__device__ __forceinline__ int along(const Extent& place, int a) {
  return a == 0 ? place[0] : a == 1 ? place[1] : a == 2 ? place[2] : place[3];
}

// The places of a box along one axis that are inside its array.
__device__ __forceinline__ Range<int> inside(const MovingBox& box, int a, int tile) {
  const int origin = box.first[a] + tile * box.step[a];
  return {greater(-origin, 0), lesser(box.array[a] - origin, box.size[a])};
}

// Zeros the box's places outside the array along the line axis. Tells whether there are any.
template <class T>
__device__ __forceinline__ bool clear_overhang(const NormTiling& tiling, const MovingBox& box,
                                               int tile, T* placed) {
  const int line = tiling.line_axis;
  const Range<int> kept = inside(box, line, tile);
  const int pitch = box.pitch[line];
  const int skipped = greater(kept.end - kept.begin, 0) * pitch;
  const int count = box.size[line] * pitch - skipped;
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += kLineThreads)
    placed[i < kept.begin * pitch ? i : i + skipped] = T{};
  return count > 0;
}

// Each warp tables taps of one pass: for each position, the first one's offset and their
// number.
__device__ __forceinline__ void table_taps(const NormTiling& tiling, const Extent& tile) {
  const int job = threadIdx.x / kWarpSize;
  if (job >= tiling.table_jobs) return;
  const auto [number, first_position] = tiling.table_job[job];
  const bool spreads = number >= kSpatialAxes;
  const LinePass& pass =
      (spreads ? tiling.spreading : tiling.summing).passes[number - spreads * kSpatialAxes];
  const MovingBox& box = spreads ? tiling.windows : tiling.cells;
  const int a = pass.axis;
  const Range<int> sources =
      a == tiling.line_axis ? Range<int>{0, INT32_MAX / 2} : inside(box, a, along(tile, a));
  const int stride = pass.stride.divisor();
  const int dilation = pass.dilation.divisor();
#pragma unroll 1
  for (int position = first_position + threadIdx.x % kWarpSize; position < pass.positions;
       position += pass.table_threads) {
    int first;
    int end;
    if (spreads) {
      const int distance = position - pass.lead;
      first = greater(greater(distance - pass.extent + stride, 0) / pass.stride, sources.begin);
      end = lesser(greater(distance + stride, 0) / pass.stride, sources.end);
#pragma unroll 1
      for (; dilation > 1 && first < end; ++first) {
        uint32_t reach = distance - first * stride;
        if (pass.dilation.take_digit(reach) == 0) break;
      }
    } else {
      const int start = position * stride + pass.lead;
      first = start + (greater(sources.begin - start, 0) + dilation - 1) / pass.dilation * dilation;
      end = lesser(start + pass.extent, sources.end);
    }
    const FastDivisor& step = spreads ? pass.window_step : pass.dilation;
    shared_at<uint32_t>(pass.table)[position] =
        first < end ? first * pass.source_pitch << kTapCountBits | ((end - first - 1) / step + 1)
                    : 0;
  }
}

template <class Real>
using Lines = std::array<Real, kLines>;

template <class T>
__device__ __forceinline__ T& in_line(T* first, const LineOffsets& lines, int line) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  return *reinterpret_cast<T*>(reinterpret_cast<Byte*>(first) + (line > 0 ? lines[line] : 0));
}

template <class T, class Real>
__device__ __forceinline__ void store_lines(T* first, const LineOffsets& lines,
                                            const Lines<Real>& values) {
#pragma unroll
  for (int line = 0; line < kLines; ++line)
    in_line(first, lines, line) = static_cast<T>(values[line]);
}

// Folds each item's taps with `add(sum, tap)`, and calls `finish(sums, offset, line)`.
template <class Real, class Source, class Add, class Finish>
__device__ __forceinline__ void run_pass(const LinePass& pass, const Source* source, const Add& add,
                                         const Finish& finish) {
#pragma unroll 1
  for (int item = threadIdx.x; item < pass.items; item += kLineThreads) {
    int from = item * pass.source[0];
    int to = item * pass.target[0];
    int position = item * pass.position[0];
    const auto add_digit = [&](int n) {
      const int quotient = __umulhi(item, pass.reciprocals[n]);
      from += quotient * pass.source[n];
      to += quotient * pass.target[n];
      position += quotient * pass.position[n];
    };
    add_digit(1);
    add_digit(2);
    if (pass.digits > 3) {
      add_digit(3);
      add_digit(4);
    }
    const uint32_t taps = shared_at<uint32_t>(pass.table)[position];
    const Source* tap = source + from + (taps >> kTapCountBits);
    Lines<Real> sums{};
#pragma unroll 1
    for (int left = taps & ((1 << kTapCountBits) - 1); left > 0; --left, tap += pass.tap_step) {
#pragma unroll
      for (int line = 0; line < kLines; ++line)
        sums[line] = add(sums[line], static_cast<Real>(in_line(tap, pass.source_lines, line)));
    }
    finish(sums, to, pass.target_lines);
  }
  __syncthreads();
}

// The same over all of a chain's axes. Only the first pass uses `add`.
template <class Real, class Source, class Add, class Finish>
__device__ __forceinline__ void run_chain(const LineChain& chain, const Source* source,
                                          const Add& add, const Finish& finish) {
  const auto& [first, middle, last] = chain.passes;
  const std::plus<Real> plus;
  const auto keep_in = [](int room) {
    return [room](const Lines<Real>& sums, int offset, const LineOffsets& lines) {
      store_lines(shared_at<Real>(room) + offset, lines, sums);
    };
  };
  if (chain.count == 1) {
    run_pass<Real>(last, source, add, finish);
    return;
  }
  run_pass<Real>(first, source, add, keep_in(first.target_room));
  if (chain.count > 2)
    run_pass<Real>(middle, shared_at<Real>(middle.source_room), plus, keep_in(middle.target_room));
  run_pass<Real>(last, shared_at<Real>(last.source_room), plus, finish);
}

}  // namespace pyops::cuda
