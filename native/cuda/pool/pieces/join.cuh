// What the pieces of a window leave, and how they are joined.
#pragma once

#include "common/kernel.h"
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

// Calls `visit(Index{})` with a type of this size.
template <class Visit>
__device__ __forceinline__ void visit_index(int bytes, const Visit& visit) {
  if (bytes == sizeof(uint64_t)) return visit(uint64_t{});
  if (bytes == sizeof(uint32_t)) return visit(uint32_t{});
  bytes == 1 ? visit(uint8_t{}) : visit(uint16_t{});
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

template <class Fold>
using PieceResult = std::conditional_t<Fold::kSums, Subtotal<Fold>, Candidate<Fold>>;

template <class Folds>
struct JoinerFor {
  using Fold = ArgMaxFold<typename Folds::Type>;
};

template <class Folds>
  requires Folds::Single::kSums
struct JoinerFor<Folds> {
  using Fold = typename Folds::Single::Joiner;
};

template <class Folds>
using JoinerOf = typename JoinerFor<Folds>::Fold;

// Queues the folding of every piece into these results.
using QueuePieces = std::function<void(const Call&, const WideResults&)>;

// Hands the call's own arrays to `queue_windows`.
Launch into_results(const WideJob& job, const QueuePieces& queue_windows);
// Adds a second launch if windows have several pieces.
Launch joining_pieces(const WideJob& job, const WideProblem& wide, const QueuePieces& queue_pieces);

}  // namespace pyops::cuda
