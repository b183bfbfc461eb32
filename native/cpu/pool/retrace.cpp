#include "cpu/pool/retrace.h"

#include <cstring>

#include "common/dtype.h"
#include "cpu/pool/tile_loop.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

// Winners are bytes.
constexpr int64_t kMostTaps = 256;
// Room for a vector that overruns, which also keeps the arrays in scratch aligned.
constexpr int64_t kSpare = 64;

// Where a tile of dx lies in scratch. A window has the place of its first tap.
struct Layout {
  Dims pitch{};
  std::array<int64_t, kSpatialAxes> reach{};  // from a window's first tap to its last
  int64_t margin = 0;                         // of zeros before the cells
  int64_t cells = 0;
  int legs = 0;

  Layout(const PoolProblem& problem, const Dims& tile) {
    Dims held = tile;
    Dims windows = tile;
    for (int a = 0; a < kSpatialAxes; ++a) {
      const Axis& axis = problem.axis[a];
      const int dim = dim_of(a);
      windows[dim] = lesser(span_of(axis, tile[dim]), axis.output);
      // Whole lines share the padding between them.
      held[dim] = tile[dim] == axis.input
                      ? greater(axis.input + greater(axis.pad_before, axis.pad_after), axis.output)
                      : span_of(axis, windows[dim]);
    }
    pitch = dense_pitches(held);
    for (int a = 0; a < kSpatialAxes; ++a) {
      reach[a] = (problem.axis[a].extent() - 1) * pitch[dim_of(a)];
      margin = greater(margin, round_up(reach[a], kSpare));
      legs += reach[a] > 0 ? 1 : 0;
    }
    cells = round_up(length_of(windows) + whole_reach(), kSpare) + kSpare;
  }

  [[nodiscard]] int64_t whole_reach() const { return reach[0] + reach[1] + reach[2]; }

  // From a box's first element to just past its last.
  [[nodiscard]] int64_t length_of(const Dims& count) const {
    return dot(count, pitch) - dot({1, 1, 1, 1, 1}, pitch) + 1;
  }

  [[nodiscard]] int64_t bytes() const { return (margin + cells) * 4 + cells * legs; }
};

struct RetracePlan {
  PoolProblem problem;
  Retracer retracer;
  TileGrid grid;  // of dx
  Layout layout;
  KeyOrder order;
  int64_t moved_bytes;
};

// One thread's share of a run.
class RetraceWorker {
 public:
  // NOLINTNEXTLINE(*-member-init): only the scratch in use is cleared
  RetraceWorker(const RetracePlan& plan, const Call& call)
      : plan_(plan),
        problem_(plan.problem),
        loops_(plan.retracer),
        layout_(plan.layout),
        call_(call) {
    cells_ = scratch_.data() + layout_.margin;
    std::memset(scratch_.data(), 0, layout_.margin * sizeof(uint32_t));
  }

  void run(int64_t begin, int64_t end) {
    loop_.run(
        plan_.grid, {begin, end}, plan_.moved_bytes,
        [&](Prefetcher& prefetcher, const Box& tile) { prefetch(prefetcher, tile); },
        [&](const Box& tile) {
          const Box windows = windows_over(problem_, tile);
          choose(windows);
          route(windows, tile);
        });
  }

 private:
  void prefetch(Prefetcher& prefetcher, const Box& tile) const {
    const int bytes = bytes_of(problem_.dtype);
    const Box windows = windows_over(problem_, tile);
    prefetcher.add(call_.data[0], bytes, input_shape(problem_), cells_under(problem_, windows));
    prefetcher.add(call_.data[1], bytes, output_shape(problem_), windows);
    prefetcher.add(call_.data[2], bytes, input_shape(problem_), tile);
  }

  void choose(const Box& windows) {
    const int key_bytes = bytes_of(problem_.dtype);
    lanes_ = loops_.vector_bytes / key_bytes;
    int64_t end = layout_.length_of(windows.count) + layout_.whole_reach();
    std::memset(cells_, 0, (end + kSpare) * key_bytes);
    const Box cells = cells_under(problem_, windows);
    for_each_block(input_shape(problem_), cells, place_of(cells, windows), [&](const Block& block) {
      loops_.load_keys(plan_.order, block, call_.data[0], cells_);
    });
    // W goes first, so that the earliest row, and then the earliest slice, settles a tie.
    for (int a = kSpatialAxes - 1; a >= 0; --a) {
      if (layout_.reach[a] == 0) continue;
      end -= layout_.reach[a];
      loops_.choose(leg(a, 0, end), cells_, winners(a));
    }
  }

