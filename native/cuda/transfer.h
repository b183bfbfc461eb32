#pragma once

#include <cstddef>

namespace pyops::cuda {

// As `copy`, but it may return sooner. The host's memory must stay as it is until the stream has
// been waited for.
void start_copy(void* destination, const void* source, size_t bytes, void* stream);

}  // namespace pyops::cuda
