#include "cpu/pool/forward.h"

#include <cstring>

#include "common/dtype.h"
#include "cpu/pool/adaptive_tables.h"
#include "cpu/pool/fold.h"
#include "cpu/pool/forward_plan.h"
#include "cpu/pool/prefetcher.h"
#include "cpu/pool/stages.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/whole_planes.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

// One thread's share of a run.
class ForwardWorker {
 public:
  // NOLINTNEXTLINE(*-member-init): clearing scratch would cost more than a small call
  ForwardWorker(const ForwardPlan& plan, const Call& call)
      : plan_(plan),
        problem_(plan.problem),
        reducer_(plan.reducer),
        call_(call),
        x_pitch_(dense_pitches(input_shape(problem_))),
        y_pitch_(dense_pitches(output_shape(problem_))),
        gathered_pitch_(dense_pitches(plan.gathered_shape)),
        prefetches_(plan.moved_bytes >= kLeastPrefetchedBytes),
        burst_bytes_(prefetches_ || call.prefetcher != nullptr ? kBurstBytes : kScratchBytes),
        y_(call.data[1], reducer_.result_bytes, plan.streams ? &reducer_.streaming : nullptr),
        prefetcher_(call.prefetcher) {}

  void run(int64_t begin, int64_t end) {
    Box windows = plan_.grid.at(begin);
    for (int64_t tile = begin; tile < end; ++tile) {
      const Box next = plan_.grid.after(windows);
      if (plan_.pieces > 0) {
        fold(windows, tile);
      } else {
        prefetcher_.start_tile();
        if (prefetches_ && tile + 1 < end) prefetch(windows, next);
        reduce(windows);
      }
      write(windows);
      windows = next;
    }
  }

