// The walk of a block that slides: see slide.h and walks.cuh.
#pragma once

#include "cuda/pool/lanes/slide_tile.cuh"
#include "cuda/pool/lanes/states.cuh"

namespace pyops::cuda {

// Lanes in shared memory. Each chunk lies among its neighbours', so no two share a bank.
template <class Lanes>
__device__ __forceinline__ Lanes load_place(int offset, int chunk_pitch) {
  Pack<uint4, sizeof(Lanes) / kChunkBytes> chunks;
#pragma unroll
  for (size_t c = 0; c < sizeof(Lanes) / kChunkBytes; ++c)
    chunks.at[c] = *shared_at<uint4>(offset + static_cast<int>(c) * chunk_pitch);
  return with_bits_of<Lanes>(chunks);
}

template <class Lanes>
__device__ __forceinline__ void store_place(int offset, int chunk_pitch, const Lanes& lanes) {
  const auto chunks = with_bits_of<Pack<uint4, sizeof(Lanes) / kChunkBytes>>(lanes);
#pragma unroll
  for (size_t c = 0; c < sizeof(Lanes) / kChunkBytes; ++c)
    *shared_at<uint4>(offset + static_cast<int>(c) * chunk_pitch) = chunks.at[c];
}

// If it `kSpreads`, the reducer sums windows' shares: each its `dy` over all its terms.
template <class Reducer, bool kSpreads = false>
class SlideWalk {
 public:
  using Plan = SlidePlan;
  static constexpr int kResidentThreads = LaneStates<Reducer>::kThreads;

  __device__ __forceinline__ SlideWalk(const Plan& plan, const typename Reducer::Element* source)
      : plan_(plan), tile_(open_slide<kSpreads>(plan)) {
    uint32_t column = threadIdx.x;
    const auto channel = static_cast<int>(plan.channels.take_digit(column));
    find_load(source, column, channel);
    load(0);
    find_results(column, channel);
    steps_ = count_steps(tile_.along[1].results, plan.cuts[1].result_step);
    list_steps<kSpreads, Reducer::kHasCodes>(plan, tile_, steps_);
    __syncthreads();
  }

  static __device__ __forceinline__ bool is_idle(const Plan& /*plan*/) { return false; }

  // If so, the walk can go again.
  __device__ __forceinline__ bool repeats_if_any(bool holds) {
    if (__syncthreads_or(holds) == 0) return false;
    load(0);
    return true;
  }

  [[nodiscard]] __device__ __forceinline__ Targets targets() const {
    return {target_, plan_.adjoin ? 1 : spacing_ * plan_.lanes.target, spacing_ * plan_.lanes.index,
            plan_.adjoin};
  }

