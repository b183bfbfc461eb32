// Gathers the average's gradient: every cell of a window gets an equal share of its dy.
#include "cuda/pool/gather/gather.cuh"
#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {
namespace {

template <class T, class ThePatch>
class AverageRouter {
 public:
  using Element = T;
  using P = ThePatch;
  using Slice = typename WindowReader<T, P>::Slice;
  static constexpr bool kCanStray = false;

  __device__ __forceinline__ AverageRouter(const P& patch, const ColumnPlace& place,
                                           const GradientOperands& data)
      : patch_(patch), dy_(patch.tiling, data.dy, place) {
    float in_row[Along::kBefore + P::kWindows + Along::kAfter];
#pragma unroll
    for (int w = 0; w < std::ssize(in_row); ++w)
      in_row[w] = share_along(2, patch.window + w - Along::kBefore);
#pragma unroll
    for (int row = 0; row < std::ssize(shares_); ++row) {
      const float share = share_along(1, patch.row + row - Rows::kBefore);
#pragma unroll
      for (int w = 0; w < std::ssize(in_row); ++w)
        shares_[row][w] = bit_cast<float>(settled(bit_cast<int>(share * in_row[w])));
    }
  }

  __device__ __forceinline__ Slice load(bool exists) { return dy_.load(patch_, exists); }
  __device__ __forceinline__ void prefetch_ahead() const { dy_.prefetch_ahead(patch_); }

  // Fused multiply-adds are spelled out, so that every form of column rounds alike.
  __device__ __forceinline__ void add(int window, bool /*exists*/, const Slice& slice,
                                      typename P::Ring& ring) const {
    typename P::Sums across{};
    P::for_each_window([&](int from_row, int from) {
      const auto dy = slice.at(from_row, from);
      const float share = shares_[from_row + Rows::kBefore][from + Along::kBefore];
#pragma unroll
      for (int c = 0; c < P::kChannels; ++c) {
        const auto value = static_cast<float>(dy.at[c]);
        P::for_each_own_tap(from_row, from, [&](int row, int cell, int /*tap*/) {
          float& sum = across[row][cell * P::kChannels + c];
          sum = fmaf(value, share, sum);
        });
      }
    });
    const float share = share_along(0, window);
#pragma unroll
    for (int i = 0; i < Along::kKernel * Rows::kStride; ++i) {
#pragma unroll
      for (int cell = 0; cell < P::kCells * P::kChannels; ++cell) {
        float& sum = ring[i / Rows::kStride][i % Rows::kStride][cell];
        sum = fmaf(across[i % Rows::kStride][cell], share, sum);
      }
    }
  }

  static __device__ __forceinline__ bool met_stray() { return false; }

 private:
  using Along = typename P::Along;
  using Rows = typename P::Rows;

  // Finite even for a window that doesn't exist, whose zero it multiplies.
  [[nodiscard]] __device__ __forceinline__ float share_along(int a, int window) const {
    if (a == 1 && Rows::kKernel == 1) return 1;
    if (Along::kKernel == Along::kStride) return 1.0F / Along::kKernel;
    const int terms =
        known_axis<P::kShape>(patch_.tiling, a).divisor(window, patch_.tiling.count_include_pad);
    return __fdividef(1.0F, static_cast<float>(greater(terms, 1)));
  }

  const P& patch_;
  WindowReader<T, P> dy_;
  float shares_[Rows::kBefore + 1 + Rows::kAfter][Along::kBefore + P::kWindows + Along::kAfter];
};

template <class T, int kShape, bool kHasRows>
GatherKernels kernels_with() {
  constexpr WindowShape kKnown = kWindowShapes[kShape];
  // Overlapping windows of a volume keep too many sums for more.
  constexpr bool kManySums = kHasRows && kKnown.stride > 1 && kKnown.kernel > kKnown.stride;
  constexpr int kWindows = kManySums ? 2 : lesser(kPerChunk<T> / kKnown.stride, 4);
  // With stride 1 the sums are few and the loads many.
  constexpr int kChannels = kKnown.stride == 1 && kKnown.kernel == 3 ? kPerChunk<T> : 4;
  using InRows = AverageRouter<T, Patch<kShape, kHasRows, LaneAxis::kRow, kWindows>>;
  GatherKernels kernels{
      gather_kernel<AverageRouter<T, Patch<kShape, kHasRows, LaneAxis::kChannels, kChannels>>>(),
      gather_kernel<InRows>(),
      gather_kernel<AverageRouter<T, Patch<kShape, kHasRows, LaneAxis::kChannels, 1>>>()};
  if constexpr (!kHasRows && kKnown.stride == 1 && kIsHalf<T>)
    kernels.insert(kernels.begin(), gather_kernel<InRows, /*kStages=*/true>());
  return kernels;
}

}  // namespace

GatherKernels average_gather_kernels(const MarchedProblem& problem) {
  return visit_float(problem.original.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    return visit_shape<sizeof(T) <= sizeof(float)>(problem.shape, [&](auto known) -> GatherKernels {
      constexpr int kShape = decltype(known)::value;
      if constexpr (kShape != kAnyWindow) {
        if (!problem.has_rows()) return kernels_with<T, kShape, false>();
        if constexpr (kWindowShapes[kShape].kernel <= 3) return kernels_with<T, kShape, true>();
      }
      return {};
    });
  });
}

}  // namespace pyops::cuda
