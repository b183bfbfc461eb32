// A thread scans a few windows side by side, each in column-major order. The cache holds what
// neighbours share.
#include <cstring>

#include "cuda/pool/axiswise/maxima.cuh"
#include "cuda/pool/fortran/fortran.h"
#include "cuda/pool/fortran/scan_plan.h"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 256;
// The taps of a window that are loaded before the first is used.
constexpr int kTogether = 2;

// Reduces the integers of a word side by side.
template <class T>
struct WordArgMax : KeyArgMax<T> {
  using One = KeyArgMax<T>;
  using Word = uint32_t;
  static constexpr int kPerWord = sizeof(Word) / sizeof(T);
  using State = std::array<typename One::State, kPerWord>;

  __device__ State lift(Word word, int code) const {
    State state;
#pragma unroll
    for (int e = 0; e < kPerWord; ++e)
      state[e] = One::lift(static_cast<T>(word >> 8 * sizeof(T) * e), code);
    return state;
  }

  static __device__ State merge(State first, const State& later) {
#pragma unroll
    for (int e = 0; e < kPerWord; ++e) first[e] = One::merge(first[e], later[e]);
    return first;
  }

  __device__ Word value(const State& state) const {
    Word word = 0;
#pragma unroll
    for (int e = 0; e < kPerWord; ++e) word |= Word{One::value(state[e])} << 8 * sizeof(T) * e;
    return word;
  }

  static __device__ int code(const State& state, int e) { return One::code(state[e], 0); }
};

// Finds the minimum of floats as the maximum of their negatives, which saves its kernels.
template <class Reducer>
struct SignFlipping : Reducer {
  using typename Reducer::State;
  using typename Reducer::Word;

  __device__ State lift(Word word, int code) const { return Reducer::lift(flipped(word), code); }
  __device__ Word value(const State& state) const { return flipped(Reducer::value(state)); }

 private:
  [[nodiscard]] __device__ Word flipped(Word word) const {
    using Bits = std::conditional_t<sizeof(Word) == 8, uint64_t, PackBits<sizeof(Word)>>;
    return bit_cast<Word>(static_cast<Bits>(bit_cast<Bits>(word) ^ this->arguments.order.flip));
  }
};

struct Ranking {
  IntegerOrder order;
  uint64_t weakest;  // the element that beats no other, repeated
};

// Enough loads in flight.
template <class Reducer>
constexpr int kBatch = sizeof(typename Reducer::Word) < 4 ? 8 : 4;

// A window's taps on the input, along one axis.
struct Taps {
  uint32_t offset;  // of the first
  int count;
  uint32_t index;  // what the first adds to it
};

__device__ __forceinline__ Taps taps_of(const Scan::Axis& axis, int window) {
  const SpanAxis& span = axis.span;
  const int start = span.start(window);
  auto [first, end] = span.cells(window);
  int skipped = first - start;
  int count = end - first;
  if (const int dilation = span.dilation.divisor(); dilation > 1) {
    skipped = span.taps_before(window, 0);
    first = start + skipped * dilation;
    count = (end - 1 - first) / span.dilation + 1;
  }
  return {static_cast<uint32_t>(first * axis.x_stride), count,
          first * axis.cell_weight + skipped * axis.tap_weight};
}

template <class Index, int kCount, int kPerWord>
__device__ __forceinline__ void store_indices(void* index, int64_t base, int step, int count,
                                              const uint32_t (&indices)[kCount][kPerWord]) {
  auto* packs = static_cast<Pack<Index, kPerWord>*>(index) + base;
#pragma unroll
  for (int n = 0; n < kCount; ++n) {
    Pack<Index, kPerWord> pack;
#pragma unroll
    for (int e = 0; e < kPerWord; ++e) pack.at[e] = static_cast<Index>(indices[n][e]);
    if (n < count) store_pack(packs + int64_t{step} * n, pack);
  }
}

