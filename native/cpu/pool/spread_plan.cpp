#include "cpu/pool/spread_plan.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"

namespace pyops::cpu::pool {
namespace {

bool needs_pass(const Axis& axis) { return axis.kernel > 1 || axis.input != axis.output; }

// Shuffles take a vector's sources from one vector, so windows mustn't outnumber cells.
int64_t cells_per_step(const SpreadPlan& plan, int a, const Dims& tile) {
  const Axis& axis = plan.problem.axis[a];
  const bool shuffles = plan.spreader.can_shuffle && a == kSpatialAxes - 1 &&
                        tile[kChannel] == plan.problem.inner &&
                        !(axis.adaptive && axis.output > axis.input);
  const int64_t item_bytes = tile[kChannel] * plan.spreader.sum_bytes;
  const int64_t most = shuffles ? greater<int64_t>(plan.spreader.vector_bytes / item_bytes, 1) : 1;
  // Steps of whole strides repeat.
  const int64_t spare = axis.adaptive || tile[kColumn] <= most ? 0 : most % axis.stride;
  return 4 * spare <= most ? most - spare : most;
}

int64_t buffer_bytes(const SpreadPlan& plan, const Dims& tile) {
  Dims held = most_windows_over(plan.problem, tile);
  // Without overflow, however many windows there are.
  double most = 0;
  for (int dim = kChannel; dim >= kDepth; --dim) {
    held[dim] = tile[dim];
    double sums = 1;
    for (const int64_t count : held) sums *= static_cast<double>(count);
    most = std::clamp<double>(sums, most, kScratchBytes);
  }
  return round_up(static_cast<int64_t>(most) * plan.spreader.sum_bytes + kSpreadOverrunBytes,
                  kSpreadOverrunBytes);
}

Estimate estimate(const SpreadPlan& plan, const Dims& tile) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const PoolProblem& problem = plan.problem;
  const Dims windows = most_windows_over(problem, tile);
  const int lanes = plan.spreader.vector_bytes / plan.spreader.sum_bytes;
  const int64_t scratch_bytes = 2 * buffer_bytes(plan, tile);
  const double store = cost::kStore + 2 * cost::far_share(real(scratch_bytes)) * cost::kFarByte *
                                          plan.spreader.vector_bytes;
  double cycles = cost::kSpreadTile + real(product(tile)) / lanes * store;
  double lines = real(tile[kPlane]) * real(windows[kDepth]) * real(windows[kRow]);
  const double loaded = lines * real(windows[kColumn]) * real(tile[kChannel]);
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const int dim = dim_of(a);
    if (needs_pass(problem.axis[a])) {
      const double steps = real(ceil_div(tile[dim], cells_per_step(plan, a, tile)));
      const double vectors = real(ceil_div<int64_t>(product(tile, dim + 1), lanes));
      const double terms = real(most_windows_over(problem.axis[a], 1));
      const Axis& axis = problem.axis[a];
      const bool repeats =
          !axis.adaptive && (axis.output == 1 || cells_per_step(plan, a, tile) % axis.stride == 0);
      cycles += steps * ((repeats ? 0 : cost::kSpreadStep) +
                         lines * (cost::kRun + vectors * (terms * cost::kScratchTap + store)));
    }
    lines /= real(windows[dim - 1]);
  }
  const int bytes = plan.spreader.dx_bytes;
  cycles += loaded / lanes * store + cost::of_traffic((loaded + real(product(tile))) * bytes) +
            cost::of_runs(tile, input_shape(problem), bytes);
  return {cycles, scratch_bytes <= kScratchBytes};
}

// Writes the recipe for a range of cells.
class RecipeWriter {
 public:
  RecipeWriter(const SpreadPlan& plan, int a, Range<int64_t> cells)
      : plan_(plan),
        axis_(plan.problem.axis[a]),
        cells_(cells),
        windows_(axis_.windows_over(cells)),
        step_(cells_per_step(plan, a, plan.tile)) {}

  // Equal for ranges with the same recipe.
  [[nodiscard]] std::array<int64_t, 7> key() const {
    const int64_t count = windows_.end - windows_.begin;
    if (count <= 0) return {cells_.end - cells_.begin};
    const int64_t first = windows_.begin;
    const int64_t start = axis_.start(first) - cells_.begin;
    const Range<int64_t> taps = axis_.taps_within(first, cells_.begin, cells_.end);
    const bool is_regular = alike_windows(axis_, first, count) == count;
    return {cells_.end - cells_.begin,     count,          start + taps.begin * axis_.dilation,
            taps.end - taps.begin,         divisor(first), count > 1 ? start : 0,
            is_regular ? -1 : cells_.begin};
  }

