// Moving and converting the lanes of vectors.
#pragma once

#include <limits>

#include "common/dtype.h"
#include "cpu/simd/vector.h"

namespace pyops::cpu::PYOPS_LEVEL {

template <int kBytes>
using Unsigned = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t, std::conditional_t<kBytes == 4, uint32_t, uint64_t>>>;

// Adding this rounds to an integer, ties to even, and leaves it in the low bits.
template <class Float>
inline constexpr auto kRounder =
    static_cast<Float>(int64_t{3} << (std::numeric_limits<Float>::digits - 2));

template <class Lane, class V>
PYOPS_INLINE auto as_lanes(V vector) {
  return bit_cast<Vector<Lane, sizeof(V) / sizeof(Lane)>>(vector);
}

template <class V>
PYOPS_INLINE V lane_max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
PYOPS_INLINE V lane_min(V a, V b) {
  return a < b ? a : b;
}

// The top halves of the products.
PYOPS_INLINE Vector<uint16_t> high_products(Vector<uint16_t> lanes, uint16_t factor) {
  using V = Vector<uint16_t>;
  const V factors = splat<V>(factor);
#ifdef PYOPS_AVX512
  return bit_cast<V>(_mm512_mulhi_epu16(bit_cast<__m512i>(lanes), bit_cast<__m512i>(factors)));
#elif defined(__AVX2__)
  return bit_cast<V>(_mm256_mulhi_epu16(bit_cast<__m256i>(lanes), bit_cast<__m256i>(factors)));
#else
  using Wider = Vector<uint32_t, kLanesOf<V>>;
  return __builtin_convertvector(
      __builtin_convertvector(lanes, Wider) * __builtin_convertvector(factors, Wider) >> 16, V);
#endif
}

// Lane i of the result is lane `kSource(i)` of `a` followed by `b`.
template <int kCount, auto kSource, class V>
PYOPS_INLINE auto shuffle(V a, V b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) __attribute__((always_inline)) {
    return __builtin_shufflevector(a, b, kSource(kLane)...);
  }(std::make_integer_sequence<int, kCount>{});
}

// The even (0) or odd (1) lanes of `a`, then those of `b`.
template <int kParity, class V>
PYOPS_INLINE V alternate_lanes(V a, V b) {
#if defined(__AVX2__) && !defined(PYOPS_AVX512)
  // GCC 12 would permute each register across its halves, and then blend them.
  if constexpr (sizeof(V) == kVectorBytes && sizeof(LaneOf<V>) == sizeof(float)) {
    const __m256 within_halves =
        _mm256_shuffle_ps(bit_cast<__m256>(a), bit_cast<__m256>(b), kParity == 0 ? 0x88 : 0xdd);
    return bit_cast<V>(_mm256_permute4x64_epi64(bit_cast<__m256i>(within_halves), 0xd8));
  }
#endif
  return shuffle<kLanesOf<V>, [](int i) { return 2 * i + kParity; }>(a, b);
}

// The same for pieces of `kBytes`.
template <int kParity, int kBytes, class V>
PYOPS_INLINE V alternate_pieces(V a, V b) {
  using Lane = Unsigned<lesser(kBytes, 8)>;
  constexpr int kWidth = kBytes / sizeof(Lane);
  if constexpr (kWidth == 1) {
    return bit_cast<V>(alternate_lanes<kParity>(as_lanes<Lane>(a), as_lanes<Lane>(b)));
  }
  constexpr auto kSource = [](int i) { return (i / kWidth * 2 + kParity) * kWidth + i % kWidth; };
  return bit_cast<V>(
      shuffle<sizeof(V) / sizeof(Lane), kSource>(as_lanes<Lane>(a), as_lanes<Lane>(b)));
}

// The low (0) or high (1) half of a[0], b[0], a[1], b[1], ...
template <int kHalf, class V>
PYOPS_INLINE V interleave(V a, V b) {
  constexpr int kCount = kLanesOf<V>;
  return shuffle<kCount, [](int i) { return kHalf * kCount / 2 + i / 2 + i % 2 * kCount; }>(a, b);
}

template <int kHalf, class V>
PYOPS_INLINE Vector<LaneOf<V>, kLanesOf<V> / 2> half_of(V vector) {
  constexpr int kCount = kLanesOf<V> / 2;
#ifdef __AVX2__
  // GCC 12 would permute the whole register, which takes twice as long on AMD's cores.
  if constexpr (kHalf == 1 && sizeof(V) == sizeof(__m256i)) {
    return bit_cast<Vector<LaneOf<V>, kCount>>(
        _mm256_extracti128_si256(bit_cast<__m256i>(vector), 1));
  }
#endif
  return shuffle<kCount, [](int i) { return kHalf * kCount + i; }>(vector, vector);
}

