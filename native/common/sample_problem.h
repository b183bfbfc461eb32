// Sampling from a mask: the counts that turn a rank into a position, and what a draw writes.
#pragma once

#include <optional>

#include "common/copy_problem.h"

namespace pyops {

// Each batch entry of a mask is cut into tiles, and runs of tiles form groups. An entry's counts
// are the true elements of each group, then, for each tile, those before it in its group.
// Groups are counted independently, and are few enough for every draw to sum them again.
struct MaskTiling {
  // One cache line of bits. Its count adds 0.8% to a mask of bytes.
  static constexpr int kTile = 512;
  static constexpr int kWordBits = 64;
  static constexpr int kTileWords = kTile / kWordBits;
  static constexpr int kMostGroups = 1024;
  static constexpr int kLeastGroupTiles = 32;
  // So that a group's count fits in 32 bits.
  static constexpr int64_t kMostGroupTiles = int64_t{1} << 22;
  static constexpr int64_t kMostElements = kMostGroups * kMostGroupTiles * kTile;

  int64_t entries = 0;
  // The rest are per entry.
  int64_t size = 0;
  int64_t words = 0;
  int64_t tiles = 0;
  int64_t group_tiles = 0;
  int groups = 0;

  MaskTiling() = default;

  MaskTiling(int64_t entry_count, int64_t entry_size)
      : entries(entry_count),
        size(entry_size),
        words(ceil_div<int64_t>(size, kWordBits)),
        tiles(ceil_div<int64_t>(size, kTile)) {
    const auto wanted_groups = greater<int64_t>(kMostGroups / greater<int64_t>(entries, 1), 1);
    const auto wanted_tiles = greater<int64_t>(ceil_div(tiles, wanted_groups), 1);
    group_tiles = lesser(round_up<int64_t>(wanted_tiles, kLeastGroupTiles), +kMostGroupTiles);
    groups = static_cast<int>(ceil_div(tiles, group_tiles));
  }

  [[nodiscard]] PYOPS_HD int64_t counts() const { return groups + tiles; }

  [[nodiscard]] PYOPS_HD Range<int64_t> tiles_of(int64_t group) const {
    return {group * group_tiles, lesser((group + 1) * group_tiles, tiles)};
  }
};

// The mask as bytes, or else as bits. Counting writes the counts, and the bits if it has both.
struct MaskData {
  const uint8_t* bytes;
  uint64_t* bits;
  uint32_t* counts;

  [[nodiscard]] PYOPS_HD MaskData of_entry(const MaskTiling& tiling, int64_t entry) const {
    return {bytes == nullptr ? nullptr : bytes + entry * tiling.size,
            bits == nullptr ? nullptr : bits + entry * tiling.words,
            counts + entry * tiling.counts()};
  }
};

// The set bit that has `rank` set bits below it.
PYOPS_HD int select_bit(uint64_t word, int rank) {
  int bit = 0;
  for (int width = MaskTiling::kWordBits / 2; width > 0; width /= 2) {
    const uint32_t low = static_cast<uint32_t>(word >> bit) & (~0U >> (32 - width));
#ifdef __CUDA_ARCH__
    const int below = __popc(low);
#else
    const int below = __builtin_popcount(low);
#endif
    const int skip = -int{rank >= below};
    rank -= below & skip;
    bit += width & skip;
  }
  return bit;
}

// What is drawn from each entry, and how it is written.
struct DrawFormat {
  int64_t count = 0;
  int64_t fill_value = 0;
  int index_bytes = sizeof(int64_t);
  int rank = 0;
  int64_t shape[PYOPS_MAX_RANK] = {};
};

struct Draw {
  DrawFormat format;
  uint64_t seed_value;
  const uint64_t* seed_array;  // used instead, unless null
  void* index;
  uint8_t* valid;

  static constexpr int64_t kNothing = -1;

  [[nodiscard]] PYOPS_HD uint64_t seed() const {
    return seed_array != nullptr ? *seed_array : seed_value;
  }

  // `position` counts row-major within the entry, or is kNothing.
  PYOPS_HD void write(int64_t entry, int64_t pick, int64_t position) const {
    const int64_t row = entry * format.count + pick;
    const bool found = position != kNothing;
    valid[row] = found ? 1 : 0;
    for (int a = format.rank - 1; a >= 0; --a) {
      int64_t coordinate = found ? position : format.fill_value;
      if (found && a > 0) {
        position /= format.shape[a];
        coordinate -= position * format.shape[a];
      }
      if (format.index_bytes == sizeof(int64_t)) {
        static_cast<int64_t*>(index)[row * format.rank + a] = coordinate;
      } else {
        static_cast<int32_t*>(index)[row * format.rank + a] = static_cast<int32_t>(coordinate);
      }
    }
  }
};

// A dense mask whose last axis isn't its fastest, as in Fortran order: [outer, length, inner].
// It is packed where it lies, into [outer, words, inner], so only its bits need reordering.
struct Columns {
  struct Axis {
    int64_t size;
    int64_t words;  // that a step along it adds in row-major order
  };

  int64_t outer;
  int64_t length;
  int64_t inner;
  // Those of `inner` and `outer`, fastest first.
  int rank = 0;
  Axis axes[PYOPS_MAX_RANK - 1] = {};

  [[nodiscard]] PYOPS_HD int64_t words() const {
    return ceil_div<int64_t>(length, MaskTiling::kWordBits);
  }
  [[nodiscard]] PYOPS_HD int64_t word_count() const { return outer * words() * inner; }

  // Where one of the `outer * inner` columns starts in row-major order.
  [[nodiscard]] PYOPS_HD int64_t first_word(int64_t column) const {
    int64_t word = 0;
    int a = 0;
    for (; a < rank - 1; ++a) {
      const int64_t slower = column / axes[a].size;
      word += (column - slower * axes[a].size) * axes[a].words;
      column = slower;
    }
    return word + column * axes[a].words;
  }
};

// Operands: random_choice_with_mask (mask, [seed], index, valid); pack_mask (mask, bits, counts,
// true_count); random_choice_with_packed_mask (bits, counts, [seed], index, valid).
struct SampleProblem {
  MaskTiling tiling;
  DrawFormat format;
  bool has_seed_array = false;
  // With columns, the tiling and the format see a last axis that is padded to whole words.
  std::optional<Columns> columns;
  CopyProblem words_to_rows;
};

}  // namespace pyops
