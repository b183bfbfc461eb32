#include "cuda/pool/scatter/tiling.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/dtype.h"

namespace pyops::cuda {
namespace {

// Small tiles keep many blocks on a multiprocessor; they grow where halos would be thick.
constexpr int kFlatTileBytes = 13 << 10;
constexpr int kTileBytes = 27 << 10;
// Tiles of a volume with its channels last have halos on three axes, which only size keeps thin.
constexpr int kDeepTileBytes = 54 << 10;
// What starting a run, and giving a thread a step, cost as bytes moved.
constexpr double kRunBytes = 128;
constexpr double kSlotBytes = 4;
// More tiles a block save set-up, but spread the blocks in flight over more memory.
constexpr int kMostJobs = 2;
constexpr int kThreads = 256;
constexpr int kLeastThreads = 64;

// Nothing if the coordinates need more than 31 bits.
template <int N>
std::optional<PackedAxes<N>> pack_axes(const std::array<int64_t, N>& sizes) {
  PackedAxes<N> packed{};
  packed.guards = kNever;
  uint64_t unit = 1;
  for (int a = 0; a < N; ++a) {
    const uint64_t range = std::bit_ceil(static_cast<uint64_t>(sizes[a]));
    if (range >= uint64_t{1} << 31 || unit * range >= uint64_t{1} << 31) return std::nullopt;
    packed.unit[a] = static_cast<uint32_t>(unit);
    packed.range[a] = static_cast<uint32_t>(range);
    packed.guards |= static_cast<uint32_t>(unit * range);
    unit *= 2 * range;
  }
  return packed;
}

// Launches whole waves of blocks, so that none runs alone at the end.
void share_tiles(ScatterTiling& tiling, int most_jobs, const DeviceLimits& limits) {
  constexpr int kReservedSharedBytes = 1024;
  constexpr int kResidentThreads = 1024;  // as the kernel's registers allow
  const int resident =
      lesser(limits.shared_bytes_per_multiprocessor / (tiling.shared_bytes + kReservedSharedBytes),
             kResidentThreads / tiling.threads);
  const int64_t wave = int64_t{limits.multiprocessors} * greater(resident, 1);
  const int64_t tiles = tiling.grid.count();
  tiling.blocks = static_cast<int>(lesser(tiles, ceil_div(tiles, wave * most_jobs) * wave));
  tiling.fewest_jobs = static_cast<int>(tiles / tiling.blocks);
  tiling.blocks_with_more = static_cast<int>(tiles % tiling.blocks);
}

class Tiler {
 public:
  Tiler(const PoolProblem& problem, const SmallProblem& small)
      : problem_(problem),
        small_(small),
        input_(small.input()),
        output_(small.output()),
        bytes_(bytes_of(problem.dtype)),
        sum_bytes_(greater(bytes_, 4)),
        taps_(problem.compact() ? static_cast<int>(problem.tap_count()) : 0) {
    for (int a = 0; a < kSpatialAxes; ++a) {
      phases_[a + 1] = ceil_div(small.axis[a].extent(), small.axis[a].stride);
    }
  }

  [[nodiscard]] std::optional<ScatterTiling> tile(const DeviceLimits& limits) const {
    const int sector = kSectorBytes / bytes_;
    const auto& [depth, height, width] = small_.axis;
    const Extent granule{1, depth.stride, height.stride, width.stride, sector};
    const double budget = tile_budget(volume(input_) * sum_bytes_,
                                      is_deep()                            ? kDeepTileBytes
                                      : phases_[1] > 1 || small_.inner > 1 ? kTileBytes
                                                                           : kFlatTileBytes,
                                      limits);
    const Extent tile =
        fit_tile(input_, granule, budget, [&](const Extent& cut) { return price(cut); });
    const double tables = static_cast<double>(volume(phases_over(tile))) * kStepBytes;
    if (price(tile).footprint + tables > limits.shared_bytes_per_block) return std::nullopt;
    return lay_out(tile, limits);
  }

 private:
  [[nodiscard]] bool is_deep() const {
    return phases_[1] > 1 && small_.inner >= kSectorBytes / bytes_;
  }

  // The most windows over one tile. Tiles start at multiples of the stride.
  [[nodiscard]] Extent windows_over(Extent tile) const {
    for (int a = 0; a < kSpatialAxes; ++a) {
      const SmallAxis& axis = small_.axis[a];
      const int reaching_in =
          (axis.extent() - 1 - axis.pad_before % axis.stride + axis.stride) / axis.stride - 1;
      const int starting = (tile[a + 1] - 1 + axis.pad_before % axis.stride) / axis.stride + 1;
      const int most = tile[a + 1] % axis.stride == 0
                           ? starting + reaching_in
                           : (tile[a + 1] + axis.extent() - 2) / axis.stride + 1;
      tile[a + 1] = tile[a + 1] == axis.input ? axis.output : std::clamp(most, 1, axis.output);
    }
    return tile;
  }

  [[nodiscard]] Extent phases_over(const Extent& tile) const {
    Extent phases = windows_over(tile);
    for (int a = 0; a < kBoxAxes; ++a) phases[a] = lesser(phases[a], phases_[a]);
    return phases;
  }

  // The groups of one window of each phase.
  [[nodiscard]] Extent groups_over(const Extent& tile) const {
    Extent groups = windows_over(tile);
    for (int a = 0; a < kBoxAxes; ++a) groups[a] = ceil_div(groups[a], phases_[a]);
    return groups;
  }