  // Items count the pieces of one window after another.
  void fold_pieces(int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      piece_flags()[item] = fold_piece(plan_, call_.data[0], plan_.grid.at(item / plan_.pieces),
                                       item % plan_.pieces, scratch_.data());
      std::memcpy(piece_at(item), scratch_.data(), plan_.piece_bytes);
    }
  }

 private:
  void prefetch(const Box& current, const Box& windows) {
    const int bytes = bytes_of(problem_.dtype);
    Box cells = cells_under(problem_, windows);
    // Going deeper, only the slices that this tile doesn't read are new.
    if (windows.first[kDepth] > current.first[kDepth]) {
      const Box cached = cells_under(problem_, current);
      const int64_t shared = cached.first[kDepth] + cached.count[kDepth] - cells.first[kDepth];
      cells.first[kDepth] += greater<int64_t>(shared, 0);
      cells.count[kDepth] -= greater<int64_t>(shared, 0);
    }
    // Windows with a large stride or dilation skip most of what they span.
    if (product(cells.count) <= 2 * problem_.tap_count() * product(windows.count)) {
      prefetcher_.add(call_.data[0], bytes, input_shape(problem_), cells);
    }
    prefetcher_.add_result(call_.data[1], reducer_.result_bytes, output_shape(problem_), windows,
                           plan_.streams);
    if (reducer_.locate != nullptr) {
      prefetcher_.add(call_.data[2], problem_.index_bytes, output_shape(problem_), windows);
    }
  }

  [[nodiscard]] char* piece_at(int64_t item) const {
    return static_cast<char*>(call_.workspace) + item * plan_.piece_bytes;
  }

  // Whether each piece needs repair.
  [[nodiscard]] bool* piece_flags() const {
    return reinterpret_cast<bool*>(piece_at(plan_.grid.size() * plan_.pieces));
  }

  void fold(const Box& window, int64_t tile) {
    held_ = scratch_.data();
    if (plan_.pieces == 1) {
      needs_repair_ = fold_piece(plan_, call_.data[0], window, 0, held_);
    } else {
      merge_pieces(plan_, piece_at(tile * plan_.pieces), held_);
      needs_repair_ = std::count(piece_flags() + tile * plan_.pieces,
                                 piece_flags() + (tile + 1) * plan_.pieces, true) > 0;
    }
  }

  void reduce(const Box& windows) {
    needs_repair_ = false;
    held_ = scratch_.data() + std::ssize(plan_.passes) * kPassSlideBytes;
    gather(windows);
    for (const PlannedPass& planned : plan_.passes) {
      char* const result = held_ - kPassSlideBytes;
      Pass pass = planned.pass;
      pass.picks = planned.picks.data();
      if (planned.listed_steps > 0) list_windows(planned, windows, pass);
      in_bursts(planned.walk, 1, reducer_.vector_bytes, planned.beats,
                [&](const Block& block) { reducer_.pass(pass, block, held_, result); });
      held_ = result;
    }
  }

  // Points the pass at its lists, which the tile before may have left.
  void list_windows(const PlannedPass& planned, const Box& windows, Pass& pass) {
    auto* spans = reinterpret_cast<Span*>(scratch_.data() + planned.listed_at);
    auto* picks = reinterpret_cast<uint8_t*>(spans + planned.listed_steps);
    pass.spans = spans;
    pass.picks = picks;
    const int dim = dim_of(planned.axis);
    const Range<int64_t> listed{windows.first[dim], windows.first[dim] + windows.count[dim]};
    if (std::exchange(first_listed_[planned.axis], listed.begin) == listed.begin) return;
    const Axis& axis = problem_.axis[planned.axis];
    list_spans(axis, listed, pass, planned.listed_steps, spans, picks);
    if (dim != kColumn || plan_.row_table_at == 0) return;
    if (reducer_.locate != nullptr) {
      list_starts(axis, listed, plan_.tile[kChannel], plan_.cell_pitch[kColumn],
                  row_table<int32_t>());
    } else {
      list_lengths(axis, listed, plan_.tile[kChannel], row_table<float>());
    }
  }

  template <class T>
  T* row_table() {
    return reinterpret_cast<T*>(scratch_.data() + plan_.row_table_at);
  }

  template <class T>
  const T* table(const std::vector<T>& planned) {
    return plan_.row_table_at != 0 ? row_table<T>() : planned.data();
  }

  void write(const Box& windows) {
    if (reducer_.locate != nullptr) locate(windows);
    if (call_.data[1] == nullptr) return;
    finish(windows);
    if (!needs_repair_ || reducer_.repair == nullptr) return;
    y_.drain();
    reducer_.repair(problem_, reducer_, call_, windows);
  }

  // Runs a loop over items of `item_bytes`, with so many to a vector and beats to a vector.
  template <class Body>
  void in_bursts(const Walk& walk, int item_bytes, int lanes, int64_t beats, const Body& body) {
    walk.for_each_block(burst_bytes_ >> __builtin_ctz(item_bytes), [&](Block& block) {
      block.ahead = prefetcher_.take(block.vectors(lanes) * beats);
      body(block);
    });
  }

  void gather(const Box& windows) {
    // On the axes left to passes, the cells under the windows are copied, between any padding.
    const Box cells = cells_under(problem_, windows);
    Box source = cells;
    Dims target{};
    std::array<bool, kDims> padded{};
    for (int a = plan_.gathered_axes; a < kSpatialAxes; ++a) {
      const int dim = dim_of(a);
      target[dim] = cells.first[dim] - problem_.axis[a].start(windows.first[dim]);
      padded[dim] = !problem_.axis[a].adaptive &&
                    cells.count[dim] < span_of(problem_.axis[a], windows.count[dim]);
    }
    clear_padding(padded, {target, cells.count});

    for_each_alike_part(problem_, plan_.gathered_axes, windows, [&](const Box& part) {
      Dims source_pitch = x_pitch_;
      for (int a = 0; a < plan_.gathered_axes; ++a) {
        const int dim = dim_of(a);
        target[dim] = part.first[dim] - windows.first[dim];
        source.first[dim] = 0;
        source.count[dim] = part.count[dim];
        source_pitch[dim] *= part.count[dim] > 1 ? problem_.axis[a].stride : 1;
      }
      const Gather job{call_.data[0],       held_,           &reducer_, list_taps(part),
                       tap_offsets_.data(), tap_tags_.data()};
      const Walk walk({dot(target, gathered_pitch_), dot(source.first, x_pitch_)}, source.count,
                      gathered_pitch_, source_pitch);
      in_bursts(walk, reducer_.accumulator_bytes, reducer_.gathered_lanes, job.taps,
                [&](const Block& block) { needs_repair_ |= reducer_.gather(job, block); });
    });
  }

  void clear_padding(const std::array<bool, kDims>& padded, const Box& filled) {
    const int bytes = reducer_.accumulator_bytes;
    for (int dim = kDepth; dim <= kColumn; ++dim) {
      if (!padded[dim]) continue;
      if (gathered_pitch_[kRow] * bytes <= kLongestClearedRowBytes) {
        std::memset(held_, 0, product(plan_.gathered_shape) * bytes);
        return;
      }
      clear_outside(dim, filled.first[dim], filled.count[dim]);
    }
  }

  // Zeroes scratch but for `count` items from `first` along one dimension. It may spill into those.
  void clear_outside(int dim, int64_t first, int64_t count) {
    constexpr int64_t kStep = 32;
    const int64_t item_bytes = gathered_pitch_[dim] * reducer_.accumulator_bytes;
    const int64_t line_bytes = plan_.gathered_shape[dim] * item_bytes;
    const int64_t gap_bytes = line_bytes - count * item_bytes;
    std::memset(held_, 0, first * item_bytes);
    // One line's end and the next one's start make one gap.
    char* gap = held_ + (first + count) * item_bytes;
    for (int64_t lines = product(plan_.gathered_shape, 0, dim); lines > 1; --lines) {
      for (int64_t done = 0; done < gap_bytes; done += kStep) std::memset(gap + done, 0, kStep);
      gap += line_bytes;
    }
    std::memset(gap, 0, gap_bytes - first * item_bytes);
  }

  // Lists the first window's taps on the gathered axes, and returns how many there are.
  int64_t list_taps(const Box& windows) {
    int64_t listed = 1;
    tap_offsets_[0] = tap_tags_[0] = 0;
    for (int rank = kSpatialAxes - 1; rank >= 0; --rank) {
      const int a = axis_at(reducer_.ties, rank);
      if (a >= plan_.gathered_axes) continue;
      const Axis& axis = problem_.axis[a];
      const int64_t window = windows.first[dim_of(a)];
      const Range<int64_t> taps = axis.taps(window);
      // Backwards, because the first tap's entries overwrite those that all are made from.
      for (int64_t tap = taps.end - 1; tap >= taps.begin; --tap) {
        const int64_t offset = (axis.start(window) + tap * axis.dilation) * x_pitch_[dim_of(a)];
        const auto tag = static_cast<uint32_t>((axis.kernel - 1 - tap) << plan_.tag_shift[a]);
        for (int64_t i = 0; i < listed; ++i) {
          tap_offsets_[(tap - taps.begin) * listed + i] = tap_offsets_[i] + offset;
          tap_tags_[(tap - taps.begin) * listed + i] = tap_tags_[i] + tag;
        }
      }
      listed *= taps.end - taps.begin;
    }
    return listed;
  }

  // From scratch to a part of the tile's windows in an output.
  [[nodiscard]] Walk walk_out(const Box& windows, const Box& part) const {
    const Dims& held_pitch = plan_.reduced_pitch;
    Place origin{dot(part.first, held_pitch) - dot(windows.first, held_pitch),
                 dot(part.first, y_pitch_), 0, plan_.last_tap_cell};
    Dims cell_pitch = plan_.cell_pitch;
    for (int a = 0; a < kSpatialAxes && cell_pitch[kColumn] != 0; ++a) {
      origin.cell += problem_.axis[a].start(part.first[dim_of(a)]) * cell_pitch[dim_of(a)];
      cell_pitch[dim_of(a)] *= problem_.axis[a].stride;
    }
    if (plan_.table_pitch[kChannel] == 0) return {origin, part.count, held_pitch, y_pitch_};
    Walk walk(origin, part.count[kChannel]);
    for (int dim = kColumn; dim >= 0; --dim) {
      // The table holds the cells along the dimensions that it spans.
      const int64_t cells = plan_.table_pitch[dim] != 0 ? 0 : cell_pitch[dim];
      walk.repeat(
          {part.count[dim], {held_pitch[dim], y_pitch_[dim], plan_.table_pitch[dim], cells}});
    }
    return walk;
  }

  // Cuts a tile into parts that one walk of the table serves.
  template <class Visit>
  void for_each_part(const Box& windows, const Visit& visit) const {
    const int64_t planes = plan_.table_planes > 0 ? plan_.table_planes : windows.count[kPlane];
    Box stack = windows;
    for (int64_t done = 0; done < windows.count[kPlane]; done += planes) {
      stack.first[kPlane] = windows.first[kPlane] + done;
      stack.count[kPlane] = lesser(planes, windows.count[kPlane] - done);
      for_each_alike_part(problem_, plan_.parted_axes, stack, visit);
    }
  }

  void locate(const Box& windows) {
    Locate job = plan_.locate;
    job.scratch = held_;
    job.index = call_.data[2];
    job.window_cells = table(plan_.window_cells);
    for_each_part(windows, [&](const Box& part) {
      in_bursts(walk_out(windows, part), reducer_.accumulator_bytes, reducer_.vector_bytes / 4, 1,
                [&](const Block& block) { reducer_.locate(job, block); });
    });
  }

  void finish(const Box& windows) {
    Finish job{held_, nullptr, &reducer_, 1, table(plan_.divisors)};
    const auto run = [&](const Walk& walk) {
      in_bursts(walk, reducer_.accumulator_bytes, reducer_.gathered_lanes, 1,
                [&](const Block& whole) {
                  y_.write(whole, [&](const Block& block, void* y) {
                    job.y = y;
                    needs_repair_ |= reducer_.finish(job, block);
                  });
                });
    };
    if (problem_.reduction != Reduction::kAverage) {
      return run(
          Walk({0, dot(windows.first, y_pitch_)}, windows.count, plan_.reduced_pitch, y_pitch_));
    }
    for_each_part(windows, [&](const Box& part) {
      job.divisor = 1;
      for (int a = 0; a < plan_.parted_axes; ++a) {
        job.divisor *= static_cast<double>(
            problem_.axis[a].divisor(part.first[dim_of(a)], problem_.count_include_pad));
      }
      run(walk_out(windows, part));
    });
  }

  alignas(64) std::array<char, kScratchBytes> scratch_;
  std::array<int64_t, kMostGatheredTaps> tap_offsets_;
  std::array<uint32_t, kMostGatheredTaps> tap_tags_;
  const ForwardPlan& plan_;
  const PoolProblem& problem_;
  const Reducer& reducer_;
  const Call& call_;
  Dims x_pitch_;
  Dims y_pitch_;
  Dims gathered_pitch_;
  bool prefetches_;
  int64_t burst_bytes_;
  Outlet y_;
  Prefetcher prefetcher_;
  char* held_ = nullptr;  // where the tile's accumulators are now
  bool needs_repair_ = false;
  std::array<int64_t, kSpatialAxes> first_listed_{-1, -1, -1};  // the window, on each axis
};

