// What is done to all lanes of a stack's vector at once.
#pragma once

#include "cuda/pool/keys.cuh"
#include "cuda/pool/stacks/instructions.cuh"
#include "cuda/pool/stacks/plan.h"

namespace pyops::cuda::stacks {

inline constexpr uint32_t kEveryByte = 0x01010101U;

// The arithmetic of vectors of T. Integers are unsigned, and a byte is the high one of two.
template <class T>
struct StackLanes {
  static constexpr int kLanes = lanes_of_stack(sizeof(T));
  static constexpr int kWords = sizeof(T) == 8 ? 2 : 4;
  using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  using Vector = Pack<Word, kWords>;
  using Choices = Pack<uint32_t, choice_bytes_of_stack(kLanes) / 4>;
  using Key =
      std::conditional_t<std::is_integral_v<T> || kIsHalf<T>, Word, std::make_signed_t<Word>>;
  // 16-bit floats are summed as float32, in two vectors.
  using Sums = Pack<std::conditional_t<kIsHalf<T>, float, std::conditional_t<kLanes == 8, Word, T>>,
                    kIsHalf<T> ? kLanes : kWords>;

  // Taps are named by codes that count down, and that fill a word.
  static constexpr uint32_t kNameStep = -kEveryByte;
  static __device__ __forceinline__ constexpr uint32_t name_of(int tap) {
    return StackPlan::kLastCode * kEveryByte + tap * kNameStep;
  }

  // Padding ties with the least value, but the first cell after it has the better claim.
  static __device__ __forceinline__ void skip_first_padding(Choices& choices, int taps) {
    const int highest = greater(StackPlan::kLastCode - taps, 0);
    choices.at[0] -= greater(static_cast<int>(choices.at[0] & 0xffU) - highest, 0);
  }

  // The same in every lane.
  static __device__ __forceinline__ void skip_padding(Choices& choices, int taps) {
#pragma unroll
    for (uint32_t& codes : choices.at) codes = __vminu4(codes, name_of(taps));
  }

  // The bits of the least element.
  static __device__ __forceinline__ Word least(bool is_signed) {
    if constexpr (kIsHalf<T>) {
      return HalfPairs<T>::kMinusInfinity;
    } else if constexpr (std::is_integral_v<T>) {
      return is_signed ? Word{1} << (8 * sizeof(T) - 1) : 0;
    } else {
      return bit_cast<Word>(-std::numeric_limits<T>::infinity());
    }
  }

  static __device__ __forceinline__ Vector joined(const Word (&elements)[kLanes]) {
    Vector vector;
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      if constexpr (kLanes == 8) {
        vector.at[w] = sizeof(T) == 1 ? __byte_perm(elements[2 * w], elements[2 * w + 1], 0x4101)
                                      : elements[2 * w] + elements[2 * w + 1] * 0x10000U;
      } else {
        vector.at[w] = elements[w];
      }
    }
    return vector;
  }

  static __device__ __forceinline__ Vector widened(const Pack<T, kLanes>& elements) {
    if constexpr (sizeof(T) == 1) {
      const auto [low, high] = load_pack<uint32_t, 2>(&elements).at;
      return {__byte_perm(low, 0, 0x1404), __byte_perm(low, 0, 0x3424),
              __byte_perm(high, 0, 0x1404), __byte_perm(high, 0, 0x3424)};
    } else {
      return load_pack<Word, kWords>(&elements);
    }
  }

