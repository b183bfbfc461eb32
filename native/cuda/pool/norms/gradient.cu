// The Lp gradient, and its kernels without shared memory. A thread finds a window's slope. If no
// other window shares its cells, it usually writes them too; otherwise a second pass sums the
// slopes over each cell.
#include "cuda/pool/norms/tiled.h"
#include "cuda/pool/norms/windows.cuh"

namespace pyops::cuda {
namespace {

// Beyond these, a float32 power or a thread's float32 sum loses too much.
constexpr double kGreatestPower = 64;
constexpr int64_t kMostTaps = 1024;
constexpr int kWidestToScatter = 3;

// Calls `visit(offset)` for the cells from this window to the next that no tap reads.
template <class Visit>
__device__ __forceinline__ void for_each_gap(const SpanProblem& problem, const Place& window,
                                             const Visit& visit) {
  const auto& [depth, height, width] = problem.axis;
  const auto along = [&](int a, const auto& next) {
    const SpanAxis& axis = problem.axis[a];
    const Range<int> cells = axis.own_cells(window[a]);
    const int stop = axis.fixed_start(window[a]) + axis.extent;
#pragma unroll 1
    for (int cell = cells.begin; cell < cells.end; ++cell)
      next(cell, cell < stop && axis.has_tap_on(window[a], cell));
  };
  along(0, [&](int d, bool on_slice) {
    along(1, [&](int h, bool on_row) {
      along(2, [&](int w, bool on_cell) {
        if (!(on_slice && on_row && on_cell))
          visit(((d * height.input + h) * width.input + w) * problem.inner);
      });
    });
  });
}

template <class T>
struct LpOperands {
  [[nodiscard]] bool are_aligned() const { return are_chunk_aligned({x, dy, dx}); }

