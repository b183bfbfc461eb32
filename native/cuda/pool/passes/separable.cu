// Long stride-1 windows, one axis at a time through the workspace.
//
// A thread takes a run of neighbouring windows. As in van Herk's method, each is a suffix of the
// first window joined with a prefix of the cells after it, so no sum ever subtracts.
#include "cuda/pool/passes/separable.h"
#include "cuda/pool/pieces/folds.cuh"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kTileBytes = 40 << 10;
constexpr int kMostSharedBytes = 48 << 10;
constexpr int kLineAxis = 3;
// Steps of a run that are skipped or taken together.
constexpr int kGroup = 4;

// The suffixes of a run fill registers. Runs of an odd number of words keep a warp off one bank.
template <class Word>
constexpr int kLongestRun = sizeof(Word) == 8   ? 9
                            : sizeof(Word) == 4 ? 19
                            : sizeof(Word) == 2 ? 18
                                                : 20;

// One axis of a dense [outer, line, inner] array of words.
struct Pass {
  SmallAxis axis;
  bool count_include_pad;
  int run;
  TileGrid grid;  // over the result
  BoxLayout input;
  BoxLayout output;
  int output_offset;  // in shared memory
  FastDivisor lanes;  // of a tile
  FastDivisor runs;   // of a tile's line
  int seat_count;
};

// Four one-byte integers a word.
struct ByteMaxFold {
  using Word = uint32_t;
  using State = uint32_t;
  static constexpr bool kSums = false;
  static constexpr uint32_t kEachByte = 0x01010101U;

  FoldArguments arguments;

  __device__ Word neutral() const {
    return static_cast<uint32_t>(arguments.order.flip) * kEachByte;
  }
  __device__ State lift(Word word, int /*code*/) const { return word ^ neutral(); }
  static __device__ State merge(State first, State later) { return __vmaxu4(first, later); }
  static __device__ int divisor(int /*terms*/) { return 0; }
  __device__ Word value(State state) const {
    return __vminu4(state ^ neutral(), arguments.order.largest * kEachByte);
  }
};

struct UnionFold {
  using Word = uint32_t;
  using State = uint32_t;
  static constexpr bool kSums = false;

  FoldArguments arguments;

  static __device__ Word neutral() { return 0; }
  static __device__ State lift(Word word, int /*code*/) { return word; }
  static __device__ State merge(State first, State later) { return first | later; }
  static __device__ int divisor(int /*terms*/) { return 0; }
  static __device__ Word value(State state) { return state; }
};

// Bit i tells whether i is in [begin, end).
__device__ __forceinline__ uint32_t bits_within(int begin, int end) {
  const auto below = [](int bit) { return (1U << lesser(greater(bit, 0), 31)) - 1; };
  return below(end) & ~below(begin);
}

// `cell` is where the first window starts, and `present` the cells from there that exist.
template <class Fold, class Out>
__device__ __forceinline__ void fold_run(const Pass& pass, const Fold& fold,
                                         const typename Fold::Word* cell, Range<int> present,
                                         int window, int count, Out* out) {
  using Word = typename Fold::Word;
  constexpr int kRun = kLongestRun<Word>;
  const int kernel = pass.axis.kernel;
  const int step = pass.input.pitch[kLineAxis];
  const Word neutral = neutral_of(fold);

  auto state = fold.lift(neutral, 0);
  const int last = lesser(kernel, present.end);
#pragma unroll 4
  for (int i = greater(kRun, present.begin); i < last; ++i)
    state = Fold::merge(state, fold.lift(cell[i * step], 0));

  typename Fold::State suffixes[kRun];
  const uint32_t in_first = bits_within(present.begin, last);
#pragma unroll
  for (int group = (kRun - 1) / kGroup * kGroup; group >= 0; group -= kGroup) {
    if (group >= kernel) continue;
#pragma unroll
    for (int i = lesser(group + kGroup, kRun) - 1; i >= group; --i) {
      if ((in_first >> i & 1U) != 0) state = Fold::merge(state, fold.lift(cell[i * step], 0));
      suffixes[i] = state;
    }
  }

  state = fold.lift(neutral, 0);
  cell += (kernel - 1) * step;
  const uint32_t in_later =
      bits_within(greater(present.begin - kernel + 1, 1), lesser(present.end - kernel + 1, count));
  const auto usual_divisor = Fold::divisor(kernel);
#pragma unroll
  for (int group = 0; group < kRun; group += kGroup) {
    if (group >= pass.run) break;
#pragma unroll
    for (int i = group; i < lesser(group + kGroup, kRun); ++i) {
      if ((in_later >> i & 1U) != 0) state = Fold::merge(state, fold.lift(cell[i * step], 0));
      if (i >= count) continue;
      const auto whole = Fold::merge(suffixes[i], state);
      Out& result = out[i * pass.output.pitch[kLineAxis]];
      if constexpr (Fold::kSums) {
        SmallAxis axis = pass.axis;
        axis.dilation = axis.stride = 1;
        const int terms = axis.divisor(window + i, pass.count_include_pad);
        result = static_cast<Out>(static_cast<Sum<Out>>(
            fold.mean(whole, terms == kernel ? usual_divisor : fold.divisor(terms))));
      } else {
        result = fold.value(whole);
      }
    }
  }
}

