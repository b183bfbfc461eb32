// Folds the rows under a row of windows into one line. Only that line goes through shared memory,
// where the windows are folded cell by cell.
#include "cuda/pool/pieces/band_rows.cuh"
#include "cuda/pool/pieces/join.cuh"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

// Folds the same window of several lines, whose first cells are this far into shared memory.
template <class Fold>
__device__ __forceinline__ std::array<typename Fold::State, kBandsTogether> fold_cells(
    const Fold& fold, int offset, int line_step, BandStep cell_step, int cells) {
  const auto state_of = [&](int n) -> typename Fold::State {
    const Held<Fold> held = *shared_at<Held<Fold>>(offset + n * line_step);
    if constexpr (kHoldsValues<Fold>) {
      return fold.lift(held, 0);
    } else {
      return held;
    }
  };
  std::array<typename Fold::State, kBandsTogether> states;
#pragma unroll
  for (int n = 0; n < kBandsTogether; ++n) states[n] = state_of(n);
#pragma unroll 1
  for (int cell = 1; cell < cells; ++cell) {
    offset += cell_step.bytes;
#pragma unroll
    for (int n = 0; n < kBandsTogether; ++n)
      states[n] =
          merge_unordered<Fold>(states[n], moved<Fold>(state_of(n), cell * cell_step.codes));
  }
  return states;
}

template <class Fold>
__device__ __forceinline__ typename Fold::Word average_of(const typename Fold::State& sum,
                                                          int terms) {
  using T = typename Fold::Word;
  if constexpr (kIsNarrowInteger<T>) {
    static_assert(kMostBandTaps <= most_terms_of_short_average(1));
    if (sizeof(T) == 1 || terms <= most_terms_of_short_average(sizeof(T)))
      return ShortIntegerAverage<T>::value(sum, ShortIntegerAverage<T>::divisor(terms));
  }
  return Fold::value(sum, Fold::divisor(terms));
}

struct BandTile {
  __device__ __forceinline__ BandTile(const BandPlan& plan, int lanes, int held_bytes) {
    uint32_t number = blockIdx.x;
    first_window = plan.row_tiles.take_digit(number) * plan.tile_windows;
    first_band = number * plan.tile_bands;
    first_element = plan.problem.axis[2].spans.cells(first_window).begin * plan.problem.inner;
    first_element = settled(plan.has_whole_chunks ? first_element & -lanes : first_element);
    bands = settled(lesser(plan.bands - first_band, plan.tile_bands));
    lines = plan.tile_bands * sizeof(Band);
    line_bytes = plan.chunks.divisor() * lanes * held_bytes;
  }

  int first_window;
  int first_band;
  int first_element;  // of a row
  int bands;
  int lines;  // where they start in shared memory
  int line_bytes;
};

// A thread takes one window and channel, in bands that are evenly spaced through the tile.
template <class Fold>
__device__ __forceinline__ void fold_windows(const BandPlan& plan, const Fold& fold,
                                             const BandTile& tile, const WideResults& results) {
  using Word = typename Fold::Word;
  constexpr int kHeldBytes = sizeof(Held<Fold>);
  const WideProblem& problem = plan.problem;
  const SpanAxis& row = problem.axis[2].spans;
  const Band* bands = shared_at<Band>(0);
  const int spacing = plan.tile_bands / kBandsTogether;
  const int row_results = row.output * problem.inner;
  const int64_t first_result =
      int64_t{tile.first_band} * row_results + tile.first_window * problem.inner;
  const int64_t step = settled(int64_t{spacing} * row_results);
  Word* values = settled_global(static_cast<Word*>(results.values) + first_result);
#pragma unroll 1
  for (int seat = threadIdx.x; seat < plan.writers * static_cast<int>(plan.results.divisor());
       seat += blockDim.x) {
    uint32_t writer = seat;
    const uint32_t result = plan.results.take_digit(writer);
    uint32_t window = result;
    const int channel = plan.channels.take_digit(window);
    window += tile.first_window;
    if (static_cast<int>(window) >= row.output) continue;
    const Range<int> cells = row.cells(window);
    const int offset = settled(
        tile.lines + (cells.begin * problem.inner + channel - tile.first_element) * kHeldBytes);
    const int size = settled(cells.end - cells.begin);
    const int tag =
        settled(Fold::kSums ? row.divisor(window)
                            : static_cast<int>(problem.first_index(2, window, cells.begin)));
#pragma unroll 1
    for (int first = writer; first < spacing; first += plan.writers) {
      const auto states =
          fold_cells(fold, offset + first * tile.line_bytes, settled(spacing * tile.line_bytes),
                     {problem.inner * kHeldBytes, plan.cell_codes}, size);
      const uint32_t position = first * row_results + result;
      Word* value = settled_global(values + position);
      uint32_t indices[kBandsTogether];
      int count = 0;
#pragma unroll
      for (int n = 0, band = first; n < kBandsTogether; ++n, band += spacing, value += step) {
        if (band >= tile.bands) break;
        count = n + 1;
        if constexpr (Fold::kSums) {
          *value = average_of<Fold>(states[n], bands[band].tag * tag);
        } else if (!Fold::kHasCodes || results.values != nullptr) {
          *value = fold.value(states[n]);
        }
        if constexpr (Fold::kHasCodes)
          indices[n] = bands[band].tag + tag +
                       problem.index_of<uint32_t>(Fold::code(states[n], 0), plan.fastest_axis);
      }
      if constexpr (Fold::kHasCodes) {
        visit_index(results.index_bytes, [&]<class Index>(Index) {
          Index* index = static_cast<Index*>(results.index) + first_result + position;
#pragma unroll
          for (int n = 0; n < kBandsTogether; ++n) {
            if (n < count) index[n * step] = static_cast<Index>(indices[n]);
          }
        });
      }
    }
  }
}

