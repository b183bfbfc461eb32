// A block takes its whole stack through one stage after another.
#include "cuda/pool/stacks/passes.cuh"
#include "cuda/pool/stacks/walker.cuh"

namespace pyops::cuda::stacks {
namespace {

template <class T>
class TileRetracer {
 public:
  __device__ __forceinline__ explicit TileRetracer(const StackPlan& plan) : plan_(plan) {}

  __device__ __forceinline__ void run(const void* x, const void* dy, void* dx) const {
    find_tiles(plan_);
    const int last = plan_.pass_count - 1;
    if (plan_.has_channel_vectors) {
      load<true>(x, dy);
    } else {
      load<false>(x, dy);
    }
#pragma unroll 1
    for (int n = 0; n <= last; ++n) {
      __syncthreads();
      search(plan_.passes[n], n < last);
    }
#pragma unroll 1
    for (int n = last; n > 0; --n) {
      __syncthreads();
      hand_back(plan_.passes[n], n == last);
    }
    __syncthreads();
    store(dx);
  }

 private:
  using Lanes = StackLanes<T>;
  using Choices = typename Lanes::Choices;

  template <bool kWhole>
  __device__ __forceinline__ void load(const void* x, const void* dy) const {
    load_box<kWhole, Box::kCells>(x, plan_.passes[0].keys);
    load_box<kWhole, Box::kWindows>(dy, plan_.passes[plan_.pass_count - 1].shares);
  }

  template <bool kWhole, Box kBox>
  __device__ __forceinline__ void load_box(const void* array, int target) const {
    constexpr int kBatch = 4;
    const Walk& walk = plan_.walks[kBox];
    const typename Lanes::Word absent = kBox == Box::kCells ? Lanes::least(plan_.is_signed) : 0;
#pragma unroll 1
    for (int seat = threadIdx.x; seat < walk.seats; seat += blockDim.x) {
      Walker<T> walker(plan_, kBox, array, seat);
      uint32_t to = shared_address(target) + walker.first_shared * kChunkBytes;
#pragma unroll 1
      while (!walker.is_done()) {
        typename Walker<T>::Fetched batch[kBatch];
        int count = 0;
#pragma unroll
        for (int n = 0; n < kBatch; ++n) {
          if (n > 0 && walker.is_done()) break;
          walker.fetch(kWhole, batch[n], absent);
          walker.step();
          count = n + 1;
        }
        count = settled(count);
#pragma unroll
        for (int n = 0; n < kBatch; ++n) {
          if (n > 0 && n >= count) break;
          const auto loaded = Walker<T>::vector_of(kWhole, batch[n]);
          write_shared(to, kBox == Box::kCells ? Lanes::keys(loaded, plan_.is_signed) : loaded);
          to += walk.per_step.shared * kChunkBytes;
        }
      }
    }
  }

  __device__ __forceinline__ void search(const Pass& pass, bool keeps_maxima) const {
    const Seating& seating = pass.windows;
    const int step = pinned(seating.step);
    const int cell_step = pinned(seating.cell_step);
    const int window_step = pinned(seating.window_step);
#pragma unroll 1
    for (int number = threadIdx.x; number < seating.seats; number += blockDim.x) {
      const Seat seat(pass, seating, number);
      if (seat.place >= header().parts[pass.axis].count[Box::kWindows]) continue;
      Searcher<Lanes> searcher(pass, seat);
      const int window = seat.windows + seat.place * pass.pitch;
      uint32_t maxima = settled(shared_address(pass.maxima) + window * kChunkBytes);
      uint32_t choices = settled(shared_address(pass.choices) + window * int{sizeof(Choices)});
      const auto search_all = [&](auto is_short) {
#pragma unroll 1
        for (int left = seat.left; left > 0; left -= step) {
          const auto best = searcher.template search<decltype(is_short)::value>();
          if (keeps_maxima) write_shared(maxima, best.keys);
          write_shared(choices, best.choices);
          searcher.step(cell_step);
          maxima += window_step * kChunkBytes;
          choices += window_step * sizeof(Choices);
        }
      };
      if (pass.kernel <= 3) {
        search_all(std::true_type{});
      } else {
        search_all(std::false_type{});
      }
    }
  }

  static __device__ __forceinline__ auto sum(const Collector<Lanes>& collector, bool from_dy) {
    return kIsHalf<T> && from_dy ? collector.template sum<true, false>()
                                 : collector.template sum<false, false>();
  }

  __device__ __forceinline__ void hand_back(const Pass& pass, bool from_dy) const {
    const Part& part = header().parts[pass.axis];
    const Seating& seating = pass.own;
    const int step = pinned(seating.step);
    const int cell_step = pinned(seating.cell_step);
    const int window_step = pinned(seating.window_step);
    const int later_sums = pinned(pass.later_sums);
#pragma unroll 1
    for (int number = threadIdx.x; number < seating.seats; number += blockDim.x) {
      const Seat seat(pass, seating, number);
      if (seat.place >= part.count[Box::kOwn]) continue;
      Collector<Lanes> collector(pass, seat.windows, seat.place);
      const int cell = seat.cells + (part.own_start + seat.place) * pass.pitch;
      uint32_t to = settled(shared_address(pass.sums) + cell * kChunkBytes);
#pragma unroll 1
      for (int left = seat.left; left > 0; left -= step) {
        write_sums(to, later_sums, sum(collector, from_dy));
        collector.step(window_step);
        to += cell_step * kChunkBytes;
      }
    }
  }

  __device__ __forceinline__ void store(void* dx) const {
    const Walk& walk = plan_.walks[Box::kOwn];
#pragma unroll 1
    for (int seat = threadIdx.x; seat < walk.seats; seat += blockDim.x) {
      Walker<T> walker(plan_, Box::kOwn, dx, seat);
      Collector<Lanes> collector(plan_.passes[0], walker.first_shared, walker.along_pass);
#pragma unroll 1
      for (; !walker.is_done(); walker.step()) {
        walker.store(plan_.has_channel_vectors, sum(collector, plan_.pass_count == 1));
        collector.step(walk.per_step.shared);
      }
    }
  }

  const StackPlan& plan_;
};

template <class T>
__global__ void __launch_bounds__(StackPlan::kTileThreads, 1)
    retrace_stack(const __grid_constant__ StackPlan plan, const void* x, const void* dy, void* dx) {
  TileRetracer<T>(plan).run(x, dy, dx);
}

}  // namespace

StackKernel tile_kernel(pyops_dtype dtype) {
  return visit_summable(
      dtype, []<class Stored>(Stored) -> StackKernel { return retrace_stack<Native<Stored>>; });
}

}  // namespace pyops::cuda::stacks
