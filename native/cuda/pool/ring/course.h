// The problem with one choice of the axis to march along, and the sections that blocks could take.
#pragma once

#include <functional>

#include "cuda/pool/ring/plan.h"

namespace pyops::cuda {

// The rows of a class from one of its windows to the next.
int rows_per_step(const SpanAxis& axis);
// From one window over a cell to the next, since a dilation leaves some out.
int window_step(const SpanAxis& axis);
int most_windows_on_a_cell(const SpanAxis& axis);
// The elements of a box that follow one another in its array.
int run_of(const Extent& box, const Extent& array);

struct RingCourse {
  // `along` is one of the five axes. Along the outer one, a march is as many slices as a stage has
  // steps. Nothing if the windows don't suit.
  static std::optional<RingCourse> of(const SpanProblem& problem, int along, int element_bytes);

  // The most that a section needs if it has `count` cells along axis `a`.
  [[nodiscard]] int windows_over(int a, int count) const;

  // Calls `visit` with sections of at most so many columns of cells and of windows.
  void for_each_section(int cell_columns, int window_columns,
                        const std::function<void(const Extent&)>& visit) const;

  int along;
  RingMarch march;  // without its pitches
  std::array<SpanAxis, kSpatialAxes> across;
  int bytes;  // of an element
  int stage;  // its steps
  Extent cell_array;
  Extent window_array;
  Strides cell_stride;
  Strides window_stride;
  Extent cells;  // these two without the march
  Extent windows;
  int taps;
};

}  // namespace pyops::cuda
