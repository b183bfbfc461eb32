// Vectors at the level being compiled: the compiler's own, and intrinsics where those fall short.
//
// Everything in simd/ lives in the namespace pyops::cpu::PYOPS_LEVEL, and nothing there may run at
// load time: no global with a constructor.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "common/portable.h"
#include "cpu/simd_level.h"

#define PYOPS_INLINE inline __attribute__((always_inline))

namespace pyops::cpu::PYOPS_LEVEL {

namespace level_names {
inline constexpr SimdLevel baseline = SimdLevel::kBaseline;
inline constexpr SimdLevel avx2 = SimdLevel::kAvx2;
inline constexpr SimdLevel avx512 = SimdLevel::kAvx512;
}  // namespace level_names

inline constexpr SimdLevel kLevel = level_names::PYOPS_LEVEL;

#if defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define PYOPS_AVX512
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

inline constexpr int kCacheLineBytes = 64;

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int kCount>
struct VectorType {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));  // NOLINT(modernize-use-using)
};

// One register by default.
template <class T, int kCount = kLanes<T>>
using Vector = typename VectorType<T, kCount>::Type;

template <class V>
using LaneOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(LaneOf<V>);

template <class V>
PYOPS_INLINE V splat(LaneOf<V> value) {
  return value - V{};  // Unlike adding, this keeps the sign of a zero.
}

// 0, 1, 2, ...
template <class V>
PYOPS_INLINE V iota() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return V{static_cast<LaneOf<V>>(kLane)...};
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

// Loads and stores take any address.
template <class V>
PYOPS_INLINE V load(const void* from) {
  V vector;
  std::memcpy(&vector, from, sizeof(V));
  return vector;
}

template <class V>
PYOPS_INLINE void store(void* to, V vector) {
  std::memcpy(to, &vector, sizeof(V));
}

// Copies up to one register of bytes and touches no others.
template <int kMostBytes = kVectorBytes>
PYOPS_INLINE void copy_short(void* to, const void* from, int64_t bytes) {
#ifdef PYOPS_AVX512
  const __mmask64 mask = _bzhi_u64(~uint64_t{0}, bytes);
  _mm512_mask_storeu_epi8(to, mask, _mm512_maskz_loadu_epi8(mask, from));
#else
  auto* target = static_cast<char*>(to);
  const auto* source = static_cast<const char*>(from);
  // Hides what GCC 12 knows of the count, from which it warns of branches that are never taken.
  asm("" : "+r"(bytes));
  const auto both_ends = [&](int64_t size) __attribute__((always_inline)) {
    std::memcpy(target, source, size);
    std::memcpy(target + bytes - size, source + bytes - size, size);
  };
  if (kMostBytes >= 16 && bytes >= 16) return both_ends(16);
  if (kMostBytes >= 8 && bytes >= 8) return both_ends(8);
  if (kMostBytes >= 4 && bytes >= 4) return both_ends(4);
  if (bytes >= 2) return both_ends(2);
  if (bytes == 1) *target = *source;
#endif
}

// The first `bytes` of a vector, the rest being zero. They are whole lanes, and at least one.
template <class V>
PYOPS_INLINE V load_first(const void* from, int64_t bytes) {
#ifdef PYOPS_AVX512
  if constexpr (sizeof(V) == kVectorBytes) {
    return bit_cast<V>(_mm512_maskz_loadu_epi8(_bzhi_u64(~uint64_t{0}, bytes), from));
  } else if constexpr (sizeof(V) == 32) {
    return bit_cast<V>(_mm256_maskz_loadu_epi8(_bzhi_u32(~0U, bytes), from));
  } else if constexpr (sizeof(V) == 16) {
    return bit_cast<V>(_mm_maskz_loadu_epi8(_bzhi_u32(~0U, bytes), from));
  }
#elif defined(__AVX2__)
  // Only whole words can be masked, and a load of what was just stored in pieces would stall.
  using Lanes = Vector<LaneOf<V>>;
  const auto is_whole = iota<Vector<int32_t>>() < static_cast<int32_t>(bytes / 4);
  auto lanes = bit_cast<Lanes>(
      _mm256_maskload_epi32(static_cast<const int*>(from), bit_cast<__m256i>(is_whole)));
  constexpr int kLaneBytes = sizeof(LaneOf<V>);
  for (int back = kLaneBytes; back < 4; back += kLaneBytes) {
    const int64_t at = greater<int64_t>(bytes - back, 0);
    const auto last = splat<Lanes>(load<LaneOf<V>>(static_cast<const char*>(from) + at));
    lanes = iota<Lanes>() == static_cast<LaneOf<V>>(at / kLaneBytes) ? last : lanes;
  }
  return load<V>(&lanes);
#endif
  V vector{};
  copy_short<sizeof(V)>(&vector, from, bytes);
  return vector;
}

