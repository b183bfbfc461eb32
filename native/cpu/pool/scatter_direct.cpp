#include "cpu/pool/scatter_direct.h"

#include <algorithm>
#include <atomic>
#include <bitset>
#include <cstring>
#include <functional>

#include "cpu/pool/bands.h"
#include "cpu/pool/scatter_anywhere.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

// Each of these puts a window's value into its element, and returns whether it could.
template <class T>
struct Add {
  bool operator()(T& element, T value) const {
    element += value;
    return true;
  }
};

template <class Bits>
struct Overwrite {
  bool operator()(Bits& element, Bits value) const {
    element = value;
    return true;
  }
};

constexpr int kHalfSumBits = 12;
// Half of the slots stay free, and it takes two windows to need one.
constexpr int64_t kMostRoundedWindows = 1 << kHalfSumBits;

// Sums are rounded once, so the few elements that several windows name keep them in a hash table.
template <class Half>
class AddHalves {  // NOLINT(*-member-init): only the slots in use are written
 public:
  bool operator()(Half& element, Half value) {
    constexpr uint16_t kNegativeZero = 0x8000;
    if (element.bits != 0) [[unlikely]] {
      return add_again(element, value);
    }
    element.bits = value.bits == kNegativeZero ? 0 : value.bits;
    return true;
  }

 private:
  struct Slot {
    const Half* element;
    float sum;
  };

  [[gnu::noinline]] bool add_again(Half& element, Half value) {
    if (used_ == kMostRoundedWindows / 2) return false;
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    size_t at = reinterpret_cast<uintptr_t>(&element) * kGoldenRatio >> (64 - kHalfSumBits);
    while (is_used_[at] && slots_[at].element != &element) at = (at + 1) % slots_.size();
    if (!is_used_[at]) {
      is_used_[at] = true;
      slots_[at] = {&element, 0};
      ++used_;
    }
    // A sum of zero rounds to zero, so the next window went straight into the element.
    float& sum = slots_[at].sum;
    sum = (sum != 0 ? sum : static_cast<float>(element)) + static_cast<float>(value);
    element = static_cast<Half>(sum);
    return true;
  }

  std::array<Slot, kMostRoundedWindows> slots_;
  std::bitset<kMostRoundedWindows> is_used_;
  int64_t used_ = 0;
};

// What a thread clears and fills at a time: some channels of a band, or several whole slices.
struct Part {
  Range<int64_t> slices;
  Band band;
  Range<int64_t> channels;
};

void clear(const PoolProblem& problem, const Part& part, int64_t cells, char* band) {
  const int64_t bytes = bytes_of(problem.dtype);
  const int64_t pixel_bytes = problem.inner * bytes;
  const int64_t run_bytes = (part.channels.end - part.channels.begin) * bytes;
  if (run_bytes == pixel_bytes) {
    std::memset(band, 0, (part.slices.end - part.slices.begin) * cells * pixel_bytes);
    return;
  }
  for (int64_t cell = 0; cell < cells; ++cell) {
    std::memset(band + cell * pixel_bytes + part.channels.begin * bytes, 0, run_bytes);
  }
}

// Returns how many windows were put into the part.
template <class T, class Put, class Index>
int64_t put_part(const PoolProblem& problem, IndexOrder order, const Call& call, const Part& part) {
  const auto [slices, band, channels] = part;
  const int64_t inner = problem.inner;
  const int64_t pixels = band.pixels.end - band.pixels.begin;
  const int64_t windows = pixels * inner;
  const auto first_cell = static_cast<uint64_t>(band.cells.begin);
  const uint64_t cells = band.cells.end - first_cell;
  const int64_t first = (slices.begin * problem.output_plane() + band.pixels.begin) * inner;
  const T* dy = static_cast<const T*>(call.data[0]) + first;
  const Index* index = static_cast<const Index*>(call.data[1]) + first;
  T* dx =
      static_cast<T*>(call.data[2]) + (slices.begin * problem.input_plane() + first_cell) * inner;
  clear(problem, part, static_cast<int64_t>(cells), reinterpret_cast<char*>(dx));
  int64_t hits = (slices.end - slices.begin) * pixels * (channels.end - channels.begin);
  Put put;
  const auto visit = [&](int64_t window, int64_t in_plane, int64_t channel, int64_t pitch) {
    const uint64_t cell = in_plane - first_cell;
    if (cell >= cells || !put(dx[cell * pitch + channel], dy[window])) [[unlikely]] {
      --hits;
    }
  };
  const auto for_each_slice = [&, count = slices.end - slices.begin](const auto& body) {
    for (int64_t left = count; left > 0; --left) {
      body();
      dy += windows;
      index += windows;
      dx += cells * inner;
    }
  };
  const auto for_each_window = [&, channels = channels](const auto& renumber) {
    for_each_slice([&] {
      for (int64_t pixel = 0; pixel < windows; pixel += inner) {
        for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
          visit(pixel + channel, renumber(index[pixel + channel]), channel, inner);
        }
      }
    });
  };
  if (order != IndexOrder::kRowMajor) {
    for_each_window([&](int64_t given) { return to_row_major(problem, order, given); });
  } else if (inner > 1) {
    for_each_window(std::identity{});
  } else {
    for_each_slice([&] {
      for (int64_t window = 0; window < windows; ++window) visit(window, index[window], 0, 1);
    });
  }
  return hits;
}

using PutPart = int64_t (*)(const PoolProblem&, IndexOrder, const Call&, const Part&);