template <class V>
PYOPS_INLINE V join(Vector<LaneOf<V>, kLanesOf<V> / 2> low, decltype(low) high) {
#ifdef __AVX2__
  // GCC 12 would load a half into a register of its own first.
  if constexpr (sizeof(V) == sizeof(__m256i)) {
    return bit_cast<V>(_mm256_set_m128i(bit_cast<__m128i>(high), bit_cast<__m128i>(low)));
  }
#endif
  return shuffle<kLanesOf<V>, [](int i) { return i; }>(low, high);
}

#if defined(__AVX2__) && !defined(PYOPS_AVX512)
// Truncates a register's lanes. Each half gathers its own, since no byte shuffle crosses them.
template <class To, class V>
PYOPS_INLINE Vector<To, kLanesOf<V>> low_parts(V vector) {
  constexpr int kRatio = sizeof(LaneOf<V>) / sizeof(To);
  constexpr int kHalf = kLanes<To> / 2;
  const auto parts = as_lanes<To>(vector);
  const auto gathered =
      shuffle<2 * kHalf, [](int i) { return i / kHalf * kHalf + i * kRatio % kHalf; }>(parts,
                                                                                       parts);
  using Piece = Unsigned<16 / kRatio>;
  const auto pieces = as_lanes<Piece>(gathered);
  const auto both = interleave<0>(half_of<0>(pieces), half_of<1>(pieces));
  return load<Vector<To, kLanesOf<V>>>(&both);
}
#endif

// Converts each lane as a cast would. GCC 12 does a register's conversion in two halves, and one of
// more than twice the width lane by lane.
template <class To, class V>
PYOPS_INLINE Vector<To, kLanesOf<V>> convert(V vector) {
  using From = LaneOf<V>;
  using Result = Vector<To, kLanesOf<V>>;
  [[maybe_unused]] constexpr auto kIs = []<class A, class B>(A, B) {
    return std::is_same_v<From, A> && std::is_same_v<To, B> &&
           greater(sizeof(V), sizeof(Result)) == kVectorBytes;
  };
#ifdef PYOPS_AVX512
  // The masked forms, because GCC 12 warns of the others' undefined source.
  if constexpr (kIs(uint8_t{}, uint16_t{})) {
    return bit_cast<Result>(_mm512_maskz_cvtepu8_epi16(~0U, bit_cast<__m256i>(vector)));
  } else if constexpr (kIs(uint8_t{}, uint32_t{})) {
    return bit_cast<Result>(_mm512_maskz_cvtepu8_epi32(0xffff, bit_cast<__m128i>(vector)));
  } else if constexpr (kIs(uint16_t{}, uint32_t{})) {
    return bit_cast<Result>(_mm512_maskz_cvtepu16_epi32(0xffff, bit_cast<__m256i>(vector)));
  } else if constexpr (kIs(int32_t{}, int64_t{})) {
    return bit_cast<Result>(_mm512_maskz_cvtepi32_epi64(0xff, bit_cast<__m256i>(vector)));
  } else if constexpr (kIs(float{}, double{})) {
    return _mm512_maskz_cvtps_pd(0xff, vector);
  } else if constexpr (kIs(int32_t{}, double{})) {
    return _mm512_maskz_cvtepi32_pd(0xff, bit_cast<__m256i>(vector));
  } else if constexpr (kIs(double{}, float{})) {
    return _mm512_maskz_cvtpd_ps(0xff, vector);
  } else if constexpr (kIs(uint16_t{}, uint8_t{})) {
    return bit_cast<Result>(_mm512_maskz_cvtepi16_epi8(~0U, bit_cast<__m512i>(vector)));
  } else if constexpr (kIs(uint64_t{}, uint16_t{})) {
    return bit_cast<Result>(_mm512_maskz_cvtepi64_epi16(0xff, bit_cast<__m512i>(vector)));
  } else if constexpr (kIs(uint32_t{}, uint16_t{})) {
    return bit_cast<Result>(_mm512_maskz_cvtepi32_epi16(0xffff, bit_cast<__m512i>(vector)));
  } else if constexpr (kIs(uint32_t{}, uint8_t{})) {
    return bit_cast<Result>(_mm512_maskz_cvtepi32_epi8(0xffff, bit_cast<__m512i>(vector)));
  }
#elif defined(__AVX2__)
  if constexpr (kIs(uint8_t{}, uint16_t{})) {
    return bit_cast<Result>(_mm256_cvtepu8_epi16(bit_cast<__m128i>(vector)));
  } else if constexpr (kIs(uint8_t{}, uint32_t{})) {
    return bit_cast<Result>(_mm256_cvtepu8_epi32(_mm_loadu_si64(&vector)));
  } else if constexpr (kIs(uint16_t{}, uint32_t{})) {
    return bit_cast<Result>(_mm256_cvtepu16_epi32(bit_cast<__m128i>(vector)));
  } else if constexpr (kIs(uint32_t{}, uint64_t{})) {
    return bit_cast<Result>(_mm256_cvtepu32_epi64(bit_cast<__m128i>(vector)));
  } else if constexpr (kIs(int32_t{}, int64_t{})) {
    return bit_cast<Result>(_mm256_cvtepi32_epi64(bit_cast<__m128i>(vector)));
  } else if constexpr (kIs(float{}, double{})) {
    return _mm256_cvtps_pd(vector);
  } else if constexpr (kIs(int32_t{}, double{})) {
    return _mm256_cvtepi32_pd(bit_cast<__m128i>(vector));
  } else if constexpr (kIs(double{}, float{})) {
    return _mm256_cvtpd_ps(vector);
  } else if constexpr (std::is_integral_v<From> && std::is_integral_v<To> &&
                       sizeof(To) < sizeof(From) && sizeof(V) == kVectorBytes) {
    return low_parts<To>(vector);
  }
#endif
  if constexpr (sizeof(To) > 2 * sizeof(From)) {
    return convert<To>(convert<Unsigned<2 * sizeof(From)>>(vector));
  } else if constexpr (2 * sizeof(To) < sizeof(From)) {
    return convert<To>(convert<Unsigned<sizeof(From) / 2>>(vector));
  } else {
    return __builtin_convertvector(vector, Result);
  }
}

