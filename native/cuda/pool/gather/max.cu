// Gathers the max gradient: a window's dy goes to the cell that its index names.
#include "cuda/pool/gather/gather.cuh"
#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {
namespace {

// Adds each value to its sum if its half of `codes` is `code`.
__device__ __forceinline__ void add_where_equal(uint32_t codes, uint32_t code, float2 values,
                                                float& first, float& second) {
#ifdef __CUDA_ARCH__
  // Small integers are distinct as float16 too, and that comparison takes two at once.
  asm("{.reg .pred p, q; setp.eq.f16x2 p|q, %2, %3; @p add.f32 %0, %0, %4; @q add.f32 %1, %1, %5;}"
      : "+f"(first), "+f"(second)
      : "r"(codes), "r"(code * 0x10001U), "f"(values.x), "f"(values.y));
#else
  if ((codes & 0xffffU) == code) first += values.x;
  if (codes >> 16 == code) second += values.y;
#endif
}

// The taps of a window that are on the input, as bits that are `spacing` apart.
template <class Axis>
__device__ __forceinline__ uint32_t taps_on_input(int window, int input, int spacing) {
  uint32_t bits = 0;
#pragma unroll
  for (int tap = 0; tap < Axis::kKernel; ++tap) {
    const bool is_own = tap >= Axis::kPadding && tap < Axis::kPadding + Axis::kStride;
    const auto cell = static_cast<uint32_t>(Axis::cell_of(window, tap));
    if (is_own || cell < static_cast<uint32_t>(input)) bits |= 1U << tap * spacing;
  }
  return bits;
}

template <class T, class Index, class ThePatch>
class MaxRouter {
 public:
  using Element = T;
  using P = ThePatch;
  static constexpr bool kCanStray = std::is_signed_v<Index>;

  struct Slice {
    typename WindowReader<T, P>::Slice dy;
    typename WindowReader<Index, P>::Slice index;
  };

  __device__ __forceinline__ MaxRouter(const P& patch, const ColumnPlace& place,
                                       const GradientOperands& data)
      : patch_(patch),
        fault_(data.fault),
        dy_(patch.tiling, data.dy, place),
        index_(patch.tiling, data.index, place) {
    const auto& [march, rows, taps] = patch.tiling.axis;
    first_cell_ = settled(patch.row * Rows::kStride * taps.input + patch.window * Along::kStride);
#pragma unroll
    for (int w = 0; kCompact && w < P::kWindows; ++w) {
      good_taps_[w] = settled(taps_on_input<Along>(patch.window + w, taps.input, 1) *
                              taps_on_input<Rows>(patch.row, rows.input, Along::kKernel));
    }
  }

  __device__ __forceinline__ Slice load(bool exists) {
    return {dy_.load(patch_, exists), index_.load(patch_, exists)};
  }

  __device__ __forceinline__ void prefetch_ahead() const {
    dy_.prefetch_ahead(patch_);
    index_.prefetch_ahead(patch_);
  }

  __device__ __forceinline__ void add(int window, bool exists, const Slice& slice,
                                      typename P::Ring& ring) {
    const uint32_t row_cells = patch_.tiling.axis[2].input;
    const uint32_t slice_cells = patch_.tiling.axis[1].input * row_cells;
    const uint32_t origin = first_cell_ + Along::cell_of(window, 0) * slice_cells;
    // Channels go in pairs where one comparison can take two.
    constexpr int kStep = kCompact && P::kChannels > 1 ? 2 : 1;
    P::for_each_window([&](int from_row, int from) {
      const auto dy = slice.dy.at(from_row, from);
      const auto indices = slice.index.at(from_row, from);
#pragma unroll
      for (int c = 0; c < P::kChannels; c += kStep) {
        const float2 values{static_cast<float>(dy.at[c]), static_cast<float>(dy.at[c + kStep - 1])};
        P::for_each_own_tap(from_row, from, [&](int row, int cell, int tap) {
#pragma unroll
          for (int along = 0; along < Along::kKernel; ++along) {
            const uint32_t name = kCompact ? along * kTapsPerSlice + tap
                                           : origin + along * slice_cells + row * row_cells + cell;
            const int sum = cell * P::kChannels + c;
            if constexpr (kStep == 2) {
              const uint32_t word = load_pack<uint32_t, 1>(&indices).at[0];
              add_where_equal(__byte_perm(word, 0, c == 0 ? 0x4140 : 0x4342), name, values,
                              ring[along][row][sum], ring[along][row][sum + 1]);
            } else if (static_cast<uint32_t>(indices.at[c]) == name) {
              ring[along][row][sum] += values.x;
            }
          }
        });
      }
    });
    if (exists) check(window, slice);
  }

  [[nodiscard]] __device__ __forceinline__ bool met_stray() const { return met_stray_; }

