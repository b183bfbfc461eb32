// Sampling one element at a time: the reference kernels of both devices.
#pragma once

#include "common/sample_problem.h"
#include "common/shuffle.h"

namespace pyops {

PYOPS_HD bool is_true(const MaskData& mask, int64_t position) {
  if (mask.bytes != nullptr) return mask.bytes[position] != 0;
  return (mask.bits[position / MaskTiling::kWordBits] >> position % MaskTiling::kWordBits & 1) != 0;
}

// `job` counts the groups of all entries.
PYOPS_HD void count_one_group(const MaskTiling& tiling, const MaskData& all, int64_t job) {
  const MaskData mask = all.of_entry(tiling, job / tiling.groups);
  const int64_t group = job % tiling.groups;
  const Range<int64_t> tiles = tiling.tiles_of(group);
  const int64_t end = lesser(tiles.end * MaskTiling::kTile, tiling.size);
  uint32_t seen = 0;
  for (int64_t first = tiles.begin * MaskTiling::kTile; first < end;
       first += MaskTiling::kWordBits) {
    if (first % MaskTiling::kTile == 0)
      mask.counts[tiling.groups + first / MaskTiling::kTile] = seen;
    uint64_t word = 0;
    for (int bit = 0; bit < MaskTiling::kWordBits && first + bit < end; ++bit) {
      const bool set = is_true(mask, first + bit);
      word |= uint64_t{set} << bit;
      seen += set ? 1 : 0;
    }
    if (mask.bytes != nullptr && mask.bits != nullptr) {
      mask.bits[first / MaskTiling::kWordBits] = word;
    }
  }
  mask.counts[group] = seen;
}

PYOPS_HD int64_t true_count_of(const MaskTiling& tiling, const uint32_t* counts, int64_t entry) {
  int64_t total = 0;
  for (int group = 0; group < tiling.groups; ++group) {
    total += counts[entry * tiling.counts() + group];
  }
  return total;
}

// `row` counts the picks of all entries.
PYOPS_HD void pick_one(const MaskTiling& tiling, const MaskData& all, const Draw& draw,
                       int64_t row) {
  const int64_t entry = row / draw.format.count;
  const int64_t pick = row % draw.format.count;
  const int64_t total = true_count_of(tiling, all.counts, entry);
  if (pick >= total) return draw.write(entry, pick, Draw::kNothing);
  const MaskData mask = all.of_entry(tiling, entry);
  int64_t rank = Shuffle(shuffle_key(draw.seed(), entry), total)(pick);
  int group = 0;
  while (rank >= mask.counts[group]) rank -= mask.counts[group++];
  const uint32_t* before = mask.counts + tiling.groups;
  auto [tile, tiles_end] = tiling.tiles_of(group);
  while (tile + 1 < tiles_end && before[tile + 1] <= rank) ++tile;
  rank -= before[tile];
  int64_t position = tile * MaskTiling::kTile;
  const int64_t last = lesser(position + MaskTiling::kTile, tiling.size) - 1;
  while (position < last && (!is_true(mask, position) || rank-- > 0)) ++position;
  draw.write(entry, pick, position);
}

// Word `job` of the packed columns.
PYOPS_HD uint64_t column_word(const Columns& columns, const uint8_t* bytes, int64_t job) {
  const int64_t row = job / columns.inner;
  const int64_t first = row % columns.words() * MaskTiling::kWordBits;
  bytes += (row / columns.words() * columns.length + first) * columns.inner + job % columns.inner;
  uint64_t word = 0;
  for (int bit = 0; bit < MaskTiling::kWordBits && first + bit < columns.length; ++bit) {
    word |= uint64_t{bytes[bit * columns.inner] != 0} << bit;
  }
  return word;
}

}  // namespace pyops
