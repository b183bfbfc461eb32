// How the threads of a gathered copy find their elements.
#pragma once

#include <array>
#include <optional>

#include "cuda/copy/tiling.h"

namespace pyops::cuda {

inline constexpr int kGatheringThreads = 256;
inline constexpr int kMostPlanes = 8;

// One axis is cut into planes. A thread finds a place in the first, and moves it in all of them.
struct GatheredCopy {
  // The bounded coordinates, and then that along the axis of the planes.
  static constexpr int kCoordinates = CopyProblem::kBounds + 1;

  // One of the destination. If it is cropped, it joins cells with the phases within them.
  struct Axis {
    FastDivisor size;
    FastDivisor phases;
    int first;
    int cell_stride;
    int phase_stride;
    int destination_stride;
    int weights[kCoordinates];
  };

  struct Place {
    int from;
    int to;
    int coordinates[kCoordinates];
  };

  uint32_t places;  // of a plane
  int together;     // the neighbouring elements of the destination that a thread moves
  int planes;
  // From this coordinate along their axis on, a place is in fewer planes.
  int first_short;
  int fewer_planes;
  int source_plane;
  int destination_plane;
  Range<int> bounds[CopyProblem::kBounds];  // of a padded source
  AxisList<Axis> axes;                      // within a plane, in the order of the threads

  template <int N>
  [[nodiscard]] PYOPS_HD std::array<Place, N> locate(uint32_t thread) const {
    std::array<Place, N> places{};
    std::array<uint32_t, N> digits{};
    for (int i = 0; i < N; ++i) digits[i] = thread * N + i;
    axes.for_each([&](const Axis& axis) {
      for (int i = 0; i < N; ++i) {
        Place& place = places[i];
        uint32_t index = axis.size.take_digit(digits[i]) + axis.first;
        for (int c = 0; c < kCoordinates; ++c)
          place.coordinates[c] += static_cast<int>(index) * axis.weights[c];
        place.to += static_cast<int>(index) * axis.destination_stride;
        place.from += static_cast<int>(axis.phases.take_digit(index)) * axis.phase_stride;
        place.from += static_cast<int>(index) * axis.cell_stride;
      }
    });
    return places;
  }
};

// Nothing if tiles would be faster.
std::optional<GatheredCopy> plan_gathered(const CopyProblem& problem);

Launch prepare_gathered_copy(const CopyProblem& problem, const GatheredCopy& copy);

}  // namespace pyops::cuda
