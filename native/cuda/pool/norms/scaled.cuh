// The Lp gradient tap by tap, with scaled powers that can't leave their range. It is slow, and
// replaces results of plain powers that aren't finite.
#pragma once

#include "cuda/pool/norm_reducers.cuh"
#include "cuda/tiling.h"

namespace pyops::cuda {

// Places are coordinates along all five axes.
template <class T>
class ScaledGradient {
 public:
  using Real = Sum<T>;

  __device__ ScaledGradient(const SmallProblem& problem, double p, const T* x, const T* dy)
      : problem_(problem), norm_{{{.order = {}, .p = p}}}, x_(x), dy_(dy) {}

  [[nodiscard]] __device__ Slope<Real> slope_of(const Extent& window) const {
    Ranges taps;
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) taps[a] = problem_.axis[a].taps(window[a + 1]);
    typename Powers<T>::State sum{};
    for_each_in(window, taps, [&](Extent cell) {
#pragma unroll
      for (int a = 0; a < kSpatialAxes; ++a) {
        const SmallAxis& axis = problem_.axis[a];
        cell[a + 1] = axis.start(window[a + 1]) + cell[a + 1] * axis.dilation;
      }
      sum = sum + norm_.lift(x_[position_in(&SmallAxis::input, cell)], 0);
    });
    return norm_.slope(sum, dy_[position_in(&SmallAxis::output, window)]);
  }

  // `slope_at(window)` gives a window's slope.
  template <class SlopeAt>
  __device__ void write(T* dx, const Extent& cell, const SlopeAt& slope_at) const {
    const int64_t position = position_in(&SmallAxis::input, cell);
    const Real value = x_[position];
    Ranges over;
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a)
      over[a] = problem_.axis[a].windows_over({cell[a + 1], cell[a + 1] + 1});
    double sum = 0;
    for_each_in(cell, over, [&](const Extent& window) {
#pragma unroll
      for (int a = 0; a < kSpatialAxes; ++a) {
        const SmallAxis& axis = problem_.axis[a];
        if (axis.dilation > 1 && (cell[a + 1] - axis.start(window[a + 1])) % axis.dilation != 0)
          return;
      }
      sum += norm_.gradient(slope_at(window), value);
    });
    dx[position] = static_cast<T>(static_cast<Real>(value == 0 ? 0 : sum));
  }

 private:
  using Ranges = std::array<Range<int>, kSpatialAxes>;

  // Calls `visit` with `place` moved to each point of the ranges.
  template <class Visit>
  static __device__ __forceinline__ void for_each_in(Extent place, const Ranges& ranges,
                                                     const Visit& visit) {
#pragma unroll 1
    for (place[1] = ranges[0].begin; place[1] < ranges[0].end; ++place[1]) {
#pragma unroll 1
      for (place[2] = ranges[1].begin; place[2] < ranges[1].end; ++place[2]) {
#pragma unroll 1
        for (place[3] = ranges[2].begin; place[3] < ranges[2].end; ++place[3]) visit(place);
      }
    }
  }

  [[nodiscard]] __device__ int64_t position_in(int SmallAxis::* size, const Extent& place) const {
    int64_t position = place[kOuterAxis];
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a)
      position = position * (problem_.axis[a].*size) + place[a + 1];
    return position * problem_.inner + place[kInnerAxis];
  }

  const SmallProblem& problem_;
  Powers<T> norm_;
  const T* x_;
  const T* dy_;
};

}  // namespace pyops::cuda
