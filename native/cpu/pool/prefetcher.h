// Fetches the next tile's memory a little at a time while this one is computed. Left to the
// hardware, memory would idle during every pass over scratch.
#pragma once

#include "cpu/pool/tiles.h"

namespace pyops::cpu::pool {

class Prefetcher {
 public:
  // Forgets the last tile's regions. The new ones are spread over as much work as that tile took.
  void start_tile() {
    pace_ = work_ > 0 ? 1.0F / static_cast<float>(work_) : 0;
    work_ = 0;
    region_count_ = 0;
  }

  // A box of a dense array.
  void add(const void* array, int element_bytes, const Dims& shape, const Box& box);

  void advance(int64_t work) {
    work_ += work;
    if (region_count_ > 0) fetch_due();
  }

 private:
  struct Region {
    const char* run;  // the run being fetched
    int64_t run_bytes;
    int64_t offset;  // in it
    int64_t lines;
    int64_t fetched;
    int loops;  // the dimensions outside the run
    Dims count;
    Dims pitch;
    Dims at;
  };

  void fetch_due();

  std::array<Region, 3> regions_;  // NOLINT(*-member-init): `add` fills them
  int region_count_ = 0;
  int64_t work_ = 0;
  float pace_ = 0;
};

}  // namespace pyops::cpu::pool
