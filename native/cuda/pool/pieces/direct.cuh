// Folds pieces of windows straight from the array, a vector of channels to a thread.
#pragma once

#include "cuda/pool/pieces/pieces.cuh"

namespace pyops::cuda {

inline constexpr int kPrefetchDistanceBytes = 256 << 10;

template <class Folds, int kWords>
__global__ void __launch_bounds__(kDirectThreads, 8)
    fold_direct(const __grid_constant__ DirectPlan plan, const FoldArguments arguments,
                const void* x, const WideResults results, bool aligned, bool results_are_aligned) {
  using Fold = typename Folds::Packed;
  const Fold fold{arguments};
  using Element = typename Fold::Element;
  using Words = Pack<typename Fold::Word, kWords>;
  constexpr int kLanes = kWords * Fold::kPerWord;
  constexpr int kBatch = sizeof(Words) == kChunkBytes ? 4 : 6;
  const WideProblem& problem = plan.problem;
  let_next_kernel_start();
  if (plan.prefetched_bytes > 0) {
    const int64_t first = int64_t{blockIdx.x} * plan.prefetched_bytes + kPrefetchDistanceBytes;
    if (first + plan.prefetched_bytes <= plan.input_bytes)
      prefetch_together(static_cast<const char*>(x) + first, plan.prefetched_bytes);
  }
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
    fold_batches(std::integral_constant<int, (kLanes <= 4 ? 4 : 2)>{}, std::false_type{});
  }
  if constexpr (Fold::kSums) {
    const typename Folds::Single single{arguments};
    store_piece(problem, single, piece, single.divisor(piece.terms), lanes_of<Folds>(states).at,
                results, piece.position, results_are_aligned);
  } else {
    store_piece(problem, fold, piece, 0, states, results, piece.position, results_are_aligned);
  }
}

}  // namespace pyops::cuda
