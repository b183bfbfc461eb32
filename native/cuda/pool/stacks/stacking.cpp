#include "cuda/pool/stacks/stacking.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "common/dtype.h"

namespace pyops::cuda::stacks {

Line::Line(SmallAxis given) : axis(given) {
  if (axis.kernel == 1) axis.dilation = 1;
  common = std::gcd(axis.stride, axis.dilation);
  stride = axis.stride / common;
  window_spacing = axis.dilation / common;
  classes = lesser(axis.dilation, axis.input);
  cells = ceil_div(axis.input, axis.dilation);
  windows = ceil_div(axis.output, window_spacing);
}

Stacking::Stacking(const SmallProblem& problem, pyops_dtype dtype, IndexOrder order, Form form)
    : input(problem.input()),
      output(problem.output()),
      input_stride(dense_strides(input)),
      output_stride(dense_strides(output)),
      bytes(bytes_of(dtype)),
      is_signed(contains(kSigned, dtype)),
      widens_sums(bytes == 2 && contains(kFloats, dtype)),
      lanes(lanes_of_stack(bytes)),
      lane_axis(form.lane_axis),
      has_channel_vectors(form.has_channel_vectors),
      marches(form.marches) {
  for (int a = 0; a < kBoxAxes; ++a) {
    const bool is_spatial = a != kOuterAxis && a != kInnerAxis;
    lines[a] = Line(is_spatial ? problem.axis[a - 1] : SmallAxis{input[a], input[a]});
    granule[a] = lines[a].stride;
    whole[a] = lines[a].cells;
    has_short_windows = has_short_windows && lines[a].axis.kernel <= 3;
  }
  // Only the first lane may then start in the padding.
  const Line& along_lanes = lines[lane_axis];
  granule[lane_axis] = round_up(along_lanes.axis.kernel, along_lanes.stride);
  whole[lane_axis] =
      greater(round_up(ceil_div(along_lanes.cells, lanes), along_lanes.stride), granule[lane_axis]);
  for (int rank = kSpatialAxes - 1; rank >= 0; --rank) {
    const int a = axis_at(order, rank) + 1;
    if (lines[a].needs_pass()) pass_axes[pass_count++] = a;
  }
  if (marches && pass_count > 0) march_axis = pass_axes[pass_count - 1];
}

bool Stacking::is_possible() const {
  if (has_channel_vectors && input[kInnerAxis] % lanes != 0) return false;
  if (!marches) return pass_count > 0;
  return pass_count > 1 && lines[march_axis].axis.kernel > 1 &&
         (pass_count == 2 || has_short_windows);
}

Boxes Stacking::boxes_of(const Extent& tile) const {
  Boxes boxes{tile, tile};
  for (int n = 0; n < pass_count; ++n) {
    const int a = pass_axes[n];
    const Line& line = lines[a];
    const int stride = line.stride;
    const int kernel = line.axis.kernel;
    boxes.windows[a] = 1;
    // Each class has its own phase.
    for (int phase = 0; phase < (line.axis.dilation > 1 ? stride : 1); ++phase) {
      const int lead = line.axis.pad_before + phase;
      const int first = (lead + (stride - 1) * kernel) / stride - kernel + 1;
      const int last = (tile[a] - 1 + lead) / stride;
      boxes.windows[a] = greater(boxes.windows[a], last - first + 1);
      boxes.cells[a] = greater(boxes.cells[a], greater(last * stride - lead + kernel, tile[a]) -
                                                   lesser(first * stride - lead, 0));
    }
    if (a == lane_axis) continue;
    boxes.cells[a] = lesser(boxes.cells[a], line.cells);
    boxes.windows[a] = lesser(boxes.windows[a], line.windows);
  }
  return boxes;
}

std::array<double, kSpatialAxes + 1> Stacking::vectors_of(const Boxes& boxes) const {
  Extent box = held(boxes.cells);
  std::array<double, kSpatialAxes + 1> vectors{count(box)};
  for (int n = 0; n < pass_count; ++n) {
    if (const int a = pass_axes[n]; a != march_axis) box[a] = boxes.windows[a];
    vectors[n + 1] = count(box);
  }
  return vectors;
}

Layout Stacking::lay_out(const Boxes& boxes) const {
  const auto vectors = vectors_of(boxes);
  const int sum_bytes = kChunkBytes * (widens_sums ? 2 : 1);
  const int last = pass_count - 1;
  Layout layout{.keys{}, .shares{}, .choices{}, .end = kStackHeaderBytes};
  const auto take = [&](double size) {
    return std::exchange(layout.end, layout.end + std::ceil(size / kChunkBytes) * kChunkBytes);
  };
  const auto choices_of = [&](int n) { return vectors[n + 1] * choice_bytes(); };
  if (marches) {
    for (int n = 0; n < last; ++n) {
      // Every thread writes a first key.
      layout.keys[n] =
          take(kChunkBytes * (n == 0 ? std::ranges::max(vectors) + kWarpSize : vectors[n]));
      layout.shares[n + 1] = take(sum_bytes * vectors[n + 1]);
      layout.choices[n] = take(kept_cells() * choices_of(n));
    }
    if (!has_short_windows) {
      layout.keys[last] = take(kept_cells() * kChunkBytes * vectors[last]);
      layout.shares[last + 1] = take(kept_windows() * kChunkBytes * vectors[last]);
      layout.choices[last] = take(kept_windows() * choices_of(last));
    }
    return layout;
  }
  // Keys go back and forth between two places, and the first sums take both.
  layout.keys[0] = layout.keys[2] =
      take(kChunkBytes * greater(vectors[0], last == 2 ? vectors[2] : 0));
  if (last > 0) {
    layout.keys[1] = take(kChunkBytes * vectors[1]);
    layout.shares[last] = layout.keys[0];
    layout.end = greater(layout.end, layout.shares[last] + sum_bytes * vectors[last]);
  }
  // Any second sums take the place of dy and the last choices.
  layout.shares[last + 1] = take(kChunkBytes * vectors[last + 1]);
  layout.choices[last] = take(choices_of(last));
  if (last == 2) {
    layout.shares[1] = layout.shares[3];
    layout.end = greater(layout.end, layout.shares[1] + sum_bytes * vectors[1]);
  }
  for (int n = 0; n < last; ++n) layout.choices[n] = take(choices_of(n));
  return layout;
}

double Stacking::blocks(const Extent& tile) const {
  double product = 1;
  for (int a = 0; a < kBoxAxes; ++a) product *= places(a, tile[a]);
  return product;
}

int Stacking::resident_blocks(const Boxes& boxes, int threads, const DeviceLimits& limits) const {
  const int shared_bytes = static_cast<int>(lay_out(boxes).end) + kReservedBytes;
  return greater(
      lesser(most_threads() / threads, limits.shared_bytes_per_multiprocessor / shared_bytes), 1);
}

int Stacking::kept_cells() const {
  return static_cast<int>(std::bit_ceil<unsigned>(greater(lines[march_axis].axis.kernel, 4)));
}

int Stacking::kept_windows() const {
  const Line& line = lines[march_axis];
  return static_cast<int>(std::bit_ceil<unsigned>(ceil_div(line.axis.kernel, line.stride)));
}

}  // namespace pyops::cuda::stacks
