// The walk of a thread that takes whole windows: see direct.h and walks.cuh.
#pragma once

#include "cuda/pool/lanes/direct.h"
#include "cuda/pool/lanes/states.cuh"

namespace pyops::cuda {

template <class Reducer>
class DirectWalk {
 public:
  using Plan = DirectWalkPlan;
  // On a multiprocessor. Fewer have more registers.
  static constexpr int kResidentThreads = Reducer::kSums || Reducer::kHasCodes ? 768 : 1024;

  __device__ __forceinline__ DirectWalk(const Plan& plan, const typename Reducer::Element* x)
      : plan_(plan) {
    find_window();
    std::array<Taps, kSpatialAxes> taps;
    if (plan.is_plain) {
#pragma unroll
      for (int a = 0; a < kSpatialAxes; ++a) taps[a] = plan.taps[a].at(window_[a + 1]);
    } else {
#pragma unroll
      for (int a = 0; a < kSpatialAxes; ++a) taps[a] = plan.rules[a].cells_of(window_[a + 1]);
    }
    Extent first = window_;
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      first[a + 1] = taps[a].first;
      first_code_ += taps[a].skipped * plan.index.per_tap[a];
    }
    first_tap_ =
        settled_global(reinterpret_cast<const char*>(x + position_of(first, plan.source_pitch)));
    const bool is_reversed = Reducer::kHasCodes && plan.index.is_reversed;
    counts_ = {is_reversed ? taps[2].count : taps[0].count, taps[1].count,
               is_reversed ? taps[0].count : taps[2].count};
  }

  static __device__ __forceinline__ bool is_idle(const Plan& plan) {
    return thread() >= plan.thread_count;
  }
  static __device__ __forceinline__ bool repeats_if_any(bool holds) { return holds; }

  [[nodiscard]] __device__ __forceinline__ Targets targets() const {
    return {position_of(window_, plan_.target_pitch), steps_ * plan_.step.target,
            steps_ * plan_.step.index, plan_.adjoin};
  }

  template <class Write>
  __device__ __forceinline__ void reduce(const Reducer& reducer, const Write& write) const {
    States states = blank_states(reducer, first_code_);
    plan_.adjoin ? merge_taps<true>(reducer, states) : merge_taps<false>(reducer, states);
    write(0, 0, states);
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t start_of(int /*number*/) const {
    return plan_.start_along(0, window_[1]) + plan_.start_along(1, window_[2]) +
           plan_.start_along(2, window_[3]);
  }

  [[nodiscard]] __device__ __forceinline__ int terms_of(int /*number*/) const {
    if (!plan_.count_include_pad) return counts_[0] * counts_[1] * counts_[2];
    int terms = 1;
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) terms *= plan_.rules[a].terms_of(window_[a + 1], true);
    return terms;
  }

 private:
  using States = LaneStates<Reducer>;
  using Words = LaneWords<Reducer>;
  // By the digits of a code.
  using Tap = std::array<int, kSpatialAxes>;

  static __device__ __forceinline__ uint32_t thread() {
    return blockIdx.x * blockDim.x + threadIdx.x;
  }

  static __device__ __forceinline__ int64_t
  position_of(const Extent& point, const std::array<uint32_t, kInnerAxis>& pitch) {
    uint64_t position = static_cast<uint32_t>(point[kInnerAxis]);
#pragma unroll
    for (int b = 0; b < kInnerAxis; ++b)
      position += uint64_t{static_cast<uint32_t>(point[b])} * pitch[b];
    return static_cast<int64_t>(position);
  }

  __device__ __forceinline__ void find_window() {
    uint32_t number = thread();
    int along = 0;
#pragma unroll
    for (int b = kInnerAxis; b >= 0; --b) {
      window_[b] = static_cast<int>(b > 0 ? plan_.threads_along[b].take_digit(number) : number);
      along = b == plan_.lane_axis ? window_[b] : along;
    }
    const auto [begin, far_end, near_end] = plan_.stretch_ends;
    const auto [before_near, before_last] = plan_.skipped;
    const uint32_t steps = along < far_end ? settled(plan_.far_steps) : 1;
    steps_ = ((along >= begin) & (along < near_end)) ? steps : 0;
    if (plan_.adjoin) {
      steps_ = 1;
      window_[kInnerAxis] *= Words::kLanes;
      return;
    }
    along += (along >= far_end) * before_near + (along >= near_end) * before_last;
#pragma unroll
    for (int b = 0; b < kBoxAxes; ++b) window_[b] = b == plan_.lane_axis ? along : window_[b];
  }

  [[nodiscard]] __device__ __forceinline__ const char* address_of(const Tap& tap) const {
    const auto& pitch = plan_.tap_pitch;
    return settled_global(first_tap_ + (tap[0] * pitch[0] + tap[1] * pitch[1] + tap[2] * pitch[2]));
  }

  [[nodiscard]] __device__ __forceinline__ int code_of(const Tap& tap) const {
    return first_code_ + tap[0] * plan_.tap_codes[0] + tap[1] * plan_.tap_codes[1] + tap[2];
  }

  __device__ __forceinline__ void advance(Tap& tap) const {
    const bool ends_row = ++tap[2] == counts_[2];
    tap[2] = ends_row ? 0 : tap[2];
    const bool ends_slice = (tap[1] += ends_row) == counts_[1];
    tap[1] = ends_slice ? 0 : tap[1];
    tap[0] += ends_slice;
  }

  template <bool kAdjoin>
  __device__ __forceinline__ void merge_taps(const Reducer& reducer, States& states) const {
    // As many as there are registers for, so that their loads are under way together.
    constexpr int kAtOnce = Words::kLanes > 8 ? 2 : 4;
    const uint32_t lane_pitch = steps_ * plan_.step.source;
    Tap tap{};
    int left = counts_[0] * counts_[1] * counts_[2];
#pragma unroll 1
    do {
      Words words[kAtOnce];
      int codes[kAtOnce];
#pragma unroll
      for (int t = 0; t < kAtOnce; ++t, advance(tap)) {
        if (t > 0 && t >= left) break;
        words[t].load(address_of(tap), lane_pitch, kAdjoin);
        codes[t] = code_of(tap);
      }
#pragma unroll
      for (int t = 0; t < kAtOnce; ++t) {
        if (t > 0 && t >= left) break;
        words[t].unpack(kAdjoin);
        words[t].merge_into(states, reducer, codes[t]);
      }
    } while ((left -= kAtOnce) > 0);
  }

  const Plan& plan_;
  Extent window_;   // of the first lane
  uint32_t steps_;  // between lanes
  Tap counts_;
  const char* first_tap_;
  int first_code_ = 0;
};

}  // namespace pyops::cuda
