#pragma once

#include "cuda/pool/stacks/lanes.cuh"

namespace pyops::cuda::stacks {

// For 16-bit floats and up to three taps. Each tap has a byte with a clear bit for each lane that
// chose it, and one instruction turns such a byte into predicates.
template <class T>
struct MaskedLanes : StackLanes<T> {
  using Base = StackLanes<T>;
  using typename Base::Sums;
  using typename Base::Vector;
  using Choices = Pack<uint32_t, 1>;

  struct Best {
    Vector keys;
    Choices choices;
  };

  static constexpr uint32_t kNameStep = 8;
  static __device__ __forceinline__ constexpr uint32_t name_of(int tap) { return tap * kNameStep; }

  static __device__ __forceinline__ Best best_of_three(const Vector& first, const Vector& second,
                                                       const Vector& third, uint32_t name) {
    const typename Base::Contest contest(first, second, third);
    const uint32_t chosen =
        0xffU + bits_of(contest.first_lost) * 0xffU + bits_of(contest.both_lost) * 0xff00U;
    return {contest.keys, {~(chosen << name)}};
  }

  static __device__ __forceinline__ void skip_first_padding(Choices& choices, int taps) {
    if (taps > 0) skip(choices, taps, 1);
  }

  static __device__ __forceinline__ void skip_padding(Choices& choices, int taps) {
    skip(choices, taps, 0xff);
  }

  static __device__ __forceinline__ void add_chosen(const Choices& choices, uint32_t name,
                                                    const Sums& shares, Sums& sums) {
    const uint32_t byte = settled(choices.at[0] >> name);
#pragma unroll
    for (int lane = 0; lane < Base::kLanes; ++lane)
      add_if_zero(byte & 1U << lane, shares.at[lane], sums.at[lane]);
  }

 private:
  static __device__ __forceinline__ uint32_t bits_of(const uint32_t (&verdicts)[Base::kWords]) {
    uint32_t bits = 0;
#pragma unroll
    for (int w = 0; w < Base::kWords; ++w) {
#ifdef __CUDA_ARCH__
      bits = __dp2a_lo(verdicts[w], 0x201U << 2 * w, bits);
#else
      bits += (verdicts[w] | verdicts[w] >> 15) % 4 << 2 * w;
#endif
    }
    return bits;
  }

  // A window of padding alone doesn't exist, so what it chooses is of no account.
  static __device__ __forceinline__ void skip(Choices& choices, int taps, uint32_t lanes) {
    const uint32_t padded = ~choices.at[0] & lanes * (taps == 1 ? 1 : 0x101U);
    choices.at[0] =
        (choices.at[0] | padded) & ~((padded | padded >> 8) % 256 << (taps == 1 ? 8 : 16));
  }
};

}  // namespace pyops::cuda::stacks
