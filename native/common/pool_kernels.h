// Turns a variant's pooling traversals into a kernel for each operator that they serve.
#pragma once

#include "common/kernel.h"
#include "common/pool_problem.h"

namespace pyops {

using PreparePool = std::function<Prepared(const PoolProblem&, pyops_device)>;

// This variant's problems are reversed: it gets the spatial axes as Fortran order stores them, and
// its ties and indices are column-major. Those of all others are row-major.
inline constexpr const char* kFortranVariant = "fortran";

// What a variant's traversals implement. They are never offered anything else.
using PoolAbilities = unsigned;
enum PoolAbility : PoolAbilities {
  kMaxima = 1,
  kMinima = 2,
  kPositions = 4,  // of the maxima and minima
  kAverages = 8,
  kIntegerAverages = 16,
  kLpNorms = 32,
  kAdaptiveWindows = 64,  // without it, adaptive operators come only where their windows are fixed
  kAllAbilities = 127
};

// The operators of an absent traversal get no kernel.
struct PoolTraversals {
  PreparePool forward = nullptr;  // (x, y) or (x, y, index); with an index, y may be null
  PreparePool scatter = nullptr;  // (dy, index, dx)
  // (x, dy, dx). By default the two above, with compact indices in the workspace.
  PreparePool gradient_from_input = nullptr;
  PreparePool average_gradient = nullptr;  // (dy, dx)
  PreparePool lp_gradient = nullptr;       // (x, dy, dx)
  PreparePool unpool = nullptr;            // (y, index, x)
  PreparePool unpool_gradient = nullptr;   // (dx, index, dy)
  PreparePool take = nullptr;              // (x, index, y)
  PoolAbilities abilities = kMaxima | kPositions | kAverages;
};

// The max gradient from x, by the `forward` and `scatter` of these.
Prepared find_maxima_then_scatter(const PoolTraversals& traversals, PoolProblem problem,
                                  pyops_device device);

void add_pool_kernels(KernelList& list, const char* variant, const PoolTraversals& traversals);

}  // namespace pyops
