#include "cuda/pool/pieces/whole_plan.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/dtype.h"

namespace pyops::cuda {
namespace {

// Codes have 16 bits, and 32-bit sums must hold this many 16-bit integers.
constexpr int kMostTeamCells = 1 << 15;
// Keeps a thread's float32 sums short.
constexpr int kMostSteps = 64;
// The chunks that a thread should read to repay its set-up, and the fewest that are worth it.
constexpr int kUsualSteps = 16;
constexpr int kFewestSteps = 4;
// A second launch costs as much as this many.
constexpr int kStepsOfALaunch = 12;
constexpr int kBusyThreads = 256;  // of a multiprocessor
constexpr int kUsualThreads = 128;
// So short a row isn't shared.
constexpr int kMostChunksOfAThread = 5;
constexpr int kFewestCells = 16;
// A run of this many chunks is long enough for the memory. A small job needs threads more.
constexpr int kRunChunks = 8;
constexpr int kSmallJobBytes = 4 << 20;
// One thread folds a vector of so few cells with less to join, if there are enough vectors.
constexpr int kMostCellsOfAThread = 64;

int64_t cells_of(const WideJob& job) { return job.spans.axis[2].input; }

int64_t input_bytes(const WideJob& job) {
  return job.problem.input_count() * bytes_of(job.problem.dtype);
}

// Shorter rows are better read from shared memory, which takes longer to start.
int shortest_row_bytes(const WideJob& job) {
  constexpr int kTinyJobBytes = 1 << 20;
  constexpr int kLargeJobBytes = 128 << 20;
  const int64_t bytes = input_bytes(job);
  return bytes < kTinyJobBytes ? 2 : bytes < kLargeJobBytes ? 32 : 256;
}

// Fewer than `usual` if the GPU would have idle threads.
int steps_for(const WideJob& job, int usual) {
  const int64_t threads = int64_t{job.limits.multiprocessors} * kBusyThreads;
  return static_cast<int>(
      std::clamp<int64_t>(input_bytes(job) / kChunkBytes / threads, kFewestSteps, usual));
}

// Whether windows of this size, for up to `threads` each, aren't worth a second launch: they are
// short, or many enough to share out evenly.
bool stay_whole(const WideJob& job, int64_t windows, int64_t bytes, int threads) {
  const int64_t each = windows / job.limits.multiprocessors;
  return each >= 16 ||
         bytes <= int64_t{each >= 2 ? kMostWholeThreads : threads} * kStepsOfALaunch * kChunkBytes;
}

// Into pieces of this many cells, which are whole steps unless there is just one.
bool cut(WholePlan& plan, const WideJob& job, int most_cells) {
  const std::optional<WideProblem> wide = cut_windows(job.problem, job.spans, most_cells);
  if (!wide) return false;
  plan.problem = *wide;
  // Pieces start as far from a chunk's boundary as their window.
  if (wide->pieces > 1) {
    PieceAxis& axis = plan.problem.axis[2];
    axis.length = FastDivisor(most_cells);
    plan.problem.pieces = static_cast<int>(ceil_div<int64_t>(cells_of(job), most_cells));
    axis.pieces = FastDivisor(plan.problem.pieces);
  }
  return true;
}

// A small team reads short runs, and a large one leaves its multiprocessor idle while it joins.
int team_for(const WideJob& job, int chunks) {
  const auto steps = [&](int team) {
    return steps_for(job, team < 8               ? kUsualSteps / 2
                          : team < 2 * kWarpSize ? kUsualSteps
                                                 : 5 * kUsualSteps / 2);
  };
  int team = chunks <= kMostChunksOfAThread ? 1 : 2;
  while (team < kMostWholeThreads && chunks > team * steps(team)) team *= 2;
  return team;
}

bool share_rows(WholePlan& plan, const WideJob& job) {
  const int bytes = bytes_of(job.problem.dtype);
  const int chunk = kChunkBytes / bytes;
  if (cells_of(job) * bytes < shortest_row_bytes(job)) return false;
  const bool is_whole = cells_of(job) <= int64_t{kMostWholeThreads} * kMostSteps * chunk &&
                        stay_whole(job, job.spans.outer, cells_of(job) * bytes, kMostWholeThreads);
  const int cells = is_whole ? static_cast<int>(cells_of(job))
                             : kUsualThreads * chunk * steps_for(job, kUsualSteps);
  if (!cut(plan, job, cells)) return false;
  const int64_t pieces = int64_t{job.spans.outer} * plan.problem.pieces;
  const int team = plan.problem.pieces > 1 ? kUsualThreads : team_for(job, ceil_div(cells, chunk));
  plan.team_bits = std::countr_zero<unsigned>(team);
  plan.step_cells = lesser(1 << plan.team_bits, kWarpSize) * chunk;
  plan.part_cells = round_up(ceil_div(cells, ceil_div(team, kWarpSize)), plan.step_cells);
  plan.threads = team > kWarpSize ? team : kUsualThreads;
  plan.blocks = ceil_div<int64_t>(pieces << plan.team_bits, plan.threads);
  return pieces <= INT32_MAX - kMostWholeThreads;
}

bool share_channels(WholePlan& plan, const WideJob& job, bool aligned) {
  const int bytes = bytes_of(job.problem.dtype);
  const int chunk = kChunkBytes / bytes;
  const int64_t cells = cells_of(job);
  const int inner = job.spans.inner;
  const int steps = steps_for(job, kUsualSteps);
  // The fewest cells that are a whole number of chunks.
  const int unit = chunk / std::gcd(inner, chunk);
  const int64_t unit_chunks = int64_t{unit} * inner / chunk;
  if (cells < greater(unit * kFewestSteps, kFewestCells)) return false;
  if (cells <= kMostCellsOfAThread && unit == 1 && unit_chunks >= kWarpSize &&
      job.spans.outer * unit_chunks >= int64_t{job.limits.multiprocessors} * kBusyThreads)
    return false;
  const int most_threads = unit_chunks <= kUsualThreads / 4 && inner < 2 * kRunChunks * chunk
                               ? kUsualThreads
                               : 2 * kUsualThreads;
  const int run = input_bytes(job) < kSmallJobBytes ? kRunChunks / 2 : kRunChunks;
  const auto units_for = [&](int most) {
    return static_cast<int>(std::clamp<int64_t>(ceil_div<int64_t>(cells, unit * steps), 1, most));
  };
  int width = inner;
  int line_threads = 0;
  int lines = 1;
  const bool is_narrow = inner < 2 * run * chunk;
  if (unit_chunks * (is_narrow ? 1 : units_for(most_threads)) <= most_threads) {
    const int units = units_for(most_threads / static_cast<int>(unit_chunks));
    plan.step_cells = units * unit;
    line_threads = units * static_cast<int>(unit_chunks);
  } else {
    plan.step_cells = lines = unit * units_for(greater<int>(most_threads / run / unit, 1));
    const int tiles = ceil_div(inner, most_threads / lines * chunk);
    line_threads = round_up(ceil_div(ceil_div(inner, tiles), chunk), 2);
    width = line_threads * chunk;
  }
  const int tiles = ceil_div(inner, width);
  const int64_t cell_bytes = int64_t{inner} * bytes;
  // Offsets within a piece have 32 bits.
  const int64_t most_steps = std::min<int64_t>({kMostSteps, kMostTeamCells / plan.step_cells,
                                                (1 << 30) / (cell_bytes * plan.step_cells) - 4});
  if (most_steps < 1) return false;
  const bool is_whole =
      cells <= most_steps * plan.step_cells &&
      stay_whole(job, int64_t{job.spans.outer} * tiles, cells * width * bytes, most_threads);
  if (!cut(plan, job,
           static_cast<int>(is_whole ? cells
                                     : lesser<int64_t>(steps, most_steps) * plan.step_cells)))
    return false;
  const bool is_alone = tiles > 1 || plan.problem.pieces > 1 || lines > 1;
  plan.teams = is_alone ? 1 : greater(kUsualThreads / line_threads, 1);
  const bool lines_are_aligned = aligned && (unit == 1 || (lines == 1 && cells % unit == 0));
  if (!lines_are_aligned) ++line_threads;
  plan.threads = round_up(plan.teams * lines * line_threads, kWarpSize);
  plan.line_threads = FastDivisor(line_threads);
  plan.lines = FastDivisor(lines);
  plan.width = FastDivisor(width);
  plan.tiles = FastDivisor(tiles);
  plan.cell_pitch = lines > 1 ? line_threads * chunk : inner;
  plan.cell_skew = lines > 1 ? inner % chunk : 0;
  const int joiners = std::clamp(most_threads / (plan.teams * width), 1, kWarpSize);
  plan.joiner_bits = std::bit_width<unsigned>(lesser(joiners, greater(plan.step_cells / 4, 1))) - 1;
  plan.blocks = ceil_div<int64_t>(job.spans.outer, plan.teams) * plan.problem.pieces * tiles;
  return plan.blocks <= INT32_MAX;
}

}  // namespace

std::optional<WholePlan> plan_whole(const WideJob& job, bool aligned) {
  const auto& [depth, height, width] = job.spans.axis;
  if (job.problem.reduction == Reduction::kLp || job.problem.output_plane() > 1 ||
      depth.kernel * int64_t{height.kernel} > 1 || width.input != job.problem.input_plane() ||
      width.start(0) != 0 || width.kernel != width.input)
    return std::nullopt;
  WholePlan plan{};
  plan.elements = job.problem.input_count();
  if (!(job.spans.inner == 1 ? share_rows(plan, job) : share_channels(plan, job, aligned)))
    return std::nullopt;
  return plan;
}

}  // namespace pyops::cuda
