// The reducers that average.
#include <limits>

#include "common/pool_plain.h"
#include "cpu/pool/repair.h"
#include "cpu/simd/pool_sums.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

template <class Sum>
Vector<Sum> divisors(const pool::Finish& job, Place at) {
  const auto tabled = load<Vector<float, kLanes<Sum>>>(job.divisors + at.table);
  return convert<Sum>(tabled) * static_cast<Sum>(job.divisor);
}

template <class Sum>
Vector<Sum> quotients(const pool::Finish& job, Place at) {
  return load<Vector<Sum>>(static_cast<const Sum*>(job.scratch) + at.scratch) /
         divisors<Sum>(job, at);
}

template <class Sum>
auto rounded_bits(Vector<Sum> values) {
  return as_lanes<Unsigned<sizeof(Sum)>>(values + kRounder<Sum>);
}

// Adds taps in float32, which is twice as quick, and leaves their sums in float64.
template <class T>
class WidenedSums {
 public:
  using Source = T;
  using Sums = Vector<float>;
  static constexpr int kCount = kLanes<float>;

  explicit WidenedSums(const pool::Gather& /*job*/) {}

  static Sums start(const T* from, auto lanes, uint32_t /*tag*/) {
    return Values::load(from, lanes);
  }

  static Sums add(Sums sums, const T* from, auto lanes, uint32_t /*tag*/) {
    return sums + Values::load(from, lanes);
  }

  void put(Sums sums, void* scratch, int64_t element, auto lanes) {
    // NOLINTNEXTLINE(misc-redundant-expression): zero only if finite
    not_finite_ |= as_lanes<uint8_t>(sums - sums);
    const auto [low, high] = Values::split(sums);
    lanes.store(static_cast<double*>(scratch) + element, low);
    lanes.store(static_cast<double*>(scratch) + element, high, kLanes<double>);
  }

  [[nodiscard]] bool needs_repair() const { return nonzero_bytes(not_finite_) != 0; }

 private:
  using Values = Widened<T, double>;

  Vector<uint8_t> not_finite_{};
};

template <class T, class Sum>
struct FloatAverage {
  using Values = Widened<T, Sum>;
  using Parts = typename Values::Parts;
  static constexpr bool kMayOverflow = Values::kParts == 1 && !std::is_same_v<T, Float16>;

  explicit FloatAverage(const pool::Reducer& /*reducer*/) {}

  Parts operator()(const T* from, auto lanes) const { return Values::read(from, lanes); }

  [[gnu::flatten]] static bool finish(const pool::Finish& shared_job, const Block& block) {
    const pool::Finish job = shared_job;
    Vector<uint8_t> not_finite{};
    for_each_vector<Values::kCount>(block, [&](Place at, auto lanes) {
      const auto averages =
          Values::joined([&](int first) { return quotients<Sum>(job, at.along_run(first)); });
      if constexpr (kMayOverflow) {
        // NOLINTNEXTLINE(misc-redundant-expression): zero only if finite
        not_finite |= as_lanes<uint8_t>(lanes.clear_rest(averages - averages));
      }
      lanes.store(static_cast<T*>(job.y) + at.operand, narrow<T>(averages));
    });
    return nonzero_bytes(not_finite) != 0;
  }

  // In float32 if that is accurate and doesn't overflow.
  static bool gather_widened(const pool::Gather& job, const Block& block) {
    if (job.taps >= kLongestChain<T, float> || gather_loop<WidenedSums<T>>(job, block))
      gather_loop<Summation<T, Sum, FloatAverage>>(job, block);
    return false;
  }

  static pool::Reducer reducer() {
    pool::Reducer reducer = Summation<T, Sum, FloatAverage>::reducer();
    if constexpr (Values::kParts > 1) {
      reducer.gather = gather_widened;
      reducer.most_quick_taps = kLongestChain<T, float> - 1;
    }
    reducer.longest_chain = kLongestChain<T, Sum>;
    reducer.repair = pool::redo_overflowed_averages;
    return reducer;
  }
};

// Integers of either sign, summed as floats. With two bits to spare the sum is exact, and the
// quotient can't round onto a tie.
template <class Bits, class Sum>
class IntegerAverage {
 public:
  using Parts = typename Widened<float, Sum>::Parts;

  explicit IntegerAverage(const pool::Reducer& reducer)
      : flip_(static_cast<uint32_t>(reducer.order.flip) ^ kTopBit),
        bias_(static_cast<Sum>(kTopBit) - static_cast<Sum>(reducer.order.flip)) {}