  static __device__ __forceinline__ Pack<T, kLanes> narrowed(const Sums& sums) {
    if constexpr (kIsHalf<T>) {
      Pack<typename HalfPairs<T>::Pair, kWords> pairs;
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        if constexpr (std::is_same_v<T, __half>) {
          pairs.at[w] = __floats2half2_rn(sums.at[2 * w], sums.at[2 * w + 1]);
        } else {
          pairs.at[w] = __floats2bfloat162_rn(sums.at[2 * w], sums.at[2 * w + 1]);
        }
      }
      return load_pack<T, kLanes>(&pairs);
    } else if constexpr (sizeof(T) == 1) {
      const Pack<uint32_t, 2> bytes{__byte_perm(sums.at[0], sums.at[1], 0x7531),
                                    __byte_perm(sums.at[2], sums.at[3], 0x7531)};
      return load_pack<T, kLanes>(&bytes);
    } else {
      return load_pack<T, kLanes>(&sums);
    }
  }

  static __device__ __forceinline__ Sums as_sums(const Vector& vector) {
    if constexpr (kIsHalf<T>) {
      Sums sums;
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        const auto pair = HalfPairs<T>::pair(vector.at[w]);
        sums.at[2 * w] = __low2float(pair);
        sums.at[2 * w + 1] = std::is_same_v<T, __half> ? __high2float(pair)
                                                       : bit_cast<float>(vector.at[w] & ~0xffffU);
      }
      return sums;
    } else {
      return load_pack<Sums, 1>(&vector).at[0];
    }
  }

  static __device__ __forceinline__ Vector keys(Vector cells, bool is_signed) {
#pragma unroll
    for (Word& word : cells.at) {
      if constexpr (kIsHalf<T>) {
        // Adding zero turns -0 into 0, and every NaN into the positive one with all bits set.
        const auto sum = __hadd2(HalfPairs<T>::pair(word), HalfPairs<T>::pair(0));
        word = reinterpret_cast<const uint32_t&>(sum);
        word ^= masks_of_signs<1, 3>(word) | 0x80008000U;
      } else if constexpr (!std::is_integral_v<T>) {
        word = keys_of<T>(word);
      } else if constexpr (kLanes == 8) {
        word ^= is_signed ? 0x80008000U : 0;
      } else {
        word ^= least(is_signed);
      }
    }
    return cells;
  }

  // Adds the lanes that chose the tap with this name.
  static __device__ __forceinline__ void add_chosen(const Choices& choices, uint32_t codes,
                                                    const Sums& shares, Sums& sums) {
    if constexpr (kLanes == 8 && !kIsHalf<T>) {
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        const uint32_t equal = 0x80808080U - (choices.at[w / 2] ^ codes);
        sums.at[w] =
            add_halves(sums.at[w], shares.at[w] & (w % 2 == 0 ? masks_of_signs<0, 1>(equal)
                                                              : masks_of_signs<2, 3>(equal)));
      }
    } else {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        add_if_zero((choices.at[lane / 4] ^ codes) & 0xffU << lane % 4 * 8, shares.at[lane],
                    sums.at[lane]);
      }
    }
  }

  struct Best {
    Vector keys;
    Choices choices;
  };

  // Finds the first of the greatest keys. Those of up to 16 bits have their code below them.
  class Search {
   public:
    __device__ __forceinline__ Search(const Vector& keys, uint32_t code) {
#pragma unroll
      for (int n = 0; n < kStates; ++n) best_[n] = state_of(keys, n, code);
      codes_ = code * kEveryByte;
    }

    __device__ __forceinline__ void take(const Vector& keys, uint32_t code) {
#pragma unroll
      for (int n = 0; n < kStates; ++n) {
        const Key state = state_of(keys, n, code);
        if constexpr (sizeof(T) == 1) {
          best_[n] = __vmaxu2(best_[n], state);
        } else {
          if (sizeof(T) > 2 && state > best_[n])
            codes_ = __byte_perm(codes_, code, (0x3210 & ~(0xf << 4 * n % 16)) | 4 << 4 * n % 16);
          best_[n] = greater(best_[n], state);
        }
      }
    }

    // `code` is the first one's.
    __device__ __forceinline__ void take(const Vector& first, const Vector& second, uint32_t code) {
      if constexpr (sizeof(T) == 2) {
#pragma unroll
        for (int n = 0; n < kStates; ++n)
          best_[n] = greatest(best_[n], state_of(first, n, code), state_of(second, n, code - 1));
      } else {
        take(first, code);
        take(second, code - 1);
      }
    }

    [[nodiscard]] __device__ __forceinline__ Best best() const { return {maxima(), choices()}; }

   private:
    [[nodiscard]] __device__ __forceinline__ Vector maxima() const {
      Vector keys;
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        if constexpr (sizeof(T) == 2) {
          keys.at[w] = __byte_perm(best_[2 * w], best_[2 * w + 1], 0x7632);
        } else {
          keys.at[w] = sizeof(T) == 1 ? best_[w] & 0xff00ff00U : best_[w];
        }
      }
      return keys;
    }

    [[nodiscard]] __device__ __forceinline__ Choices choices() const {
      if constexpr (sizeof(T) > 2) {
        return {codes_};
      } else {
        const auto pair = [&](int w) -> uint32_t {
          if constexpr (sizeof(T) == 1) return best_[w];
          return __byte_perm(best_[2 * w % kStates], best_[(2 * w + 1) % kStates], 0x5410);
        };
        return {__byte_perm(pair(0), pair(1), 0x6420), __byte_perm(pair(2), pair(3), 0x6420)};
      }
    }

    static constexpr int kStates = sizeof(T) == 2 ? kLanes : kWords;

    static __device__ __forceinline__ Key state_of(const Vector& keys, int n, uint32_t code) {
      if constexpr (sizeof(T) == 2) {
        const uint32_t word = keys.at[n / 2];
        return n % 2 == 0 ? word * 0x10000U + code : (word & 0xffff0000U) | code;
      } else {
        return keys.at[n] + (sizeof(T) == 1 ? code * 0x10001U : 0);
      }
    }

    Key best_[kStates];
    uint32_t codes_;  // of wider keys
  };

  // `name` is the first one's.
  static __device__ __forceinline__ Best best_of_three(const Vector& first, const Vector& second,
                                                       const Vector& third, uint32_t name) {
    if constexpr (sizeof(T) == 2) {
      const Contest contest(first, second, third);
      const auto losers = [&](int w) { return contest.first_lost[w] + contest.both_lost[w]; };
      return {contest.keys,
              {name - __byte_perm(losers(0), losers(1), 0x6420),
               name - __byte_perm(losers(2), losers(3), 0x6420)}};
    } else {
      const uint32_t code = name & 0xffU;
      Search search(first, code);
      search.take(second, third, code - 1);
      return search.best();
    }
  }

 protected:
  // Among three vectors of 16-bit keys. Each half of a verdict is 0 or 1.
  struct Contest {
    __device__ __forceinline__ Contest(const Vector& first, const Vector& second,
                                       const Vector& third) {
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        keys.at[w] = greatest_halves(first.at[w], second.at[w], third.at[w]);
        // No half borrows from the other.
        first_lost[w] = __vminu2(keys.at[w] - first.at[w], 0x10001U);
        both_lost[w] = __vminu2(keys.at[w] - second.at[w], first_lost[w]);
      }
    }

    Vector keys;
    uint32_t first_lost[kWords];
    uint32_t both_lost[kWords];
  };
};

}  // namespace pyops::cuda::stacks
