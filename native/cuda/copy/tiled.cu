// The strided copy through shared memory: load a tile's runs, rearrange them, store its runs.
#include <algorithm>
#include <cstdlib>

#include "cuda/chunks.cuh"
#include "cuda/copy/copy.h"
#include "cuda/copy/tiling.h"
#include "cuda/occupancy.cuh"
#include "cuda/runtime.h"

namespace pyops::cuda {
namespace {

// The bytes in this many steps, or at least a run's.
__device__ __forceinline__ int steps_to_bytes(int64_t steps, int stride, int run_bytes) {
  return static_cast<int>(lesser<int64_t>(greater<int64_t>(steps, 0), run_bytes)) * stride;
}

// An element's offset from its operand's address, and its bounded coordinates.
struct Place {
  int64_t offset;
  int64_t coordinates[CopyProblem::kBounds];

  template <bool kBounded, class Steps>
  __device__ __forceinline__ void advance(Steps steps, int64_t stride, const Weights& weights) {
    offset += steps * stride;
#pragma unroll
    for (int b = 0; kBounded && b < CopyProblem::kBounds; ++b)
      coordinates[b] += int64_t{steps} * weights.of[b];
  }
};

template <bool kBounded>
__device__ __forceinline__ Place locate_tile(const TileSide& side) {
  Place place{side.offset + side.run_start, {}};
  uint32_t tile = blockIdx.x;
#pragma unroll 1
  for (int a = 0; a < side.tile_axes.size; ++a) {
    const TileSide::TileAxis& axis = side.tile_axes.entries[a];
    const int64_t start = int64_t{static_cast<int>(axis.tiles.take_digit(tile))} * axis.extent;
    place.advance<kBounded>(lesser(start, axis.last_start), axis.stride, axis.weights);
  }
  return place;
}

template <bool kBounded>
__device__ __forceinline__ Run locate_run(const CopyTiling& tiling, const TileSide& side,
                                          const char* operand, Place place, uint32_t run) {
  int shared = 0;
#pragma unroll 1
  for (int a = 0; a < side.run_axes.size; ++a) {
    const TileSide::RunAxis& axis = side.run_axes.entries[a];
    const int steps = static_cast<int>(axis.runs.take_digit(run));
    place.advance<kBounded>(steps, axis.stride, axis.weights);
    shared += steps * axis.shared_stride;
  }
  const auto& [offset, coordinates] = place;
  Range<int> bytes{0, side.run_bytes};
#pragma unroll
  for (int b = 0; kBounded && b < CopyProblem::kBounds; ++b) {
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
  const int skew = static_cast<int>((reinterpret_cast<uintptr_t>(operand) + offset) % kChunkBytes);
  shared += side.buffer + ((skew - shared) & (kChunkBytes - 1));
  bytes = bytes.begin < bytes.end ? Range<int>{bytes.begin + skew, bytes.end + skew} : Range<int>{};
  return {offset - skew, static_cast<uint32_t>(shared), static_cast<uint16_t>(bytes.begin),
          static_cast<uint16_t>(bytes.end)};
}

// Fills a side's table, and tells whether any of this thread's runs passes the test.
template <class Test>
__device__ __forceinline__ bool locate_runs(const CopyTiling& tiling, const TileSide& side,
                                            const char* operand, const Test& test) {
  const int first = threadIdx.x;
  bool any = false;
  const auto locate = [&]<bool kBounded>() {
    const Place tile = locate_tile<kBounded>(side);
#pragma unroll 1
    for (int i = first; i < side.runs; i += blockDim.x) {
      const Run run = locate_run<kBounded>(tiling, side, operand, tile, i);
      shared_at<uint4>(side.table)[i] = bit_cast<uint4>(run);
      any |= test(run);
    }
  };
  if (first >= side.runs) return false;
  side.bounded ? locate.template operator()<true>() : locate.template operator()<false>();
  return any;
}

// Calls `visit(run, shared)` for this thread's runs; `shared` is where the first chunk is.
template <class Visit>
__device__ __forceinline__ void for_each_run(const TileSide& side, const Visit& visit) {
#pragma unroll 1
  for (int i = threadIdx.x; i < side.runs; i += blockDim.x) {
    const Run run = bit_cast<Run>(shared_at<uint4>(side.table)[i]);
    visit(run, static_cast<int>(run.shared) & -kChunkBytes);
  }
}

// Calls `visit(run, at, shared)` for this thread's chunks, each `at` bytes into its run.
template <class Visit>
__device__ __forceinline__ void for_each_chunk(const TileSide& side, const Visit& visit) {
  const uint32_t count = side.runs * side.chunks.divisor();
#pragma unroll 1
  for (uint32_t chunk = threadIdx.x; chunk < count; chunk += blockDim.x) {
    uint32_t number = chunk;
    const uint32_t at = side.chunks.take_digit(number) * kChunkBytes;
    const Run run = bit_cast<Run>(shared_at<uint4>(side.table)[number]);
    visit(run, at, static_cast<int>(run.shared / kChunkBytes * kChunkBytes + at));
  }
}

// Whole chunks are loaded, except where they reach outside the source, which only a tile
// `kAtEdge` checks. Chunks of padding become zero.
template <bool kAtEdge>
__device__ __forceinline__ void start_loading_runs(const CopyTiling& tiling, const char* source) {
  const Range<int64_t> span = tiling.source_span;
  for_each_chunk(tiling.source, [&](const Run& run, uint32_t at, int shared) {
    const int64_t offset = run.offset + at;
    if (at >= run.end || at + kChunkBytes <= run.begin) {
      if (tiling.source.bounded) *shared_at<uint4>(shared) = {};
    } else if (kAtEdge && (offset < span.begin || offset + kChunkBytes > span.end)) {
#pragma unroll 1
      for (int i = 0; i < kChunkBytes; ++i) {
        if (span.holds(offset + i)) *shared_at<char>(shared + i) = source[offset + i];
      }
    } else {
      start_chunk_copy(shared_at<char>(shared), source + offset);
    }
  });
}

// Calls `visit(at, T{})` for the aligned pieces, of at most half a chunk, that make up the bytes
// before a range's first whole chunk and after its last.
template <int kElementBytes, class Visit>
__device__ __forceinline__ void for_each_ragged_piece(Range<int> bytes, const Visit& visit) {
  int at = bytes.begin;
  const auto take = [&]<class Piece>(Piece piece, bool rising) {
    constexpr int kBytes = sizeof(Piece);
    if (kBytes < kElementBytes || (rising && (at & kBytes) == 0) || at + kBytes > bytes.end) return;
    visit(at, piece);
    at += kBytes;
  };
  take(uint8_t{}, true);
  take(uint16_t{}, true);
  take(uint32_t{}, true);
  take(uint64_t{}, true);
  at = greater(at, bytes.end & -kChunkBytes);
  take(uint64_t{}, false);
  take(uint32_t{}, false);
  take(uint16_t{}, false);
  take(uint8_t{}, false);
}

// The padding that shares a chunk with data.
template <class T>
__device__ __forceinline__ void zero_ragged_ends(const TileSide& side) {
  for_each_run(side, [&](const Run& run, int shared) {
    const auto zero = [&]<class Piece>(int at, Piece piece) {
      *shared_at<Piece>(shared + at) = piece;
    };
    for_each_ragged_piece<sizeof(T)>({run.begin & -kChunkBytes, run.begin}, zero);
    for_each_ragged_piece<sizeof(T)>({run.end, (run.end + kChunkBytes - 1) & -kChunkBytes}, zero);
  });
}

// Eight of the widest elements would take too many registers.
template <class T>
constexpr int kBatch = sizeof(T) <= sizeof(uint32_t) ? 8 : 4;

// Narrow elements would be packed into words, at a cost.
template <class T>
using Held = std::conditional_t<(sizeof(T) < sizeof(uint32_t)), uint32_t, T>;

// Moves an element at each step, until `left` indices of the walked axis are passed. Unless it
// `reads`, it writes what `values` holds.
template <class T>
__device__ __forceinline__ void walk_from(const TileWalk& walk, const char* from, char* to,
                                          int left, bool reads, Held<T> (&values)[kBatch<T>]) {
  const auto move = [&]<int kCount>() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (reads) values[i] = *reinterpret_cast<const T*>(from + i * walk.source_step);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      *reinterpret_cast<T*>(to + i * walk.destination_step) = static_cast<T>(values[i]);
    from += kCount * walk.source_step;
    to += kCount * walk.destination_step;
    left -= kCount * walk.step;
  };
#pragma unroll 1
  while (left > (kBatch<T> - 1) * walk.step) move.template operator()<kBatch<T>>();
  if (kBatch<T> > 4 && left > 3 * walk.step) move.template operator()<4>();
  if (left > walk.step) move.template operator()<2>();
  if (left > 0) move.template operator()<1>();
}

__device__ __forceinline__ char* origin_of(const TileSide& side) {
  return shared_at<char>(shared_at<Run>(side.table)->shared + side.origin);
}

template <class T>
__device__ __forceinline__ void rearrange(const CopyTiling& tiling) {
  const TileWalk& walk = tiling.walk;
  const char* source = origin_of(tiling.source);
  char* destination = origin_of(tiling.destination);
#pragma unroll 1
  for (int point = threadIdx.x; point < walk.points; point += blockDim.x) {
    uint32_t digits = point;
    const char* from = source;
    char* to = destination;
    int left = walk.length;
    uint32_t coordinates = 0;
    walk.pattern.for_each([&](const TileWalk::Axis& axis) {
      const int digit = static_cast<int>(axis.extent.take_digit(digits));
      from += digit * axis.source_stride;
      to += digit * axis.destination_stride;
      left -= digit * axis.is_walked;
      coordinates += digit * axis.folded_weights;
    });
    const bool inside = tiling.folded.hold(coordinates);
    if (!inside && !tiling.pads) continue;
    Held<T> values[kBatch<T>] = {};
#pragma unroll 1
    for (int turn = 0; turn < walk.repeats; ++turn) {
      walk_from<T>(walk, from + turn * walk.source_repeat, to + turn * walk.destination_repeat,
                   left, inside, values);
    }
  }
}

template <class T>
__device__ __forceinline__ void store_runs(const TileSide& side, char* destination, bool ragged) {
  for_each_chunk(side, [&](const Run& run, uint32_t at, int shared) {
    if (at < run.begin || at + kChunkBytes > run.end) return;
    *reinterpret_cast<uint4*>(destination + run.offset + at) = *shared_at<uint4>(shared);
  });
  if (!ragged) return;
  for_each_run(side, [&](const Run& run, int shared) {
    for_each_ragged_piece<sizeof(T)>({run.begin, run.end}, [&]<class Piece>(int at, Piece) {
      *reinterpret_cast<Piece*>(destination + run.offset + at) = *shared_at<Piece>(shared + at);
    });
  });
}

template <class T>
__global__ void __launch_bounds__(kMostCopyThreads, blocks_that_fit(kMostCopyThreads, 10))
    copy_tiles(const __grid_constant__ CopyTiling tiling, const char* source, char* destination) {
  const bool at_edge = locate_runs(tiling, tiling.source, source, [&](const Run& run) {
    return run.end != 0 && (run.offset < tiling.source_span.begin ||
                            run.offset + run.end + kChunkBytes > tiling.source_span.end);
  });
  if (__syncthreads_or(at_edge)) {
    start_loading_runs<true>(tiling, source);
  } else {
    start_loading_runs<false>(tiling, source);
  }
  bool ragged = locate_runs(tiling, tiling.destination, destination, [](const Run& run) {
    return (run.begin | run.end) % kChunkBytes != 0;
  });
  finish_chunk_copies();
  ragged = __syncthreads_or(ragged) != 0;
  if (tiling.source.bounded) {
    zero_ragged_ends<T>(tiling.source);
    __syncthreads();
  }
  rearrange<T>(tiling);
  __syncthreads();
  store_runs<T>(tiling.destination, destination, ragged);
}

}  // namespace

Launch prepare_tiled_copy(const CopyProblem& problem, pyops_device device) {
  const CopyTiling tiling = tile_copy(problem, limits_of(device).multiprocessors);
  const auto is_heavy = [](const CopyAxis& axis) { return std::abs(axis.weight) > INT32_MAX; };
  if (tiling.tiles > INT32_MAX || std::any_of(problem.axes, problem.axes + problem.rank, is_heavy))
    return std::get<Launch>(prepare_plain_copy(problem, device));
  const auto kernel =
      visit_element(problem.element_bytes, []<class T>(T) { return &copy_tiles<T>; });
  return {[tiling, kernel](const Call& call) {
    launch(kernel, {tiling.tiles, tiling.walk.threads, tiling.shared_bytes}, call.stream, tiling,
           static_cast<const char*>(call.data[0]), static_cast<char*>(call.data[1]));
  }};
}

}  // namespace pyops::cuda
