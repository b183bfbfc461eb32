#include "cpu/pool/fold.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "common/dtype.h"
#include "cpu/pool/tuning.h"

namespace pyops::cpu::pool {
namespace {

void merge(const Reducer& reducer, const Pass& pass, int64_t bytes, const char* from, char* to) {
  reducer.pass(pass, {.run = bytes, .ahead = Lookahead(to)}, from, to);
}

// Reduces chunks of x, a few at a time, into the accumulators at the start of scratch.
class ChunkReducer {
 public:
  ChunkReducer(const ForwardPlan& plan, const void* x, int64_t chunk, char* scratch)
      : reducer_(plan.reducer),
        element_bytes_(bytes_of(plan.problem.dtype)),
        x_(static_cast<const char*>(x)),
        chunk_(chunk),
        bytes_(round_up(chunk * reducer_.accumulator_bytes, kPassSlideBytes)),
        totals_(scratch) {
    std::memset(totals_, 0, 2 * bytes_);
  }

  void add(int64_t offset, uint32_t tag) {
    offsets_[listed_] = offset;
    tags_[listed_] = tag;
    if (++listed_ == kFoldedChunks) flush(chunk_);
  }

  [[nodiscard]] int64_t most_groups() const { return kMostFoldedBytes / bytes_; }

  // Groups of kFoldedChunks that follow one another in x, each chunk's tag `tag_step` lower.
  void add_groups(int64_t offset, int64_t tag, int64_t tag_step, int64_t groups) {
    flush(chunk_);
    for (int64_t i = 0; i < kFoldedChunks; ++i) {
      offsets_[i] = offset + i * chunk_;
      tags_[i] = static_cast<uint32_t>(tag - ((groups - 1) * kFoldedChunks + i) * tag_step);
    }
    const int64_t chunk_bytes = chunk_ * element_bytes_;
    const Lookahead ahead(
        x_ + offset * element_bytes_ + greater(kFoldedChunks * chunk_bytes, 2 * kAheadBytes),
        chunk_bytes / vectors_in(chunk_, reducer_.gathered_lanes));
    const Place pitch{bytes_ / reducer_.accumulator_bytes, kFoldedChunks * chunk_};
    gather(kFoldedChunks, {.rows = {groups, pitch}, .run = chunk_, .ahead = ahead});
    merge(reducer_, {groups, bytes_, static_cast<uint32_t>(kFoldedChunks * tag_step)}, bytes_,
          totals_ + bytes_, totals_ + bytes_);
    add_to_totals();
  }

  void add_short(int64_t offset, int64_t count) {
    flush(chunk_);
    std::memset(totals_ + bytes_, 0, bytes_);
    offsets_[listed_++] = offset;
    flush(count);
  }

  // Returns whether repair is needed.
  bool finish() {
    flush(chunk_);
    return needs_repair_;
  }

 private:
  void flush(int64_t count) {
    if (listed_ == 0) return;
    // Long windows are mostly contiguous, so what follows in memory comes next.
    const Lookahead ahead(x_ + (offsets_[listed_ - 1] + count) * element_bytes_,
                          int64_t{reducer_.gathered_lanes} * element_bytes_);
    gather(std::exchange(listed_, 0), {.run = count, .ahead = ahead});
    add_to_totals();
  }

  void gather(int64_t taps, const Block& block) {
    needs_repair_ |= reducer_.gather(
        {x_, totals_ + bytes_, &reducer_, taps, offsets_.data(), tags_.data()}, block);
  }

  void add_to_totals() {
    merge(reducer_, {.taps = 2, .tap_pitch = bytes_}, bytes_, totals_, totals_);
  }

  const Reducer& reducer_;
  int element_bytes_;
  const char* x_;
  int64_t chunk_;  // elements
  int64_t bytes_;  // of a chunk's accumulators
  char* totals_;   // followed by the latest chunks' own
  std::array<int64_t, kFoldedChunks> offsets_{};
  std::array<uint32_t, kFoldedChunks> tags_{};
  int64_t listed_ = 0;
  bool needs_repair_ = false;
};

// Several chunks to a row, so that an odd last one wastes little.
int64_t pixels_per_chunk(const PoolProblem& problem, const Reducer& reducer, int64_t columns) {
  if (problem.axis[2].dilation > 1) return 1;
  // Memory is quickest when it is read in order, so a long row has the narrowest chunks.
  const int64_t side_by_side = kSideBySide * reducer.gathered_lanes;
  const int64_t fewest = side_by_side / std::gcd(side_by_side, problem.inner);
  if (columns / fewest >= kLeastFoldedGroups * kFoldedChunks &&
      fewest * problem.inner * reducer.accumulator_bytes <= kFoldBytes) {
    return fewest;
  }
  const int64_t most = lesser(kFoldBytes / reducer.accumulator_bytes / problem.inner, columns / 4);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(greater<int64_t>(most, 1)));
}

}  // namespace

