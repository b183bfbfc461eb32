// Folds small windows from shared memory. A thread finds its first window and steps to the others.
#include "cuda/pool/pieces/join.cuh"
#include "cuda/pool/pieces/walk_seat.cuh"

namespace pyops::cuda {
namespace {

// Makes the staged cells unsigned, and a minimum a maximum, once for all windows.
__device__ __forceinline__ void flip_tile(int bytes, uint64_t flips) {
#pragma unroll 1
  for (int at = threadIdx.x * kChunkBytes; at < bytes; at += blockDim.x * kChunkBytes) {
    auto chunk = load_pack<uint64_t, 2>(shared_at<char>(at));
    for (uint64_t& word : chunk.at) word ^= flips;
    store_pack(shared_at<char>(at), chunk);
  }
  __syncthreads();
}

// For each shape of window, as WalkPlan::terms numbers them.
template <class Fold>
using Divisors = std::array<DivisorOf<Fold>, 8>;

// Folds a row of each window.
template <class Fold>
__device__ __forceinline__ Bundle<typename Fold::State> fold_row(const WalkPlan& plan,
                                                                 const Fold& fold,
                                                                 const Bundle<SharedPlace>& cells,
                                                                 const Bundle<int>& is_narrow) {
  using Word = typename Fold::Word;
  Bundle<typename Fold::State> states;
  const auto take = [&](int n, int offset, int code) {
    states[n] = Fold::merge(states[n], fold.lift(cells[n].load<Word>(offset), code));
  };
#pragma unroll
  for (int n = 0; n < kBundle; ++n) states[n] = fold.lift(cells[n].load<Word>(0), 0);
  const int pitch = plan.axis[3].pitch;
  int offset = pitch;
  int tap = 1;
  if (plan.axis[3].longest % 2 != 0) {
#pragma unroll
    for (int n = 0; n < kBundle; ++n) take(n, offset, tap);
    offset += pitch;
    ++tap;
  }
#pragma unroll 1
  for (; offset < plan.last_tap; offset += 2 * pitch, tap += 2) {
#pragma unroll
    for (int n = 0; n < kBundle; ++n) {
      take(n, offset, tap);
      take(n, offset + pitch, tap + 1);
    }
  }
#pragma unroll
  for (int n = 0; n < kBundle; ++n) {
    if (!is_narrow[n]) take(n, plan.last_tap, tap);
  }
  return states;
}

struct RoughSum : Summing<float, float> {
  static __device__ float lift(float word, int /*code*/) { return word; }
};

// Rows are short, so float32 sums them well enough unless it overflows.
__device__ __forceinline__ Bundle<double> fold_row(const WalkPlan& plan, const Mean<float>& fold,
                                                   const Bundle<SharedPlace>& cells,
                                                   const Bundle<int>& is_narrow) {
  const Bundle<float> rough = fold_row(plan, RoughSum{{fold.arguments}}, cells, is_narrow);
  Bundle<double> sums;
  float total = 0;
#pragma unroll
  for (int n = 0; n < kBundle; ++n) {
    sums[n] = rough[n];
    total += rough[n];
  }
  if (std::isfinite(total)) return sums;
  const Bundle<double> safe = fold_row<Mean<float>>(plan, fold, cells, is_narrow);
#pragma unroll
  for (int n = 0; n < kBundle; ++n) sums[n] = std::isfinite(rough[n]) ? sums[n] : safe[n];
  return sums;
}

// A team's member in a window: its first row's place and code.
struct Member {
  int slice_offset;
  int row_offset;
  int code;
};

// All threads take the same turns, which keeps offsets and counters in uniform registers. Past a
// window's end they read its last row again.
template <class Fold, class RowFold>
__device__ __forceinline__ Bundle<typename Fold::State> fold_share(const WalkPlan& plan,
                                                                   const Fold& fold,
                                                                   const RowFold& row_fold,
                                                                   const WalkSeat& seat,
                                                                   const Member& member) {
  const int last_slice = (seat.size(plan, 1) - 1) * plan.axis[1].pitch;
  const int last_row = (seat.size(plan, 2) - 1) * plan.axis[2].pitch;
  Bundle<typename Fold::State> states;
#pragma unroll
  for (int n = 0; n < kBundle; ++n) states[n] = fold.lift(neutral_of(row_fold), 0);
  int slice = member.slice_offset;
  int slice_code = 0;
#pragma unroll 1
  do {
    const int slice_start = lesser(slice, last_slice);
    int row = member.row_offset;
    int row_code = 0;
#pragma unroll 1
    do {
      Bundle<SharedPlace> cells;
#pragma unroll
      for (int n = 0; n < kBundle; ++n)
        cells[n] = seat.first[n] + (slice_start + lesser(row, last_row));
      const auto rows = fold_row(plan, row_fold, cells, seat.is_narrow);
#pragma unroll
      for (int n = 0; n < kBundle; ++n) {
        if constexpr (Fold::kHasCodes) {
          states[n] =
              Fold::merge(states[n], fold.lift(row_fold.value(rows[n]), slice_code + row_code));
        } else if (!Fold::kSums || (row <= last_row && slice <= last_slice)) {
          states[n] = Fold::merge(states[n], rows[n]);
        }
      }
      row += plan.rows.pitch;
      row_code += plan.rows.codes;
    } while (row_code < plan.rows.code_end);
    slice += plan.slices.pitch;
    slice_code += plan.slices.codes;
  } while (slice_code < plan.slices.code_end);
  if constexpr (Fold::kHasCodes) {
#pragma unroll
    for (int n = 0; n < kBundle; ++n) states[n] = Fold::moved(states[n], member.code);
  }
  return states;
}

template <class T>
__device__ __forceinline__ void store_bundle(const WalkPlan& plan, const WalkSeat& seat,
                                             void* results, const Bundle<T>& values) {
#pragma unroll
  for (int n = 0; n < kBundle; ++n) {
    if (seat.windows_left[n] > 0)
      static_cast<T*>(results)[seat.position + n * plan.bundle_output] = values[n];
  }
}

// `RowFold` takes a row's taps. To find a place, `Fold` takes the rows, and then the best again.
template <class Fold, class RowFold>
__device__ __forceinline__ void fold_bundle(const WalkPlan& plan, const FoldArguments& arguments,
                                            uint64_t flips, const Divisors<Fold>& divisors,
                                            const WalkSeat& seat, const Member& member,
                                            const WideResults& results) {
  using Word = typename Fold::Word;
  const Fold fold{arguments};
  Bundle<typename Fold::State> states;
#pragma unroll
  for (int n = 0; n < kBundle; ++n) states[n] = fold.lift({}, 0);
  if (!Fold::kHasCodes || plan.axis[1].longest * plan.axis[2].longest > 1) {
    states = fold_share(plan, fold, RowFold{arguments}, seat, member);
#pragma unroll 1
    for (int bit = 0; bit < plan.team_bits; ++bit) {
#pragma unroll
      for (int n = 0; n < kBundle; ++n) states[n] = merge_across<Fold>(states[n], 1 << bit);
    }
  }
  Bundle<uint32_t> indices = seat.first_index;
  if constexpr (Fold::kHasCodes) {
    Bundle<SharedPlace> cells;
#pragma unroll
    for (int n = 0; n < kBundle; ++n) {
      const int slice = Fold::code(states[n], 0) >> kRowCodeBits;
      const int row = Fold::code(states[n], 0) & ((1 << kRowCodeBits) - 1);
      cells[n] = seat.first[n] + (slice * plan.axis[1].pitch + row * plan.axis[2].pitch);
      indices[n] += slice * plan.axis[1].index_per_tap + row * plan.axis[2].index_per_tap;
    }
    states = fold_row(plan, fold, cells, seat.is_narrow);
#pragma unroll
    for (int n = 0; n < kBundle; ++n) indices[n] += Fold::code(states[n], 0);
  }
  Bundle<Word> values;
  if constexpr (Fold::kSums) {
    const int shape = 4 * seat.shortfall(1) + 2 * seat.shortfall(2);
    const auto wide = divisors[shape];
    const auto narrow = divisors[shape + 1];
#pragma unroll
    for (int n = 0; n < kBundle; ++n)
      values[n] = fold.value(states[n], seat.is_narrow[n] ? narrow : wide);
  } else {
#pragma unroll
    for (int n = 0; n < kBundle; ++n) values[n] = fold.value(states[n]);
  }
  if constexpr (std::is_integral_v<Word>) {
#pragma unroll
    for (int n = 0; n < kBundle; ++n) values[n] ^= static_cast<Word>(flips);
  }
  if (member.code != 0) return;
  if (!Fold::kHasCodes || results.values != nullptr)
    store_bundle(plan, seat, results.values, values);
  if constexpr (Fold::kHasCodes) {
    visit_index(results.index_bytes, [&]<class Index>(Index) {
      Bundle<Index> converted;
#pragma unroll
      for (int n = 0; n < kBundle; ++n) converted[n] = static_cast<Index>(indices[n]);
      store_bundle(plan, seat, results.index, converted);
    });
  }
}

template <class Fold, class RowFold>
__global__ void __launch_bounds__(kMostWalkThreads, 4)
    fold_walking(const __grid_constant__ WalkPlan plan, FoldArguments arguments, uint64_t flips,
                 const __grid_constant__ Divisors<Fold> divisors, const void* x,
                 WideResults results) {
  using Word = typename Fold::Word;
  arguments.signs = arguments.order.flip = 0;
  const Tile tile = plan.grid.tile_of(blockIdx.x);
  Tile read = tile;
#pragma unroll
  for (int a = 1; a <= kSpatialAxes; ++a) {
    const WalkAxis& axis = plan.axis[a];
    if (a < kSpatialAxes && axis.is_trivial) continue;
    const auto [start, remainder] = axis.window(tile.origin[a] + tile.extent[a] - 1);
    read.origin[a] = axis.start(tile.origin[a]);
    read.extent[a] = start + axis.longest - (remainder < axis.threshold ? 1 : 0) - read.origin[a];
  }
  const Word* const staged =
      start_box_load(plan.input, read.extent, static_cast<const Word*>(x),
                     dot(read.origin, plan.input.stride), shared_at<Word>(0));
  const int box = static_cast<int>(staged - shared_at<Word>(0)) * sizeof(Word);
  const int64_t position = dot(tile.origin, plan.output_stride);
  if (!Fold::kHasCodes || results.values != nullptr)
    results.values = settled_global(static_cast<Word*>(results.values) + position);
  if (Fold::kHasCodes)
    results.index =
        settled_global(static_cast<char*>(results.index) + position * results.index_bytes);

  const int row = threadIdx.x & ((1 << plan.rows.bits) - 1);
  const int slice = threadIdx.x >> plan.rows.bits & ((1 << plan.slices.bits) - 1);
  const Member member{settled(slice * plan.axis[1].pitch), settled(row * plan.axis[2].pitch),
                      settled((slice << kRowCodeBits) + row)};
  int first_seat = 0;
#pragma unroll 1
  do {
    WalkSeat seat = find_seat(plan, tile, read.origin, box, sizeof(Word),
                              first_seat + (threadIdx.x >> plan.team_bits));
    if (first_seat == 0) {
      wait_for_boxes();
      if (flips != 0) flip_tile(plan.shared_bytes, flips);
    }
    int steps_left = plan.step_count;
#pragma unroll 1
    do {
      fold_bundle<Fold, RowFold>(plan, arguments, flips, divisors, seat, member, results);
      seat.advance(plan.step);
    } while (--steps_left > 0);
    first_seat += blockDim.x >> plan.team_bits;
  } while (first_seat < plan.seat_count);
}

}  // namespace

std::optional<Launch> prepare_walk(const WideJob& job) {
  const PoolProblem& problem = job.problem;
  // A least bool isn't the greatest of flipped bytes, where any but 0 is true.
  if (problem.dtype == PYOPS_BOOL && problem.reduction == Reduction::kMin) return std::nullopt;
  const std::optional<WalkPlan> plan = plan_walk(job);
  if (!plan) return std::nullopt;
  const FoldArguments arguments(problem);
  uint64_t flips = arguments.signs;
  if (!contains(kFloats, problem.dtype)) {
    for (int bit = 0; bit < 64; bit += 8 * bytes_of(problem.dtype))
      flips |= arguments.order.flip << bit;
  }
  return visit_folds(problem, [&]<class Folds>(Folds) {
    using Fold = typename Folds::Single;
    using RowFold = std::conditional_t<Fold::kSums, Fold, MaxFold<typename Folds::Type>>;
    Divisors<Fold> divisors{};
    for (int shape = 0; shape < 8; ++shape) divisors[shape] = Fold::divisor(plan->terms(shape));
    return into_results(job, [=, plan = *plan](const Call& call, const WideResults& results) {
      launch(fold_walking<Fold, RowFold>, {plan.grid.count(), plan.threads, plan.shared_bytes},
             call.stream, plan, arguments, flips, divisors, call.data[0], results);
    });
  });
}

}  // namespace pyops::cuda
