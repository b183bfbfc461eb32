// What the loops that add share: floats as wider sums, and the reducer round a kind of term.
#pragma once

#include "cpu/simd/pool_reduce.h"

namespace pyops::cpu::PYOPS_LEVEL {

// The roundings in a row that sums of T may take. In float32 each errs by up to 2^-24 of the
// magnitudes: 32 stay under 2e-6, and 512 far under the last place of a 16-bit float.
template <class T, class Sum>
inline constexpr int64_t kLongestChain =
    std::is_same_v<Sum, double> ? INT64_MAX : (std::is_same_v<T, float> ? 32 : 512);

// One register of Wide<T>, as one or two of Sum.
template <class T, class Sum>
struct Widened {
  static constexpr int kCount = kLanes<Wide<T>>;
  static constexpr int kParts = kCount / kLanes<Sum>;
  using Parts = std::array<Vector<Sum>, kParts>;

  static Vector<Wide<T>> load(const T* from, auto lanes) {
    return widen<T>(lanes.template load<Stored<T>>(from));
  }

  static Parts read(const T* from, auto lanes) { return split(load(from, lanes)); }

  static Parts split(Vector<Wide<T>> values) {
    if constexpr (kParts == 1) {
      return {values};
    } else {
      return {convert<Sum>(half_of<0>(values)), convert<Sum>(half_of<1>(values))};
    }
  }

  // Rounds `part(its first lane)` for each part.
  template <class Part>
  static Vector<Wide<T>> joined(const Part& part) {
    if constexpr (kParts == 1) {
      return part(0);
    } else {
      return join<Vector<float>>(convert<float>(part(0)), convert<float>(part(kLanes<Sum>)));
    }
  }
};

template <class Sum>
struct Add {
  using Lanes = Vector<Sum>;
  explicit Add(uint32_t /*tag_step*/) {}
  Lanes operator()(Lanes earlier, Lanes later) const { return earlier + later; }
};

// The accumulator is a Sum. `Terms` is made from the Reducer, and reads `Parts` of terms from x.
template <class T, class Sum, class Terms>
class Summation {
 public:
  using Source = T;
  using Sums = typename Terms::Parts;
  static constexpr int kParts = std::tuple_size_v<Sums>;
  static constexpr int kCount = kParts * kLanes<Sum>;
  static constexpr bool kIsSlow = requires { requires Terms::kIsSlow; };

  explicit Summation(const pool::Gather& job) : terms_(*job.reducer) {}

  Sums start(const T* from, auto lanes, uint32_t /*tag*/) { return terms_(from, lanes); }

  Sums add(Sums sums, const T* from, auto lanes, uint32_t /*tag*/) {
    const Sums next = terms_(from, lanes);
    for (int part = 0; part < kParts; ++part) sums[part] += next[part];
    return sums;
  }

  static void put(Sums sums, void* scratch, int64_t element, auto lanes) {
    for (int part = 0; part < kParts; ++part) {
      lanes.store(static_cast<Sum*>(scratch) + element, sums[part], part * kLanes<Sum>);
    }
  }

  [[nodiscard]] bool needs_repair() const {
    if constexpr (requires { terms_.needs_repair(); }) return terms_.needs_repair();
    return false;
  }

  static pool::Reducer reducer() {
    pool::Reducer reducer = reducer_of<Summation, Add<Sum>>(sizeof(Sum));
    reducer.finish = Terms::finish;
    return reducer;
  }

 private:
  Terms terms_;
};

}  // namespace pyops::cpu::PYOPS_LEVEL
