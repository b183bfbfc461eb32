// Folds whole planes straight from the array, in aligned chunks at any width and address.
//
// The address decides which thread and lane a cell falls to, but never which cells share a state,
// nor how states are joined. So it changes no sum.
#include "cuda/dependent_launch.cuh"
#include "cuda/pool/pieces/chunk_folds.cuh"
#include "cuda/pool/pieces/join.cuh"
#include "cuda/pool/pieces/whole_plan.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

// The chunks that a thread loads before it uses the first.
constexpr int kChunkBatch = 4;

// The chunks of one thread, in bytes from the first cell of its piece.
struct Stream {
  const char* start;
  int at;
  int step;
  int end;
  Range<int> inside;  // chunks that start here don't reach outside the array
};

template <class Element>
__device__ __forceinline__ Stream stream_of(const WholePlan& plan, const void* x, int64_t first,
                                            int elements, int member) {
  constexpr int kBytes = sizeof(Element);
  const char* start = static_cast<const char*>(x) + first * kBytes;
  const auto clamped = [](int64_t count) {
    return static_cast<int>(lesser<int64_t>(count, 1 << 30));
  };
  const int end = elements * kBytes;
  return {start,
          member * kChunkBytes - misalignment(start, kChunkBytes),
          plan.step_cells * plan.problem.inner * kBytes,
          end,
          {-clamped(first * kBytes),
           lesser(end, clamped((plan.elements - first) * kBytes) - (kChunkBytes - 1))}};
}

// Ones in the bytes of a word that come before this one.
__device__ __forceinline__ uint32_t bytes_before(int byte) {
  return static_cast<uint32_t>((uint64_t{1} << 8 * lesser(greater(byte, 0), 4)) - 1);
}

template <class Fold>
using Lanes = Pack<typename Fold::State, kPerChunk<typename Fold::Element>>;

// The state of each element of a thread's chunks. A code is the first cell of a step.
template <class Folds>
__device__ __forceinline__ Lanes<typename Folds::Single> fold_stream(const WholePlan& plan,
                                                                     const FoldArguments& arguments,
                                                                     Stream stream) {
  using Fold = typename Folds::Packed;
  using Word = typename Fold::Word;
  constexpr int kWords = kPerChunk<Word>;
  const Fold fold{arguments};
  Pack<Word, kWords> fillers{};
#pragma unroll
  for (int w = 0; w < kWords; ++w) fillers.at[w] = filler_of<Folds>(arguments);
  const Chunk filler = same_bits<Chunk>(fillers);
  typename Fold::State states[kWords];
#pragma unroll
  for (int w = 0; w < kWords; ++w) states[w] = fold.lift(fillers.at[w], 0);
  int code = 0;
#pragma unroll 1
  for (int at = stream.at; at < stream.end; at += kChunkBatch * stream.step) {
    Chunk chunks[kChunkBatch] = {};
    const auto is_inside = [&](int n) {
      return (n > 0 || at >= stream.inside.begin) && at + n * stream.step < stream.inside.end;
    };
#pragma unroll
    for (int n = 0; n < kChunkBatch; ++n) {
      if (is_inside(n)) chunks[n] = load_pack<uint32_t, 4>(stream.start + (at + n * stream.step));
    }
#pragma unroll
    for (int n = 0; n < kChunkBatch; ++n, code += plan.step_cells) {
      const int here = at + n * stream.step;
      if ((n == 0 && here < 0) || here + kChunkBytes > stream.end) {
        if (here >= stream.end) break;
        if (!is_inside(n)) chunks[n] = load_bytes(stream.start, here, stream.end);
#pragma unroll
        for (int w = 0; w < 4; ++w) {
          uint32_t kept = bytes_before(stream.end - here - 4 * w);
          if (n == 0) kept &= ~bytes_before(-here - 4 * w);
          chunks[n].at[w] = (chunks[n].at[w] & kept) | (filler.at[w] & ~kept);
        }
      }
      const auto words = load_pack<Word, kWords>(&chunks[n]);
#pragma unroll
      for (int w = 0; w < kWords; ++w)
        states[w] = Fold::merge(states[w], fold.lift(words.at[w], code));
    }
  }
  return lanes_of<Folds>(states);
}

