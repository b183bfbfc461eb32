// Stands in for this folder in a build without CUDA.
#include "common/error.h"
#include "cuda/kernels.h"
#include "cuda/runtime.h"
#include "cuda/transfer.h"

namespace pyops::cuda {
namespace {

[[noreturn]] void absent() {
  fail(PYOPS_ERROR_DEVICE,
       "this build of pyops has no CUDA kernels; build it again with "
       "`pip install -C cmake.define.PYOPS_CUDA=ON PATH`, or keep the arrays on the CPU");
}

}  // namespace

KernelList kernels() { return KernelList(/*on_gpu=*/true); }
int device_count() { absent(); }
pyops_gpu_info describe(pyops_device /*device*/) { absent(); }
void require_kernels_on(pyops_device /*device*/) { absent(); }
const DeviceLimits& limits_of(pyops_device /*device*/) { absent(); }
DeviceScope::DeviceScope(pyops_device /*device*/) { absent(); }
DeviceScope::~DeviceScope() = default;
void* allocate(pyops_device /*device*/, size_t /*bytes*/, void* /*stream*/) { absent(); }
void release(void* /*memory*/, void* /*stream*/) { absent(); }
void copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/, void* /*stream*/) { absent(); }
void start_copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/, void* /*stream*/) {
  absent();
}
void stream_wait(void* /*waiter*/, void* /*producer*/) { absent(); }
void stream_wait_for_all(void* /*waiter*/) { absent(); }
pyops_device device_holding(const void* /*address*/) { absent(); }
bool is_capturing(void* /*stream*/) { absent(); }
void synchronize() { absent(); }
uint64_t* create_status_words(size_t /*count*/) { absent(); }

}  // namespace pyops::cuda
