// Sampling: a mask becomes words of bits as it is read, and picks are sought in batches whose
// cache misses overlap.
#include "cpu/sample.h"

#include <array>
#include <bit>

#include "common/shuffle.h"
#include "cpu/simd/vector.h"
#include "cpu/threads.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

constexpr int kWordBits = MaskTiling::kWordBits;
constexpr int kTileWords = MaskTiling::kTileWords;
constexpr int kPickBatch = 32;
// Columns are packed a page at a time, which is how far the hardware prefetches.
constexpr int64_t kStrip = 4096;

using Bytes = Vector<uint8_t>;
using TileWords = std::array<uint64_t, kTileWords>;

PYOPS_INLINE uint64_t word_from(const uint8_t* bytes) {
  uint64_t word = 0;
  for (int at = 0; at < kWordBits; at += kVectorBytes)
    word |= nonzero_bytes(load<Bytes>(bytes + at)) << at;
  return word;
}

TileWords load_last_tile(const MaskTiling& tiling, const MaskData& mask, int64_t tile) {
  TileWords words{};
  for (int64_t i = 0, word = tile * kTileWords; word < tiling.words; ++i, ++word) {
    if (mask.bytes == nullptr) {
      words[i] = mask.bits[word];
      continue;
    }
    for (int64_t at = 0, left = tiling.size - word * kWordBits;
         at < lesser<int64_t>(left, kWordBits); at += kVectorBytes) {
      const uint8_t* from = mask.bytes + word * kWordBits + at;
      words[i] |= nonzero_bytes(left - at >= kVectorBytes ? load<Bytes>(from)
                                                          : load_first<Bytes>(from, left - at))
                  << at;
    }
  }
  return words;
}

PYOPS_INLINE TileWords load_tile(const MaskTiling& tiling, const MaskData& mask, int64_t tile) {
  if (tile + 1 == tiling.tiles) return load_last_tile(tiling, mask, tile);
  TileWords words;
  for (int i = 0; i < kTileWords; ++i) {
    const int64_t word = tile * kTileWords + i;
    words[i] = mask.bytes == nullptr ? mask.bits[word] : word_from(mask.bytes + word * kWordBits);
  }
  return words;
}

void count_group(const MaskTiling tiling, const MaskData mask, int64_t group) {
  const Range<int64_t> tiles = tiling.tiles_of(group);
  uint32_t seen = 0;
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    mask.counts[tiling.groups + tile] = seen;
    const TileWords words = load_tile(tiling, mask, tile);
    for (const uint64_t word : words) seen += std::popcount(word);
    if (mask.bytes == nullptr || mask.bits == nullptr) continue;
    for (int i = 0; i < kTileWords; ++i) {
      if (tile * kTileWords + i < tiling.words) mask.bits[tile * kTileWords + i] = words[i];
    }
  }
  mask.counts[group] = seen;
}

void count_mask(const MaskTiling& tiling, const MaskData& mask, const Call& call) {
  parallel_for(call.threads, tiling.entries * tiling.groups, tiling.entries * tiling.size,
               [&](int64_t begin, int64_t end) {
                 for (int64_t job = begin; job < end; ++job) {
                   count_group(tiling, mask.of_entry(tiling, job / tiling.groups),
                               job % tiling.groups);
                 }
               });
}

// One word from each of `width` columns, of which `rows` elements exist.
void pack_strip(const uint8_t* bytes, int64_t stride, int64_t rows, int64_t width,
                uint64_t* words) {
  static_assert(std::endian::native == std::endian::little);
  // The padding keeps the octets of a column in different cache sets.
  alignas(kCacheLineBytes) uint8_t octets[sizeof(uint64_t)][kStrip + kCacheLineBytes];
  for (int octet = 0; octet < 8; ++octet) {
    // Rows that don't exist are the last one again, with no bit to set.
    const uint8_t* from[8];
    Bytes bit[8];
    for (int i = 0; i < 8; ++i) {
      from[i] = bytes + lesser<int64_t>(8 * octet + i, rows - 1) * stride;
      bit[i] = splat<Bytes>(8 * octet + i < rows ? 1 << i : 0);
    }
    const auto pack = [&](int64_t at, const auto& read) __attribute__((always_inline)) {
      Bytes packed{};
      for (int i = 0; i < 8; ++i) packed = read(from[i] + at) != 0 ? packed | bit[i] : packed;
      store(&octets[octet][at], packed);
    };
    int64_t at = 0;
    for (; at + kVectorBytes <= width; at += kVectorBytes) pack(at, load<Bytes>);
    if (at < width)
      pack(at, [&](const uint8_t* last) { return load_first<Bytes>(last, width - at); });
  }
  auto* woven = reinterpret_cast<uint8_t*>(words);
  for (int64_t column = 0; column < width; ++column) {
    for (int octet = 0; octet < 8; ++octet) woven[8 * column + octet] = octets[octet][column];
  }
}

