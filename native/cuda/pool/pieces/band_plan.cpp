#include "cuda/pool/pieces/band_plan.h"

#include <algorithm>

#include "common/dtype.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

// The sums of so many bytes fit in 16 bits.
constexpr int kMostRows = 128;
// Keeps a tile's halo, and the lines of the least tile, small.
constexpr int kLongestWindowBytes = 2048;
// Offsets within a band have 32 bits, as do those of a tile's results.
constexpr int64_t kMostOffset = 1 << 30;
constexpr int64_t kMostRowResults = 1 << 20;
constexpr int kUsualThreads = 128;
constexpr int kMostSharedBytes = 47 << 10;

bool fits_bands(const PoolProblem& problem) {
  const auto& [depth, height, width] = problem.axis;
  const int64_t cell_bytes = problem.inner * bytes_of(problem.dtype);
  if (problem.reduction == Reduction::kLp || is_dilated(problem) ||
      problem.tap_count() > kMostBandTaps || depth.kernel * height.kernel > kMostRows ||
      width.kernel * cell_bytes > kLongestWindowBytes || problem.input_plane() > INT32_MAX)
    return false;
  const int64_t row_bytes = width.input * cell_bytes;
  const int64_t spanned_rows = depth.kernel > 1 ? depth.kernel * height.input : height.kernel;
  // Only in the array's first row and its last may a load reach outside it.
  return row_bytes >= kChunkBytes + kHalfChunk && spanned_rows * row_bytes <= kMostOffset &&
         width.output * problem.inner <= kMostRowResults &&
         problem.outer * depth.output * height.output <= kMostOffset;
}

void order_rows(BandPlan& plan, const PoolProblem& problem, IndexOrder order) {
  auto& [depth, height, width] = plan.problem.axis;
  const auto length = [](const PieceAxis& axis) { return static_cast<int>(axis.length.divisor()); };
  const int slice_bytes = length(depth) > 1 ? height.spans.input * plan.row_bytes : 0;
  for (int a = 0; a < kSpatialAxes; ++a)
    plan.problem.axis[a].index_step = index_weight(problem, order, a);
  if (order == IndexOrder::kRowMajor) {
    plan.fastest_axis = 2;
    plan.cell_codes = 1;
    plan.row = {plan.row_bytes, length(width)};
    plan.lap = {slice_bytes, length(width) * length(height)};
  } else {
    plan.fastest_axis = 0;
    plan.row = {slice_bytes, 1};
    plan.lap = {plan.row_bytes, length(depth)};
    plan.cell_codes = length(depth) * length(height);
  }
}

// How many bands a thread reads: more of them repay its set-up, if the job can spare threads.
int turns_of(const WideJob& job, int64_t chunks, int line_bytes) {
  constexpr int kRowsEach = 16;
  constexpr int kMostTurns = 4;
  constexpr int kMostLineBytesEach = 192;
  constexpr int64_t kResidentThreads = 1024;
  const int rows = job.spans.axis[0].kernel * job.spans.axis[1].kernel;
  const int64_t share = chunks / (job.limits.multiprocessors * kResidentThreads);
  return static_cast<int>(std::clamp<int64_t>(lesser<int64_t>(kRowsEach / rows, share), 1,
                                              lesser(kMostTurns, kMostLineBytesEach / line_bytes)));
}

struct RowOfWindows {
  [[nodiscard]] int chunks_under(int windows) const {
    return static_cast<int>(ceil_div<int64_t>(axis.span_of(windows) * cell_bytes, kChunkBytes));
  }

  // It is cut evenly, into the fewest parts that leave a tile enough bands and several windows.
  [[nodiscard]] int tiles(int turns) const {
    constexpr int kFewestWindows = 4;
    const int bands = kBandsTogether * (turns > 1 ? 4 : 1);
    const int most_chunks =
        std::clamp(kFewestWindows * chunks_under(1), turns * kUsualThreads / bands, kUsualThreads);
    if (chunks_under(axis.output) <= lesser(2 * most_chunks, kUsualThreads)) return 1;
    int windows = 1;
    for (int step = kUsualThreads * kChunkBytes; step > 0; step /= 2) {
      if (windows + step < axis.output && chunks_under(windows + step) <= most_chunks)
        windows += step;
    }
    return ceil_div(axis.output, windows);
  }

  const SpanAxis& axis;
  int64_t cell_bytes;
};

int readers_of(int chunks, int turns) {
  const int fewest = turns > 1 ? 1 : lesser(kBandsTogether, kMostBandThreads / chunks);
  int readers = greater(kUsualThreads / chunks, fewest);
  // At most an eighth of the lanes should idle.
  while (readers * chunks * 8 < round_up(readers * chunks, kWarpSize) * 7 &&
         (readers + 1) * chunks <= kMostBandThreads)
    ++readers;
  return readers;
}

}  // namespace

