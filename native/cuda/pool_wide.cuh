// Forward pooling for windows that are large or uneven: each is folded on its own, in pieces.
#pragma once

#include "cuda/dependent_launch.cuh"
#include "cuda/pool_folds.cuh"
#include "cuda/pool_wide_plan.h"

namespace pyops::cuda {

// Where results go: to the caller's arrays, or piece by piece to the workspace.
struct WideResults {
  void* values;  // may be null if there is an index
  void* index;
  int index_bytes;
};

// One piece of one window. A cell's code counts row-major in a piece of full size.
struct Piece {
  // `place` is the piece's in WideProblem::all_pieces().
  __device__ __forceinline__ Piece(const WideProblem& problem, const Extent& place) : first(place) {
    int64_t pixel = place[kOuterAxis];
    int number = 0;
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      const PieceAxis& axis = problem.axis[a];
      size[a] = 1;
      if (axis.spans.kernel == 1 && axis.spans.input == 1 && axis.spans.output == 1) continue;
      uint32_t window = place[a + 1];
      const int piece = axis.pieces.take_digit(window);
      const Range<int> cells = axis.cells(window, piece);
      first[a + 1] = cells.begin;
      size[a] = settled(cells.end - cells.begin);
      terms *= axis.spans.divisor(window);
      first_index +=
          (cells.begin - (problem.compact ? axis.spans.start(window) : 0)) * axis.index_step;
      pixel = pixel * axis.spans.output + window;
      number = number * axis.pieces.divisor() + piece;
    }
    position = (pixel * problem.pieces + number) * problem.inner + place[kInnerAxis];
  }

  [[nodiscard]] __device__ __forceinline__ int64_t index_of(const WideProblem& problem,
                                                            uint32_t code) const {
    const uint32_t cell = problem.axis[2].length.take_digit(code);
    const uint32_t row = problem.axis[1].length.take_digit(code);
    return first_index + code * problem.axis[0].index_step + row * problem.axis[1].index_step +
           cell;
  }

  Extent first;  // the coordinates of its first element
  int size[kSpatialAxes];
  int64_t terms = 1;  // that the window's average divides by
  int64_t first_index = 0;
  int64_t position;  // among the results
};

template <class T, int N>
__device__ __forceinline__ void store_lanes(T* address, const Pack<T, N>& pack, bool aligned) {
  if (N == 1 || aligned) {
    store_pack(address, pack);
  } else {
    store_pack<T, N, false>(address, pack);
  }
}

template <class Fold, int kWords, class Divisor>
__device__ __forceinline__ void store_piece(const WideProblem& problem, const Fold& fold,
                                            const Piece& piece, const Divisor& divisor,
                                            const typename Fold::State (&states)[kWords],
                                            const WideResults& results, int64_t position,
                                            bool aligned) {
  using Element = typename Fold::Element;
  constexpr int kLanes = kWords * Fold::kPerWord;
  if constexpr (Fold::kSums) {
    if (problem.pieces > 1) {
      using Partial = typename Fold::Joiner::State;
      auto* partials = static_cast<Partial*>(results.values) + position;
      if constexpr (sizeof(Partial) == sizeof(double)) {
        Pack<Partial, kWords> pack;
#pragma unroll
        for (int w = 0; w < kWords; ++w) pack.at[w] = fold.partial(states[w]);
        store_pack(partials, pack);
      } else {
#pragma unroll
        for (int w = 0; w < kWords; ++w) partials[w] = fold.partial(states[w]);
      }
      return;
    }
  }
  if (results.values != nullptr) {
    Pack<typename Fold::Word, kWords> words;
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      if constexpr (Fold::kSums) {
        words.at[w] = fold.value(states[w], divisor);
      } else {
        words.at[w] = fold.value(states[w]);
      }
    }
    store_lanes(static_cast<Element*>(results.values) + position,
                load_pack<Element, kLanes>(&words), aligned);
  }
  if constexpr (Fold::kHasCodes) {
    Pack<uint64_t, kLanes> indices;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      indices.at[lane] =
          piece.index_of(problem, Fold::code(states[lane / Fold::kPerWord], lane % Fold::kPerWord));
    }
    if (results.index_bytes == sizeof(uint64_t)) {
      store_lanes(static_cast<uint64_t*>(results.index) + position, indices, aligned);
      return;
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      store_index(results.index, results.index_bytes, position + lane, indices.at[lane]);
    }
  }
}

