// Folds pieces of windows from shared memory, at any width and address.
#pragma once

#include "cuda/pool/pieces/pieces.cuh"
#include "cuda/pool/pieces/shared_place.cuh"

namespace pyops::cuda {

// The whole block calls this, once. Lane i gets the state of the i-th warp of its team.
template <class State>
__device__ __forceinline__ State state_of_warp(const StagedPlan& plan, const State& mine) {
  static_assert(sizeof(State) <= kMostStateBytes);
  const int others = (1 << (plan.row_bits + plan.cell_bits - kWarpBits)) - 1;
  const int warp = threadIdx.x / kWarpSize;
  State* states = shared_at<State>(plan.warp_states_offset);
  if (threadIdx.x % kWarpSize == 0) states[warp] = mine;
  __syncthreads();
  return states[(warp & ~others) | (threadIdx.x & others)];
}

// One member's share of the piece that starts this many elements into shared memory.
template <class Fold>
__device__ __forceinline__ typename Fold::State fold_share(const StagedPlan& plan, const Fold& fold,
                                                           const int (&size)[kSpatialAxes],
                                                           int member, int start) {
  using Word = typename Fold::Word;
  const Extent& pitch = plan.input.pitch;
  const int step = 1 << plan.cell_bits;
  const int first_cell = member & (step - 1);
  constexpr int kBytes = sizeof(Word);
  const SharedPlace first(start * kBytes);
  // Stands in for cells past a row's end, and changes nothing.
  const Word filler = Fold::kSums ? Word{} : first.load<Word>(0);
  typename Fold::State state = fold.lift(filler, 0);
#pragma unroll 1
  for (int slice = 0; slice < size[0]; ++slice) {
#pragma unroll 1
    for (int row = member >> plan.cell_bits; row < size[1]; row += 1 << plan.row_bits) {
      int cell = (slice * pitch[1] + row * pitch[2] + first_cell * pitch[3]) * kBytes;
      int code = (slice * plan.problem.axis[1].length.divisor() + row) *
                     plan.problem.axis[2].length.divisor() +
                 first_cell;
      const auto take_batch = [&](auto is_full, int left) {
        Word words[kRowBatch];
#pragma unroll
        for (int n = 0; n < kRowBatch; ++n, cell += step * pitch[3] * kBytes)
          words[n] = is_full || left > n * step ? first.load<Word>(cell) : filler;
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
    const auto divisor = Fold::divisor(piece.terms);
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
        typename Fold::State state{};
        if (plane < planes) {
          state = fold_share(plan, fold, piece.size, member,
                             box + offset + plane * plan.input.pitch[kOuterAxis]);
        }
#pragma unroll 1
        for (int step = 0; step < team_bits; ++step) {
          if (step == kWarpBits) state = state_of_warp(plan, state);
          state = merge_across<Fold>(state, 1 << (step < kWarpBits ? step : step - kWarpBits));
        }
        if (member > 0 || plane >= planes) continue;
        const int64_t position =
            piece.position + static_cast<uint32_t>(round + plane) * plan.slice_results;
        store_piece<Fold, 1>(problem, fold, piece, divisor, {state}, results, position, true);
      }
    }
  }
}

}  // namespace pyops::cuda
