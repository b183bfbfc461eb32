#include "cpu/pool/take.h"

#include <atomic>
#include <cstring>
#include <vector>

#include "common/dtype.h"
#include "cpu/pool/bands.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

// Where a tap lies from its window's first. Sums of cells wrap, and are right if they are inside.
struct Tap {
  uint64_t cells;
  int64_t along[kSpatialAxes];
};

struct TakePlan {
  PoolProblem problem;
  std::vector<Tap> taps;  // of a compact index
  int64_t moved_bytes;
  int64_t ahead_bytes;

  explicit TakePlan(const PoolProblem& given) : problem(given) {
    // Each window reads a line of x, unless they lie closer than that.
    const int64_t bytes = bytes_of(problem.dtype);
    const int64_t lines = problem.input_count() * bytes / 64;
    moved_bytes = problem.output_count() * (bytes + problem.index_bytes) +
                  lesser(lines, problem.output_count()) * 64;
    ahead_bytes = lines <= 2 * problem.output_count() ? kAheadBytes : 0;
    if (!problem.compact()) return;
    const auto& [depth, height, width] = problem.axis;
    for (int64_t number = 0; number < problem.tap_count(); ++number) {
      const int64_t row = number / width.kernel;
      const Point at{{row / height.kernel * depth.dilation, row % height.kernel * height.dilation,
                      number % width.kernel * width.dilation}};
      taps.push_back({cells_to(at), {at.at[0], at.at[1], at.at[2]}});
    }
  }

  [[nodiscard]] uint64_t cells_to(const Point& point) const {
    uint64_t cells = 0;
    for (int a = 0; a < kSpatialAxes; ++a) cells = cells * problem.axis[a].input + point.at[a];
    return cells;
  }
};

// A byte for each element that windows may name: with bits, neighbours would wait for each other.
// An element has been read if its byte is the latest stamp, so they seldom need clearing.
class Marks {
 public:
  Marks(uint8_t* stamps, int64_t count) : stamps_(stamps), count_(count) {}

  uint8_t next_stamp() {
    if (stamp_ == UINT8_MAX) {
      std::memset(stamps_, 0, count_);
      stamp_ = 0;
    }
    return ++stamp_;
  }

  [[nodiscard]] uint8_t* data() const { return stamps_; }

 private:
  uint8_t* stamps_;
  int64_t count_;
  uint8_t stamp_ = UINT8_MAX;
};

// Some windows of one outer slice.
struct Part {
  Range<int64_t> pixels;
  Range<int64_t> channels;
};

constexpr uint64_t kNoCell = UINT64_MAX;

// The same as `for_each_cell`, for a compact index and the pixels of one row. `first` is the row's
// first pixel.
template <bool kOneChannel, class Index, class Visit>
void for_each_tap(const TakePlan& plan, const Index* index, int64_t first, const Point& row,
                  const Part part, const Visit visit) {
  const auto [depth, height, width] = plan.problem.axis;
  const int64_t inner = kOneChannel ? 1 : plan.problem.inner;
  const Range<int64_t> channels = kOneChannel ? Range<int64_t>{0, 1} : part.channels;
  const Point start{{depth.start(row.at[0]), height.start(row.at[1]), width.start(0)}};
  const uint64_t first_cell = plan.cells_to(start);
  const Tap* taps = plan.taps.data();
  const int64_t last_tap = std::ssize(plan.taps) - 1;
  const auto holds = [](const Axis& axis, int64_t cell) {
    return static_cast<uint64_t>(cell) < static_cast<uint64_t>(axis.input);
  };
  const bool row_is_inside = start.at[0] >= 0 && start.at[0] + depth.extent() <= depth.input &&
                             start.at[1] >= 0 && start.at[1] + height.extent() <= height.input;
  for (int64_t pixel = part.pixels.end - 1; pixel >= part.pixels.begin; --pixel) {
    const int64_t shift = (pixel - first) * width.stride;
    for (int64_t channel = channels.end - 1; channel >= channels.begin; --channel) {
      const int64_t position = pixel * inner + channel;
      const int64_t number = index[position];
      const Tap& tap = taps[lesser(number, last_tap)];
      const bool is_good = number <= last_tap && holds(width, start.at[2] + shift + tap.along[2]) &&
                           (row_is_inside || (holds(depth, start.at[0] + tap.along[0]) &&
                                              holds(height, start.at[1] + tap.along[1])));
      visit(position, channel, is_good ? first_cell + shift + tap.cells : kNoCell);
    }
  }
}

