#include <cmath>

#include "common/dtype.h"
#include "cuda/pool/retrace/slices.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

constexpr int kMarch = SliceTiling::kMarch;
// As the kernel's registers allow.
constexpr int kResidentCells = SliceTiling::kMostThreads * SliceTiling::kCellsPerThread;

// Whether the windows are 3/1, and each is centred on a cell.
bool suits(const SmallAxis& axis) {
  return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.pad_before <= 1 &&
         axis.output - axis.pad_before < axis.input;
}

bool is_trivial(const SmallAxis& axis) {
  return axis.input == 1 && axis.output == 1 && axis.kernel == 1;
}

// A whole axis needs no halo, but one cell of padding between its rows.
Extent box_of(const Extent& slice, Extent tile) {
  for (int a = kMarch + 1; a < kInnerAxis; ++a) {
    if (a == kMarch + 1 && slice[a] == 1) continue;
    tile[a] += tile[a] < slice[a] ? 2 * SliceTiling::kHalo : 1;
  }
  return tile;
}

// The cells of all boxes, over those of the slice.
double overwork(const Extent& slice, const Extent& tile) {
  return static_cast<double>(TileGrid(slice, tile).count()) *
         static_cast<double>(volume(box_of(slice, tile))) / static_cast<double>(volume(slice));
}

// Small blocks wait less at their barriers. They grow where that saves enough halo.
Extent cut_slice(const Extent& slice, int bytes, int most_cells) {
  constexpr int kUsualCells = kResidentCells / 4;
  constexpr double kCellsPerRun = 4;
  constexpr double kWorthwhileGain = 1.15;
  const auto fitted = [&](int cells) {
    return fit_tile(slice, {1, 1, 1, 1, kSectorBytes / bytes}, cells, [&](const Extent& tile) {
      const auto size = static_cast<double>(volume(box_of(slice, tile)));
      const auto runs = static_cast<double>(BoxShape(slice, tile, 1, /*spaced=*/false).runs);
      return TilePrice{size, size + kCellsPerRun * runs};
    });
  };
  Extent best = fitted(kUsualCells);
  for (int cells = 2 * kUsualCells; cells <= most_cells; cells *= 2) {
    const Extent larger = fitted(cells);
    if (overwork(slice, larger) * kWorthwhileGain < overwork(slice, best)) best = larger;
  }
  return best;
}

// One after another, on the whole GPU.
double steps_of(int slices, int length, double waves_per_strip) {
  constexpr int kStepsToStart = 8;
  return (waves_per_strip * ceil_div(slices, length) + 0.5) * (length + kStepsToStart);
}

// Long strips repeat few slices, and short ones fill the GPU.
int strip_length(int slices, double waves_per_strip) {
  int best = slices;
  double least = INFINITY;
  for (int64_t strips = 1; strips <= slices; strips += ceil_div<int64_t>(strips, 4)) {
    const auto length = static_cast<int>(ceil_div<int64_t>(slices, strips));
    if (const double steps = steps_of(slices, length, waves_per_strip); steps < least) {
      least = steps;
      best = length;
    }
  }
  return best;
}

}  // namespace

std::optional<SliceTiling> SliceTiling::of(const PoolProblem& problem, const DeviceLimits& limits) {
  constexpr double kMostOverwork = 2;
  std::optional<SmallProblem> small = narrowed(problem);
  const int bytes = bytes_of(problem.dtype);
  // Padding needs a key below those of all cells. Stacks are faster on bytes.
  if (!small || problem.adaptive() || (bytes != 2 && problem.dtype != PYOPS_FLOAT32) ||
      !has_small_slices(problem))
    return std::nullopt;
  auto& [march, rows, taps] = small->axis;
  if (is_trivial(march)) std::swap(march, rows);
  if (!suits(march) || !suits(taps) || !(suits(rows) || is_trivial(rows))) return std::nullopt;

  SliceTiling tiling;
  tiling.has_rows = rows.input > 1;
  tiling.is_signed = contains(kSigned, problem.dtype);
  tiling.input = small->input();
  tiling.output = small->output();
  tiling.x_stride = dense_strides(tiling.input);
  tiling.y_stride = dense_strides(tiling.output);
  Extent slice = tiling.input;
  slice[kMarch] = 1;
  // Two messages for each axis, and the guards.
  constexpr int kBytesPerCell = 5 * kMessageBytes;
  Extent tile = cut_slice(slice, bytes,
                          lesser(kResidentCells, limits.shared_bytes_per_block / kBytesPerCell));
  const Extent box = box_of(slice, tile);
  if (overwork(slice, tile) > kMostOverwork || !BoxLayout::in_place(tiling.input, box, 1))
    return std::nullopt;

  for (int a = 0; a < kBoxAxes; ++a) {
    tiling.box[a] = FastDivisor(box[a]);
    if (a == kOuterAxis || a == kInnerAxis || !suits(small->axis[a - 1])) continue;
    tiling.first_centre[a] = 1 - small->axis[a - 1].pad_before;
    if (tile[a] < slice[a]) tiling.halo[a] = kHalo;
  }
  const int cells = round_up(static_cast<int>(volume(box)), 32 * kCellsPerThread);
  tiling.threads = cells / kCellsPerThread;
  for (int n = 0; n < (tiling.has_rows ? 2 : 1); ++n) {
    const auto pitch = static_cast<int>(dense_strides(box)[kInnerAxis - 1 - n]);
    tiling.posts[n] = {pitch, tiling.shared_bytes,
                       tiling.shared_bytes + (cells + pitch) * kMessageBytes};
    tiling.shared_bytes += (2 * cells + pitch) * kMessageBytes;
  }
  const int resident = limits.multiprocessors * (kResidentCells / cells);
  const double waves_per_strip = static_cast<double>(TileGrid(slice, tile).count()) / resident;
  tile[kMarch] = strip_length(march.input, waves_per_strip);
  tiling.microseconds =
      2 + steps_of(march.input, tile[kMarch], waves_per_strip) * (tiling.has_rows ? 1.33 : 1.05);
  tiling.grid = TileGrid(tiling.input, tile);
  if (tiling.grid.count() > INT32_MAX) return std::nullopt;
  return tiling;
}

}  // namespace pyops::cuda
