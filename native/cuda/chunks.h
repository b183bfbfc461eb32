// The sizes in which memory moves.
#pragma once

namespace pyops::cuda {

// The widest load or store.
inline constexpr int kChunkBytes = 16;
// The unit in which caches and memory exchange data.
inline constexpr int kSectorBytes = 32;
inline constexpr int kLineBytes = 128;

}  // namespace pyops::cuda
