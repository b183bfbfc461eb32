#include "cpu/pool/prefetcher.h"

#include <utility>

namespace pyops::cpu::pool {
namespace {

constexpr int64_t kLineBytes = 64;
constexpr int64_t kPageBytes = 4096;

// One line of each aligned `unit` that the bytes touch.
void fetch_now(const char* from, int64_t bytes, int64_t unit) {
  const auto skew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(from) & (unit - 1));
  Lookahead lines(from, unit);
  for (int64_t left = bytes + skew; left > 0; left -= unit) lines.beat();
}

}  // namespace

inline bool Prefetcher::Region::next_run() {
  for (int dim = loops - 1; dim >= 0; --dim) {
    if (++at[dim] < count[dim]) {
      run += pitch[dim];
      return true;
    }
    at[dim] = 0;
    run -= (count[dim] - 1) * pitch[dim];
  }
  return false;
}

inline void Prefetcher::Region::cover(const void* array, int element_bytes, const Dims& shape,
                                      const Box& box) {
  pitch = dense_pitches(shape);
  for (int64_t& each : pitch) each *= element_bytes;
  loops = run_dim(box.count, shape);
  run = static_cast<const char*>(array) + dot(box.first, pitch);
  run_bytes = box.count[loops] * pitch[loops];
  count = box.count;
  at = {};
}

void Prefetcher::add_result(const void* array, int element_bytes, const Dims& shape, const Box& box,
                            bool is_streamed) {
  if (!is_streamed) return add(array, element_bytes, shape, box);
  if (array == nullptr || product(box.count) <= 0) return;
  Region region;  // NOLINT(*-member-init)
  region.cover(array, element_bytes, shape, box);
  do {
    for (const char* edge : {region.run, region.run + region.run_bytes}) {
      if (reinterpret_cast<uintptr_t>(edge) % kLineBytes != 0) Lookahead(edge).beat();
    }
  } while (region.next_run());
}

void Prefetcher::add(const void* array, int element_bytes, const Dims& shape, Box box) {
  if (array == nullptr || product(box.count) <= 0 || beats_expected_ == 0) return;
  const Dims pitch = dense_pitches(shape);
  // Fetching a narrow gap costs less than starting another run.
  for (int dim = kChannel; dim > kPlane; --dim) {
    const int64_t gap = shape[dim] - box.count[dim];
    if (gap * pitch[dim] * element_bytes > 2 * kLineBytes && 4 * gap > box.count[dim]) break;
    if (product(box.count, 0, dim) == 1) break;
    box.first[dim] = 0;
    box.count[dim] = shape[dim];
  }
  Region& region = regions_[region_count_++];
  region.cover(array, element_bytes, shape, box);
  // Each new page stalls the core for its translation, and several can be translated at once.
  if (region.run_bytes >= kPageBytes / 2) {
    do {
      fetch_now(region.run, region.run_bytes, kPageBytes);
    } while (region.next_run());
  }
  bytes_ += product(box.count) * element_bytes;
  step_ = lesser(ceil_div(bytes_, beats_expected_), kLineBytes);
  next_ = regions_[0].run;
  left_ = regions_[0].run_bytes;
}

// A loop follows the longest contiguous piece. Whatever else is due is fetched at once.
Lookahead Prefetcher::take_across_runs(int64_t due, int64_t beats) {
  const char* longest = next_;
  int64_t longest_bytes = 0;
  while (due > 0 && step_ > 0) {
    const char* piece = next_;
    int64_t bytes = lesser(due, left_);
    due -= bytes;
    left_ -= bytes;
    next_ += bytes;
    if (bytes > longest_bytes) {
      std::swap(piece, longest);
      std::swap(bytes, longest_bytes);
    }
    if (bytes > 0) fetch_now(piece, bytes, kLineBytes);
    if (left_ > 0) break;
    if (regions_[current_].next_run() || ++current_ < region_count_) {
      next_ = regions_[current_].run;
      left_ = regions_[current_].run_bytes;
    } else {
      next_ = reinterpret_cast<const char*>(this);
      step_ = 0;
    }
  }
  return Lookahead{longest, lesser(ceil_div(longest_bytes + kLineBytes, beats), kLineBytes)};
}

}  // namespace pyops::cpu::pool