void pack_columns(const Columns& columns, const uint8_t* bytes, uint64_t* words, const Call& call) {
  const int64_t strips = ceil_div(columns.inner, kStrip);
  parallel_for(
      call.threads, columns.outer * columns.words() * strips, columns.word_count() * kWordBits,
      [&](int64_t begin, int64_t end) {
        for (int64_t job = begin; job < end; ++job) {
          const int64_t first = job % columns.words() * kWordBits;
          const int64_t column = job / columns.words() % strips * kStrip;
          const int64_t outer = job / columns.words() / strips;
          pack_strip(
              bytes + (outer * columns.length + first) * columns.inner + column, columns.inner,
              columns.length - first, lesser(columns.inner - column, kStrip),
              words + (outer * columns.words() + first / kWordBits) * columns.inner + column);
        }
      });
}

using Batch = int64_t[kPickBatch];

// Moves each place forward, by less than `length` and not past its `last`, to the last one that
// starts at or before its rank; the rank then counts from there.
template <class Start>
PYOPS_INLINE void search(const Start* starts, int64_t length, const Batch& last, int picks,
                         Batch& places, Batch& ranks) {
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(length - 1)); step > 0;
       step /= 2) {
    for (int i = 0; i < picks; ++i) {
      const int64_t probe = lesser(places[i] + step, last[i]);
      // A branch here can't be predicted, and GCC makes one of any comparison.
      places[i] += (probe - places[i]) & ~((ranks[i] - starts[probe]) >> 63);
    }
  }
  for (int i = 0; i < picks; ++i) ranks[i] -= starts[places[i]];
}

PYOPS_INLINE int64_t position_in_tile(const TileWords& words, int64_t rank) {
  int word = 0;
  int64_t seen = 0;
  int64_t skipped = 0;
  for (int i = 0; i + 1 < kTileWords; ++i) {
    const int count = std::popcount(words[i]);
    seen += count;
    word += seen <= rank;
    skipped += count & -int{seen <= rank};
  }
  return word * kWordBits + select_bit(words[word], static_cast<int>(rank - skipped));
}

void pick_from_entry(const MaskTiling& tiling, const MaskData& mask, const Draw& draw,
                     int64_t entry, Range<int64_t> picks) {
  std::array<int64_t, MaskTiling::kMostGroups> starts;
  int64_t total = 0;
  for (int group = 0; group < tiling.groups; ++group)
    starts[group] = std::exchange(total, total + mask.counts[group]);
  const Shuffle shuffle(shuffle_key(draw.seed(), entry), greater<int64_t>(total, 1));
  const int64_t found_end = lesser(picks.end, total);
  for (int64_t first = picks.begin; first < found_end; first += kPickBatch) {
    const int size = static_cast<int>(lesser<int64_t>(found_end - first, kPickBatch));
    Batch ranks;
    Batch places{};
    Batch last;
    for (int i = 0; i < kPickBatch; ++i) {
      ranks[i] = first + i;
      last[i] = tiling.groups - 1;
    }
    shuffle.apply(ranks, size);
    search(starts.data(), tiling.groups, last, size, places, ranks);
    for (int i = 0; i < size; ++i) {
      const Range<int64_t> tiles = tiling.tiles_of(places[i]);
      places[i] = tiles.begin;
      last[i] = tiles.end - 1;
    }
    search(mask.counts + tiling.groups, tiling.group_tiles, last, size, places, ranks);
    for (int i = 0; i < size; ++i) {
      const int64_t word = places[i] * kTileWords;
      if (mask.bytes == nullptr) {
        __builtin_prefetch(mask.bits + word);
        __builtin_prefetch(mask.bits + lesser(word + kTileWords, tiling.words) - 1);
      } else {
        for (int64_t line = word; line < lesser(word + kTileWords, tiling.words); ++line)
          __builtin_prefetch(mask.bytes + line * kWordBits);
      }
    }
    for (int i = 0; i < size; ++i) {
      const int64_t within = position_in_tile(load_tile(tiling, mask, places[i]), ranks[i]);
      draw.write(entry, first + i, places[i] * MaskTiling::kTile + within);
    }
  }
  for (int64_t pick = greater(picks.begin, total); pick < picks.end; ++pick)
    draw.write(entry, pick, Draw::kNothing);
}

void pick_from_mask(const MaskTiling& tiling, const MaskData& mask, const Draw& draw,
                    const Call& call) {
  const int64_t count = draw.format.count;
  const int64_t rows = tiling.entries * count;
  parallel_for(call.threads, rows, rows * MaskTiling::kTile, [&](int64_t begin, int64_t end) {
    for (int64_t entry = begin / count; entry * count < end; ++entry) {
      pick_from_entry(
          tiling, mask.of_entry(tiling, entry), draw, entry,
          {greater<int64_t>(begin - entry * count, 0), lesser(end - entry * count, count)});
    }
  });
}

}  // namespace
}  // namespace pyops::cpu::PYOPS_LEVEL

namespace pyops::cpu {

template <>
void tune_sample_steps<PYOPS_LEVEL::kLevel>(SampleSteps& steps) {
  steps.count = PYOPS_LEVEL::count_mask;
  steps.pack_columns = PYOPS_LEVEL::pack_columns;
  steps.pick = PYOPS_LEVEL::pick_from_mask;
}

}  // namespace pyops::cpu
