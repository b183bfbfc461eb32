#include "cuda/kernels.h"

#include "common/pool_kernels.h"
#include "cuda/pool/fortran/fortran.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

void add_row_major_pooling_kernels(KernelList& list) {
  add_tiled_pooling_kernels(list);
  add_pool_kernels(list, "wide",
                   {.forward = prepare_long_forward,
                    .scatter = prepare_placed_gradient,
                    .average_gradient = prepare_spread,
                    .lp_gradient = prepare_lp_gradient,
                    .unpool = prepare_unpool,
                    .unpool_gradient = prepare_unpool_gradient,
                    .take = prepare_take,
                    .abilities = kAllAbilities});
  add_reference_kernels(list);
}

}  // namespace

KernelList kernels() {
  KernelList row_major(/*on_gpu=*/true);
  add_row_major_pooling_kernels(row_major);
  KernelList list(/*on_gpu=*/true);
  add_fortran_pooling_kernels(list, row_major);
  add_row_major_pooling_kernels(list);
  add_copying_kernels(list);
  add_sampling_kernels(list);
  add_narrowing_kernel(list);
  return list;
}

}  // namespace pyops::cuda
