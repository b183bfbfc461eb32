// Fetches the next tile's memory while this one is computed. Left to the hardware, memory would
// idle during every pass over scratch; asked for in bursts, it would stall the core. So the vector
// loops each take a share, and ask for a little of it at every beat.
#pragma once

#include "cpu/pool/walk.h"

namespace pyops::cpu::pool {

class Prefetcher {
 public:
  // With a `lender`, loops fetch what that one lists.
  explicit Prefetcher(void* lender = nullptr) : lender_(static_cast<Prefetcher*>(lender)) {}

  // Forgets the last tile's regions. The new ones are spread over as many beats as that tile took.
  void start_tile() {
    beats_expected_ = beats_;
    beats_ = bytes_ = step_ = left_ = 0;
    region_count_ = current_ = 0;
  }

  // A box of a dense array.
  void add(const void* array, int element_bytes, const Dims& shape, Box box);

  // Of one that is streamed, only the lines that its runs partly cover are read.
  void add_result(const void* array, int element_bytes, const Dims& shape, const Box& box,
                  bool is_streamed);

  // The share of a loop with this many beats.
  Lookahead take(int64_t beats) { return (lender_ != nullptr ? lender_ : this)->take_own(beats); }

 private:
  Lookahead take_own(int64_t beats) {
    beats_ += beats;
    const int64_t due = beats * step_;
    if (due > left_) return take_across_runs(due, beats);
    left_ -= due;
    next_ += due;
    return Lookahead{next_ - due, step_};
  }

  struct Region {
    const char* run;  // the run being fetched
    int64_t run_bytes;
    int loops;  // the dimensions outside the run
    Dims count;
    Dims pitch;
    Dims at;

    void cover(const void* array, int element_bytes, const Dims& shape, const Box& box);

    // After the last, goes back to the first and returns false.
    bool next_run();
  };

  Lookahead take_across_runs(int64_t due, int64_t beats);

  Prefetcher* lender_;
  std::array<Region, 4> regions_;  // NOLINT(*-member-init): `add` fills them
  int region_count_ = 0;
  int current_ = 0;
  // With nothing to fetch, loops keep asking for a line that is there already.
  const char* next_ = reinterpret_cast<const char*>(this);
  int64_t left_ = 0;  // bytes in the run
  int64_t step_ = 0;  // bytes for each beat
  int64_t bytes_ = 0;
  int64_t beats_ = 0;
  int64_t beats_expected_ = 0;
};

}  // namespace pyops::cpu::pool
