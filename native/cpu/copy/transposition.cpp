#include "cpu/copy/transposition.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/threads.h"

namespace pyops::cpu {
namespace {

constexpr int64_t kLineBytes = 64;

// Adjacent elements of one side.
struct Run {
  int64_t CopyAxis::* own_stride;
  int64_t CopyAxis::* other_stride;
  std::vector<int64_t> offsets{0};  // of its elements, on the other side
  // Its last axis may be cut into pieces, whose lengths differ by one step at most.
  CopyAxis last{};
  int64_t pieces = 1;
  int64_t per_step = 1;

  [[nodiscard]] int64_t first_step(int64_t piece) const {
    return piece * (last.size / pieces) + lesser(piece, last.size % pieces);
  }

  [[nodiscard]] int64_t length(int64_t piece) const {
    return (first_step(piece + 1) - first_step(piece)) * per_step;
  }

  // Takes the axis that continues it, if there is one and room for it.
  bool grow(std::vector<CopyAxis>& axes, int element_bytes) {
    const int64_t listed = std::ssize(offsets);
    const int64_t most_steps = longest_listed_run(element_bytes) / listed;
    const auto next = std::ranges::find(axes, listed * element_bytes, own_stride);
    if (pieces > 1 || most_steps < 2 || next == axes.end()) return false;
    last = *next;
    axes.erase(next);
    pieces = ceil_div(last.size, most_steps);
    per_step = listed;
    for (int64_t i = 0; i < length(0) - listed; ++i)
      offsets.push_back(offsets[i] + last.*other_stride);
    return true;
  }
};

class Transposition {
 public:
  Transposition(const CopyProblem& problem, FindPanelKernel find_kernel)
      : problem_(problem), loops_(problem.axes, problem.axes + problem.rank) {
    const auto grow = [&](Run& run) { return run.grow(loops_, problem.element_bytes); };
    const auto grow_shorter = [&] {
      const bool is_read_shorter = read_.offsets.size() < written_.offsets.size();
      return grow(is_read_shorter ? read_ : written_) || grow(is_read_shorter ? written_ : read_);
    };
    while (grow_shorter()) continue;
    kernel_ = find_kernel(panel(0, 0));
  }

  [[nodiscard]] int64_t shortest_run_bytes() const {
    return lesser(read_.length(read_.pieces - 1), written_.length(written_.pieces - 1)) *
           problem_.element_bytes;
  }

  void operator()(const Call& call) const {
    int64_t tiles = read_.pieces * written_.pieces;
    for (const CopyAxis& axis : loops_) tiles *= axis.size;
    parallel_for(call.threads, tiles, 2 * problem_.count() * problem_.element_bytes,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t tile = begin; tile < end; ++tile) move(call, tile);
                 });
  }

 private:
  [[nodiscard]] Panel panel(int64_t written_piece, int64_t read_piece) const {
    const int64_t unit = problem_.element_bytes;
    return {.unit_bytes = unit,
            .written = {written_.length(written_piece), 0, unit},
            .read = {read_.length(read_piece), unit, 0},
            .repeated = {},
            .offsets = written_.offsets.data(),
            .read_offsets = read_.offsets.data()};
  }

  void move(const Call& call, int64_t tile) const {
    const char* from = static_cast<const char*>(call.data[0]) + problem_.source_offset;
    char* to = static_cast<char*>(call.data[1]) + problem_.destination_offset;
    const auto take_digit = [&](int64_t base) { return std::exchange(tile, tile / base) % base; };
    const auto step = [&](const CopyAxis& axis, int64_t steps) {
      from += steps * axis.source_stride;
      to += steps * axis.destination_stride;
    };
    const int64_t written_piece = take_digit(written_.pieces);
    const int64_t read_piece = take_digit(read_.pieces);
    step(written_.last, written_.first_step(written_piece));
    step(read_.last, read_.first_step(read_piece));
    for (const CopyAxis& axis : loops_) step(axis, take_digit(axis.size));
    kernel_(panel(written_piece, read_piece), from, to);
  }

  CopyProblem problem_;
  std::vector<CopyAxis> loops_;
  Run written_{&CopyAxis::destination_stride, &CopyAxis::source_stride};
  Run read_{&CopyAxis::source_stride, &CopyAxis::destination_stride};
  PanelKernel kernel_;
};

}  // namespace

std::optional<Launch> prepare_transposition(const CopyProblem& problem,
                                            FindPanelKernel find_kernel) {
  if (problem.has_bounds() || problem.element_bytes > int{sizeof(uint64_t)}) return std::nullopt;
  Transposition transposition(problem, find_kernel);
  if (transposition.shortest_run_bytes() < kLineBytes) return std::nullopt;
  return Launch{std::move(transposition)};
}

}  // namespace pyops::cpu
