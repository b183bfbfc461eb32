// The strided copy that weaves a few rows. A thread works out once where two neighbouring elements
// of the destination come from, and moves them in several planes. The cache does the weaving.
#include <algorithm>
#include <cstdlib>
#include <optional>

#include "cuda/chunks.cuh"
#include "cuda/copy/copy.h"
#include "cuda/copy/tiling.h"
#include "cuda/occupancy.cuh"

namespace pyops::cuda {
namespace {

// The rows that a block weaves share sectors, and its cache is what they share.
constexpr int kThreads = 1024;
// A smaller copy is spread over more multiprocessors.
constexpr uint32_t kLeastPairsForFullBlocks = 1 << 17;
constexpr int kFewThreads = 128;
constexpr int kPair = 2;
constexpr int kPlanes = 8;
// A warp's load that touches more cache lines is slower than a trip through shared memory.
constexpr int kMostLines = 4;

struct GatheredCopy {
  // One of the destination. If it is cropped, it joins cells with the phases within them.
  struct Axis {
    FastDivisor size;
    FastDivisor phases;
    int first;
    int cell_stride;
    int phase_stride;
    int destination_stride;
  };

  struct Place {
    int from;
    int to;
    uint32_t group;  // of planes
  };

  uint32_t pairs;
  int planes;
  int source_plane;
  int destination_plane;
  AxisList<Axis> axes;  // within a plane

