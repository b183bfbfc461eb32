// What the kernels that place or take values know about their job.
#pragma once

#include <variant>

#include "cuda/pool/place/runs.h"
#include "cuda/pool/place/tiling.h"

namespace pyops::cuda {

inline constexpr int kMostPlaceThreads = 512;

// A warp clears this much shared memory at a time.
inline constexpr int kClearedTogether = 1024;

// From the fastest to the slowest.
inline constexpr Extent kColumnMajorAxes{kInnerAxis, 1, 2, 3, kOuterAxis};

// One axis of an index. It names a cell of the window if its mark, which is digit * scale +
// window * slope + bias, is in [0, limit). For a compact index the mark is that cell.
struct IndexAxis {
  FastDivisor digits;
  uint32_t scale = 0;
  int slope = 0;
  int bias = 0;
  uint32_t limit = 1;
  int64_t step = 0;  // of the mark, from one window of a batch to the next
};

struct IndexRule {
  std::array<IndexAxis, kSpatialAxes> axis;
  int bytes = 0;
  uint32_t limit = 1;
  int first_axis = kSpatialAxes - 1;  // those before it are trivial
  Renumbering renumbering;
  bool compact = false;
  bool has_wide_marks = false;
  // Whether a window may name any cell of its plane, which then counts as one row.
  bool roams = false;
};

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

// What the first pass over a batch leaves for the second, in the unpool gradient.
inline constexpr int kNoteBytes = kPlaceBatch * sizeof(uint16_t) + 2 * sizeof(uint32_t);

struct PlacePlan {
  Clash clash = Clash::kImpossible;
  // Whether strays are left to a second launch. Otherwise a block that meets one has its plane.
  bool needs_repair = false;
  std::array<SpanAxis, kSpatialAxes> axis;
  TileGrid grid;  // over x, or over y if nothing is held
  Extent shift{};
  Extent whole_slices{};  // the tile, if only the outer axis is cut; else zeros
  int outer = 0;
  Strides x_stride{};
  Strides y_stride{};
  // Within a tile, in elements.
  Extent y_pitch{};
  Extent pitch{};  // of the box, or of x if nothing is held
  // Of the windows that name a cell, the last has the highest rank. Unless a rank shares its word
  // with the value, it is the offset in y, or has these digits if the index is column-major.
  Extent rank_pitch{};
  std::array<FastDivisor, kBoxAxes> rank_digits;
  Extent window_pitch{};  // in the box, if x is searched
  bool prefetches = false;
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
  Runs loaded;
  Runs stored;

  // Shared memory holds the box, which starts as zeros, and then x, the notes, and a spare cell for
  // each thread.
  int x_offset = 0;
  int notes_offset = 0;
  int spares_offset = 0;
  int shared_bytes = 0;
  int threads = 0;
};

std::variant<PlacePlan, Refusal> plan_place(const PoolProblem& whole, PlaceJob job,
                                            IndexOrder order, const DeviceLimits& limits);

}  // namespace pyops::cuda
