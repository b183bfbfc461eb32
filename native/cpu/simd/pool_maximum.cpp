// The reducers that keep the greatest key, with or without its position. Maxima, minima and dtypes
// of one size share their code, and differ only in a KeyOrder.
#include "cpu/pool/repair.h"
#include "cpu/simd/pool_keys.h"
#include "cpu/simd/pool_reduce.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

// The accumulator is the key.
template <class Bits>
class Maximum {
 public:
  using Source = Bits;
  using Lanes = Vector<Bits>;
  static constexpr int kCount = kLanes<Bits>;

  struct Merge {
    using Lanes = Vector<Bits>;
    explicit Merge(uint32_t /*tag_step*/) {}
    Lanes operator()(Lanes earlier, Lanes later) const { return lane_max(earlier, later); }
  };

  explicit Maximum(const pool::Gather& job) : coder_(job.reducer->order) {}

  Lanes start(const Bits* from, auto lanes, uint32_t /*tag*/) const {
    return coder_.encode(lanes.template load<Lanes>(from));
  }

  Lanes add(Lanes best, const Bits* from, auto lanes, uint32_t tag) const {
    return lane_max(best, start(from, lanes, tag));
  }

  static void put(Lanes best, void* scratch, int64_t element, auto lanes) {
    lanes.store(static_cast<Bits*>(scratch) + element, best);
  }

  static bool needs_repair() { return false; }

  [[gnu::flatten]] static bool finish(const pool::Finish& job, const Block& block) {
    const KeyCoder<Bits, kCount> coder(job.reducer->order);
    const auto* keys = static_cast<const Bits*>(job.scratch);
    auto* y = static_cast<Bits*>(job.y);
    for_each_vector<kCount>(block, [&](Place at, auto lanes) {
      lanes.store(y + at.operand, coder.decode(load<Lanes>(keys + at.scratch)));
    });
    return false;
  }

  static pool::Reducer reducer() { return reducer_of<Maximum, Merge>(sizeof(Bits)); }

 private:
  KeyCoder<Bits, kCount> coder_;
};

// The accumulator is two Words that compare as one number: the key above the tag. The tag's top
// bit is set, so that the least key still beats padding.
template <class Word>
struct Tagged {
  // Only AVX-512 has a maximum of 64-bit integers. Elsewhere the pair moves down two bits and gains
  // an exponent, which makes it a normal float64 that beats padding.
  static constexpr bool kIsFloat = sizeof(Word) == sizeof(uint32_t) && kLevel != SimdLevel::kAvx512;
  static constexpr uint64_t kLeastFloat = uint64_t{1} << 52;
  static constexpr int kTagBits = lesser<int>(8 * sizeof(Word), 32) - (kIsFloat ? 2 : 1);
  static constexpr Word kPresent = Word{1} << kTagBits;
  static constexpr bool kFitsLane = sizeof(Word) < sizeof(uint64_t);
  using Lanes = Vector<Unsigned<2 * sizeof(Word)>>;
  using Words = Vector<Word>;

  explicit Tagged(uint32_t step) : tag_step(splat<Lanes>(step)) {
    if constexpr (!kFitsLane) tag_step = interleave<0>(tag_step, Lanes{});
  }

  // The accumulators of the low (0) or high (1) half of the lanes.
  template <int kHalf>
  static Words pairs_of(Words keys, Words tags) {
    if constexpr (kIsFloat) {
      const auto pairs = bit_cast<Lanes>(interleave<kHalf>(tags << 2, keys));
      return bit_cast<Words>((pairs >> 2) + kLeastFloat);
    }
    return interleave<kHalf>(tags | kPresent, keys);
  }

  static Words keys_of(const Word* pairs) {
    const auto upright = [](const Word* from) {
      if constexpr (kIsFloat) return bit_cast<Words>((load<Lanes>(from) - kLeastFloat) << 2);
      return load<Words>(from);
    };
    return alternate_lanes<1>(upright(pairs), upright(pairs + kLanes<Word>));
  }

  Lanes operator()(Lanes earlier, Lanes later) const {
    earlier += tag_step;
    if constexpr (kIsFloat) {
      return bit_cast<Lanes>(lane_max(as_lanes<double>(earlier), as_lanes<double>(later)));
    }
    if constexpr (kFitsLane) return lane_max(earlier, later);
    // Each pair's tag (0) or key (1) in both its lanes. As words, so that no shuffle is a long one.
    const auto both = []<int kPart>(auto flags) {
      const auto words = as_lanes<int32_t>(flags);
      constexpr auto kSource = [](int i) { return i / 4 * 4 + 2 * kPart + i % 2; };
      return as_lanes<int64_t>(shuffle<kLanes<int32_t>, kSource>(words, words));
    };
    const auto is_greater = as_lanes<int64_t>(earlier > later);
    const auto wins = is_greater | (as_lanes<int64_t>(earlier == later) &
                                    both.template operator()<0>(is_greater));
    return bit_cast<Lanes>(both.template operator()<1>(wins) < 0 ? as_lanes<int64_t>(earlier)
                                                                 : as_lanes<int64_t>(later));
  }

  // A register of the first 32 bits of items that are `kWords` times as wide.
  template <int kWords>
  static Vector<uint32_t> first_words(const char* items) {
    if constexpr (kWords == 1) {
      return load<Vector<uint32_t>>(items);
    } else {
      return alternate_lanes<0>(first_words<kWords / 2>(items),
                                first_words<kWords / 2>(items + kWords / 2 * kVectorBytes));
    }
  }

