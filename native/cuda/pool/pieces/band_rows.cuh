// Folds the rows of a band into one line, a chunk at a time and straight from the array.
#pragma once

#include "cuda/pool/pieces/band_plan.h"
#include "cuda/pool/pieces/chunk_folds.cuh"

namespace pyops::cuda {

template <class Fold>
inline constexpr bool kHoldsValues = !Fold::kSums && !Fold::kHasCodes;

// What a line keeps of each element: as little as will do.
template <class Fold>
using Held = std::conditional_t<kHoldsValues<Fold>, typename Fold::Word,
                                std::conditional_t<Fold::kSums && sizeof(typename Fold::Word) == 1,
                                                   int16_t, typename Fold::State>>;

// The word that starts `bytes % 4` bytes into these two.
__device__ __forceinline__ uint32_t word_within(uint32_t low, uint32_t high, uint32_t bytes) {
#ifdef __CUDA_ARCH__
  return __funnelshift_r(low, high, bytes * 8);
#else
  return __byte_perm(low, high, 0x3210 + 0x1111 * (bytes % 4));
#endif
}

// A chunk of a row, between its load and its use.
struct AlignedChunk {
  // The rows that a thread loads before it uses the first.
  static constexpr int kInFlight = 6;

  __device__ __forceinline__ void load(const char* aligned, uint32_t at) {
    words = load_pack<uint32_t, 4>(aligned + at);
  }

  [[nodiscard]] __device__ __forceinline__ Chunk chunk(uint32_t /*at*/) const { return words; }

  Chunk words;
};

// The same at any address: the aligned half chunks that hold it.
template <class Element>
struct Straddle {
  static constexpr int kInFlight = 4;
  static constexpr int kHalves = sizeof(Element) == kHalfChunk ? 2 : 3;

  __device__ __forceinline__ void load(const char* aligned, uint32_t at) {
    const char* first = aligned + (kHalves > 2 ? at / kHalfChunk * kHalfChunk : at);
#pragma unroll
    for (int i = 0; i < kHalves; ++i) {
      const auto half = load_pack<uint32_t, 2>(first + i * kHalfChunk);
      words[2 * i] = half.at[0];
      words[2 * i + 1] = half.at[1];
    }
  }

  [[nodiscard]] __device__ __forceinline__ Chunk chunk(uint32_t at) const {
    const auto word = [&](int i) {
      if constexpr (kHalves > 2) return (at & 4) != 0 ? words[i + 1] : words[i];
      return words[i];
    };
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      chunk.at[i] = sizeof(Element) < 4 ? word_within(word(i), word(i + 1), at) : word(i);
    return chunk;
  }

  uint32_t words[2 * kHalves];
};

template <class Fold>
__device__ __forceinline__ Band find_band(const BandPlan& plan, const char* x, uint32_t number,
                                          int first_element) {
  const WideProblem& problem = plan.problem;
  int windows[2];
  windows[1] = plan.band_rows.take_digit(number);
  windows[0] = plan.band_slices.take_digit(number);
  int64_t row = number;
  int sizes[2];
  int tag = Fold::kSums ? 1 : 0;
#pragma unroll
  for (int a = 0; a < 2; ++a) {
    const SpanAxis& axis = problem.axis[a].spans;
    const Range<int> cells = axis.cells(windows[a]);
    row = row * axis.input + cells.begin;
    sizes[a] = cells.end - cells.begin;
    if (Fold::kSums) tag *= axis.divisor(windows[a]);
    if (Fold::kHasCodes) tag += static_cast<int>(problem.first_index(a, windows[a], cells.begin));
  }
  const int64_t offset = row * plan.row_bytes + first_element * int{sizeof(typename Fold::Word)};
  const bool is_row_major = plan.fastest_axis == 2;
  const int laps = is_row_major ? sizes[0] : sizes[1];
  const int lap_rows = is_row_major ? sizes[1] : sizes[0];
  const int last_row = (laps - 1) * plan.lap.bytes + (lap_rows - 1) * plan.row.bytes;
  const int64_t room = (plan.input_bytes - offset - last_row - kHalfChunk) / kChunkBytes;
  const int skew = misalignment(x + offset, kHalfChunk);
  return {x + offset - skew,
          skew,
          lap_rows,
          laps * lap_rows,
          plan.lap.bytes - (lap_rows - 1) * plan.row.bytes,
          static_cast<uint16_t>(offset < kHalfChunk ? 1 : 0),
          static_cast<uint16_t>(lesser<int64_t>(room, UINT16_MAX)),
          tag};
}

template <class Folds, int kWords>
__device__ __forceinline__ void store_line(const typename Folds::Packed& fold,
                                           const typename Folds::Packed::State (&states)[kWords],
                                           void* line) {
  using Single = typename Folds::Single;
  if constexpr (kHoldsValues<Single>) {
    Pack<typename Folds::Packed::Word, kWords> values;
#pragma unroll
    for (int w = 0; w < kWords; ++w) values.at[w] = fold.value(states[w]);
    store_pack(line, values);
  } else {
    constexpr int kLanes = kPerChunk<typename Folds::Type>;
    const auto lanes = lanes_of<Folds>(states);
    Pack<Held<Single>, kLanes> held;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) held.at[lane] = lanes.at[lane];
    store_pack(line, held);
  }
}

