// Small windows of an Lp norm, each read by one thread straight from the array.
#pragma once

#include "cuda/pool/norm_reducers.cuh"
#include "cuda/pool/spread/spread.cuh"
#include "cuda/pool/wide.h"

namespace pyops::cuda {

// Larger windows are summed in pieces, which are read in whole sectors.
inline constexpr int64_t kFewLpTaps = 32;

// Whether there are kernels that take these windows in vectors.
inline bool is_small_low_norm(const PoolProblem& problem) {
  return problem.reduction == Reduction::kLp && (problem.p == 1 || problem.p == 2) &&
         problem.dtype != PYOPS_FLOAT64 && problem.tap_count() <= kFewLpTaps;
}

// Whether rows are whole vectors that windows two cells wide cover exactly.
inline bool has_rows_of_pairs(const PoolProblem& problem) {
  const Axis& row = problem.axis[2];
  return problem.inner == 1 && row.extent() == 2 && row.stride == 2 && row.pad_before == 0 &&
         row.input == 2 * row.output && row.input * bytes_of(problem.dtype) % kChunkBytes == 0;
}

// What a thread takes side by side. All kinds add in the same order.
enum class LaneKind : uint8_t {
  kSlices,         // the same place in several outer slices
  kChannels,       // a vector of channels
  kLooseChannels,  // the same at any address, read element by element
  kPairs,          // a vector of a row, whose windows are two cells wide
};

template <class T, LaneKind kKind>
class LpLanes {
 public:
  static constexpr int kSlices = kKind == LaneKind::kSlices ? kSlicesPerThread : 1;
  static constexpr int kCells = kKind == LaneKind::kSlices ? kSlices : kPerChunk<T>;
  static constexpr int kCellsPerWindow = kKind == LaneKind::kPairs ? 2 : 1;
  static constexpr int kWindows = kCells / kCellsPerWindow;
  static constexpr int kChannels = kSlices == 1 && kKind != LaneKind::kPairs ? kCells : 1;
  static constexpr bool kAligned = kKind != LaneKind::kLooseChannels;
  static constexpr int kAlongRow = kKind == LaneKind::kPairs ? kWindows : 1;

  static SpreadPlan plan(const PoolProblem& problem, const SpanProblem& spans,
                         int SpanAxis::* size) {
    return {problem, spans, size, {kSlices, 1, 1, kAlongRow, kChannels}};
  }

  LpLanes() = default;

  // `group` is what is left of a seat after its place in a slice.
  __device__ __forceinline__ LpLanes(const SpreadPlan& plan, uint32_t group)
      : first_(group * kSlices), slices_(plan.problem.outer - static_cast<int>(first_)) {}

  [[nodiscard]] __device__ __forceinline__ bool exist() const { return slices_ > 0; }

  // The first lane's place in an array that has `slice` elements to an outer slice.
  template <class Item>
  __device__ __forceinline__ Item* in(Item* array, int slice, int offset) const {
    return settled_global(array + (int64_t{first_} * slice + offset));
  }

  template <int N, class Item>
  __device__ __forceinline__ Pack<Item, N> load(const Item* first, int slice) const {
    if constexpr (kSlices == 1) {
      return load_pack<Item, N, kAligned>(first);
    } else {
      Pack<Item, N> items;
#pragma unroll
      for (int s = 0; s < N; ++s) items.at[s] = first[int64_t{lesser(s, slices_ - 1)} * slice];
      return items;
    }
  }

  template <int N, class Item>
  __device__ __forceinline__ void store(Item* first, int slice, const Pack<Item, N>& items) const {
    if constexpr (kSlices == 1) {
      store_vector<kAligned>(first, items);
    } else {
#pragma unroll
      for (int s = 0; s < N; ++s) {
        if (s < slices_) first[int64_t{s} * slice] = items.at[s];
      }
    }
  }

 private:
  uint32_t first_;
  int slices_;
};

// The taps of a window that are on the input.
class NormTaps {
 public:
  NormTaps() = default;

  __device__ __forceinline__ NormTaps(const SpanProblem& problem, const Place& window) {
    int stride = problem.inner;
#pragma unroll
    for (int a = kSpatialAxes - 1; a >= 0; --a) {
      const SpanAxis& axis = problem.axis[a];
      const int dilation = axis.dilation.divisor();
      const int start = axis.fixed_start(window[a]);
      const int skipped = dilation > 1 ? axis.taps_before(window[a], 0) : greater(-start, 0);
      const int end = dilation > 1 ? axis.taps_before(window[a], axis.input)
                                   : lesser(axis.input - start, axis.kernel);
      counts_[a] = end - skipped;
      first_ += (start + skipped * dilation) * stride;
      steps_[a] = static_cast<uint32_t>(dilation) * stride;
      stride *= axis.input;
    }
  }

  __device__ __forceinline__ void keep_first_of_each_row() { counts_[2] = 1; }

