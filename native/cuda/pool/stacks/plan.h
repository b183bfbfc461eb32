// What the blocks that take stacks are told.
#pragma once

#include "common/index_order.h"
#include "cuda/tiling.h"

namespace pyops::cuda::stacks {

// Bytes are widened to two.
constexpr int lanes_of_stack(int element_bytes) { return kChunkBytes / greater(element_bytes, 2); }
// A byte a lane names the tap that won.
constexpr int choice_bytes_of_stack(int lanes) { return greater(lanes, 4); }

struct StackPlan {
  // On a multiprocessor, as their registers allow.
  static constexpr int kTileThreads = 1024;
  static constexpr int kMarchThreads = 512;
  static constexpr int kLastCode = 127;  // which the first tap has; later ones count down

  // Cells that are a dilation apart form a class. A window stays within one, and is undilated
  // there, so a tile has cells of one class only. Sizes count those cells and their windows.
  struct Cut {
    int input = 1;  // of all classes
    int output = 1;
    int kernel = 1;
    int pad_before = 0;
    FastDivisor stride;
    FastDivisor cell_spacing;    // in the array
    FastDivisor window_spacing;  // likewise
    FastDivisor classes;
    FastDivisor common;  // the factor that the array's stride shares with the dilation
    int inverse = 0;     // of the stride, modulo the window spacing
    int own = 1;         // the cells that a tile writes
    int advance = 1;     // from one block's cells to the next one's
    FastDivisor places;  // classes times tiles
    FastDivisor blocks_per_place;
  };

  // Finding a vector costs as much as working on it. So threads sit in a box that is cut short
  // along one axis, and each then steps along that axis from its seat.

  // A box of one of the arrays, without the axes where it is one thick.
  struct Walk {
    struct Weights {
      int array = 0;
      int along_lanes = 0;  // the lanes' axis of the array
      int shared = 0;       // in vectors; for dx, to the first window of the first pass's line
      int along_pass = 0;   // the first pass's axis
    };

    struct Digit {
      FastDivisor seats;
      int axis = 0;
      Weights weights;
    };

    std::array<Digit, kBoxAxes> digits;  // fastest first
    int digit_count = 0;
    int seats = 1;
    int stepped_axis = 0;
    int stepped_digit = -1;  // none in a march
    int step = 1;
    Weights per_step;
    Strides stride{};
    int lane_size = 0;  // of the lanes' axis
    int lane_step = 0;  // along it
    int lane_bytes = 0;
  };

  // A pass sees its box as [lines][places along its axis][columns].
  struct Seating {
    FastDivisor columns;
    FastDivisor places;
    int seats = 1;
    bool steps_lines = false;  // or else columns
    int step = 1;
    int end = 1;
    // In vectors.
    int cell_step = 0;
    int window_step = 0;
  };

  // One axis is reduced, and later expanded.
  struct Pass {
    int axis = 0;
    int kernel = 1;
    FastDivisor stride;
    // In vectors.
    int pitch = 1;
    int cells_per_line = 1;
    int windows_per_line = 1;
    Seating windows;
    Seating own;
    // In bytes of shared memory.
    int keys = 0;
    int maxima = 0;
    int choices = 0;
    int shares = 0;  // of the windows
    int sums = 0;    // of the cells
    // From a vector of those to the one with its later lanes, where there is one.
    int later_shares = 0;
    int later_sums = 0;
    // Of a march. Along it, rings hold a power of two of slices, and of windows.
    int choices_per_slice = 0;
    int kept_cells = 0;
    int kept_windows = 0;
  };

  enum Box : uint8_t { kCells, kWindows, kOwn, kBoxes };  // in x, dy and dx

  std::array<Cut, kBoxAxes> cuts;
  int lane_axis = 0;
  std::array<Walk, kBoxes> walks;
  std::array<Pass, kSpatialAxes> passes;  // the axis that settles ties last comes first
  int pass_count = 0;
  Extent line_pitch{};  // among the first pass's windows; 0 along its axis
  bool marches = false;
  bool has_short_windows = false;  // of at most three taps along each axis
  bool is_signed = false;
  bool has_channel_vectors = false;  // as lanes
  int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
};

using Box = StackPlan::Box;
using Pass = StackPlan::Pass;
using Seating = StackPlan::Seating;
using Walk = StackPlan::Walk;

// Shared memory begins with where the block's tiles lie.
inline constexpr int kStackHeaderBytes = 384;

// Both add in the same order.
struct StackPlans {
  StackPlan aligned;
  StackPlan any;  // for any addresses
};

// See prepare_stacks.
std::optional<StackPlans> choose_plans(const PoolProblem& problem, IndexOrder order,
                                       double rival_microseconds, const DeviceLimits& limits);

using StackKernel = void (*)(StackPlan, const void* x, const void* dy, void* dx);

// Each is a file of its own, so that they compile side by side.
StackKernel tile_kernel(pyops_dtype dtype);
StackKernel march_kernel(const StackPlan& plan, pyops_dtype dtype);

}  // namespace pyops::cuda::stacks
