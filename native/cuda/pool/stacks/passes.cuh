// The passes over a stack. Each is set up once for a thread's seat, and then steps on.
//
// Maxima are found one axis at a time, and each pass notes which tap won. Then dy goes back through
// the same passes: a cell adds the shares of the windows that chose it, in their order.
#pragma once

#include "cuda/pool/stacks/addresses.cuh"
#include "cuda/pool/stacks/header.cuh"
#include "cuda/pool/stacks/lanes.cuh"

namespace pyops::cuda::stacks {

// A thread's first place in a pass.
struct Seat {
  __device__ __forceinline__ Seat(const Pass& pass, const Seating& seating, uint32_t number) {
    const int column = seating.columns.take_digit(number);
    place = seating.places.take_digit(number);
    cells = number * pass.cells_per_line + column;
    windows = number * pass.windows_per_line + column;
    left = seating.end - (seating.steps_lines ? number : column);
  }

  int place;
  // The first vectors of its line.
  int cells;
  int windows;
  int left;  // along the stepped axis
};

// Finds the maximum of one window, in line after line.
template <class Lanes>
class Searcher {
 public:
  using Vector = typename Lanes::Vector;

  __device__ __forceinline__ Searcher(const Pass& pass, const Seat& seat) {
    const Part& part = header().parts[pass.axis];
    const int start = part.window_start + seat.place * pass.stride.divisor();
    const int first = greater(start, 0);
    const int later_taps = lesser(start + pass.kernel, part.count[Box::kCells]) - first - 1;
    first_name_ = settled(Lanes::name_of(first - start));
    padding_ = settled(greater(part.array_start - start, 0));
    keys_ = settled(shared_address(pass.keys) + (seat.cells + first * pass.pitch) * kChunkBytes);
    to_second_ = settled(lesser(later_taps, 1) * pass.pitch * kChunkBytes);
    to_last_ = settled(later_taps * pass.pitch * kChunkBytes);
  }

  __device__ __forceinline__ void step(int vectors) { keys_ += vectors * kChunkBytes; }

  // With `kShort`, windows have at most three taps.
  template <bool kShort>
  [[nodiscard]] __device__ __forceinline__ typename Lanes::Best search() const {
    typename Lanes::Best best;
    if constexpr (kShort) {
      // A tap that is repeated can't win again.
      best =
          Lanes::best_of_three(read_shared<Vector>(keys_), read_shared<Vector>(keys_ + to_second_),
                               read_shared<Vector>(keys_ + to_last_), first_name_);
    } else {
      int code = first_name_ & 0xff;
      typename Lanes::Search search(read_shared<Vector>(keys_), code--);
      const uint32_t last = keys_ + to_last_;
      uint32_t tap = keys_ + to_second_;
#pragma unroll 1
      for (; tap < last; code -= 2, tap += 2 * to_second_)
        search.take(read_shared<Vector>(tap), read_shared<Vector>(tap + to_second_), code);
      if (tap == last) search.take(read_shared<Vector>(tap), code);
      best = search.best();
    }
    Lanes::skip_first_padding(best.choices, padding_);
    return best;
  }

 private:
  uint32_t keys_;
  int to_second_;
  int to_last_;
  uint32_t first_name_;
  int padding_;  // the taps on it, in the first lane
};

// Adds up what a pass's windows give to one of the tile's own cells, in line after line.
template <class Lanes>
class Collector {
 public:
  using Vector = typename Lanes::Vector;
  using Choices = typename Lanes::Choices;
  using Sums = typename Lanes::Sums;

  // `line` is the vector of the line's first window.
  __device__ __forceinline__ Collector(const Pass& pass, int line, int cell)
      : pitch_(pinned(pass.pitch)),
        stride_(pinned(pass.stride.divisor())),
        later_shares_(pinned(pass.later_shares)) {
    const Part& part = header().parts[pass.axis];
    cell += part.own_start - part.window_start;
    const int first = greater(cell - pass.kernel + stride_, 0) / pass.stride;
    windows_ = settled(lesser((cell + stride_) / pass.stride, part.count[Box::kWindows]) - first);
    name_ = settled(Lanes::name_of(cell - first * stride_));
    const int vector = line + first * pitch_;
    shares_ = settled(shared_address(pass.shares) + vector * kChunkBytes);
    choices_ = settled(shared_address(pass.choices) + vector * sizeof(Choices));
  }

  __device__ __forceinline__ void step(int vectors) {
    shares_ += vectors * kChunkBytes;
    choices_ += vectors * sizeof(Choices);
  }

  // With `kFromDy` the shares are elements, and otherwise sums. The choices lie `choice_offset`
  // bytes further on. With `kShort`, windows have at most three taps.
  template <bool kFromDy, bool kShort>
  [[nodiscard]] __device__ __forceinline__ Sums sum(int choice_offset = 0) const {
    Sums sums{};
    const auto add = [&](int n) {
      const uint32_t address = shares_ + n * (pitch_ * kChunkBytes);
      Sums shares;
      if constexpr (sizeof(Sums) > sizeof(Vector) && !kFromDy) {
        const Vector both[]{read_shared<Vector>(address),
                            read_shared<Vector>(address + later_shares_)};
        shares = load_pack<Sums, 1>(both).at[0];
      } else {
        shares = Lanes::as_sums(read_shared<Vector>(address));
      }
      Lanes::add_chosen(
          read_shared<Choices>(choices_ + choice_offset + n * (pitch_ * int{sizeof(Choices)})),
          name_ - n * (stride_ * Lanes::kNameStep), shares, sums);
    };
    constexpr int kUnrolled = 3;
#pragma unroll
    for (int n = 0; n < kUnrolled; ++n) {
      if (n >= windows_) return sums;
      add(n);
    }
#pragma unroll 1
    for (int n = kUnrolled; !kShort && n < windows_; ++n) add(n);
    return sums;
  }

 private:
  int pitch_;
  int stride_;
  int later_shares_;
  int windows_;
  // Of the first window over the cell.
  uint32_t name_;
  uint32_t shares_;
  uint32_t choices_;
};

// `later` is how much further on the later lanes go, if they take a second vector.
template <class Sums>
__device__ __forceinline__ void write_sums(uint32_t address, int later, const Sums& sums) {
  const auto vectors = load_pack<uint4, sizeof sums / kChunkBytes>(&sums);
  write_shared(address, vectors.at[0]);
  if constexpr (sizeof sums > kChunkBytes) write_shared(address + later, vectors.at[1]);
}

}  // namespace pyops::cuda::stacks
