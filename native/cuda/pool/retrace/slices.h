// The max gradient from x in one pass, for 3/1 windows over two or three axes in any layout.
#pragma once

#include "common/kernel.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

// A block marches along the first windowed axis, with a box of each slice in its registers.
struct SliceTiling {
  static constexpr int kMarch = 1;  // among the axes of a box
  static constexpr int kCellsPerThread = 4;
  static constexpr int kMostThreads = 896;  // with the registers that those cells need
  // A cell gets shares from the windows beside it, whose maxima depend on the cells beside them.
  static constexpr int kHalo = 2;
  static constexpr int kMessageBytes = 8;

  // Where cells leave messages for their two neighbours along one axis.
  struct Post {
    int pitch = 0;      // in cells
    int backwards = 0;  // in bytes of shared memory
    int forwards = 0;
  };

  // Nothing if the windows are of another kind, or the halos would be too thick.
  static std::optional<SliceTiling> of(const PoolProblem& problem, const DeviceLimits& limits);

  TileGrid grid;  // over x
  Extent input{};
  Extent output{};
  Extent first_centre{};  // of a window
  Extent halo{};          // along the axes of a slice that are cut
  Strides x_stride{};
  Strides y_stride{};
  std::array<FastDivisor, kBoxAxes> box;  // one slice thick
  std::array<Post, 2> posts;              // along a row, and across rows
  bool has_rows = false;
  bool is_signed = false;
  int threads = 0;
  int shared_bytes = 0;
  double microseconds = 0;  // about, on an H100
};

Launch prepare_slice_retrace(const SliceTiling& tiling, pyops_dtype dtype, pyops_device device);

}  // namespace pyops::cuda
