#include "cuda/pool/pieces/plan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>
#include <utility>

#include "common/dtype.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

// Five or more blocks share a multiprocessor, so some always wait for memory while others fold.
constexpr int kTileBytes = 40 << 10;
constexpr int kMostSharedBytes = 47 << 10;
// A thread's float32 sum of 16-bit floats stays short, and a warp's work within a load's latency.
constexpr int kMostStagedCells = 4096;
// One contiguous run is cheaper to stage, and to share among warps.
constexpr int kMostCellsOfARow = 8192;
constexpr Range<int> kDirectCells{32, 256};
// Cutting pays only for windows that are longer than this, and several times a thread's share.
constexpr int kUncutDirectCells = 48;
constexpr int kUncutShares = 4;
// With fewer threads, too few loads are in flight.
constexpr int kDirectThreadsPerMultiprocessor = 768;
// A small job is done sooner by a tile, whose loads are all in flight at once.
constexpr int kManyDirectCells = 16;
constexpr double kLeastDirectBytesPerMultiprocessor = 64 << 10;
constexpr double kOverlapToPrefetch = 1.5;
constexpr int kLargestPrefetchedSlice = 1 << 20;
constexpr int kStagedBytesPerThread = 160;
// Small pieces take longer to fold, so more blocks must share a multiprocessor.
constexpr int kMostCellsOfASmallPiece = 32;
constexpr int kTileBytesOfSmallPieces = 27 << 10;
constexpr int kMostRounds = 2;
constexpr int kLeastBlocksPerMultiprocessor = 16;
constexpr int kPiecesPerJoiner = 8;
// A team grows past a warp while each of its threads keeps this many cells.
constexpr int kFewestCellsEach = 32;

Extent input_of(const WideProblem& wide) {
  return {wide.outer, wide.axis[0].spans.input, wide.axis[1].spans.input, wide.axis[2].spans.input,
          wide.inner};
}

bool has_small_pieces(const WideProblem& wide) {
  int64_t cells = 1;
  for (const PieceAxis& axis : wide.axis) cells *= axis.length.divisor();
  return cells <= kMostCellsOfASmallPiece;
}

// An axis whose windows are cut has one piece in a tile.
Extent cells_under(const WideProblem& wide, Extent tile) {
  for (int a = 0; a < kSpatialAxes; ++a) {
    const PieceAxis& axis = wide.axis[a];
    tile[a + 1] = axis.pieces.divisor() > 1 ? static_cast<int>(axis.length.divisor())
                                            : axis.spans.span_of(tile[a + 1]);
  }
  return tile;
}

// Picks the shape of a team by what it costs in instructions.
class TeamChoice {
 public:
  TeamChoice(const StagedPlan& plan, int64_t pieces, int bytes)
      : plan_(plan), pieces_(pieces), bytes_(bytes) {
    for (uint32_t number = 0; number < kWarpSize; ++number) {
      uint32_t seat = number;
      Extent cell{};
      cell[kInnerAxis] = static_cast<int>(plan.seats[3].take_digit(seat));
      for (int a = kSpatialAxes - 1; a >= 0; --a) {
        if (plan.seats[a].divisor() == 1) continue;
        const auto window = static_cast<int>(plan.seats[a].take_digit(seat));
        cell[a + 1] = greater(plan.problem.axis[a].spans.start(window), 0);
      }
      cell[kOuterAxis] = static_cast<int>(seat);
      starts_[number] = dot(cell, plan.input.pitch);
    }
  }

  // The bits of its rows, and of its cells.
  [[nodiscard]] std::pair<int, int> best() const {
    std::pair best{0, 0};
    double least = INFINITY;
    for (int rows = 0; rows <= kWarpBits; ++rows) {
      for (int cells = 0; rows + cells <= kWarpBits; ++cells) {
        if (cost(rows, cells, 1) >= least) continue;
        if (const double offer = cost(rows, cells, first_conflicts(rows, cells)); offer < least) {
          least = offer;
          best = {rows, cells};
        }
      }
    }
    return best;
  }

 private:
  // Of the first warp's first load.
  [[nodiscard]] int first_conflicts(int row_bits, int cell_bits) const {
    std::array<int, kWarpSize> offsets{};
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int row = lane >> cell_bits & ((1 << row_bits) - 1);
      const int cell = lane & ((1 << cell_bits) - 1);
      offsets[lane] = (starts_[lane >> (row_bits + cell_bits)] + row * plan_.input.pitch[2] +
                       cell * plan_.input.pitch[3]) *
                      bytes_;
    }
    return bank_conflicts(offsets);
  }

  // For one piece, with a penalty if the block would have too few threads.
  [[nodiscard]] double cost(int row_bits, int cell_bits, int conflicts) const {
    const auto turns = [&](int a, int bits) {
      return static_cast<int>((plan_.problem.axis[a].length.divisor() - 1) >> bits) + 1;
    };
    const int bits = row_bits + cell_bits;
    const int per_row = 8 + round_up(turns(2, cell_bits), kRowBatch) * greater(6, 4 * conflicts);
    const int per_thread = turns(0, 0) * turns(1, row_bits) * per_row + 80 + 10 * bits;
    const double shortage =
        plan_.shared_bytes / static_cast<double>((pieces_ << bits) * kStagedBytesPerThread);
    return (per_thread << bits) * (shortage > 1 ? std::sqrt(shortage) : 1);
  }

  const StagedPlan& plan_;
  int64_t pieces_;
  int bytes_;
  std::array<int, kWarpSize> starts_{};  // of the first seats' pieces, in shared memory
};

