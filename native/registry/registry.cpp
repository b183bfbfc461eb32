#include "registry/registry.h"

#include <map>

#include "common/error.h"
#include "cpu/kernels.h"
#include "cuda/kernels.h"

namespace pyops {
namespace {

using Table = std::map<std::string, std::vector<RegisteredKernel>, std::less<>>;

const char* device_name(bool on_gpu) { return on_gpu ? "cuda" : "cpu"; }

Table built_in_kernels() {
  Table table;
  for (const KernelList& list : {cpu::kernels(), cuda::kernels()}) {
    for (const Kernel& kernel : list.kernels()) {
      table[kernel.operator_name].push_back(
          {concat(kernel.operator_name, ".", device_name(kernel.on_gpu), ".", kernel.variant),
           kernel});
    }
  }
  return table;
}

Prepared offer(const RegisteredKernel& entry, const KernelQuery& query) {
  if (query.forced != nullptr && entry.name != query.forced) {
    return Refusal{concat(query.forced, " is forced")};
  }
  if (entry.kernel.on_gpu != (query.device != PYOPS_CPU)) {
    return Refusal{entry.kernel.on_gpu ? "needs a GPU" : "needs the CPU"};
  }
  if (!query.problem.has_value()) return Launch{[](const Call&) {}};
  return entry.kernel.prepare(query.problem, query.device);
}

}  // namespace

std::span<const RegisteredKernel> kernels_of(std::string_view operator_name) {
  // Never destroyed: other threads may still run while the process exits.
  static const Table& table = *new Table(built_in_kernels());
  const auto found = table.find(operator_name);
  if (found == table.end()) return {};
  return found->second;
}

Choice choose_kernel(const KernelQuery& query) {
  for (const RegisteredKernel& entry : kernels_of(query.operator_name)) {
    Prepared prepared = offer(entry, query);
    if (auto* launch = std::get_if<Launch>(&prepared)) return {&entry, std::move(*launch)};
    if (query.forced != nullptr && entry.name == query.forced) {
      fail(PYOPS_ERROR_UNSUPPORTED, entry.name, " declined: ", std::get<Refusal>(prepared).reason);
    }
  }
  if (query.forced != nullptr) fail(PYOPS_ERROR_VALUE, "has no kernel named ", query.forced);
  fail(PYOPS_ERROR_UNSUPPORTED, "every kernel declined:\n", explain_choice(query));
}

std::string explain_choice(const KernelQuery& query) {
  std::string text;
  bool chosen = false;
  for (const RegisteredKernel& entry : kernels_of(query.operator_name)) {
    const Prepared prepared = offer(entry, query);
    if (const auto* refusal = std::get_if<Refusal>(&prepared)) {
      text += concat(entry.name, ": declined: ", refusal->reason, "\n");
    } else {
      text += concat(entry.name, chosen ? ": accepts, but comes later\n" : ": chosen\n");
      chosen = true;
    }
  }
  return text;
}

}  // namespace pyops
