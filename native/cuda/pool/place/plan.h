// What the kernels that place or take values know about their job.
#pragma once

#include <variant>

#include "cuda/pool/place/index_rule.h"
#include "cuda/pool/place/runs.h"
#include "cuda/pool/place/tiling.h"

namespace pyops::cuda {

// One axis of a window that is searched.
struct TapAxis {
  // In the table of taps on padding, where the windows from `low` to `high` share an entry.
  [[nodiscard]] PYOPS_HD int entry_of(int window) const {
    return first_entry + lesser(window, low) + greater(window - high, 0);
  }

  int pitch = 1;          // in the box
  int last = 0;           // the last tap's offset from the first
  uint32_t last_bit = 0;  // of a word that has a bit for each tap of each axis
  int first_entry = 0;
  int low = 0;
  int high = INT32_MAX;
};

// As for a window that reaches two others each way along three axes.
inline constexpr int kMostRivals = 62;

struct PlacePlan {
  Method method = Method::kBox;
  int bytes = 0;  // of an element
  pyops_dtype dtype{};
  bool adds = false;
  Clash clash = Clash::kImpossible;
  bool needs_repair = false;
  bool sees_planes = false;
  std::array<SpanAxis, kSpatialAxes> axis;
  TileGrid grid;  // over x or y
  Extent shift{};
  Extent whole_slices{};  // the tile, if only the outer axis is cut; else zeros
  int outer = 0;
  Strides x_stride{};
  Strides y_stride{};
  // Within a tile, in elements.
  Extent y_pitch{};
  Extent pitch{};  // of the box, or else of x
  // Of the windows that name a cell, the last has the highest rank. Where a box fetches the winner
  // from y, that is its offset there, or has these digits if the index is column-major.
  Extent rank_pitch{};
  std::array<FastDivisor, kBoxAxes> rank_digits;
  Extent window_pitch{};  // in the box, if x is searched
  bool prefetches_y = false;
  bool is_signed = false;

  Seating windows;
  // From one window of a batch to the next.
  int step_in_y = 0;
  int step_in_box = 0;  // leaves out the spatial axes, unless x is searched
  int step_in_rank = 0;

  IndexRule index;
  std::array<TapAxis, kBoxAxes> taps;
  std::array<uint32_t, 32> taps_on_padding{};
  std::array<FastDivisor, kBoxAxes> phases;  // of the floats that are added
  int phase_count = 1;
  // How much higher in rank the windows are that can name a window's cell, in ascending order.
  std::array<int, kMostRivals> rivals{};
  int rival_count = 0;
  int ranks = 0;        // of a tile
  Extent mark_pitch{};  // for ranks in all of y
  bool stages_values = false;
  int64_t x_elements = 0;
  Runs loaded;
  Runs stored;

  SharedParts parts;
  int shared_bytes = 0;
  int threads = 0;
};

std::variant<PlacePlan, Refusal> plan_place(const PoolProblem& whole, PlaceJob job,
                                            IndexOrder order, const DeviceLimits& limits);

}  // namespace pyops::cuda
