#include "cpu/pool/prefetcher.h"

namespace pyops::cpu::pool {
namespace {

constexpr int64_t kLineBytes = 64;

}  // namespace

void Prefetcher::add(const void* array, int element_bytes, const Dims& shape, const Box& box) {
  if (array == nullptr || product(box.count) <= 0) return;
  Region& region = regions_[region_count_++];
  region.pitch = dense_pitches(shape);
  for (int64_t& pitch : region.pitch) pitch *= element_bytes;
  region.loops = kChannel;
  while (region.loops > 0 && box.count[region.loops] == shape[region.loops]) --region.loops;
  region.run = static_cast<const char*>(array) + dot(box.first, region.pitch);
  region.run_bytes = box.count[region.loops] * region.pitch[region.loops];
  // A run that starts within a line may reach into one more.
  if (reinterpret_cast<uintptr_t>(region.run) % kLineBytes != 0) region.run_bytes += kLineBytes - 1;
  region.lines = product(box.count, 0, region.loops) * ceil_div(region.run_bytes, kLineBytes);
  region.count = box.count;
  region.at = {};
  region.offset = region.fetched = 0;
}

void Prefetcher::fetch_due() {
  const float share = lesser(static_cast<float>(work_) * pace_, 1.0F);
  for (int i = 0; i < region_count_; ++i) {
    Region& region = regions_[i];
    int64_t due = static_cast<int64_t>(share * static_cast<float>(region.lines)) - region.fetched;
    region.fetched += due;
    const char* run = region.run;
    int64_t offset = region.offset;
    for (; due > 0; --due) {
      __builtin_prefetch(run + offset, 0, 2);
      offset += kLineBytes;
      if (offset < region.run_bytes) continue;
      offset = 0;
      for (int dim = region.loops - 1; dim >= 0; --dim) {
        if (++region.at[dim] < region.count[dim]) {
          run += region.pitch[dim];
          break;
        }
        region.at[dim] = 0;
        run -= (region.count[dim] - 1) * region.pitch[dim];
      }
    }
    region.run = run;
    region.offset = offset;
  }
}

}  // namespace pyops::cpu::pool
