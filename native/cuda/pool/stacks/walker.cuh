#pragma once

#include "cuda/pool/stacks/addresses.cuh"
#include "cuda/pool/stacks/header.cuh"
#include "cuda/pool/stacks/lanes.cuh"

namespace pyops::cuda::stacks {

// Reads or writes the vectors of a box in an array.
template <class T>
class Walker {
 public:
  using Lanes = StackLanes<T>;
  using Word = typename Lanes::Word;
  static constexpr int kLanes = Lanes::kLanes;

  // As it was loaded, so that nothing waits for it yet.
  struct Fetched {
    Word words[kLanes];
  };

  __device__ __forceinline__ Walker(const StackPlan& plan, Box box, const void* array,
                                    uint32_t seat)
      : walk_(plan.walks[box]), lane_bytes_(pinned(walk_.lane_bytes)) {
    const Origin origin = load_pack<Origin, 1>(&header().origins[box]).at[0];
    Walk::Weights at{0, origin.along_lanes, origin.shared, 0};
    left_ = origin.end;
    bool exists = static_cast<int>(seat) < walk_.seats;
#pragma unroll
    for (int n = 0; n < kBoxAxes; ++n) {
      if (n > 1 && n >= walk_.digit_count) break;
      const Walk::Digit& axis = walk_.digits[n];
      const int digit = n < kBoxAxes - 1 ? axis.seats.take_digit(seat) : seat;
      exists = exists & (digit < origin.counts[n]);
      if (n == walk_.stepped_digit) left_ -= digit;
      at.array += digit * axis.weights.array;
      at.along_lanes += digit * axis.weights.along_lanes;
      at.shared += digit * axis.weights.shared;
      at.along_pass += digit * axis.weights.along_pass;
    }
    first_lane_ = settled(reinterpret_cast<uint64_t>(array) +
                          (origin.array + static_cast<uint32_t>(at.array)) * sizeof(T));
    along_lanes_ = settled(at.along_lanes);
    left_ = settled(exists ? left_ : 0);
    first_shared = at.shared;
    along_pass = at.along_pass;
  }

  [[nodiscard]] __device__ __forceinline__ bool is_done() const { return left_ <= 0; }

  __device__ __forceinline__ void step() {
    left_ -= walk_.step;
    first_lane_ += uint64_t{static_cast<uint32_t>(walk_.per_step.array)} * sizeof(T);
    along_lanes_ += walk_.per_step.along_lanes;
  }

  // With `whole`, the lanes are neighbours in an aligned vector.
  __device__ __forceinline__ void fetch(bool whole, Fetched& fetched, Word absent) const {
    if (whole) {
      Pack<Word, kPackedWords> pack{};
      if (has_lane(0)) pack = read_global<decltype(pack)>(first_lane_);
#pragma unroll
      for (int w = 0; w < kPackedWords; ++w) fetched.words[w] = pack.at[w];
    } else {
      for_each_lane([&](int lane, uint64_t from, bool exists) {
        fetched.words[lane] = exists ? read_global<Word, sizeof(T)>(from) : absent;
      });
    }
  }

  static __device__ __forceinline__ typename Lanes::Vector vector_of(bool whole,
                                                                     const Fetched& fetched) {
    if (!whole) return Lanes::joined(fetched.words);
    Pack<Word, kPackedWords> pack;
#pragma unroll
    for (int w = 0; w < kPackedWords; ++w) pack.at[w] = fetched.words[w];
    return Lanes::widened(load_pack<T, kLanes>(&pack));
  }

  // A step is shorter than a load from memory takes. This asks for one lane of a later step, and
  // the thread's neighbours ask for the others.
  __device__ __forceinline__ void prefetch() const {
    constexpr int kAhead = 2;
    const int lane = threadIdx.x % kLanes;
    if (left_ <= kAhead * walk_.step || !has_lane(lane, kAhead)) return;
    prefetch_global(first_lane_ +
                    uint64_t{static_cast<uint32_t>(kAhead * walk_.per_step.array)} * sizeof(T) +
                    uint64_t{lane_bytes_} * lane);
  }

  __device__ __forceinline__ void store(bool whole, const typename Lanes::Sums& sums) const {
    const auto elements = Lanes::narrowed(sums);
    const auto pack = load_pack<Word, kPackedWords>(&elements);
    if (whole) {
      if (has_lane(0)) write_global(first_lane_, pack);
    } else {
      constexpr int kPerWord = kLanes / kPackedWords;
      for_each_lane([&](int lane, uint64_t to, bool exists) {
        if (exists)
          write_global<Word, sizeof(T)>(
              to, pack.at[lane / kPerWord] >> lane % kPerWord * 8 * sizeof(T));
      });
    }
  }

  // Of the seat.
  int first_shared;
  int along_pass;

 private:
  static constexpr int kPackedWords = kLanes * sizeof(T) / sizeof(Word);

  [[nodiscard]] __device__ __forceinline__ bool has_lane(int lane, int steps = 0) const {
    return along_lanes_ + lane * walk_.lane_step + steps * walk_.per_step.along_lanes <
           static_cast<uint32_t>(walk_.lane_size);
  }

  // Calls `visit(lane, its address, whether it exists)`.
  template <class Visit>
  __device__ __forceinline__ void for_each_lane(const Visit& visit) const {
    const auto visit_all = [&](bool all_exist) {
      uint64_t address = first_lane_;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        visit(lane, address, all_exist || has_lane(lane));
        address = settled(address + lane_bytes_);
      }
    };
    if (kLanes > 2 && (has_lane(0) & has_lane(kLanes - 1))) {
      visit_all(true);
    } else {
      visit_all(false);
    }
  }

  const Walk& walk_;
  uint32_t lane_bytes_;
  uint64_t first_lane_;
  uint32_t along_lanes_;  // wraps round in the padding
  int left_;
};

}  // namespace pyops::cuda::stacks
