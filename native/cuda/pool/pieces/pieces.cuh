// Forward pooling for windows that are large or uneven: each is folded on its own, in pieces.
#pragma once

#include "cuda/dependent_launch.cuh"
#include "cuda/pool/pieces/join.cuh"
#include "cuda/pool/pieces/plan.h"

namespace pyops::cuda {

// One piece of one window.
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
      first_index += problem.first_index(a, window, cells.begin);
      pixel = pixel * axis.spans.output + window;
      number = number * axis.pieces.divisor() + piece;
    }
    position = (pixel * problem.pieces + number) * problem.inner + place[kInnerAxis];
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
    if (results.keeps_sums) {
      using Partial = typename Fold::Joiner::State;
      auto* partials = static_cast<Partial*>(results.values) + position;
      if constexpr (sizeof(Partial) == sizeof(double)) {
        Pack<Partial, kWords> pack;
#pragma unroll
        for (int w = 0; w < kWords; ++w) pack.at[w] = partial_of<Fold>(states[w]);
        store_pack(partials, pack);
      } else {
#pragma unroll
        for (int w = 0; w < kWords; ++w) partials[w] = partial_of<Fold>(states[w]);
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
          piece.first_index + problem.index_of<int64_t>(
                                  Fold::code(states[lane / Fold::kPerWord], lane % Fold::kPerWord));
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

}  // namespace pyops::cuda