  // At most.
  [[nodiscard]] double term_count() const {
    return static_cast<double>(ceil_div(cells_.end - cells_.begin, step_)) *
           static_cast<double>(most_windows_over(axis_, 1));
  }

  [[nodiscard]] Recipe write() const {
    Recipe recipe;
    recipe.cells_per_step = step_;
    for (int64_t cell = cells_.begin; cell < cells_.end; cell += step_) {
      const int64_t before = std::ssize(recipe.terms);
      const Range<int64_t> cells{cell, lesser(cell + step_, cells_.end)};
      bool shuffles = false;
      if (step_ > 1) {
        add_shuffled_terms(recipe, cells);
        for (int64_t n = before; n < std::ssize(recipe.terms); ++n)
          shuffles |= !is_copy(recipe.shuffles[n], recipe.terms[n], cells.end - cells.begin);
      } else {
        for_each_window(cell, [&](int64_t window) {
          recipe.terms.push_back({window - windows_.begin, weight(window)});
        });
      }
      add_step(recipe, std::ssize(recipe.terms) - before, cell + step_ <= cells_.end, shuffles);
    }
    return recipe;
  }

 private:
  [[nodiscard]] int64_t divisor(int64_t window) const {
    return axis_.divisor(window, plan_.problem.count_include_pad);
  }

  [[nodiscard]] double weight(int64_t window) const {
    return weight_of(plan_.problem, axis_, divisor(window));
  }

  // Adds the last `terms` as a step, or as a repeat of the one before.
  static void add_step(Recipe& recipe, int64_t terms, bool is_whole, bool shuffles) {
    if (is_whole && !recipe.steps.empty() && recipe.steps.back().terms == terms) {
      Recipe::Steps& before = recipe.steps.back();
      const int64_t first = std::ssize(recipe.terms) - terms;
      const auto shift = [&](int64_t n) {
        return recipe.terms[n].window - recipe.terms[n - terms].window;
      };
      const int64_t advance = before.count > 1 || terms == 0 ? before.advance : shift(first);
      bool repeats = true;
      for (int64_t n = first; n < first + terms && repeats; ++n) {
        repeats = shift(n) == advance * before.count &&
                  recipe.terms[n].weight == recipe.terms[n - terms].weight &&
                  (recipe.shuffles.empty() || recipe.shuffles[n] == recipe.shuffles[n - terms]);
      }
      if (repeats) {
        before = {terms, before.count + 1, advance, shuffles};
        recipe.terms.resize(first);
        if (!recipe.shuffles.empty()) recipe.shuffles.resize(first);
        return;
      }
    }
    recipe.steps.push_back({terms, 1, 0, shuffles});
  }

  // Those with a tap on the cell.
  template <class Visit>
  void for_each_window(int64_t cell, const Visit& visit) const {
    const Range<int64_t> windows = axis_.windows_over({cell, cell + 1});
    for (int64_t window = windows.begin; window < windows.end; ++window) {
      if (axis_.dilation == 1 || (cell - axis_.start(window)) % axis_.dilation == 0) visit(window);
    }
  }

  // Each of a cell's windows goes to the next term that can reach it, or else to a new one.
  void add_shuffled_terms(Recipe& recipe, Range<int64_t> cells) const {
    const size_t first_term = recipe.terms.size();
    for (int64_t cell = cells.begin; cell < cells.end; ++cell) {
      size_t term = first_term;
      for_each_window(cell, [&](int64_t window) {
        const int64_t source = window - windows_.begin;
        const auto reaches = [&](const Recipe::Term& from) {
          return source >= from.window && source < from.window + step_;
        };
        while (term < recipe.terms.size() && !reaches(recipe.terms[term])) ++term;
        if (term == recipe.terms.size()) {
          recipe.terms.push_back({source, weight(window)});
          recipe.shuffles.emplace_back().words.fill(Recipe::Shuffle::kZero);
        }
        move_item(recipe.shuffles[term], source - recipe.terms[term].window, cell - cells.begin,
                  weight(window));
        ++term;
      });
    }
  }

  // Whether the items stay in their lanes, and all have the term's weight.
  [[nodiscard]] bool is_copy(const Recipe::Shuffle& shuffle, const Recipe::Term& term,
                             int64_t items) const {
    Recipe::Shuffle copy = shuffle;
    for (int64_t item = 0; item < items; ++item) move_item(copy, item, item, term.weight);
    return copy == shuffle;
  }