template <class Reducer>
__global__ void __launch_bounds__(kThreads, 4)
    scan_windows(const __grid_constant__ Scan scan, const Ranking ranking, const void* x, void* y,
                 void* index) {
  using Word = typename Reducer::Word;
  constexpr int kCount = kBatch<Reducer>;
  uint32_t seat = blockIdx.x * kThreads + threadIdx.x;
  if (seat >= scan.threads) return;
  const auto& [slowest, middle, fastest] = scan.axis;
  int channel = scan.lanes.take_digit(seat);
  const int fastest_window = fastest.seats.take_digit(seat);
  const int middle_window = middle.seats.take_digit(seat);
  int window = slowest.seats.take_digit(seat);
  channel += scan.slabs.take_digit(seat) * scan.slab_channels;
  if (channel >= scan.channels) return;

  const bool along_channels = scan.channel_step > 0;
  const bool is_even = along_channels || scan.even_batches.holds(window);
  if (!along_channels) window *= kCount;
  const int count = along_channels ? (scan.channels - 1 - channel) / scan.lanes + 1
                                   : slowest.span.output - window;
  Taps batch[kCount] = {taps_of(slowest, window)};
  int least_taps = batch[0].count;
  int most_taps = least_taps;
  if (is_even) {
#pragma unroll
    for (int n = 1; n < kCount; ++n) {
      batch[n] = {batch[0].offset + (n < count ? n * scan.x_step : 0), least_taps,
                  batch[0].index + n * scan.index_step};
    }
  } else {
#pragma unroll
    for (int n = 1; n < kCount; ++n) {
      batch[n] = taps_of(slowest, window + lesser(n, count - 1));
      least_taps = lesser(least_taps, batch[n].count);
      most_taps = greater(most_taps, batch[n].count);
    }
  }

  const Taps columns = scan.is_flat ? Taps{0, 1, 0} : taps_of(fastest, fastest_window);
  const Taps rows = taps_of(middle, middle_window);
  const Word* corner = static_cast<const Word*>(x) +
                       (int64_t{scan.x_slice} * seat + (channel + columns.offset + rows.offset));
  Reducer reducer{};
  reducer.arguments.order = ranking.order;
  typename Reducer::State states[kCount];
  const Word weakest = bit_cast<Pack<Word, sizeof(uint64_t) / sizeof(Word)>>(ranking.weakest).at[0];
#pragma unroll
  for (auto& state : states) state = reducer.lift(weakest, 0);
#pragma unroll 1
  for (int column = 0; column < columns.count; ++column) {
#pragma unroll 1
    for (int row = 0; row < rows.count; ++row) {
      const Word* line = corner + (column * fastest.tap_stride + row * middle.tap_stride);
      const int code = (column << fastest.shift) + (row << middle.shift);
      const auto take = [&](int n, Word word, int tap) {
        states[n] = Reducer::merge(states[n], reducer.lift(word, code + tap));
      };
      int tap = 0;
#pragma unroll 1
      for (; tap + kTogether <= least_taps; tap += kTogether) {
        Word words[kTogether][kCount];
#pragma unroll
        for (int t = 0; t < kTogether; ++t) {
          const Word* cells = settled_global(line + (tap + t) * slowest.tap_stride);
#pragma unroll
          for (int n = 0; n < kCount; ++n) words[t][n] = cells[batch[n].offset];
        }
#pragma unroll
        for (int t = 0; t < kTogether; ++t) {
#pragma unroll
          for (int n = 0; n < kCount; ++n) take(n, words[t][n], tap + t);
        }
      }
      // A window with fewer taps repeats its last, which can't win twice.
      line = settled_global(line);
#pragma unroll 1
      for (; tap < most_taps; ++tap) {
#pragma unroll
        for (int n = 0; n < kCount; ++n)
          take(n, line[batch[n].offset + lesser(tap, batch[n].count - 1) * slowest.tap_stride],
               tap);
      }
    }
  }

  const int64_t base =
      int64_t{scan.y_slice} * seat + (window * slowest.y_stride + middle_window * middle.y_stride +
                                      fastest_window * fastest.y_stride + channel);
  const int step = along_channels ? scan.channel_step : slowest.y_stride;
  uint32_t indices[kCount][Reducer::kPerWord];
  Word* values = static_cast<Word*>(y) + base;
#pragma unroll
  for (int n = 0; n < kCount; ++n) {
    if (y != nullptr && n < count) values[int64_t{step} * n] = reducer.value(states[n]);
#pragma unroll
    for (int e = 0; e < Reducer::kPerWord; ++e) {
      const uint32_t code = Reducer::code(states[n], e);
      indices[n][e] = columns.index + rows.index + batch[n].index + code * slowest.code_weight +
                      (code >> middle.shift) * middle.code_weight +
                      (code >> fastest.shift) * fastest.code_weight;
    }
  }
  if (scan.index_bytes == 8) {
    store_indices<uint64_t>(index, base, step, count, indices);
  } else if (scan.index_bytes == 4) {
    store_indices<uint32_t>(index, base, step, count, indices);
  } else if (scan.index_bytes == 2) {
    store_indices<uint16_t>(index, base, step, count, indices);
  } else {
    store_indices<uint8_t>(index, base, step, count, indices);
  }
}

