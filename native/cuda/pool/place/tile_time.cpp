// The constants are fitted to an H100's times.
#include "cuda/pool/place/tile_time.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cuda/pool/place/index_rule.h"

namespace pyops::cuda {
namespace {

// In instructions.
constexpr double kPerThread = 44;
constexpr double kPerThreadOfCut = 200;
constexpr double kPerTurn = 46;
constexpr double kPerPhase = 50;
constexpr double kPerRun = 37;
constexpr double kPerRunEnd = 23;
constexpr double kPerRunOfY = 10;
constexpr double kPerClearedByte = 0.96;
constexpr double kPerLoadedByte = 0.33;
constexpr double kPerZeroedByte = 1.2;
constexpr double kPerFetchedCell = 15;
constexpr double kPerStagedCell = 0.96;
constexpr double kPerClaim = 770;
// The same, for a whole batch.
constexpr double kPerAxis = 52;
constexpr double kPerTapDigit = 95;
constexpr double kPerTap = 91;
constexpr double kPerRival = 59;
constexpr double kPerRenumbering = 140;
constexpr double kPerFloatSum = 42;
constexpr double kPerAtomic = 200;
constexpr double kPerSecondPass = 70;
constexpr double kPerPatch = 850;
// In microseconds.
constexpr double kLaunch = 4.6;
constexpr double kSecondLaunch = 2.2;
constexpr double kBlockLatency = 1.1;
constexpr double kLoadLatency = 0.36;
constexpr double kPrefetchedLatency = 0.098;
constexpr double kGatherLatency = 0.79;
constexpr double kInstructionLatency = 0.001;
constexpr double kCacheLatency = 0.33;
// What fails to overlap.
constexpr double kSerialShare = 0.5;
constexpr double kShareOfLastBlock = 0.4;
// Traffic beyond the arrays themselves.
constexpr double kShareOfHalo = 0.015;
constexpr double kBytesPerBlock = 52;
constexpr double kBytesPerSplitRun = 84;
constexpr double kBytesPerSplitLine = 4;
constexpr double kBytesPerGather = 80;
constexpr double kBytesPerRunOfY = 19;
constexpr double kBytesPerClaim = 150;
constexpr double kTrafficOfLatePatch = 2.7;
constexpr double kZerosInCache = 29e6;
constexpr double kZerosLeavingCache = 67e6;
// Memory is slower for blocks that come back to it, take pieces of many rows or have few threads.
constexpr double kLossPerDoubledTurns = 0.053;
constexpr double kLossOfRuns = 0.026;
constexpr double kLossPerDoubledStores = 0.0094;
constexpr double kLostThreads = 2;

constexpr double kBytesPerMicrosecond = 3.4e6;
constexpr double kInstructionsPerMicrosecond = 320e3;  // of a multiprocessor
// As the kernels' registers allow.
constexpr int kResidentThreads = 1024;
constexpr std::array kThreadLimits{64, 128, 192, 256, 320, kMostPlaceThreads};
constexpr int kSystemBytes = 1 << 10;  // of shared memory, for each block
constexpr int kLeastCacheBytes = 28 << 10;

// The runs of a box that has several.
struct RunCount {
  RunCount(const Extent& array, const Extent& box, int bytes) {
    const BoxShape shape(array, box, 1, /*spaced=*/false);
    if (shape.runs == 1) return;
    runs = static_cast<double>(shape.runs);
    const int64_t pitch = shape.run_length / box[shape.run_axis] * array[shape.run_axis];
    offsets = (pitch | shape.run_length) * bytes;
  }

  [[nodiscard]] double splitting(int grain) const { return offsets % grain != 0 ? runs : 0; }

  double runs = 0;
  int64_t offsets = 0;  // has the low bits that any end of a run may have
};

// What a block does, however many threads it has.
class BlockWork {
 public:
  BlockWork(const PlaceProblem& problem, const PlaceTiling& tiling)
      : problem_(problem),
        tiling_(tiling),
        is_boxed_(problem.method == Method::kBox),
        gathers_(!is_boxed_ && !problem.writes_x()),
        cells_(product(tiling.cells)),
        windows_(product(tiling.windows)) {
    const int window_bytes = problem.bytes + problem.index_bytes;
    const double all_windows = product(problem.output);
    const double x_bytes = product(problem.input) * problem.bytes;
    const double runs_of_y = greater(RunCount(problem.output, tiling.windows, 1).runs, 1.0);
    instructions_ = round_up(tiling.walk.seats, kWarpSize) * per_batch() + runs_of_y * kPerRunOfY;
    wasted_ = kBytesPerBlock + runs_of_y * kBytesPerRunOfY +
              kShareOfHalo * (windows_ - all_windows / tiling.blocks) * window_bytes;
    if (is_boxed_) count_box();
    if (problem.writes_x()) count_stores();
    if (problem.method == Method::kMarks) {
      instructions_ += claims() * kPerClaim;
      wasted_ += claims() * kBytesPerClaim;
    }
    if (!is_boxed_)
      named_bytes_ = -x_bytes * std::expm1(-named_cells() * kBytesPerGather / x_bytes);
    bytes_ = all_windows * window_bytes + tiling.blocks * wasted_ +
             (gathers_ ? named_bytes_ : x_bytes * (problem.searches() ? 2 : 1));
    if (runs_of_y > 1) bytes_ *= 1 + kLossOfRuns;
    const double gathered = gathers_ ? named_bytes_ / all_windows : 0;
    loaded_bytes_ = windows_ * (problem.writes_x() ? window_bytes : problem.index_bytes + gathered);
  }

