// What one block of a slide takes: see slide.h.
#pragma once

#include "cuda/pool/lanes/shapes.h"

namespace pyops::cuda {

inline constexpr int kPlacesPerGap = kLineBytes / kChunkBytes;

inline bool has_no_windows(const SmallAxis& axis) {
  return axis.input == 1 && axis.output == 1 && axis.kernel == 1;
}

// A tile along one axis.
struct SlideSide {
  int result_step = 1;
  int item_step = 1;
  int results = 1;
  int items = 1;  // the most that they take

  [[nodiscard]] int reach() const { return results * result_step; }
};

// Byte offsets in shared memory: see SlidePlan.
struct SlideRoom {
  std::array<int, 2> buffers;
  int chunk_pitch;
  int rings;
  int64_t end;
};

struct SlideShape {
  // Rounds go where lanes lie, unless they are channels.
  [[nodiscard]] int slide_axis(const LaneShapes& shapes) const {
    return rounds == 0 ? 1 : shapes.lane_axis == kInnerAxis ? kOuterAxis : shapes.lane_axis;
  }

  // From one lane to the next, and from one group of tiles to the next.
  [[nodiscard]] int lane_span(const LaneShapes& shapes, int b) const;
  [[nodiscard]] int group_span(const LaneShapes& shapes, int b) const;
  [[nodiscard]] Range<int> grouped_along(const LaneShapes& shapes, int b) const;
  // The lone tiles before the groups, the groups, and the lone tiles after.
  [[nodiscard]] std::array<int, 3> tiles_along(const LaneShapes& shapes, int b) const;
  // The blocks for each of those along the slide.
  [[nodiscard]] double count_sections(const LaneShapes& shapes) const;

  // Of a cross-section: before the passes, between them and after.
  [[nodiscard]] std::array<int, 3> places() const;
  [[nodiscard]] int threads() const;
  [[nodiscard]] int slices() const { return rounds > 0 ? rounds : sides[1].items; }
  [[nodiscard]] int steps() const { return rounds > 0 ? rounds : sides[1].results; }
  [[nodiscard]] SlideRoom room(const LaneForm& form) const;
  // On a multiprocessor. 0 if it is too large.
  [[nodiscard]] int resident_blocks(const LaneForm& form, const DeviceLimits& limits) const;

  std::array<SlideSide, kBoxAxes> sides;
  int rounds = 0;            // see SlidePlan
  int ring_slots = 0;        // the slices before the latest that a result may take
  bool leaves_gaps = false;  // see SlidePlan
};

struct ChosenSlide {
  LaneShapes shapes;
  SlideShape shape;
  double cycles;
};

// Nothing if none fits in a block.
std::optional<ChosenSlide> choose_slide(const PoolProblem& problem, const SmallProblem& small,
                                        const LaneJob& job, const DeviceLimits& limits);

}  // namespace pyops::cuda
