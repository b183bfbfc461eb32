// The choice among kernels whose columns have different lanes.
#pragma once

#include <vector>

#include "common/dtype.h"
#include "cuda/pool/columns/tiling.h"

namespace pyops::cuda {

template <class Function>
struct ColumnKernel {
  Function function;
  ColumnForm form;
};

// The kernels that suit a problem, best first. They add in the same order, so which one runs may
// depend on the addresses.
template <class Function>
class ColumnChoice {
 public:
  struct Tiled {
    ColumnKernel<Function> kernel;
    ColumnTiling tiling;
  };

  ColumnChoice(const std::vector<ColumnKernel<Function>>& kernels, const MarchedProblem& problem,
               const DeviceLimits& limits)
      : bytes_(bytes_of(problem.original.dtype)) {
    for (const ColumnKernel<Function>& kernel : kernels) {
      const std::optional<ColumnTiling> tiling = tile_columns(problem, kernel.form, limits);
      if (tiling) choices_.push_back({kernel, *tiling});
    }
  }

  [[nodiscard]] bool takes_any_address() const {
    return !choices_.empty() && last().kernel.form.lanes == 1;
  }

  [[nodiscard]] bool has_lanes() const { return choices_.front().kernel.form.lanes > 1; }
  [[nodiscard]] const Tiled& last() const { return choices_.back(); }

  [[nodiscard]] int64_t most_blocks() const {
    int64_t most = 0;
    for (const Tiled& choice : choices_) most = greater(most, choice.tiling.grid.count());
    return most;
  }

  // The first whose vectors these are aligned for. `pooled` and `index` may be null.
  [[nodiscard]] const Tiled& for_addresses(const void* unpooled, const void* pooled,
                                           const void* index) const {
    for (const Tiled& choice : choices_) {
      const ColumnForm& form = choice.kernel.form;
      const auto is_aligned = [&](const void* address, int lane_bytes) {
        const auto vector = static_cast<uintptr_t>(lesser(form.lanes * lane_bytes, kChunkBytes));
        return (reinterpret_cast<uintptr_t>(address) & (vector - 1)) == 0;
      };
      const int step = form.lane_axis == LaneAxis::kRow ? choice.tiling.axis[2].stride : 1;
      if (is_aligned(unpooled, bytes_ * step) && is_aligned(pooled, bytes_) &&
          is_aligned(index, choice.tiling.index_bytes)) {
        return choice;
      }
    }
    return last();
  }

 private:
  std::vector<Tiled> choices_;
  int bytes_;
};

// Calls `visit` with the shape as a type. Only the types that networks and images are made of get
// kernels for particular shapes, which keeps the build short.
template <bool kSpecialised, int kFrom = 0, class Visit>
auto visit_shape(int shape, const Visit& visit) {
  if constexpr (!kSpecialised || kFrom == kAnyWindow) {
    return visit(std::integral_constant<int, kAnyWindow>{});
  } else {
    if (shape == kFrom) return visit(std::integral_constant<int, kFrom>{});
    return visit_shape<true, kFrom + 1>(shape, visit);
  }
}

}  // namespace pyops::cuda
