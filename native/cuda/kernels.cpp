#include "cuda/kernels.h"

namespace pyops::cuda {

KernelList kernels() {
  KernelList list(/*on_gpu=*/true);
  add_reference_kernels(list);
  return list;
}

}  // namespace pyops::cuda
