#include "cuda/kernels.h"

#include "common/pool_kernels.h"
#include "cuda/pool_tiled.h"

namespace pyops::cuda {

KernelList kernels() {
  KernelList list(/*on_gpu=*/true);
  add_pool_kernels(list, "tiled", {prepare_tiled_forward, prepare_tiled_scatter});
  add_reference_kernels(list);
  add_copying_kernels(list);
  add_sampling_kernels(list);
  return list;
}

}  // namespace pyops::cuda