// Calls `visit(position in the slice of y, channel, cell)` from the last window to the first. The
// cell of a bad index is beyond the plane.
template <bool kOneChannel, class Index, class Visit>
void for_each_cell(const TakePlan& plan, const Index* index, const Part part, const Visit visit) {
  const PoolProblem& problem = plan.problem;
  const auto [pixels, channels] = part;
  if constexpr (!std::is_signed_v<Index>) {
    const int64_t width = problem.axis[2].output;
    Point row = problem.window_at(pixels.end - 1);
    for (int64_t first = pixels.end - 1 - row.at[2]; first + width > pixels.begin; first -= width) {
      const Range<int64_t> in_row{greater(pixels.begin, first), lesser(pixels.end, first + width)};
      for_each_tap<kOneChannel>(plan, index, first, row, {in_row, channels}, visit);
      if (--row.at[1] < 0) row = {{row.at[0] - 1, problem.axis[1].output - 1}};
    }
  } else if constexpr (kOneChannel) {
#pragma GCC unroll 4
    for (int64_t pixel = pixels.end - 1; pixel >= pixels.begin; --pixel) {
      visit(pixel, 0, static_cast<uint64_t>(index[pixel]));
    }
  } else {
    const int64_t inner = problem.inner;
    for (int64_t first = (pixels.end - 1) * inner; first >= pixels.begin * inner; first -= inner) {
      for (int64_t channel = channels.end - 1; channel >= channels.begin; --channel) {
        visit(first + channel, channel, static_cast<uint64_t>(index[first + channel]));
      }
    }
  }
}

// The loops for one kind of element and index. Each goes backwards through all of its memory.
template <class Bits, class Index, bool kOneChannel>
class Taker {
 public:
  // Pixels count through all slices.
  [[gnu::flatten]] static void take(const TakePlan& plan, const Call& call, const Part part) {
    const int64_t plane = plan.problem.output_plane();
    const auto cells = static_cast<uint64_t>(plan.problem.input_plane());
    const auto [begin, end] = part.pixels;
    for (int64_t outer = (end - 1) / plane; (outer + 1) * plane > begin; --outer) {
      const Taker slice(plan, call, outer);
      const Range<int64_t> pixels{greater<int64_t>(begin - outer * plane, 0),
                                  lesser(end - outer * plane, plane)};
      for_each_cell<kOneChannel>(plan, slice.index_, {pixels, part.channels},
                                 [=, &call](int64_t position, int64_t channel, uint64_t cell) {
                                   if (cell < cells) [[likely]] {
                                     slice.y_[position] = slice.read(cell, channel);
                                   } else {
                                     call.fault.record(slice.index_[position]);
                                   }
                                 });
    }
  }