bool is_unpadded(const PoolProblem& problem) {
  return std::ranges::all_of(problem.axis, [](const Axis& axis) {
    return axis.adaptive ||
           (axis.pad_before == 0 && (axis.output - 1) * axis.stride + axis.kernel <= axis.input);
  });
}

bool suits_bands(const PoolProblem& problem, const DeviceLimits& limits) {
  // Rows are read again for each window over them. That of adaptive windows is overstated.
  constexpr double kMostOverlap = 2.6;
  constexpr double kMostAdaptiveOverlap = 6;
  // With less for each multiprocessor and row of a band, there are too few threads.
  constexpr int64_t kLeastBytesPerRow = 2 << 10;
  constexpr int kFewPlanes = 3;
  if (!fits_bands(problem) || problem.output_plane() == 1) return false;
  const int bytes = bytes_of(problem.dtype);
  const int64_t rows = problem.axis[0].kernel * problem.axis[1].kernel;
  if (rows < 3 ||
      overlap_of(problem) > (problem.adaptive() ? kMostAdaptiveOverlap : kMostOverlap) ||
      problem.input_count() * bytes < rows * limits.multiprocessors * kLeastBytesPerRow)
    return false;
  // The other traversals share their set-up among planes, and move wide elements as fast. Walks
  // are at their best on many flat planes without padding.
  const bool is_narrow = bytes <= 2;
  const bool has_few_planes = problem.outer <= kFewPlanes;
  const bool is_flat = problem.axis[0].kernel == 1;
  const bool walks_well = !has_few_planes && problem.inner == 1 && is_unpadded(problem);
  if (problem.index_bytes > 0)
    return is_narrow ? rows >= 7 && !(walks_well && is_flat) : rows >= 11 && !walks_well;
  if (is_narrow) return problem.tap_count() >= (problem.adaptive() && has_few_planes ? 9 : 16);
  return walks_well ? !is_flat && rows >= 12 : rows >= (problem.inner == 1 ? 4 : 9);
}

std::optional<BandPlan> plan_bands(const WideJob& job, IndexOrder order, int held_bytes) {
  const auto& [problem, spans, limits, keeps_sums] = job;
  const auto& [depth, height, width] = spans.axis;
  const std::optional<WideProblem> wide = cut_windows(problem, spans, kMostBandTaps);
  // Axes that were folded together have other bands.
  if (!wide || width.input != problem.axis[2].input || height.input != problem.axis[1].input)
    return std::nullopt;
  const int bytes = bytes_of(problem.dtype);
  const RowOfWindows row{width, int64_t{spans.inner} * bytes};
  BandPlan plan{};
  plan.problem = *wide;
  plan.bands = spans.outer * depth.output * height.output;
  plan.band_rows = FastDivisor(height.output);
  plan.band_slices = FastDivisor(depth.output);
  plan.channels = FastDivisor(spans.inner);
  plan.row_bytes = static_cast<int>(width.input * row.cell_bytes);
  plan.has_whole_chunks = plan.row_bytes % kChunkBytes == 0;
  plan.input_bytes = problem.input_count() * bytes;
  order_rows(plan, problem, order);

  const int line_bytes = kChunkBytes / bytes * held_bytes;  // of a chunk
  const int turns = turns_of(job, int64_t{plan.bands} * row.chunks_under(width.output), line_bytes);
  const int row_tiles = row.tiles(turns);
  plan.row_tiles = FastDivisor(row_tiles);
  plan.tile_windows = ceil_div(width.output, row_tiles);
  const bool starts_early =
      plan.has_whole_chunks && row_tiles > 1 && row.cell_bytes % kChunkBytes != 0;
  const int chunks = row.chunks_under(plan.tile_windows) + (starts_early ? 1 : 0);
  plan.chunks = FastDivisor(chunks);
  plan.results = FastDivisor(plan.tile_windows * spans.inner);
  plan.readers = readers_of(chunks, turns);
  plan.threads = round_up(plan.readers * chunks, kWarpSize);
  const int groups = greater(plan.readers * turns / kBandsTogether, 1);
  plan.tile_bands = groups * kBandsTogether;
  plan.writers = std::clamp<int>(plan.threads / (plan.tile_windows * spans.inner), 1, groups);
  plan.shared_bytes = plan.tile_bands * (int{sizeof(Band)} + chunks * line_bytes);
  plan.blocks = int64_t{ceil_div(plan.bands, plan.tile_bands)} * row_tiles;
  if (plan.shared_bytes > kMostSharedBytes || plan.blocks > INT32_MAX) return std::nullopt;
  return plan;
}

}  // namespace pyops::cuda
