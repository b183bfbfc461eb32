#include "cuda/pool/place/problem.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/dtype.h"

namespace pyops::cuda {
namespace {

Extent shape_by(const SpanProblem& spans, int SpanAxis::* size) {
  return {spans.outer, spans.axis[0].*size, spans.axis[1].*size, spans.axis[2].*size, spans.inner};
}

// Unless windows keep to their taps, they may name any cell within their extent.
Rivalry rivalry_of(const SpanAxis& axis, bool keeps_to_taps) {
  const auto dilation = static_cast<int>(axis.dilation.divisor());
  if (dilation == 1 || !keeps_to_taps) return {1, axis.most_windows_anywhere_over(1) - 1};
  const int common = std::gcd(dilation, axis.period().cells);
  const int apart = dilation / common;
  return {apart,
          lesser((axis.kernel - 1) / (axis.period().cells / common), (axis.output - 1) / apart)};
}

int phases_of(const Rivalry& rivalry) {
  int phases = rivalry.most + 1;
  while (phases / std::gcd(phases, rivalry.apart) <= rivalry.most) ++phases;
  return phases;
}

Clash clash_of(const PlaceProblem& problem) {
  if (problem.job == PlaceJob::kUnpool || problem.job == PlaceJob::kUnpoolGradient)
    return Clash::kLastWins;
  return contains(kFloats, problem.dtype) ? Clash::kAddsFloats : Clash::kAddsIntegers;
}

bool each_window_covers(const SpanAxis& axis) {
  return axis.start(axis.output - 1) <= 0 && axis.cells(0).end == axis.input;
}

}  // namespace

PlaceProblem::PlaceProblem(const PoolProblem& whole, const SpanProblem& spans, PlaceJob job,
                           IndexOrder order)
    : spans(spans),
      job(job),
      input(shape_by(spans, &SpanAxis::input)),
      output(shape_by(spans, &SpanAxis::output)),
      dtype(whole.dtype),
      bytes(bytes_of(whole.dtype)),
      index_bytes(job == PlaceJob::kAddFromInput ? 0 : whole.index_bytes),
      compact(whole.compact()) {
  if (order != IndexOrder::kRowMajor) renumbering = Renumbering(whole, order);
  if (job == PlaceJob::kTake) return;
  const bool keeps_to_taps = compact || searches();
  can_stray = !keeps_to_taps && !std::ranges::all_of(spans.axis, each_window_covers);
  double around = 1;
  for (int a = 0; a < kSpatialAxes; ++a) {
    rivalry[a] = rivalry_of(spans.axis[a], keeps_to_taps);
    phases[a + 1] = phases_of(rivalry[a]);
    around *= 2.0 * rivalry[a].most + 1;
  }
  rivals = (around - 1) / 2;
  if (rivals > 0 || whole.adaptive()) clash = clash_of(*this);
}

PlaceProblem PlaceProblem::by(Method other) const {
  PlaceProblem changed = *this;
  changed.method = other;
  // The gradient's box always holds writers.
  if (other == Method::kBox && !writes_x()) changed.clash = Clash::kLastWins;
  return changed;
}

PlaceProblem PlaceProblem::seeing_planes() const {
  PlaceProblem changed = *this;
  changed.clash = clash_of(*this);
  changed.sees_planes = true;
  return changed;
}

Extent rank_pitch_of(const PlaceProblem& problem, const Extent& windows) {
  Extent pitch{};
  int ranks = 1;
  for (const int a : problem.renumbering.is_needed() ? kColumnMajorAxes : kRowMajorAxes)
    pitch[a] = std::exchange(ranks, ranks * windows[a]);
  return pitch;
}

double count_phases(const PoolProblem& problem) {
  double phases = 1;
  if (const std::optional<SpanProblem> spans = SpanProblem::of(problem)) {
    for (const SpanAxis& axis : spans->axis)
      phases *= phases_of(rivalry_of(axis, problem.compact()));
  }
  return phases;
}

}  // namespace pyops::cuda
