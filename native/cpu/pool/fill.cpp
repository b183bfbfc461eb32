#include "cpu/pool/fill.h"

#include <algorithm>

#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

constexpr int64_t kMostShares = kFilledBytes / sizeof(double);
// A larger one would leave L2 before it is repeated.
constexpr int64_t kLargestPixelBytes = 256 << 10;

// Through a buffer, whose whole lines are streamed.
void repeat_past_caches(const Filler& filler, const Repeat& job, char* to) {
  const auto& [pixels, pixel_bytes, count, copies] = job;
  alignas(64) std::array<char, kFilledBytes> buffer;
  const int64_t held_copies = lesser(copies, kFilledBytes / pixel_bytes);
  const int64_t held_count = greater<int64_t>(kFilledBytes / (copies * pixel_bytes), 1);
  for (int64_t i = 0; i < count; i += held_count) {
    const int64_t some = lesser(held_count, count - i);
    filler.repeat({pixels + i * pixel_bytes, pixel_bytes, some, held_copies}, buffer.data());
    for (int64_t done = 0; done < copies; done += held_copies) {
      const int64_t bytes = some * lesser(held_copies, copies - done) * pixel_bytes;
      filler.streaming.copy(buffer.data(), bytes, to);
      to += bytes;
    }
  }
}

// Items are the pixels of dx.
void fill(const PoolProblem& problem, const Spreader& spreader, const Filler& filler,
          const Call& call, int64_t begin, int64_t end) {
  const int64_t plane = problem.input_plane();
  const int64_t inner = problem.inner;
  const int64_t pixel_bytes = inner * spreader.dx_bytes;
  const bool streams = problem.input_count() * spreader.dx_bytes > kLargestClearedBytes;
  // With room for a vector to overrun them.
  alignas(64) std::array<double, kMostShares + 16> sums;
  alignas(64) std::array<char, kMostShares * sizeof(double)> shares;
  const auto share_out = [&](int64_t first, int64_t count, char* to) {
    const Transfer job{
        {call.data[0], to}, sums.data(), static_cast<double>(plane), 1, kNever, false};
    for (int64_t done = 0; done < count; done += kMostShares) {
      Block block{.origin = {.operand = first + done},
                  .run = lesser(kMostShares, count - done),
                  .ahead = Lookahead(&job)};
      spreader.load(job, block);
      block.origin.operand = done;
      spreader.finish(job, block);
    }
  };
  while (begin < end) {
    const int64_t slice = begin / plane;
    const int64_t copies = lesser((slice + 1) * plane, end) - begin;
    const int64_t slices =
        copies < plane ? 1 : std::clamp<int64_t>(kMostShares / inner, 1, (end - begin) / plane);
    char* const to = static_cast<char*>(call.data[1]) + begin * pixel_bytes;
    begin += slices * copies;
    if (inner > kMostShares) {
      share_out(slice * inner, inner, to);
      filler.repeat({to, pixel_bytes, 1, copies - 1}, to + pixel_bytes);
      continue;
    }
    share_out(slice * inner, slices * inner, shares.data());
    const Repeat job{shares.data(), pixel_bytes, slices, copies};
    if (streams) {
      repeat_past_caches(filler, job, to);
    } else {
      filler.repeat(job, to);
    }
  }
  filler.streaming.end();
}

}  // namespace

std::optional<Launch> prepare_fill(const PoolProblem& problem, const Spreader& spreader,
                                   const Filler& filler) {
  const int64_t bytes = problem.input_count() * spreader.dx_bytes;
  if (!std::ranges::all_of(problem.axis, is_one_whole_window) ||
      problem.inner * spreader.dx_bytes > kLargestPixelBytes) {
    return std::nullopt;
  }
  return Launch{[=](const Call& call) {
    parallel_for(
        call.threads, problem.outer * problem.input_plane(), bytes,
        [&](int64_t begin, int64_t end) { fill(problem, spreader, filler, call, begin, end); });
  }};
}

}  // namespace pyops::cpu::pool