template <class Folds, bool kAligned>
__global__ void __launch_bounds__(kMostBandThreads, 4)
    fold_bands(const __grid_constant__ BandPlan plan, const FoldArguments arguments, const char* x,
               const WideResults results) {
  using Fold = typename Folds::Single;
  constexpr int kLanes = kPerChunk<typename Fold::Word>;
  constexpr int kLineBytesOfChunk = kLanes * sizeof(Held<Fold>);
  const BandTile tile(plan, kLanes, sizeof(Held<Fold>));
  Band* bands = shared_at<Band>(0);
#pragma unroll 1
  for (int band = threadIdx.x; band < tile.bands; band += blockDim.x)
    bands[band] = find_band<Fold>(plan, x, tile.first_band + band, tile.first_element);

  uint32_t reader = threadIdx.x;
  const int chunk = settled(plan.chunks.take_digit(reader));

  const bool reads =
      static_cast<int>(reader) < plan.readers &&
      (tile.first_element + chunk * kLanes) * int{sizeof(typename Fold::Word)} < plan.row_bytes;
  __syncthreads();
#pragma unroll 1
  for (int band = settled(reads ? reader : tile.bands); band < tile.bands; band += plan.readers) {
    fold_chunks<Folds, kAligned>(
        plan, arguments, load_pack<Band, 1>(bands + band).at[0], x, chunk,
        shared_at<char>(tile.lines + band * tile.line_bytes + chunk * kLineBytesOfChunk));
  }
  __syncthreads();
  fold_windows(plan, Fold{arguments}, tile, results);
}

}  // namespace

std::optional<Launch> prepare_bands(const PoolProblem& problem, pyops_device device,
                                    IndexOrder order) {
  const DeviceLimits& limits = limits_of(device);
  const std::optional<SpanProblem> spans =
      suits_bands(problem, limits) ? SpanProblem::of(problem) : std::nullopt;
  if (!spans) return std::nullopt;
  const WideJob job{problem, *spans, limits, /*keeps_sums=*/false};
  return visit_folds(job.problem, [&]<class Folds>(Folds) -> std::optional<Launch> {
    const std::optional<BandPlan> plan =
        plan_bands(job, order, sizeof(Held<typename Folds::Single>));
    if (!plan) return std::nullopt;
    return into_results(job, [plan = *plan, arguments = FoldArguments(job.problem)](
                                 const Call& call, const WideResults& results) {
      const bool is_aligned = plan.has_whole_chunks && are_chunk_aligned({call.data[0]});
      launch(is_aligned ? fold_bands<Folds, true> : fold_bands<Folds, false>,
             {plan.blocks, plan.threads, plan.shared_bytes}, call.stream, plan, arguments,
             static_cast<const char*>(call.data[0]), results);
    });
  });
}

}  // namespace pyops::cuda
