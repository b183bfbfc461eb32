#include "cpu/pool/fill.h"

#include <algorithm>
#include <cstring>

#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

constexpr int64_t kMostShares = 2048;
// A larger one would leave L2 before it is repeated.
constexpr int64_t kLargestPixelBytes = 256 << 10;

// The pixel may be the first of its copies. Those are doubled for as long as they stay in L1, but
// not at once, since a load stalls on bytes that several stores have just written.
void repeat_pixel(const char* pixel, int64_t pixel_bytes, int64_t pixels, char* to) {
  constexpr int64_t kLeastDoubledBytes = 1024;
  const int64_t bytes = pixels * pixel_bytes;
  int64_t done = pixel == to ? pixel_bytes : 0;
  for (; done < lesser(lesser(bytes, 16 * pixel_bytes), kLeastDoubledBytes); done += pixel_bytes) {
    std::memcpy(to + done, pixel, pixel_bytes);
  }
  for (int64_t step = done; done < bytes; done += step) {
    if (done < kFilledBytes) step = done;
    std::memcpy(to + done, to, lesser(step, bytes - done));
  }
}

// Items are the pixels of dx.
void fill(const PoolProblem& problem, const Spreader& spreader, const Call& call, int64_t begin,
          int64_t end) {
  const int64_t plane = problem.input_plane();
  const int64_t inner = problem.inner;
  const int64_t pixel_bytes = inner * spreader.dx_bytes;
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
  for (int64_t slice = begin / plane; begin < end;) {
    const int64_t slices =
        std::clamp<int64_t>(kMostShares / inner, 1, ceil_div(end, plane) - slice);
    const bool fits = inner <= kMostShares;
    if (fits) share_out(slice * inner, slices * inner, shares.data());
    for (int64_t i = 0; i < slices; ++i, ++slice) {
      const int64_t pixels = lesser((slice + 1) * plane, end) - begin;
      char* const to = static_cast<char*>(call.data[1]) + begin * pixel_bytes;
      begin += pixels;
      if (inner == 1) {
        spreader.repeat(&shares[i * pixel_bytes], pixels, to);
        continue;
      }
      if (!fits) share_out(slice * inner, inner, to);
      repeat_pixel(fits ? &shares[i * pixel_bytes] : to, pixel_bytes, pixels, to);
    }
  }
}

}  // namespace

std::optional<Launch> prepare_fill(const PoolProblem& problem, const Spreader& spreader) {
  const int64_t bytes = problem.input_count() * spreader.dx_bytes;
  if (!std::ranges::all_of(problem.axis, is_one_whole_window) ||
      problem.inner * spreader.dx_bytes > kLargestPixelBytes) {
    return std::nullopt;
  }
  return Launch{[=](const Call& call) {
    parallel_for(call.threads, problem.outer * problem.input_plane(), bytes,
                 [&](int64_t begin, int64_t end) { fill(problem, spreader, call, begin, end); });
  }};
}

}  // namespace pyops::cpu::pool
