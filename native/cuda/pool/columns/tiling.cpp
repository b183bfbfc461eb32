#include "cuda/pool/columns/tiling.h"

#include <algorithm>
#include <utility>

#include "common/dtype.h"

namespace pyops::cuda {
namespace {

// Many such blocks share a multiprocessor, so some are always loading.
constexpr int kStagedTileBytes = 13 << 10;
// Staged strips are cut no shorter than it takes to give this many threads a column.
constexpr int kLeastStagedColumns = 96;
// Small blocks leave fewer threads idle at the edges of an array and at the end of a launch.
constexpr int kDirectThreads = 128;
// Keeps the codes of a strip's taps within 16 bits.
constexpr int kLongestStrip = 64;
constexpr int kMostPlanesBytes = 44 << 10;
// Further ahead, lines leave the cache before they are read.
constexpr int kGatherLookaheadBytes = 512 << 10;
constexpr int kForwardLookaheadBytes = 2 << 20;
constexpr int kMostSlidingRows = 15;
// What starting a run and a column cost, as bytes moved.
constexpr double kStagedRunBytes = 512;
constexpr double kDirectRunBytes = 256;
constexpr double kColumnBytes = 24;

bool is_trivial(const SmallAxis& axis) {
  return axis.input == 1 && axis.output == 1 && axis.kernel == 1;
}

bool fits(const WindowShape& shape, const SmallProblem& problem) {
  const auto& [march, rows, taps] = problem.axis;
  const bool dilated = march.dilation > 1 || rows.dilation > 1 || taps.dilation > 1;
  return !shape.slides() ||
         (march.kernel == shape.kernel && march.stride == shape.stride && !dilated &&
          taps.kernel == shape.kernel && rows.kernel <= kMostSlidingRows);
}

bool is_regular(const SmallAxis& axis, const WindowShape& shape) {
  return axis.kernel == shape.kernel && axis.stride == shape.stride &&
         axis.pad_before == shape.usual_padding() &&
         axis.input == int64_t{axis.output} * axis.stride;
}

// Whether a window's plane indices are within 2^32 of its first, if they are wanted.
bool set_index_steps(ColumnTiling& tiling) {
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
  Tiler(const MarchedProblem& problem, const ColumnForm& form, const DeviceLimits& limits)
      : problem_(problem),
        limits_(limits),
        input_(problem.marched.input()),
        output_(problem.marched.output()),
        bytes_(bytes_of(problem.original.dtype)),
        turn_(form.turn),
        staged_(form.lane_axis == LaneAxis::kNone),
        stages_planes_(form.stages_planes) {
    lanes_[box_axis_of(form.lane_axis)] = form.lanes;
  }

  [[nodiscard]] std::optional<ColumnTiling> tile() const {
    const Extent tile = staged_ ? staged_tile() : direct_tile();
    if (staged_ && staged_bytes(tile) > limits_.shared_bytes_per_block) return std::nullopt;
    ColumnTiling tiling{};
    tiling.axis = problem_.marched.axis;
    tiling.inner = problem_.marched.inner;
    tiling.grid = TileGrid(output_, tile);
    tiling.output_slice = dense_strides(output_)[1];
    tiling.index_bytes = problem_.original.index_bytes;
    tiling.taps = {FastDivisor(tiling.axis[1].kernel), FastDivisor(tiling.axis[2].kernel)};
    tiling.input_sizes = {FastDivisor(input_[2]), FastDivisor(input_[3])};
    tiling.plane_stride = problem_.plane_stride;
    tiling.count_include_pad = problem_.original.count_include_pad;
    // Where a warp's loads are scattered, prefetches only add to the cache's work.
    const bool scattered = dense_strides(input_)[1] * bytes_ < kLineBytes;
    tiling.prefetches = !scattered && (problem_.gathers || tiling.axis[1].stride == 1);
    const bool takes_planes = std::equal(tile.begin() + 1, tile.end(), output_.begin() + 1);
    if (scattered && takes_planes && problem_.gathers) {
      tiling.prefetched_plane = static_cast<int>(dense_strides(output_)[0]);
    }
    if (tiling.grid.count() > INT32_MAX || !set_index_steps(tiling)) return std::nullopt;
    share_out(tile, tiling);
    tiling.lookahead = lookahead(tile, tiling.grid.count());
    // Rows this narrow would leave in partial sectors, so whole planes leave together.
    if (stages_planes_) {
      if (tiling.prefetched_plane == 0 || staged_bytes(tile) > kMostPlanesBytes)
        return std::nullopt;
      tiling.shared_bytes = static_cast<int>(staged_bytes(tile));
    }
    if (staged_) {
      tiling.input = BoxLayout(input_, input_box(tile), kChunkBytes / bytes_, true, tiling.threads);
      tiling.shared_bytes = tiling.input.elements * bytes_;
      return tiling;
    }
    const std::optional<BoxLayout> in_place = BoxLayout::in_place(input_, input_box(tile), bytes_);
    if (!in_place) return std::nullopt;
    tiling.input = *in_place;
    return tiling;
  }

 private:
  // It pays where a thread's few loads come before a long stretch of arithmetic or stores.
  [[nodiscard]] Lookahead lookahead(const Extent& tile, int64_t blocks) const {
    if (problem_.original.reduction != Reduction::kAverage || problem_.marched.axis[0].stride == 1)
      return {};
    if (!problem_.gathers && (bytes_ != 2 || lanes_[kInnerAxis] == 1 || problem_.has_rows()))
      return {};
    const int distance = problem_.gathers ? kGatherLookaheadBytes : kForwardLookaheadBytes;
    const Extent& read = problem_.gathers ? output_ : input_;
    const int64_t strip_bytes = dense_strides(read)[0] / ceil_div(output_[1], tile[1]) * bytes_;
    if (strip_bytes > distance) return {};
    const int64_t bytes = volume(read) * bytes_;
    return {bytes, distance,
            static_cast<int>(round_up<int64_t>(ceil_div(bytes, blocks), kChunkBytes))};
  }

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

  [[nodiscard]] int64_t staged_bytes(const Extent& tile) const {
    return input_shape(tile).elements * bytes_;
  }

  // Across the march.
  [[nodiscard]] Extent columns_of(Extent tile) const {
    for (int a = 0; a < kBoxAxes; ++a) tile[a] /= lanes_[a];
    tile[1] = 1;
    return tile;
  }

  [[nodiscard]] double cost(const Extent& tile) const {
    const int output_bytes = bytes_ + problem_.original.index_bytes;
    return static_cast<double>(volume(input_box(tile))) * bytes_ +
           static_cast<double>(volume(tile)) * output_bytes +
           static_cast<double>(input_shape(tile).runs) *
               (staged_ ? kStagedRunBytes : kDirectRunBytes) +
           static_cast<double>(volume(columns_of(tile))) * kColumnBytes;
  }

  // Cuts fall between whole turns and whole sectors.
  [[nodiscard]] Extent granule() const {
    const int sector = kSectorBytes / bytes_;
    return {1, turn_, 1, round_up(ceil_div(sector, input_[kInnerAxis]), lanes_[3]),
            round_up(sector, lanes_[kInnerAxis])};
  }

  [[nodiscard]] Extent staged_tile() const {
    const double budget = tile_budget(volume(input_) * bytes_, kStagedTileBytes, limits_);
    return fit_tile(output_, granule(), budget, [&](const Extent& tile) {
      return TilePrice{static_cast<double>(staged_bytes(tile)), cost(tile)};
    });
  }

  // Short strips keep the blocks in flight on neighbouring addresses, which memory serves fastest.
  // Long ones take fewer slices twice, which pays where arithmetic is the limit.
  [[nodiscard]] int usual_strip() const {
    const auto& [march, rows, taps] = problem_.marched.axis;
    const PoolProblem& original = problem_.original;
    const int shared_slices = march.extent() - march.stride;
    if (shared_slices <= 0) return problem_.gathers && original.index_bytes == 8 ? 2 : 1;
    const bool averages = original.reduction == Reduction::kAverage;
    if (averages && problem_.gathers) {
      if (stages_planes_ || (rows.kernel > 1 && march.stride == 1)) return 32;
      return greater(bytes_ < 4 || rows.kernel > 1 || march.stride == 1 ? 4 : 2, 2 * shared_slices);
    }
    const int length = lesser(4 * shared_slices, 32);
    const bool is_heavy =
        bytes_ <= 2 && (original.compact() || (averages && lanes_[kInnerAxis] == 1));
    if (rows.kernel > 1)
      return problem_.gathers || averages || original.compact() ? 2 * length : length;
    // The shorter the strip, the closer together the parts of a narrow row's sectors are written.
    if (march.stride == 1 && original.compact() && !problem_.gathers &&
        dense_strides(output_)[1] < kSectorBytes)
      return 4;
    if (march.stride > 1) return is_heavy ? 2 * length : length;
    return original.index_bytes == 8 ? length / 2 : length;
  }

  [[nodiscard]] int direct_strip() const {
    const int64_t to_fill =
        ceil_div(int64_t{limits_.multiprocessors} * 1024, volume(columns_of(output_)));
    const auto strips =
        greater<int64_t>(ceil_div(output_[1], round_up(usual_strip(), turn_)), to_fill);
    return round_up(static_cast<int>(ceil_div<int64_t>(output_[1], strips)), turn_);
  }

  // Neighbours that read the same rows should share a cache; otherwise small blocks are best.
  [[nodiscard]] int direct_threads() const {
    if (stages_planes_) return kDirectThreads;
    if (problem_.gathers && problem_.marched.axis[0].stride > 1)
      return bytes_ == 2 ? kDirectThreads / 2 : kDirectThreads;
    if (problem_.gathers && problem_.original.index_bytes == 0 && bytes_ == 2)
      return kColumnThreads;
    return problem_.has_rows() && input_[kInnerAxis] == 1 ? kColumnThreads : kDirectThreads;
  }

  [[nodiscard]] Extent direct_tile() const {
    // Strips count as columns, so that a block can take several from a narrow plane.
    const int strip = direct_strip();
    Extent granule = this->granule();
    granule[1] = strip;
    return fit_tile(output_, granule, direct_threads(), [&](const Extent& tile) {
      const int strips = ceil_div(tile[1], strip);
      Extent one_strip = tile;
      one_strip[1] = lesser(tile[1], strip);
      return TilePrice{static_cast<double>(volume(columns_of(tile))) * strips,
                       cost(one_strip) * tile[1] / one_strip[1]};
    });
  }

  void share_out(const Extent& tile, ColumnTiling& tiling) const {
    Extent columns = columns_of(tile);
    const auto strips = static_cast<int>(ceil_div<int64_t>(kLeastStagedColumns, volume(columns)));
    tiling.strip = staged_ ? lesser(round_up(ceil_div(tile[1], strips), turn_), kLongestStrip)
                           : direct_strip();
    columns[1] = ceil_div(tile[1], tiling.strip);
    for (int a = 0; a < kBoxAxes; ++a) tiling.columns[a] = FastDivisor(columns[a]);
    tiling.column_count = static_cast<int>(volume(columns));
    tiling.threads = threads_for(tiling.column_count, staged_ ? 256 : kColumnThreads);
    // Even a tile of few columns is loaded by a fair number of threads.
    if (staged_) tiling.threads = greater(tiling.threads, 64);
  }

  const MarchedProblem& problem_;
  const DeviceLimits& limits_;
  Extent input_;
  Extent output_;
  Extent lanes_{1, 1, 1, 1, 1};
  int bytes_;
  int turn_;
  bool staged_;
  bool stages_planes_;
};

}  // namespace

MarchedProblem::MarchedProblem(const PoolProblem& problem, const SmallProblem& small, bool gathers)
    : gathers(gathers), original(problem), marched(small) {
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
  while (!fits(kWindowShapes[shape], marched)) ++shape;
}

bool MarchedProblem::has_rows() const { return !is_trivial(marched.axis[1]); }

bool MarchedProblem::is_regular() const {
  const auto regular = [&](int a) {
    return cuda::is_regular(marched.axis[a], kWindowShapes[shape]);
  };
  return regular(0) && regular(2) && (!has_rows() || regular(1));
}

bool suits(const ColumnForm& form, const MarchedProblem& problem) {
  if (form.lane_axis != LaneAxis::kRow) return problem.marched.inner % form.lanes == 0;
  const WindowShape& shape = kWindowShapes[problem.shape];
  const SmallAxis& row = problem.marched.axis[2];
  // Several int64 indices a thread leave in half sectors, which only long runs of lanes make up
  // for.
  const bool writes_well = problem.gathers || problem.original.index_bytes < 8 ||
                           int64_t{problem.marched.axis[1].output} * row.output >= 32;
  return writes_well && problem.marched.inner == 1 && is_regular(row, shape) &&
         row.output % form.lanes == 0;
}

std::optional<ColumnTiling> tile_columns(const MarchedProblem& problem, const ColumnForm& form,
                                         const DeviceLimits& limits) {
  if (!suits(form, problem)) return std::nullopt;
  return Tiler(problem, form, limits).tile();
}

}  // namespace pyops::cuda