void forward(const ForwardPlan& plan, const Call& call) {
  if (plan.pieces > 1) {
    parallel_for(
        call.threads, plan.grid.size() * plan.pieces, plan.moved_bytes,
        [&](int64_t begin, int64_t end) { ForwardWorker(plan, call).fold_pieces(begin, end); });
  }
  parallel_for(call.threads, plan.grid.size(), plan.moved_bytes,
               [&](int64_t begin, int64_t end) { ForwardWorker(plan, call).run(begin, end); });
}

PreparedStage prepare_stage(const PoolProblem& problem, const std::vector<Reducer>& reducers) {
  if (std::optional<Launch> launch = prepare_whole_planes(problem, reducers)) {
    return Stage{*std::move(launch), static_cast<double>(problem.input_count()) *
                                         bytes_of(problem.dtype) * cost::kOperandByte};
  }
  auto planned = plan_forward(problem, reducers);
  if (const auto* refusal = std::get_if<Refusal>(&planned)) return *refusal;
  auto& plan = std::get<ForwardPlan>(planned);
  const int64_t pieces = plan.pieces > 1 ? plan.grid.size() * plan.pieces : 0;
  const int64_t workspace_bytes = pieces * (plan.piece_bytes + 1);
  const double cycles = plan.cycles;
  return Stage{
      {[plan = std::move(plan)](const Call& call) { forward(plan, call); }, workspace_bytes},
      cycles};
}

}  // namespace