  void move_item(Recipe::Shuffle& shuffle, int64_t from, int64_t to, double weight) const {
    const int sum_bytes = plan_.spreader.sum_bytes;
    const int64_t sums = plan_.problem.inner;
    const int64_t words = sums * sum_bytes / 4;
    for (int64_t word = 0; word < words; ++word) {
      shuffle.words[to * words + word] = static_cast<int32_t>(from * words + word);
    }
    const auto narrow_weight = static_cast<float>(weight);
    for (int64_t lane = to * sums; lane < (to + 1) * sums; ++lane) {
      if (sum_bytes == sizeof(float)) {
        std::memcpy(&shuffle.weights[lane * sizeof(float)], &narrow_weight, sizeof(float));
      } else {
        std::memcpy(&shuffle.weights[lane * sizeof(double)], &weight, sizeof(double));
      }
    }
  }

  const SpreadPlan& plan_;
  const Axis& axis_;
  Range<int64_t> cells_;
  Range<int64_t> windows_;
  int64_t step_;
};

double divisor_of_dy(const PoolProblem& problem) {
  double divisor = 1;
  if (problem.reduction != Reduction::kAverage) return divisor;
  for (const Axis& axis : problem.axis)
    divisor *= static_cast<double>(whole_divisor(problem, axis));
  return divisor;
}

// False if they would take too much memory.
bool plan_recipes(SpreadPlan& plan, int a) {
  const Axis& axis = plan.problem.axis[a];
  const int64_t length = plan.tile[dim_of(a)];
  if (axis.input / length > kMostRecipeTiles) return false;
  // No two tiles of an adaptive axis need be alike.
  if (axis.adaptive && RecipeWriter(plan, a, {0, axis.input}).term_count() > kMostRecipeTerms)
    return false;
  AxisRecipes& planned = plan.axes[a];
  std::map<std::array<int64_t, 7>, int32_t> known;
  double terms = 0;
  for (int64_t first = 0; first < axis.input; first += length) {
    const RecipeWriter writer(plan, a, {first, lesser(first + length, axis.input)});
    const auto [entry, is_new] = known.emplace(writer.key(), known.size());
    if (is_new) {
      if (terms + writer.term_count() > kMostRecipeTerms) return false;
      planned.recipes.push_back(writer.write());
      terms += static_cast<double>(planned.recipes.back().terms.size() +
                                   planned.recipes.back().steps.size());
    }
    planned.of_tile.push_back(entry->second);
  }
  return true;
}

}  // namespace

const Spreader* accurate_spreader(const PoolProblem& problem,
                                  const std::vector<Spreader>& spreaders, int64_t other_roundings) {
  int64_t chain = 1 + other_roundings;
  // A weight is rounded, and so is its product.
  for (const Axis& axis : problem.axis)
    chain += lesser(most_windows_over(axis, 1), kScratchBytes) + 1;
  const auto spreader = std::ranges::find_if(spreaders, [&](const Spreader& candidate) {
    return chain <= candidate.longest_chain &&
           (candidate.sum_bytes == sizeof(double) || divisor_of_dy(problem) <= INT32_MAX);
  });
  return spreader == spreaders.end() ? nullptr : &*spreader;
}

std::variant<SpreadPlan, Refusal> plan_spread(const PoolProblem& given,
                                              const std::vector<Spreader>& spreaders) {
  SpreadPlan plan;
  const PoolProblem& problem = plan.problem = with_whole_axes_merged(given);
  const Spreader* spreader = accurate_spreader(problem, spreaders, 0);
  if (spreader == nullptr) return Refusal{"its sums are too narrow"};
  plan.spreader = *spreader;
  plan.divisor = divisor_of_dy(problem);

  const int bytes = spreader->dx_bytes;
  const auto choice = cheapest_tile(input_shape(problem), 64 / bytes,
                                    [&](const Dims& tile) { return estimate(plan, tile); });
  if (!choice) return Refusal{"the windows over one cell are more than a tile holds"};
  plan.tile = choice->tile;
  plan.cycles = choice->cycles;
  for (int a = 0; a < kSpatialAxes; ++a) {
    const Axis& axis = problem.axis[a];
    // Tiles of whole strides share their recipe.
    int64_t& length = plan.tile[dim_of(a)];
    if (length < axis.input && length >= kLeastStridesPerTile * axis.stride) {
      length -= length % axis.stride;
    }
    plan.axes[a].needs_pass = needs_pass(axis);
    if (needs_pass(axis) && !plan_recipes(plan, a)) plan.axes[a] = {true, {}, {}};
  }
  plan.grid = TileGrid(input_shape(problem), plan.tile, TileGrid::kMemoryOrder);
  plan.buffer_bytes = buffer_bytes(plan, plan.tile);
  const int64_t sweeps = problem.reduction == Reduction::kLp ? 2 : 1;
  plan.moved_bytes =
      sweeps * problem.input_count() * bytes + problem.output_count() * spreader->dy_bytes;
  plan.streams =
      should_stream(plan.moved_bytes, run_length(plan.tile, input_shape(problem)) * bytes);
  return plan;
}

}  // namespace pyops::cpu::pool
