#include "cpu/pool/fill.h"

#include <algorithm>
#include <cstring>

#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

constexpr int64_t kMostShares = 2048;

// By doubling what is written, for as long as that stays in L1.
void repeat_pixel(const char* pixel, int64_t pixel_bytes, int64_t pixels, char* to) {
  const int64_t bytes = pixels * pixel_bytes;
  std::memcpy(to, pixel, pixel_bytes);
  for (int64_t done = pixel_bytes, step = done; done < bytes; done += step) {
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
  const Transfer job{
      {call.data[0], shares.data()}, sums.data(), static_cast<double>(plane), 1, kNever, false};
  for (int64_t slice = begin / plane; begin < end;) {
    const int64_t slices = lesser(kMostShares / inner, ceil_div(end, plane) - slice);
    Block block{
        .origin = {.operand = slice * inner}, .run = slices * inner, .ahead = Lookahead(&job)};
    spreader.load(job, block);
    block.origin = {};
    spreader.finish(job, block);
    for (int64_t i = 0; i < slices; ++i) {
      const int64_t pixels = lesser(++slice * plane, end) - begin;
      char* const to = static_cast<char*>(call.data[1]) + begin * pixel_bytes;
      if (inner == 1) {
        spreader.repeat(&shares[i * pixel_bytes], pixels, to);
      } else {
        repeat_pixel(&shares[i * pixel_bytes], pixel_bytes, pixels, to);
      }
      begin += pixels;
    }
  }
}

}  // namespace

std::optional<Launch> prepare_fill(const PoolProblem& problem, const Spreader& spreader) {
  const int64_t bytes = problem.input_count() * spreader.dx_bytes;
  if (!std::ranges::all_of(problem.axis, is_one_whole_window) || problem.inner > kMostShares) {
    return std::nullopt;
  }
  return Launch{[=](const Call& call) {
    parallel_for(call.threads, problem.outer * problem.input_plane(), bytes,
                 [&](int64_t begin, int64_t end) { fill(problem, spreader, call, begin, end); });
  }};
}

}  // namespace pyops::cpu::pool