// A state's codes count from this cell.
template <class Joiner, class Fold>
__device__ __forceinline__ PieceResult<Joiner> result_of(const Fold& fold,
                                                         const typename Fold::State& state,
                                                         int first_cell, int skew) {
  if constexpr (Fold::kSums) {
    return {partial_of<Fold>(state)};
  } else if constexpr (Fold::kHasCodes) {
    // Filler before the first cell wins only if every cell equals it.
    return {fold.value(state), first_cell + greater(Fold::code(state, 0) - skew, 0)};
  } else {
    return {fold.value(state), 0};
  }
}

template <class Folds>
struct WholeKernel {
  using Fold = typename Folds::Single;
  using Joiner = JoinerOf<Folds>;
  using Element = typename Fold::Element;
  using State = typename Fold::State;
  static constexpr int kLanes = kPerChunk<Element>;

  // Halving a ring of states pairs the same ones however the ring is turned, provided that it goes
  // from the longest distance to the shortest.
  static __device__ __forceinline__ State join_ring(Lanes<Fold> lanes, int team) {
    constexpr bool kRounds = Fold::kSums && !std::is_integral_v<typename Folds::Type>;
#pragma unroll 1
    for (int distance = team / 2; kRounds && distance > 0; distance /= 2) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane)
        lanes.at[lane] = merge_across<Fold>(lanes.at[lane], distance);
    }
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (int lane = 0; lane < kLanes / 2; ++lane) {
        if (lane < distance)
          lanes.at[lane] = merge_unordered<Fold>(lanes.at[lane],
                                                 moved<Fold>(lanes.at[lane + distance], distance));
      }
    }
    State state = moved<Fold>(lanes.at[0], (threadIdx.x & (team - 1)) * kLanes);
#pragma unroll 1
    for (int distance = team / 2; !kRounds && distance > 0; distance /= 2)
      state = merge_across<Fold>(state, distance);
    return state;
  }
};

template <class Folds>
__global__ void __launch_bounds__(kMostWholeThreads, 1)
    fold_whole(const __grid_constant__ WholePlan plan, const FoldArguments arguments,
               const DivisorOf<JoinerOf<Folds>> divisor, const void* x, const WideResults results) {
  using Kernel = WholeKernel<Folds>;
  using Fold = typename Kernel::Fold;
  using Joiner = typename Kernel::Joiner;
  using Element = typename Fold::Element;
  using State = typename Fold::State;
  constexpr int kLanes = Kernel::kLanes;
  let_next_kernel_start();
  const WideProblem& problem = plan.problem;
  const PieceAxis& axis = problem.axis[2];
  const Fold fold{arguments};
  const Joiner joiner{arguments};
  const bool is_row = problem.inner == 1;

  uint32_t slice = blockIdx.x;
  uint32_t team = threadIdx.x;
  int member = 0;
  int line = 0;
  int first_channel = 0;
  if (is_row) {
    slice = blockIdx.x * (blockDim.x >> plan.team_bits) + (threadIdx.x >> plan.team_bits);
    member = threadIdx.x & (lesser(1 << plan.team_bits, kWarpSize) - 1);
  } else {
    first_channel = plan.tiles.take_digit(slice) * plan.width.divisor();
    member = plan.line_threads.take_digit(team);
    line = plan.lines.take_digit(team);
  }
  const int piece = axis.pieces.take_digit(slice);
  int first_cell = piece * axis.length.divisor();
  int cells = lesser<int>(axis.spans.input - first_cell, axis.length.divisor());
  int own_slice = slice;
  if (is_row) {
    const int skipped = plan.team_bits > kWarpBits ? threadIdx.x / kWarpSize * plan.part_cells : 0;
    first_cell += skipped;
    cells = lesser(cells - skipped, plan.part_cells);
  } else {
    slice *= plan.teams;
    own_slice = static_cast<int>(team) < plan.teams ? slice + team : problem.outer;
  }
  const auto first_element = [&](int64_t of_slice, int cell) {
    return (of_slice * axis.spans.input + cell) * problem.inner + first_channel;
  };
  const int elements = own_slice < problem.outer && line < cells
                           ? (cells - line) * problem.inner - first_channel
                           : -kLanes;
  const Stream stream =
      stream_of<Element>(plan, x, first_element(own_slice, first_cell + line), elements, member);
  const Lanes<Fold> lanes = fold_stream<Folds>(plan, arguments, stream);

  if (is_row) {
    const State state = Kernel::join_ring(lanes, lesser(1 << plan.team_bits, kWarpSize));
    auto result = result_of<Joiner>(fold, state, first_cell,
                                    misalignment(stream.start, kChunkBytes) / sizeof(Element));
    if (plan.team_bits > kWarpBits) {
      auto* parts = shared_at<decltype(result)>(0);
      const int warps = blockDim.x / kWarpSize;
      if (member == 0) parts[threadIdx.x / kWarpSize] = result;
      __syncthreads();
      if (threadIdx.x >= kWarpSize) return;
      result = parts[member & (warps - 1)];
#pragma unroll 1
      for (int distance = 1; distance < warps; distance *= 2)
        result = result.joined(joiner, from_across(result, distance));
    }
    if (member == 0 && own_slice < problem.outer)
      result.store(joiner, divisor, results, int64_t{own_slice} * problem.pieces + piece);
    return;
  }

  store_pack(shared_at<State>(0) + threadIdx.x * kLanes, lanes);
  __syncthreads();
  const int block_skew =
      misalignment(static_cast<const Element*>(x) + first_element(slice, first_cell), kLanes);
  const int joiners = 1 << plan.joiner_bits;
  const int outputs = plan.teams * plan.width.divisor();
  const int first_state = threadIdx.x & (joiners - 1);
#pragma unroll 1
  for (int first = 0; first < outputs; first += blockDim.x >> plan.joiner_bits) {
    const int output = first + (threadIdx.x >> plan.joiner_bits);
    team = lesser(output, outputs - 1);
    const int channel = plan.width.take_digit(team);
    const uint32_t skew = block_skew + team * axis.spans.input * problem.inner;
    const State* states =
        shared_at<State>(0) + team * plan.line_threads.divisor() * kLanes + channel;
    const auto state_of = [&](int cell) {
      return moved<Fold>(states[cell * plan.cell_pitch + (skew + cell * plan.cell_skew) % kLanes],
                         cell);
    };
    State state = state_of(first_state);
#pragma unroll 1
    for (int cell = first_state + joiners; cell < plan.step_cells; cell += joiners)
      state = merge_unordered<Fold>(state, state_of(cell));
#pragma unroll 1
    for (int distance = 1; distance < joiners; distance *= 2)
      state = merge_across<Fold>(state, distance);
    if (first_state == 0 && output < outputs && static_cast<int>(slice + team) < problem.outer &&
        first_channel + channel < problem.inner) {
      result_of<Joiner>(fold, state, first_cell, 0)
          .store(joiner, divisor, results,
                 (int64_t{slice + team} * problem.pieces + piece) * problem.inner + first_channel +
                     channel);
    }
  }
}

