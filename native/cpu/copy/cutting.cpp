#include "cpu/copy/cutting.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <utility>

namespace pyops::cpu {
namespace {

class BoxCutter {
 public:
  explicit BoxCutter(FindPanelKernel find_kernel) : find_kernel_(find_kernel) {}

  std::vector<Box> cut(CopyProblem problem) {
    for (int a = 0; a < problem.rank; ++a) {
      if (problem.axes[a].weight < 0) problem.flip(a);
    }
    cut_along(problem, 0);
    return std::exchange(boxes_, {});
  }

 private:
  // The bounds before `b` are known to hold.
  void cut_along(const CopyProblem& problem, int b) {
    if (b == CopyProblem::kBounds) return add(problem, /*is_padding=*/false);
    int coarsest = -1;
    int64_t last = 0;
    for (int a = 0; a < problem.rank; ++a) {
      const CopyAxis& axis = problem.axes[a];
      if (axis.bound != b || axis.size == 1) continue;
      last += (axis.size - 1) * axis.weight;
      if (coarsest < 0 || axis.weight > problem.axes[coarsest].weight) coarsest = a;
    }
    const Range<int64_t> bound = problem.bounds[b];
    if (bound.holds(0) && bound.holds(last)) return cut_along(problem, b + 1);
    if (greater<int64_t>(bound.begin, 0) >= lesser(bound.end, last + 1)) {
      if (problem.pads) add(problem, /*is_padding=*/true);
      return;
    }
    // Each end of the bound falls within one step of the axis, which is then cut further.
    const CopyAxis& axis = problem.axes[coarsest];
    const auto clamped = [&](int64_t edge) { return std::clamp<int64_t>(edge, 0, last + 1); };
    int64_t begin = 0;
    for (const int64_t edge : {clamped(bound.begin), clamped(bound.end), last + 1}) {
      for (int64_t end : {edge / axis.weight, ceil_div(edge, axis.weight)}) {
        if (end <= begin) continue;
        cut_along(narrowed(problem, coarsest, {begin, end}), b);
        begin = end;
      }
    }
  }

  void add(CopyProblem problem, bool is_padding) {
    for (CopyAxis& axis : std::span(problem.axes, problem.rank)) {
      axis = {axis.size, is_padding ? 0 : axis.source_stride, axis.destination_stride};
    }
    if (is_padding) problem.source_offset = 0;
    boxes_.emplace_back(simplified(problem, /*aligned=*/true), is_padding, find_kernel_);
  }

  FindPanelKernel find_kernel_;
  std::vector<Box> boxes_;
};

// Short bounded rows would be mostly edge boxes. So they are woven whole, between the unbounded
// array and a buffer in that array's order, and only plain lines move to or from the bounded one.
std::optional<SlabBoxes> cut_through_buffer(const CopyProblem& slab, FindPanelKernel find_kernel) {
  const auto bounded_stride = slab.pads ? &CopyAxis::source_stride : &CopyAxis::destination_stride;
  const auto whole_stride = slab.pads ? &CopyAxis::destination_stride : &CopyAxis::source_stride;
  const auto is_phase = [&](const CopyAxis& axis) {
    return axis.weight == 1 && axis.*bounded_stride == slab.element_bytes;
  };
  const std::span axes(slab.axes, slab.rank);
  const auto phase = std::ranges::find_if(axes, is_phase);
  if (phase == axes.end() || slab.count() * slab.element_bytes > kSlabBytes) return std::nullopt;
  const bool has_short_rows = std::ranges::any_of(axes, [&](const CopyAxis& axis) {
    return axis.bound == phase->bound && !is_phase(axis) && axis.size < kLeastPanelCut;
  });
  if (!has_short_rows) return std::nullopt;

  std::vector<int> order(slab.rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(
      order, {}, [&](int a) { return is_phase(axes[a]) ? -1 : std::abs(axes[a].*whole_stride); });
  CopyProblem woven;
  woven.element_bytes = slab.element_bytes;
  CopyProblem lines = slab;
  std::swap(slab.pads ? woven.destination_offset : woven.source_offset,
            slab.pads ? lines.destination_offset : lines.source_offset);
  int64_t stride = slab.element_bytes;
  for (const int a : order) {
    CopyAxis axis{axes[a].size, axes[a].source_stride, axes[a].destination_stride};
    axis.*bounded_stride = lines.axes[a].*whole_stride = stride;
    woven.add(axis);
    stride *= axis.size;
  }
  SlabBoxes boxes{BoxCutter(find_kernel).cut(woven),
                  BoxCutter(find_kernel).cut(simplified(lines, /*aligned=*/true))};
  if (slab.pads) std::swap(boxes.first, boxes.later);
  return boxes;
}

}  // namespace

SlabBoxes cut_slab(const CopyProblem& slab, FindPanelKernel find_kernel) {
  if (std::optional<SlabBoxes> boxes = cut_through_buffer(slab, find_kernel))
    return *std::move(boxes);
  return {BoxCutter(find_kernel).cut(slab), {}};
}

CopyProblem narrowed(CopyProblem problem, int a, Range<int64_t> indices) {
  problem.move_origin(a, indices.begin);
  problem.axes[a].size = indices.end - indices.begin;
  return problem;
}

}  // namespace pyops::cpu
