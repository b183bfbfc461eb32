// How a thread goes through its tiles of cells, with the next one's memory on its way.
#pragma once

#include "cpu/pool/prefetcher.h"
#include "cpu/pool/tuning.h"

namespace pyops::cpu::pool {

class TileLoop {
 public:
  explicit TileLoop(void* lent_prefetcher = nullptr) : prefetcher_(lent_prefetcher) {}

  // Before `work(tile)`, `prefetch(prefetcher, next tile)` adds what that one touches.
  template <class Prefetch, class Work>
  void run(const TileGrid& grid, Range<int64_t> tiles, int64_t moved_bytes,
           const Prefetch& prefetch, const Work& work) {
    Box tile = grid.at(tiles.begin);
    for (int64_t number = tiles.begin; number < tiles.end; ++number) {
      const Box next = grid.after(tile);
      prefetcher_.start_tile();
      if (moved_bytes >= kLeastPrefetchedBytes && number + 1 < tiles.end) {
        prefetch(prefetcher_, next);
      }
      work(tile);
      tile = next;
    }
  }

  Prefetcher& prefetcher() { return prefetcher_; }

  // Runs a loop with so many lanes between a box of an operand and its place in scratch.
  template <class Body>
  void transfer(const Dims& shape, const Box& box, int64_t place, const Dims& scratch_pitch,
                int lanes, const Body& body) {
    const Dims pitch = dense_pitches(shape);
    const Walk walk({place, dot(box.first, pitch)}, box.count, scratch_pitch, pitch);
    walk.for_each_block(kFinishedSums, [&](Block& block) {
      block.ahead = prefetcher_.take(block.vectors(lanes));
      body(block);
    });
  }

 private:
  Prefetcher prefetcher_;
};

}  // namespace pyops::cpu::pool
