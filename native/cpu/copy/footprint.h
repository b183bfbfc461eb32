// The cache lines of one side of a small copy, for fetching them ahead of it. The hardware can't,
// when the copy goes to and fro among dozens of short runs.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "common/copy_problem.h"

namespace pyops::cpu {

class Footprint {
 public:
  static constexpr int64_t kLineBytes = 64;

  Footprint() = default;

  Footprint(const CopyProblem& problem, int64_t CopyAxis::* stride, int64_t offset)
      : starts_{offset}, run_bytes_(problem.element_bytes) {
    std::vector<CopyAxis> axes(problem.axes, problem.axes + problem.rank);
    std::ranges::sort(axes, {}, [&](const CopyAxis& axis) { return std::abs(axis.*stride); });
    for (const CopyAxis& axis : axes) {
      const int64_t step = std::abs(axis.*stride);
      for (int64_t& start : starts_) start += lesser<int64_t>(axis.*stride, 0) * (axis.size - 1);
      if (step <= run_bytes_ + kLineBytes) {
        run_bytes_ += step * (axis.size - 1);
        continue;
      }
      const int64_t before = std::ssize(starts_);
      for (int64_t i = 0; i < before * (axis.size - 1); ++i) starts_.push_back(starts_[i] + step);
    }
  }

  [[nodiscard]] int64_t runs() const { return std::ssize(starts_); }
  [[nodiscard]] int64_t run_bytes() const { return run_bytes_; }

  // Goes through the lines a few at a time, so that fetching overlaps other work.
  class Fetcher {
   public:
    Fetcher(const Footprint& footprint, const char* operand)
        : footprint_(footprint), operand_(operand) {}

    void fetch(int64_t bytes) {
      while (bytes > 0 && run_ < footprint_.runs()) {
        const char* run = operand_ + footprint_.starts_[run_];
        const int64_t length = footprint_.run_bytes_ + kLineBytes - 1;
        const int64_t end = lesser(at_ + bytes, length);
        bytes -= end - at_;
        for (; at_ < end; at_ += kLineBytes) __builtin_prefetch(run + at_, 0, 2);
        if (at_ < length) return;
        at_ = 0;
        ++run_;
      }
    }

   private:
    const Footprint& footprint_;
    const char* operand_;
    int64_t run_ = 0;
    int64_t at_ = 0;
  };

 private:
  std::vector<int64_t> starts_;
  int64_t run_bytes_ = 0;
};

}  // namespace pyops::cpu