// The state of both this lane's cells and those of the lane `distance` away.
template <class Fold>
__device__ __forceinline__ typename Fold::State merge_across(typename Fold::State mine,
                                                             int distance) {
  using State = typename Fold::State;
  uint32_t words[ceil_div<size_t>(sizeof mine, 4)] = {};
  memcpy(words, &mine, sizeof mine);
#pragma unroll
  for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, distance);
  State theirs;
  memcpy(static_cast<void*>(&theirs), words, sizeof theirs);
  if constexpr (Fold::kHasCodes) {
    const bool swap = Fold::code(theirs, 0) < Fold::code(mine, 0);
    return Fold::merge(swap ? theirs : mine, swap ? mine : theirs);
  }
  return Fold::merge(mine, theirs);
}

// One member's share of a staged piece.
template <class Fold>
__device__ __forceinline__ typename Fold::State fold_share(const StagedPlan& plan, const Fold& fold,
                                                           const int (&size)[kSpatialAxes],
                                                           int first_row, int first_cell,
                                                           const typename Fold::Word* cells) {
  using Word = typename Fold::Word;
  const Extent& pitch = plan.input.pitch;
  const int step = 1 << plan.cell_bits;
  // Stands in for cells past a row's end, and changes nothing.
  const Word filler = Fold::kSums ? Word{} : *cells;
  auto state = fold.lift(filler, 0);
#pragma unroll 1
  for (int slice = 0; slice < size[0]; ++slice) {
#pragma unroll 1
    for (int row = first_row; row < size[1]; row += 1 << plan.row_bits) {
      const Word* cell = cells + slice * pitch[1] + row * pitch[2] + first_cell * pitch[3];
      int code = (slice * plan.problem.axis[1].length.divisor() + row) *
                     plan.problem.axis[2].length.divisor() +
                 first_cell;
      const auto take_batch = [&](auto is_full, int left) {
        Word words[kRowBatch];
#pragma unroll
        for (int n = 0; n < kRowBatch; ++n, cell += step * pitch[3])
          words[n] = is_full || left > n * step ? *cell : filler;
#pragma unroll
        for (int n = 0; n < kRowBatch; ++n, code += step)
          state = Fold::merge(state, fold.lift(words[n], code));
      };
      int left = size[2] - first_cell;
#pragma unroll 1
      for (; left > kRowBatch * step; left -= kRowBatch * step) take_batch(std::true_type{}, left);
      take_batch(std::false_type{}, left);
    }
  }
  return state;
}

template <class Fold>
__global__ void __launch_bounds__(kWideThreads, 4)
    fold_staged(const __grid_constant__ StagedPlan plan, const Fold fold, const void* x,
                const WideResults results) {
  using Word = typename Fold::Word;
  const WideProblem& problem = plan.problem;
  let_next_kernel_start();
  const Tile tile = plan.grid.tile_of(blockIdx.x);
  Tile read = tile;
#pragma unroll
  for (int a = 0; a < kSpatialAxes; ++a) {
    const PieceAxis& axis = problem.axis[a];
    if (axis.spans.input == 1) {
      read.origin[a + 1] = 0;
      read.extent[a + 1] = 1;
      continue;
    }
    uint32_t window = tile.origin[a + 1];
    const int piece = axis.pieces.take_digit(window);
    read.origin[a + 1] = axis.cells(window, piece).begin;
    read.extent[a + 1] =
        greater(axis.cells(window + tile.extent[a + 1] - 1, piece).end - read.origin[a + 1], 1);
  }
  const int slices = tile.extent[kOuterAxis];
  const int64_t first_cell = dot(read.origin, plan.input.stride);
  // Gives where in shared memory the round's box will be.
  const auto start_round = [&](int slice) {
    read.extent[kOuterAxis] = lesser(slices - slice, plan.round_slices);
    const Word* box =
        start_box_load(plan.input, read.extent, static_cast<const Word*>(x),
                       first_cell + slice * plan.input.stride[kOuterAxis], shared_at<Word>(0));
    return static_cast<int>(box - shared_at<Word>(0));
  };
  int box = start_round(0);

  const int team_bits = plan.row_bits + plan.cell_bits;
  const int member = threadIdx.x & ((1 << team_bits) - 1);
  const int64_t slice_results = problem.output_plane * problem.pieces * problem.inner;
  // Every thread takes every turn, since a whole warp must meet at the shuffles.
#pragma unroll 1
  for (int first_seat = 0; first_seat < plan.seat_count; first_seat += blockDim.x >> team_bits) {
    uint32_t seat = first_seat + (threadIdx.x >> team_bits);
    bool seated = static_cast<int>(seat) < plan.seat_count;
    Extent place = tile.origin;
#pragma unroll
    for (int a = kInnerAxis; a > 0; --a) {
      const int offset = plan.seats[a - 1].take_digit(seat);
      seated = seated && offset < tile.extent[a];
      place[a] += lesser(offset, tile.extent[a] - 1);
    }
    place[kOuterAxis] += seat;
    const Piece piece(problem, place);
    const auto divisor = divisor_for(fold, piece.terms);
    int offset = 0;
#pragma unroll
    for (int a = 0; a < kBoxAxes; ++a)
      offset += (piece.first[a] - read.origin[a]) * plan.input.pitch[a];
    offset = settled(offset);
#pragma unroll 1
    for (int round = 0; round < slices; round += plan.round_slices) {
      if (round > 0) {
        __syncthreads();
        box = start_round(round);
      }
      wait_for_boxes();
      const int planes = settled(seated ? read.extent[kOuterAxis] - static_cast<int>(seat) : 0);
#pragma unroll 1
      for (int plane = 0; plane < read.extent[kOuterAxis]; plane += plan.plane_groups) {
        typename Fold::State state[1] = {};
        if (plane < planes) {
          state[0] = fold_share(
              plan, fold, piece.size, member >> plan.cell_bits,
              member & ((1 << plan.cell_bits) - 1),
              shared_at<Word>(0) + (box + offset + plane * plan.input.pitch[kOuterAxis]));
        }
#pragma unroll 1
        for (int bit = 0; bit < team_bits; ++bit) state[0] = merge_across<Fold>(state[0], 1 << bit);
        if (plane < planes && member == 0) {
          store_piece(problem, fold, piece, divisor, state, results,
                      piece.position + (round + plane) * slice_results, true);
        }
      }
    }
  }
}