  // Calls `visit(offset, load(offset))` for each in row-major order, with kBatch loads in flight.
  template <int kBatch, class Load, class Visit>
  __device__ __forceinline__ void for_each(const Load& load, const Visit& visit) const {
    uint32_t offset = first_;
    int tap = 0;
    int row = 0;
#pragma unroll 1
    for (int left = counts_[0] * counts_[1] * counts_[2]; left > 0; left -= kBatch) {
      decltype(load(0)) loaded[kBatch];
      uint32_t offsets[kBatch];
#pragma unroll
      for (int n = 0; n < kBatch; ++n) {
        offsets[n] = n == 0 || n < left ? offset : offsets[0];
        loaded[n] = load(offsets[n]);
        offset += steps_[2];
        if (++tap < counts_[2]) continue;
        offset += steps_[1] - tap * steps_[2];
        tap = 0;
        if (++row < counts_[1]) continue;
        offset += steps_[0] - row * steps_[1];
        row = 0;
      }
#pragma unroll
      for (int n = 0; n < kBatch; ++n) {
        if (n == 0 || n < left) visit(offsets[n], loaded[n]);
      }
    }
  }

 private:
  uint32_t first_ = 0;
  Place counts_;
  std::array<uint32_t, kSpatialAxes> steps_;
};

// A thread's windows, in a plan whose seats are those of y.
template <class Norm, LaneKind kKind, class T = typename Norm::Element>
class LpWindows {
 public:
  using L = LpLanes<T, kKind>;
  using Cells = Pack<T, L::kCells>;
  using Sums = std::array<typename Norm::State, L::kWindows>;

  __device__ __forceinline__ explicit LpWindows(const SpreadPlan& plan) : plan_(plan) {
    uint32_t seat = blockIdx.x * kSpreadThreads + threadIdx.x;
    channel_ = take_place(plan, seat, window) * L::kChannels;
    window[2] *= L::kAlongRow;
    lanes = L(plan, seat);
    taps_ = NormTaps(plan.problem, window);
    if (kKind == LaneKind::kPairs) taps_.keep_first_of_each_row();
  }

  // Their place in an array shaped like y.
  template <class Item>
  __device__ __forceinline__ Item* in_pooled(Item* array) const {
    const auto& [depth, height, width] = plan_.problem.axis;
    const int pixel = (window[0] * height.output + window[1]) * width.output + window[2];
    return lanes.in(array, plan_.output_slice, pixel * plan_.problem.inner + channel_);
  }

  // What their taps' offsets count from, in an array shaped like x.
  template <class Item>
  __device__ __forceinline__ Item* in_unpooled(Item* array) const {
    return lanes.in(array, plan_.input_slice, channel_);
  }

  // Calls `visit(offset, cells)` for each tap, or each row of pairs.
  template <class Visit>
  __device__ __forceinline__ void for_each_tap(const T* x, const Visit& visit) const {
    constexpr int kBatch = kKind == LaneKind::kChannels ? 4 : 2;
    x = in_unpooled(x);
    taps_.for_each<sizeof(T) == sizeof(double) ? 1 : kBatch>(
        [&](uint32_t offset) {
          return lanes.template load<L::kCells>(x + offset, plan_.input_slice);
        },
        visit);
  }

  __device__ __forceinline__ Sums sums(const Norm& norm, const T* x) const {
    Sums sums{};
    for_each_tap(x, [&](uint32_t /*offset*/, const Cells& cells) {
#pragma unroll
      for (int n = 0; n < L::kCells; ++n) {
        auto& sum = sums[n / L::kCellsPerWindow];
        sum = Norm::merge(sum, norm.lift(cells.at[n], 0));
      }
    });
    return sums;
  }

  Place window;  // the first
  L lanes;

 private:
  const SpreadPlan& plan_;
  int channel_;
  NormTaps taps_;
};

// Queues a kernel with the widest lanes that the problem and the addresses allow. `make(kind)`
// gives a function that queues it with that kind. Pairs are tried only if kHasPairs.
template <class Norm, bool kHasPairs, class Make>
auto in_widest_lanes(const PoolProblem& problem, const Make& make) {
  using enum LaneKind;
  using Queue = decltype(make(std::integral_constant<LaneKind, kSlices>{}));
  Queue anywhere = make(std::integral_constant<LaneKind, kSlices>{});
  Queue in_vectors;
  if constexpr (kIsLow<Norm>) {
    if (has_channel_vectors(problem)) {
      in_vectors = make(std::integral_constant<LaneKind, kChannels>{});
      anywhere = make(std::integral_constant<LaneKind, kLooseChannels>{});
    }
    if constexpr (kHasPairs) {
      if (has_rows_of_pairs(problem)) in_vectors = make(std::integral_constant<LaneKind, kPairs>{});
    }
  }
  if (!in_vectors) return anywhere;
  return Queue([in_vectors, anywhere](const Call& call, const auto& data) {
    (data.are_aligned() ? in_vectors : anywhere)(call, data);
  });
}

}  // namespace pyops::cuda
