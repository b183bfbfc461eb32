// One way to form stacks, and what a tile of any size then reads and keeps.
#pragma once

#include "cuda/pool/stacks/plan.h"

namespace pyops::cuda::stacks {

inline constexpr int kReservedBytes = 1024;  // of shared memory, for each block

// An axis as one class of its cells sees it.
struct Line {
  Line() = default;
  explicit Line(SmallAxis given);

  [[nodiscard]] bool needs_pass() const { return axis.kernel > 1 || axis.input != axis.output; }

  SmallAxis axis;
  int common = 1;  // the factor that the array's stride shares with the dilation
  int stride = 1;
  int window_spacing = 1;
  int classes = 1;
  int cells = 1;
  int windows = 1;
};

// The most cells that a tile reads, and the most windows over its own.
struct Boxes {
  Extent cells;
  Extent windows;
};

// In bytes of shared memory. Keys and shares are those before each pass, and after the last.
struct Layout {
  std::array<double, kSpatialAxes + 1> keys;
  std::array<double, kSpatialAxes + 1> shares;
  std::array<double, kSpatialAxes> choices;
  double end;
};

struct Form {
  int lane_axis;
  bool has_channel_vectors;
  bool marches;
};

// Sizes are doubles, since a box that is yet to be cut may have any volume.
inline double count(const Extent& box) {
  double product = 1;
  for (const int size : box) product *= size;
  return product;
}

struct Stacking {
  Stacking(const SmallProblem& problem, pyops_dtype dtype, IndexOrder order, Form form);

  [[nodiscard]] bool is_possible() const;
  [[nodiscard]] Boxes boxes_of(const Extent& tile) const;
  // The vectors that are held before each pass, and after the last.
  [[nodiscard]] std::array<double, kSpatialAxes + 1> vectors_of(const Boxes& boxes) const;
  [[nodiscard]] Layout lay_out(const Boxes& boxes) const;
  [[nodiscard]] double blocks(const Extent& tile) const;
  // On a multiprocessor.
  [[nodiscard]] int resident_blocks(const Boxes& boxes, int threads,
                                    const DeviceLimits& limits) const;

  [[nodiscard]] int most_threads() const {
    return marches ? StackPlan::kMarchThreads : StackPlan::kTileThreads;
  }

  // What a march keeps.
  [[nodiscard]] int kept_cells() const;
  [[nodiscard]] int kept_windows() const;

  [[nodiscard]] int choice_bytes() const {
    return marches && has_short_windows && widens_sums ? 4 : choice_bytes_of_stack(lanes);
  }

  // What shared memory holds of a box at one time.
  [[nodiscard]] Extent held(Extent box) const {
    if (marches) box[march_axis] = 1;
    return box;
  }

  [[nodiscard]] int places(int a, int own) const {
    return lines[a].classes * ceil_div(whole[a], own);
  }

  // In the array, from one cell or window of a tile to the next.
  [[nodiscard]] int spacing(int a, bool of_windows) const {
    if (a == kInnerAxis && has_channel_vectors) return lanes;
    return of_windows ? lines[a].window_spacing : lines[a].axis.dilation;
  }

  Extent input;
  Extent output;
  Strides input_stride;
  Strides output_stride;
  int bytes;
  bool is_signed;
  bool widens_sums;
  int lanes;
  int lane_axis;
  bool has_channel_vectors;
  bool marches;
  bool has_short_windows = true;
  int march_axis = -1;
  std::array<Line, kBoxAxes> lines;
  Extent whole{};  // of one class and lane
  Extent granule{};
  std::array<int, kSpatialAxes> pass_axes{};
  int pass_count = 0;
};

// Nothing if offsets within a stack need more than 32 bits.
std::optional<StackPlan> make_plan(const Stacking& stacking, const Extent& tile, int threads);

}  // namespace pyops::cuda::stacks
