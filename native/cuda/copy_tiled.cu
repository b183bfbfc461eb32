// The strided copy through shared memory: load a tile's runs, rearrange them, store its runs.
#include "cuda/copy.h"
#include "cuda/copy_tiling.h"
#include "cuda/launch.cuh"
#include "cuda/runtime.h"

namespace pyops::cuda {
namespace {

constexpr int kMostThreads = 256;
// The loads from shared memory that a thread has in flight.
constexpr int kWalkBatch = 4;

__device__ __forceinline__ void start_chunk_load(int shared, const char* address) {
#if __CUDA_ARCH__ >= 800
  const auto target = static_cast<unsigned>(__cvta_generic_to_shared(shared_at<char>(shared)));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(address) : "memory");
#else
  *shared_at<uint4>(shared) = *reinterpret_cast<const uint4*>(address);
#endif
}

__device__ __forceinline__ void finish_chunk_loads() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// The bytes in this many steps, or at least a run's.
__device__ __forceinline__ int steps_to_bytes(int64_t steps, int stride, int run_bytes) {
  return static_cast<int>(lesser<int64_t>(greater<int64_t>(steps, 0), run_bytes)) * stride;
}

__device__ __forceinline__ Run locate_run(const CopyTiling& tiling, const TileSide& side,
                                          const char* operand, uint32_t run, bool is_source) {
  uint32_t tile = blockIdx.x;
  int64_t offset = side.offset + side.run_start;
  int shared = 0;
  int64_t coordinates[CopyProblem::kBounds] = {};
  Range<int> bytes{0, side.run_bytes};
#pragma unroll 1
  for (int a = 0; a < tiling.rank; ++a) {
    const CopyTiling::Axis& axis = tiling.axes[a];
    const uint32_t within = side.axes[a].runs.take_digit(run);
    const int64_t index = int64_t{axis.tiles.take_digit(tile)} * axis.extent + within;
    offset += index * side.axes[a].stride;
    shared += static_cast<int>(within) * side.axes[a].shared_stride;
    if (index >= axis.size) bytes.end = 0;
    if (a == side.cut_axis) {
      bytes.end = lesser(
          bytes.end, steps_to_bytes(axis.size - index, side.axes[a].shared_stride, side.run_bytes));
    }
    if (side.bounded && axis.bound != kUnbounded) {
#pragma unroll
      for (int b = 0; b < CopyProblem::kBounds; ++b) {
        coordinates[b] += axis.bound == b ? index * axis.weight : 0;
      }
    }
  }
  if (side.bounded) {
#pragma unroll
    for (int b = 0; b < CopyProblem::kBounds; ++b) {
      const Range<int64_t> steps{tiling.bounds[b].begin - coordinates[b],
                                 tiling.bounds[b].end - coordinates[b]};
      if (b == side.run_bound) {
        bytes.begin = steps_to_bytes(steps.begin, side.run_bound_stride, side.run_bytes);
        bytes.end =
            lesser(bytes.end, steps_to_bytes(steps.end, side.run_bound_stride, side.run_bytes));
      } else if (!steps.holds(0)) {
        bytes.end = 0;
      }
    }
  }
  const int skew = static_cast<int>((reinterpret_cast<uintptr_t>(operand) + offset) % kChunkBytes);
  shared += side.buffer + ((skew - shared) & (kChunkBytes - 1));
  offset -= skew;
  bytes = bytes.begin < bytes.end ? Range<int>{bytes.begin + skew, bytes.end + skew} : Range<int>{};
  const bool at_edge = is_source && (offset < tiling.source_span.begin ||
                                     offset + bytes.end + kChunkBytes > tiling.source_span.end);
  return {offset, static_cast<uint16_t>(shared), static_cast<uint16_t>(bytes.begin),
          static_cast<uint16_t>(bytes.end), at_edge};
}

// Calls `visit(run, at, shared)` for this thread's chunks, each `at` bytes into its run.
template <class Visit>
__device__ __forceinline__ void for_each_chunk(const TileSide& side, const Visit& visit) {
  const uint32_t count = side.runs * side.chunks.divisor();
#pragma unroll 1
  for (uint32_t chunk = threadIdx.x; chunk < count; chunk += blockDim.x) {
    uint32_t number = chunk;
    const int at = static_cast<int>(side.chunks.take_digit(number)) * kChunkBytes;
    const Run run = bit_cast<Run>(shared_at<uint4>(side.table)[number]);
    visit(run, at, (run.shared & -kChunkBytes) + at);
  }
}

__device__ __forceinline__ void load_runs(const CopyTiling& tiling, const char* source) {
  for_each_chunk(tiling.source, [&](const Run& run, int at, int shared) {
    if (at >= run.end || at + kChunkBytes <= run.begin) return;
    if (run.at_edge) {
      const int64_t offset = run.offset + at;
      if (offset < tiling.source_span.begin || offset + kChunkBytes > tiling.source_span.end) {
#pragma unroll 1
        for (int i = 0; i < kChunkBytes; ++i) {
          if (!tiling.source_span.holds(offset + i)) continue;
          *shared_at<char>(shared + i) = source[offset + i];
        }
        return;
      }
    }
    start_chunk_load(shared, source + run.offset + at);
  });
  finish_chunk_loads();
}

// The bits of a word's first bytes, for any count of them.
__device__ __forceinline__ uint32_t first_bytes(int count) {
  return static_cast<uint32_t>((uint64_t{1} << 8 * lesser(greater(count, 0), 4)) - 1);
}

// Each thread visits the chunks that it loaded, so this needs no barrier.
__device__ __forceinline__ void zero_missing_bytes(const TileSide& side) {
  for_each_chunk(side, [&](const Run& run, int at, int shared) {
    if (at >= run.begin && at + kChunkBytes <= run.end) return;
    const auto kept = [&](int word) {
      return first_bytes(run.end - at - 4 * word) & ~first_bytes(run.begin - at - 4 * word);
    };
    const uint4 old = *shared_at<uint4>(shared);
    *shared_at<uint4>(shared) = {old.x & kept(0), old.y & kept(1), old.z & kept(2),
                                 old.w & kept(3)};
  });
}

// Elements past the end of an axis move too, and are then not stored.
template <class T>
__device__ __forceinline__ void rearrange(const CopyTiling& tiling) {
  const TileWalk& walk = tiling.walk;
  const int source = shared_at<Run>(tiling.source.table)->shared - tiling.source.run_start;
  const int destination = shared_at<Run>(tiling.destination.table)->shared;
  const TileWalk::Axis& walked = walk.axes[walk.walked_axis];
  const int step = static_cast<int>(walked.extent.divisor());
  const int from_step = step * walked.source_stride;
  const int to_step = step * walked.destination_stride;
#pragma unroll 1
  for (int point = threadIdx.x; point < walk.points; point += blockDim.x) {
    uint32_t digits = point;
    int from = source;
    int to = destination;
    int left = walk.walked_extent;
#pragma unroll 1
    for (int a = 0; a < walk.rank; ++a) {
      const int digit = static_cast<int>(walk.axes[a].extent.take_digit(digits));
      from += digit * walk.axes[a].source_stride;
      to += digit * walk.axes[a].destination_stride;
      if (a == walk.walked_axis) left -= digit;
    }
#pragma unroll 1
    for (; left > (kWalkBatch - 1) * step; left -= kWalkBatch * step) {
      T values[kWalkBatch];
#pragma unroll
      for (int i = 0; i < kWalkBatch; ++i) values[i] = *shared_at<T>(from + i * from_step);
#pragma unroll
      for (int i = 0; i < kWalkBatch; ++i) *shared_at<T>(to + i * to_step) = values[i];
      from += kWalkBatch * from_step;
      to += kWalkBatch * to_step;
    }
#pragma unroll 1
    for (; left > 0; left -= step, from += from_step, to += to_step) {
      *shared_at<T>(to) = *shared_at<T>(from);
    }
  }
}

__device__ __forceinline__ void store_whole_chunks(const TileSide& side, char* destination) {
  for_each_chunk(side, [&](const Run& run, int at, int shared) {
    if (at < run.begin || at + kChunkBytes > run.end) return;
    *reinterpret_cast<uint4*>(destination + run.offset + at) = *shared_at<uint4>(shared);
  });
}

// The elements before a run's first whole chunk and after its last.
template <class T>
__device__ __forceinline__ void store_ragged_ends(const TileSide& side, char* destination) {
  constexpr int kPerChunk = kChunkBytes / sizeof(T);
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i < side.runs * 2U * kPerChunk; i += blockDim.x) {
    const Run run = bit_cast<Run>(shared_at<uint4>(side.table)[i / (2 * kPerChunk)]);
    const int edge = i / kPerChunk % 2 == 0 ? run.begin : run.end;
    const int at = (edge & -kChunkBytes) + static_cast<int>(i % kPerChunk * sizeof(T));
    if (edge % kChunkBytes != 0 && at >= run.begin && at < run.end) {
      *reinterpret_cast<T*>(destination + run.offset + at) =
          *shared_at<T>((run.shared & -kChunkBytes) + at);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kMostThreads)
    copy_tiles(const __grid_constant__ CopyTiling tiling, const char* source, char* destination) {
  // The two sides start at opposite ends of the block, so that they are located side by side.
#pragma unroll 1
  for (int i = threadIdx.x; i < tiling.source.runs; i += blockDim.x) {
    const Run run = locate_run(tiling, tiling.source, source, i, /*is_source=*/true);
    shared_at<uint4>(tiling.source.table)[i] = bit_cast<uint4>(run);
  }
  bool ragged = false;
#pragma unroll 1
  for (int i = blockDim.x - 1 - threadIdx.x; i < tiling.destination.runs; i += blockDim.x) {
    const Run run = locate_run(tiling, tiling.destination, destination, i, /*is_source=*/false);
    shared_at<uint4>(tiling.destination.table)[i] = bit_cast<uint4>(run);
    ragged = ragged || (run.begin | run.end) % kChunkBytes != 0;
  }
  ragged = __syncthreads_or(ragged) != 0;
  load_runs(tiling, source);
  if (tiling.fills_zeros) zero_missing_bytes(tiling.source);
  __syncthreads();
  rearrange<T>(tiling);
  __syncthreads();
  store_whole_chunks(tiling.destination, destination);
  if (ragged) store_ragged_ends<T>(tiling.destination, destination);
}

}  // namespace

Launch prepare_tiled_copy(const CopyProblem& problem, pyops_device device) {
  const CopyTiling tiling = tile_copy(problem, limits_of(device).multiprocessors);
  if (tiling.tiles > INT32_MAX) return std::get<Launch>(prepare_plain_copy(problem, device));
  const auto kernel =
      visit_element(problem.element_bytes, []<class T>(T) { return &copy_tiles<T>; });
  return {[tiling, kernel](const Call& call) {
    launch(kernel, {tiling.tiles, tiling.threads, tiling.shared_bytes}, call.stream, tiling,
           static_cast<const char*>(call.data[0]), static_cast<char*>(call.data[1]));
  }};
}

}  // namespace pyops::cuda