  template <class Index>
  static void locate_as(const pool::Locate job, const Block& block) {
    constexpr int kCount = kLanes<uint32_t>;
    for_each_vector<kCount>(block, [&](Place at, auto lanes) {
      const char* items = static_cast<const char*>(job.scratch) + at.scratch * 2 * sizeof(Word);
      const auto tags = first_words<sizeof(Word) / 2>(items) & uint32_t{kPresent - 1};
      auto offsets = -(tags * job.weight[2] + (tags >> job.shift[1]) * job.weight[1] +
                       (tags >> job.shift[0]) * job.weight[0]);
      if constexpr (sizeof(Index) >= sizeof(int32_t)) {
        offsets += load<Vector<uint32_t>>(job.window_cells + at.table);
      }
      Index* index = static_cast<Index*>(job.index) + at.operand;
      if constexpr (sizeof(Index) == sizeof(int64_t)) {
        const auto signed_offsets = as_lanes<int32_t>(offsets);
        lanes.store(index, convert<int64_t>(half_of<0>(signed_offsets)) + at.cell);
        lanes.store(index, convert<int64_t>(half_of<1>(signed_offsets)) + at.cell, kCount / 2);
      } else {
        lanes.store(index, convert<Index>(offsets + static_cast<uint32_t>(at.cell)));
      }
    });
  }

  [[gnu::flatten]] static void locate(const pool::Locate& job, const Block& block) {
    visit_unsigned(job.index_bytes, [&]<class Index>(Index) { locate_as<Index>(job, block); });
  }

  Lanes tag_step;
};

template <class Bits, class Word>
class Argmax {
 public:
  using Source = Bits;
  static constexpr int kCount = kLanes<Word>;
  using Keys = Vector<Bits, kCount>;
  using Words = Vector<Word>;

  struct Best {
    Words keys;
    Words tags;
  };

  explicit Argmax(const pool::Gather& job) : coder_(job.reducer->order) {}

  Best start(const Bits* from, auto lanes, uint32_t tag) {
    const Keys exact = coder_.encode(lanes.template load<Keys>(from));
    const Keys keys = coder_.merge_ties(exact);
    lost_bits_ |= exact ^ keys;
    return {convert<Word>(keys), splat<Words>(static_cast<Word>(tag))};
  }

  Best add(Best best, const Bits* from, auto lanes, uint32_t tag) {
    const Best next = start(from, lanes, tag);
    // Only AVX-512 orders unsigned lanes in one instruction.
    const Words keys = lane_max(best.keys, next.keys);
    return {keys, keys == best.keys ? best.tags : next.tags};
  }

  static void put(Best best, void* scratch, int64_t element, auto lanes) {
    Word* pairs = static_cast<Word*>(scratch) + 2 * element;
    (lanes * 2).store(pairs, Tagged<Word>::template pairs_of<0>(best.keys, best.tags));
    (lanes * 2).store(pairs, Tagged<Word>::template pairs_of<1>(best.keys, best.tags), kCount);
  }

  [[nodiscard]] bool needs_repair() const { return nonzero_bytes(convert<Word>(lost_bits_)) != 0; }

  [[gnu::flatten]] static bool finish(const pool::Finish& job, const Block& block) {
    const KeyCoder<Bits, kCount> coder(job.reducer->order);
    const auto* pairs = static_cast<const Word*>(job.scratch);
    auto* y = static_cast<Bits*>(job.y);
    for_each_vector<kCount>(block, [&](Place at, auto lanes) {
      const Words keys = Tagged<Word>::keys_of(pairs + 2 * at.scratch);
      lanes.store(y + at.operand, coder.decode(convert<Bits>(keys)));
    });
    return false;
  }

  static pool::Reducer reducer() {
    pool::Reducer reducer = reducer_of<Argmax, Tagged<Word>>(2 * sizeof(Word));
    reducer.most_tag_bits = Tagged<Word>::kTagBits;
    reducer.locate = Tagged<Word>::locate;
    reducer.repair = pool::restore_tied_bits;
    return reducer;
  }

 private:
  KeyCoder<Bits, kCount> coder_;
  Keys lost_bits_{};
};

template <class Reduce>
pool::Reducer with_order(const pool::KeyOrder& order) {
  pool::Reducer reducer = Reduce::reducer();
  reducer.finish = Reduce::finish;
  reducer.idempotent = true;
  reducer.order = order;
  return reducer;
}

pool::Reducer greatest_key_reducer(const PoolProblem& problem, const pool::KeyOrder& order) {
  return visit_unsigned(bytes_of(problem.dtype), [&]<class Bits>(Bits) {
    if (problem.index_bytes == 0) return with_order<Maximum<Bits>>(order);
    if constexpr (sizeof(Bits) <= sizeof(uint16_t)) {
      if (pool::tag_bits(problem) <= Tagged<uint16_t>::kTagBits) {
        return with_order<Argmax<Bits, uint16_t>>(order);
      }
    }
    return with_order<Argmax<Bits, Unsigned<greater(sizeof(Bits), sizeof(uint32_t))>>>(order);
  });
}

}  // namespace
}  // namespace pyops::cpu::PYOPS_LEVEL

namespace pyops::cpu::pool {

template <>
Reducer extreme_reducer<PYOPS_LEVEL::kLevel>(const PoolProblem& problem) {
  return PYOPS_LEVEL::greatest_key_reducer(problem, key_order(problem.dtype, problem.reduction));
}

}  // namespace pyops::cpu::pool
