// A block marches along the last pass's axis, a slice at a time, so that axis has no halo. A thread
// has one seat in every stage, and keeps the last few slices of its column to itself.
#include "cuda/pool/stacks/masked_lanes.cuh"
#include "cuda/pool/stacks/passes.cuh"
#include "cuda/pool/stacks/walker.cuh"

namespace pyops::cuda::stacks {
namespace {

// Of the thread's item in an array that has one for each.
template <class Item = uint4>
__device__ __forceinline__ uint32_t own_address(int offset) {
  return shared_address(offset) + threadIdx.x * sizeof(Item);
}

// A column is shown the maxima of one slice after another. `decide` gives the choices of the
// window that ends there, `add` takes its dy, and `finish` gives the sums of its first slice.

// In registers, for up to three taps. Two count as three, with one that can't win.
template <class T>
class ShortColumn {
 public:
  using Lanes = std::conditional_t<kIsHalf<T>, MaskedLanes<T>, StackLanes<T>>;
  using Vector = typename Lanes::Vector;
  using Sums = typename Lanes::Sums;
  static constexpr bool kShort = true;

  __device__ __forceinline__ ShortColumn(const Pass& pass, const Vector& least)
      : pass_(pass), maxima_{least, least, least} {}

  [[nodiscard]] __device__ __forceinline__ int taps() const { return 3; }

  __device__ __forceinline__ void show(int /*slice*/, const Vector& maxima) {
    maxima_[0] = maxima_[1];
    maxima_[1] = maxima_[2];
    maxima_[2] = maxima;
    sums_[0] = sums_[1];
    sums_[1] = sums_[2];
    sums_[2] = {};
  }

  [[nodiscard]] __device__ __forceinline__ auto decide(int /*start*/) const {
    Vector third = maxima_[2];
    if (pass_.kernel == 2) third = maxima_[1];
    return Lanes::best_of_three(maxima_[0], maxima_[1], third, Lanes::name_of(0)).choices;
  }

  __device__ __forceinline__ void add(int /*start*/, const typename Lanes::Choices& choices,
                                      const Vector& dy) {
    const Sums shares = Lanes::as_sums(dy);
#pragma unroll
    for (int tap = 0; tap < 3; ++tap)
      Lanes::add_chosen(choices, Lanes::name_of(tap), shares, sums_[tap]);
  }

  [[nodiscard]] __device__ __forceinline__ Sums finish(int /*slice*/) const { return sums_[0]; }

 private:
  const Pass& pass_;
  Vector maxima_[3];
  Sums sums_[3]{};
};

// In rings in shared memory.
template <class T>
class LongColumn {
 public:
  using Lanes = StackLanes<T>;
  using Vector = typename Lanes::Vector;
  using Choices = typename Lanes::Choices;
  using Sums = typename Lanes::Sums;
  static constexpr bool kShort = false;

  __device__ __forceinline__ LongColumn(const Pass& pass, const Vector& least) : pass_(pass) {
#pragma unroll 1
    for (int slice = 1 - taps(); slice < 0 && static_cast<int>(threadIdx.x) < pass.pitch; ++slice)
      show(slice, least);
  }

  [[nodiscard]] __device__ __forceinline__ int taps() const { return pass_.kernel; }

  __device__ __forceinline__ void show(int slice, const Vector& maxima) {
    write_shared(maxima_of(slice), maxima);
  }

  [[nodiscard]] __device__ __forceinline__ Choices decide(int start) const {
    const auto keys = [&](int tap) { return read_shared<Vector>(maxima_of(start + tap)); };
    typename Lanes::Search search(keys(0), StackPlan::kLastCode);
    int tap = 1;
#pragma unroll 1
    for (; tap + 1 < taps(); tap += 2)
      search.take(keys(tap), keys(tap + 1), StackPlan::kLastCode - tap);
    if (tap < taps()) search.take(keys(tap), StackPlan::kLastCode - tap);
    return search.best().choices;
  }

  __device__ __forceinline__ void add(int start, const Choices& choices, const Vector& dy) {
    write_shared(of_window<Choices>(pass_.choices, windows_), choices);
    write_shared(of_window<Vector>(pass_.shares, windows_), dy);
    ++windows_;
    last_start_ = start;
  }

