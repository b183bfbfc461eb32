// What the spreading traversal needs for a dtype: vector loops, compiled per SIMD level.
#pragma once

#include <atomic>
#include <vector>

#include "cpu/pool/walk.h"
#include "cpu/simd_level.h"

namespace pyops::cpu::pool {

// How a tile's windows along one axis make its cells. Items are what follows the axis in scratch.
struct Recipe {
  struct Term {
    int64_t window;
    double weight;
  };

  // For items much narrower than a vector, a term moves several at once. Each 32-bit word of the
  // result names its source, counted from the term's window.
  struct alignas(64) Shuffle {
    static constexpr int32_t kZero = -1;
    std::array<int32_t, 16> words;
    std::array<char, 64> weights;  // one sum for each lane

    bool operator==(const Shuffle&) const = default;
  };

  // Steps in a row that differ only in their windows.
  struct Steps {
    int64_t terms;
    int64_t count;
    int64_t advance;  // in windows, from one to the next
    bool shuffles;    // or else each term is a weighted copy
  };

  int64_t cells_per_step = 1;
  std::vector<Steps> steps;
  std::vector<Term> terms;
  std::vector<Shuffle> shuffles;  // one for each term, or none
};

// Follows a recipe from [lines][windows][item] to [lines][cells][item]. Vectors overrun the first.
struct Expand {
  const Recipe* recipe;
  const void* from;
  void* to;
  int64_t lines;
  int64_t windows;
  int64_t cells;
  int64_t item;  // sums
  Lookahead ahead;
};

struct SpreadOperands {
  const void* dy;
  void* dx;
  // For Lp only:
  const void* x = nullptr;
  const void* slopes = nullptr;  // as wide as the sums; null if all are 1
  std::atomic<bool>* out_of_range = nullptr;
};

// Moves dy into sums, or sums into dx.
struct Transfer {
  SpreadOperands operands;
  void* sums;
  double divisor;  // of dy
  double p;
  double safe_magnitude;
  bool streams;
};

// A loop's beats are the vectors that it writes.
struct Spreader {
  int vector_bytes = 0;
  int sum_bytes = 0;
  int transferred_lanes = 0;
  bool can_shuffle = false;
  int64_t longest_chain = 0;  // of roundings, for the result to be accurate
  void (*load)(const Transfer&, const Block&) = nullptr;
  void (*expand)(const Expand&) = nullptr;
  void (*finish)(const Transfer&, const Block&) = nullptr;
  void (*end_streams)() = nullptr;
  int dy_bytes = 0;
  int dx_bytes = 0;
  double safe_magnitude = kNever;  // a dy beyond it or its inverse is reported as out of range
};

// Those of averages that sum in their own dtype, which go between stages.
struct PlainSpreaders {
  Spreader float32;
  Spreader float64;
};

// The fastest first.
template <SimdLevel>
std::vector<Spreader> gradient_spreaders(const PoolProblem& problem);

}  // namespace pyops::cpu::pool
