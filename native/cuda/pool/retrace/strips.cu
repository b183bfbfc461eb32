// The max gradient from x in one pass, for stride-1 windows over a plane with one channel.
//
// A window's maximum is the maximum of one of its rows. So a thread marching down a few columns
// first sums dy into the row that won, and then hands each row's sum to the cell that won there.
#include "cuda/pool/columns/lanes.cuh"
#include "cuda/pool/tiled.h"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kLanes = 4;
// A warp's first and last thread only supply what their neighbours' cells receive.
constexpr int kOwnersPerWarp = kWarpSize - 2;
// A code is a row of the strip times this, plus a cell under the thread's windows.
constexpr int kCodesPerRow = 16;

struct Strips {
  int height;
  int width;
  int length;
  int count;  // of columns in all strips of all planes
  FastDivisor columns_per_row;
  FastDivisor strips_per_plane;
};

template <class Lanes, class T>
class Retracer {
 public:
  __device__ __forceinline__ Retracer(const Strips& strips, int number, bool owns, const T* x,
                                      const T* dy, T* dx)
      : Retracer(strips, locate(strips, number), number >= 0 && number < strips.count, owns, x, dy,
                 dx) {}

  __device__ __forceinline__ void walk() {
    int first = rows_.begin - kKept;  // the row in the ring's first place
    fill<kKept>(first, ring_);
#pragma unroll 1
    for (int done = -kKept; done < strips_.length; done += kTurn, first += kTurn) {
      Pack<T, kLanes> dy[kTurn];
#pragma unroll
      for (int n = 0; n < kTurn; ++n) {
        const int window = first + kPadding + n;
        dy[n] = {};
        if (window >= 0 && window <= last_window_) {
          dy[n] = load_pack<T, kLanes, Lanes::kAligned>(dy_ + window * strips_.width);
        }
      }
      fill<kTurn>(first + kKept, ring_ + kKept);
      sum_into_rows(first, dy);
#pragma unroll
      for (int n = 0; n < kTurn; ++n) {
        if (done + n >= 0) hand_to_cells(first + n, ring_[n], sums_[n]);
      }
#pragma unroll
      for (int k = 0; k < kKept + kTurn; ++k) {
        if (k < kKept) ring_[k] = ring_[k + kTurn];
        sums_[k] = k < kKept ? sums_[k + kTurn] : Sums{};
      }
    }
  }

 private:
  using Reducer = typename Lanes::Reducer;
  using States = typename Lanes::States;
  using Sums = std::array<float, kLanes>;
  static constexpr int kKernel = Lanes::kKnown.kernel;
  static constexpr int kPadding = kKernel / 2;
  static constexpr int kKept = kKernel - 1;
  static constexpr int kTurn = Lanes::kForm.turn;

  struct Place {
    int64_t plane;  // in elements
    int row;
    int cell;
  };

  static __device__ __forceinline__ Place locate(const Strips& strips, int number) {
    uint32_t rest = lesser(greater(number, 0), strips.count - 1);
    const int cell = strips.columns_per_row.take_digit(rest) * kLanes;
    const int row = strips.strips_per_plane.take_digit(rest) * strips.length;
    return {int64_t{rest} * (strips.height * strips.width), row, cell};
  }

  __device__ __forceinline__ Retracer(const Strips& strips, const Place& place, bool exists,
                                      bool owns, const T* x, const T* dy, T* dx)
      : strips_(strips),
        lanes_(place.cell, strips.width),
        rows_{settled(place.row),
              settled(exists && owns ? lesser(place.row + strips.length, strips.height) : 0)},
        last_window_(settled(exists ? strips.height - 1 : -1)),
        x_(settled_global(x + place.plane + place.cell)),
        dy_(settled_global(dy + place.plane + place.cell)),
        dx_(settled_global(dx + place.plane + place.cell)) {}

  [[nodiscard]] __device__ __forceinline__ int code_row(int row) const {
    return row - rows_.begin + kKept;
  }

  // A row of padding repeats the nearest real one, code and all.
  template <int N>
  __device__ __forceinline__ void fill(int first, States* states) const {
#pragma unroll
    for (int n = 0; n < N; ++n) {
      const int row = lesser(greater(first + n, 0), strips_.height - 1);
      const char* const address[]{reinterpret_cast<const char*>(x_ + row * strips_.width)};
      lanes_.template reduce<true>(Reducer{}, address, code_row(row) * kCodesPerRow, states + n);
    }
  }

  __device__ __forceinline__ void sum_into_rows(int first, const Pack<T, kLanes> (&dy)[kTurn]) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      typename Reducer::State column[kKept + kTurn];
#pragma unroll
      for (int k = 0; k < kKept + kTurn; ++k) column[k] = ring_[k][lane];
      const auto winners = merge_runs<kKernel, 1, kTurn>(column, Reducer::merge);
#pragma unroll
      for (int n = 0; n < kTurn; ++n) {
        const int won =
            static_cast<uint32_t>(Reducer::code(winners[n], 0)) / kCodesPerRow - code_row(first);
        const auto value = static_cast<float>(dy[n].at[lane]);
#pragma unroll
        for (int k = n; k < n + kKernel; ++k) add_if_equal(won, k, value, sums_[k][lane]);
      }
    }
  }

  __device__ __forceinline__ void hand_to_cells(int row, const States& states,
                                                const Sums& sums) const {
    float cells[kLanes + kKept] = {};
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const int won = Reducer::code(states[lane], 0) & (kCodesPerRow - 1);
#pragma unroll
      for (int k = lane; k < lane + kKernel; ++k) add_if_equal(won, k, sums[lane], cells[k]);
    }
    // Padding never wins, so a neighbour in another row sends zeros.