  void route(const Box& windows, const Box& tile) {
    lanes_ = loops_.vector_bytes / int{sizeof(float)};
    const int64_t first = place_of(tile, windows);
    const int64_t last = first + layout_.length_of(tile.count);
    std::memset(cells_, 0, (last + kSpare) * sizeof(uint32_t));
    for_each_block(output_shape(problem_), windows, 0,
                   [&](const Block& block) { loops_.load_sums(block, call_.data[1], cells_); });
    int64_t begin = first - layout_.whole_reach();
    for (int a = 0; a < kSpatialAxes; ++a) {
      if (layout_.reach[a] == 0) continue;
      begin += layout_.reach[a];
      loops_.route(leg(a, greater<int64_t>(begin, 0), last), cells_, winners(a));
    }
    for_each_block(input_shape(problem_), tile, first,
                   [&](const Block& block) { loops_.finish(block, cells_, call_.data[2]); });
  }

  [[nodiscard]] int64_t place_of(const Box& cells, const Box& windows) const {
    int64_t place = 0;
    for (int a = 0; a < kSpatialAxes; ++a) {
      const int dim = dim_of(a);
      place += (cells.first[dim] - problem_.axis[a].start(windows.first[dim])) * layout_.pitch[dim];
    }
    return place;
  }

  Leg leg(int a, int64_t begin, int64_t end) {
    const Axis& axis = problem_.axis[a];
    return {axis.kernel, axis.dilation * layout_.pitch[dim_of(a)], begin, end,
            loop_.prefetcher().take(vectors_in(end - begin, lanes_))};
  }

  uint8_t* winners(int axis) {
    auto* bytes = reinterpret_cast<uint8_t*>(cells_ + layout_.cells);
    for (int a = 0; a < axis; ++a) bytes += layout_.reach[a] > 0 ? layout_.cells : 0;
    return bytes;
  }

  // Between a box of an operand and its place in scratch.
  template <class Body>
  void for_each_block(const Dims& shape, const Box& box, int64_t place, const Body& body) {
    loop_.transfer(shape, box, place, layout_.pitch, lanes_, body);
  }

  alignas(64) std::array<uint32_t, kScratchBytes / sizeof(uint32_t)> scratch_;
  const RetracePlan& plan_;
  const PoolProblem& problem_;
  const Retracer& loops_;
  const Layout& layout_;
  const Call& call_;
  uint32_t* cells_;
  int lanes_ = 0;  // of the loops now running
  TileLoop loop_;
};

Estimate estimate(const PoolProblem& problem, int lanes, const Dims& tile) {
  const Layout layout(problem, tile);
  const auto bytes = static_cast<double>(layout.bytes());
  double taps = 0;
  for (const Axis& axis : problem.axis) taps += static_cast<double>(axis.kernel);
  const int element_bytes = bytes_of(problem.dtype);
  const double cycles = cost::kTile +
                        static_cast<double>(layout.cells) / lanes * taps * cost::kRetracedTap +
                        2 * layout.legs * bytes * cost::far_share(bytes) * cost::kFarByte +
                        cost::of_traffic(3 * static_cast<double>(product(tile) * element_bytes)) +
                        cost::of_runs(tile, input_shape(problem), 3 * element_bytes);
  return {cycles, layout.bytes() <= kScratchBytes};
}

}  // namespace

Prepared prepare_retrace(const PoolProblem& problem, const Retracer& retracer) {
  const int lanes = retracer.vector_bytes / int{sizeof(float)};
  if (lanes == 0) return Refusal{"it sums in float32"};
  double footprint = 1;
  for (const Axis& axis : problem.axis) {
    footprint *= static_cast<double>(axis.extent() + axis.pad_before + axis.pad_after);
    if (axis.stride > 1 || axis.kernel > kMostTaps || footprint > kMostRetracedFootprint) {
      return Refusal{"it takes small windows with stride 1"};
    }
  }
  const auto choice = cheapest_tile(input_shape(problem), lanes, [&](const Dims& tile) {
    return estimate(problem, lanes, tile);
  });
  if (!choice) return Refusal{"one window is larger than a tile"};
  const Layout layout(problem, choice->tile);
  if (layout.cells > kMostRetracedCellsPerElement * product(choice->tile) + 4 * kSpare) {
    return Refusal{"a tile would be mostly halo"};
  }
  const RetracePlan plan{
      problem,
      retracer,
      TileGrid(input_shape(problem), choice->tile, TileGrid::kMemoryOrder),
      layout,
      key_order(problem.dtype, Reduction::kMax),
      (2 * problem.input_count() + problem.output_count()) * bytes_of(problem.dtype)};
  return Launch{[plan](const Call& call) {
    parallel_for(call.threads, plan.grid.size(), plan.moved_bytes,
                 [&](int64_t begin, int64_t end) { RetraceWorker(plan, call).run(begin, end); });
  }};
}

}  // namespace pyops::cpu::pool
