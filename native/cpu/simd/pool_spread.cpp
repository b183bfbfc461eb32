// The loops of the gradients of averages and Lp norms.
#include "cpu/pool/spreader.h"
#include "cpu/simd/pool_power.h"
#include "cpu/simd/pool_sums.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

using pool::Recipe;
using pool::Transfer;
using Words = Vector<int32_t>;

#ifdef __AVX2__
constexpr bool kCanShuffle = true;

// Zero where the source is negative.
Words shuffled(Words words, Words sources) {
#ifdef PYOPS_AVX512
  return bit_cast<Words>(_mm512_permutex2var_epi32(
      bit_cast<__m512i>(words), bit_cast<__m512i>(sources), _mm512_setzero_si512()));
#else
  return ~(sources >> 31) & bit_cast<Words>(_mm256_permutevar8x32_epi32(
                                bit_cast<__m256i>(words), bit_cast<__m256i>(sources)));
#endif
}
#else
constexpr bool kCanShuffle = false;
#endif

// Calls `step(from, to, first term, count of terms)` for each step of each line.
template <class Sum, class Step>
void for_each_step(const pool::Expand& job, const Step& step) {
  const int32_t* const counts = job.recipe->term_counts.data();
  const int64_t steps = std::ssize(job.recipe->term_counts);
  const int64_t step_pitch = job.recipe->cells_per_step * job.item;
  for (int64_t line = 0; line < job.lines; ++line) {
    const Sum* from = static_cast<const Sum*>(job.from) + line * job.windows * job.item;
    Sum* to = static_cast<Sum*>(job.to) + line * job.cells * job.item;
    for (int64_t i = 0, first = 0; i < steps; first += counts[i++]) {
      with_tap_count<1, 3>(counts[i],
                           [&](auto count) { step(from, to + i * step_pitch, first, count); });
    }
  }
}

template <class Sum>
[[gnu::flatten]] void expand(const pool::Expand& shared_job) {
  using Sums = Vector<Sum>;
  pool::Expand job = shared_job;
  const Recipe::Term* __restrict terms = job.recipe->terms.data();
#ifdef __AVX2__
  if (!job.recipe->shuffles.empty()) {
    const Recipe::Shuffle* shuffles = job.recipe->shuffles.data();
    return for_each_step<Sum>(job, [&](const Sum* from, Sum* to, int64_t first, auto count) {
      job.ahead.beat();
      Sums sums{};
      for (int64_t n = 0; n < count; ++n) {
        const Recipe::Shuffle& shuffle = shuffles[first + n];
        const Words shares = shuffled(load<Words>(from + terms[first + n].window * job.item),
                                      load<Words>(shuffle.words.data()));
        sums += bit_cast<Sums>(shares) * load<Sums>(shuffle.weights.data());
      }
      store(to, sums);
    });
  }
#endif
  for_each_step<Sum>(job, [&](const Sum* from, Sum* to, int64_t first, auto count) {
    for (int64_t done = 0; done < job.item; done += kLanes<Sum>) {
      job.ahead.beat();
      Sums sums{};
      for (int64_t n = 0; n < count; ++n) {
        const Recipe::Term term = terms[first + n];
        sums += load<Sums>(from + term.window * job.item + done) * static_cast<Sum>(term.weight);
      }
      store(to + done, sums);
    }
  });
}

template <class T, class Sum, Reduction kReduction>
struct Gradient {
  using Values = Widened<T, Sum>;
  using Sums = Vector<Sum>;

  [[gnu::flatten]] static void load_shares(const Transfer& shared_job, const Block& block) {
    const Transfer job = shared_job;
    for_each_vector<Values::kCount>(block, [&](Place at, auto lanes) {
      auto shares = Values::read(static_cast<const T*>(job.operands.dy) + at.operand, lanes);
      for (int part = 0; part < Values::kParts; ++part) {
        const int first = part * kLanes<Sum>;
        if constexpr (kReduction == Reduction::kLp) {
          shares[part] *= lanes.template load<Sums>(job.operands.slopes + at.operand, first);
        } else {
          shares[part] /= static_cast<Sum>(job.divisor);
        }
        lanes.store(static_cast<Sum*>(job.sums) + at.scratch, shares[part], first);
      }
    });
  }

  static Vector<Wide<T>> finished(const Transfer& job, Place at, auto lanes) {
    const Sum* sums = static_cast<const Sum*>(job.sums) + at.scratch;
    if constexpr (kReduction == Reduction::kLp) {
      const auto x = Values::read(static_cast<const T*>(job.operands.x) + at.operand, lanes);
      return Values::joined([&](int first) {
        const Doubles values = x[first / kLanes<Sum>];
        const Doubles sizes = power(magnitude(values), job.p - 1) * load<Sums>(sums + first);
        const auto signs = as_lanes<uint64_t>(values) & kSignOfDouble;
        return values == 0 ? Doubles{} : as_lanes<double>(as_lanes<uint64_t>(sizes) ^ signs);
      });
    } else {
      return Values::joined([&](int first) { return load<Sums>(sums + first); });
    }
  }

  [[gnu::flatten]] static void finish(const Transfer& shared_job, const Block& block) {
    const Transfer job = shared_job;
    const int64_t run = block.run;
    pool::Lookahead ahead = block.ahead;
    for_each_row(block, [&](Place row) {
      write_run<Stored<T>>(static_cast<LaneOf<Stored<T>>*>(job.operands.dx) + row.operand, run,
                           job.streams, [&](int64_t first, auto lanes) {
                             ahead.beat();
                             return narrow<T>(finished(job, row.along_run(first), lanes));
                           });
    });
  }

  static pool::Spreader spreader() {
    return {kVectorBytes,
            sizeof(Sum),
            Values::kCount,
            kCanShuffle,
            kLongestChain<T, Sum>,
            load_shares,
            expand<Sum>,
            finish,
            [] { finish_streaming(); }};
  }
};

std::vector<pool::Spreader> spreaders_for(const PoolProblem& problem) {
  return visit_float(problem.dtype, [&]<class T>(T) -> std::vector<pool::Spreader> {
    if (problem.reduction == Reduction::kAverage) {
      return {Gradient<T, Wide<T>, Reduction::kAverage>::spreader(),
              Gradient<T, double, Reduction::kAverage>::spreader()};
    }
    if constexpr (std::is_same_v<T, double>) {
      return {};
    } else {
      return {Gradient<T, double, Reduction::kLp>::spreader()};
    }
  });
}

}  // namespace
}  // namespace pyops::cpu::PYOPS_LEVEL

namespace pyops::cpu::pool {

template <>
std::vector<Spreader> gradient_spreaders<PYOPS_LEVEL::kLevel>(const PoolProblem& problem) {
  return PYOPS_LEVEL::spreaders_for(problem);
}

}  // namespace pyops::cpu::pool
