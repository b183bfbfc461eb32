#include "cpu/copy/box.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "cpu/copy/footprint.h"

namespace pyops::cpu {
namespace {

constexpr int64_t kPanelBytes = 16 << 10;
constexpr int64_t kFewStreams = 4;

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
  kernel_ = find_kernel(panel_);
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