  Parts operator()(const Bits* from, auto lanes) const {
    const auto stored = lanes.template load<Vector<Bits, kLanes<uint32_t>>>(from);
    const auto words = as_lanes<int32_t>(convert<uint32_t>(stored) ^ flip_);
    if constexpr (std::is_same_v<Sum, float>) {
      return {convert<Sum>(words) + bias_};
    } else {
      return {convert<Sum>(half_of<0>(words)) + bias_, convert<Sum>(half_of<1>(words)) + bias_};
    }
  }

  [[gnu::flatten]] static bool finish(const pool::Finish& shared_job, const Block& block) {
    const pool::Finish job = shared_job;
    for_each_vector<kCount>(block, [&](Place at, auto lanes) {
      const auto rounded = rounded_bits<Sum>(quotients<Sum>(job, at));
      lanes.store(static_cast<Bits*>(job.y) + at.operand, convert<Bits>(rounded));
    });
    return false;
  }

  static pool::Reducer reducer(pyops_dtype dtype) {
    pool::Reducer reducer = Summation<Bits, Sum, IntegerAverage>::reducer();
    reducer.order = pool::key_order(dtype, Reduction::kMax);
    reducer.most_taps = static_cast<double>(int64_t{1} << (kDigits - 2 - 8 * sizeof(Bits)));
    return reducer;
  }

 private:
  static constexpr int kCount = kLanes<Sum>;
  static constexpr int kDigits = std::numeric_limits<Sum>::digits;
  // Vectors convert only from signed words.
  static constexpr uint32_t kTopBit = sizeof(Bits) == sizeof(uint32_t) ? 1U << 31 : 0;

  uint32_t flip_;
  Sum bias_;
};

// Bytes of either sign, summed in 16 bits: twice as many to a vector as floats are.
class ByteAverage {
 public:
  using Sums = Vector<uint16_t>;
  using Parts = std::array<Sums, 1>;

  explicit ByteAverage(const pool::Reducer& reducer)
      : sign_(static_cast<uint16_t>(reducer.order.flip)) {}

  Parts operator()(const uint8_t* from, auto lanes) const {
    const auto bytes = lanes.template load<Vector<uint8_t, kLanes<uint16_t>>>(from);
    return {(convert<uint16_t>(bytes) ^ sign_) - sign_};
  }

  [[gnu::flatten]] static bool finish(const pool::Finish& shared_job, const Block& block) {
    constexpr int kHalf = kLanes<float>;
    const pool::Finish job = shared_job;
    const auto sign = static_cast<int32_t>(job.reducer->order.flip << 8);
    for_each_vector<2 * kHalf>(block, [&](Place at, auto lanes) {
      const auto half = [&](Place first) {
        const uint16_t* from = static_cast<const uint16_t*>(job.scratch) + first.scratch;
        const auto bits = as_lanes<int32_t>(convert<uint32_t>(load<Vector<uint16_t, kHalf>>(from)));
        const auto sums = convert<float>((bits ^ sign) - sign);
        return as_lanes<uint16_t>(rounded_bits<float>(sums / divisors<float>(job, first)));
      };
      const Sums averages = alternate_lanes<0>(half(at), half(at.along_run(kHalf)));
      lanes.store(static_cast<uint8_t*>(job.y) + at.operand, convert<uint8_t>(averages));
    });
    return false;
  }

  static pool::Reducer reducer(pyops_dtype dtype) {
    pool::Reducer reducer = Summation<uint8_t, uint16_t, ByteAverage>::reducer();
    reducer.order = pool::key_order(dtype, Reduction::kMax);
    reducer.most_taps = 256;
    return reducer;
  }

 private:
  uint16_t sign_;
};

// Integers of either sign whose sums no float holds. The accumulator is two 64-bit sums: of the
// values' low 32 bits, and of the rest.
template <class Bits>
class LongAverage {
 public:
  using Source = Bits;
  using Lanes = Vector<uint64_t>;
  static constexpr int kCount = kLanes<uint64_t>;

  struct Sums {
    Lanes low;
    Lanes high;
  };

  explicit LongAverage(const pool::Gather& job) : flip_(job.reducer->order.flip) {}

  Sums start(const Bits* from, auto lanes, uint32_t /*tag*/) const {
    const Lanes keys = convert<uint64_t>(lanes.template load<Vector<Bits, kCount>>(from)) ^ flip_;
    return {(keys & UINT32_MAX) - (flip_ & UINT32_MAX), (keys >> 32) - (flip_ >> 32)};
  }

  Sums add(Sums sums, const Bits* from, auto lanes, uint32_t tag) const {
    const Sums next = start(from, lanes, tag);
    return {sums.low + next.low, sums.high + next.high};
  }

