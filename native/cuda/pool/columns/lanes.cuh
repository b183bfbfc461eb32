// How a thread reads one row of the windows that it has side by side.
#pragma once

#include "cuda/pool/columns/column.cuh"
#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {

// Joins runs of kKernel items, kStride apart. Two runs that are one apart share their middle.
template <int kKernel, int kStride, int N, class Item, class Merge>
__device__ __forceinline__ std::array<Item, N> merge_runs(const Item* items, const Merge& merge) {
  const auto run = [&](int first, int count) {
    Item joined = items[first];
#pragma unroll
    for (int k = 1; k < count; ++k) joined = merge(joined, items[first + k]);
    return joined;
  };
  std::array<Item, N> runs;
#pragma unroll
  for (int n = 0; n < N; n += 2) {
    if constexpr (kStride == 1) {
      const Item middle = run(n + 1, kKernel - 1);
      runs[n] = merge(items[n], middle);
      runs[n + 1] = merge(middle, items[n + kKernel]);
    } else {
      runs[n] = run(n * kStride, kKernel);
      runs[n + 1] = run((n + 1) * kStride, kKernel);
    }
  }
  return runs;
}

// What both kinds of lanes are.
template <class R, int kWordCount, int kShapeNumber, LaneAxis kAxis>
struct Lanes {
  using Reducer = R;
  using Element = typename R::Element;
  using Words = Pack<typename R::Word, kWordCount>;
  using States = std::array<typename R::State, kWordCount>;
  static constexpr int kWords = kWordCount;
  static constexpr int kShape = kShapeNumber;
  static constexpr WindowShape kKnown = kWindowShapes[kShape];
  // A turn is as long as keeps its slices in registers.
  static constexpr bool kShortTurn =
      kKnown.stride == 2 ? sizeof(States) > 4
                         : sizeof(States) > 16 ||
                               sizeof(Words) * (kAxis == LaneAxis::kRow ? 1 : kKnown.kernel) > 32;
  static constexpr ColumnForm kForm{kAxis, kWords * R::kPerWord, kShortTurn ? 2 : 4};
};

// One window, in one or several channels. A tap that falls on padding reads the nearest one that
// doesn't: seeing an element twice can't change a maximum, and a sum leaves the repeat out.
template <class R, int kWords, int kShape>
class ChannelLanes
    : public Lanes<R, kWords, kShape,
                   kWords * R::kPerWord == 1 ? LaneAxis::kNone : LaneAxis::kChannels> {
 public:
  using ChannelLanes::Lanes::kKnown;
  using typename ChannelLanes::Lanes::States;
  using typename ChannelLanes::Lanes::Words;
  // From one lane's window to the next one's, along the row.
  static constexpr int kLaneStride = 0;

  __device__ __forceinline__ ChannelLanes(const ColumnTiling& tiling, int window) {
    const SmallAxis axis = known_axis<kShape>(tiling, 2);
    const Range<int> taps = axis.taps(window);
    first_cell = axis.start(window) + taps.begin * axis.dilation;
    first_code = taps.begin;
    taps_ = settled(taps.end - taps.begin);
    tap_bytes_ = tiling.input.pitch[3] * uint32_t{sizeof(typename R::Element)} * axis.dilation;
  }

  // Merges a row of each of N slices into `states`, or starts them. `rows` point at `first_cell`.
  template <bool kStarts, int N>
  __device__ __forceinline__ void reduce(const R& reducer, const char* const (&rows)[N], int code,
                                         States* states) const {
    const auto take = [&](int tap, bool starts, bool counts) {
#pragma unroll
      for (int n = 0; n < N; ++n) {
        const Words words = load_pack<typename R::Word, kWords>(rows[n] + tap * tap_bytes_);
#pragma unroll
        for (int w = 0; w < kWords; ++w) {
          const auto next = reducer.lift(words.at[w], code + tap);
          if (!R::kSums || counts) states[n][w] = starts ? next : R::merge(states[n][w], next);
        }
      }
    };
    take(0, kStarts, true);
    if constexpr (kKnown.slides()) {
#pragma unroll
      for (int tap = 1; tap < kKnown.kernel; ++tap)
        take(lesser(tap, taps_ - 1), false, tap < taps_);
    } else {
#pragma unroll 1
      for (int tap = 1; tap < taps_; ++tap) take(tap, false, true);
    }
  }

  int first_cell;
  int first_code;

 private:
  int taps_;  // on the input
  uint32_t tap_bytes_;
};

// Consecutive windows of a row. Each cell under them is loaded and lifted once.
template <class R, int kLanes, int kShape, bool kRowsAreAligned = true>
class RowLanes : public Lanes<R, kLanes, kShape, LaneAxis::kRow> {
 public:
  using RowLanes::Lanes::kKnown;
  using typename RowLanes::Lanes::Element;
  using typename RowLanes::Lanes::States;
  static constexpr int kLaneStride = kKnown.stride;

