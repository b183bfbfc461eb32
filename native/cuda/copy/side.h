// How one side of a copy's tile falls into runs, and where they lie in shared memory.
#pragma once

#include <array>
#include <vector>

#include "cuda/copy/tiling.h"

namespace pyops::cuda {

using Extents = std::array<int, CopyProblem::kMaxRank>;

struct SideLayout {
  TileSide side;
  Extents shared_strides;
  std::array<bool, CopyProblem::kBounds> folds;
  // What a step along each axis adds to the word of folded coordinates.
  std::array<uint32_t, CopyProblem::kMaxRank> folded_weights;
};

// The source or the destination of a copy.
class Side {
 public:
  Side(const CopyProblem& problem, bool is_source);

  // Fastest first.
  [[nodiscard]] const std::vector<int>& order() const { return order_; }

  [[nodiscard]] int64_t stride(int a) const {
    return is_source_ ? problem_.axes[a].source_stride : problem_.axes[a].destination_stride;
  }

  struct Frontier {
    int axis;       // the fastest that the tile doesn't cover, or -1
    int64_t reach;  // the elements up to there
  };

  [[nodiscard]] Frontier frontier(const Extents& extents) const;

  // Takes its room at the end of the `shared_bytes` that are in use.
  SideLayout lay_out(const Extents& extents, int64_t& shared_bytes) const;

 private:
  bool fold(SideLayout& layout, int a, const Extents& extents) const;
  bool extend_run(SideLayout& layout, int a, int extent, int bound) const;

  const CopyProblem& problem_;
  bool is_source_;
  std::vector<int> order_;
};

// The source's, then the destination's.
using Sides = std::array<Side, 2>;
using SideLayouts = std::array<SideLayout, 2>;

}  // namespace pyops::cuda