  template <int N>
  [[nodiscard]] PYOPS_HD std::array<Place, N> locate(uint32_t first) const {
    std::array<Place, N> places{};
    for (int i = 0; i < N; ++i) places[i].group = first + i;
    axes.for_each([&](const Axis& axis) {
      for (Place& place : places) {
        uint32_t index = axis.size.take_digit(place.group) + axis.first;
        place.to += static_cast<int>(index) * axis.destination_stride;
        place.from += static_cast<int>(axis.phases.take_digit(index)) * axis.phase_stride;
        place.from += static_cast<int>(index) * axis.cell_stride;
      }
    });
    return places;
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, blocks_that_fit(kThreads, 2))
    copy_gathered(const __grid_constant__ GatheredCopy copy, const char* source,
                  char* destination) {
  const uint32_t pair = blockIdx.x * blockDim.x + threadIdx.x;
  if (pair >= copy.pairs) return;
  const auto places = copy.locate<kPair>(pair * kPair);
  // The last planes overlap those before.
  const int64_t plane = lesser<int>(places[0].group * kPlanes, copy.planes - kPlanes);
  uint32_t held[kPlanes][kPair];
#pragma unroll
  for (int i = 0; i < kPair; ++i) {
    const char* from = settled_global(source + plane * copy.source_plane + places[i].from);
#pragma unroll
    for (int p = 0; p < kPlanes; ++p)
      held[p][i] = *reinterpret_cast<const T*>(from + int64_t{p} * copy.source_plane);
  }
  char* to = destination + plane * copy.destination_plane + places[0].to;
#pragma unroll
  for (int p = 0; p < kPlanes; ++p) {
    store_pack(to + int64_t{p} * copy.destination_plane,
               Pack<T, kPair>{static_cast<T>(held[p][0]), static_cast<T>(held[p][1])});
  }
}

// The longest that is unbounded, other than the destination's fastest; or 0.
int plane_axis(const CopyProblem& problem) {
  int longest = 0;
  for (int a = 1; a < problem.rank; ++a) {
    const CopyAxis& axis = problem.axes[a];
    if (axis.bound == kUnbounded &&
        axis.size >= (longest > 0 ? problem.axes[longest].size : kPlanes))
      longest = a;
  }
  return longest;
}

// Nothing if offsets don't fit an int, or a cropped axis isn't a phase and then a cell.
std::optional<GatheredCopy> describe(const CopyProblem& problem) {
  const int planes = plane_axis(problem);
  if (planes == 0 || (problem.pads && problem.has_bounds())) return std::nullopt;
  const auto narrow = [](int64_t number) { return static_cast<int>(number); };
  GatheredCopy copy{};
  int64_t reach = 0;
  int64_t count = ceil_div<int64_t>(problem.axes[planes].size, kPlanes);
  for (int a = 0; a < problem.rank; ++a) {
    const CopyAxis& axis = problem.axes[a];
    reach +=
        (std::abs(axis.source_stride) + axis.destination_stride) * (a == planes ? 1 : axis.size);
  }
  if (reach > INT32_MAX || problem.count() > INT32_MAX) return std::nullopt;
  for (int a = 0; a < problem.rank; ++a) {
    if (a == planes) continue;
    const CopyAxis& axis = problem.axes[a];
    GatheredCopy::Axis entry{FastDivisor(axis.size),     {}, 0,
                             narrow(axis.source_stride), 0,  narrow(axis.destination_stride)};
    if (axis.bound != kUnbounded) {
      if (++a == problem.rank) return std::nullopt;
      const CopyAxis& cells = problem.axes[a];
      if (axis.weight != 1 || cells.bound != axis.bound || cells.weight != axis.size ||
          cells.destination_stride != axis.size * axis.destination_stride)
        return std::nullopt;
      const Range<int64_t> kept = problem.bounds[axis.bound];
      entry = {FastDivisor(kept.end - kept.begin),
               FastDivisor(axis.size),
               narrow(kept.begin),
               narrow(cells.source_stride),
               narrow(axis.source_stride),
               narrow(axis.destination_stride)};
    }
    count *= entry.size.divisor();
    copy.axes.add(entry);
  }
  copy.pairs = static_cast<uint32_t>(count / kPair);
  copy.planes = narrow(problem.axes[planes].size);
  copy.source_plane = narrow(problem.axes[planes].source_stride);
  copy.destination_plane = narrow(problem.axes[planes].destination_stride);
  return copy;
}

// Whether every pair is adjacent in the destination, and as aligned as the first.
bool has_pairs(const GatheredCopy& copy, int bytes) {
  const GatheredCopy::Axis& fastest = copy.axes.entries[0];
  int strides = copy.destination_plane;
  for (int a = 1; a < copy.axes.size; ++a) strides |= copy.axes.entries[a].destination_stride;
  return fastest.destination_stride == bytes && fastest.size.divisor() % kPair == 0 &&
         strides % (kPair * bytes) == 0;
}

// Whether the first warp writes one run and reads few, and the first block reads long runs.
bool streams(const GatheredCopy& copy, int bytes) {
  const GatheredCopy::Place first = copy.locate<1>(0)[0];
  std::vector<int> lines;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const GatheredCopy::Place place = copy.locate<1>(lane * kPair)[0];
    if (place.to != first.to + lane * kPair * bytes) return false;
    const auto is_near = [&](int from) { return std::abs(from - place.from) < kLineBytes; };
    if (std::ranges::none_of(lines, is_near)) lines.push_back(place.from);
  }
  // The source's axes that a block covers, as strides and sizes.
  std::vector<std::pair<int, int>> covered;
  int left = kThreads * kPair;
  for (const GatheredCopy::Axis& axis : std::span(copy.axes.entries, copy.axes.size)) {
    const int size = lesser<int>(axis.size.divisor(), left);
    const auto phases = static_cast<int>(axis.phases.divisor());
    covered.emplace_back(std::abs(axis.cell_stride), ceil_div(size, phases));
    covered.emplace_back(std::abs(axis.phase_stride), lesser(size, phases));
    left /= size;
  }
  std::ranges::sort(covered);
  int run = bytes;
  for (const auto& [stride, size] : covered) run += stride <= run ? stride * (size - 1) : 0;
  return std::ssize(lines) <= kMostLines && run >= kLineBytes;
}

}  // namespace

Launch gathered_if_faster(const CopyProblem& problem, Launch otherwise) {
  const int bytes = problem.element_bytes;
  if (bytes != 2 && bytes != 4) return otherwise;
  const std::optional<GatheredCopy> copy = describe(problem);
  if (!copy || !has_pairs(*copy, bytes) || !streams(*copy, bytes)) return otherwise;
  const auto kernel = bytes == 2 ? copy_gathered<uint16_t> : copy_gathered<uint32_t>;
  return {[=, copy = *copy, from = problem.source_offset, to = problem.destination_offset,
           first = copy->locate<1>(0)[0].to](const Call& call) {
    char* destination = static_cast<char*>(call.data[1]) + to;
    if ((reinterpret_cast<uintptr_t>(destination) + first) % (kPair * bytes) != 0)
      return otherwise.run(call);
    const int threads = copy.pairs < kLeastPairsForFullBlocks ? kFewThreads : kThreads;
    launch(kernel, {ceil_div<int64_t>(copy.pairs, threads), threads}, call.stream, copy,
           static_cast<const char*>(call.data[0]) + from, destination);
  }};
}

}  // namespace pyops::cuda
