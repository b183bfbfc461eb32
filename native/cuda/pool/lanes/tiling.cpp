#include "cuda/pool/lanes/tiling.h"

#include <algorithm>
#include <utility>

#include "cuda/pool/lanes/choice.h"

namespace pyops::cuda {
namespace {

// Lanes on channels leave a tile the most room on the axes that have halos.
constexpr double kChannelHandicap = 1.0 / 3;

// False if the lanes are too far apart.
bool plan_groups(const LaneShapes& shapes, AxiswiseTiling& tiling) {
  LaneGroups& groups = tiling.groups;
  const int b = groups.axis = shapes.lane_axis;
  const int size = groups.size = tiling.tile[b];
  const auto [begin, end] = groups.results = shapes.grouped;
  if (begin == end) return true;
  groups.span = size * shapes.form.lanes;
  groups.lone_before = ceil_div(begin, size);
  groups.count = ceil_div(end - begin, groups.span);
  tiling.tiles[b] =
      FastDivisor(groups.lone_before + groups.count + ceil_div(shapes.target[b] - end, size));
  const std::optional<LanePitch> pitch = tiling.pitch_of(shapes, size);
  groups.pitch = pitch.value_or(LanePitch{});
  return pitch.has_value();
}

// False if a tile spans too much of an array for 32-bit offsets.
bool plan_passes(const LaneShapes& shapes, AxiswiseTiling& tiling) {
  std::optional<BoxLayout> source =
      BoxLayout::in_place(shapes.source, shapes.box_of(tiling.tile), shapes.bytes);
  std::optional<BoxLayout> target = BoxLayout::in_place(shapes.target, tiling.tile, 1);
  if (!source || !target) return false;
  source->pitch[kInnerAxis] = target->pitch[kInnerAxis] = 1;
  for (int& pitch : source->pitch) pitch *= shapes.bytes;
  // A result finds its own slices.
  const int slice_pitch = std::exchange(source->pitch[1], 0);
  const std::array<Extent, kSpatialAxes> results = shapes.results_of(tiling.tile);
  const AxisPass* previous = nullptr;
  tiling.shared_bytes = sizeof(LaneTile);
  for (int a = 0; a < kSpatialAxes; ++a) {
    if (volume(results[a]) == 0) continue;
    AxisPass& pass = tiling.passes[a];
    pass.places = Places(results[a], a == 0 ? source->pitch : target->pitch);
    pass.source_length = results[0][a + 1];
    pass.item_pitch =
        a == 0 ? slice_pitch : static_cast<int>(dense_strides(results[a])[a + 1]) * kChunkBytes;
    pass.tap_pitch =
        static_cast<int>(static_cast<uint32_t>(shapes.rules[a].tap_step) * pass.item_pitch);
    pass.codes_per_tap = tiling.index.per_tap[a];
    if (previous != nullptr) {
      pass.source = previous->target;
      pass.source_chunk_pitch = previous->target_chunk_pitch;
    }
    pass.target = tiling.shared_bytes;
    pass.target_chunk_pitch = pass.places.count * kChunkBytes;
    if (a + 1 < kSpatialAxes) tiling.shared_bytes += pass.places.count * shapes.form.bytes;
    previous = &pass;
  }
  return true;
}

// Whether a box holds many cache lines that no window reads.
bool skips_lines(const LaneShapes& shapes) {
  for (int b = 1; b <= kSpatialAxes && !shapes.spreads; ++b) {
    const SmallAxis& axis = shapes.axis_at(b);
    const bool has_gaps = axis.stride > axis.kernel || (axis.stride > 1 && axis.dilation > 1);
    if (has_gaps && dense_strides(shapes.source)[b] * shapes.bytes >= kLineBytes) return true;
  }
  return false;
}

void plan_prefetches(const LaneShapes& shapes, AxiswiseTiling& tiling) {
  // More would leave the cache before it is read, or hold up the one warp that asks.
  constexpr int64_t kMostBytesPerThread = 200;
  constexpr int kWarp = 32;
  tiling.boxes = shapes.boxes_of(tiling.tile);
  if (volume(tiling.boxes) * shapes.bytes > kMostBytesPerThread * tiling.threads ||
      skips_lines(shapes))
    return;
  const BoxLayout lines(shapes.source, tiling.boxes, kLineBytes / shapes.bytes, false, kWarp);
  if (lines.runs <= kWarp) tiling.prefetched = lines;
}

}  // namespace

std::optional<AxiswiseTiling> tile_axiswise(const PoolProblem& problem, const LaneJob& job,
                                            const DeviceLimits& limits) {
  const std::optional<SmallProblem> small = narrowed_for_lanes(problem);
  if (!small) return std::nullopt;
  const LaneShapes shapes(problem, *small, job, kChannelHandicap);
  if (!job.spreads && !suits_tile_walk(problem, shapes)) return std::nullopt;
  const std::optional<ChosenTile> chosen = choose_tile(shapes, limits);
  if (!chosen) return std::nullopt;
  AxiswiseTiling tiling{};
  static_cast<LanePlan&>(tiling) = LanePlan(problem, shapes);
  tiling.tile = chosen->tile;
  tiling.threads = chosen->threads;
  const Extent box = shapes.box_of(tiling.tile);
  for (int b = 0; b < kBoxAxes; ++b) {
    tiling.tiles[b] = FastDivisor(ceil_div(shapes.target[b], tiling.tile[b]));
    tiling.last_tile[b] = shapes.target[b] - tiling.tile[b];
    tiling.last_box[b] = shapes.source[b] - box[b];
  }
  if (!plan_groups(shapes, tiling) || !plan_passes(shapes, tiling)) return std::nullopt;
  plan_prefetches(shapes, tiling);
  tiling.blocks = 1;
  for (const FastDivisor& tiles : tiling.tiles) tiling.blocks *= tiles.divisor();
  if (tiling.blocks > INT32_MAX) return std::nullopt;
  return tiling;
}

}  // namespace pyops::cuda
