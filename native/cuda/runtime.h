// GPUs, their memory and their streams, without CUDA's headers. In a build without CUDA every
// function fails with the reason.
#pragma once

#include <cstddef>

#include "pyops.h"

namespace pyops::cuda {

// At least 1: fails with the reason if there is no GPU.
int device_count();
pyops_gpu_info describe(pyops_device device);
// Fails unless the GPU exists and this build has code for it.
void require_kernels_on(pyops_device device);

inline constexpr int kWarpBits = 5;
inline constexpr int kWarpSize = 1 << kWarpBits;

// What tilings are fitted to.
struct DeviceLimits {
  int compute_capability;  // 90 for 9.0
  int multiprocessors;
  int shared_bytes_per_block;  // the most that a kernel may opt in to
  int shared_bytes_per_multiprocessor;
  bool can_start_early = false;  // see dependent_launch.cuh
};

const DeviceLimits& limits_of(pyops_device device);

// The GPU that this address was allocated or pinned for, or PYOPS_CPU for ordinary host memory.
pyops_device device_holding(const void* address);

// Makes a GPU current, and restores the caller's context, or its lack of one.
class DeviceScope {
 public:
  explicit DeviceScope(pyops_device device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  void* previous_context_ = nullptr;
  bool restores_ = false;
};

// These act on the current GPU.
void* allocate(pyops_device device, size_t bytes, void* stream);
void release(void* memory, void* stream);
void copy(void* destination, const void* source, size_t bytes, void* stream);
void stream_wait(void* waiter, void* producer);
// Later work on `waiter` starts after the work now queued on any stream.
void stream_wait_for_all(void* waiter);
bool is_capturing(void* stream);
void synchronize();
uint64_t* create_status_words(size_t count);

}  // namespace pyops::cuda
