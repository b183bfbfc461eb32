#include "common/pool_plain.h"
#include "cuda/dependent_launch.cuh"
#include "cuda/pool/plain/scatter.h"
#include "cuda/pool/stray_flags.cuh"

namespace pyops::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kBlocksPerMultiprocessor = 4;
// The cells of dx that a warp sums at a time.
constexpr int kSpan = 512;

// Whether the cell is within the window's extent on every axis.
__device__ bool is_near(const PoolProblem& problem, const Point& window, int64_t cell) {
  bool near = true;
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const Axis& axis = problem.axis[a];
    const Range<int64_t> span{axis.start(window.at[a]), axis.stop(window.at[a])};
    near = near && span.holds(cell % axis.input);
    cell /= axis.input;
  }
  return near;
}

// A run of windows, in row-major order, that includes every one over this run of cells.
__device__ Range<int64_t> windows_near(const PoolProblem& problem, Range<int64_t> cells) {
  int64_t cells_per_step = problem.input_plane();
  int64_t windows_per_step = problem.output_plane();
  for (const Axis& axis : problem.axis) {
    cells_per_step /= axis.input;
    windows_per_step /= axis.output;
    if (axis.input == 1) continue;
    if (windows_per_step * axis.output != problem.output_plane()) break;
    const Range<int64_t> steps =
        axis.windows_over({cells.begin / cells_per_step, (cells.end - 1) / cells_per_step + 1});
    return {steps.begin * windows_per_step, steps.end * windows_per_step};
  }
  return {0, problem.output_plane()};
}

template <class T>
struct Operands {
  const T* dy;
  const void* index;
  T* dx;
  Renumbering renumbering;
};

// One warp sums these cells of one channel of one plane, adding in the order of the windows.
template <class T>
__device__ void sum_span(const PoolProblem& problem, const Operands<T>& data, int64_t plane,
                         Range<int64_t> cells, Range<int64_t> windows, Wide<T>* sums) {
  const int lane = threadIdx.x % kWarpSize;
  const int64_t outer = plane / problem.inner;
  const int64_t channel = plane % problem.inner;
  for (int i = lane; i < kSpan; i += kWarpSize) sums[i] = 0;
  __syncwarp();
  for (int64_t first = windows.begin; first < windows.end; first += kWarpSize) {
    const int64_t window = first + lane;
    const int64_t position = (outer * problem.output_plane() + window) * problem.inner + channel;
    int64_t cell = kBadIndex;
    if (window < windows.end) {
      cell = load_index(data.index, problem.index_bytes, position);
      if (data.renumbering.is_needed()) cell = data.renumbering(cell);
      if (problem.compact()) cell = cell_of(problem, problem.window_at(window), cell);
    }
    const bool hit = cell >= cells.begin && cell < cells.end;
    const Wide<T> value = hit ? static_cast<Wide<T>>(data.dy[position]) : Wide<T>{};
    for (unsigned turns = __ballot_sync(kAllLanes, hit); turns != 0; turns &= turns - 1) {
      if (lane == __ffs(turns) - 1) sums[cell - cells.begin] += value;
      __syncwarp();
    }
  }
  for (int64_t cell = cells.begin + lane; cell < cells.end; cell += kWarpSize) {
    data.dx[(outer * problem.input_plane() + cell) * problem.inner + channel] =
        static_cast<T>(sums[cell - cells.begin]);
  }
}

// With a flag raised, every span looks at every window of its plane.
template <class T>
__global__ void __launch_bounds__(kThreads)
    scatter_plainly(const PoolProblem problem, const Operands<T> data, const uint8_t* flags,
                    int64_t flag_count, bool only_if_flagged) {
  __shared__ Wide<T> sums[kWarps][kSpan];
  wait_for_previous_kernel();
  const bool flagged = any_flag(flags, flag_count);
  if (only_if_flagged && !flagged) return;
  const int64_t spans = ceil_div<int64_t>(problem.input_plane(), kSpan);
  for (int64_t job = global_thread() / kWarpSize; job < problem.outer * problem.inner * spans;
       job += global_threads() / kWarpSize) {
    const int64_t first = job % spans * kSpan;
    const Range<int64_t> cells{first, lesser(first + kSpan, problem.input_plane())};
    const Range<int64_t> windows =
        flagged ? Range<int64_t>{0, problem.output_plane()} : windows_near(problem, cells);
    sum_span(problem, data, job / spans, cells, windows, sums[threadIdx.x / kWarpSize]);
  }
}

// Records bad indices, and flags those outside their windows.
__global__ void __launch_bounds__(kThreads)
    inspect_indices(const PoolProblem problem, const void* index, uint8_t* flags, FaultSink fault) {
  bool stray = false;
  for (int64_t i = global_thread(); i < problem.output_count(); i += global_threads()) {
    const Point window = problem.window_at(i / problem.inner % problem.output_plane());
    const int64_t stored = load_index(index, problem.index_bytes, i);
    const int64_t cell = cell_of(problem, window, stored);
    if (cell == kBadIndex) fault.record(stored);
    stray = stray || (cell != kBadIndex && !is_near(problem, window, cell));
  }
  stray = __syncthreads_or(stray) != 0;
  if (threadIdx.x == 0) flags[blockIdx.x] = stray;
}

void queue_scatter(const PoolProblem& problem, int64_t flag_count, const Call& call,
                   const Grid& grid, bool only_if_flagged, const Renumbering& renumbering = {}) {
  visit_summable(problem.dtype, [&]<class T>(T) {
    const Operands<T> data{static_cast<const T*>(call.data[0]), call.data[1],
                           static_cast<T*>(call.data[2]), renumbering};
    launch(scatter_plainly<T>, grid, call.stream, problem, data,
           static_cast<const uint8_t*>(call.workspace), flag_count, only_if_flagged);
  });
}

}  // namespace

Prepared prepare_plain_scatter(const PoolProblem& problem, pyops_device device) {
  const int blocks = limits_of(device).multiprocessors * kBlocksPerMultiprocessor;
  const auto run = [problem, blocks](const Call& call) {
    launch(inspect_indices, {blocks, kThreads}, call.stream, problem, call.data[1],
           static_cast<uint8_t*>(call.workspace), call.fault);
    queue_scatter(problem, blocks, call, {blocks, kThreads}, /*only_if_flagged=*/false);
  };
  return Launch{run, blocks};
}

void queue_repair_of_strays(const PoolProblem& problem, int64_t flag_count, const Call& call,
                            const DeviceLimits& limits, const Renumbering& renumbering) {
  queue_scatter(problem, flag_count, call,
                {limits.multiprocessors, kThreads, 0, limits.can_start_early},
                /*only_if_flagged=*/true, renumbering);
}

}  // namespace pyops::cuda