template <class Index>
PutPart loop_for(const PoolProblem& problem, Overlap overlap) {
  return visit_scattered(problem.dtype, overlap, [&]<class T>(T) -> PutPart {
    if constexpr (std::is_integral_v<T>) {
      if (overlap == Overlap::kOverwrites) return put_part<T, Overwrite<T>, Index>;
    }
    return put_part<T, std::conditional_t<std::is_arithmetic_v<T>, Add<T>, AddHalves<T>>, Index>;
  });
}

class Parts {
 public:
  Parts(const PoolProblem& problem, int64_t wanted_bytes)
      : inner_(problem.inner),
        bytes_(bytes_of(problem.dtype)),
        bands_(problem, wanted_bytes / bytes_ / inner_),
        stacked_(greater<int64_t>(wanted_bytes / bytes_ / inner_ / problem.input_plane(), 1)) {
    const int64_t most =
        greater(kUsualPartBytes / bands_.most_cells(), kLeastClearedRunBytes) / bytes_;
    blocks_ = greater<int64_t>(inner_ / most, 1);
  }

  [[nodiscard]] int64_t per_slice() const { return bands_.count() * blocks_; }
  [[nodiscard]] int64_t most_bytes() const {
    return bands_.most_cells() * ceil_div(inner_, blocks_) * bytes_;
  }
  [[nodiscard]] int64_t stacked() const { return stacked_; }

  // Items count the parts of one slice after another.
  [[nodiscard]] Part at(int64_t item, int64_t end) const {
    const int64_t slice = item / per_slice();
    const int64_t block = item % blocks_;
    return {{slice, slice + lesser(stacked_, end - item)},
            bands_.at(item % per_slice() / blocks_),
            {block * inner_ / blocks_, (block + 1) * inner_ / blocks_}};
  }

 private:
  int64_t inner_;
  int64_t bytes_;
  Bands bands_;
  int64_t stacked_;  // slices
  int64_t blocks_;   // of channels
};

bool rounds_sums(const PoolProblem& problem, Overlap overlap) {
  return overlap == Overlap::kAdds &&
         (problem.dtype == PYOPS_FLOAT16 || problem.dtype == PYOPS_BFLOAT16);
}

bool may_gain(const PoolProblem& problem, const Adder& adder, const Parts& parts) {
  const int64_t cells_per_window = problem.input_plane() / problem.output_plane();
  const bool is_very_sparse = cells_per_window >= kLeastVerySparseCells;
  // Windows go in row-major order, and each column-major index takes three divisions.
  if (adder.aim.order != IndexOrder::kRowMajor &&
      !(is_very_sparse && adder.overlap == Overlap::kAdds)) {
    return false;
  }
  // On Intel's cores, adding to a byte waits for the stores beside it.
  if (adder.overlap == Overlap::kAdds && bytes_of(problem.dtype) == 1 &&
      cells_per_window < kLeastSparseCells) {
    return false;
  }
  if (rounds_sums(problem, adder.overlap) && !has_disjoint_windows(problem)) {
    const int64_t elements = parts.most_bytes() * parts.stacked() / bytes_of(problem.dtype);
    // With those that the part shares with its neighbours, there may be twice as many.
    const bool seldom_meet = cells_per_window >= kLeastSparseCells &&
                             problem.tap_count() <= 2 * cells_per_window &&
                             2 * elements / cells_per_window <= kMostRoundedWindows;
    if (!seldom_meet) return false;
  }
  const int64_t count = problem.outer * parts.per_slice();
  return (parts.most_bytes() <= kLargestPartBytes ||
          (is_very_sparse && count >= kLeastSharedParts / 4)) &&
         (count >= kLeastSharedParts || problem.output_count() / count <= kMostUnsharedWindows);
}

}  // namespace

std::optional<DirectScatter> prepare_direct_scatter(const PoolProblem& problem,
                                                    const Adder& adder) {
  const int bytes = bytes_of(problem.dtype);
  const int64_t moved_bytes =
      problem.input_count() * bytes + problem.output_count() * (bytes + problem.index_bytes);
  const bool is_sparse = problem.input_plane() / problem.output_plane() >= kLeastSparseCells;
  const bool always_gains = moved_bytes < (is_sparse ? kLargestClearedBytes : kLeastStreamedBytes);
  const bool gains_with_threads = !is_sparse && bytes >= 4;
  if (problem.compact() || !(always_gains || gains_with_threads)) return std::nullopt;
  const Parts parts(problem, is_sparse ? kSparseBandBytes : kFilledBytes);
  if (!may_gain(problem, adder, parts)) return std::nullopt;
  const PutPart loop = problem.index_bytes == sizeof(int64_t)
                           ? loop_for<int64_t>(problem, adder.overlap)
                           : loop_for<int32_t>(problem, adder.overlap);
  const auto run = [=](const Call& call) {
    std::atomic<int64_t> hits = 0;
    const int64_t items = problem.outer * parts.per_slice();
    parallel_for(call.threads, items, moved_bytes, [&](int64_t begin, int64_t end) {
      int64_t own = 0;
      for (int64_t item = begin; item < end; item += parts.stacked()) {
        own += loop(problem, adder.aim.order, call, parts.at(item, end));
      }
      hits += own;
    });
    if (hits != problem.output_count()) scatter_anywhere(problem, call, adder);
  };
  return DirectScatter{{run}, always_gains ? 1 : moved_bytes / kMostDirectBytesPerThread + 1};
}

}  // namespace pyops::cpu::pool