  [[nodiscard]] __device__ __forceinline__ Sums finish(int slice) const {
    const int stride = pass_.stride.divisor();
    const int last_tap = slice - last_start_;
    const int count = lesser(greater(taps() - last_tap + stride - 1, 0) / pass_.stride, windows_);
    uint32_t name = Lanes::name_of(last_tap + (count - 1) * stride);
    Sums sums{};
#pragma unroll 1
    for (int window = windows_ - count; window < windows_; ++window) {
      Lanes::add_chosen(
          read_shared<Choices>(of_window<Choices>(pass_.choices, window)), name,
          Lanes::as_sums(read_shared<Vector>(of_window<Vector>(pass_.shares, window))), sums);
      name -= stride * Lanes::kNameStep;
    }
    return sums;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ uint32_t maxima_of(int slice) const {
    return own_address(pass_.keys) + (slice & (pass_.kept_cells - 1)) * (pass_.pitch * kChunkBytes);
  }

  template <class Item>
  [[nodiscard]] __device__ __forceinline__ uint32_t of_window(int ring, int window) const {
    return own_address<Item>(ring) +
           (window & (pass_.kept_windows - 1)) * (pass_.pitch * int{sizeof(Item)});
  }

  const Pass& pass_;
  int windows_ = 0;
  int last_start_ = 0;
};

// With `kHasRows`, a slice takes two passes.
template <class T, class Column, bool kHasRows>
class Marcher {
 public:
  __device__ __forceinline__ Marcher(const StackPlan& plan, const void* x, const void* dy, void* dx)
      : plan_(plan),
        part_(header().parts[plan.passes[kAlong].axis]),
        x_(plan, Box::kCells, x, threadIdx.x),
        dy_(plan, Box::kWindows, dy, threadIdx.x),
        dx_(plan, Box::kOwn, dx, threadIdx.x),
        first_(plan.passes[0]),
        across_(plan.passes[kAlong - 1]),
        own_seat_(plan.passes[1], plan.passes[1].own, threadIdx.x),
        first_collector_(plan.passes[0], dx_.first_shared, dx_.along_pass),
        rows_collector_(plan.passes[1], own_seat_.windows, own_seat_.place),
        column_(plan.passes[kAlong], least_keys()),
        window_start_(part_.window_start),
        windows_left_(part_.count[Box::kWindows]),
        padded_until_(greater(part_.array_start, 0)) {}

  __device__ __forceinline__ void march() {
    const Pass& rows = plan_.passes[1];
    const Part& rows_part = header().parts[rows.axis];
    const bool collects_rows = kHasRows && static_cast<int>(threadIdx.x) < rows.own.seats &&
                               own_seat_.place < rows_part.count[Box::kOwn];
    const uint32_t row_sums = settled(
        shared_address(rows.sums) +
        (own_seat_.cells + (rows_part.own_start + own_seat_.place) * rows.pitch) * kChunkBytes);
    const int slices = part_.count[Box::kCells];
    const Range<int> own{part_.own_start, part_.own_start + part_.count[Box::kOwn]};
    fetch(x_, next_x_, Lanes::least(plan_.is_signed));
    fetch(dy_, next_dy_, 0);
#pragma unroll 1
    for (int slice = 0;; ++slice) {
      const int finished = slice - column_.taps();  // by the column, in the step before
      const int leaving = finished - (kHasRows ? 1 : 0);
      if (slice < slices) {
        write_shared(own_address(plan_.passes[0].keys),
                     Lanes::keys(vector_of(next_x_), plan_.is_signed));
        fetch(x_, next_x_, Lanes::least(plan_.is_signed));
      }
      if (leaving >= own.begin && !dx_.is_done()) {
        dx_.store(plan_.has_channel_vectors, collect(first_collector_, 0, leaving));
        dx_.step();
      }
      if (leaving == own.end - 1) return;
      __syncthreads();
      if constexpr (kHasRows) {
        if (slice < slices && first_.is_seated)
          write_shared(own_address(plan_.passes[0].maxima), search(first_, 0, slice));
        if (collects_rows && own.holds(finished))
          write_sums(row_sums, rows.later_sums, collect(rows_collector_, 1, finished));
        __syncthreads();
      }
      if (across_.is_seated) {
        column_.show(slice, slice < slices ? search(across_, kAlong - 1, slice) : least_keys());
        if (finished + 1 == window_start_ && windows_left_ > 0) take_window();
        const Pass& across = plan_.passes[kAlong - 1];
        if (Column::kShort || own.holds(finished + 1))
          write_sums(own_address(across.shares), across.later_shares, column_.finish(finished + 1));
      }
      if constexpr (!kHasRows) __syncthreads();
    }
  }