inline constexpr int kDirectThreads = 128;

template <class Fold, int kWords>
__global__ void __launch_bounds__(kDirectThreads, 8)
    fold_direct(const __grid_constant__ DirectPlan plan, const Fold fold, const void* x,
                const WideResults results, bool aligned) {
  using Element = typename Fold::Element;
  using Words = Pack<typename Fold::Word, kWords>;
  constexpr int kLanes = kWords * Fold::kPerWord;
  constexpr int kBatch = sizeof(Words) == kChunkBytes ? 4 : 6;
  const WideProblem& problem = plan.problem;
  let_next_kernel_start();
  uint32_t seat = blockIdx.x * kDirectThreads + threadIdx.x;
  if (static_cast<int>(seat) >= plan.seat_count) return;
  Extent place;
#pragma unroll
  for (int a = kInnerAxis; a > 0; --a) place[a] = plan.seats[a - 1].take_digit(seat);
  place[kOuterAxis] = seat;
  place[kInnerAxis] *= kLanes;
  const Piece piece(problem, place);
  const auto& [slices, rows, cells] = piece.size;

  const Element* address = static_cast<const Element*>(x) + dot(piece.first, plan.input);
  const auto load = [](const Element* from, auto is_aligned) {
    const auto elements = load_pack<Element, kLanes, is_aligned>(from);
    return load_pack<typename Fold::Word, kWords>(&elements);
  };
  typename Fold::State states[kWords] = {};
  if constexpr (!Fold::kSums) {
    const Words first =
        aligned ? load(address, std::true_type{}) : load(address, std::false_type{});
#pragma unroll
    for (int w = 0; w < kWords; ++w) states[w] = fold.lift(first.at[w], 0);
  }
  int cell = 0;
  int row = 0;
  int code = 0;
  const auto advance = [&] {
    address += problem.inner;
    ++code;
    if (++cell < cells) return;
    address += plan.input[2] - cells * plan.input[3];
    code += problem.axis[2].length.divisor() - cells;
    cell = 0;
    if (++row < rows) return;
    address += plan.input[1] - rows * plan.input[2];
    code += (problem.axis[1].length.divisor() - rows) * problem.axis[2].length.divisor();
    row = 0;
  };
  const auto fold_batches = [&]<int kCells>(std::integral_constant<int, kCells>, auto is_aligned) {
#pragma unroll 1
    for (int left = slices * rows * cells; left > 0; left -= kCells) {
      Words words[kCells] = {};
      int codes[kCells];
#pragma unroll
      for (int n = 0; n < kCells; ++n) {
        if (n < left) words[n] = load(address, is_aligned);
        codes[n] = code;
        advance();
      }
#pragma unroll
      for (int n = 0; n < kCells * kWords; ++n) {
        auto& state = states[n % kWords];
        if (n / kWords < left)
          state =
              Fold::merge(state, fold.lift(words[n / kWords].at[n % kWords], codes[n / kWords]));
      }
    }
  };
  if (aligned) {
    fold_batches(std::integral_constant<int, kBatch>{}, std::true_type{});
  } else {
    fold_batches(std::integral_constant<int, 1>{}, std::false_type{});
  }
  store_piece(problem, fold, piece, divisor_for(fold, piece.terms), states, results, piece.position,
              aligned);
}

