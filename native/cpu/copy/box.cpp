#include "cpu/copy/box.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <vector>

#include "cpu/copy/footprint.h"

namespace pyops::cpu {
namespace {

constexpr int64_t kPanelBytes = 16 << 10;
constexpr int64_t kFewStreams = 4;
constexpr int64_t kMostListedUnits = 512;

// The bytes that an axis spans on its denser side. Short ones go inside, to finish cache lines.
int64_t reach(const CopyAxis& axis) {
  const int64_t source = axis.source_stride == 0 ? INT64_MAX : std::abs(axis.source_stride);
  return lesser(source, axis.destination_stride) * axis.size;
}

template <class Key>
CopyAxis take_least(std::vector<CopyAxis>& axes, const Key& key) {
  if (axes.empty()) return {};
  const auto least = std::ranges::min_element(axes, {}, key);
  const CopyAxis axis = *least;
  axes.erase(least);
  return axis;
}

// Where both sides' fastest axes are too short to shuffle, loops over them would mostly start and
// stop. This makes the destination's first axes one, and returns its offsets in the source.
std::vector<int64_t> list_short_axes(std::vector<CopyAxis>& axes, int64_t unit) {
  if (axes.size() < 2 || !std::has_single_bit<uint64_t>(unit)) return {};
  const auto read = std::ranges::min_element(
      axes, {}, [](const CopyAxis& axis) { return std::abs(axis.source_stride); });
  if (greater(axes[0].size, read->size) >= kShuffleBytes / unit) return {};
  if (axes[0].destination_stride != unit || axes[1].destination_stride != axes[0].size * unit)
    return {};
  std::vector<int64_t> offsets{0};
  while (!axes.empty() && axes[0].destination_stride == std::ssize(offsets) * unit) {
    CopyAxis& axis = axes[0];
    const int64_t listed = std::ssize(offsets);
    int64_t steps = lesser(axis.size, kMostListedUnits / listed);
    while (axis.size % steps != 0) --steps;
    if (steps == 1) break;
    for (int64_t i = 0; i < listed * (steps - 1); ++i)
      offsets.push_back(offsets[i] + axis.source_stride);
    axis = {axis.size / steps, axis.source_stride * steps, axis.destination_stride * steps};
    if (axis.size == 1) axes.erase(axes.begin());
  }
  axes.insert(axes.begin(), {std::ssize(offsets), 0, unit});
  return offsets;
}

}  // namespace

Box::Box(const CopyProblem& problem, bool is_padding, FindPanelKernel find_kernel)
    : is_padding_(is_padding),
      source_offset_(problem.source_offset),
      destination_offset_(problem.destination_offset),
      bytes_(problem.count() * problem.element_bytes) {
  std::vector<CopyAxis> axes(problem.axes, problem.axes + problem.rank);
  const int64_t element = problem.element_bytes;
  panel_.unit_bytes = element;
  if (!axes.empty() && axes[0].source_stride == element && axes[0].destination_stride == element &&
      axes[0].size * element <= kLongestUnit) {
    panel_.unit_bytes *= take_least(axes, [](const CopyAxis&) { return 0; }).size;
  }
  if (!is_padding) offsets_ = list_short_axes(axes, panel_.unit_bytes);
  panel_.written = take_least(axes, [](const CopyAxis&) { return 0; });
  const int64_t written_step = std::abs(panel_.written.source_stride);
  const auto source_step = [](const CopyAxis& axis) { return std::abs(axis.source_stride); };
  const bool transposes = std::ranges::any_of(axes, [&](const CopyAxis& axis) {
    return axis.source_stride != 0 && source_step(axis) < written_step;
  });
  panel_.read = take_least(axes, [&](const CopyAxis& axis) {
    return transposes ? (axis.source_stride == 0 ? INT64_MAX : source_step(axis)) : reach(axis);
  });
  // Streams that are a power of two apart compete for one cache set.
  const int64_t streams = lesser(panel_.written.size, panel_.read.size);
  panel_.repeated = take_least(axes, [&](const CopyAxis& axis) {
    return streams > kFewStreams ? reach(axis) / axis.size : reach(axis);
  });

  const int64_t units = kPanelBytes / panel_.unit_bytes;
  int64_t side = kLeastPanelCut;
  while (side * side < units) side *= 2;
  const int64_t written =
      cut(panel_.written, transposes ? units / lesser(panel_.read.size, side) : units);
  // Short runs that lie far apart are completed by the repeats, while few enough to stay cached.
  const bool scatters =
      transposes && panel_.read.destination_stride > 4 * written * panel_.unit_bytes;
  // If they are parts of lines, one line of the source is as many as stay in a cache set.
  const bool splits_lines = scatters && written * panel_.unit_bytes < Footprint::kLineBytes;
  const int64_t read =
      splits_lines
          ? cut(panel_.read, Footprint::kLineBytes / panel_.unit_bytes, kFewStreams)
          : cut(panel_.read, scatters ? lesser(side, units / written) / 2 : units / written);
  cut(panel_.repeated, units / written / read);
  while (!axes.empty()) {
    const CopyAxis axis = take_least(axes, reach);
    loops_[loop_count_++] = axis;
    panel_count_ *= axis.size;
  }
  kernel_ = find_kernel(usual_panel());
}

int64_t Box::cut(CopyAxis& axis, int64_t wanted, int64_t least) {
  const int64_t piece = lesser(axis.size, greater(wanted, least));
  remainders_[loop_count_] = axis.size % piece;
  loops_[loop_count_++] = {axis.size / piece, axis.source_stride * piece,
                           axis.destination_stride * piece};
  panel_count_ *= axis.size / piece;
  return axis.size = piece;
}

}  // namespace pyops::cpu
