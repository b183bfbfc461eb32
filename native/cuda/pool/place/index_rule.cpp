#include "cuda/pool/place/index_rule.h"

#include <bit>

namespace pyops::cuda {
namespace {

constexpr int kLastAxis = kSpatialAxes - 1;

// Whether any windows that a block sees may name one cell, and not only those that overlap.
bool settles_any_clash(const PlaceProblem& problem) {
  if (problem.method == Method::kBox)
    return problem.clash != Clash::kImpossible && !problem.has_phases();
  return problem.method == Method::kMarks || problem.job == PlaceJob::kTake;
}

bool is_whole(const PlaceProblem& problem, const PlaceTiling& tiling, int a) {
  return !problem.has_tiles_of_x() || tiling.cells[a + 1] == problem.input[a + 1];
}

// A stray along an axis that isn't cut stays in its tile, so the axis needs no digit of its own.
int count_joined(const PlaceProblem& problem, const PlaceTiling& tiling) {
  if (problem.compact || !settles_any_clash(problem)) return 0;
  int joined = 0;
  for (int64_t row_cells = 1; joined < kLastAxis; ++joined) {
    const int a = kLastAxis - joined;
    const SpanAxis& before = problem.spans.axis[a - 1];
    row_cells *= problem.input[a + 1];
    const bool has_short_marks =
        before.period().windows == 1 &&
        (int64_t{before.input} + before.extent + before.period().cells) * row_cells <= INT32_MAX;
    if (!is_whole(problem, tiling, a) || !(has_short_marks || is_whole(problem, tiling, a - 1)))
      break;
  }
  return joined;
}

int first_axis_of(const PlaceProblem& problem) {
  int a = 0;
  while (a < kLastAxis && greater(problem.input[a + 1], problem.spans.axis[a].extent) == 1) ++a;
  return a;
}

IndexAxis index_axis_of(const SpanAxis& axis, bool compact, int unit) {
  const auto [cells, windows] = axis.period();
  if (compact) {
    return {FastDivisor(axis.kernel), axis.dilation.divisor(), cells, axis.start(0),
            static_cast<uint32_t>(axis.input)};
  }
  if (windows == 1) {
    return {FastDivisor(int64_t{axis.input} * unit), 1, -cells * unit, -axis.start(0) * unit,
            static_cast<uint32_t>(axis.extent * unit)};
  }
  // Cell c is in adaptive window j if (c + 1) * output > j * input and c * output < (j + 1) *
  // input.
  return {FastDivisor(axis.input), static_cast<uint32_t>(windows), -cells, windows - 1,
          static_cast<uint32_t>(cells) + windows - 1};
}

// `per_cell` is what a step along each axis adds.
TapWeights weights_of(const PlaceProblem& problem, const TapWeights& per_cell) {
  TapWeights weights{};
  uint32_t carried = 0;
  int quotient = 0;
  for (int a = kLastAxis; a >= 0; --a) {
    const SpanAxis& axis = problem.spans.axis[a];
    const uint32_t per_tap = per_cell[a] * axis.dilation.divisor();
    weights[quotient] += per_tap - carried;
    carried = per_tap * axis.kernel;
    // A division by 1 has no reciprocal, but its quotient is the index itself.
    quotient = quotient > 0 || axis.kernel > 1 ? kSpatialAxes - a : 0;
  }
  return weights;
}

// Nothing if the fields need more than a word.
std::optional<PackedTaps> pack_taps(const PlaceProblem& problem, const PlaceTiling& tiling,
                                    const Seating& windows) {
  PackedTaps taps;
  TapWeights pitch{};
  taps.box_pitch = tiling.pitch;
  int bits = 0;
  int64_t divisor = 1;
  for (int a = kLastAxis; a >= first_axis_of(problem); --a) {
    const SpanAxis& axis = problem.spans.axis[a];
    const int cells = problem.has_tiles_of_x() ? tiling.cells[a + 1] : axis.input;
    const int width = std::bit_width(static_cast<uint64_t>(cells + 2 * int64_t{axis.extent}));
    if (bits + width >= 32) return std::nullopt;
    taps.unit[a] = 1U << bits;
    taps.guards |= 1U << (bits + width);
    bits += width + 1;
    pitch[a] = tiling.pitch[a + 1];
    divisor *= axis.kernel;
    if (a > 0 && divisor > 1)
      taps.reciprocals[kLastAxis - a] = static_cast<uint32_t>(ceil_div(int64_t{1} << 32, divisor));
  }
  for (int a = 0; a < kSpatialAxes; ++a) {
    const uint32_t stride = problem.spans.axis[a].period().cells;
    taps.word_pitch[a + 1] = static_cast<int>(stride * taps.unit[a]);
    taps.box_pitch[a + 1] = static_cast<int>(stride * pitch[a]);
  }
  taps.in_word = weights_of(problem, taps.unit);
  taps.in_box = weights_of(problem, pitch);
  taps.word_step = wrapping_dot(windows.step, taps.word_pitch);
  taps.box_step = wrapping_dot(windows.step, taps.box_pitch);
  return taps;
}

}  // namespace

IndexRule::IndexRule(const PlaceProblem& problem, const PlaceTiling& tiling, const Seating& windows)
    : bytes(problem.index_bytes),
      renumbering(problem.renumbering),
      compact(problem.compact),
      first_axis(kSpatialAxes - count_digits(problem, tiling)),
      joined(count_joined(problem, tiling)) {
  for (int a = kLastAxis; a >= 0; --a) {
    const SpanAxis& spans = problem.spans.axis[a];
    limit *= compact ? spans.kernel : spans.input;
    if (a > kLastAxis - joined) {
      row_cells *= spans.input;
      continue;
    }
    IndexAxis& digit = axis[a + joined];
    const int unit = a == kLastAxis - joined ? row_cells : 1;
    if (!compact && settles_any_clash(problem) && is_whole(problem, tiling, a)) {
      digit.digits = FastDivisor(int64_t{spans.input} * unit);
    } else {
      digit = index_axis_of(spans, compact, unit);
      if (int64_t{spans.input} * spans.period().windows > INT32_MAX) has_wide_marks = true;
    }
    digit.pitch = tiling.pitch[a + joined == kLastAxis ? kSpatialAxes : a + 1];
    digit.step = int64_t{windows.step[a + 1]} * digit.slope;
  }
  // Reciprocals are exact for indices this small.
  if (!compact || first_axis == kLastAxis || limit > 1 << 16) return;
  if (const std::optional<PackedTaps> packed = pack_taps(problem, tiling, windows)) {
    taps = *packed;
    is_packed = true;
  }
}

int count_digits(const PlaceProblem& problem, const PlaceTiling& tiling) {
  return greater(kSpatialAxes - first_axis_of(problem) - count_joined(problem, tiling), 1);
}

}  // namespace pyops::cuda
