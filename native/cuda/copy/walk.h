// Finds the cheapest way for a block to rearrange a tile of a copy.
#pragma once

#include "cuda/copy/side.h"

namespace pyops::cuda {

TileWalk choose_walk(const Extents& extents, const Sides& sides, const SideLayouts& layouts,
                     int element_bytes);

}  // namespace pyops::cuda
