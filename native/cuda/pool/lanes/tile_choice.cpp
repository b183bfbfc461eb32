// Searches for the tile that takes the fewest instructions.
#include <algorithm>
#include <bit>
#include <cmath>

#include "cuda/pool/lanes/shapes.h"
#include "cuda/pool/lanes/tiling.h"

namespace pyops::cuda {
namespace {

constexpr int kUsualSharedBytes = 32 << 10;
// Tiles grow while their halos add more than this.
constexpr double kMostHalo = 1.35;
constexpr int kSharedBytesPerThread = 160;
constexpr int kLeastThreads = 128;
// In instructions.
constexpr double kPerPlace = 40;
constexpr double kPerSharedChunk = 9;
constexpr double kPerAccess = 4;
constexpr double kPerByte = 0.5;
constexpr double kPerRun = 200;

// The items that a result merges along an axis.
double taps_along(const LaneShapes& shapes, int b) {
  const SmallAxis& axis = shapes.axis_at(b);
  const double taps = lesser(axis.kernel, axis.input);
  return shapes.spreads ? std::ceil(taps * axis.output / axis.input) : taps;
}

TilePrice price(const LaneShapes& shapes, const Extent& tile) {
  const auto [lanes, place_bytes] = shapes.form;
  const Extent boxes = shapes.boxes_of(tile);
  const std::array<Extent, kSpatialAxes> results = shapes.results_of(tile);
  const auto places = [&](int a) { return static_cast<double>(volume(results[a])); };
  const double in_array = kPerAccess * lanes;
  const double in_shared = kPerSharedChunk * place_bytes / kChunkBytes;
  const double cost = static_cast<double>(volume(boxes)) * shapes.bytes * kPerByte +
                      static_cast<double>(BoxShape(shapes.source, boxes, 1, false).runs) * kPerRun +
                      places(0) * (kPerPlace + taps_along(shapes, 1) * in_array) +
                      places(1) * (kPerPlace + taps_along(shapes, 2) * in_shared) +
                      places(2) * (kPerPlace + taps_along(shapes, 3) * in_shared + in_array);
  // The last results take no room, but a tile that spreads should not have too many.
  return {greater(places(0) + places(1), places(2) / 2) * place_bytes, cost};
}

Extent fitted(const LaneShapes& shapes, double budget) {
  // Thinner tiles waste less where they are alone.
  constexpr int kLeastGroupsAmongLoneTiles = 8;
  const int b = shapes.lane_axis;
  const int lanes = shapes.form.lanes;
  const int sector = kSectorBytes / shapes.bytes;
  const int unit = shapes.spreads ? shapes.stride_at(b) : 1;
  const int grouped = shapes.grouped.end - shapes.grouped.begin;
  Extent reach = shapes.target;
  if (grouped > 0)
    reach[b] =
        greater(grouped / lanes / (grouped < reach[b] ? kLeastGroupsAmongLoneTiles : 1), unit);
  Extent tile = fit_tile(reach, {1, 1, 1, ceil_div(sector, shapes.target[kInnerAxis]), sector},
                         budget, [&](const Extent& offer) { return price(shapes, offer); });
  for (int a = 0; a < kBoxAxes; ++a) tile[a] = lesser(tile[a], reach[a]);
  if (grouped > 0) {
    const int groups = ceil_div(grouped, lanes * greater(tile[b] / unit, 1) * unit);
    tile[b] = round_up(ceil_div(grouped, lanes * groups), unit);
  }
  return tile;
}

// The first pass's work, as a multiple of the least.
double halo_of(const LaneShapes& shapes, const Extent& tile) {
  const Extent box = shapes.box_of(tile);
  double halo = 1;
  for (const int b : {2, 3})
    halo *= static_cast<double>(box[b]) / shapes.source[b] * shapes.target[b] / tile[b];
  return halo;
}

}  // namespace

std::optional<ChosenTile> choose_tile(const LaneShapes& shapes, const DeviceLimits& limits) {
  constexpr double kGrowth = 1.45;
  // The first pass needs some room for the cache.
  const double most = limits.shared_bytes_per_block * 0.88;
  Extent after_first_pass = shapes.source;
  after_first_pass[1] = lesser(shapes.source[1], shapes.target[1]);
  const int64_t job = greater(volume(after_first_pass), volume(shapes.target)) / shapes.form.lanes *
                      shapes.form.bytes;
  double budget = tile_budget(job, kUsualSharedBytes, limits);
  // A small job is better spread over the GPU.
  const double largest =
      lesser(most, greater(2 * budget, static_cast<double>(job) / limits.multiprocessors));
  Extent tile = fitted(shapes, budget);
  while (budget < largest && halo_of(shapes, tile) > kMostHalo)
    tile = fitted(shapes, budget = lesser(kGrowth * budget, largest));
  const double footprint = price(shapes, tile).footprint;
  const int64_t places = greater(volume(shapes.results_of(tile)[0]), volume(tile));
  if (footprint > most || places > kMostPlaces) return std::nullopt;
  const auto threads =
      static_cast<int>(std::bit_ceil(static_cast<unsigned>(footprint) / kSharedBytesPerThread));
  return ChosenTile{tile,
                    threads_for(places, std::clamp(threads, kLeastThreads, kMostTileThreads))};
}

}  // namespace pyops::cuda
