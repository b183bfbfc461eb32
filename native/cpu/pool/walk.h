// Walks a box through several arrays at once, in blocks that one call of a vector loop handles.
#pragma once

#include "cpu/pool/tiles.h"

namespace pyops::cpu::pool {

// An offset into each array that a loop touches.
struct Place {
  int64_t scratch = 0;
  int64_t operand = 0;
  int64_t table = 0;
  int64_t cell = 0;  // not an array: the index that a row's positions count from

  bool operator==(const Place&) const = default;

  [[nodiscard]] PYOPS_HD Place moved(const Place& pitch, int64_t steps = 1) const {
    return {scratch + steps * pitch.scratch, operand + steps * pitch.operand,
            table + steps * pitch.table, cell + steps * pitch.cell};
  }

  [[nodiscard]] PYOPS_HD Place along_run(int64_t steps) const { return moved({1, 1, 1, 0}, steps); }
};

struct Loop {
  int64_t count = 1;
  Place pitch{};
};

// Memory that a loop prefetches as it goes. Each kind of loop says what its beats are.
class Lookahead {
 public:
  explicit Lookahead(const void* from = nullptr, int64_t step = 0)
      : address_(reinterpret_cast<uintptr_t>(from)), step_(step) {}

  PYOPS_HD void beat() {
    // Into L2, since L1 holds scratch. The address may pass the array's end, which is harmless.
    __builtin_prefetch(reinterpret_cast<const void*>(address_), 0, 2);  // NOLINT(*-no-int-to-ptr)
    address_ += step_;
  }

 private:
  uintptr_t address_;
  int64_t step_;
};

// `lanes` is a power of two.
inline int64_t vectors_in(int64_t run, int lanes) {
  return (run + lanes - 1) >> __builtin_ctz(lanes);
}

// Groups of rows, each a contiguous run.
struct Block {
  Place origin{};
  Loop groups{};
  Loop rows{};
  int64_t run = 1;
  Lookahead ahead{};

  [[nodiscard]] int64_t vectors(int lanes) const {
    return groups.count * rows.count * vectors_in(run, lanes);
  }
};

class Walk {
 public:
  Walk(const Place& origin, int64_t run) : origin_(origin), run_(run) {}

  // For loops that use no table.
  Walk(const Place& origin, const Dims& count, const Dims& scratch_pitch, const Dims& operand_pitch)
      : Walk(origin, count[kChannel]) {
    for (int dim = kColumn; dim >= 0; --dim) {
      repeat({count[dim], {scratch_pitch[dim], operand_pitch[dim], scratch_pitch[dim]}});
    }
  }

  // Adds a loop round those so far, or lengthens the run or the loop that it continues.
  void repeat(const Loop& loop) {
    if (loop.count == 1) return;
    const Place& pitch = loop.pitch;
    if (depth_ == 0 && pitch.scratch == run_ && pitch.operand == run_ && pitch.table == run_) {
      run_ *= loop.count;
    } else if (Loop& last = loops_[greater(depth_ - 1, 0)];
               depth_ > 0 && pitch == Place{}.moved(last.pitch, last.count)) {
      last.count *= loop.count;
    } else {
      loops_[depth_++] = loop;
    }
  }

  // Visits blocks of at most `most` elements, in order.
  template <class Visit>
  void for_each_block(int64_t most, const Visit& visit) const {
    const auto& [rows, groups, third, fourth] = loops_;
    const auto share = [&](int64_t count, int64_t each) {
      return count * each <= most ? count : greater<int64_t>(most / each, 1);
    };
    const int64_t row_step = share(rows.count, run_);
    const int64_t group_step = share(groups.count, rows.count * run_);
    Block block{origin_, groups, rows};
    for (int64_t i = 0; i < fourth.count; ++i) {
      for (int64_t j = 0; j < third.count; ++j) {
        const Place corner = origin_.moved(fourth.pitch, i).moved(third.pitch, j);
        for (int64_t group = 0; group < groups.count; group += group_step) {
          block.groups.count = lesser(group_step, groups.count - group);
          for (int64_t row = 0; row < rows.count; row += row_step) {
            block.rows.count = lesser(row_step, rows.count - row);
            const Place start = corner.moved(groups.pitch, group).moved(rows.pitch, row);
            for (int64_t done = 0; done < run_; done += most) {
              block.origin = start.along_run(done);
              block.run = lesser(most, run_ - done);
              visit(block);
            }
          }
        }
      }
    }
  }

  // The same, but long runs are cut between the operand's cache lines, so that all can be streamed.
  template <class Visit>
  void for_each_block_of_lines(int64_t most, const void* operand, int element_bytes,
                               const Visit& visit) const {
    constexpr int64_t kWholeLines = 64;  // elements of any size
    const auto skew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(operand) / element_bytes);
    for_each_block(greater(most, run_), [&](Block block) {
      for (int64_t left = block.run; left > 0; left -= block.run) {
        block.run = left <= most ? left : most - (skew + block.origin.operand) % kWholeLines;
        visit(block);
        block.origin = block.origin.along_run(block.run);
      }
    });
  }

 private:
  Place origin_;
  int64_t run_;
  std::array<Loop, kDims - 1> loops_{};  // the innermost first
  int depth_ = 0;
};

}  // namespace pyops::cpu::pool
