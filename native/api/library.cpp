// The C entry points that describe the library: versions, the registry and the CPU.
#include "api/barrier.h"
#include "cpu/simd_level.h"
#include "cpu/threads.h"
#include "ops/catalog.h"
#include "registry/registry.h"

using namespace pyops;

int32_t pyops_abi_version() { return PYOPS_ABI_VERSION; }

const char* pyops_version() { return PYOPS_VERSION; }

const char* pyops_operator_name(int32_t position) {
  const char* name = nullptr;
  barrier([&] {
    const auto types = operator_types();
    if (position >= 0 && position < std::ssize(types)) name = types[position].name;
  });
  return name;
}

const char* pyops_kernel_name(const char* operator_name, int32_t position, int32_t* on_gpu) {
  const char* name = nullptr;
  barrier([&] {
    const auto kernels = kernels_of(&required(operator_name, "operator_name"));
    if (position < 0 || position >= std::ssize(kernels)) return;
    name = kernels[position].name.c_str();
    if (on_gpu != nullptr) *on_gpu = kernels[position].kernel.on_gpu ? 1 : 0;
  });
  return name;
}

const char* pyops_simd_level() { return cpu::name_of(cpu::best_simd_level()); }

pyops_status pyops_set_num_threads(int64_t threads) {
  return barrier([&] { cpu::set_default_threads(threads); });
}

int32_t pyops_get_num_threads() { return cpu::resolve_threads(0); }
