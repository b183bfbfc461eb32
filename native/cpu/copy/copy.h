// The CPU's strided copies.
//
// The tuned one cuts a copy into boxes that have no bounds, and each box into panels that fit the
// first-level cache.
#pragma once

#include "common/copy_problem.h"
#include "cpu/simd_level.h"

namespace pyops::cpu {

// A longer run is an axis of its own, which can be cut.
inline constexpr int kLongestUnit = 128;

// Rows of block moves are often short, and shuffles within sixteen bytes are cheap at every level.
inline constexpr int kShuffleBytes = 16;

// Three nested axes of units, which are runs of bytes that are adjacent on both sides.
struct Panel {
  int64_t unit_bytes;
  CopyAxis written;  // the fastest in the destination
  CopyAxis read;     // of the others, the fastest in the source
  CopyAxis repeated;
  // If not null, `written` stands for several axes, and these are its offsets in the source.
  const int64_t* offsets = nullptr;
  bool streams = false;  // if so it is one long unit, to be written past the caches
  // If not null, so does `read`, and these are its offsets in the destination.
  const int64_t* read_offsets = nullptr;
};

// In elements, for each side of a panel that lists both.
constexpr int64_t longest_listed_run(int64_t element_bytes) {
  return lesser<int64_t>(256 / element_bytes, 160);
}

using PanelKernel = void (*)(const Panel& panel, const char* source, char* destination);

// Axes are seldom cut to fewer units than this.
inline constexpr int kLeastPanelCut = 32;
using FindPanelKernel = PanelKernel (*)(const Panel&);

template <SimdLevel>
PanelKernel find_panel_kernel(const Panel& panel);

Launch prepare_panel_copy(const CopyProblem& problem, FindPanelKernel find_kernel);
Prepared prepare_plain_copy(const CopyProblem& problem, pyops_device device);

template <SimdLevel kLevel>
Prepared prepare_tuned_copy(const CopyProblem& problem) {
  return prepare_panel_copy(problem, find_panel_kernel<kLevel>);
}

}  // namespace pyops::cpu