// A tile of a few large pieces gives each several warps.
void widen_team(StagedPlan& plan, int64_t pieces) {
  if (plan.row_bits + plan.cell_bits < kWarpBits) return;
  const auto length = [&](int a) {
    return static_cast<int>(plan.problem.axis[a].length.divisor());
  };
  while (pieces << (plan.row_bits + plan.cell_bits) <= kWideThreads / 2) {
    const int rows = length(1) >> plan.row_bits;
    const int cells = length(2) >> plan.cell_bits;
    if (length(0) * rows * cells < 2 * kFewestCellsEach) break;
    ++(rows * kRowBatch > cells && rows > 1 ? plan.row_bits : plan.cell_bits);
  }
  plan.warp_states_offset = plan.shared_bytes;
  plan.shared_bytes += (kWideThreads >> kWarpBits) * kMostStateBytes;
}

StagedPlan seat_tile(const WideProblem& wide, Extent tile, int bytes, const DeviceLimits& limits) {
  StagedPlan plan{};
  plan.problem = wide;
  plan.round_slices = tile[kOuterAxis];
  const auto lay_out = [&](int threads) {
    plan.input = BoxLayout(input_of(wide), cells_under(wide, tile), kChunkBytes / bytes,
                           /*spaced=*/true, threads);
  };
  lay_out(kWideThreads);
  plan.shared_bytes = plan.input.elements * bytes;
  for (int a = 1; a < kBoxAxes; ++a) plan.seats[a - 1] = FastDivisor(tile[a]);
  plan.slice_results = wide.output_plane * wide.pieces * wide.inner;
  const int per_plane = static_cast<int>(volume(tile) / tile[kOuterAxis]);
  std::tie(plan.row_bits, plan.cell_bits) = TeamChoice(plan, volume(tile), bytes).best();
  widen_team(plan, volume(tile));
  const int bits = plan.row_bits + plan.cell_bits;
  const int turns = ceil_div(tile[kOuterAxis], greater((kWideThreads >> bits) / per_plane, 1));
  plan.plane_groups = ceil_div(tile[kOuterAxis], turns);
  plan.seat_count = plan.plane_groups * per_plane;
  plan.threads = threads_for(int64_t{plan.seat_count} << bits, kWideThreads);
  lay_out(plan.threads);
  // A thread with just one seat keeps it for several rounds, which repays finding a small piece.
  if (has_small_pieces(wide) && plan.seat_count << bits <= plan.threads) {
    const int64_t spare = TileGrid(wide.all_pieces(), tile).count() /
                          (limits.multiprocessors * kLeastBlocksPerMultiprocessor);
    tile[kOuterAxis] *= static_cast<int>(std::clamp<int64_t>(spare, 1, kMostRounds));
  }
  plan.grid = TileGrid(wide.all_pieces(), tile);
  return plan;
}

}  // namespace

int bank_conflicts(const std::array<int, kWarpSize>& offsets) {
  std::array<uint8_t, kWarpSize> turns{};
  std::array<int, kWarpSize> last_words{};
  for (const int offset : offsets) {
    const int word = offset >> 2;
    const int bank = word & (kWarpSize - 1);
    if (std::exchange(last_words[bank], word + 1) != word + 1) ++turns[bank];
  }
  return std::ranges::max(turns);
}

std::optional<WideProblem> cut_windows(const PoolProblem& problem, const SpanProblem& spans,
                                       int most_cells) {
  WideProblem wide{
      spans.outer,      {}, spans.inner, 1, problem.output_plane(), problem.index_bytes,
      problem.compact()};
  int64_t index_step = 1;
  int64_t all_pieces = 1;
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const SpanAxis& axis = spans.axis[a];
    const int longest = axis.span_of(1);
    const int pieces = ceil_div(longest, most_cells);
    const int length = ceil_div(longest, pieces);
    if (int64_t{pieces} * axis.output > INT32_MAX / 2) return std::nullopt;
    wide.axis[a] = {axis, FastDivisor(length), FastDivisor(pieces), index_step};
    index_step *= wide.compact ? axis.kernel : axis.input;
    most_cells /= length;
    all_pieces *= pieces;
  }
  const int64_t most_pieces = greater<int64_t>(problem.input_plane(), 1 << 16) / wide.output_plane;
  if (all_pieces > lesser<int64_t>(greater<int64_t>(most_pieces, 1), INT32_MAX / 2))
    return std::nullopt;
  wide.pieces = static_cast<int>(all_pieces);
  return wide;
}

