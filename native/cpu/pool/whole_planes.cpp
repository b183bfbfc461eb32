#include "cpu/pool/whole_planes.h"

#include <bit>

#include "common/dtype.h"
#include "cpu/pool/forward_plan.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

constexpr int64_t kStackedPlanes = 64;
constexpr int64_t kTableLength = kStackedPlanes + kOverrunBytes;
// Of a plane's accumulators: a gathered vector is up to two registers wide.
constexpr int64_t kMostPlaneBytes = 128;
constexpr int64_t kLargestSmallPlaneBytes = 512;

class WholePlanes {
 public:
  WholePlanes(const PoolProblem& problem, const Reducer& reducer)
      : problem_(problem), reducer_(reducer), ones_(kTableLength, 1) {
    const int64_t cells = problem.input_plane();
    const int64_t lanes = reducer.gathered_lanes;
    for (int64_t first = 0; first + lanes <= cells; first += lanes) offsets_.push_back(first);
    rest_ = cells % lanes;
    if (reducer.idempotent && std::exchange(rest_, 0) > 0) offsets_.push_back(cells - lanes);
    if (rest_ > 0) offsets_.push_back(cells - rest_);
    // A tag counts back from the last cell, and halving adds the lane's share.
    for (const int64_t first : offsets_)
      tags_.push_back(static_cast<uint32_t>(cells - lanes - first));
  }

  void operator()(const Call& call) const {
    parallel_for(call.threads, problem_.outer, problem_.input_count() * bytes_of(problem_.dtype),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t first = begin; first < end; first += kStackedPlanes) {
                     reduce(call, first, lesser(kStackedPlanes, end - first));
                   }
                 });
  }

 private:
  void reduce(const Call& call, int64_t first, int64_t planes) const {
    const int64_t cells = problem_.input_plane();
    const int64_t lanes = reducer_.gathered_lanes;
    const int64_t item_bytes = reducer_.accumulator_bytes;
    const int64_t element_bytes = bytes_of(problem_.dtype);
    alignas(64) std::array<char, kPassSlideBytes + kStackedPlanes * kMostPlaneBytes> scratch;
    char* const gathered = scratch.data() + kPassSlideBytes;
    const Lookahead idle(gathered);

    const char* x = static_cast<const char*>(call.data[0]) + first * cells * element_bytes;
    const Gather job{x,    gathered, &reducer_, std::ssize(offsets_), offsets_.data(), tags_.data(),
                     rest_};
    // Halving small planes takes long enough that it must fetch its share of the next ones.
    const int64_t plane_bytes = cells * element_bytes;
    const bool is_small = plane_bytes <= kLargestSmallPlaneBytes;
    const int64_t step = ceil_div(plane_bytes, job.taps + (is_small ? 1 : 0));
    const char* next = x + (is_small ? planes * plane_bytes : kAheadBytes);
    bool needs_repair = reducer_.gather(
        job, {.rows = {planes, {lanes, cells}}, .run = lanes, .ahead = Lookahead(next, step)});
    reducer_.pass({.taps = lanes, .item_bytes = item_bytes, .halves = true},
                  {.rows = {planes, {item_bytes, lanes * item_bytes}},
                   .ahead = is_small ? Lookahead(next + planes * job.taps * step, step) : idle},
                  gathered, scratch.data());
    const Block results{
        .origin = {.operand = first, .cell = cells - 1}, .run = planes, .ahead = idle};
    if (reducer_.locate != nullptr) {
      static constexpr std::array<int32_t, kTableLength> kZeros{};
      reducer_.locate(
          {scratch.data(), call.data[2], problem_.index_bytes, kZeros.data(), {}, {0, 0, 1}},
          results);
    }
    if (call.data[1] == nullptr) return;
    needs_repair |= reducer_.finish(
        {scratch.data(), call.data[1], &reducer_, static_cast<double>(cells), ones_.data()},
        results);
    if (needs_repair && reducer_.repair != nullptr) {
      reducer_.repair(problem_, reducer_, call, {{first}, {planes, 1, 1, 1, 1}});
    }
  }

  PoolProblem problem_;
  Reducer reducer_;
  std::vector<int64_t> offsets_;  // of a plane's vectors
  std::vector<uint32_t> tags_;
  std::vector<float> ones_;  // a table of divisors
  int64_t rest_;             // the cells that no whole vector covers
};

}  // namespace

std::optional<Launch> prepare_whole_planes(const PoolProblem& problem,
                                           const std::vector<Reducer>& reducers) {
  if (problem.inner > 1 || !std::ranges::all_of(problem.axis, is_one_whole_window)) {
    return std::nullopt;
  }
  for (const Reducer& reducer : reducers) {
    const int64_t vectors = problem.input_plane() / reducer.gathered_lanes;
    if (vectors < kLeastPlaneVectors || vectors > kMostGatheredTaps ||
        reducer.ties != IndexOrder::kRowMajor) {
      break;
    }
    const int64_t chain = vectors + 1 + std::countr_zero<uint32_t>(reducer.gathered_lanes);
    if (chain <= reducer.longest_chain && 2 * reducer.accumulator_bytes <= reducer.vector_bytes &&
        static_cast<double>(problem.input_plane()) <= reducer.most_taps) {
      return Launch{WholePlanes(problem, reducer)};
    }
  }
  return std::nullopt;
}

}  // namespace pyops::cpu::pool
