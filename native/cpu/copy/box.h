// A copy without bounds, as loops over panels.
#pragma once

#include <array>
#include <vector>

#include "cpu/copy/copy.h"

namespace pyops::cpu {

class Box {
 public:
  Box(const CopyProblem& problem, bool is_padding, FindPanelKernel find_kernel);

  [[nodiscard]] int64_t bytes() const { return bytes_; }
  [[nodiscard]] int64_t panel_count() const { return panel_count_; }

  // Calls `before(bytes)` ahead of each panel.
  template <class Before>
  void run(const char* source, char* destination, Range<int64_t> panels,
           const Before& before) const {
    if (is_padding_) source = reinterpret_cast<const char*>(&kZero);
    int64_t from = source_offset_;
    int64_t to = destination_offset_;
    std::array<int64_t, kMostLoops> index{};
    for (int64_t a = 0, rest = panels.begin; rest > 0; rest /= loops_[a++].size) {
      index[a] = rest % loops_[a].size;
      from += index[a] * loops_[a].source_stride;
      to += index[a] * loops_[a].destination_stride;
    }
    Panel panel = usual_panel();
    for (int64_t number = panels.begin; number < panels.end; ++number) {
      panel.written.size = extent(0, index[0], panel_.written.size);
      panel.read.size = extent(1, index[1], panel_.read.size);
      panel.repeated.size = extent(2, index[2], panel_.repeated.size);
      before(panel.unit_bytes * panel.written.size * panel.read.size * panel.repeated.size);
      kernel_(panel, source + from, destination + to);
      for (int a = 0; a < loop_count_; ++a) {
        const bool wraps = ++index[a] == loops_[a].size;
        const int64_t steps = wraps ? 1 - loops_[a].size : 1;
        from += steps * loops_[a].source_stride;
        to += steps * loops_[a].destination_stride;
        if (!wraps) break;
        index[a] = 0;
      }
    }
  }

 private:
  static constexpr int kPanelAxes = 3;
  static constexpr int kMostLoops = CopyProblem::kMaxRank;
  // The source of all padding.
  static constexpr WidestElement kZero{};

  // Adds the loop over an axis's pieces, of which the last takes the remainder too.
  int64_t cut(CopyAxis& axis, int64_t wanted, int64_t least = kLeastPanelCut);

  [[nodiscard]] Panel usual_panel() const {
    Panel panel = panel_;
    panel.offsets = offsets_.empty() ? nullptr : offsets_.data();
    return panel;
  }

  [[nodiscard]] int64_t extent(int a, int64_t index, int64_t piece) const {
    return index + 1 == loops_[a].size ? piece + remainders_[a] : piece;
  }

  bool is_padding_;
  int64_t source_offset_;
  int64_t destination_offset_;
  int64_t bytes_;
  Panel panel_{};
  std::vector<int64_t> offsets_;
  PanelKernel kernel_;
  std::array<CopyAxis, kMostLoops> loops_;
  std::array<int64_t, kPanelAxes> remainders_{};
  int loop_count_ = 0;
  int64_t panel_count_ = 1;
};

}  // namespace pyops::cpu
