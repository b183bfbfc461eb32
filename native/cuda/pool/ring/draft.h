// One choice of form and section: how blocks would share the work, and what that would cost.
#pragma once

#include "cuda/pool/ring/outlet.h"

namespace pyops::cuda {

class RingDraft {
 public:
  // With `stages`, dx leaves through shared memory. Nothing if that or the section doesn't fit.
  static std::optional<RingDraft> of(const RingCourse& course, int form, const Extent& cells,
                                     bool stages, const DeviceLimits& limits);

  // The most steps that a block takes.
  [[nodiscard]] int tabled_steps() const { return bands.long_steps + bands.filling_steps; }
  [[nodiscard]] int64_t second_room_bytes() const {
    return outlet ? outlet->bytes : volume(windows) * kChunkBytes;
  }

  int form = 0;
  RingMarch march{};
  Extent cells{};
  Extent windows{};
  std::optional<OutletLayout> outlet;
  int slices = 0;
  int threads = 0;
  RingBands bands{};
  int64_t blocks = 0;
  double cost = 0;  // roughly, as a multiple of the time that the arrays take to move

 private:
  // Gives the number of long blocks that would take as long as all, or nothing if a block would
  // have too many steps.
  std::optional<int64_t> share_out_steps(const RingCourse& course, int resident,
                                         int multiprocessors);
  // In the bytes that could be moved meanwhile.
  [[nodiscard]] double cost_of_step(const RingCourse& course) const;
};

}  // namespace pyops::cuda
