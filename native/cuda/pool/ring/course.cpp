#include "cuda/pool/ring/course.h"

#include <bit>
#include <numeric>
#include <utility>

namespace pyops::cuda {
namespace {

SpanAxis identity_axis(int size) { return {Axis{.input = size, .output = size}, false, 1}; }

// Nothing if its windows aren't in order or lie too far apart.
std::optional<RingMarch> march_along(const SpanAxis& axis) {
  constexpr int kLongestStep = 1 << 12;
  RingMarch march{};
  march.axis = axis;
  march.headroom = static_cast<float>(std::bit_ceil<uint32_t>(axis.kernel));
  march.scale = 1 / march.headroom;
  march.depth = most_windows_on_a_cell(axis);
  march.window_step = FastDivisor(window_step(axis));
  if (axis.period().windows > 1) {
    if (axis.output > axis.input) return std::nullopt;
    march.steps = FastDivisor(axis.output);
    return march;
  }
  const int stride = axis.period().cells;
  const int dilation = axis.dilation.divisor();
  if (greater(stride, axis.extent) > kLongestStep || axis.input > INT32_MAX / 2)
    return std::nullopt;
  // The ring must also count windows past the last.
  march.depth = ceil_div(axis.kernel, rows_per_step(axis));
  const int interleaved = window_step(axis);
  march.skips_rows = dilation > 1 && dilation == stride;
  const int classes = march.skips_rows ? 1 : dilation;
  const int gaps = classes / interleaved;
  const int period = interleaved * stride;
  const int before = -axis.start(0);
  const int last_row = (interleaved - 1) * stride + gaps - 1 + period - classes - before;
  const int first_writing = ceil_div(2 * period - last_row, period) - 2;
  march.first_step = lesser(first_writing, 0);
  const int covering = (axis.input - 1 + before) / period + 1 - march.first_step;
  // A class's last window must leave the ring before the next class writes.
  const int draining =
      ceil_div(axis.output, interleaved) + march.depth - 2 + march.skips_rows - first_writing;
  march.classes = FastDivisor(classes);
  march.gaps = FastDivisor(gaps);
  march.steps = FastDivisor(greater(covering, draining));
  return march;
}

// At most `most`, in as few and as equal parts as can be, each a multiple of `granule` if that
// fits.
int even_part(int whole, int most, int granule) {
  if (most >= whole) return whole;
  if (most < granule) granule = 1;
  const int parts = ceil_div(whole, most / granule * granule);
  return round_up(ceil_div(whole, parts), granule);
}

// The most cells along axis `a` that leave the slower axes one each.
int longest_part(const RingCourse& course, int a, int cells, int windows) {
  for (int slower = 0; slower < a; ++slower) windows /= course.windows_over(slower, 1);
  int most = 0;
  for (int step = kMostRingThreads * kRingColumns; step > 0; step /= 2) {
    const int count = most + step;
    if (count <= lesser(course.cells[a], cells) && course.windows_over(a, count) <= windows)
      most = count;
  }
  return most;
}

// Goes on from the axes after `a`, which `section` has already.
void extend_section(const RingCourse& course, Extent section, int a, int cells, int windows,
                    const std::function<void(const Extent&)>& visit) {
  constexpr int kMostHalvings = 3;
  if (a < 0) return visit(section);
  // Shorter parts pay only where they leave a slower axis less halo.
  int halvings = 0;
  for (int slower = kOuterAxis + 1; slower < a; ++slower) {
    if (course.cells[slower] > 1) halvings = kMostHalvings;
  }
  const int sector = kSectorBytes / course.bytes;
  const int granule = sector / static_cast<int>(std::gcd<int64_t>(sector, course.cell_stride[a]));
  for (int most = longest_part(course, a, cells, windows); most > 0; --halvings) {
    const bool takes_sectors = a == kInnerAxis || most >= 4 * granule;
    const int part = section[a] = even_part(course.cells[a], most, takes_sectors ? granule : 1);
    extend_section(course, section, a - 1, cells / part, windows / course.windows_over(a, part),
                   visit);
    if (halvings == 0 || part <= (a == kInnerAxis ? granule : 1)) return;
    most = round_up(ceil_div(part, 2), part > 2 * granule ? granule : 1);
  }
}

bool is_spatial(int a) { return a != kOuterAxis && a != kInnerAxis; }

}  // namespace

int rows_per_step(const SpanAxis& axis) {
  return axis.period().cells / std::gcd<int>(axis.period().cells, axis.dilation.divisor());
}

int window_step(const SpanAxis& axis) {
  const int dilation = axis.dilation.divisor();
  return dilation / std::gcd(dilation, axis.period().cells);
}

int most_windows_on_a_cell(const SpanAxis& axis) {
  if (axis.extent == axis.kernel) return axis.most_windows_anywhere_over(1);
  return lesser(ceil_div(axis.kernel, rows_per_step(axis)),
                ceil_div(axis.output, window_step(axis)));
}

int run_of(const Extent& box, const Extent& array) {
  int run = 1;
  for (int a = kInnerAxis; a >= 0; --a) {
    run *= box[a];
    if (box[a] < array[a]) break;
  }
  return run;
}

std::optional<RingCourse> RingCourse::of(const SpanProblem& problem, int along, int element_bytes) {
  RingCourse course{};
  course.along = along;
  course.bytes = element_bytes;
  course.stage = kChunkBytes / greater<int>(element_bytes, sizeof(float));
  const auto& [depth, height, width] = course.across = problem.axis;
  course.cell_array = {problem.outer, depth.input, height.input, width.input, problem.inner};
  course.window_array = {problem.outer, depth.output, height.output, width.output, problem.inner};
  course.cell_stride = dense_strides(course.cell_array);
  course.window_stride = dense_strides(course.window_array);

  const SpanAxis axis = is_spatial(along)
                            ? std::exchange(course.across[along - 1], identity_axis(1))
                            : identity_axis(course.stage);
  const std::optional<RingMarch> march = march_along(axis);
  if (!march || course.cell_array[along] < greater(axis.input, 2)) return std::nullopt;
  course.march = *march;
  course.march.takes_slices = !is_spatial(along);
  course.cells = course.cell_array;
  course.windows = course.window_array;
  course.cells[along] /= axis.input;
  course.windows[along] /= axis.output;

  double taps = 1;
  for (const SpanAxis& each : course.across) taps *= most_windows_on_a_cell(each);
  if (taps > kMostRingTaps) return std::nullopt;
  course.taps = static_cast<int>(taps);
  return course;
}

int RingCourse::windows_over(int a, int count) const {
  if (!is_spatial(a)) return count;
  return count == cells[a] ? windows[a] : across[a - 1].most_windows_anywhere_over(count);
}

void RingCourse::for_each_section(int cell_columns, int window_columns,
                                  const std::function<void(const Extent&)>& visit) const {
  extend_section(*this, {}, kInnerAxis, cell_columns, window_columns, visit);
}

}  // namespace pyops::cuda