template <class Folds>
Launch prepare_with(const WideJob& job, const std::array<WholePlan, 2>& plans) {
  using Kernel = WholeKernel<Folds>;
  const auto divisor = Kernel::Joiner::divisor(job.problem.input_plane());
  const auto queue = [plans, divisor, arguments = FoldArguments(job.problem)](
                         const Call& call, const WideResults& results) {
    const WholePlan& plan = plans[are_chunk_aligned({call.data[0]}) ? 1 : 0];
    const size_t shared_bytes = plan.problem.inner == 1
                                    ? kWarpSize * sizeof(PieceResult<typename Kernel::Joiner>)
                                    : plan.threads * sizeof(Lanes<typename Kernel::Fold>);
    launch(fold_whole<Folds>, {plan.blocks, plan.threads, static_cast<int>(shared_bytes)},
           call.stream, plan, arguments, divisor, call.data[0], results);
  };
  return joining_pieces(job, plans[0].problem, queue);
}

}  // namespace

std::optional<Launch> prepare_whole(const WideJob& job) {
  const std::optional<WholePlan> skewed = plan_whole(job, /*aligned=*/false);
  const std::optional<WholePlan> aligned = plan_whole(job, /*aligned=*/true);
  if (!skewed || !aligned) return std::nullopt;
  return visit_folds(job.problem, [&]<class Chosen>(Chosen) {
    using T = typename Chosen::Type;
    // Which zero or NaN a plain float64 maximum keeps depends on the order of its operands.
    constexpr bool kNeedsCodes = sizeof(T) == 8 && !Chosen::Single::kSums;
    return prepare_with<std::conditional_t<kNeedsCodes, Folds<T, ArgMaxFold<T>>, Chosen>>(
        job, {*skewed, *aligned});
  });
}

}  // namespace pyops::cuda