// Folds one chunk of each row of a band into its line. A code is that of a window's first cell in
// the row.
template <class Folds, bool kAligned>
__device__ __forceinline__ void fold_chunks(const BandPlan& plan, const FoldArguments& arguments,
                                            const Band& band, const char* x, int chunk,
                                            void* line) {
  using Fold = typename Folds::Packed;
  using Word = typename Fold::Word;
  using Loaded = std::conditional_t<kAligned, AlignedChunk, Straddle<typename Folds::Type>>;
  constexpr int kWords = kPerChunk<Word>;
  const Fold fold{arguments};
  const char* aligned = settled_global(band.aligned + chunk * kChunkBytes);
  typename Fold::State states[kWords] = {};
  if constexpr (!Fold::kSums) {
#pragma unroll
    for (int w = 0; w < kWords; ++w) states[w] = fold.lift(filler_of<Folds>(arguments), 0);
  }
  struct Row {
    uint32_t at;
    int code;
  };
  const auto take = [&](const Chunk& cells, int code) {
    const auto words = load_pack<Word, kWords>(&cells);
#pragma unroll
    for (int w = 0; w < kWords; ++w)
      states[w] = Fold::merge(states[w], fold.lift(words.at[w], code));
  };
  // The halves of the array's first row and of its last may reach outside.
  const auto load_edge = [&](uint32_t at) {
    const char* first = aligned + at;
    return load_bytes(first, 0,
                      static_cast<int>(lesser<int64_t>(x + plan.input_bytes - first, kChunkBytes)));
  };
  const int rows = band.lap_rows;
  const int skipped_codes = plan.lap.codes - (rows - 1) * plan.row.codes;
  Row next{static_cast<uint32_t>(band.skew), 0};
  int rows_left = rows;
  const auto advance = [&] {
    const bool ends_lap = --rows_left == 0;
    next.at += ends_lap ? band.skipped_bytes : plan.row.bytes;
    next.code += ends_lap ? skipped_codes : plan.row.codes;
    if (ends_lap) rows_left = rows;
  };
  int left = band.all_rows;
  if (!kAligned && chunk < band.first_safe_chunk) {
    const Chunk cells = load_edge(next.at);
    if constexpr (Fold::kHasCodes) {
      // A selection against the constant filler is compiled to a maximum, which loses a NaN's bits.
      const auto words = load_pack<Word, kWords>(&cells);
#pragma unroll
      for (int w = 0; w < kWords; ++w) states[w] = fold.lift(words.at[w], 0);
    } else {
      take(cells, 0);
    }
    advance();
    --left;
  }
  const bool ends_at_edge = !kAligned && left > 0 && chunk >= band.safe_chunks;
#pragma unroll 1
  for (left -= ends_at_edge ? 1 : 0; left > 0; left -= Loaded::kInFlight) {
    Loaded loaded[Loaded::kInFlight];
    Row places[Loaded::kInFlight];
#pragma unroll
    for (int n = 0; n < Loaded::kInFlight; ++n) {
      places[n] = next;
      if (n == 0 || n < left) loaded[n].load(aligned, next.at);
      advance();
    }
#pragma unroll
    for (int n = 0; n < Loaded::kInFlight; ++n) {
      if (n > 0 && n >= left) break;
      take(loaded[n].chunk(places[n].at), places[n].code);
    }
  }
  if (ends_at_edge) {
    const int lap = band.all_rows / rows - 1;
    take(load_edge(band.skew + lap * plan.lap.bytes + (rows - 1) * plan.row.bytes),
         lap * plan.lap.codes + (rows - 1) * plan.row.codes);
  }
  store_line<Folds>(fold, states, line);
}

}  // namespace pyops::cuda
