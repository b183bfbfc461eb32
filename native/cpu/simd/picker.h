// Fills the low half of a register with lanes of another, by a table known only at run time.
#pragma once

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "cpu/simd/lanes.h"

namespace pyops::cpu::PYOPS_LEVEL {

// The lanes that are picked for values of `kBytes`, or 0 if this level can't pick.
template <int kBytes>
#ifdef PYOPS_AVX512
inline constexpr int kPickedBytes = lesser(kBytes, 4);
#elif defined(__AVX2__)
inline constexpr int kPickedBytes = kBytes >= 4 ? 4 : 1;
#elif defined(__aarch64__)
inline constexpr int kPickedBytes = 1;
#else
inline constexpr int kPickedBytes = 0;
#endif

// The table has a byte for each lane of `kBytes`. Its top bit marks the lane for `keep_unmarked`.
template <int kBytes>
class Picker {
 public:
  using Bytes = Vector<uint8_t>;

  explicit Picker(const uint8_t* table) {
    if constexpr (kBytes == 1) {
      const auto half = load<Vector<uint8_t, kVectorBytes / 2>>(table);
      entries_ = join<Lanes>(half, half);
    } else {
      entries_ = convert<Unsigned<kBytes>>(load<Vector<uint8_t, kVectorBytes / kBytes>>(table));
    }
  }

  [[nodiscard]] PYOPS_INLINE Bytes keep_unmarked(Bytes picked) const {
    return as_lanes<uint8_t>(entries_ < 0x80 ? bit_cast<Lanes>(picked) : Lanes{});
  }

  PYOPS_INLINE Bytes operator()(Bytes bytes) const {
#ifdef PYOPS_AVX512
    const auto whole = bit_cast<__m512i>(bytes);
    if constexpr (kBytes == 4) {
      return bit_cast<Bytes>(
          _mm512_maskz_permutexvar_epi32(0xffff, bit_cast<__m512i>(entries_), whole));
    } else if constexpr (kBytes == 2) {
      return bit_cast<Bytes>(_mm512_permutexvar_epi16(bit_cast<__m512i>(entries_), whole));
    } else {
      // Without VBMI, bytes are permuted as the words that hold them.
      const auto sources = convert<uint16_t>(half_of<0>(entries_));
      const __m512i words = _mm512_permutexvar_epi16(bit_cast<__m512i>(sources >> 1), whole);
      const __m512i lowered = _mm512_srlv_epi16(words, bit_cast<__m512i>((sources & 1) << 3));
      return bit_cast<Bytes>(_mm512_castsi256_si512(_mm512_maskz_cvtepi16_epi8(~0U, lowered)));
    }
#elif defined(__AVX2__)
    const auto whole = bit_cast<__m256i>(bytes);
    if constexpr (kBytes == 4) {
      return bit_cast<Bytes>(_mm256_permutevar8x32_epi32(whole, bit_cast<__m256i>(entries_)));
    } else {
      // Each half of the register supplies the bytes that it holds, and zero for the others.
      const Bytes control = (entries_ & 31) + (iota<Bytes>() < 16 ? splat<Bytes>(0x70) : 0xf0);
      const auto halves = bit_cast<Bytes>(_mm256_shuffle_epi8(whole, bit_cast<__m256i>(control)));
      return halves | alternate_pieces<1, 16>(halves, halves);
    }
#elif defined(__aarch64__)
    return bit_cast<Bytes>(
        vqtbl1q_u8(bit_cast<uint8x16_t>(bytes), bit_cast<uint8x16_t>(entries_ & 15)));
#else
    static_assert(kBytes == 0);
    return bytes;
#endif
  }

 private:
  using Lanes = Vector<Unsigned<kBytes>>;

  Lanes entries_;
};

}  // namespace pyops::cpu::PYOPS_LEVEL
