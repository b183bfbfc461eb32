#include "cpu/pool/bands.h"

#include "cpu/pool/tuning.h"

namespace pyops::cpu::pool {
namespace {

Axis slowest_axis(const PoolProblem& problem) {
  const auto is_trivial = [](const Axis& axis) { return axis.input == 1 && axis.output == 1; };
  return *std::find_if_not(problem.axis, &problem.axis[kSpatialAxes - 1], is_trivial);
}

}  // namespace

Bands::Bands(const PoolProblem& problem, int64_t wanted_cells)
    : axis_(slowest_axis(problem)),
      layer_cells_(problem.input_plane() / axis_.input),
      layer_pixels_(problem.output_plane() / axis_.output) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double overlap = axis_.adaptive ? 1 : real(axis_.extent() - axis_.stride);
  const double layers = greater(real(wanted_cells) / real(layer_cells_), kBandOverlaps * overlap);
  const double windows =
      layers >= real(axis_.input) ? real(axis_.output) : layers / real(axis_.stride);
  windows_ = std::clamp<int64_t>(static_cast<int64_t>(windows), 1, axis_.output);
  count_ = ceil_div(axis_.output, windows_);
  most_cells_ = first_cell(count_) - first_cell(count_ - 1);
  if (count_ > 1) {
    most_cells_ = greater(most_cells_, lesser(windows_ * axis_.stride, axis_.input) * layer_cells_);
  }

  // So few windows can be visited by every band that they reach.
  const int64_t shared =
      layer_pixels_ * lesser(ceil_div(axis_.extent(), axis_.stride), axis_.output);
  if (shared > most_cells_ / kCellsPerWastedVisit) return;
  const int64_t cells = greater(wanted_cells, shared * kCellsPerWastedVisit);
  if (2 * cells > most_cells_) return;
  windows_ = 0;
  most_cells_ = cells;
  count_ = ceil_div(problem.input_plane(), cells);
}

Band Bands::at(int64_t number) const {
  const Range<int64_t> cells{first_cell(number), first_cell(number + 1)};
  if (count_ == 1) return {cells, {0, axis_.output * layer_pixels_}};
  if (cells.begin == cells.end) return {cells, {}};
  const auto [begin, end] =
      axis_.windows_over({cells.begin / layer_cells_, ceil_div(cells.end, layer_cells_)});
  return {cells, {begin * layer_pixels_, greater(begin, end) * layer_pixels_}};
}

int64_t Bands::first_cell(int64_t number) const {
  if (number == count_) return axis_.input * layer_cells_;
  if (number == 0) return 0;
  if (windows_ == 0) return number * most_cells_;
  return greater<int64_t>(axis_.start(number * windows_), 0) * layer_cells_;
}

}  // namespace pyops::cpu::pool