 private:
  using Along = typename P::Along;
  using Rows = typename P::Rows;
  static constexpr bool kCompact = !kCanStray;
  static constexpr int kTapsPerSlice = Rows::kKernel * Along::kKernel;
  static_assert(kTapsPerSlice * Along::kKernel <= 32);

  // Whether the index of the thread's window `w` names an input element of that window.
  [[nodiscard]] __device__ __forceinline__ bool is_sound(int window, int w, Index index) const {
    const ColumnTiling& tiling = patch_.tiling;
    if constexpr (kCompact) {
      const uint32_t good =
          good_taps_[w] * taps_on_input<Along>(window, tiling.axis[0].input, kTapsPerSlice);
      return index < 32 && (good >> index & 1U) != 0;
    } else {
      auto rest = static_cast<uint32_t>(index);
      const uint32_t tap =
          tiling.input_sizes[1].take_digit(rest) - Along::cell_of(patch_.window + w, 0);
      const uint32_t row =
          Rows::kKernel > 1 ? tiling.input_sizes[0].take_digit(rest) - Rows::cell_of(patch_.row, 0)
                            : 0;
      const uint32_t along = rest - Along::cell_of(window, 0);
      return is_in_plane(index) & (tap < Along::kKernel) & (row < Rows::kKernel) &
             (along < Along::kKernel);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool is_in_plane(Index index) const {
    const auto& [march, rows, taps] = patch_.tiling.axis;
    return !kCompact && static_cast<uint64_t>(index) <
                            static_cast<uint32_t>(march.input * rows.input * taps.input);
  }

  __device__ __forceinline__ void check(int window, const Slice& slice) {
    const auto for_each_own = [&](const auto& visit) {
#pragma unroll
      for (int lane = 0; lane < P::kForm.lanes; ++lane) {
        const Index index = slice.index.at(0, lane / P::kChannels).at[lane % P::kChannels];
        visit(index, is_sound(window, lane / P::kChannels, index));
      }
    };
    bool all_sound = true;
    for_each_own([&](Index /*index*/, bool sound) { all_sound = all_sound & sound; });
    if (all_sound) return;
    for_each_own([&](Index index, bool sound) {
      if (sound) return;
      if (!is_in_plane(index)) fault_.record(index);
      // Only an index's low half is compared with cells, so even a bad one may have been added.
      met_stray_ = met_stray_ || is_in_plane(static_cast<uint32_t>(index));
    });
  }

  const P& patch_;
  const FaultSink& fault_;
  WindowReader<T, P> dy_;
  WindowReader<Index, P> index_;
  uint32_t first_cell_;              // the plane index of the thread's first cell in slice 0
  uint32_t good_taps_[P::kWindows];  // of a slice, as bits
  bool met_stray_ = false;
};

template <class T, class Index, int kShape, bool kHasRows>
GatherKernels kernels_with() {
  constexpr WindowShape kKnown = kWindowShapes[kShape];
  // Each load and store is at most one vector, so a warp moves whole sectors.
  constexpr int kChannels = lesser(kPerChunk<Index>, 4);
  GatherKernels kernels{gather_kernel<
      MaxRouter<T, Index, Patch<kShape, kHasRows, LaneAxis::kChannels, kChannels>>>()};
  if constexpr (kKnown.stride > 1) {
    // The windows of a volume keep too many sums for more.
    constexpr int kWindows = kHasRows ? 2 : kPerChunk<T> / kKnown.stride;
    kernels.push_back(
        gather_kernel<MaxRouter<T, Index, Patch<kShape, kHasRows, LaneAxis::kRow, kWindows>>>());
  }
  kernels.push_back(
      gather_kernel<MaxRouter<T, Index, Patch<kShape, kHasRows, LaneAxis::kChannels, 1>>>());
  return kernels;
}

template <class T, class Index>
GatherKernels kernels_for(const MarchedProblem& problem) {
  return visit_shape<sizeof(T) <= sizeof(float)>(problem.shape, [&](auto known) -> GatherKernels {
    constexpr int kShape = decltype(known)::value;
    constexpr WindowShape kKnown = kWindowShapes[kShape];
    // With stride 1 each index is compared with every tap, which beats the scatter only where that
    // has thick halos and few bytes to hide behind. Disjoint windows are placed as fast.
    if constexpr (kKnown.kernel == 3 && (kKnown.stride > 1 || sizeof(Index) == 1)) {
      return problem.has_rows() ? kernels_with<T, Index, kShape, true>()
                                : kernels_with<T, Index, kShape, false>();
    }
    return {};
  });
}

}  // namespace

GatherKernels max_gather_kernels(const MarchedProblem& problem) {
  return visit_float(problem.original.dtype, [&]<class Stored>(Stored) -> GatherKernels {
    if (problem.original.index_bytes == 1) return kernels_for<Native<Stored>, uint8_t>(problem);
    if (problem.original.index_bytes == 8) return kernels_for<Native<Stored>, int64_t>(problem);
    return {};
  });
}

}  // namespace pyops::cuda