// What the pieces of a selection leave, and a way to join two in either order.
template <class Fold>
struct Candidate {
  typename Fold::Word value;
  int64_t index;

  static __device__ Candidate load(const WideResults& pieces, int64_t position) {
    return {static_cast<const typename Fold::Word*>(pieces.values)[position],
            pieces.index != nullptr ? static_cast<const int64_t*>(pieces.index)[position] : 0};
  }

  __device__ Candidate joined(const Fold& fold, const Candidate& other) const {
    const Candidate first = other.index < index ? other : *this;
    const Candidate later = other.index < index ? *this : other;
    return Fold::code(Fold::merge(fold.lift(first.value, 0), fold.lift(later.value, 1)), 0) == 0
               ? first
               : later;
  }

  __device__ void store(const WideProblem& /*problem*/, const Fold& /*fold*/,
                        const WideResults& results, int64_t position) const {
    if (results.values != nullptr)
      static_cast<typename Fold::Word*>(results.values)[position] = value;
    store_index(results.index, results.index_bytes, position, index);
  }
};

// The same for a sum.
template <class Fold>
struct Subtotal {
  typename Fold::State sum;

  static __device__ Subtotal load(const WideResults& pieces, int64_t position) {
    return static_cast<const Subtotal*>(pieces.values)[position];
  }

  __device__ Subtotal joined(const Fold& /*fold*/, const Subtotal& other) const {
    return {Fold::merge(sum, other.sum)};
  }

  __device__ void store(const WideProblem& problem, const Fold& fold, const WideResults& results,
                        int64_t position) const {
    int64_t terms = 1;
    int64_t pixel = position / problem.inner;
#pragma unroll 1
    for (int a = kSpatialAxes - 1; a >= 0; --a) {
      const SpanAxis& axis = problem.axis[a].spans;
      terms *= axis.divisor(axis.output == 1 ? 0 : static_cast<int>(pixel % axis.output));
      if (axis.output > 1) pixel /= axis.output;
    }
    static_cast<typename Fold::Word*>(results.values)[position] =
        fold.value(sum, fold.divisor(terms));
  }
};

template <class Fold>
using PieceResult = std::conditional_t<Fold::kSums, Subtotal<Fold>, Candidate<Fold>>;

// Neighbouring threads take neighbouring outputs, and a team is spread across the block.
template <class Fold>
__global__ void __launch_bounds__(kMostJoinThreads)
    join_pieces(const __grid_constant__ JoinPlan plan, const Fold fold, const WideResults pieces,
                const WideResults results) {
  using Result = PieceResult<Fold>;
  const WideProblem& problem = plan.problem;
  const int across = blockDim.x >> plan.team_bits;
  const int team = 1 << plan.team_bits;
  const int member = threadIdx.x / across;
  const int64_t position = int64_t{blockIdx.x} * across + threadIdx.x % across;
  const bool exists = position < problem.output_count();
  const int64_t first = position + position / problem.inner * problem.inner * (problem.pieces - 1);
  wait_for_previous_kernel();
  Result result{};
  if (exists) {
    result = Result::load(pieces, first + int64_t{member} * problem.inner);
#pragma unroll 8
    for (int piece = member + team; piece < problem.pieces; piece += team) {
      result = result.joined(fold, Result::load(pieces, first + int64_t{piece} * problem.inner));
    }
  }
  Result* others = shared_at<Result>(0) + threadIdx.x;
#pragma unroll 1
  for (int half = team / 2; half > 0; half /= 2) {
    if (member >= half && member < 2 * half) *others = result;
    __syncthreads();
    if (member < half) result = result.joined(fold, others[half * across]);
  }
  if (exists && member == 0) result.store(problem, fold, results, position);
}

}  // namespace pyops::cuda