  const T* x;
  const T* dy;
  T* dx;
  Slope<Sum<T>>* slopes;  // null if there is just one pass
};

// The plan's seats are those of y. With `has_gaps`, disjoint windows leave cells out.
template <class Norm, LaneKind kKind, class T = typename Norm::Element>
__global__ void __launch_bounds__(kSpreadThreads, 3)
    find_slopes(const __grid_constant__ SpreadPlan plan, const Norm norm, const LpOperands<T> data,
                bool has_gaps) {
  using Windows = LpWindows<Norm, kKind>;
  using L = typename Windows::L;
  using Cells = typename Windows::Cells;
  const Windows windows(plan);
  const L& lanes = windows.lanes;
  if (!lanes.exist()) return;
  const auto dy = lanes.template load<L::kWindows>(windows.in_pooled(data.dy), plan.output_slice);
  typename Windows::Sums sums{};
  if (norm.arguments.p != 1) sums = windows.sums(norm, data.x);
  Pack<Slope<Sum<T>>, L::kWindows> slopes;
#pragma unroll
  for (int n = 0; n < L::kWindows; ++n) slopes.at[n] = norm.slope(sums[n], dy.at[n]);
  if (data.slopes != nullptr) {
    lanes.store(windows.in_pooled(data.slopes), plan.output_slice, slopes);
    return;
  }

  T* dx = windows.in_unpooled(data.dx);
  windows.for_each_tap(data.x, [&](uint32_t offset, Cells cells) {
#pragma unroll
    for (int n = 0; n < L::kCells; ++n) {
      const Sum<T> value = cells.at[n];
      const Sum<T> gradient = norm.gradient(slopes.at[n / L::kCellsPerWindow], value);
      cells.at[n] = static_cast<T>(value == 0 ? 0 : gradient);
    }
    lanes.store(dx + offset, plan.input_slice, cells);
  });
  if (!has_gaps) return;
  for_each_gap(plan.problem, windows.window, [&](int offset) {
    // A row of pairs has no gaps within it.
    if (kKind != LaneKind::kPairs || offset % L::kCells == 0)
      lanes.store(dx + offset, plan.input_slice, Cells{});
  });
}

template <class Norm, class T = typename Norm::Element>
__global__ void __launch_bounds__(kSpreadThreads)
    slopes_from_sums(const Norm norm, const typename Norm::State* sums, int64_t count,
                     const LpOperands<T> data) {
  const int64_t position = global_thread();
  if (position < count) data.slopes[position] = norm.slope(sums[position], data.dy[position]);
}

// The plan's seats are those of x.
template <class Norm, class T = typename Norm::Element>
__global__ void __launch_bounds__(kSpreadThreads)
    spread_slopes(const __grid_constant__ SpreadPlan plan, const Norm norm,
                  const LpOperands<T> data) {
  using L = LpLanes<T, LaneKind::kSlices>;
  const auto& [depth, height, width] = plan.problem.axis;
  uint32_t group = blockIdx.x * kSpreadThreads + threadIdx.x;
  Place cell;
  const int channel = take_place(plan, group, cell);
  const L lanes(plan, group);
  if (!lanes.exist()) return;
  const int position =
      ((cell[0] * height.input + cell[1]) * width.input + cell[2]) * plan.problem.inner + channel;
  auto cells = lanes.template load<L::kCells>(lanes.in(data.x, plan.input_slice, position),
                                              plan.input_slice);
  const auto* all_slopes = lanes.in(data.slopes, plan.output_slice, channel);
  Sum<T> sums[L::kCells] = {};
  const Range<int> rows = windows_over(height, cell[1]);
  const Range<int> row = windows_over(width, cell[2]);
  for_each_window_on(depth, cell[0], windows_over(depth, cell[0]), [&](int d) {
    for_each_window_on(height, cell[1], rows, [&](int h) {
      for_each_window_on(width, cell[2], row, [&](int w) {
        const int offset = ((d * height.output + h) * width.output + w) * plan.problem.inner;
        const auto slopes = lanes.template load<L::kCells>(all_slopes + offset, plan.output_slice);
#pragma unroll
        for (int n = 0; n < L::kCells; ++n) sums[n] += norm.gradient(slopes.at[n], cells.at[n]);
      });
    });
  });
#pragma unroll
  for (int n = 0; n < L::kCells; ++n)
    cells.at[n] = static_cast<T>(static_cast<Sum<T>>(cells.at[n]) == 0 ? 0 : sums[n]);
  lanes.store(lanes.in(data.dx, plan.input_slice, position), plan.input_slice, cells);
}

// The passes of one problem.
template <class Norm, class T = typename Norm::Element>
class LpGradient {
 public:
  LpGradient(const PoolProblem& problem, const SpanProblem& spans, const Norm& norm)
      : problem_(problem), spans_(spans), norm_(norm) {}

  [[nodiscard]] Launch window_by_window() const {
    const Pass find =
        in_widest_lanes<Norm, true>(problem_, [&](auto kind) { return finding<kind>(); });
    // Neighbouring threads of wide windows would write a few bytes of each sector at a time.
    const bool scatters = spans_.inner * int64_t{sizeof(T)} < kSectorBytes &&
                          spans_.axis[2].kernel > kWidestToScatter;
    if (scatters || spans_.most_windows_over_a_cell() > 1) return then_spreading(find, 0);
    return {[find](const Call& call) { find(call, operands_of(call, nullptr)); }};
  }

  // `sum` leaves each window's State in its second operand.
  [[nodiscard]] Launch from_sums(const Launch& sum) const {
    using State = typename Norm::State;
    const int64_t count = problem_.output_count();
    const int64_t offset = round_up(sum.workspace_bytes, kWorkspaceAlignment);
    const auto find = [sum, count, offset, norm = norm_](Call call, const LpOperands<T>& data) {
      auto* sums = reinterpret_cast<State*>(static_cast<char*>(call.workspace) + offset);
      const std::array<void*, 2> operands{call.data[0], sums};
      call.data = operands.data();
      sum.run(call);
      launch(slopes_from_sums<Norm>, {ceil_div<int64_t>(count, kSpreadThreads), kSpreadThreads},
             call.stream, norm, static_cast<const State*>(sums), count, data);
    };
    return then_spreading(find, offset + count * int{sizeof(State)});
  }

