// Finds where the indices of the windows over a tile of x point, a batch at a time.
#pragma once

#include <vector>

#include "common/kernel.h"
#include "cpu/pool/aim.h"
#include "cpu/pool/prefetcher.h"
#include "cpu/pool/tuning.h"

namespace pyops::cpu::pool {

struct AimingPlan {
  AimLoop loop;
  Dims held{};   // the shape of scratch
  Dims batch{};  // the windows handled at a time, one slice deep
  // Within a batch, this dimension steps from run to run; those after it are contiguous.
  Dim run_dim = kPlane;
  Aim aim{};  // without its pointers and its open cells
  std::vector<Target> bases;
  std::vector<Target> rows;
  std::vector<Target> columns;
};

// Whether scratch of this shape fits, with room for one vector to overrun it.
bool can_aim_into(const PoolProblem& problem, const Dims& held, int cell_bytes);

// Makes the loop follow column-major indices, or says why it can't.
std::optional<Refusal> make_column_major(const PoolProblem& problem, bool last_writer_counts,
                                         AimLoop& loop);

AimingPlan plan_aiming(const PoolProblem& problem, const Dims& held, const AimLoop& loop);

struct Aimed {
  Batch batch;
  const Target* targets;
  int64_t origin;     // the cell of scratch that they count from
  Target spare_cell;  // the least target that isn't open, or kAllOpen
};

enum class Direction : uint8_t { kForwards, kBackwards };

class Aimer {
 public:
  Aimer(const PoolProblem& problem, const AimingPlan& plan, const void* index);

  // These cells may now be targets. Their first slice is so many into scratch, and they wrap.
  void open(const Box& cells, int64_t ring_slot = 0);

  // Calls `visit(Aimed)`, in the order of the windows or its reverse.
  template <class Visit>
  void for_each_batch(const Box& windows, Direction direction, Prefetcher& prefetcher,
                      const Visit& visit) {
    Box batch = windows;
    const auto along = [&](Dim dim, const auto& then) {
      const int64_t count = windows.count[dim];
      for (int64_t done = 0; done < count; done += plan_.batch[dim]) {
        batch.count[dim] = lesser(plan_.batch[dim], count - done);
        const int64_t left = count - done - batch.count[dim];
        batch.first[dim] = windows.first[dim] + (direction == Direction::kForwards ? done : left);
        then();
      }
    };
    const Dim slower = plan_.loop.by_columns ? kColumn : kRow;
    const Dim faster = plan_.loop.by_columns ? kRow : kColumn;
    const auto line = [&] { along(faster, [&] { visit(aim(batch, prefetcher)); }); };
    along(kPlane, [&] { along(kDepth, [&] { along(slower, line); }); });
  }

  // How many targets so far were open.
  [[nodiscard]] int64_t hits() const { return hits_; }

 private:
  Aimed aim(const Box& windows, Prefetcher& prefetcher);

  alignas(64) std::array<Target, kScatterBatch + kSpareCells> targets_;
  const PoolProblem& problem_;
  const AimingPlan& plan_;
  const void* index_;
  Dims index_pitch_;
  Aim aim_;
  Dims corner_{};
  int64_t hits_ = 0;
};

}  // namespace pyops::cpu::pool