 private:
  using Lanes = typename Column::Lanes;
  using Word = typename Lanes::Word;
  using Vector = typename Lanes::Vector;
  using Fetched = typename Walker<T>::Fetched;
  static constexpr int kAlong = kHasRows ? 2 : 1;  // the march's pass

  struct SeatedSearcher {
    __device__ __forceinline__ explicit SeatedSearcher(const Pass& pass)
        : SeatedSearcher(pass, Seat(pass, pass.windows, threadIdx.x)) {}

    __device__ __forceinline__ SeatedSearcher(const Pass& pass, const Seat& seat)
        : searcher(pass, seat),
          is_seated(static_cast<int>(threadIdx.x) < pass.windows.seats &&
                    seat.place < header().parts[pass.axis].count[Box::kWindows]) {}

    Searcher<Lanes> searcher;
    bool is_seated;
  };

  [[nodiscard]] __device__ __forceinline__ Vector least_keys() const {
    Word least[Lanes::kLanes];
#pragma unroll
    for (Word& word : least) word = Lanes::least(plan_.is_signed);
    return Lanes::keys(Lanes::joined(least), plan_.is_signed);
  }

  // Where a pass keeps the choices of this slice.
  [[nodiscard]] __device__ __forceinline__ int slot(int pass, int slice) const {
    return (slice & (plan_.passes[kAlong].kept_cells - 1)) * plan_.passes[pass].choices_per_slice;
  }

  __device__ __forceinline__ void fetch(Walker<T>& walker, Fetched& fetched, Word absent) const {
    if (walker.is_done()) return;
    walker.fetch(plan_.has_channel_vectors, fetched, absent);
    walker.prefetch();
    walker.step();
  }

  [[nodiscard]] __device__ __forceinline__ Vector vector_of(const Fetched& fetched) const {
    return Walker<T>::vector_of(plan_.has_channel_vectors, fetched);
  }

  __device__ __forceinline__ Vector search(const SeatedSearcher& seated, int n, int slice) const {
    const auto best = seated.searcher.template search<Column::kShort>();
    write_shared(own_address<typename Lanes::Choices>(plan_.passes[n].choices) + slot(n, slice),
                 best.choices);
    return best.keys;
  }

  [[nodiscard]] __device__ __forceinline__ auto collect(const Collector<Lanes>& collector, int n,
                                                        int slice) const {
    return collector.template sum</*kFromDy=*/false, Column::kShort>(slot(n, slice));
  }

  __device__ __forceinline__ void take_window() {
    const Pass& pass = plan_.passes[kAlong];
    auto choices = column_.decide(window_start_);
    if (const int padding = padded_until_ - window_start_; padding > 0) {
      Lanes::skip_first_padding(choices, padding);
      if (pass.axis != plan_.lane_axis) Lanes::skip_padding(choices, padding);
    }
    column_.add(window_start_, choices, vector_of(next_dy_));
    fetch(dy_, next_dy_, 0);
    window_start_ += pass.stride.divisor();
    --windows_left_;
  }

  const StackPlan& plan_;
  const Part& part_;  // along the march
  Walker<T> x_;
  Walker<T> dy_;
  Walker<T> dx_;
  SeatedSearcher first_;
  SeatedSearcher across_;  // the last pass within a slice
  Seat own_seat_;
  Collector<Lanes> first_collector_;
  Collector<Lanes> rows_collector_;
  Column column_;
  int window_start_;  // of the next window
  int windows_left_;
  int padded_until_;
  Fetched next_x_{};
  Fetched next_dy_{};
};

template <class T, class Column, bool kHasRows>
__global__ void __launch_bounds__(StackPlan::kMarchThreads, 1)
    march_stack(const __grid_constant__ StackPlan plan, const void* x, const void* dy, void* dx) {
  find_tiles(plan);
  Marcher<T, Column, kHasRows>(plan, x, dy, dx).march();
}

}  // namespace

StackKernel march_kernel(const StackPlan& plan, pyops_dtype dtype) {
  return visit_summable(dtype, [&]<class Stored>(Stored) -> StackKernel {
    using T = Native<Stored>;
    if (plan.pass_count == kSpatialAxes) return march_stack<T, ShortColumn<T>, true>;
    return plan.has_short_windows ? march_stack<T, ShortColumn<T>, false>
                                  : march_stack<T, LongColumn<T>, false>;
  });
}

}  // namespace pyops::cuda::stacks