  static constexpr bool kAligned = kRowsAreAligned;

  __device__ __forceinline__ RowLanes(int window, int windows)
      : first_cell(window * kLaneStride),
        at_start_(settled(window) == 0),
        at_end_(settled(window) + kLanes == windows) {}

  __device__ __forceinline__ RowLanes(const ColumnTiling& tiling, int window)
      : RowLanes(window, tiling.axis[2].output) {}

  template <bool kStarts, int N>
  __device__ __forceinline__ void reduce(const R& reducer, const char* const (&rows)[N], int code,
                                         States* states) const {
#pragma unroll
    for (int n = 0; n < N; ++n) {
      const auto cells = lift_cells(reducer, reinterpret_cast<const Element*>(rows[n]));
      if constexpr (R::kSums) {
        // In the order that a thread with one lane adds in.
#pragma unroll
        for (int i = 0; i < kLanes * kKnown.kernel; ++i) {
          const int lane = i / kKnown.kernel;
          const int tap = i % kKnown.kernel;
          const auto next = cells[lane * kLaneStride + tap];
          states[n][lane] = kStarts && tap == 0 ? next : R::merge(states[n][lane], next);
        }
      } else {
        States row = merge_runs<kKnown.kernel, kLaneStride, kLanes>(cells.data(), R::merge);
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          if constexpr (R::kHasCodes) row[lane] = R::moved(row[lane], code);
          states[n][lane] = kStarts ? row[lane] : R::merge(states[n][lane], row[lane]);
        }
      }
    }
  }

  int first_cell;
  // A lane's codes are ahead by its distance from the first lane.
  static constexpr int first_code = 0;

 private:
  static constexpr int kBefore = kKnown.usual_padding();
  static constexpr int kOwn = kLanes * kLaneStride;
  static constexpr int kAfter = kKnown.kernel - kLaneStride - kBefore;
  static constexpr int kHalo = kBefore == 3 ? 4 : greater(kBefore, 1);
  static_assert(kAfter <= kHalo && kHalo <= kOwn);

  // N cells, as loaded or, for a reducer that recodes them, in pairs.
  template <int N>
  using Cells = std::conditional_t<R::kRecodes, Pack<uint32_t, ceil_div(N, 2)>, Pack<Element, N>>;

  template <int N>
  static __device__ __forceinline__ Cells<N> load(const R& reducer, const Element* first,
                                                  bool exists) {
    Cells<N> cells;
#pragma unroll
    for (auto& cell : cells.at) cell = reducer.padding();
    if constexpr (R::kRecodes) {
      if (N == 1 && exists) cells.at[0] = *first;
      if constexpr (N > 1) {
        if (exists)
          cells = kAligned ? load_pack<uint32_t, N / 2>(first)
                           : bit_cast<Cells<N>>(load_pack<Element, N, false>(first));
      }
#pragma unroll
      for (uint32_t& pair : cells.at) pair = reducer.recode(pair);
    } else {
      if (exists) cells = load_pack<Element, N, kAligned>(first);
    }
    return cells;
  }

  template <class Loaded>
  static __device__ __forceinline__ auto lift(const R& reducer, const Loaded& cells, int i,
                                              int code) {
    if constexpr (R::kRecodes) {
      return R::lift(cells.at[i / 2], i % 2, code);
    } else {
      return reducer.lift(cells.at[i], code);
    }
  }

  // Codes count from the first lane's first tap.
  __device__ __forceinline__ auto lift_cells(const R& reducer, const Element* own) const {
    const auto body = load<kOwn>(reducer, own, true);
    const auto before = load<kHalo>(reducer, own - kHalo, kBefore > 0 && !at_start_);
    const auto after = load<kHalo>(reducer, own + kOwn, kAfter > 0 && !at_end_);
    std::array<typename R::State, kBefore + kOwn + kAfter> cells;
#pragma unroll
    for (int i = 0; i < kBefore + kOwn + kAfter; ++i) {
      const int place = i - kBefore;
      cells[i] = place < 0      ? lift(reducer, before, place + kHalo, i)
                 : place < kOwn ? lift(reducer, body, place, i)
                                : lift(reducer, after, place - kOwn, i);
    }
    // Padding that comes first would win a tie.
#pragma unroll
    for (int i = 0; i < kBefore; ++i) {
      if (R::kHasCodes && at_start_) cells[i] = cells[kBefore];
    }
    return cells;
  }

  bool at_start_;
  bool at_end_;
};

}  // namespace pyops::cuda
