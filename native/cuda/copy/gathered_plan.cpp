#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <span>
#include <vector>

#include "cuda/copy/gathered.h"
#include "cuda/runtime.h"

namespace pyops::cuda {
namespace {

constexpr int64_t kFarBytes = 1024;

int narrow(int64_t number) { return static_cast<int>(number); }

// How an axis is cut: each of its places is in `planes`, or from `first_short` on in `fewer`.
struct PlaneCut {
  explicit PlaneCut(const CopyAxis& axis) : places(ceil_div<int64_t>(axis.size, kMostPlanes)) {
    const int64_t stride = lesser(std::abs(axis.source_stride), axis.destination_stride);
    planes = ceil_div(axis.size, places);
    // Planes are neighbours along a slow axis. Along a fast one, places are.
    if (stride >= kFarBytes) {
      place_step = planes;
      first_short = axis.size / planes;
      fewer = axis.size % planes;
    } else {
      plane_step = places;
      fewer = planes - 1;
      first_short = axis.size - fewer * places;
    }
    merit = lesser(stride * plane_step, kFarBytes) * axis.size / places;
  }

  int64_t places;
  int64_t planes;
  int64_t first_short;
  int64_t fewer;
  int64_t place_step = 1;
  int64_t plane_step = 1;
  int64_t merit;  // many planes, far apart on both sides
};

std::optional<int> plane_axis(const CopyProblem& problem) {
  std::optional<int> best;
  int64_t most = 0;
  for (int a = 0; a < problem.rank; ++a) {
    if (problem.axes[a].bound != kUnbounded) continue;
    if (const int64_t merit = PlaneCut(problem.axes[a]).merit; merit >= most) {
      most = merit;
      best = a;
    }
  }
  return best;
}

// Nothing if a cropped axis isn't a phase and then a cell.
std::optional<GatheredCopy> describe(const CopyProblem& problem, int plane_axis) {
  GatheredCopy copy{};
  const PlaneCut cut(problem.axes[plane_axis]);
  copy.places = 1;
  copy.together = 1;
  for (int a = 0; a < problem.rank; ++a) {
    const CopyAxis& axis = problem.axes[a];
    GatheredCopy::Axis entry{};
    entry.size = FastDivisor(a == plane_axis ? cut.places : axis.size);
    entry.cell_stride = narrow(axis.source_stride);
    entry.destination_stride = narrow(axis.destination_stride);
    if (a == plane_axis) {
      entry.cell_stride *= narrow(cut.place_step);
      entry.destination_stride *= narrow(cut.place_step);
      entry.weights[CopyProblem::kBounds] = 1;
    } else if (axis.bound != kUnbounded && problem.pads) {
      entry.weights[axis.bound] = narrow(axis.weight);
    } else if (axis.bound != kUnbounded) {
      if (++a == problem.rank) return std::nullopt;
      const CopyAxis& cells = problem.axes[a];
      if (axis.weight != 1 || cells.bound != axis.bound || cells.weight != axis.size ||
          cells.destination_stride != axis.size * axis.destination_stride)
        return std::nullopt;
      const Range<int64_t> kept = problem.bounds[axis.bound];
      entry.phases = entry.size;
      entry.size = FastDivisor(kept.end - kept.begin);
      entry.first = narrow(kept.begin);
      entry.phase_stride = entry.cell_stride;
      entry.cell_stride = narrow(cells.source_stride);
    }
    copy.places *= entry.size.divisor();
    if (entry.size.divisor() > 1 || entry.first > 0) copy.axes.add(entry);
  }
  const CopyAxis& axis = problem.axes[plane_axis];
  copy.planes = narrow(cut.planes);
  copy.first_short = narrow(cut.first_short);
  copy.fewer_planes = narrow(cut.fewer);
  copy.source_plane = narrow(cut.plane_step * axis.source_stride);
  copy.destination_plane = narrow(cut.plane_step * axis.destination_stride);
  for (int b = 0; b < CopyProblem::kBounds; ++b) {
    const auto [begin, end] = problem.pads ? problem.bounds[b] : Range<int64_t>{0, 1};
    copy.bounds[b] = {narrow(begin), narrow(end)};
  }
  return copy;
}

// After a short run of the destination, threads follow the source: a block then uses more of the
// sectors that it reads. Nothing if they already do.
std::optional<GatheredCopy> following_source(GatheredCopy copy) {
  constexpr int kShortRun = 16;
  const std::span axes(copy.axes.entries, copy.axes.size);
  auto rest = axes.begin();
  for (int64_t covered = 1; rest != axes.end() && covered < kShortRun; ++rest)
    covered *= rest->size.divisor();
  const auto stride = [](const GatheredCopy::Axis& axis) { return std::abs(axis.cell_stride); };
  if (std::ranges::is_sorted(rest, axes.end(), {}, stride)) return std::nullopt;
  std::ranges::stable_sort(rest, axes.end(), {}, stride);
  return copy;
}

// Whether every pair is adjacent in the destination, as aligned as the first, and in all its
// planes.
bool has_pairs(const GatheredCopy& copy, int bytes) {
  const GatheredCopy::Axis& fastest = copy.axes.entries[0];
  int strides = copy.destination_plane;
  for (int a = 1; a < copy.axes.size; ++a) strides |= copy.axes.entries[a].destination_stride;
  return bytes < 8 && fastest.destination_stride == bytes && fastest.size.divisor() % 2 == 0 &&
         strides % (2 * bytes) == 0 &&
         (fastest.weights[CopyProblem::kBounds] == 0 || copy.first_short % 2 == 0);
}

// How many pieces of this size hold these offsets.
int count_pieces(std::span<const int> offsets, int piece_bytes) {
  std::vector<uint32_t> pieces;
  pieces.reserve(offsets.size());
  for (const int offset : offsets) {
    const uint32_t piece = static_cast<uint32_t>(offset) / piece_bytes;
    if (pieces.empty() || piece != pieces.back()) pieces.push_back(piece);
  }
  std::ranges::sort(pieces);
  return narrow(std::ranges::unique(pieces).begin() - pieces.begin());
}

// The times below are in picoseconds, fitted to an H100.

// What the caches take for one plane of the second block.
double cache_time_of_block(const GatheredCopy& copy) {
  constexpr double kPerLoadedLine = 0.84;
  constexpr double kPerStoredLine = 6.1;
  constexpr double kPerFetchedSector = 2.5;
  constexpr double kPerStoredSector = 9.3;
  const int count = kGatheringThreads * copy.together;
  std::vector<int> from(count);
  std::vector<int> to(count);
  for (int i = 0; i < count; ++i) {
    const GatheredCopy::Place place = copy.locate<1>((count + i) % copy.places)[0];
    from[i] = place.from;
    to[i] = place.to;
  }
  double time = kPerFetchedSector * count_pieces(from, kSectorBytes);
  const int warp_places = kWarpSize * copy.together;
  for (int first = 0; first < count; first += warp_places) {
    const auto stores = std::span(to).subspan(first, warp_places);
    time += kPerLoadedLine * count_pieces(std::span(from).subspan(first, warp_places), kLineBytes) +
            kPerStoredLine * count_pieces(stores, kLineBytes) +
            kPerStoredSector * count_pieces(stores, kSectorBytes);
  }
  return time;
}

// That of the slowest of memory, caches and instructions, and more if another is nearly as slow.
double time_of(const GatheredCopy& copy, double moved_bytes) {
  constexpr double kPerByte = 0.231;
  constexpr double kPerInstruction = 0.052;
  const double threads = static_cast<double>(copy.places) / copy.together;
  const int instructions = 84 + copy.together * (24 + 14 * copy.axes.size);
  const double caches = threads / kGatheringThreads * copy.planes * cache_time_of_block(copy);
  return std::pow(std::pow(moved_bytes * kPerByte, 4) + std::pow(caches, 4) +
                      std::pow(threads * instructions * kPerInstruction, 4),
                  0.25);
}

// Tiles take longer to start, and a little longer to weave narrow elements.
double time_of_tiles(const CopyProblem& problem, double moved_bytes) {
  constexpr double kToStart = 2.6e6;
  constexpr double kPerByte = 0.24;
  constexpr double kPerWovenByte = 0.27;
  const int bytes = problem.element_bytes;
  const bool weaves = bytes <= 4 && std::abs(problem.axes[0].source_stride) != bytes;
  return kToStart + moved_bytes * (weaves ? kPerWovenByte : kPerByte);
}

}  // namespace

std::optional<GatheredCopy> plan_gathered(const CopyProblem& problem) {
  const int bytes = problem.element_bytes;
  int64_t reach = 0;
  for (const CopyAxis& axis : std::span(problem.axes, problem.rank))
    reach += greater(std::abs(axis.source_stride), axis.destination_stride) * axis.size;
  // Offsets have 32 bits.
  if (bytes > 8 || reach > INT32_MAX / 2 || problem.count() > INT32_MAX) return std::nullopt;
  const std::optional<int> planes = plane_axis(problem);
  const std::optional<GatheredCopy> plain = planes ? describe(problem, *planes) : std::nullopt;
  if (!plain) return std::nullopt;
  const auto moved_bytes = static_cast<double>(int64_t{plain->places} * plain->planes * 2 * bytes);
  std::optional<GatheredCopy> best;
  double least = time_of_tiles(problem, moved_bytes);
  for (std::optional<GatheredCopy> copy : {plain, following_source(*plain)}) {
    for (; copy && copy->together <= (has_pairs(*copy, bytes) ? 2 : 1); ++copy->together) {
      if (const double time = time_of(*copy, moved_bytes); time < least) {
        least = time;
        best = copy;
      }
    }
  }
  return best;
}

}  // namespace pyops::cuda