Extent WideProblem::all_pieces() const {
  const auto along = [&](int a) {
    return axis[a].spans.output * static_cast<int>(axis[a].pieces.divisor());
  };
  return {outer, along(0), along(1), along(2), inner};
}

JoinPlan::JoinPlan(const WideProblem& wide) : problem(wide) {
  const auto wanted = std::bit_ceil<uint32_t>(ceil_div(wide.pieces, kPiecesPerJoiner));
  const auto team = lesser<uint32_t>(wanted, kMostJoinThreads);
  team_bits = std::countr_zero(team);
  threads = greater(static_cast<int>(team), kWideThreads);
  blocks = ceil_div<int64_t>(wide.output_count(), threads >> team_bits);
}

std::optional<StagedPlan> plan_staged(const WideJob& job) {
  const auto& [problem, spans, limits, keeps_sums] = job;
  const int bytes = bytes_of(problem.dtype);
  const Extent granule{1, 1, 1, 1, 2 * kSectorBytes / bytes};
  const int cell_bytes = bytes * lesser(spans.inner, granule[kInnerAxis]);
  const bool is_one_row = spans.axis[0].kernel == 1 && spans.axis[1].kernel == 1;
  const int most_cells = is_one_row ? kMostCellsOfARow : kMostStagedCells;
  for (int cells = lesser(kTileBytes / cell_bytes, most_cells); cells > 0; cells /= 2) {
    const std::optional<WideProblem> wide = cut_windows(problem, spans, cells);
    if (!wide) break;
    const auto price = [&](const Extent& tile) {
      const BoxShape shape(input_of(*wide), cells_under(*wide, tile), kChunkBytes / bytes,
                           /*spaced=*/true);
      const auto staged = static_cast<double>(shape.elements * bytes);
      // Many small windows over few cells are work too.
      const double footprint = greater(staged, static_cast<double>(volume(tile)) * 4);
      return TilePrice{footprint, footprint + static_cast<double>(shape.runs) * 2 * kSectorBytes};
    };
    Extent tileable = wide->all_pieces();
    for (int a = 0; a < kSpatialAxes; ++a) {
      if (wide->axis[a].pieces.divisor() > 1) tileable[a + 1] = 1;
    }
    const double budget =
        tile_budget(problem.input_count() * bytes,
                    has_small_pieces(*wide) ? kTileBytesOfSmallPieces : kTileBytes, limits);
    const Extent tile = fit_tile(tileable, granule, budget, price);
    if (price(tile).footprint <= kMostSharedBytes) return seat_tile(*wide, tile, bytes, limits);
  }
  return std::nullopt;
}

std::optional<DirectPlan> plan_direct(const WideJob& job, int lanes) {
  const auto& [problem, spans, limits, keeps_sums] = job;
  const int bytes = bytes_of(problem.dtype);
  if (spans.inner % lanes != 0 || problem.inner * bytes < kSectorBytes) return std::nullopt;
  double taps = 1;
  for (const SpanAxis& axis : spans.axis) taps *= axis.span_of(1);
  const double read_bytes = static_cast<double>(problem.output_count()) * taps * bytes;
  if (problem.reduction != Reduction::kLp && taps >= kManyDirectCells &&
      read_bytes < limits.multiprocessors * kLeastDirectBytesPerMultiprocessor)
    return std::nullopt;
  const double share = static_cast<double>(problem.output_count()) / lanes * taps /
                       (limits.multiprocessors * kDirectThreadsPerMultiprocessor);
  const bool stays_whole =
      taps <= std::clamp<double>(share * kUncutShares, kUncutDirectCells, kDirectCells.end);
  const double cells =
      stays_whole ? taps : std::clamp<double>(share, kDirectCells.begin, kDirectCells.end);
  const std::optional<WideProblem> wide = cut_windows(problem, spans, static_cast<int>(cells));
  if (!wide) return std::nullopt;
  Extent seats = wide->all_pieces();
  seats[kInnerAxis] /= lanes;
  if (volume(seats) > INT32_MAX - kWideThreads) return std::nullopt;
  DirectPlan plan{*wide,
                  {},
                  dense_strides(input_of(*wide)),
                  static_cast<int>(volume(seats)),
                  problem.input_count() * bytes};
  for (int a = 1; a < kBoxAxes; ++a) plan.seats[a - 1] = FastDivisor(seats[a]);
  // Where windows overlap, many loads are repeats, and 16-bit floats leave too few others in
  // flight. Blocks go through small slices in the order of memory, so each asks for its share of
  // the array.
  if (bytes == 2 && wide->pieces == 1 && overlap_of(problem) >= kOverlapToPrefetch &&
      plan.input[kOuterAxis] * bytes <= kLargestPrefetchedSlice) {
    plan.prefetched_bytes =
        static_cast<int>(plan.input_bytes / ceil_div(plan.seat_count, kDirectThreads));
  }
  return plan;
}

}  // namespace pyops::cuda
