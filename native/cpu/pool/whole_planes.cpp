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
// Of a plane's accumulators: a gathered vector and the rest, each up to two registers wide.
constexpr int64_t kMostPlaneBytes = 256;

class WholePlanes {
 public:
  WholePlanes(const PoolProblem& problem, const Reducer& reducer)
      : problem_(problem), reducer_(reducer), ones_(kStackedPlanes + kOverrunBytes, 1) {
    const int64_t cells = problem.input_plane();
    const int64_t lanes = reducer.gathered_lanes;
    for (int64_t first = 0; first + lanes <= cells; first += lanes) offsets_.push_back(first);
    rest_ = cells % lanes;
    if (reducer.idempotent && std::exchange(rest_, 0) > 0) offsets_.push_back(cells - lanes);
    tags_.resize(offsets_.size());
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
    const int64_t held = lanes + rest_;
    alignas(64) std::array<char, kPassSlideBytes + kStackedPlanes * kMostPlaneBytes> scratch;
    char* const gathered = scratch.data() + kPassSlideBytes;
    const Lookahead idle(gathered);

    const char* x = static_cast<const char*>(call.data[0]) + first * cells * element_bytes;
    Gather job{x, gathered, &reducer_, std::ssize(offsets_), offsets_.data(), tags_.data()};
    Block block{.rows = {planes, {held, cells}},
                .run = lanes,
                .ahead = Lookahead(x + kAheadBytes, ceil_div(cells * element_bytes, job.taps))};
    bool needs_repair = reducer_.gather(job, block);
    if (rest_ > 0) {
      job.taps = 1;
      needs_repair |= reducer_.gather(job, {{lanes, cells - rest_}, {}, block.rows, rest_, idle});
    }
    reducer_.pass({.taps = held, .item_bytes = item_bytes, .halves = true},
                  {.rows = {planes, {item_bytes, held * item_bytes}}, .ahead = idle}, gathered,
                  scratch.data());
    needs_repair |= reducer_.finish(
        {scratch.data(), call.data[1], &reducer_, static_cast<double>(cells), ones_.data()},
        {.origin = {.operand = first}, .run = planes, .ahead = idle});
    if (needs_repair && reducer_.repair != nullptr) {
      reducer_.repair(problem_, reducer_, call, {{first}, {planes, 1, 1, 1, 1}});
    }
  }

  PoolProblem problem_;
  Reducer reducer_;
  std::vector<int64_t> offsets_;  // of a plane's whole vectors
  std::vector<uint32_t> tags_;
  std::vector<float> ones_;  // a table of divisors
  int64_t rest_;             // the cells that no whole vector covers
};

}  // namespace

std::optional<Launch> prepare_whole_planes(const PoolProblem& problem,
                                           const std::vector<Reducer>& reducers) {
  if (problem.inner > 1 || problem.index_bytes > 0 ||
      !std::ranges::all_of(problem.axis, is_one_whole_window)) {
    return std::nullopt;
  }
  for (const Reducer& reducer : reducers) {
    const int64_t vectors = problem.input_plane() / reducer.gathered_lanes;
    if (vectors < kLeastPlaneVectors || vectors > kMostGatheredTaps) break;
    const int64_t chain = vectors + 1 + std::countr_zero<uint32_t>(reducer.gathered_lanes);
    if (chain <= reducer.longest_chain && 2 * reducer.accumulator_bytes <= reducer.vector_bytes &&
        static_cast<double>(problem.input_plane()) <= reducer.most_taps) {
      return Launch{WholePlanes(problem, reducer)};
    }
  }
  return std::nullopt;
}

}  // namespace pyops::cpu::pool
