#include "cuda/pool/axiswise/tiling.h"

#include <algorithm>
#include <utility>

namespace pyops::cuda {
namespace {

int codes_per_tap(const AxiswiseShapes& shapes, int b) {
  return b == kSpatialAxes ? 1 : shapes.axis_at(b + 1).kernel * codes_per_tap(shapes, b + 1);
}

IndexForm index_form(const AxiswiseShapes& shapes, int bytes) {
  IndexForm form{};
  form.bytes = bytes;
  form.codes_after = {PlaceDivisor(codes_per_tap(shapes, 1)),
                      PlaceDivisor(codes_per_tap(shapes, 2))};
  uint32_t cells = 1;
  uint32_t passed = 0;
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const SmallAxis& axis = shapes.rules[a].axis;
    form.per_cell[a] = cells;
    form.step[a] = cells * axis.dilation - passed;
    passed = cells * axis.dilation * axis.kernel;
    cells *= axis.input;
  }
  return form;
}

// False if the lanes are too far apart.
bool plan_groups(const AxiswiseShapes& shapes, AxiswiseTiling& tiling) {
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
  const int64_t step =
      shapes.spreads ? size / shapes.stride_at(b) : int64_t{size} * shapes.stride_at(b);
  const int64_t source_pitch = step * tiling.source_stride[b] * shapes.bytes;
  const int64_t target_pitch = size * tiling.target_stride[b];
  groups.source_pitch = static_cast<uint32_t>(source_pitch);
  groups.target_pitch = static_cast<uint32_t>(target_pitch);
  if (is_spatial(b))
    groups.index_pitch = static_cast<uint32_t>(step) * tiling.index.per_cell[b - 1];
  return greater(source_pitch, target_pitch * greater(shapes.bytes, tiling.index.bytes)) <=
         UINT32_MAX;
}

// False if a tile spans too much of an array for 32-bit offsets.
bool plan_passes(const AxiswiseShapes& shapes, AxiswiseTiling& tiling) {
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
    pass.codes_per_tap = codes_per_tap(shapes, a + 1);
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
bool skips_lines(const AxiswiseShapes& shapes) {
  for (int b = 1; b <= kSpatialAxes && !shapes.spreads; ++b) {
    const SmallAxis& axis = shapes.axis_at(b);
    const bool has_gaps = axis.stride > axis.kernel || (axis.stride > 1 && axis.dilation > 1);
    if (has_gaps && dense_strides(shapes.source)[b] * shapes.bytes >= kLineBytes) return true;
  }
  return false;
}

void plan_prefetches(const AxiswiseShapes& shapes, AxiswiseTiling& tiling) {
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

bool has_small_numbers(const PoolProblem& problem) {
  const auto overflows = [](const Axis& axis) {
    return axis.adaptive ? (axis.input + 1) * (axis.output + 1) > INT32_MAX
                         : axis.stride * axis.dilation > kMostPlaces;
  };
  return std::ranges::none_of(problem.axis, overflows) && problem.tap_count() <= kMostPlaces &&
         (problem.index_bytes == 0 || problem.input_plane() <= INT32_MAX);
}

}  // namespace

std::optional<AxiswiseTiling> tile_axiswise(const PoolProblem& problem, bool spreads, LaneForm form,
                                            const DeviceLimits& limits) {
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small || !has_small_numbers(problem)) return std::nullopt;
  const AxiswiseShapes shapes(problem, *small, spreads, form);
  const std::optional<ChosenTile> chosen = choose_tile(shapes, limits);
  if (!chosen) return std::nullopt;
  AxiswiseTiling tiling{};
  tiling.tile = chosen->tile;
  tiling.threads = chosen->threads;
  const Extent box = shapes.box_of(tiling.tile);
  for (int b = 0; b < kBoxAxes; ++b) {
    tiling.tiles[b] = FastDivisor(ceil_div(shapes.target[b], tiling.tile[b]));
    tiling.last_tile[b] = shapes.target[b] - tiling.tile[b];
    tiling.last_box[b] = shapes.source[b] - box[b];
  }
  tiling.source_stride = dense_strides(shapes.source);
  tiling.target_stride = dense_strides(shapes.target);
  tiling.rules = shapes.rules;
  tiling.is_plain = std::ranges::all_of(shapes.rules, &AxisRule::is_plain);
  tiling.count_include_pad = problem.count_include_pad;
  if (std::ranges::all_of(shapes.rules, &AxisRule::is_uniform))
    tiling.uniform_terms = static_cast<int>(problem.tap_count());
  tiling.index = index_form(shapes, problem.index_bytes);
  if (!plan_groups(shapes, tiling) || !plan_passes(shapes, tiling)) return std::nullopt;
  plan_prefetches(shapes, tiling);
  tiling.blocks = 1;
  for (const FastDivisor& tiles : tiling.tiles) tiling.blocks *= tiles.divisor();
  if (tiling.blocks > INT32_MAX) return std::nullopt;
  return tiling;
}

}  // namespace pyops::cuda
