#include "cpu/pool/take.h"

#include <cstring>
#include <vector>

#include "common/dtype.h"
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

  explicit TakePlan(const PoolProblem& given) : problem(given) {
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

// Calls `visit(position in y, channel, cell, whether the tap is on the input)` for some windows of
// one row, from the last to the first. `position` is that of the row.
template <bool kOneChannel, class Index, class Visit>
void for_each_tap(const TakePlan& plan, const Index* index, int64_t position, const Point& row,
                  Range<int64_t> windows, const Visit visit) {
  const auto [depth, height, width] = plan.problem.axis;
  const int64_t inner = kOneChannel ? 1 : plan.problem.inner;
  const Point start{{depth.start(row.at[0]), height.start(row.at[1]), width.start(0)}};
  const uint64_t first_cell = plan.cells_to(start);
  const Tap* taps = plan.taps.data();
  const int64_t last_tap = std::ssize(plan.taps) - 1;
  const auto holds = [](const Axis& axis, int64_t cell) {
    return static_cast<uint64_t>(cell) < static_cast<uint64_t>(axis.input);
  };
  const bool row_is_inside = start.at[0] >= 0 && start.at[0] + depth.extent() <= depth.input &&
                             start.at[1] >= 0 && start.at[1] + height.extent() <= height.input;
  for (int64_t window = windows.end - 1; window >= windows.begin; --window) {
    const int64_t shift = window * width.stride;
    for (int64_t channel = inner - 1; channel >= 0; --channel) {
      const int64_t at = position + window * inner + channel;
      const int64_t number = index[at];
      const Tap& tap = taps[lesser(number, last_tap)];
      const bool is_good = number <= last_tap && holds(width, start.at[2] + shift + tap.along[2]) &&
                           (row_is_inside || (holds(depth, start.at[0] + tap.along[0]) &&
                                              holds(height, start.at[1] + tap.along[1])));
      visit(at, channel, static_cast<int64_t>(first_cell + shift + tap.cells), is_good);
    }
  }
}

// Calls `visit(position in y, position in x)` for each good index of some pixels of one outer
// slice, from the last to the first. Positions count from the slice.
template <class Index, class Visit>
void for_each_target(const TakePlan& plan, const Call& call, int64_t outer, Range<int64_t> pixels,
                     const Visit visit) {
  const PoolProblem& problem = plan.problem;
  const int64_t inner = problem.inner;
  const Index* index =
      static_cast<const Index*>(call.data[1]) + outer * problem.output_plane() * inner;
  const auto visit_cell = [=, &call](int64_t position, int64_t channel, int64_t cell,
                                     bool is_good) {
    if (is_good) [[likely]] {
      visit(position, cell * inner + channel);
    } else {
      call.fault.record(index[position]);
    }
  };
  if constexpr (std::is_signed_v<Index>) {
    const auto cells = static_cast<uint64_t>(problem.input_plane());
    const auto visit_at = [&](int64_t position, int64_t channel) {
      const int64_t cell = index[position];
      visit_cell(position, channel, cell, static_cast<uint64_t>(cell) < cells);
    };
    if (inner == 1) {
      for (int64_t pixel = pixels.end - 1; pixel >= pixels.begin; --pixel) visit_at(pixel, 0);
      return;
    }
    for (int64_t pixel = pixels.end - 1; pixel >= pixels.begin; --pixel) {
      for (int64_t channel = inner - 1; channel >= 0; --channel) {
        visit_at(pixel * inner + channel, channel);
      }
    }
  } else {
    const int64_t width = problem.axis[2].output;
    Point row = problem.window_at(pixels.end - 1);
    for (int64_t first = pixels.end - 1 - row.at[2]; first + width > pixels.begin; first -= width) {
      const Range<int64_t> windows{greater<int64_t>(pixels.begin - first, 0),
                                   lesser(pixels.end - first, width)};
      if (inner == 1) {
        for_each_tap<true>(plan, index, first, row, windows, visit_cell);
      } else {
        for_each_tap<false>(plan, index, first * inner, row, windows, visit_cell);
      }
      if (--row.at[1] < 0) row = {{row.at[0] - 1, problem.axis[1].output - 1}};
    }
  }
}

// One outer slice of the operands.
template <class Bits>
struct Slice {
  const Bits* x;
  Bits* y;

  Slice(const PoolProblem& problem, const Call& call, int64_t outer)
      : x(static_cast<const Bits*>(call.data[0]) + outer * problem.input_plane() * problem.inner),
        y(static_cast<Bits*>(call.data[2]) + outer * problem.output_plane() * problem.inner) {}

  // Targets jump between rows, which hides from the hardware that they drift steadily down.
  [[nodiscard]] Bits read(int64_t target) const {
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(x + target) - kAheadBytes;
    __builtin_prefetch(reinterpret_cast<const void*>(ahead));  // NOLINT(*-no-int-to-ptr)
    return x[target];
  }
};

// Items are the pixels of y. Each thread goes backwards through all of its memory.
template <class Bits, class Index>
void take(const TakePlan& plan, const Call& call, int64_t begin, int64_t end) {
  const int64_t plane = plan.problem.output_plane();
  for (int64_t outer = (end - 1) / plane; (outer + 1) * plane > begin; --outer) {
    const Range<int64_t> pixels{greater<int64_t>(begin - outer * plane, 0),
                                lesser(end - outer * plane, plane)};
    const Slice<Bits> slice(plan.problem, call, outer);
    for_each_target<Index>(plan, call, outer, pixels, [slice](int64_t position, int64_t target) {
      slice.y[position] = slice.read(target);
    });
  }
}

// A byte for each element of an outer slice of x: with bits, neighbours would wait for each other.
int64_t mark_bytes(const PoolProblem& problem) {
  return round_up<int64_t>(problem.input_plane() * problem.inner, 64);
}

int64_t mark_groups(const PoolProblem& problem) { return lesser(problem.outer, kMarkedSlices); }

// Items are groups of outer slices, each with its own marks on the elements already read.
template <class Bits, class Index>
void take_once(const TakePlan& plan, const Call& call, int64_t begin, int64_t end) {
  const PoolProblem& problem = plan.problem;
  auto* marks = static_cast<uint8_t*>(call.workspace) + begin * mark_bytes(problem);
  const auto first_of = [&](int64_t group) { return group * problem.outer / mark_groups(problem); };
  for (int64_t outer = first_of(end) - 1; outer >= first_of(begin); --outer) {
    std::memset(marks, 0, mark_bytes(problem));
    const Slice<Bits> slice(problem, call, outer);
    for_each_target<Index>(plan, call, outer, {0, problem.output_plane()},
                           [slice, marks](int64_t position, int64_t target) {
                             const Bits value = slice.read(target);
                             slice.y[position] = marks[target] == 0 ? value : Bits{};
                             marks[target] = 1;
                           });
  }
}

using Loop = void (*)(const TakePlan&, const Call&, int64_t begin, int64_t end);

// `choose` gets the element's and the index's types.
template <class Choose>
Launch launch(const PoolProblem& problem, int64_t items, int64_t cleared_bytes,
              const Choose& choose) {
  const Loop loop = visit_unsigned(bytes_of(problem.dtype), [&](auto bits) {
    return visit_unsigned(problem.index_bytes, [&]<class Index>(Index) -> Loop {
      using Signed = std::make_signed_t<Index>;
      return choose(bits, std::conditional_t<sizeof(Index) < sizeof(int32_t), Index, Signed>{});
    });
  });
  // Each window reads a line of x, unless they lie closer than that.
  const int64_t bytes = bytes_of(problem.dtype);
  const int64_t moved_bytes =
      problem.output_count() * (bytes + problem.index_bytes) +
      lesser(problem.input_count() * bytes / 64, problem.output_count()) * 64 + cleared_bytes;
  return {[plan = TakePlan(problem), items, loop, moved_bytes](const Call& call) {
    parallel_for(call.threads, items, moved_bytes,
                 [&](int64_t begin, int64_t end) { loop(plan, call, begin, end); });
  }};
}

}  // namespace

Prepared prepare_take(const PoolProblem& problem, pyops_device /*device*/) {
  return launch(problem, problem.outer * problem.output_plane(), 0,
                []<class Bits, class Index>(Bits, Index) { return &take<Bits, Index>; });
}

bool may_share_cells(const PoolProblem& problem) {
  // An index in the plane may lie outside its window.
  return problem.output_plane() > 1 && !(problem.compact() && has_disjoint_windows(problem));
}

Prepared prepare_unpool_gradient(const PoolProblem& problem, pyops_device device) {
  if (!may_share_cells(problem)) return prepare_take(problem, device);
  Launch once =
      launch(problem, mark_groups(problem), problem.input_count(),
             []<class Bits, class Index>(Bits, Index) { return &take_once<Bits, Index>; });
  once.workspace_bytes = mark_groups(problem) * mark_bytes(problem);
  return once;
}

}  // namespace pyops::cpu::pool
