// Boxes in the five dimensions of a pooling problem, and how an array is cut into them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "common/pool_problem.h"

namespace pyops::cpu::pool {

enum Dim : uint8_t { kPlane, kDepth, kRow, kColumn, kChannel };
inline constexpr int kDims = 5;
using Dims = std::array<int64_t, kDims>;

constexpr int dim_of(int axis) { return kDepth + axis; }

inline Dims input_shape(const PoolProblem& problem) {
  const auto& [depth, height, width] = problem.axis;
  return {problem.outer, depth.input, height.input, width.input, problem.inner};
}

inline Dims output_shape(const PoolProblem& problem) {
  const auto& [depth, height, width] = problem.axis;
  return {problem.outer, depth.output, height.output, width.output, problem.inner};
}

inline int64_t product(const Dims& dims, int begin = 0, int end = kDims) {
  int64_t result = 1;
  for (int dim = begin; dim < end; ++dim) result *= dims[dim];
  return result;
}

inline int64_t dot(const Dims& first, const Dims& pitch) {
  int64_t sum = 0;
  for (int dim = 0; dim < kDims; ++dim) sum += first[dim] * pitch[dim];
  return sum;
}

inline Dims dense_pitches(const Dims& shape) {
  Dims pitch{0, 0, 0, 0, 1};
  for (int dim = kColumn; dim >= 0; --dim) pitch[dim] = pitch[dim + 1] * shape[dim + 1];
  return pitch;
}

// The outermost dimension of the contiguous runs in a box of a dense array.
inline int run_dim(const Dims& box, const Dims& shape) {
  int dim = kChannel;
  while (dim > 0 && box[dim] >= shape[dim]) --dim;
  return dim;
}

inline int64_t run_count(const Dims& box, const Dims& shape) {
  return product(box, 0, run_dim(box, shape));
}

inline int64_t run_length(const Dims& box, const Dims& shape) {
  return product(box, run_dim(box, shape));
}

struct Box {
  Dims first;
  Dims count;
};

// Calls `visit(coordinates, position)` for each element in a box of a dense array.
template <class Visit>
void for_each_element(const Dims& shape, const Box& box, const Visit& visit) {
  const Dims pitch = dense_pitches(shape);
  Dims at{};
  const auto along = [&](int dim, const auto& then) {
    for (at[dim] = box.first[dim]; at[dim] < box.first[dim] + box.count[dim]; ++at[dim]) then();
  };
  const auto pixel = [&] { along(kChannel, [&] { visit(at, dot(at, pitch)); }); };
  along(kPlane, [&] { along(kDepth, [&] { along(kRow, [&] { along(kColumn, pixel); }); }); });
}

class TileGrid {
 public:
  using Order = std::array<Dim, kDims>;  // the fastest first
  static constexpr Order kMemoryOrder{kChannel, kColumn, kRow, kDepth, kPlane};
  static constexpr Order kDepthFirst{kDepth, kChannel, kColumn, kRow, kPlane};

  TileGrid() = default;
  TileGrid(const Dims& shape, const Dims& tile, const Order& order)
      : shape_(shape), tile_(tile), order_(order) {
    for (int dim = 0; dim < kDims; ++dim) tiles_[dim] = ceil_div(shape[dim], tile[dim]);
  }

  [[nodiscard]] int64_t size() const { return product(tiles_); }

  [[nodiscard]] Box at(int64_t number) const {
    Box box{{}, tile_};
    for (int i = 0; number > 0; ++i) {
      place(box, order_[i], number % tiles_[order_[i]] * tile_[order_[i]]);
      number /= tiles_[order_[i]];
    }
    return box;
  }

  [[nodiscard]] Box after(Box box) const {
    for (const Dim dim : order_) {
      const int64_t next = box.first[dim] + tile_[dim];
      place(box, dim, next < shape_[dim] ? next : 0);
      if (next < shape_[dim]) break;
    }
    return box;
  }

 private:
  void place(Box& box, Dim dim, int64_t first) const {
    box.first[dim] = first;
    box.count[dim] = lesser(tile_[dim], shape_[dim] - first);
  }

