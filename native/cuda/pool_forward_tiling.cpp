#include "cuda/pool_forward_tiling.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "common/dtype.h"
#include "cuda/knob.h"

namespace pyops::cuda {
namespace {

// Six or seven such blocks share a multiprocessor, so some are always loading.
constexpr int kTileBytes = 32 << 10;
constexpr int kSmallestTileBytes = 2 << 10;
// A job with fewer blocks than this per multiprocessor gets smaller tiles.
constexpr int kLeastBlocksPerMultiprocessor = 4;
// What starting a run costs, as bytes moved.
constexpr double kRunBytes = 96;
// What starting a column costs, likewise.
constexpr double kColumnBytes = 8;
// Strips are cut no shorter than it takes to give this many threads a column.
constexpr int kLeastColumns = 96;
// Keeps the codes of a strip's taps within 16 bits.
constexpr int kLongestStrip = 64;
constexpr int kMostSlidingRows = 15;
// Shorter rows of results are staged, so that they leave as whole sectors.
constexpr int kShortestDirectRowBytes = 100;

bool is_trivial(const SmallAxis& axis) {
  return axis.input == 1 && axis.output == 1 && axis.kernel == 1;
}

bool fits(const WindowShape& shape, const SmallProblem& problem) {
  const auto& [march, rows, taps] = problem.axis;
  if (shape.row_taps != 0 && shape.row_taps != taps.kernel) return false;
  return !shape.slides() || (march.kernel == shape.march_kernel && march.dilation == 1 &&
                             march.stride == shape.march_stride && rows.kernel <= kMostSlidingRows);
}

// Whether a window's plane indices are within 2^32 of its first, if they are wanted.
bool set_index_steps(ForwardTiling& tiling) {
  if (tiling.index_bytes < 4) return true;
  int64_t span = 0;
  int64_t wrapped = 0;
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const SmallAxis& axis = tiling.axis[a];
    if (axis.kernel > 1 && tiling.plane_stride[a] > UINT32_MAX) return false;
    const int64_t step = axis.dilation * tiling.plane_stride[a];
    tiling.index_step[a] = static_cast<uint32_t>(step - wrapped);
    wrapped = step * axis.kernel;
    span += wrapped - step;
  }
  return span <= UINT32_MAX;
}

class Tiler {
 public:
  Tiler(const ForwardProblem& problem, int lanes)
      : problem_(problem),
        input_(problem.marched.input()),
        output_(problem.marched.output()),
        lanes_(lanes),
        bytes_(bytes_of(problem.original.dtype)),
        index_bytes_(problem.original.index_bytes),
        turn_(outputs_per_turn(problem.shape, lanes * bytes_)) {
    const int64_t row = int64_t{output_[2]} * output_[3] * output_[kInnerAxis];
    stages_value_ = lanes == 1 && knob("SY", row * bytes_ < kShortestDirectRowBytes);
    stages_index_ =
        lanes == 1 && index_bytes_ == 1 && knob("SI", row * index_bytes_ < kShortestDirectRowBytes);
  }

  [[nodiscard]] std::optional<ForwardTiling> tile(const DeviceLimits& limits) const {
    const Extent tile = lanes_ == 1 ? staged_tile(limits) : direct_tile(limits);
    if (lanes_ == 1 && shared_bytes(tile) > limits.shared_bytes_per_block) return std::nullopt;
    if (TileGrid(output_, tile).count() > INT32_MAX) return std::nullopt;
    return lay_out(tile);
  }

 private:
  // The most input that a tile of outputs reads.
  [[nodiscard]] Extent input_box(Extent tile) const {
    for (int a = 0; a < kSpatialAxes; ++a) {
      const SmallAxis& axis = problem_.marched.axis[a];
      const int64_t span = int64_t{tile[a + 1] - 1} * axis.stride + axis.extent();
      const bool whole = tile[a + 1] == axis.output || span > axis.input;
      tile[a + 1] = whole ? axis.input : static_cast<int>(span);
    }
    return tile;
  }

  [[nodiscard]] BoxShape input_shape(const Extent& tile) const {
    return {input_, input_box(tile), kChunkBytes / bytes_, /*spaced=*/true};
  }

  [[nodiscard]] int64_t staged_bytes(const Extent& tile, int bytes) const {
    return BoxShape(output_, tile, kChunkBytes / bytes, /*spaced=*/false).elements * bytes;
  }

  [[nodiscard]] int64_t shared_bytes(const Extent& tile) const {
    return input_shape(tile).elements * bytes_ + (stages_value_ ? staged_bytes(tile, bytes_) : 0) +
           (stages_index_ ? staged_bytes(tile, index_bytes_) : 0);
  }

  [[nodiscard]] double cost(const Extent& tile) const {
    const BoxShape written(output_, tile, 1, /*spaced=*/false);
    const auto runs = static_cast<double>(input_shape(tile).runs + written.runs);
    const double columns = static_cast<double>(volume(tile)) / tile[1] / lanes_;
    return static_cast<double>(volume(input_box(tile))) * bytes_ +
           static_cast<double>(volume(tile)) * (bytes_ + index_bytes_) + runs * kRunBytes +
           columns * kColumnBytes;
  }

