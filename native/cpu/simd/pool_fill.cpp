// The loops that repeat pixels.
#include <bit>

#include "common/dtype.h"
#include "cpu/pool/fill.h"
#include "cpu/simd/pool_loops.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

using pool::Repeat;

// A pixel is one lane, and its copies fill more than a vector.
template <class Bits>
void repeat_lanes(const Repeat job, char* to) {
  constexpr int64_t kLeastAlignedBytes = 8 * kVectorBytes;
  const int64_t bytes = job.copies * int64_t{sizeof(Bits)};
  const int64_t last = bytes - kVectorBytes;
  for (int64_t i = 0; i < job.count; ++i, to += bytes) {
    const auto copies = splat<Vector<Bits>>(load<Bits>(job.pixels + i * sizeof(Bits)));
    int64_t at = 0;
    if (bytes >= kLeastAlignedBytes) {
      store(to, copies);
      at = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kVectorBytes / sizeof(Bits) *
                                sizeof(Bits));
    }
    for (; at < last; at += kVectorBytes) store(to + at, copies);
    store(to + last, copies);
  }
}

// A pixel is one lane, and its copies fill `kBytes` at most. Each store runs on into the next ones.
template <class Bits, int kBytes = kVectorBytes>
void repeat_few_lanes(const Repeat job, char* to) {
  const int64_t bytes = job.copies * int64_t{sizeof(Bits)};
  if constexpr (kBytes > 16) {
    if (bytes <= kBytes / 2) return repeat_few_lanes<Bits, kBytes / 2>(job, to);
  }
  const char* const end = to + job.count * bytes;
  for (const char* pixel = job.pixels; to < end; pixel += sizeof(Bits), to += bytes) {
    const auto copies = splat<Vector<Bits, kBytes / sizeof(Bits)>>(load<Bits>(pixel));
    if (end - to >= kBytes) {
      store(to, copies);
    } else {
      std::memcpy(to, &copies, bytes);
    }
  }
}

// In the widest pieces that fit a pixel. Its last one overlaps the one before.
template <int kBytes>
void repeat_pieces(const Repeat job, char* to) {
  using Piece = Vector<char, kBytes>;
  const int64_t last = job.pixel_bytes - kBytes;
  if constexpr (kBytes > 4) {
    if (last < 0) return repeat_pieces<kBytes / 2>(job, to);
  }
  for (int64_t i = 0; i < job.count; ++i) {
    const char* pixel = job.pixels + i * job.pixel_bytes;
    const auto head = load<Piece>(pixel);
    const auto tail = load<Piece>(pixel + last);
    for (int64_t copy = 0; copy < job.copies; ++copy, to += job.pixel_bytes) {
      store(to, head);
      if constexpr (kBytes == kVectorBytes) {
        for (int64_t at = kBytes; at < last; at += kBytes) store(to + at, load<Piece>(pixel + at));
      }
      store(to + last, tail);
    }
  }
}

void repeat(const Repeat& job, char* to) {
  const auto& [pixels, pixel_bytes, count, copies] = job;
  if (pixel_bytes <= 8 && std::has_single_bit<uint64_t>(pixel_bytes)) {
    return visit_unsigned(static_cast<int>(pixel_bytes), [&]<class Bits>(Bits) {
      (copies * pixel_bytes > kVectorBytes ? repeat_lanes<Bits> : repeat_few_lanes<Bits>)(job, to);
    });
  }
  // So many copies of a narrow pixel are whole vectors, which go on as one wide pixel.
  constexpr int64_t kJoined = kVectorBytes / 2;
  if (pixel_bytes >= kVectorBytes || copies < 4 * kJoined)
    return repeat_pieces<kVectorBytes>(job, to);
  for (int64_t i = 0; i < count; ++i, to += copies * pixel_bytes) {
    const int64_t first = kJoined + copies % kJoined;
    repeat_pieces<kVectorBytes>({pixels + i * pixel_bytes, pixel_bytes, 1, first}, to);
    repeat_pieces<kVectorBytes>({to, kJoined * pixel_bytes, 1, copies / kJoined - 1},
                                to + first * pixel_bytes);
  }
}

}  // namespace
}  // namespace pyops::cpu::PYOPS_LEVEL

namespace pyops::cpu::pool {

template <>
Filler filler<PYOPS_LEVEL::kLevel>() {
  return {PYOPS_LEVEL::repeat, PYOPS_LEVEL::kStreaming};
}

}  // namespace pyops::cpu::pool
