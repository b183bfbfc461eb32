// A libFuzzer target on create, plan and run. It plans every kernel, the GPU's too where there is
// one, and runs the CPU's on buffers of the exact size. Where results are exact they must agree.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>

#include "draws.h"

namespace {

constexpr int64_t kMostBytes = 1 << 17;
constexpr int64_t kMostElements = 1 << 14;

using Bytes = std::vector<uint8_t>;

// What is under way, for the report of any failure.
const Draws* current_draws = nullptr;
const char* current_kernel = "";

[[noreturn]] void report(const char* what) {
  std::fprintf(stderr, "%s: %s\n%s\n", current_kernel, what, current_draws->text().c_str());
  std::abort();
}

bool succeeded(pyops_status status) {
  if (status == PYOPS_ERROR_INTERNAL) report(pyops_last_error());
  return status == PYOPS_OK;
}

struct Buffer {
  Bytes bytes;
  int64_t first;  // the offset of element [0, ..., 0]
};

// Of a tensor that a plan has accepted. Nothing if it is too large to run.
std::optional<Buffer> buffer_for(const pyops_tensor& tensor) {
  int64_t low = 0;
  int64_t high = element_bytes(tensor.dtype);
  int64_t count = 1;
  for (int a = 0; a < tensor.rank; ++a) {
    if (tensor.shape[a] == 0) return Buffer{{}, 0};
    const int64_t reach = (tensor.shape[a] - 1) * tensor.strides[a];
    (reach < 0 ? low : high) += reach;
    count *= tensor.shape[a];
  }
  if (high - low > kMostBytes || count > kMostElements) return std::nullopt;
  const int64_t first = (element_bytes(tensor.dtype) - 1 - low) / element_bytes(tensor.dtype) *
                            element_bytes(tensor.dtype) +
                        (tensor.unaligned != 0 ? 1 : 0);
  return Buffer{Bytes(first + high), first};
}

// With few bits set, bytes make ties, zeros and indices that are often valid.
void fill(Buffer& buffer, int width, int style) {
  uint32_t state = style;
  const uint32_t mask = (2U << style % 8) - 1;
  for (size_t i = 0; i < buffer.bytes.size(); ++i) {
    state = state * 1664525 + 1013904223;
    buffer.bytes[i] = style % 16 < 8 && i % width != 0 ? 0 : state >> 24 & mask;
  }
}

// Appends the elements from axis `a` on, in row-major order.
void append_elements(const pyops_tensor& tensor, int a, const uint8_t* first, Bytes& bytes) {
  if (a == tensor.rank) {
    bytes.insert(bytes.end(), first, first + element_bytes(tensor.dtype));
    return;
  }
  for (int64_t i = 0; i < tensor.shape[a]; ++i) {
    append_elements(tensor, a + 1, first + i * tensor.strides[a], bytes);
  }
}

// The outputs' bytes, unless the run is too large or is refused.
std::optional<std::vector<Bytes>> run(const pyops_plan* plan, std::span<const pyops_tensor> inputs,
                                      std::span<const int> styles, bool chose_strides) {
  pyops_plan_info info;
  pyops_plan_describe(plan, &info);
  std::vector<pyops_tensor> tensors(inputs.begin(), inputs.end());
  tensors.insert(tensors.end(), info.outputs, info.outputs + info.output_count);
  std::vector<Buffer> buffers;
  std::vector<void*> data;
  for (const pyops_tensor& tensor : tensors) {
    std::optional<Buffer> buffer = buffer_for(tensor);
    if (!buffer) return std::nullopt;
    if (data.size() < inputs.size())
      fill(*buffer, element_bytes(tensor.dtype), styles[data.size()]);
    data.push_back(buffer->bytes.data() + buffer->first);
    buffers.push_back(*std::move(buffer));
  }
  if (info.workspace_bytes > 256 * kMostBytes) {
    if (std::ranges::none_of(buffers, [](const Buffer& each) { return each.bytes.empty(); })) {
      report("the workspace doesn't follow the data");
    }
    return std::nullopt;
  }
  Bytes workspace(info.workspace_bytes, 0xa5);
  const pyops_context context{workspace.data(), info.workspace_bytes, nullptr, nullptr, 1, 7};
  if (!succeeded(pyops_run(plan, data.data(), &context))) return std::nullopt;
  std::vector<Bytes> outputs;
  for (size_t i = inputs.size(); i < buffers.size(); ++i) {
    Bytes& bytes = buffers[i].bytes;
    // Kernels may choose different orders. With given strides, the gaps must agree too.
    if (chose_strides && !bytes.empty()) {
      append_elements(tensors[i], 0, &bytes[buffers[i].first], outputs.emplace_back());
    } else {
      outputs.push_back(std::move(bytes));
    }
  }
  return outputs;
}

// A bool may be any non-zero byte, a float sum is rounded, and a float maximum may be any NaN.
bool is_exact(const std::string& name, pyops_dtype dtype) {
  // Its bits and counts are drawn apart, and contradict each other.
  if (name == "random_choice_with_packed_mask") return false;
  const bool moves_bits = name.find("pool") == std::string::npos || name.starts_with("max_unpool");
  return moves_bits || (dtype != PYOPS_BOOL && dtype < PYOPS_FLOAT16);
}

template <class Entry, class List>
std::vector<Entry> listed(const List& list) {
  std::vector<Entry> entries(64);
  int32_t count = 0;
  list(entries.data(), 64, &count);
  entries.resize(count);
  return entries;
}

void try_every_kernel(const std::string& name, const pyops_operator* op, Draws& draws) {
  const auto count = static_cast<int32_t>(draws.inputs.size());
  pyops_inference inference;
  if (!succeeded(pyops_infer(op, draws.inputs.data(), count, &inference))) return;
  pyops_request request{.inputs = draws.inputs.data(), .input_count = count};
  if (draws.one_in(4)) {
    request.outputs = inference.outputs;
    request.output_count = inference.output_count;
    for (int i = 0; i < inference.output_count; ++i) draws.give_strides(inference.outputs[i]);
  }
  const int styles[] = {draws.below(256), draws.below(256), draws.below(256)};

  std::optional<std::vector<Bytes>> agreed;
  for (const pyops_kernel_info& kernel : listed<pyops_kernel_info>(
           [&](auto... room) { pyops_list_kernels(name.c_str(), room...); })) {
    request.kernel = current_kernel = kernel.name;
    request.device = kernel.on_gpu != 0 ? 0 : PYOPS_CPU;
    pyops_plan* plan = nullptr;
    if (!succeeded(pyops_plan_create(op, &request, &plan))) continue;
    const std::unique_ptr<pyops_plan, void (*)(pyops_plan*)> owner(plan, pyops_plan_destroy);
    if (kernel.on_gpu != 0) continue;
    const std::optional<std::vector<Bytes>> outputs =
        run(plan, draws.inputs, styles, /*chose_strides=*/request.outputs == nullptr);
    if (!outputs || !is_exact(name, draws.inputs[0].dtype)) continue;
    if (agreed && outputs != agreed) report("differs from the kernel before it");
    agreed = outputs;
  }
}

}  // namespace

// Both sanitizers call this at the end of a report.
extern "C" [[gnu::visibility("default")]] void __sanitizer_report_error_summary(
    const char* summary) {
  report(summary);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto names = listed<const char*>(pyops_list_operators);
  Draws draws(data, size);
  const std::string name = names[draws.below(static_cast<int>(names.size()))];
  draws.describe_call(name);
  current_draws = &draws;
  current_kernel = name.c_str();
  pyops_operator* op = nullptr;
  const auto count = static_cast<int32_t>(draws.attributes.size());
  if (succeeded(pyops_operator_create(name.c_str(), draws.attributes.data(), count, &op))) {
    try_every_kernel(name, op, draws);
  }
  pyops_operator_destroy(op);
  return 0;
}