  // Takes each cell of a band once, and returns how many windows named one.
  [[gnu::flatten]] static int64_t take_once(const TakePlan& plan, const Call& call,
                                            Range<int64_t> slices, const Band band,
                                            const Range<int64_t> channels, Marks& marks) {
    const auto cells = static_cast<uint64_t>(plan.problem.input_plane());
    const auto band_cells = static_cast<uint64_t>(band.cells.end - band.cells.begin);
    const int64_t width = kOneChannel ? 1 : channels.end - channels.begin;
    const int64_t first_channel = kOneChannel ? 0 : channels.begin;
    int64_t hits = (slices.end - slices.begin) * (band.pixels.end - band.pixels.begin) * width;
    if (hits == 0) return 0;
    for (int64_t outer = slices.end - 1; outer >= slices.begin; --outer) {
      const Taker slice(plan, call, outer);
      const uint8_t stamp = marks.next_stamp();
      uint8_t* const stamps = marks.data();
      const auto visit = [=, &call, &hits](int64_t position, int64_t channel, uint64_t cell) {
        const uint64_t in_band = cell - band.cells.begin;
        if (in_band < band_cells) [[likely]] {
          uint8_t& mark = stamps[in_band * width + (channel - first_channel)];
          const auto kept = static_cast<Bits>(-static_cast<Bits>(mark != stamp));
          mark = stamp;
          slice.y_[position] = slice.read(cell, channel) & kept;
        } else {
          --hits;
          if (cell >= cells) call.fault.record(slice.index_[position]);
        }
      };
      for_each_cell<kOneChannel>(plan, slice.index_, {band.pixels, channels}, visit);
    }
    return hits;
  }

 private:
  Taker(const TakePlan& plan, const Call& call, int64_t outer)
      : inner_(kOneChannel ? 1 : plan.problem.inner),
        x_(static_cast<const Bits*>(call.data[0]) + outer * plan.problem.input_plane() * inner_),
        ahead_(reinterpret_cast<uintptr_t>(x_) - plan.ahead_bytes),
        index_(static_cast<const Index*>(call.data[1]) +
               outer * plan.problem.output_plane() * inner_),
        y_(static_cast<Bits*>(call.data[2]) + outer * plan.problem.output_plane() * inner_) {}

  // Cells jump between rows, which hides from the hardware that they drift steadily down.
  [[nodiscard]] Bits read(uint64_t cell, int64_t channel) const {
    const uint64_t element = cell * inner_ + channel;
    // NOLINTNEXTLINE(*-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(ahead_ + element * sizeof(Bits)));
    return x_[element];
  }

  int64_t inner_;
  const Bits* x_;
  uintptr_t ahead_;
  const Index* index_;
  Bits* y_;
};

struct Loops {
  void (*take)(const TakePlan&, const Call&, Part);
  int64_t (*take_once)(const TakePlan&, const Call&, Range<int64_t> slices, Band,
                       Range<int64_t> channels, Marks&);
};

Loops loops_for(const PoolProblem& problem) {
  return visit_unsigned(bytes_of(problem.dtype), [&]<class Bits>(Bits) {
    return visit_unsigned(problem.index_bytes, [&]<class Stored>(Stored) {
      using Index =
          std::conditional_t<sizeof(Stored) < sizeof(int32_t), Stored, std::make_signed_t<Stored>>;
      using One = Taker<Bits, Index, true>;
      using Many = Taker<Bits, Index, false>;
      return problem.inner == 1 ? Loops{One::take, One::take_once}
                                : Loops{Many::take, Many::take_once};
    });
  });
}

// Items are `length` things in each of several blocks. Calls `visit(block, its things)`.
template <class Visit>
void for_each_block(Range<int64_t> items, int64_t length, const Visit& visit) {
  for (int64_t block = (items.end - 1) / length; (block + 1) * length > items.begin; --block) {
    visit(block, Range<int64_t>{greater<int64_t>(items.begin - block * length, 0),
                                lesser(items.end - block * length, length)});
  }
}

Range<int64_t> channel_block(const PoolProblem& problem, int64_t width, int64_t block) {
  return {block * width, lesser((block + 1) * width, problem.inner)};
}

