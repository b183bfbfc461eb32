#include "cuda/box.h"

#include <bit>

namespace pyops::cuda {
namespace {

// Finding a run takes about as many instructions as moving this many chunks.
constexpr int kChunksPerRunSetUp = 5;

// The team size that gets a block through the runs soonest.
int best_team(int runs, int chunks_per_run, int threads) {
  int best = threads;
  int64_t least = INT64_MAX;
  // Neighbouring lanes must cover whole sectors and, where runs allow, whole cache lines.
  const int smallest = lesser(chunks_per_run, 8);
  for (int team = threads; team >= smallest;
       team = static_cast<int>(std::bit_ceil(static_cast<unsigned>(team)) / 2)) {
    const int64_t steps = int64_t{ceil_div(runs, threads / team)} *
                          (kChunksPerRunSetUp + ceil_div(chunks_per_run, team));
    if (steps < least) {
      least = steps;
      best = team;
    }
  }
  return best;
}

}  // namespace

Strides dense_strides(const Extent& shape) {
  Strides strides{};
  int64_t stride = 1;
  for (int a = kInnerAxis; a >= 0; --a) {
    strides[a] = stride;
    stride *= shape[a];
  }
  return strides;
}

int64_t volume(const Extent& extent) { return dense_strides(extent)[0] * extent[0]; }

BoxShape::BoxShape(const Extent& array, const Extent& box, int chunk, bool spaced)
    : pitch(dense_strides(array)), run_axis(kInnerAxis) {
  while (run_axis > 0 && box[run_axis] == array[run_axis]) --run_axis;
  run_length = box[run_axis] * pitch[run_axis];
  // The last chunk of one run must not be the first of the next.
  int64_t used = run_length + (spaced ? chunk - 1 : 0);
  for (int a = run_axis - 1; a >= 0; --a) {
    pitch[a] = used + ((pitch[a] - used) & (chunk - 1));
    used += (box[a] - 1) * pitch[a];
    runs *= box[a];
  }
  elements = round_up<int64_t>(used + chunk - 1, chunk);
}

BoxLayout::BoxLayout(const Extent& array, const Extent& box, int chunk, bool spaced, int threads)
    : stride(dense_strides(array)), array_elements(volume(array)) {
  const BoxShape shape(array, box, chunk, spaced);
  for (int a = 0; a < kBoxAxes; ++a) pitch[a] = static_cast<int>(shape.pitch[a]);
  for (int a = 0; a < shape.run_axis; ++a) runs_along[a] = FastDivisor(box[a]);
  run_weight[shape.run_axis] = pitch[shape.run_axis];
  runs = static_cast<int>(shape.runs);
  elements = static_cast<int>(shape.elements);
  const int members = best_team(runs, ceil_div(static_cast<int>(shape.run_length), chunk), threads);
  team = FastDivisor(members);
  teams = threads / members;
}

std::optional<BoxLayout> BoxLayout::in_place(const Extent& array, const Extent& box, int bytes) {
  BoxLayout layout;
  layout.stride = dense_strides(array);
  int64_t span = 1;
  for (int a = 0; a < kBoxAxes; ++a) {
    span += (box[a] - 1) * layout.stride[a];
    layout.pitch[a] = box[a] > 1 ? static_cast<int>(layout.stride[a]) : 0;
  }
  if (span * bytes > INT32_MAX) return std::nullopt;
  return layout;
}

}  // namespace pyops::cuda