  static void put(Sums sums, void* scratch, int64_t element, auto lanes) {
    uint64_t* pairs = static_cast<uint64_t*>(scratch) + 2 * element;
    (lanes * 2).store(pairs, interleave<0>(sums.low, sums.high));
    (lanes * 2).store(pairs, interleave<1>(sums.low, sums.high), kCount);
  }

  static bool needs_repair() { return false; }

  // Long division in float64, by digits of 32 bits.
  [[gnu::flatten]] static bool finish(const pool::Finish& shared_job, const Block& block) {
    using Doubles = Vector<double>;
    const auto rounder_bits = bit_cast<uint64_t>(kRounder<double>);
    const auto real = [=](Lanes whole) {
      return bit_cast<Doubles>(whole + rounder_bits) - kRounder<double>;
    };
    const pool::Finish job = shared_job;
    for_each_vector<kCount>(block, [&](Place at, auto lanes) {
      const uint64_t* pairs = static_cast<const uint64_t*>(job.scratch) + 2 * at.scratch;
      const auto first = load<Lanes>(pairs);
      const auto second = load<Lanes>(pairs + kCount);
      const Doubles low = real(alternate_lanes<0>(first, second));
      const Doubles high = real(alternate_lanes<1>(first, second));
      const Doubles by = divisors<double>(job, at);
      const Doubles upper = high / by + kRounder<double>;
      const Doubles lower =
          ((high - (upper - kRounder<double>)*by) * 0x1p32 + low) / by + kRounder<double>;
      const Lanes quotient =
          (bit_cast<Lanes>(upper) << 32) + (bit_cast<Lanes>(lower) - rounder_bits);
      lanes.store(static_cast<Bits*>(job.y) + at.operand, convert<Bits>(quotient));
    });
    return false;
  }

  static bool finish_any(const pool::Finish& job, const Block& block) {
    for_each_row(block, [&](Place row) {
      const auto* pairs = static_cast<const char*>(job.scratch) + row.scratch * kPairBytes;
      for (int64_t i = 0; i < block.run; ++i) {
        const auto [low, high] = load<std::array<int64_t, 2>>(pairs + i * kPairBytes);
        const auto divisor = static_cast<int64_t>(job.divisor * job.divisors[row.table + i]);
        const __int128 sum = static_cast<__int128>(high) * (int64_t{1} << 32) + low;
        static_cast<Bits*>(job.y)[row.operand + i] =
            static_cast<Bits>(rounded_quotient<__int128>(sum, divisor));
      }
    });
    return false;
  }

  static pool::Reducer reducer(pyops_dtype dtype) {
    pool::Reducer reducer = reducer_of<LongAverage, Add<uint64_t>>(kPairBytes);
    reducer.finish = finish_any;
    reducer.order = pool::key_order(dtype, Reduction::kMax);
    reducer.most_taps = INT32_MAX;
    return reducer;
  }

  // With so few taps, the second dividend is exact, and its quotient can't round onto a tie.
  static pool::Reducer short_window_reducer(pyops_dtype dtype) {
    pool::Reducer quick = reducer(dtype);
    quick.finish = finish;
    quick.most_taps = 1 << 18;
    return quick;
  }

 private:
  static constexpr int kPairBytes = 2 * sizeof(uint64_t);

  uint64_t flip_;
};

std::vector<pool::Reducer> reducers_for(pyops_dtype dtype) {
  return visit_summable(dtype, [&]<class T>(T) -> std::vector<pool::Reducer> {
    if constexpr (!std::is_integral_v<T>) {
      return {FloatAverage<T, Wide<T>>::reducer(), FloatAverage<T, double>::reducer()};
    } else if constexpr (sizeof(T) == 1) {
      return {ByteAverage::reducer(dtype), IntegerAverage<T, float>::reducer(dtype),
              IntegerAverage<T, double>::reducer(dtype)};
    } else if constexpr (sizeof(T) < sizeof(float)) {
      return {IntegerAverage<T, float>::reducer(dtype), IntegerAverage<T, double>::reducer(dtype)};
    } else if constexpr (sizeof(T) < sizeof(double)) {
      return {IntegerAverage<T, double>::reducer(dtype), LongAverage<T>::reducer(dtype)};
    } else {
      return {LongAverage<T>::short_window_reducer(dtype), LongAverage<T>::reducer(dtype)};
    }
  });
}

}  // namespace
}  // namespace pyops::cpu::PYOPS_LEVEL

namespace pyops::cpu::pool {

template <>
std::vector<Reducer> average_reducers<PYOPS_LEVEL::kLevel>(pyops_dtype dtype) {
  return PYOPS_LEVEL::reducers_for(dtype);
}

}  // namespace pyops::cpu::pool
