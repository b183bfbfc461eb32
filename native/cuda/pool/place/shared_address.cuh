// A pointer into shared memory that stays whole in one register. The compiler would keep its parts,
// and add them at each use.
#pragma once

#include "cuda/launch.cuh"

namespace pyops::cuda {

template <class T>
class SharedAddress {
 public:
  SharedAddress() = default;

#ifdef __CUDA_ARCH__
  __device__ explicit SharedAddress(T* first)
      : first_(settled(static_cast<uint32_t>(__cvta_generic_to_shared(first)))) {}

  __device__ T& operator[](int i) const {
    return *static_cast<T*>(__cvta_shared_to_generic(first_ + i * uint32_t{sizeof(T)}));
  }

 private:
  uint32_t first_;
#else
  __device__ explicit SharedAddress(T* first) : first_(first) {}
  __device__ T& operator[](int i) const { return first_[i]; }

 private:
  T* first_;
#endif
};

}  // namespace pyops::cuda