 private:
  using Pass = std::function<void(const Call&, const LpOperands<T>&)>;

  static LpOperands<T> operands_of(const Call& call, void* slopes) {
    return {static_cast<const T*>(call.data[0]), static_cast<const T*>(call.data[1]),
            static_cast<T*>(call.data[2]), static_cast<Slope<Sum<T>>*>(slopes)};
  }

  template <LaneKind kKind>
  [[nodiscard]] Pass finding() const {
    const bool has_gaps = std::ranges::any_of(spans_.axis, [](const SpanAxis& axis) {
      return axis.extent > axis.kernel || axis.start(1) > axis.start(0) + axis.extent ||
             axis.cells(axis.output - 1).end < axis.input;
    });
    return [plan = LpLanes<T, kKind>::plan(problem_, spans_, &SpanAxis::output), norm = norm_,
            has_gaps](const Call& call, const LpOperands<T>& data) {
      launch(find_slopes<Norm, kKind>, plan.grid, call.stream, plan, norm, data, has_gaps);
    };
  }

  // The slopes follow the `find_bytes` of workspace that finding them takes.
  [[nodiscard]] Launch then_spreading(const Pass& find, int64_t find_bytes) const {
    const int64_t offset = round_up(find_bytes, kWorkspaceAlignment);
    const SpreadPlan plan = LpLanes<T, LaneKind::kSlices>::plan(problem_, spans_, &SpanAxis::input);
    const auto run = [find, plan, norm = norm_, offset](const Call& call) {
      const LpOperands<T> data = operands_of(call, static_cast<char*>(call.workspace) + offset);
      find(call, data);
      launch(spread_slopes<Norm>, plan.grid, call.stream, plan, norm, data);
    };
    return {run, offset + problem_.output_count() * int{sizeof(Slope<Sum<T>>)}};
  }

  const PoolProblem& problem_;
  const SpanProblem& spans_;
  Norm norm_;
};

// Where a thread reads vectors and no other shares its cells, it needs no shared memory.
bool suits_vectors_of_windows(const PoolProblem& problem, const SpanProblem& spans) {
  return is_small_low_norm(problem) &&
         (has_channel_vectors(problem) || has_rows_of_pairs(problem)) && problem.tap_count() > 1 &&
         spans.most_windows_over_a_cell() == 1;
}

// A tile would leave their long sums to few threads.
bool has_few_long_windows(const PoolProblem& problem) {
  constexpr int64_t kLongestForTiles = 64;
  constexpr double kMuchOverlap = 4;
  const auto is_long = [](const Axis& axis) { return axis.kernel > kLongestForTiles; };
  return std::ranges::any_of(problem.axis, is_long) && overlap_of(problem) < kMuchOverlap;
}

}  // namespace

Prepared prepare_lp_gradient(const PoolProblem& problem, pyops_device device) {
  const std::optional<SpanProblem> spans = SpanProblem::of(problem);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  if (!SpreadPlan::fits(problem)) return Refusal{SpreadPlan::kRefusal};
  if (!has_reducer(problem.p) || problem.p > kGreatestPower)
    return Refusal{"p is too far from 1 for float32"};
  if (!suits_vectors_of_windows(problem, *spans)) {
    if (std::optional<Launch> launch = l2_gradient_in_strips(problem, device)) return *launch;
    if (!has_few_long_windows(problem)) {
      if (std::optional<Launch> launch = lp_gradient_in_tiles(problem, device)) return *launch;
    }
  }
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    return visit_norm<Native<Stored>>(problem.p, [&]<class Norm>(const Norm& norm) -> Prepared {
      const LpGradient<Norm> gradient(problem, *spans, norm);
      if (problem.tap_count() > kFewLpTaps) {
        const Prepared sum = prepare_wide(problem, device, /*keeps_sums=*/true);
        if (const auto* launch = std::get_if<Launch>(&sum)) return gradient.from_sums(*launch);
        if (problem.tap_count() > kMostTaps) return sum;
      }
      return gradient.window_by_window();
    });
  });
}

}  // namespace pyops::cuda