  // Instructions, latency and traffic each bound it, and they overlap only in part.
  [[nodiscard]] double microseconds(int threads, int shared_bytes,
                                    const DeviceLimits& limits) const {
    const double turns = ceil_div(tiling_.walk.seats, threads);
    const double per_thread = instructions_per_thread(threads, turns);
    const double life = per_thread * kInstructionLatency + latency(turns);
    const double blocks = std::ceil(tiling_.blocks / limits.multiprocessors);
    const int reserved_bytes = shared_bytes + kSystemBytes;
    const double fitting = std::clamp(limits.shared_bytes_per_multiprocessor / reserved_bytes, 1,
                                      kResidentThreads / threads);
    const double resident = lesser(fitting, blocks);

    const double busy = blocks * threads * per_thread / kInstructionsPerMicrosecond;
    const double waiting = life * std::ceil(blocks / resident);
    const double moving = traffic(threads, turns, resident * limits.multiprocessors);
    // Loads that are under way need room in what shared memory leaves of the L1 cache.
    const double cache_bytes =
        limits.shared_bytes_per_multiprocessor + kLeastCacheBytes - resident * reserved_bytes;
    const double queuing = blocks * loaded_bytes_ / cache_bytes * kCacheLatency;
    const bool launches_twice = tiling_.needs_repair || problem_.method == Method::kMarks;
    return kLaunch + (launches_twice ? kSecondLaunch : 0) +
           std::sqrt(busy * busy + waiting * waiting + moving * moving + queuing * queuing) +
           kShareOfLastBlock * life * resident / fitting +
           kSerialShare * lesser(busy, moving) / resident;
  }

 private:
  void count_box() {
    const double box = product(tiling_.box);
    instructions_ += box * held_bytes(problem_.clash, problem_.bytes) * kPerClearedByte;
    if (!problem_.loads_x()) return;
    instructions_ += box * problem_.bytes * kPerLoadedByte +
                     RunCount(problem_.input, tiling_.box, 1).runs * kPerRun;
    wasted_ += kShareOfHalo * (box - cells_) * problem_.bytes;
  }

  void count_stores() {
    const RunCount stored(problem_.input, tiling_.cells, problem_.bytes);
    instructions_ += cells_ * per_stored_cell() + stored.runs * kPerRun +
                     stored.splitting(kChunkBytes) * kPerRunEnd * kChunkBytes / problem_.bytes;
    wasted_ += stored.splitting(kSectorBytes) * kBytesPerSplitRun +
               stored.splitting(kLineBytes) * kBytesPerSplitLine;
    stored_bytes_ = cells_ * problem_.bytes;
    stored_lines_ = stored_bytes_ / kLineBytes + stored.splitting(kLineBytes) / 2;
  }

  [[nodiscard]] double instructions_per_thread(int threads, double turns) const {
    const double phases = problem_.has_phases() ? product(problem_.phases) : 0;
    return kPerThread + (tiling_.has_whole_slices ? 0 : kPerThreadOfCut) +
           turns * (kPerTurn + kPerPhase * phases) + instructions_ / threads;
  }

  // In microseconds, as the next one is.
  [[nodiscard]] double latency(double turns) const {
    const double per_turn = (tiling_.prefetches_y ? kPrefetchedLatency : kLoadLatency) +
                            (gathers_ ? kGatherLatency : 0);
    return kBlockLatency + turns * per_turn;
  }

  [[nodiscard]] double traffic(int threads, double turns, double running_blocks) const {
    // A patch is dear if the other blocks' zeros have pushed its own out of the L2 cache.
    const double zeros = problem_.patches() ? running_blocks * stored_lines_ * kLineBytes : 0;
    const double late = std::clamp((zeros - kZerosInCache) / kZerosLeavingCache, 0.0, 1.0);
    const double stores = stored_bytes_ / kChunkBytes / threads;
    const double loss = kLossPerDoubledTurns * std::log2(turns) +
                        kLossPerDoubledStores * std::log2(1 + stores) + kLostThreads / threads;
    return (bytes_ + late * named_bytes_ * kTrafficOfLatePatch) * (1 + loss) / kBytesPerMicrosecond;
  }