#pragma unroll
    for (int k = 0; k < kPadding; ++k) {
      cells[kPadding + k] += __shfl_up_sync(kAllLanes, cells[kPadding + kLanes + k], 1);
      cells[kLanes + k] += __shfl_down_sync(kAllLanes, cells[k], 1);
    }
    Pack<T, kLanes> own;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) own.at[lane] = static_cast<T>(cells[kPadding + lane]);
    if (row < rows_.end) store_pack<T, kLanes, Lanes::kAligned>(dx_ + row * strips_.width, own);
  }

  // The compiler would add always and then select, which takes the busiest unit twice.
  static __device__ __forceinline__ void add_if_equal(int a, int b, float value, float& sum) {
#ifdef __CUDA_ARCH__
    asm("{.reg .pred p; setp.eq.s32 p, %1, %2; @p add.f32 %0, %0, %3;}"
        : "+f"(sum)
        : "r"(a), "r"(b), "f"(value));
#else
    if (a == b) sum += value;
#endif
  }

  const Strips& strips_;
  Lanes lanes_;
  Range<int> rows_;  // to store
  int last_window_;
  const T* x_;
  const T* dy_;
  T* dx_;
  States ring_[kKept + kTurn];
  Sums sums_[kKept + kTurn] = {};
};

template <class Lanes, class T>
__global__ void __launch_bounds__(kThreads, Lanes::kKnown.kernel > 3 ? 4 : 6)
    retrace_strips(const __grid_constant__ Strips strips, const void* x, const void* dy, void* dx) {
  const int lane = threadIdx.x % kWarpSize;
  const int warp = blockIdx.x * (kThreads / kWarpSize) + threadIdx.x / kWarpSize;
  Retracer<Lanes, T>(strips, warp * kOwnersPerWarp + lane - 1, lane >= 1 && lane <= kOwnersPerWarp,
                     static_cast<const T*>(x), static_cast<const T*>(dy), static_cast<T*>(dx))
      .walk();
}

using RetraceKernel = void (*)(Strips, const void*, const void*, void*);

// Null if there is none.
template <bool kAligned>
RetraceKernel kernel_of(const MarchedProblem& problem) {
  return visit_float(problem.original.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    return visit_shape<sizeof(T) <= sizeof(float)>(problem.shape, [](auto shape) -> RetraceKernel {
      constexpr int kShape = decltype(shape)::value;
      if constexpr (kWindowShapes[kShape].stride == 1) {
        using Reducer = std::conditional_t<kIsHalf<T>, HalfKeyArgMax<T>, ArgMax<T>>;
        return retrace_strips<RowLanes<Reducer, kLanes, kShape, kAligned>, T>;
      }
      return nullptr;
    });
  });
}

}  // namespace

Prepared prepare_retrace(const PoolProblem& original, pyops_device device) {
  const Refusal refusal{"takes only stride-1 windows of 3, 5 or 7 over regular float planes"};
  const std::optional<SmallProblem> small = narrowed(original);
  if (!small || !contains(kFloats, original.dtype)) return refusal;
  const MarchedProblem problem(original, *small, /*gathers=*/true);
  const auto& [march, rows, taps] = problem.marched.axis;
  const RetraceKernel aligned = kernel_of<true>(problem);
  if (aligned == nullptr || !problem.is_regular() || problem.has_rows() || original.inner > 1 ||
      taps.input % kLanes != 0 || original.input_plane() > INT32_MAX) {
    return refusal;
  }

  // Long enough that the rows above and below count for little, unless the GPU would idle.
  const int64_t columns = original.outer * (taps.input / kLanes);
  const int64_t to_fill = ceil_div(int64_t{limits_of(device).multiprocessors} * 512, columns);
  const int64_t wanted =
      greater<int64_t>(ceil_div(march.input, 2 * (march.kernel - 1) * (march.kernel - 1)), to_fill);
  const auto length =
      static_cast<int>(round_up<int64_t>(ceil_div<int64_t>(march.input, wanted), 4));
  const int per_plane = ceil_div(march.input, length);
  if (columns * per_plane > INT32_MAX - kThreads) return refusal;
  const Strips strips{march.input,
                      taps.input,
                      length,
                      static_cast<int>(columns * per_plane),
                      FastDivisor(taps.input / kLanes),
                      FastDivisor(per_plane)};
  const Grid grid{ceil_div(strips.count, kOwnersPerWarp * kThreads / kWarpSize), kThreads};
  const RetraceKernel unaligned = kernel_of<false>(problem);
  const uintptr_t vector_bytes = kLanes * bytes_of(original.dtype);
  return Launch{[=](const Call& call) {
    uintptr_t address_bits = 0;
    for (int i = 0; i < 3; ++i) address_bits |= reinterpret_cast<uintptr_t>(call.data[i]);
    launch(address_bits % vector_bytes == 0 ? aligned : unaligned, grid, call.stream, strips,
           call.data[0], call.data[1], call.data[2]);
  }};
}

}  // namespace pyops::cuda
