// Lp norms and their gradient tap by tap, with scaled powers that can't leave their range. They are
// slow, and replace the results of plain powers that have left theirs.
#pragma once

#include "cuda/pool/norm_reducers.cuh"
#include "cuda/tiling.h"

namespace pyops::cuda {

// Places are coordinates along all five axes.
template <class T>
class ScaledNorms {
 public:
  __device__ ScaledNorms(const SmallProblem& problem, double p, const T* x)
      : problem_(problem), norm_{{{.order = {}, .p = p}}}, x_(x) {}

  [[nodiscard]] __device__ T norm_at(int64_t position) const {
    Extent window;
#pragma unroll
    for (int b = kInnerAxis; b > kOuterAxis; --b) {
      const int size = b == kInnerAxis ? problem_.inner : problem_.axis[b - 1].output;
      window[b] = static_cast<int>(position % size);
      position /= size;
    }
    window[kOuterAxis] = static_cast<int>(position);
    return norm_.value(sum_of(window, window));
  }

 protected:
  // Over the taps from this axis on. Each axis has a sum of its own, so that none drifts.
  template <int kAxis = 0>
  [[nodiscard]] __device__ auto sum_of(const Extent& window, Extent cell) const {
    if constexpr (kAxis == kSpatialAxes) {
      return norm_.lift(x_[position_in(&SmallAxis::input, cell)], 0);
    } else {
      const SmallAxis& axis = problem_.axis[kAxis];
      const Range<int> taps = axis.taps(window[kAxis + 1]);
      typename Powers<T>::State sum{};
#pragma unroll 1
      for (int tap = taps.begin; tap < taps.end; ++tap) {
        cell[kAxis + 1] = axis.start(window[kAxis + 1]) + tap * axis.dilation;
        sum = sum + sum_of<kAxis + 1>(window, cell);
      }
      return sum;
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
};

template <class T>
class ScaledGradient : ScaledNorms<T> {
 public:
  using Real = Sum<T>;

  __device__ ScaledGradient(const SmallProblem& problem, double p, const T* x, const T* dy)
      : ScaledNorms<T>(problem, p, x), dy_(dy) {}

  [[nodiscard]] __device__ Slope<Real> slope_of(const Extent& window) const {
    return norm_.slope(this->sum_of(window, window), dy_[position_in(&SmallAxis::output, window)]);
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
  using ScaledNorms<T>::norm_, ScaledNorms<T>::position_in, ScaledNorms<T>::problem_,
      ScaledNorms<T>::x_;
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

  const T* dy_;
};

}  // namespace pyops::cuda