Ranking ranking_of(const PoolProblem& problem) {
  const int bits = 8 * bytes_of(problem.dtype);
  const auto repeated = [&](uint64_t element) {
    for (int width = bits; width < 64; width *= 2) element |= element << width;
    return element;
  };
  const IntegerOrder order = order_of(problem);
  if (!contains(kFloats, problem.dtype)) return {order, repeated(order.flip)};
  uint64_t lowest = 0;
  visit_float(problem.dtype, [&]<class T>(T) {
    const auto value = static_cast<T>(-INFINITY);
    std::memcpy(&lowest, &value, sizeof value);
  });
  const uint64_t sign = problem.reduction == Reduction::kMin ? uint64_t{1} << (bits - 1) : 0;
  return {{repeated(sign), 0}, repeated(lowest ^ sign)};
}

template <class Reducer>
std::optional<Launch> prepare_with(const PoolProblem& problem, const IndexWeights& weights) {
  const std::optional<Scan> scan = plan_scan(problem, weights, Reducer::kPerWord, kBatch<Reducer>);
  if (!scan) return std::nullopt;
  return Launch{[scan = *scan, ranking = ranking_of(problem)](const Call& call) {
    launch(scan_windows<Reducer>, {ceil_div<int64_t>(scan.threads, kThreads), kThreads},
           call.stream, scan, ranking, call.data[0], call.data[1], call.data[2]);
  }};
}

// With whole words where the channels and the addresses allow.
template <class Singly, class InWords>
std::optional<Launch> prepare_narrow(const PoolProblem& problem, const IndexWeights& weights) {
  constexpr int kPerWord = InWords::kPerWord;
  std::optional<Launch> singly = prepare_with<Singly>(problem, weights);
  if (!singly || problem.inner % kPerWord != 0) return singly;
  return Launch{
      [singly = *singly, in_words = *prepare_with<InWords>(problem, weights),
       index_bytes = lesser(kPerWord * problem.index_bytes, kChunkBytes)](const Call& call) {
        const auto is_aligned = [&](int operand, int bytes) {
          return reinterpret_cast<uintptr_t>(call.data[operand]) % bytes == 0;
        };
        constexpr int kBytes = sizeof(typename InWords::Word);
        const bool aligned =
            is_aligned(0, kBytes) && is_aligned(1, kBytes) && is_aligned(2, index_bytes);
        (aligned ? in_words : singly).run(call);
      }};
}

}  // namespace

std::optional<Launch> prepare_scan(const PoolProblem& problem, const IndexWeights& weights) {
  if (!contains(kFloats, problem.dtype)) {
    return visit_unsigned(bytes_of(problem.dtype), [&]<class T>(T) {
      if constexpr (sizeof(T) < sizeof(uint32_t)) {
        return prepare_narrow<KeyArgMax<T>, WordArgMax<T>>(problem, weights);
      } else {
        return prepare_with<ArgMax<T>>(problem, weights);
      }
    });
  }
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    if constexpr (kIsHalf<T>) {
      return prepare_narrow<SignFlipping<HalfArgMax<T>>, SignFlipping<HalfPairArgMax<T>>>(problem,
                                                                                          weights);
    } else {
      return prepare_with<SignFlipping<ArgMax<T>>>(problem, weights);
    }
  });
}

}  // namespace pyops::cuda
