#include "cuda/pool/ring/outlet.h"

#include <utility>

namespace pyops::cuda {

std::optional<OutletLayout> OutletLayout::of(const RingCourse& course, const RingMarch& march,
                                             const Extent& cells, int threads) {
  RingOutlet outlet{};
  const int length = outlet.length = run_of(cells, course.cell_array);
  const int runs = static_cast<int>(volume(cells)) / length;
  for (int a = 0; a < kBoxAxes && runs > 1; ++a) {
    if (cells[a] == 1 || dense_strides(cells)[a] != length) continue;
    if (cells[a] != runs) return std::nullopt;
    outlet.run_stride = static_cast<int>(course.cell_stride[a]);
  }
  const int chunk = kChunkBytes / course.bytes;
  const auto lying_like = [&](int64_t least, uint32_t stride) {
    return least + ((stride - least) & (chunk - 1));
  };
  const SpanAxis::Period period = march.axis.period();
  const int64_t rows = course.stage * ceil_div<int64_t>(period.cells, int64_t{period.windows} *
                                                                          march.gaps.divisor());
  const int64_t row_pitch = lying_like(length, march.row_step);
  const int64_t run_pitch = lying_like(rows * row_pitch, outlet.run_stride);
  outlet.runs = FastDivisor(runs);
  outlet.row_pitch = static_cast<int>(row_pitch);
  outlet.run_pitch = static_cast<int>(run_pitch);
  outlet.joins_rows = std::cmp_equal(march.row_step, length);

  constexpr int kPerRun = 45;
  constexpr int kPerChunkCopied = 10;
  const int64_t copies = runs * (outlet.joins_rows ? 1 : rows);
  const int64_t chunks = length * (outlet.joins_rows ? rows : 1) / chunk;
  int64_t least = INT64_MAX;
  int best_team = 1;
  // A team has a thread for each element of a sector.
  for (int team = kSectorBytes / course.bytes; team <= threads; team *= 2) {
    const int64_t instructions = ceil_div<int64_t>(copies, threads / team) *
                                 (kPerRun + kPerChunkCopied * ceil_div<int64_t>(chunks, team));
    if (instructions > least) continue;
    least = instructions;
    best_team = team;
  }
  outlet.team = FastDivisor(best_team);
  outlet.teams = threads / best_team;
  return OutletLayout{
      outlet, round_up<int64_t>((runs * run_pitch + chunk) * course.bytes, kChunkBytes), least};
}

}  // namespace pyops::cuda
