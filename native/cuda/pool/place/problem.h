// A job of placing or taking values, and a way to run it.
#pragma once

#include "cuda/pool/place/place.h"
#include "cuda/pool/span_axis.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

// What happens where several windows name one cell.
enum class Clash : uint8_t { kImpossible, kLastWins, kAddsIntegers, kAddsFloats };

// How the windows that name one cell find each other.
enum class Method : uint8_t {
  kBox,     // they meet in a box of cells in shared memory
  kRivals,  // each compares its cell with those of its neighbours
  kMarks,   // they meet in the workspace
  kDirect,  // they needn't, and each just reads its cell
};

// Along one axis, windows share a cell only if they are up to `most` times `apart` apart.
struct Rivalry {
  int apart = 1;
  int most = 0;
};

// From the fastest to the slowest.
inline constexpr Extent kRowMajorAxes{kInnerAxis, 3, 2, 1, kOuterAxis};
inline constexpr Extent kColumnMajorAxes{kInnerAxis, 1, 2, 3, kOuterAxis};

struct PlaceProblem {
  PlaceProblem(const PoolProblem& whole, const SpanProblem& spans, PlaceJob job, IndexOrder order);

  [[nodiscard]] PlaceProblem by(Method other) const;
  // The same for blocks that follow all the indices of their planes, and so need no repair.
  [[nodiscard]] PlaceProblem seeing_planes() const;

  [[nodiscard]] bool searches() const { return job == PlaceJob::kAddFromInput; }
  [[nodiscard]] bool has_tiles_of_x() const {
    return method == Method::kBox || method == Method::kRivals;
  }
  [[nodiscard]] bool writes_x() const {
    return job != PlaceJob::kUnpoolGradient && job != PlaceJob::kTake;
  }
  [[nodiscard]] bool loads_x() const {
    return method == Method::kBox && (searches() || job == PlaceJob::kUnpoolGradient);
  }
  [[nodiscard]] bool patches() const { return method == Method::kRivals && writes_x(); }
  [[nodiscard]] bool has_phases() const {
    return method == Method::kBox && clash == Clash::kAddsFloats;
  }

  SpanProblem spans;
  PlaceJob job;
  Extent input;
  Extent output;
  pyops_dtype dtype;
  int bytes;
  int index_bytes;
  bool compact;
  // Whether an index can name a cell of its plane that is outside its window.
  bool can_stray = false;
  Renumbering renumbering;
  std::array<Rivalry, kSpatialAxes> rivalry;
  double rivals = 0;             // the later windows that can name a window's cell
  Extent phases{1, 1, 1, 1, 1};  // windows a multiple of this apart share no cell
  Clash clash = Clash::kImpossible;
  Method method = Method::kBox;
  bool sees_planes = false;
};

// Numbers these windows from 0, in the index's order.
Extent rank_pitch_of(const PlaceProblem& problem, const Extent& windows);

// For sizes whose product may not fit in an integer.
inline double product(const Extent& sizes) {
  double product = 1;
  for (const int size : sizes) product *= size;
  return product;
}

}  // namespace pyops::cuda