// For any indices: groups of outer slices each have marks for a whole slice, in the workspace.
Launch take_once_anywhere(const PoolProblem& problem) {
  const int64_t groups = lesser(problem.outer, kMarkedSlices);
  const int64_t mark_bytes = round_up<int64_t>(problem.input_plane() * problem.inner, 64);
  const auto run = [=, plan = TakePlan(problem), loops = loops_for(problem)](const Call& call) {
    const Band whole{{0, problem.input_plane()}, {0, problem.output_plane()}};
    parallel_for(call.threads, groups, plan.moved_bytes, [&](int64_t begin, int64_t end) {
      Marks marks(static_cast<uint8_t*>(call.workspace) + begin * mark_bytes, mark_bytes);
      loops.take_once(plan, call, {begin * problem.outer / groups, end * problem.outer / groups},
                      whole, {0, problem.inner}, marks);
    });
  };
  return {run, groups * mark_bytes};
}

// Threads share bands and blocks of channels, whose marks fit on their stacks.
struct Marking {
  Bands bands;
  int64_t channels;

  explicit Marking(const PoolProblem& problem) : bands(problem, kMarkedBandBytes / problem.inner) {
    const int64_t most = greater<int64_t>(kScratchBytes / bands.most_cells(), 1);
    channels = ceil_div(problem.inner, ceil_div(problem.inner, most));
  }

  [[nodiscard]] bool fits(const PoolProblem& problem) const {
    return bands.most_cells() <= kScratchBytes &&
           channels >= lesser(problem.inner, kLeastMarkedChannels);
  }
};

}  // namespace

Prepared prepare_take(const PoolProblem& problem, pyops_device /*device*/) {
  const int64_t pixels = problem.outer * problem.output_plane();
  const int64_t width = pixels < kLeastSharedPixels ? kSharedChannels : problem.inner;
  return Launch{[=, plan = TakePlan(problem), loops = loops_for(problem)](const Call& call) {
    const int64_t items = ceil_div(problem.inner, width) * pixels;
    parallel_for(call.threads, items, plan.moved_bytes, [&](int64_t begin, int64_t end) {
      for_each_block({begin, end}, pixels, [&](int64_t block, Range<int64_t> some) {
        loops.take(plan, call, {some, channel_block(problem, width, block)});
      });
    });
  }};
}

bool may_share_cells(const PoolProblem& problem) {
  // An index in the plane may lie outside its window.
  return problem.output_plane() > 1 && !(problem.compact() && has_disjoint_windows(problem));
}

bool has_marks_in_bands(const PoolProblem& problem) { return Marking(problem).fits(problem); }

Prepared prepare_unpool_gradient(const PoolProblem& problem, pyops_device device) {
  if (!may_share_cells(problem)) return prepare_take(problem, device);
  const Marking marking(problem);
  if (!marking.fits(problem)) return take_once_anywhere(problem);
  const int64_t bands = marking.bands.count();
  const int64_t blocks = ceil_div(problem.inner, marking.channels);
  // One band has every cell.
  const Launch anywhere = bands > 1 ? take_once_anywhere(problem) : Launch{};
  const auto run = [=, plan = TakePlan(problem), loops = loops_for(problem)](const Call& call) {
    std::atomic<int64_t> hits = 0;
    const int64_t parts = bands * blocks;
    parallel_for(
        call.threads, problem.outer * parts, plan.moved_bytes, [&](int64_t begin, int64_t end) {
          std::array<uint8_t, kScratchBytes> stamps;
          Marks marks(stamps.data(), marking.bands.most_cells() * marking.channels);
          const auto take = [&](Range<int64_t> slices, int64_t part) {
            return loops.take_once(plan, call, slices, marking.bands.at(part / blocks),
                                   channel_block(problem, marking.channels, part % blocks), marks);
          };
          int64_t own = parts == 1 ? take({begin, end}, 0) : 0;
          for (int64_t item = end - 1; parts > 1 && item >= begin; --item) {
            own += take({item / parts, item / parts + 1}, item % parts);
          }
          hits += own;
        });
    if (hits != problem.output_count() && bands > 1) anywhere.run(call);
  };
  return Launch{run, anywhere.workspace_bytes};
}

}  // namespace pyops::cpu::pool
