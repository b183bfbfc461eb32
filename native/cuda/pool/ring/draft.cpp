#include "cuda/pool/ring/draft.h"

#include <cmath>
#include <numeric>

namespace pyops::cuda {
namespace {

// The share of the runs of dx that start or end within a sector.
double ragged_share(const RingCourse& course, const RingMarch& march, int length) {
  const int sector = kSectorBytes / course.bytes;
  int64_t common = std::gcd(std::gcd(sector, length), march.cell_pitch);
  for (int a = 0; a < kInnerAxis; ++a) {
    if (course.cells[a] > 1 && course.cell_stride[a] > length)
      common = std::gcd(common, course.cell_stride[a]);
  }
  return 1 - static_cast<double>(common) / sector;
}

double moved_bytes(const RingCourse& course) {
  return static_cast<double>(volume(course.cell_array) + volume(course.window_array)) *
         course.bytes;
}

double cube(double number) { return number * number * number; }

}  // namespace

std::optional<RingDraft> RingDraft::of(const RingCourse& course, int form, const Extent& cells,
                                       bool stages, const DeviceLimits& limits) {
  RingDraft draft;
  draft.form = form;
  draft.cells = cells;
  for (int a = 0; a < kBoxAxes; ++a) draft.windows[a] = course.windows_over(a, cells[a]);
  const int64_t busy_threads =
      greater(ceil_div<int64_t>(volume(cells), kRingColumns),
              ceil_div<int64_t>(volume(draft.windows), kRingForms[form].sources));
  draft.threads = round_up(static_cast<int>(busy_threads), kWarpSize);
  RingMarch& march = draft.march = course.march;
  const int together = cells[course.along];
  draft.slices = cells[kOuterAxis] * (march.takes_slices ? march.axis.input : 1);
  march.cell_pitch = static_cast<int>(course.cell_stride[course.along]) * together;
  march.window_pitch = static_cast<int>(course.window_stride[course.along]) * together;
  if (int64_t{march.cell_pitch} * march.classes.divisor() > INT32_MAX) return std::nullopt;
  march.row_step = march.cell_pitch * march.classes.divisor();
  if (stages) {
    draft.outlet = OutletLayout::of(course, march, cells, draft.threads);
    if (!draft.outlet) return std::nullopt;
  }

  constexpr int kStepTableAndReservedBytes = 3 << 10;
  const int64_t footprint = volume(draft.windows) * kChunkBytes + draft.second_room_bytes() +
                            int64_t{cells[1]} * cells[2] * cells[3] * int{sizeof(RingTaps)} +
                            kStepTableAndReservedBytes;
  if (2 * footprint > limits.shared_bytes_per_block) return std::nullopt;
  const int most_threads = kRingForms[form].resident_threads(course.bytes);
  const int resident = lesser(most_threads / draft.threads,
                              static_cast<int>(limits.shared_bytes_per_multiprocessor / footprint));
  const std::optional<int64_t> even_blocks =
      draft.share_out_steps(course, resident, limits.multiprocessors);
  if (!even_blocks) return std::nullopt;
  const auto present = lesser<double>(
      resident, greater(1.0, static_cast<double>(draft.blocks) / limits.multiprocessors));
  const double idling = std::sqrt(most_threads / (present * draft.threads));
  draft.cost = draft.cost_of_step(course) * draft.tabled_steps() * idling *
               static_cast<double>(*even_blocks) / moved_bytes(course);
  // A few joined rows in each of several slices are slower than their counts suggest.
  constexpr double kJoinedSlices = 1.15;
  constexpr int kFewRows = 3;  // to a step
  if (stages && draft.outlet->outlet.joins_rows && draft.outlet->outlet.runs.divisor() > 1 &&
      march.axis.input / march.axis.output <= kFewRows)
    draft.cost *= kJoinedSlices;
  return draft;
}

// Aims at whole waves of blocks, each with steps enough to repay its set-up.
std::optional<int64_t> RingDraft::share_out_steps(const RingCourse& course, int resident,
                                                  int multiprocessors) {
  constexpr double kUsualSteps = 48;
  constexpr int kMostSteps = 256;
  constexpr double kShareOfTail = 0.3;
  constexpr int kLeastStagesForTail = 16;
  const int stage = course.stage;
  // An outlet's rows must be evenly spaced, so its stages stay within a class unless rows are too.
  const bool goes_on =
      march.classes.divisor() == 1 &&
      int64_t{march.cell_pitch} * march.axis.input == slices * course.cell_stride[kOuterAxis];
  const int granule = march.takes_slices || (outlet && !goes_on) ? stage : 1;
  const int of_class = round_up(static_cast<int>(march.steps.divisor()), granule);
  march.steps = FastDivisor(of_class);
  const int64_t steps =
      int64_t{ceil_div(course.cell_array[kOuterAxis], slices)} * march.classes.divisor() * of_class;
  if (steps > INT32_MAX / 2) return std::nullopt;

  int64_t sections = 1;
  for (int a = kOuterAxis + 1; a < kBoxAxes; ++a) sections *= ceil_div(course.cells[a], cells[a]);
  const double bands_per_wave = 1.0 * resident * multiprocessors / static_cast<double>(sections);
  // The steps of the blocks that follow one another in one place, and those left to short blocks.
  const double per_place = static_cast<double>(steps) / bands_per_wave;
  const double tail = per_place < kLeastStagesForTail * stage
                          ? 0
                          : kShareOfTail * lesser(per_place, 1.5 * kUsualSteps);
  const double waves = std::ceil((per_place - tail) / kUsualSteps);
  const double wanted_bands = greater(std::floor(waves * bands_per_wave), 1.0);
  const auto wanted =
      static_cast<int>(std::ceil((per_place - tail) * bands_per_wave / wanted_bands));
  if (wanted > kMostSteps) return std::nullopt;

  // A band of whole classes needs no steps to fill the ring.
  const bool is_near_classes =
      tail > 0 ? of_class <= 4 * stage : round_up(wanted, of_class) <= wanted + stage + march.depth;
  const bool takes_classes = of_class % stage == 0 && (of_class <= 2 * stage || is_near_classes);
  const int filling = takes_classes ? 0 : round_up(march.depth - 1, granule);
  const auto band_of = [&](int least) {
    return round_up(least + filling, takes_classes ? of_class : stage) - filling;
  };
  bands.steps = static_cast<int>(steps);
  bands.filling_steps = filling;
  bands.short_steps = bands.long_steps = band_of(wanted);
  if (tail > 0) {
    bands.short_steps =
        lesser(band_of(greater(static_cast<int>(tail / 2), 2 * stage)), bands.long_steps);
  }
  bands.long_bands =
      lesser(static_cast<int>(wanted_bands), ceil_div(bands.steps, bands.long_steps));
  const int left = greater(bands.steps - bands.long_bands * bands.long_steps, 0);
  blocks = sections * (bands.long_bands + ceil_div(left, bands.short_steps));
  if (blocks >= INT32_MAX) return std::nullopt;
  return left > 0 ? sections * steps / bands.long_steps + 1
                  : round_up<int64_t>(blocks, multiprocessors);
}

// A soft maximum of four limits. The plain numbers count the kernel's instructions and accesses.
double RingDraft::cost_of_step(const RingCourse& course) const {
  constexpr double kInstructionsPerByte = 8.8;
  constexpr double kAccessesPerByte = 2.3;
  constexpr double kPerRaggedEnd = 55;
  constexpr double kSetUp = 600;
  const double taps = course.taps;
  const double stage = course.stage;
  const double set_up = kSetUp / tabled_steps();
  const double rows = 1.0 * march.axis.input / march.classes.divisor() / march.steps.divisor() *
                      bands.long_steps / tabled_steps();
  const auto sources = static_cast<double>(volume(windows));
  const double written = rows * static_cast<double>(volume(cells));
  const double source_run = run_of(windows, course.window_array);
  const int run = run_of(cells, course.cell_array);
  const double ends_per_run = 2 * ragged_share(course, march, run);
  const double in_ring = march.takes_slices ? -4 : 14 + kRingColumns * march.depth;
  double instructions =
      threads * ((60 + 36 * taps) / stage + in_ring + (outlet ? 14 : 20) * rows + set_up) +
      6 * sources;
  double accesses = threads * (2 + kRingColumns * (taps * 4 / stage + rows)) +
                    sources * (2.5 + kWarpSize / source_run);
  double ends = 0;
  if (outlet) {
    const RingOutlet& out = outlet->outlet;
    const double runs = out.joins_rows ? out.runs.divisor() / stage : written / run;
    instructions += threads * static_cast<double>(35 + outlet->instructions) / stage;
    accesses += kWarpSize * 3 * runs + written * course.bytes / 2;
    ends = ends_per_run * runs;
  } else {
    accesses += written * kWarpSize / run;
    ends = ends_per_run * (written / run + written / kWarpSize);
  }
  const double busy_share = 1.0 * course.march.steps.divisor() / march.steps.divisor();
  const double bytes = written * course.bytes +
                       busy_share * sources * (course.bytes + kSectorBytes / source_run / 2);
  return std::cbrt(cube(instructions / kInstructionsPerByte) + cube(accesses / kAccessesPerByte) +
                   cube(bytes) + cube(bytes / 2 + kPerRaggedEnd * ends));
}

}  // namespace pyops::cuda
