// The ordered kernel list of each operator, and the choice among them.
#pragma once

#include <span>
#include <string_view>

#include "common/kernel.h"

namespace pyops {

struct RegisteredKernel {
  std::string name;  // operator.device.variant
  Kernel kernel;
};

// In the order tried. Entries live as long as the library.
std::span<const RegisteredKernel> kernels_of(std::string_view operator_name);

struct KernelQuery {
  std::string_view operator_name;
  const std::any& problem;  // without a value if there is nothing to compute
  pyops_device device;
  const char* forced = nullptr;  // a kernel's name
};

struct Choice {
  const RegisteredKernel* kernel;
  Launch launch;
};

// The first kernel that accepts. If none does, fails with their reasons.
Choice choose_kernel(const KernelQuery& query);

// One line per kernel.
std::string explain_choice(const KernelQuery& query);

}  // namespace pyops