Prepared prepare_forward(const PoolProblem& problem, const std::vector<Reducer>& reducers) {
  const auto prepare = [&](const PoolProblem& stage, bool /*is_first*/, bool /*is_last*/) {
    return prepare_stage(stage, reducers);
  };
  const bool separates = problem.selects() && problem.index_bytes == 0;
  return prepare_stages(problem, 2, {prepare, separates ? bytes_of(problem.dtype) : 0, false});
}

Prepared prepare_float_average(const PoolProblem& problem, const std::vector<Reducer>& reducers,
                               const Reducer& between_stages) {
  const auto prepare = [&](PoolProblem stage, bool is_first, bool is_last) {
    if ((is_first && is_last) || stage.dtype == PYOPS_FLOAT64)
      return prepare_stage(stage, reducers);
    // The widest reducer sums in float64 too, so the two can swap their ends.
    Reducer reducer = is_first ? reducers.back() : between_stages;
    const Reducer& finisher = is_last ? reducers.back() : between_stages;
    reducer.finish = finisher.finish;
    reducer.result_bytes = finisher.result_bytes;
    reducer.repair = nullptr;
    if (!is_first) stage.dtype = PYOPS_FLOAT64;
    return prepare_stage(stage, {reducer});
  };
  return prepare_stages(problem, 2, {prepare, sizeof(double), false});
}

}  // namespace pyops::cpu::pool