double folding_cycles(const PoolProblem& problem, const Reducer& reducer) {
  if (problem.tap_count() > reducer.longest_chain) return kNever;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const auto taps_along = [&](int a) {
    return lesser(problem.axis[a].kernel, problem.axis[a].input);
  };
  const double rows = real(taps_along(0)) * real(taps_along(1));
  const int64_t pixels = pixels_per_chunk(problem, reducer, taps_along(2));
  const int64_t chunk = pixels * problem.inner;
  const double vectors = real(round_up<int64_t>(chunk, reducer.gathered_lanes)) *
                         reducer.accumulator_bytes / reducer.vector_bytes;
  const bool is_grouped = taps_along(2) / pixels >= kLeastFoldedGroups * kFoldedChunks;
  const double chunk_cycles =
      (is_grouped ? 0 : cost::kFoldedChunk) +
      vectors * (cost::kGatheredTap + reducer.tap_cycles + cost::kStore / 2) +
      real(chunk) * bytes_of(problem.dtype) * cost::kOperandByte;
  const double row_bytes = real(taps_along(2)) * real(problem.inner) * bytes_of(problem.dtype);
  const double row_cycles =
      real(ceil_div(taps_along(2), pixels)) * chunk_cycles + cost::of_run(row_bytes);
  return real(problem.outer) * real(problem.output_plane()) *
         (cost::kFoldedWindow + 4 * vectors * cost::kStore + rows * row_cycles);
}

bool fold_piece(const ForwardPlan& plan, const void* x, const Box& window, int64_t piece,
                char* scratch) {
  const PoolProblem& problem = plan.problem;
  const Reducer& reducer = plan.reducer;
  const Dims pitch = dense_pitches(input_shape(problem));
  std::array<Range<int64_t>, kSpatialAxes> taps{};
  for (int a = 0; a < kSpatialAxes; ++a) taps[a] = problem.axis[a].taps(window.first[dim_of(a)]);
  const int64_t rows = taps[1].end - taps[1].begin;
  const int64_t columns = taps[2].end - taps[2].begin;
  const int64_t channels = window.count[kChannel];
  const int64_t pixel_bytes = channels * reducer.accumulator_bytes;

  const int64_t pixels = pixels_per_chunk(problem, reducer, columns);
  const int64_t column_tag = int64_t{1} << plan.tag_shift[2];
  const int64_t row_chunks = ceil_div(columns, pixels);
  const int64_t chunks = (taps[0].end - taps[0].begin) * rows * row_chunks;
  const int64_t share = ceil_div(chunks, plan.pieces);
  const int64_t end = lesser((piece + 1) * share, chunks);

  const bool is_contiguous = problem.axis[2].dilation == 1 && channels == problem.inner;

  ChunkReducer chunk_reducer(plan, x, pixels * channels, scratch);
  for (int64_t chunk = piece * share; chunk < end;) {
    const int64_t row = chunk / row_chunks;
    const Point row_tap{{taps[0].begin + row / rows, taps[1].begin + row % rows, taps[2].begin}};
    int64_t offset = window.first[kPlane] * pitch[kPlane] + window.first[kChannel];
    // A chunk counts from its last pixel, and folding adds the rest.
    int64_t tag = (1 - pixels) * column_tag;
    for (int a = 0; a < kSpatialAxes; ++a) {
      const Axis& axis = problem.axis[a];
      offset +=
          (axis.start(window.first[dim_of(a)]) + row_tap.at[a] * axis.dilation) * pitch[dim_of(a)];
      tag += (axis.kernel - 1 - row_tap.at[a]) << plan.tag_shift[a];
    }
    const int64_t row_end = lesser((row + 1) * row_chunks, end);
    while (is_contiguous) {
      const int64_t column = (chunk - row * row_chunks) * pixels;
      const int64_t whole = lesser(row_end - chunk, (columns - column) / pixels);
      const int64_t groups = lesser(whole / kFoldedChunks, chunk_reducer.most_groups());
      if (groups < 2) break;
      chunk_reducer.add_groups(offset + column * channels, tag - column * column_tag,
                               pixels * column_tag, groups);
      chunk += groups * kFoldedChunks;
    }
    for (; chunk < row_end; ++chunk) {
      int64_t column = (chunk - row * row_chunks) * pixels;
      if (reducer.idempotent) column = lesser(column, columns - pixels);
      const int64_t first = offset + column * problem.axis[2].dilation * pitch[kColumn];
      if (column + pixels <= columns) {
        chunk_reducer.add(first, static_cast<uint32_t>(tag - column * column_tag));
      } else {
        chunk_reducer.add_short(first, (columns - column) * channels);
      }
    }
    // Of the chunks that are read together the first wins ties, which is right only within a row.
    if (reducer.ties != IndexOrder::kRowMajor) chunk_reducer.finish();
  }
  const bool needs_repair = chunk_reducer.finish();
  for (int64_t half = pixels / 2; half > 0; half /= 2) {
    const Pass pass{2, half * pixel_bytes, static_cast<uint32_t>(half * column_tag)};
    merge(reducer, pass, half * pixel_bytes, scratch, scratch);
  }
  return needs_repair;
}

void merge_pieces(const ForwardPlan& plan, const char* pieces, char* scratch) {
  merge(plan.reducer, {plan.pieces, plan.piece_bytes}, plan.piece_bytes, pieces, scratch);
}

}  // namespace pyops::cpu::pool
