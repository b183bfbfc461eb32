#include "cuda/pool/fortran/scan_plan.h"

#include <bit>

#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

constexpr int kCodeBits = 16;
constexpr int kWarp = 32;
// With fewer threads on a pixel's channels, batches go along the slowest axis.
constexpr int kLeastLanes = 16;
constexpr int kSlabLanes = 64;
constexpr double kSomeOverlap = 1.2;

bool is_trivial(const Axis& axis) {
  return axis.input == 1 && axis.output == 1 && axis.kernel == 1;
}

// Shares out the windows, in batches of this many.
void seat(Scan& scan, const PoolProblem& problem, const Axis& first, int batch) {
  const int windows = scan.axis[0].span.output;
  const bool along_channels =
      scan.channels >= kLeastLanes * batch || (2 * windows <= batch && scan.channels > windows);
  int lanes = scan.channels;
  if (along_channels) {
    lanes = ceil_div(scan.channels, batch);
    if (lanes > 4 * kWarp) lanes = round_up(lanes, kWarp);
    if (overlap_of(problem) > kSomeOverlap && lanes > 4 * kSlabLanes) lanes = kSlabLanes;
    scan.x_step = scan.channel_step = lanes;
  } else {
    scan.axis[0].seats = FastDivisor(ceil_div(windows, batch));
    const int64_t whole =
        (first.input + first.pad_before - first.extent() + first.stride) / first.stride;
    if (!first.adaptive) {
      scan.even_batches = {static_cast<int>(ceil_div(first.pad_before, first.stride * batch)),
                           static_cast<int>(whole / batch)};
    }
    scan.x_step = static_cast<uint32_t>(first.stride * scan.axis[0].x_stride);
    scan.index_step = static_cast<uint32_t>(first.stride * scan.axis[0].cell_weight);
  }
  scan.lanes = FastDivisor(lanes);
  scan.slab_channels = along_channels ? lanes * batch : lanes;
  scan.slabs = FastDivisor(ceil_div(scan.channels, scan.slab_channels));
}

}  // namespace

std::optional<Scan> plan_scan(const PoolProblem& problem, const IndexWeights& weights, int per_word,
                              int batch) {
  Scan scan{};
  scan.channels = static_cast<int>(problem.inner / per_word);
  scan.x_slice = static_cast<int>(problem.input_plane()) * scan.channels;
  scan.y_slice = static_cast<int>(problem.output_plane()) * scan.channels;
  scan.index_bytes = problem.index_bytes;
  int first = 0;
  while (first < kSpatialAxes - 1 && is_trivial(problem.axis[first])) ++first;
  int x_stride = scan.x_slice;
  int y_stride = scan.y_slice;
  int shift = 0;
  uint32_t carried = 0;
  for (int turn = 0; turn < kSpatialAxes; ++turn) {
    const int a = (first + turn) % kSpatialAxes;
    const SpanAxis span(problem.axis[a], /*count_include_pad=*/false, 1);
    const uint32_t dilation = span.dilation.divisor();
    const int taps = lesser<int>(span.kernel, ceil_div<int>(span.input, dilation));
    const int bits = std::bit_width(taps - 1U);
    const uint32_t weight = weights[a] * (problem.compact() ? 1 : dilation);
    x_stride /= span.input;
    y_stride /= span.output;
    scan.axis[turn] = {span,
                       FastDivisor(span.output),
                       x_stride,
                       dilation * x_stride,
                       y_stride,
                       shift,
                       weight - carried,
                       problem.compact() ? 0 : weights[a],
                       problem.compact() ? weights[a] : 0};
    shift += bits;
    if (shift > kCodeBits) return std::nullopt;
    carried = weight << bits;
  }
  seat(scan, problem, problem.axis[first], batch);
  scan.is_flat = first > 0;
  int64_t threads = problem.outer * scan.lanes.divisor() * scan.slabs.divisor();
  for (const Scan::Axis& axis : scan.axis) threads *= axis.seats.divisor();
  if (threads > INT32_MAX) return std::nullopt;
  scan.threads = static_cast<uint32_t>(threads);
  return scan;
}

}  // namespace pyops::cuda