  [[nodiscard]] TilePrice price(const Extent& tile) const {
    const BoxShape sums(input_, tile, kChunkBytes / bytes_, /*spaced=*/false);
    const double window_bytes = bytes_ + problem_.index_bytes;
    const double slots = static_cast<double>(volume(groups_over(tile))) *
                         static_cast<double>(volume(phases_over(tile)));
    return {static_cast<double>(sums.elements) * sum_bytes_,
            static_cast<double>(volume(tile)) * bytes_ +
                static_cast<double>(volume(windows_over(tile))) * window_bytes / 2 +
                slots * kSlotBytes + static_cast<double>(sums.runs) * kRunBytes};
  }

  // Seats as many groups as there are threads, innermost axes first; the rest take turns.
  void deal(const Extent& tile, ScatterTiling& tiling) const {
    const Extent groups = groups_over(tile);
    const Extent phases = phases_over(tile);
    const int most = is_deep() ? kScatterThreads : kThreads;
    tiling.seats = 1;
    tiling.steps = static_cast<int>(volume(phases));
    tiling.overlaps = tiling.steps > 1;
    for (int a = kInnerAxis; a >= 0; --a) {
      const int rounds = ceil_div(groups[a], most / tiling.seats);
      const int seats = ceil_div(groups[a], rounds);
      tiling.deal[a] = {FastDivisor(phases[a]), FastDivisor(seats), FastDivisor(rounds)};
      tiling.seats *= seats;
      tiling.steps *= rounds;
    }
    const bool short_fits =
        ceil_div(tiling.steps, kShortBatch) == ceil_div(tiling.steps, kLongBatch);
    tiling.batch = short_fits ? kShortBatch : kLongBatch;
    tiling.padded_steps = round_up(tiling.steps, tiling.batch);
    tiling.threads = greater(round_up(tiling.seats, 32), kLeastThreads);
  }

  [[nodiscard]] bool pack_coordinates(ScatterTiling& tiling) const {
    std::array<int64_t, kBoxAxes> slots{};
    std::array<int64_t, kSpatialAxes> cells{};
    for (int a = 0; a < kBoxAxes; ++a) {
      const Deal& deal = tiling.deal[a];
      slots[a] = int64_t{deal.phases.divisor()} * deal.seats.divisor() * deal.rounds.divisor();
    }
    for (int a = 0; a < kSpatialAxes; ++a) {
      cells[a] = (slots[a + 1] - 1) * small_.axis[a].stride + small_.axis[a].extent();
    }
    const auto slot = pack_axes<kBoxAxes>(slots);
    const auto cell = pack_axes<kSpatialAxes>(cells);
    if (!slot || (!cell && problem_.compact())) return false;
    tiling.slot = *slot;
    tiling.cell = cell.value_or(PackedAxes<kSpatialAxes>{});
    return true;
  }

  [[nodiscard]] std::optional<ScatterTiling> lay_out(const Extent& tile,
                                                     const DeviceLimits& limits) const {
    ScatterTiling tiling{};
    tiling.axis = small_.axis;
    for (int a = 0; a < kSpatialAxes; ++a) {
      tiling.stride[a] = FastDivisor(small_.axis[a].stride);
      tiling.window_extent[a] = small_.axis[a].extent();
    }
    for (int a = 0; a < 2; ++a) {
      const SmallAxis& axis = small_.axis[a + 1];
      tiling.radix[a] = FastDivisor(problem_.compact() ? axis.kernel : axis.input);
    }
    tiling.taps = taps_;
    tiling.plane_last = static_cast<uint32_t>(problem_.input_plane() - 1);
    tiling.grid = TileGrid(input_, tile);
    deal(tile, tiling);
    if (!pack_coordinates(tiling)) return std::nullopt;

    tiling.sums = BoxLayout(input_, tile, kChunkBytes / bytes_, /*spaced=*/false, tiling.threads);
    const auto reserve = [&](int bytes) {
      return std::exchange(tiling.shared_bytes, tiling.shared_bytes + round_up(bytes, kChunkBytes));
    };
    reserve(tiling.sums.elements * sum_bytes_);
    tiling.spares_offset = reserve(tiling.threads * sum_bytes_);
    tiling.steps_offset = reserve(tiling.padded_steps * kStepBytes);
    tiling.taps_offset = reserve((taps_ + 1) * kTapBytes);
    tiling.jobs_offset = reserve(kMostJobs * kJobBytes);
    if (tiling.shared_bytes > limits.shared_bytes_per_block || tiling.grid.count() > INT32_MAX) {
      return std::nullopt;
    }
    share_tiles(tiling, is_deep() ? 1 : kMostJobs, limits);
    const std::optional<BoxLayout> in_place = BoxLayout::in_place(output_, windows_over(tile), 1);
    if (!in_place) return std::nullopt;
    tiling.windows = *in_place;
    return tiling;
  }

  const PoolProblem& problem_;
  const SmallProblem& small_;
  Extent input_;
  Extent output_;
  int bytes_;
  int sum_bytes_;
  int taps_;
  Extent phases_{1, 1, 1, 1, 1};
};

}  // namespace

std::optional<ScatterTiling> tile_scatter(const PoolProblem& problem, const SmallProblem& small,
                                          const DeviceLimits& limits) {
  return Tiler(problem, small).tile(limits);
}

}  // namespace pyops::cuda