  [[nodiscard]] Extent granule() const {
    const int sector = 32 / bytes_;
    return {1, turn_, 1, ceil_div(sector, input_[kInnerAxis]), lanes_ * ceil_div(sector, lanes_)};
  }

  [[nodiscard]] Extent staged_tile(const DeviceLimits& limits) const {
    const int64_t share =
        volume(input_) * bytes_ / (int64_t{limits.multiprocessors} * kLeastBlocksPerMultiprocessor);
    const auto budget = std::clamp<int64_t>(share, kSmallestTileBytes, knob("B", kTileBytes));
    return fit_tile(output_, granule(), static_cast<double>(budget), [&](const Extent& tile) {
      return TilePrice{static_cast<double>(shared_bytes(tile)), cost(tile)};
    });
  }

  // A column per thread.
  [[nodiscard]] Extent direct_tile(const DeviceLimits& /*limits*/) const {
    const int kept = problem_.shape.march_kernel - problem_.shape.march_stride;
    Extent array = output_;
    array[1] = lesser(output_[1], round_up(knob("STRIP", greater(4 * kept, 4)), turn_));
    Extent granule = this->granule();
    granule[1] = array[1];
    return fit_tile(array, granule, knob("MT", kForwardThreads), [&](const Extent& tile) {
      return TilePrice{static_cast<double>(volume(tile)) / tile[1] / lanes_, cost(tile)};
    });
  }

  [[nodiscard]] std::optional<ForwardTiling> lay_out(const Extent& tile) const {
    ForwardTiling tiling{};
    tiling.axis = problem_.marched.axis;
    tiling.grid = TileGrid(output_, tile);
    tiling.index_bytes = index_bytes_;
    tiling.taps = {FastDivisor(tiling.axis[1].kernel), FastDivisor(tiling.axis[2].kernel)};
    tiling.plane_stride = problem_.plane_stride;
    if (!set_index_steps(tiling)) return std::nullopt;
    tiling.count_include_pad = problem_.original.count_include_pad;

    Extent columns = tile;
    columns[1] = 1;
    columns[kInnerAxis] /= lanes_;
    const auto strips = ceil_div<int64_t>(knob("LC", kLeastColumns), volume(columns));
    tiling.strip =
        lesser(round_up(ceil_div(tile[1], static_cast<int>(strips)), turn_), kLongestStrip);
    columns[1] = ceil_div(tile[1], tiling.strip);
    for (int a = 0; a < kBoxAxes; ++a) tiling.columns[a] = FastDivisor(columns[a]);
    tiling.column_count = static_cast<int>(volume(columns));
    tiling.threads = threads_for(tiling.column_count, knob("MT", kForwardThreads));

    if (lanes_ == 1) {
      // Even a tile of few columns is loaded by a fair number of threads.
      tiling.threads = greater(tiling.threads, 64);
      tiling.input = BoxLayout(input_, input_box(tile), kChunkBytes / bytes_, true, tiling.threads);
      tiling.shared_bytes = tiling.input.elements * bytes_;
    } else {
      const std::optional<BoxLayout> in_place =
          BoxLayout::in_place(input_, input_box(tile), bytes_);
      if (!in_place) return std::nullopt;
      tiling.input = *in_place;
    }
    const auto add_outlet = [&](int bytes, bool staged) {
      Outlet outlet;
      outlet.layout.stride = dense_strides(output_);
      if (!staged) return outlet;
      outlet = {BoxLayout(output_, tile, kChunkBytes / bytes, false, tiling.threads),
                tiling.shared_bytes};
      tiling.shared_bytes += outlet.layout.elements * bytes;
      return outlet;
    };
    tiling.value = add_outlet(bytes_, stages_value_);
    tiling.index = add_outlet(index_bytes_, stages_index_);
    if (knob("V", 0))
      printf("fwd l%d tile %d,%d,%d,%d,%d strip %d cols %d thr %d smem %d blocks %ld\n", lanes_,
             tile[0], tile[1], tile[2], tile[3], tile[4], tiling.strip, tiling.column_count,
             tiling.threads, tiling.shared_bytes, tiling.grid.count()),
          fflush(stdout);
    return tiling;
  }

  const ForwardProblem& problem_;
  Extent input_;
  Extent output_;
  int lanes_;
  int bytes_;
  int index_bytes_;
  int turn_;
  bool stages_value_;
  bool stages_index_;
};

}  // namespace

ForwardProblem::ForwardProblem(const PoolProblem& problem, const SmallProblem& small)
    : original(problem), marched(small) {
  auto& [march, rows, taps] = marched.axis;
  plane_stride = {int64_t{rows.input} * taps.input, taps.input, 1};
  if (is_trivial(march)) {
    std::swap(march, rows);
    plane_stride[0] = plane_stride[1];
  }
  if (is_trivial(march)) {
    march.input = march.output = std::exchange(marched.outer, 1);
    plane_stride[0] = 0;
  }
  shape = *std::ranges::find_if(kWindowShapes,
                                [&](const WindowShape& known) { return fits(known, marched); });
}

std::optional<ForwardTiling> tile_forward(const ForwardProblem& problem, int lanes,
                                          const DeviceLimits& limits) {
  return Tiler(problem, lanes).tile(limits);
}

}  // namespace pyops::cuda