  [[nodiscard]] double rivals() const {
    return problem_.method == Method::kRivals ? problem_.rivals : 0;
  }

  [[nodiscard]] double finding_per_batch() const {
    if (!problem_.searches())
      return (problem_.compact ? kPerTapDigit : kPerAxis) * count_digits(problem_, tiling_);
    double taps = 1;
    for (const SpanAxis& axis : problem_.spans.axis) taps *= axis.kernel;
    return kPerTap * taps;
  }

  [[nodiscard]] double per_batch() const {
    double cost = finding_per_batch() + kPerRival * rivals();
    if (problem_.renumbering.is_needed()) cost += kPerRenumbering;
    if (is_boxed_ && problem_.clash != Clash::kImpossible)
      cost += problem_.has_phases() ? kPerFloatSum : kPerAtomic;
    if (!problem_.writes_x() && problem_.method != Method::kDirect) cost += kPerSecondPass;
    return cost + (problem_.patches() ? kPerPatch : 0);
  }

  [[nodiscard]] double per_stored_cell() const {
    if (problem_.patches()) return kPerZeroedByte * problem_.bytes;
    if (stages_values(problem_)) return kPerStagedCell;
    return problem_.clash == Clash::kLastWins && !packs_ranks(problem_) ? kPerFetchedCell : 0;
  }

  // About this many cells are the maximum of some window.
  [[nodiscard]] double named_cells() const {
    double cells = product(problem_.output);
    for (const SpanAxis& axis : problem_.spans.axis)
      cells *= lesser(2.0 * axis.input / (axis.kernel + 1.0) / axis.output, 1.0);
    return cells;
  }

  // The same for the windows of one tile.
  [[nodiscard]] double claims() const {
    double claims = windows_;
    for (int a = 1; a <= kSpatialAxes; ++a) {
      const double most = problem_.rivalry[a - 1].most;
      claims *= lesser((1 + most / tiling_.windows[a]) / (1 + most / 2), 1.0);
    }
    return claims;
  }

  const PlaceProblem& problem_;
  const PlaceTiling& tiling_;
  bool is_boxed_;
  bool gathers_;
  // Of one block.
  double cells_;
  double windows_;
  double instructions_ = 0;
  double wasted_ = 0;  // bytes of traffic
  double loaded_bytes_ = 0;
  double stored_bytes_ = 0;
  double stored_lines_ = 0;
  // Of all blocks.
  double named_bytes_ = 0;  // of x, around the cells that windows name
  double bytes_ = 0;
};

// A count worth trying for this limit. Some methods have needs of their own.
int threads_near(int limit, const PlaceProblem& problem, int seats) {
  constexpr int kFewest = kThreadLimits.front();
  if (problem.method == Method::kMarks) return greater(round_up(seats, kWarpSize), kFewest);
  if (problem.method == Method::kDirect) {
    // With so few bytes for a window, instructions set the time, so threads share their set-up.
    constexpr int kFewBytes = 6;
    return threads_for(seats, problem.bytes + problem.index_bytes <= kFewBytes ? 128 : 256);
  }
  // Threads without a seat still help to move cells.
  constexpr int kMostWithoutSeats = 256;
  const bool adds_movers = limit <= kMostWithoutSeats && 2 * seats < limit;
  return greater(adds_movers ? limit : threads_for(seats, limit),
                 problem.patches() ? 2 * kFewest : kFewest);
}

}  // namespace

bool choose_threads(const PlaceProblem& problem, const DeviceLimits& limits, PlaceTiling& tiling) {
  const BlockWork work(problem, tiling);
  const int spare_bytes =
      problem.method == Method::kBox ? held_bytes(problem.clash, problem.bytes) : 0;
  tiling.microseconds = INFINITY;
  int tried = 0;
  for (const int limit : kThreadLimits) {
    const int threads = threads_near(limit, problem, tiling.walk.seats);
    const int shared_bytes = tiling.parts.spares + threads * spare_bytes;
    if (std::exchange(tried, threads) == threads || threads > kMostPlaceThreads ||
        shared_bytes > limits.shared_bytes_per_block)
      continue;
    const double time = work.microseconds(threads, shared_bytes, limits);
    if (time < tiling.microseconds) {
      tiling.microseconds = time;
      tiling.threads = threads;
      tiling.shared_bytes = shared_bytes;
    }
  }
  return std::isfinite(tiling.microseconds);
}

double second_launch_microseconds() { return kSecondLaunch; }

}  // namespace pyops::cuda