  Dims shape_{};
  Dims tile_{};
  Dims tiles_{};
  Order order_{};
};

struct Estimate {
  double cycles;
  bool fits;
};

struct TileChoice {
  Dims tile;
  double cycles;  // for the whole array, and more if threads would have too few tiles to share
  double serial_cycles;
};

// Plans don't know the threads, so this is a compromise between one and many.
inline double with_idle_threads(double cycles, double tiles) {
  constexpr double kCyclesPerThread = 10'000;
  constexpr double kThreads = 16;
  return cycles * std::sqrt(greater(lesser(cycles / kCyclesPerThread, kThreads) / tiles, 1.0));
}

inline constexpr double kNever = std::numeric_limits<double>::infinity();

// Halves one dimension at a time, always the one that costs least, and returns the cheapest tile
// on the way that fits. `estimate(tile)` is for one tile. Channels are cut at multiples of
// `channel_unit` for as long as they can be. It gives up on tiles that cost far more than
// `to_beat`.
template <class Estimator>
std::optional<TileChoice> cheapest_tile(const Dims& shape, int64_t channel_unit,
                                        const Estimator& estimate, double to_beat = kNever) {
  const auto halved = [&](Dims tile, int dim) {
    const bool in_units = dim == kChannel && tile[dim] > channel_unit;
    tile[dim] = round_up<int64_t>(ceil_div<int64_t>(tile[dim], 2), in_units ? channel_unit : 1);
    return tile;
  };
  std::optional<TileChoice> best;
  const auto consider = [&](const Dims& tile) {
    const auto [cycles, fits] = estimate(tile);
    double tiles = 1;
    for (int dim = 0; dim < kDims; ++dim)
      tiles *= static_cast<double>(ceil_div(shape[dim], tile[dim]));
    const TileChoice choice{tile, with_idle_threads(cycles * tiles, tiles), cycles * tiles};
    if (fits && (!best || choice.cycles < best->cycles)) best = choice;
    if (fits) to_beat = lesser(to_beat, choice.cycles);
    return choice;
  };

  // Far above what fits, and low enough that no estimate overflows.
  constexpr int64_t kLargestTile = 1 << 22;
  constexpr int64_t kMostChannels = 1 << 13;
  // More planes than make up this many elements gain nothing.
  constexpr int64_t kLargestStack = 1 << 16;
  Dims largest = shape;
  while (largest[kChannel] > kMostChannels) largest = halved(largest, kChannel);
  const int64_t planes = kLargestStack / product(largest, kDepth);
  while (largest[kPlane] > greater<int64_t>(planes, 1)) largest = halved(largest, kPlane);
  while (product(largest) > kLargestTile) {
    const auto* longest = std::max_element(&largest[kDepth], &largest[kChannel]);
    largest = halved(largest, static_cast<int>(longest - largest.data()));
  }
  // Costs seldom fall again once they have risen, and each estimate slows the making of a plan.
  const auto is_hopeless = [&](const TileChoice& choice) {
    return choice.serial_cycles > 1.25 * to_beat ||
           (best && choice.serial_cycles > 1.05 * best->cycles &&
            product(choice.tile) < product(best->tile));
  };
  const auto descend = [&](int dims) {
    for (TileChoice step = consider(largest); step.cycles < kNever && !is_hopeless(step);) {
      const Dims tile = step.tile;
      step.cycles = kNever;
      // Fewer planes never cost a halo or a seek, so they go first.
      for (int dim = 0; dim < (tile[kPlane] > 1 ? 1 : dims); ++dim) {
        if (tile[dim] == 1) continue;
        const TileChoice choice = consider(halved(tile, dim));
        if (choice.cycles < step.cycles) step = choice;
      }
    }
  };
  // Cutting channels looks cheapest while a tile is large, and may not be in the end.
  descend(kChannel);
  if (shape[kChannel] > (best ? channel_unit : 1)) descend(kDims);
  return best;
}

}  // namespace pyops::cpu::pool