// AVX2's masked store is left alone, as it takes a dozen cycles or more on AMD's cores.
template <class V>
PYOPS_INLINE void store_first(void* to, V vector, int64_t bytes) {
#ifdef PYOPS_AVX512
  if constexpr (sizeof(V) == kVectorBytes) {
    return _mm512_mask_storeu_epi8(to, _bzhi_u64(~uint64_t{0}, bytes), bit_cast<__m512i>(vector));
  } else if constexpr (sizeof(V) == 32) {
    return _mm256_mask_storeu_epi8(to, _bzhi_u32(~0U, bytes), bit_cast<__m256i>(vector));
  } else if constexpr (sizeof(V) == 16) {
    return _mm_mask_storeu_epi8(to, _bzhi_u32(~0U, bytes), bit_cast<__m128i>(vector));
  }
#endif
  copy_short<sizeof(V)>(to, &vector, bytes);
}

// Stores one register at an address aligned to it, past the caches: the line is not read first.
// A thread calls `finish_streaming` before anyone reads what it streamed.
template <class V>
PYOPS_INLINE void stream(void* to, V vector) {
  static_assert(sizeof(V) == kVectorBytes);
#ifdef PYOPS_AVX512
  _mm512_stream_si512(static_cast<__m512i*>(to), bit_cast<__m512i>(vector));
#elif defined(__AVX2__)
  _mm256_stream_si256(static_cast<__m256i*>(to), bit_cast<__m256i>(vector));
#elif defined(__x86_64__)
  _mm_stream_si128(static_cast<__m128i*>(to), bit_cast<__m128i>(vector));
#else
  store(to, vector);
#endif
}

// Only whole cache lines are streamed.
inline void stream_bytes(const char* from, int64_t bytes, char* to) {
  int64_t at = lesser<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLineBytes, bytes);
  std::memcpy(to, from, at);
  for (const int64_t end = bytes - (bytes - at) % kCacheLineBytes; at < end; at += kVectorBytes)
    stream(to + at, load<Vector<char>>(from + at));
  std::memcpy(to + at, from + at, bytes - at);
}

PYOPS_INLINE void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

// One bit for each byte of a register, set where the byte isn't zero.
template <class V>
PYOPS_INLINE uint64_t nonzero_bytes(V vector) {
  const auto bytes = bit_cast<Vector<uint8_t>>(vector);
#ifdef PYOPS_AVX512
  return _mm512_test_epi8_mask(bit_cast<__m512i>(bytes), bit_cast<__m512i>(bytes));
#elif defined(__AVX2__)
  return ~static_cast<uint32_t>(_mm256_movemask_epi8(bit_cast<__m256i>(bytes == 0)));
#elif defined(__x86_64__)
  return _mm_movemask_epi8(bit_cast<__m128i>(bytes == 0)) ^ 0xffff;
#else
  // The product gathers the top bit of each byte in the last one.
  const auto tops = bit_cast<Vector<uint64_t>>(bytes != 0) & 0x8080808080808080U;
  return (tops[0] * 0x2040810204081U >> 56) | (tops[1] * 0x2040810204081U >> 56 << 8);
#endif
}

}  // namespace pyops::cpu::PYOPS_LEVEL