// The lanes that a stored T is loaded in.
template <class T>
using Stored = Vector<std::conditional_t<std::is_arithmetic_v<T>, T, uint16_t>, kLanes<Wide<T>>>;

// One register of Wide<T>.
template <class T>
PYOPS_INLINE Vector<Wide<T>> widen(Stored<T> stored) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return as_lanes<float>(convert<uint32_t>(stored) << 16);
  } else if constexpr (std::is_same_v<T, Float16>) {
#ifdef PYOPS_AVX512
    return _mm512_maskz_cvtph_ps(0xffff, bit_cast<__m256i>(stored));
#elif defined(__F16C__)
    return _mm256_cvtph_ps(bit_cast<__m128i>(stored));
#else
    const auto bits = convert<int32_t>(stored);
    const auto magnitude = bits & 0x7fff;
    const auto normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000);
    const auto subnormal = as_lanes<int32_t>(convert<float>(magnitude) * 0x1p-24F);
    return as_lanes<float>(as_lanes<uint32_t>(magnitude < 0x400 ? subnormal : normal) |
                           as_lanes<uint32_t>(bits & 0x8000) << 16);
#endif
  } else {
    return stored;
  }
}

// Each word's top half is the nearest bfloat16. A NaN stays one, since arithmetic on bfloat16s
// leaves its low half zero.
PYOPS_INLINE Vector<uint32_t> rounded_to_top_half(Vector<float> wide) {
  const auto word = as_lanes<uint32_t>(wide);
  return word + 0x7fff + (word >> 16 & 1);
}

// Rounds to nearest, ties to even.
template <class T>
PYOPS_INLINE Stored<T> narrow(Vector<Wide<T>> wide) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = rounded_to_top_half(wide) >> 16;
#if defined(__AVX2__) && !defined(PYOPS_AVX512)
    return bit_cast<Stored<T>>(
        _mm_packus_epi32(bit_cast<__m128i>(half_of<0>(bits)), bit_cast<__m128i>(half_of<1>(bits))));
#else
    return convert<uint16_t>(bits);
#endif
  } else if constexpr (std::is_same_v<T, Float16>) {
#ifdef PYOPS_AVX512
    return bit_cast<Stored<T>>(_mm512_maskz_cvtps_ph(0xffff, wide, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__)
    return bit_cast<Stored<T>>(_mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT));
#else
    const auto word = as_lanes<int32_t>(wide);
    const auto magnitude = word & 0x7fffffff;
    const auto subnormal = as_lanes<int32_t>(as_lanes<float>(magnitude) + 0.5F) - 0x3f000000;
    const auto normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const auto finite = magnitude < 0x38800000 ? subnormal : lane_min(normal, normal * 0 + 0x7c00);
    return convert<uint16_t>((word >> 16 & 0x8000) | (magnitude > 0x7f800000 ? 0x7e00 : finite));
#endif
  } else {
    return wide;
  }
}

// Two registers of float32 as one of a 16-bit float.
template <class T>
PYOPS_INLINE Vector<uint16_t> narrow_two(Vector<float> low, Vector<float> high) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return alternate_lanes<1>(as_lanes<uint16_t>(rounded_to_top_half(low)),
                              as_lanes<uint16_t>(rounded_to_top_half(high)));
  } else {
    return join<Vector<uint16_t>>(narrow<T>(low), narrow<T>(high));
  }
}

}  // namespace pyops::cpu::PYOPS_LEVEL
