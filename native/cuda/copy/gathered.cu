// The strided copy that weaves a few rows. A thread works out once where an element or two of the
// destination come from, and moves them in several planes. The caches do the weaving.
#include "cuda/copy/gathered.h"

#include "cuda/chunks.cuh"

namespace pyops::cuda {
namespace {

// A smaller copy is spread over more multiprocessors.
constexpr uint32_t kLeastThreadsForFullBlocks = 1 << 17;

template <class T, int kTogether>
__global__ void __launch_bounds__(kGatheringThreads)
    copy_gathered(const __grid_constant__ GatheredCopy copy, const char* source,
                  char* destination) {
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= copy.places / kTogether) return;
  const auto places = copy.locate<kTogether>(thread);
  const int planes = places[0].coordinates[CopyProblem::kBounds] < copy.first_short
                         ? copy.planes
                         : copy.fewer_planes;
  // Narrow elements would be packed into words, at a cost.
  std::conditional_t<(sizeof(T) < sizeof(uint32_t)), uint32_t, T> held[kMostPlanes][kTogether] = {};
#pragma unroll
  for (int i = 0; i < kTogether; ++i) {
    const char* from = settled_global(source + places[i].from);
    int loads = planes;
#pragma unroll
    for (int b = 0; b < CopyProblem::kBounds; ++b)
      loads = copy.bounds[b].holds(places[i].coordinates[b]) ? loads : 0;
#pragma unroll
    for (int p = 0; p < kMostPlanes; ++p) {
      if (p < loads) held[p][i] = *reinterpret_cast<const T*>(from + p * copy.source_plane);
    }
  }
  char* to = settled_global(destination + places[0].to);
#pragma unroll
  for (int p = 0; p < kMostPlanes; ++p) {
    Pack<T, kTogether> pack;
#pragma unroll
    for (int i = 0; i < kTogether; ++i) pack.at[i] = static_cast<T>(held[p][i]);
    if (p < planes) store_pack(to + p * copy.destination_plane, pack);
  }
}

}  // namespace

Launch prepare_gathered_copy(const CopyProblem& problem, const GatheredCopy& copy) {
  const auto kernels = visit_unsigned(problem.element_bytes, []<class T>(T) {
    return std::array{&copy_gathered<T, 1>, &copy_gathered<T, (sizeof(T) < 8 ? 2 : 1)>};
  });
  return {[=, from = problem.source_offset, to = problem.destination_offset,
           first = copy.locate<1>(0)[0].to, bytes = problem.element_bytes](const Call& call) {
    char* destination = static_cast<char*>(call.data[1]) + to;
    const bool is_aligned = (reinterpret_cast<uintptr_t>(destination) + first) % (2 * bytes) == 0;
    const int together = is_aligned ? copy.together : 1;
    const uint32_t threads = copy.places / together;
    const int block = kGatheringThreads / (threads < kLeastThreadsForFullBlocks ? 2 : 1);
    launch(kernels[together - 1], {ceil_div<int64_t>(threads, block), block}, call.stream, copy,
           static_cast<const char*>(call.data[0]) + from, destination);
  }};
}

}  // namespace pyops::cuda
