// Forward pooling for windows that are large or uneven: each is folded on its own, in pieces.
#pragma once

#include "cuda/dependent_launch.cuh"
#include "cuda/pool/pieces/folds.cuh"
#include "cuda/pool/pieces/plan.h"

namespace pyops::cuda {

// Where results go: to the caller's arrays, or piece by piece to the workspace.
struct WideResults {
  void* values;  // may be null if there is an index
  void* index;
  int index_bytes;
  bool keeps_sums;  // as States of the fold's Joiner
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
    if (results.keeps_sums) {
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

  __device__ void store(const Fold& /*fold*/, int /*divisor*/, const WideResults& results,
                        int64_t position) const {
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

  template <class Divisor>
  __device__ void store(const Fold& fold, const Divisor& divisor, const WideResults& results,
                        int64_t position) const {
    if (results.keeps_sums) {
      static_cast<Subtotal*>(results.values)[position] = *this;
    } else {
      static_cast<typename Fold::Word*>(results.values)[position] = fold.value(sum, divisor);
    }
  }
};

// What the average at this position of y divides by.
__device__ __forceinline__ int64_t terms_of(const WideProblem& problem, int64_t position) {
  int64_t terms = 1;
  int64_t pixel = position / problem.inner;
#pragma unroll 1
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const SpanAxis& axis = problem.axis[a].spans;
    terms *= axis.divisor(axis.output == 1 ? 0 : static_cast<int>(pixel % axis.output));
    if (axis.output > 1) pixel /= axis.output;
  }
  return terms;
}

template <class Fold>
using PieceResult = std::conditional_t<Fold::kSums, Subtotal<Fold>, Candidate<Fold>>;

// Neighbouring threads take neighbouring outputs, and a team is spread across the block.
template <class Fold>
__global__ void __launch_bounds__(kMostJoinThreads, 1)
    join_pieces(const __grid_constant__ JoinPlan plan, const Fold fold, const WideResults pieces,
                const WideResults results) {
  using Result = PieceResult<Fold>;
  constexpr int kBatch = sizeof(Result) <= 8 ? 16 : sizeof(Result) <= 16 ? 8 : 4;
  const WideProblem& problem = plan.problem;
  const int across = blockDim.x >> plan.team_bits;
  const int team = 1 << plan.team_bits;
  const int member = threadIdx.x / across;
  const int64_t position = int64_t{blockIdx.x} * across + threadIdx.x % across;
  const bool exists = position < problem.output_count();
  int64_t first = position + position / problem.inner * problem.inner * (problem.pieces - 1);
  // Whatever can be done while the pieces are still being folded is off the critical path.
  const auto divisor = divisor_for(fold, Fold::kSums && exists ? terms_of(problem, position) : 1);
  if (!exists) first = position % problem.inner;
  first = settled(first);
  wait_for_previous_kernel();
  Result result = Result::load(pieces, first + int64_t{member} * problem.inner);
#pragma unroll 1
  for (int piece = member + team; piece < problem.pieces; piece += kBatch * team) {
    Result loaded[kBatch] = {};
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      if (piece + n * team < problem.pieces)
        loaded[n] = Result::load(pieces, first + int64_t{piece + n * team} * problem.inner);
    }
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      if (piece + n * team < problem.pieces) result = result.joined(fold, loaded[n]);
    }
  }
  Result* others = shared_at<Result>(0) + threadIdx.x;
#pragma unroll 1
  for (int half = team / 2; half > 0; half /= 2) {
    if (member >= half && member < 2 * half) *others = result;
    __syncthreads();
    if (member < half) result = result.joined(fold, others[half * across]);
  }
  if (exists && member == 0) result.store(fold, divisor, results, position);
}

}  // namespace pyops::cuda
