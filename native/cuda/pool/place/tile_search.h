// Looks for the tile with the least time, by small steps.
#pragma once

#include <functional>

#include "cuda/box.h"

namespace pyops::cuda {

// An axis that is cut is cut evenly, into multiples of its granule. A tile that doesn't fit takes
// an infinite time, and then so does any larger one.
Extent search_tile(const Extent& array, const Extent& granule,
                   const std::function<double(const Extent&)>& time_of);

}  // namespace pyops::cuda
