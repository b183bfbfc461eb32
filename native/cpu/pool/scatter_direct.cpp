#include "cpu/pool/scatter_direct.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "cpu/pool/bands.h"
#include "cpu/pool/scatter_anywhere.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

// Each of these puts a window's value into an element of a band, and returns whether it could.
template <class T>
struct Add {
  bool operator()(T* band, uint64_t element, T value) const {
    band[element] += value;
    return true;
  }
};

template <class Bits>
struct Overwrite {
  bool operator()(Bits* band, uint64_t element, Bits value) const {
    band[element] = value;
    return true;
  }
};

constexpr int64_t kMostHalfSums = 48 << 10;

// Sums are rounded once, so the few elements that several windows name keep them in float32.
template <class Half>
class AddHalves {  // NOLINT(*-member-init): only the sums in use are written
 public:
  bool operator()(Half* band, uint64_t element, Half value) {
    constexpr uint16_t kNegativeZero = 0x8000;
    if (band[element].bits != 0) [[unlikely]] {
      return add_again(band[element], element, value);
    }
    band[element].bits = value.bits == kNegativeZero ? 0 : value.bits;
    return true;
  }

 private:
  [[gnu::noinline]] bool add_again(Half& rounded, uint64_t element, Half value) {
    if (element >= kMostHalfSums) return false;
    for (; cleared_words_ <= element / 64; ++cleared_words_) is_summed_[cleared_words_] = 0;
    uint64_t& word = is_summed_[element / 64];
    const uint64_t bit = uint64_t{1} << element % 64;
    float& sum = sums_[element];
    sum = ((word & bit) != 0 ? sum : static_cast<float>(rounded)) + static_cast<float>(value);
    rounded = static_cast<Half>(sum);
    // Only zero rounds to zero, which the next window takes for an unused element.
    word = rounded.bits != 0 ? word | bit : word & ~bit;
    return true;
  }

  std::array<float, kMostHalfSums> sums_;
  std::array<uint64_t, kMostHalfSums / 64> is_summed_;
  uint64_t cleared_words_ = 0;
};

// Clears a band, which may be several whole slices, and returns how many windows were put into it.
template <class T, class Put, class Index>
int64_t put_band(const PoolProblem& problem, const Call& call, Range<int64_t> slices,
                 const Band band) {
  const int64_t inner = problem.inner;
  const int64_t windows = (band.pixels.end - band.pixels.begin) * inner;
  const auto cells = static_cast<uint64_t>(band.cells.end - band.cells.begin);
  const int64_t first = (slices.begin * problem.output_plane() + band.pixels.begin) * inner;
  const T* dy = static_cast<const T*>(call.data[0]) + first;
  const Index* index = static_cast<const Index*>(call.data[1]) + first;
  T* const dx = static_cast<T*>(call.data[2]) +
                (slices.begin * problem.input_plane() + band.cells.begin) * inner;
  const uint64_t elements = (slices.end - slices.begin) * cells * inner;
  std::memset(static_cast<void*>(dx), 0, elements * sizeof(T));
  int64_t hits = (slices.end - slices.begin) * windows;
  Put put;
  const auto visit = [&](int64_t window, uint64_t origin, int64_t pitch) {
    const uint64_t cell = static_cast<uint64_t>(index[window]) - band.cells.begin;
    if (cell >= cells || !put(dx, origin + cell * pitch, dy[window])) [[unlikely]] {
      --hits;
    }
  };
  for (uint64_t origin = 0; origin < elements; origin += cells * inner) {
    if (inner == 1) {
#pragma GCC unroll 2
      for (int64_t window = 0; window < windows; ++window) visit(window, origin, 1);
    } else {
      for (int64_t pixel = 0; pixel < windows; pixel += inner) {
        for (int64_t channel = 0; channel < inner; ++channel) {
          visit(pixel + channel, origin + channel, inner);
        }
      }
    }
    dy += windows;
    index += windows;
  }
  return hits;
}

using PutBand = int64_t (*)(const PoolProblem&, const Call&, Range<int64_t>, Band);

template <class Index>
PutBand loop_for(const PoolProblem& problem, Overlap overlap) {
  return visit_scattered(problem.dtype, overlap, [&]<class T>(T) -> PutBand {
    if constexpr (std::is_integral_v<T>) {
      if (overlap == Overlap::kOverwrites) return put_band<T, Overwrite<T>, Index>;
    }
    return put_band<T, std::conditional_t<std::is_arithmetic_v<T>, Add<T>, AddHalves<T>>, Index>;
  });
}

bool is_sparse(const PoolProblem& problem) {
  return problem.input_plane() / problem.output_plane() >= kLeastSparseCells;
}

bool gains(const PoolProblem& problem, Overlap overlap, const Bands& bands) {
  const int64_t cells_per_window = problem.input_plane() / problem.output_plane();
  const int64_t elements = bands.most_cells() * problem.inner;
  const bool rounds = overlap == Overlap::kAdds &&
                      (problem.dtype == PYOPS_FLOAT16 || problem.dtype == PYOPS_BFLOAT16);
  if (rounds && !has_disjoint_windows(problem)) {
    const bool seldom_meet =
        cells_per_window >= kLeastRoundedCells && problem.tap_count() <= 2 * cells_per_window;
    if (!seldom_meet || elements > kMostHalfSums) return false;
  }
  const int64_t count = problem.outer * bands.count();
  return elements * bytes_of(problem.dtype) <= kLargestDirectBandBytes &&
         (count >= kLeastSharedBands || problem.output_count() / count <= kMostUnsharedWindows);
}

}  // namespace

std::optional<DirectScatter> prepare_direct_scatter(const PoolProblem& problem,
                                                    const Adder& adder) {
  const int bytes = bytes_of(problem.dtype);
  const int64_t moved_bytes =
      problem.input_count() * bytes + problem.output_count() * (bytes + problem.index_bytes);
  const int64_t wanted_cells =
      (is_sparse(problem) ? kSparseBandBytes : kFilledBytes) / bytes / problem.inner;
  const Bands bands(problem, wanted_cells);
  if (problem.compact() || !gains(problem, adder.overlap, bands)) return std::nullopt;
  const PutBand loop = problem.index_bytes == sizeof(int64_t)
                           ? loop_for<int64_t>(problem, adder.overlap)
                           : loop_for<int32_t>(problem, adder.overlap);
  const int64_t count = bands.count();
  const int64_t stacked = greater<int64_t>(wanted_cells / problem.input_plane(), 1);
  const auto run = [=](const Call& call) {
    std::atomic<int64_t> hits = 0;
    parallel_for(call.threads, problem.outer * count, moved_bytes, [&](int64_t begin, int64_t end) {
      int64_t own = 0;
      for (int64_t item = begin; item < end; item += stacked) {
        const int64_t slice = item / count;
        own += loop(problem, call, {slice, slice + lesser(stacked, end - item)},
                    bands.at(item % count));
      }
      hits += own;
    });
    if (hits != problem.output_count()) scatter_anywhere(problem, call, adder);
  };
  const bool always_gains = is_sparse(problem) || moved_bytes < kLeastStreamedBytes;
  return DirectScatter{{run}, always_gains ? 1 : moved_bytes / kMostDirectBytesPerThread + 1};
}

}  // namespace pyops::cpu::pool
