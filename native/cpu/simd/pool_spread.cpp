// The loops of the gradients of averages and Lp norms.
#include "cpu/pool/spreader.h"
#include "cpu/simd/pool_power.h"
#include "cpu/simd/pool_range.h"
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

// Writes vectors of sums with a few terms, which stay in registers.
template <class Sum, class Term, int kTerms>
class FewTerms {
 public:
  template <class Make>
  explicit FewTerms(const Make& make) {
    for (int n = 0; n < kTerms; ++n) terms_[n] = make(n);
  }

  void put(const Sum* from, Sum* to, auto lanes) const {
    Vector<Sum> sums{};
    for (const Term& term : terms_) sums += term(from);
    lanes.store(to, sums);
  }

  void flush(auto /*lanes*/) const {}

 private:
  std::array<Term, kTerms> terms_;
};

// The same for many terms. Each is made once for several vectors, whose sums run side by side.
template <class Sum, class Make>
class ManyTerms {
 public:
  ManyTerms(const Make& make, int64_t terms) : make_(make), terms_(terms) {}

  void put(const Sum* from, Sum* to, auto lanes) {
    from_[waiting_] = from;
    to_[waiting_] = to;
    if (++waiting_ == kVectors) flush(lanes);
  }

  void flush(auto lanes) {
    if (waiting_ == 0) return;
    // Only the last can be repeated, as it may overwrite the end of the one before.
    for (; waiting_ < kVectors; ++waiting_) {
      from_[waiting_] = from_[waiting_ - 1];
      to_[waiting_] = to_[waiting_ - 1];
    }
    waiting_ = 0;
    std::array<Vector<Sum>, kVectors> sums{};
    for (int64_t n = 0; n < terms_; ++n) {
      const auto term = make_(n);
      for (int i = 0; i < kVectors; ++i) sums[i] += term(from_[i]);
    }
    for (int i = 0; i < kVectors; ++i) lanes.store(to_[i], sums[i]);
  }

 private:
  static constexpr int kVectors = 6;

  const Make& make_;
  int64_t terms_;
  std::array<const Sum*, kVectors> from_{};
  std::array<Sum*, kVectors> to_{};
  int waiting_ = 0;
};

// Takes a block of steps with the same terms. `make(n)` gives a function from a place among the
// windows to the nth term's share.
template <class Sum, class Make>
void take_steps(const Block block, int64_t term_count, const Make& make, const Sum* from, Sum* to,
                pool::Lookahead& ahead) {
  const auto write = [&](auto terms) {
    for_each_vector<kLanes<Sum>>(block, ahead, [&](Place at, auto lanes) {
      terms.put(from + at.operand, to + at.scratch, lanes);
    });
    if (block.run < kLanes<Sum>) return terms.flush(FirstLanes{block.run});
    terms.flush(AllLanes{});
  };
  with_tap_count<0, 7>(term_count, [&]<class Count>(Count count) {
    if constexpr (std::is_integral_v<Count>) {
      write(ManyTerms<Sum, Make>(make, count));
    } else {
      write(FewTerms<Sum, decltype(make(0)), Count::value>(make));
    }
  });
}

template <class Sum>
struct Share {
  int64_t offset;
  Vector<Sum> weights;

  Vector<Sum> operator()(const Sum* from) const {
    return load<Vector<Sum>>(from + offset) * weights;
  }
};

#ifdef __AVX2__
template <class Sum>
struct ShuffledShare {
  int64_t offset;
  Vector<Sum> weights;
  Words sources;

  Vector<Sum> operator()(const Sum* from) const {
    return bit_cast<Vector<Sum>>(shuffled(load<Words>(from + offset), sources)) * weights;
  }
};
#endif

// Takes each step on all lines at once.
template <class Sum>
[[gnu::flatten]] void expand(const pool::Expand& shared_job) {
  const pool::Expand job = shared_job;
  const Recipe& recipe = *job.recipe;
  const int64_t item = job.item;
  const int64_t to_pitch = job.cells * item;
  const int64_t step_pitch = recipe.cells_per_step * item;
  const auto* from = static_cast<const Sum*>(job.from);
  auto* to = static_cast<Sum*>(job.to);
  pool::Lookahead ahead = job.ahead;
  int64_t first_term = 0;
  int64_t first_sum = 0;
  for (const Recipe::Steps steps : recipe.steps) {
    Block block{.origin = {first_sum},
                .groups = {job.lines, {to_pitch, job.windows * item}},
                .rows = {steps.count, {step_pitch, steps.advance * item}},
                .run = lesser(step_pitch, to_pitch - first_sum)};
    // Whole vectors are faster, and later steps overwrite what those add to a line.
    if (first_sum + (steps.count - 1) * step_pitch + kLanes<Sum> <= to_pitch)
      block.run = greater<int64_t>(block.run, kLanes<Sum>);
    if (steps.count < job.lines && steps.count < kLanes<Sum>) std::swap(block.groups, block.rows);
    const Recipe::Term* terms = recipe.terms.data() + first_term;
    if (steps.shuffles) {
#ifdef __AVX2__
      const auto make = [=, shuffles = recipe.shuffles.data() + first_term](int64_t n) {
        return ShuffledShare<Sum>{terms[n].window * item,
                                  load<Vector<Sum>>(shuffles[n].weights.data()),
                                  load<Words>(shuffles[n].words.data())};
      };
      take_steps<Sum>(block, steps.terms, make, from, to, ahead);
#endif
    } else {
      const auto make = [=](int64_t n) {
        return Share<Sum>{terms[n].window * item,
                          splat<Vector<Sum>>(static_cast<Sum>(terms[n].weight))};
      };
      take_steps<Sum>(block, steps.terms, make, from, to, ahead);
    }
    first_term += steps.terms;
    first_sum += steps.count * step_pitch;
  }
}

