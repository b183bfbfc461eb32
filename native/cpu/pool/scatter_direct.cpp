#include "cpu/pool/scatter_direct.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

bool rounds_sums(const PoolProblem& problem, Overlap overlap) {
  return overlap == Overlap::kAdds &&
         (problem.dtype == PYOPS_FLOAT16 || problem.dtype == PYOPS_BFLOAT16);
}

int64_t slice_bytes(const PoolProblem& problem) {
  return problem.input_plane() * problem.inner * bytes_of(problem.dtype);
}

// Each of these puts a window's value into its cell, and returns whether that was exact.
template <class T>
bool add(T& cell, T value) {
  cell += value;
  return true;
}

template <class Bits>
bool overwrite(Bits& cell, Bits value) {
  cell = value;
  return true;
}

bool add_half_to_zero(uint16_t& cell, uint16_t value) {
  constexpr uint16_t kNegativeZero = 0x8000;
  return std::exchange(cell, value == kNegativeZero ? 0 : value) == 0;
}

template <class T, bool (*kPut)(T&, T), class Index>
bool put_slices(const PoolProblem& problem, const Call& call, Range<int64_t> slices) {
  const int64_t inner = problem.inner;
  const int64_t windows = problem.output_plane();
  const auto cells = static_cast<uint64_t>(problem.input_plane());
  const T* dy = static_cast<const T*>(call.data[0]) + slices.begin * windows * inner;
  const Index* index = static_cast<const Index*>(call.data[1]) + slices.begin * windows * inner;
  T* dx = static_cast<T*>(call.data[2]) + slices.begin * cells * inner;
  bool is_exact = true;
  const auto put = [&](T* plane, int64_t pitch) {
    const int64_t cell = *index++;
    if (static_cast<uint64_t>(cell) < cells) [[likely]] {
      is_exact &= kPut(plane[cell * pitch], *dy);
    } else {
      call.fault.record(cell);
    }
    ++dy;
  };
  for (int64_t slice = slices.begin; slice < slices.end; ++slice, dx += cells * inner) {
    if (inner == 1) {
      for (int64_t window = 0; window < windows; ++window) put(dx, 1);
      continue;
    }
    for (int64_t window = 0; window < windows; ++window) {
      for (int64_t channel = 0; channel < inner; ++channel) put(dx + channel, inner);
    }
  }
  return is_exact;
}

using PutSlices = bool (*)(const PoolProblem&, const Call&, Range<int64_t>);

template <class Index>
PutSlices loop_for(const PoolProblem& problem, Overlap overlap) {
  return visit_scattered(problem.dtype, overlap, [&]<class T>(T) -> PutSlices {
    if constexpr (std::is_integral_v<T>) {
      if (overlap == Overlap::kOverwrites) return put_slices<T, overwrite<T>, Index>;
    }
    if constexpr (std::is_arithmetic_v<T>) {
      return put_slices<T, add<T>, Index>;
    } else {
      return put_slices<uint16_t, add_half_to_zero, Index>;
    }
  });
}

int64_t moved_bytes(const PoolProblem& problem) {
  return problem.outer * slice_bytes(problem) +
         problem.output_count() * (bytes_of(problem.dtype) + problem.index_bytes);
}

}  // namespace

bool gains_by_scattering_directly(const PoolProblem& problem, Overlap overlap) {
  const bool is_sparse = problem.input_plane() / problem.output_plane() >= kLeastSparseCells;
  const int64_t most_bytes = is_sparse ? kLargestClearedBytes : kLeastStreamedBytes;
  if (problem.compact() || moved_bytes(problem) >= most_bytes) return false;
  if (rounds_sums(problem, overlap) && !has_disjoint_windows(problem)) return false;
  if (slice_bytes(problem) > kLargestDirectSliceBytes) {
    // Only clearing is then shared, so the windows must be few and far apart.
    return problem.output_count() <= kMostUnsharedWindows / 16;
  }
  return problem.outer >= kLeastSharedSlices ||
         problem.output_plane() * problem.inner <= kMostUnsharedWindows;
}

bool scatter_directly(const PoolProblem& problem, const Call& call, Overlap overlap) {
  const PutSlices loop = problem.index_bytes == sizeof(int64_t)
                             ? loop_for<int64_t>(problem, overlap)
                             : loop_for<int32_t>(problem, overlap);
  const auto clear = [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(call.data[2]) + begin, 0, end - begin);
  };
  const int64_t bytes = slice_bytes(problem);
  if (bytes > kLargestDirectSliceBytes) {
    parallel_for(call.threads, problem.outer * bytes, problem.outer * bytes, clear);
    return loop(problem, call, {0, problem.outer});
  }
  const int64_t step = ceil_div(kFilledBytes, bytes);
  std::atomic<bool> is_exact = true;
  parallel_for(call.threads, problem.outer, moved_bytes(problem), [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += step) {
      const int64_t last = lesser(first + step, end);
      clear(first * bytes, last * bytes);
      if (!loop(problem, call, {first, last})) is_exact = false;
    }
  });
  return is_exact;
}

}  // namespace pyops::cpu::pool