template <class Fold, class Out>
__global__ void __launch_bounds__(kThreads, 3)
    fold_lines(const __grid_constant__ Pass pass, const Fold fold, const void* source,
               void* destination) {
  using Word = typename Fold::Word;
  const Tile tile = pass.grid.tile_of(blockIdx.x);
  const int start = tile.origin[kLineAxis] - pass.axis.pad_before;
  Tile read = tile;
  read.origin[kLineAxis] = greater(start, 0);
  read.extent[kLineAxis] =
      lesser(start + tile.extent[kLineAxis] - 1 + pass.axis.kernel, pass.axis.input) -
      read.origin[kLineAxis];
  const Word* box = start_box_load(pass.input, read.extent, static_cast<const Word*>(source),
                                   dot(read.origin, pass.input.stride), shared_at<Word>(0));
  Out* target = static_cast<Out*>(destination) + dot(tile.origin, pass.output.stride);
  Out* results = shared_at<Out>(pass.output_offset) + misalignment(target, kPerChunk<Out>);
  wait_for_boxes();
#pragma unroll 1
  for (int seat = threadIdx.x; seat < pass.seat_count; seat += blockDim.x) {
    uint32_t line = seat;
    const int lane = pass.lanes.take_digit(line);
    const int first = pass.runs.take_digit(line) * pass.run;
    const int count = lesser(tile.extent[kLineAxis] - first, pass.run);
    if (lane >= tile.extent[kInnerAxis] || count <= 0 ||
        static_cast<int>(line) >= tile.extent[kOuterAxis])
      continue;
    const int cell = start + first - read.origin[kLineAxis];
    fold_run(pass, fold,
             box + dot(Extent{static_cast<int>(line), 0, 0, cell, lane}, pass.input.pitch),
             {-cell, read.extent[kLineAxis] - cell}, tile.origin[kLineAxis] + first, count,
             results + dot(Extent{static_cast<int>(line), 0, 0, first, lane}, pass.output.pitch));
  }
  __syncthreads();
  drain_box(pass.output, tile.extent, as_bits(results), as_bits(target));
}

int run_for(int kernel, int longest, int word_bytes) {
  for (int run = lesser(kernel, longest); run > 1; --run) {
    if (run * lesser(word_bytes, 4) % 8 == 4) return run;
  }
  return lesser(kernel, longest);
}

// Null if no tile fits.
template <class Fold, class Out = typename Fold::Word>
QueuePass plan_pass(const PoolProblem& problem, const Lines& lines, const DeviceLimits& limits) {
  using Word = typename Fold::Word;
  constexpr int kBytes = sizeof(Word);
  if (greater(lines.outer, lines.inner) > INT32_MAX / 2) return nullptr;
  const Extent result{static_cast<int>(lines.outer), 1, 1, lines.axis.output,
                      static_cast<int>(lines.inner)};
  const auto cells_under = [&](Extent tile) {
    tile[kLineAxis] = lesser(tile[kLineAxis] - 1 + lines.axis.kernel, lines.axis.input);
    return tile;
  };
  Extent source = result;
  source[kLineAxis] = lines.axis.input;
  const auto price = [&](const Extent& tile) {
    const BoxShape in(source, cells_under(tile), kPerChunk<Word>, /*spaced=*/true);
    const BoxShape out(result, tile, kPerChunk<Out>, /*spaced=*/false);
    const auto bytes = static_cast<double>(in.elements * kBytes + out.elements * int{sizeof(Out)});
    return TilePrice{bytes, bytes + static_cast<double>(in.runs + out.runs) * kLineBytes};
  };
  Pass pass{};
  pass.axis = lines.axis;
  pass.count_include_pad = problem.count_include_pad;
  pass.run = run_for(lines.axis.kernel, kLongestRun<Word>, kBytes);
  const double budget = tile_budget(volume(source) * kBytes * 2, kTileBytes, limits);
  Extent tile = fit_tile(result, {1, 1, 1, pass.run, kLineBytes / kBytes}, budget, price);
  if (price(tile).footprint > kMostSharedBytes)
    tile = fit_tile(result, {1, 1, 1, pass.run, kChunkBytes / kBytes}, kTileBytes, price);
  if (price(tile).footprint > kMostSharedBytes) return nullptr;

  pass.grid = TileGrid(result, tile);
  pass.lanes = FastDivisor(tile[kInnerAxis]);
  pass.runs = FastDivisor(ceil_div(tile[kLineAxis], pass.run));
  pass.seat_count = tile[kOuterAxis] * static_cast<int>(pass.runs.divisor()) * tile[kInnerAxis];
  const int threads = threads_for(pass.seat_count, kThreads);
  pass.input = BoxLayout(source, cells_under(tile), kPerChunk<Word>, /*spaced=*/true, threads);
  pass.output = BoxLayout(result, tile, kPerChunk<Out>, /*spaced=*/false, threads);
  pass.output_offset = pass.input.elements * kBytes;
  const Grid grid{pass.grid.count(), threads,
                  pass.output_offset + pass.output.elements * int{sizeof(Out)}};
  return
      [pass, grid, fold = Fold{FoldArguments(problem)}](void* stream, const void* from, void* to) {
        launch(fold_lines<Fold, Out>, grid, stream, pass, fold, from, to);
      };
}