template <class T, class Sum, Reduction kReduction>
struct Gradient {
  using Values = Widened<T, Sum>;
  using Sums = Vector<Sum>;

  static constexpr bool kIsLp = kReduction == Reduction::kLp;

  [[gnu::flatten]] static void load_shares(const Transfer& shared_job, const Block& block) {
    const Transfer job = shared_job;
    const auto* slopes = static_cast<const Sum*>(job.operands.slopes);
    const auto share = static_cast<Sum>(1 / job.divisor);
    RangeCheck<Wide<T>> range(job.safe_magnitude);
    for_each_vector<Values::kCount>(block, [&](Place at, auto lanes) {
      const auto dy = Values::load(static_cast<const T*>(job.operands.dy) + at.operand, lanes);
      if constexpr (kIsLp) range.note(dy);
      auto shares = Values::split(dy);
      for (int part = 0; part < Values::kParts; ++part) {
        const int first = part * kLanes<Sum>;
        if constexpr (!kIsLp) {
          shares[part] *= share;
        } else if (slopes != nullptr) {
          shares[part] *= lanes.template load<Sums>(slopes + at.operand, first);
        }
        lanes.store(static_cast<Sum*>(job.sums) + at.scratch, shares[part], first);
      }
    });
    if (kIsLp && range.has_failed()) *job.operands.out_of_range = true;
  }

  static Vector<Wide<T>> finished(const Transfer& job, const Power& power, Place at, auto lanes) {
    const Sum* sums = static_cast<const Sum*>(job.sums) + at.scratch;
    if constexpr (kIsLp) {
      const auto x = Values::read(static_cast<const T*>(job.operands.x) + at.operand, lanes);
      return Values::joined([&](int first) {
        const Sums values = x[first / kLanes<Sum>];
        const Sums sizes = power.of_magnitude(values) * load<Sums>(sums + first);
        return values == 0 ? Sums{} : flipped(sizes, signs_of(values));
      });
    } else {
      return Values::joined([&](int first) { return load<Sums>(sums + first); });
    }
  }

  [[gnu::flatten]] static void finish(const Transfer& shared_job, const Block& block) {
    const Transfer job = shared_job;
    const Power power(job.p - 1);
    const int64_t run = block.run;
    pool::Lookahead ahead = block.ahead;
    for_each_row(block, [&](Place row) {
      write_run<T>(job.operands.dx, row.operand, run, job.streams, [&](int64_t first, auto lanes) {
        ahead.beat();
        return finished(job, power, row.along_run(first), lanes);
      });
    });
  }

  static pool::Spreader spreader(double p) {
    const double slope_bits = kPowerBits<Sum> * std::abs(p - 1) / greater(p, 1.0);
    return {kVectorBytes,
            sizeof(Sum),
            Values::kCount,
            kCanShuffle,
            kLongestChain<T, Sum>,
            load_shares,
            expand<Sum>,
            finish,
            [] { finish_streaming(); },
            sizeof(T),
            sizeof(T),
            kIsLp ? safe_magnitude<T>(kProductBits<Sum> - slope_bits) : pool::kNever};
  }
};

std::vector<pool::Spreader> spreaders_for(const PoolProblem& problem) {
  return visit_float(problem.dtype, [&]<class T>(T) -> std::vector<pool::Spreader> {
    const double p = problem.p;
    if (problem.reduction == Reduction::kAverage) {
      return {Gradient<T, Wide<T>, Reduction::kAverage>::spreader(p),
              Gradient<T, double, Reduction::kAverage>::spreader(p)};
    }
    const pool::Spreader wide = Gradient<T, double, Reduction::kLp>::spreader(p);
    if (!sums_powers_in_float<T>(p)) return {wide};
    return {Gradient<T, Wide<T>, Reduction::kLp>::spreader(p), wide};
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