  template <class Write>
  __device__ __forceinline__ void reduce(const Reducer& reducer, const Write& write) {
    const auto thread = static_cast<int>(threadIdx.x);
    const int ring = settled(plan_.rings + thread / kWarpSize * plan_.ring_bytes +
                             thread % kWarpSize * kChunkBytes);
    int head = 0;
    int slices = 0;
    States latest{};
#pragma unroll 1
    for (int number = 0; number < steps_; ++number) {
      const SlideStep step = step_of(number);
#pragma unroll 1
      for (; slices < step.slices; ++slices) {
        if (has_result_ && plan_.ring_bytes > 0) {
          store_place(ring + head, kRingChunkPitch, latest);
          head = next_slot(head);
        }
        reduce_slice(reducer, slices, latest);
      }
      if (!has_result_) continue;
      States states;
      in_either_order(
          [&](auto by_codes) { states = reduce_ring(step, ring, head, latest, by_codes); });
      write(number, number * plan_.slide.target, states);
    }
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t start_of(int number) const {
    return start_across_ + step_of(number).start;
  }

  [[nodiscard]] __device__ __forceinline__ int terms_of(int number) const {
    return terms_across_ * step_of(number).terms;
  }

 private:
  using States = LaneStates<Reducer>;
  using Words = LaneWords<Reducer>;
  // Words that States would only pad out with codes wait as they are.
  static constexpr bool kStagesWords = Reducer::kHasCodes &&
                                       sizeof(typename Reducer::State) > sizeof(uint32_t);
  using Staged =
      std::conditional_t<kStagesWords, Pack<typename Reducer::Word, States::kWords>, States>;
  static constexpr int kRingChunkPitch = kWarpSize * kChunkBytes;
  static constexpr int kRingSlotBytes = kWarpSize * sizeof(States);

  // A thread's taps in a pass, in places.
  struct PassTaps {
    int offset;
    int count;
    int code;
  };

  static __device__ __forceinline__ SlideStep step_of(int number) {
    return shared_at<SlideStep>(sizeof(SlideTile))[number];
  }

  [[nodiscard]] __device__ __forceinline__ int step_along(int b) const {
    return static_cast<int>(plan_.cuts[b].result_step.divisor());
  }

  // From the first to the end of the range, unless it goes in rounds.
  [[nodiscard]] __device__ __forceinline__ int count_steps(const Range<int>& range,
                                                           const FastDivisor& step) const {
    if (plan_.rounds > 0) return tile_.is_grouped[plan_.slide_axis] != 0 ? plan_.rounds : 1;
    return (greater(range.end - range.begin, 0) + static_cast<int>(step.divisor()) - 1) / step;
  }

  // The channels in other lanes that come before this one of the first.
  [[nodiscard]] __device__ __forceinline__ int passed_by(int channel) const {
    return plan_.adjoin ? channel * (Words::kLanes - 1) : 0;
  }

  [[nodiscard]] __device__ __forceinline__ int next_slot(int slot) const {
    slot += kRingSlotBytes;
    return slot == plan_.ring_bytes ? 0 : slot;
  }

  __device__ __forceinline__ void find_load(const typename Reducer::Element* source, uint32_t rest,
                                            int channel) {
    Extent item{0, 0, 0, 0, channel};
#pragma unroll
    for (int b = kSpatialAxes; b > 1; --b) {
      item[b] = static_cast<int>(plan_.passes[b - 2].items.take_digit(rest) *
                                 plan_.cuts[b].item_step.divisor());
    }
    item[kOuterAxis] = static_cast<int>(rest);
    loads_ = true;
#pragma unroll
    for (int b = 0; b < kBoxAxes; ++b) {
      const Range<int> items = tile_.along[b].items;
      item[b] += items.begin;
      loads_ &= item[b] < items.end;
    }
    item[kInnerAxis] += passed_by(channel);
    spacing_ = tile_.is_grouped[plan_.lane_axis];
    lane_pitch_ = settled(spacing_ * plan_.lanes.source);
    first_ = settled_global(reinterpret_cast<const char*>(source + dot(item, plan_.source_stride)));
    slices_ = count_steps(tile_.along[1].items, plan_.cuts[1].item_step);
    if constexpr (kSpreads) terms_across_ = loads_ ? terms_across(item[2], item[3]) : 1;
  }

  __device__ __forceinline__ void find_results(uint32_t line, int channel) {
    const auto& [rows, row] = plan_.passes;
    const auto channels = static_cast<int>(plan_.channels.divisor());
    const auto across = static_cast<int>(row.results.take_digit(line));
    uint32_t plane = line;
    const auto down = static_cast<int>(rows.results.take_digit(plane));
    Extent result{static_cast<int>(plane), 0, down * step_along(2), across * step_along(3),
                  channel};
    has_result_ = true;
#pragma unroll
    for (int b = 0; b < kBoxAxes; ++b) {
      const Range<int> results = tile_.along[b].results;
      result[b] += results.begin;
      has_result_ &= result[b] < results.end;
    }
    result[kInnerAxis] += passed_by(channel);
    target_ = dot(result, plan_.target_stride);
    if constexpr (Reducer::kHasCodes)
      start_across_ = settled(plan_.start_along(1, result[2]) + plan_.start_along(2, result[3]));
    is_between_ = (result[3] < tile_.along[3].results.end) &
                  (line < plan_.cuts[kOuterAxis].reach * rows.items.divisor());
    const auto taps_of = [&](int b, bool exists, uint32_t items_before, int item_pitch, int rest) {
      const Taps taps = taps_in_tile<kSpreads>(plan_, tile_.along[b], b, exists ? result[b] : 0);
      return PassTaps{settled(static_cast<int>((items_before + taps.first) * item_pitch + rest)),
                      settled(taps.count), taps.skipped * plan_.index.per_tap[b - 1]};
    };
    along_row_ = taps_of(3, is_between_, line * row.items.divisor(), channels, channel);
    over_rows_ = {};
    if (plan_.crosses_rows) {
      over_rows_ =
          taps_of(2, has_result_, plane * rows.items.divisor(),
                  channels * static_cast<int>(row.results.divisor()), across * channels + channel);
    }
    if constexpr (!kSpreads && Reducer::kSums)
      terms_across_ =
          has_result_ && plan_.uniform_terms == 0 ? terms_across(result[2], result[3]) : 1;
  }

  [[nodiscard]] __device__ __forceinline__ int terms_across(int down, int across) const {
    return plan_.rules[1].terms_of(down, plan_.count_include_pad) *
           plan_.rules[2].terms_of(across, plan_.count_include_pad);
  }

  __device__ __forceinline__ void load(int slice) {
    if (loads_ && slice < slices_)
      words_.load(settled_global(first_ + slice * plan_.slide.source), lane_pitch_, plan_.adjoin);
  }

  [[nodiscard]] __device__ __forceinline__ Staged staged(const Reducer& reducer, int slice) {
    words_.unpack(plan_.adjoin);
    Staged place;
    if constexpr (kSpreads) {
      const int window =
          tile_.along[1].items.begin +
          (plan_.rounds > 0 ? 0 : slice * static_cast<int>(plan_.cuts[1].item_step.divisor()));
      const auto share = Reducer::share_of(
          terms_across_ * plan_.rules[0].terms_of(window, plan_.count_include_pad));
#pragma unroll
      for (int w = 0; w < States::kWords; ++w) place.at[w] = Reducer::shared(words_.word(w), share);
    } else {
#pragma unroll
      for (int w = 0; w < States::kWords; ++w) {
        if constexpr (kStagesWords) {
          place.at[w] = words_.word(w);
        } else {
          place.at[w] = reducer.lift(words_.word(w), 0);
        }
      }
    }
    return place;
  }

  static __device__ __forceinline__ void move(States& states, [[maybe_unused]] int codes) {
    if constexpr (Reducer::kHasCodes) {
#pragma unroll
      for (auto& state : states.at) state = Reducer::moved(state, codes);
    }
  }

  // A column-major index counts the slower axes' taps first, so their ties come in either order.
  template <class Merge>
  __device__ __forceinline__ void in_either_order(const Merge& merge) const {
    if constexpr (kStagesWords) {
      if (plan_.index.is_reversed) return merge(std::true_type{});
    }
    merge(std::false_type{});
  }

  template <bool kByCodes>
  static __device__ __forceinline__ States merged(States first, const States& later,
                                                  std::bool_constant<kByCodes> /*order*/) {
#pragma unroll
    for (int w = 0; w < States::kWords; ++w) {
      if constexpr (kByCodes) {
        first.at[w] = Reducer::merge_by_codes(first.at[w], later.at[w]);
      } else {
        first.at[w] = Reducer::merge(first.at[w], later.at[w]);
      }
    }
    return first;
  }

  template <class Read, class Order>
  __device__ __forceinline__ States reduce_taps(int b, const PassTaps& taps, const Read& read,
                                                Order order) const {
    int offset = taps.offset;
    int code = taps.code;
    States states{};
    if (!kSpreads || taps.count > 0) states = read(offset, code);
#pragma unroll 1
    for (int left = taps.count - 1; left > 0; --left) {
      offset += plan_.passes[b - 2].tap_pitch;
      states = merged(states, read(offset, code += plan_.index.per_tap[b - 1]), order);
    }
    return states;
  }

  // `head` is the slot after the last one written.
  template <class Order>
  __device__ __forceinline__ States reduce_ring(const SlideStep& step, int ring, int head,
                                                States latest, Order order) const {
    int code = step.first_code;
    if (step.taps <= 1) {
      move(latest, code);
      return kSpreads && step.taps <= 0 ? States{} : latest;
    }
    int slot = head - (step.taps - 1) * kRingSlotBytes;
    if (slot < 0) slot += plan_.ring_bytes;
    const auto read = [&] {
      auto earlier = load_place<States>(ring + slot, kRingChunkPitch);
      move(earlier, code);
      code += plan_.index.per_tap[0];
      return earlier;
    };
    States states = read();
#pragma unroll 1
    while ((slot = next_slot(slot)) != head) states = merged(states, read(), order);
    move(latest, code);
    return merged(states, latest, order);
  }

  // Over the cross-section. The next slice is under way meanwhile.
  __device__ __forceinline__ void reduce_slice(const Reducer& reducer, int slice, States& states) {
    const int own = own_place_;
    const int chunk_pitch = plan_.chunk_pitch;
    // With one pass, the buffers take turns, which saves a barrier.
    const int buffer = plan_.crosses_rows || slice % 2 == 0 ? plan_.buffers[0] : plan_.buffers[1];
    const auto staged_at = [&](int place) {
      return buffer + (place + (place >> plan_.gap_shift)) * kChunkBytes;
    };
    const auto between_at = [&](int place) { return plan_.buffers[1] + place * kChunkBytes; };
    if (loads_) store_place(staged_at(own), chunk_pitch, staged(reducer, slice));
    load(slice + 1);
    __syncthreads();
    const auto read_states = [&](int offset, int code) {
      auto place = load_place<States>(offset, chunk_pitch);
      move(place, code);
      return place;
    };
    const auto read_staged = [&](int offset, int code) {
      if constexpr (kStagesWords) {
        const auto words = load_place<Staged>(staged_at(offset), chunk_pitch);
        States place;
#pragma unroll
        for (int w = 0; w < States::kWords; ++w) place.at[w] = reducer.lift(words.at[w], code);
        return place;
      } else {
        return read_states(staged_at(offset), code);
      }
    };
    if (is_between_) states = reduce_taps(3, along_row_, read_staged, std::false_type{});
    if (!plan_.crosses_rows) return;
    if (is_between_) store_place(between_at(own), chunk_pitch, states);
    __syncthreads();
    if (!has_result_) return;
    in_either_order([&](auto by_codes) {
      states = reduce_taps(
          2, over_rows_, [&](int place, int code) { return read_states(between_at(place), code); },
          by_codes);
    });
  }

  const Plan& plan_;
  const SlideTile& tile_;
  uint32_t spacing_;  // 0 in a lone tile; else 1, to multiply the distances between lanes by
  int own_place_ = settled(static_cast<int>(threadIdx.x));
  int steps_;
  int slices_;
  bool loads_;
  bool is_between_;  // whether it has a place between the passes
  bool has_result_;
  const char* first_;
  uint32_t lane_pitch_;
  Words words_;  // of the next slice
  PassTaps along_row_;
  PassTaps over_rows_;
  int64_t target_;
  uint32_t start_across_;
  int terms_across_;  // of its window: the one that it loads, if it spreads
};

}  // namespace pyops::cuda