template <class T>
QueuePass plan_selection(const PoolProblem& problem, Lines lines, const DeviceLimits& limits) {
  const QueuePass singly = plan_pass<MaxFold<T>>(problem, lines, limits);
  if constexpr (sizeof(T) == 1 || kIsHalf<T>) {
    constexpr int kPerWord = sizeof(uint32_t) / sizeof(T);
    if (!singly || lines.inner % kPerWord != 0) return singly;
    lines.inner /= kPerWord;
    const QueuePass packed =
        plan_pass<std::conditional_t<kIsHalf<T>, PackedMaxFold<T>, ByteMaxFold>>(problem, lines,
                                                                                 limits);
    return [singly, packed](void* stream, const void* from, void* to) {
      (packed && are_chunk_aligned({from, to}) ? packed : singly)(stream, from, to);
    };
  }
  return singly;
}

// Between passes, 16-bit floats stay in float32.
template <class T>
QueuePass plan_average(const PoolProblem& problem, const Lines& lines, bool first, bool last,
                       const DeviceLimits& limits) {
  if (first)
    return last ? plan_pass<Mean<T>, T>(problem, lines, limits)
                : plan_pass<Mean<T>, Sum<T>>(problem, lines, limits);
  return last ? plan_pass<Mean<Sum<T>>, T>(problem, lines, limits)
              : plan_pass<Mean<Sum<T>>>(problem, lines, limits);
}

// The last axis goes first, since only it may have to read element by element anyway.
std::vector<Stage> plan_stages(const PoolProblem& problem, const SmallProblem& small,
                               const DeviceLimits& limits) {
  std::vector<Lines> passes;
  int64_t outer = problem.outer * problem.input_plane();
  int64_t inner = problem.inner;
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    outer /= small.axis[a].input;
    if (const Lines lines{outer, small.axis[a], inner}; lines.changes()) passes.push_back(lines);
    inner *= small.axis[a].output;
  }
  std::vector<Stage> stages;
  for (const Lines& lines : passes) {
    const auto selection = [&]<class T>(T) -> Stage {
      return {plan_selection<Native<T>>(problem, lines, limits),
              lines.result_count() * int{sizeof(T)}};
    };
    const auto average = [&]<class T>(T) -> Stage {
      return {
          plan_average<Native<T>>(problem, lines, stages.empty(), &lines == &passes.back(), limits),
          lines.result_count() * int{sizeof(Wide<T>)}};
    };
    stages.push_back(problem.selects() ? visit_summable(problem.dtype, selection)
                                       : visit_float(problem.dtype, average));
  }
  return stages;
}

std::optional<Launch> chained(const std::vector<Stage>& stages) {
  if (stages.empty() ||
      !std::ranges::all_of(stages, [](const Stage& stage) { return stage.queue != nullptr; }))
    return std::nullopt;
  std::vector<int64_t> offsets{0};  // of each stage's result
  for (size_t i = 0; i + 1 < stages.size(); ++i)
    offsets.push_back(offsets[i] + round_up(stages[i].result_bytes, kWorkspaceAlignment));
  const auto run = [stages, offsets](const Call& call) {
    const void* source = call.data[0];
    for (size_t i = 0; i < stages.size(); ++i) {
      void* result =
          i + 1 < stages.size() ? static_cast<char*>(call.workspace) + offsets[i] : call.data[1];
      stages[i].queue(call.stream, source, result);
      source = result;
    }
  };
  return Launch{run, offsets.back()};
}

}  // namespace

Stage plan_union_of_bits(const PoolProblem& problem, const Lines& lines,
                         const DeviceLimits& limits) {
  return {plan_pass<UnionFold>(problem, lines, limits),
          lines.result_count() * int{sizeof(UnionFold::Word)}};
}

bool is_separable(const PoolProblem& problem) {
  const bool averages =
      problem.reduction == Reduction::kAverage && contains(kFloats, problem.dtype);
  const auto slides = [](const Axis& axis) { return axis.stride == 1 || axis.output == 1; };
  return (problem.selects() || averages) && problem.index_bytes == 0 && !problem.adaptive() &&
         !is_dilated(problem) && std::ranges::all_of(problem.axis, slides);
}

std::optional<Launch> prepare_separable(const PoolProblem& problem, pyops_device device) {
  if (!is_separable(problem)) return std::nullopt;
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small) return std::nullopt;
  const DeviceLimits& limits = limits_of(device);
  if (std::optional<Launch> on_bits = chained(plan_mask_stages(problem, *small, limits)))
    return on_bits;
  return chained(plan_stages(problem, *small, limits));
}

}  // namespace pyops::cuda
