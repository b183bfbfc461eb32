#include "ops/plan.h"

#include <algorithm>
#include <atomic>

#include "cpu/threads.h"
#include "cuda/runtime.h"
#include "ops/overlap.h"
#include "ops/staging.h"

namespace pyops {
namespace {

std::string output_name(size_t position, size_t count) {
  return count == 1 ? "out" : concat("out[", static_cast<int64_t>(position), "]");
}

void check_outputs(std::span<const Tensor> given, std::span<const Tensor> expected) {
  if (given.size() != expected.size()) {
    fail(PYOPS_ERROR_VALUE, "out must hold ", std::ssize(expected), " arrays, not ",
         std::ssize(given));
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const std::string name = output_name(i, given.size());
    check_shape(name, given[i]);
    check_strides(name, given[i]);
    require_like(name, given[i], expected[i]);
    if (element_count(given[i]) > 0 && overlaps_itself(given[i])) {
      fail(PYOPS_ERROR_VALUE, name, " overlaps itself: each element needs memory of its own");
    }
  }
}

Lowering lower(const Instance& instance, const Request& request) {
  const Inference inference = instance.infer(request.inputs);
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    check_strides(instance.type().input_names[i], request.inputs[i]);
  }
  if (request.device != PYOPS_CPU) cuda::require_kernels_on(request.device);
  const bool has_outputs = !request.outputs.empty();
  if (has_outputs) check_outputs(request.outputs, inference.outputs);
  Lowering lowering = instance.rules().lower(
      request.inputs,
      has_outputs ? request.outputs : instance.rules().lay_out(request.inputs, inference.outputs));
  if (has_outputs) lowering.results.assign(request.outputs.begin(), request.outputs.end());
  if (std::ranges::all_of(lowering.results,
                          [](const Tensor& t) { return element_count(t) == 0; })) {
    lowering.problem.reset();
  }
  return lowering;
}

Launch prepare_copy(const Tensor& source, const Tensor& destination, pyops_device device) {
  return choose_kernel({kStridedCopy, copy_between(source, destination), device}).launch;
}

std::string describe_bad_index(uint64_t record) {
  const int64_t index = FaultSink::index_in(record);
  const bool saturated = index == FaultSink::kLargestIndex || index == -FaultSink::kLargestIndex;
  return concat("index holds ", index, saturated ? " or beyond" : "",
                ", which is out of range: an index must lie in its plane, and a compact one must "
                "name an input element of its window");
}

int64_t address_of(const void* pointer) { return reinterpret_cast<intptr_t>(pointer); }

}  // namespace

Plan::Plan(const Instance& instance, const Request& request)
    : type_(&instance.type()),
      device_(request.device),
      input_count_(request.inputs.size()),
      tensors_(request.inputs.begin(), request.inputs.end()) {
  const Lowering lowering = lower(instance, request);
  tensors_.insert(tensors_.end(), lowering.results.begin(), lowering.results.end());
  checks_indices_ = lowering.checks_indices;
  choice_ = choose_kernel({type_->name, lowering.problem, device_, request.forced_kernel});
  workspace_bytes_ = choice_.launch.workspace_bytes;

  operands_.resize(tensors_.size());
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const Tensor& given = tensors_[i];
    const Tensor& wanted = lowering.operands[i];
    if (element_count(given) == 0 || !lowering.problem.has_value()) continue;
    Operand& operand = operands_[i];
    operand.bytes = byte_span(given);
    if (same_layout(given, wanted)) continue;
    operand.stage = i < input_count_ ? prepare_copy(given, wanted, device_)
                                     : prepare_copy(wanted, given, device_);
    operand.stage_offset = round_up(workspace_bytes_, kWorkspaceAlignment);
    workspace_bytes_ = operand.stage_offset + byte_span(wanted).end;
  }
}

pyops_plan_info Plan::info() const {
  return {.kernel = choice_.kernel->name.c_str(),
          .outputs = &tensors_[input_count_],
          .workspace_bytes = workspace_bytes_,
          .output_count = static_cast<int32_t>(tensors_.size() - input_count_),
          .checks_indices = checks_indices_ ? 1 : 0};
}

std::string Plan::operand_name(size_t position) const {
  if (position < input_count_) return type_->input_names[position];
  return output_name(position - input_count_, tensors_.size() - input_count_);
}

void Plan::check_addresses(void* const* data) const {
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Range<int64_t> bytes = operands_[i].bytes;
    if (bytes.end == 0) continue;
    if (data[i] == nullptr) fail(PYOPS_ERROR_VALUE, "the address of ", operand_name(i), " is null");
    const int64_t misalignment = address_of(data[i]) & (bytes_of(tensors_[i].dtype) - 1);
    if (tensors_[i].unaligned == 0 && misalignment != 0) {
      fail(PYOPS_ERROR_VALUE, "the address of ", operand_name(i),
           " is not a multiple of its element size; plan with `unaligned` set");
    }
    for (size_t other = 0; i >= input_count_ && other < i; ++other) {
      const Range<int64_t> others = operands_[other].bytes;
      const int64_t distance = address_of(data[other]) - address_of(data[i]);
      const bool near = distance + others.begin < bytes.end && bytes.begin < distance + others.end;
      if (others.end != 0 && near && overlap(tensors_[i], tensors_[other], distance)) {
        fail(PYOPS_ERROR_VALUE, operand_name(i), " overlaps ", operand_name(other),
             ": a result needs memory of its own");
      }
    }
  }
}

void Plan::launch(void* const* data, Call call) const {
  std::array<void*, PYOPS_MAX_OPERANDS> seen{};
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Operand& operand = operands_[i];
    seen[i] = operand.stage ? static_cast<char*>(call.workspace) + operand.stage_offset : data[i];
  }
  const auto stage = [&](size_t i, void* source, void* destination) {
    const std::optional<Launch>& copy = operands_[i].stage;
    const std::array<void*, 2> ends{source, destination};
    Call step = call;
    step.data = ends.data();
    if (copy) copy->run(step);
  };
  for (size_t i = 0; i < input_count_; ++i) stage(i, data[i], seen[i]);
  call.data = seen.data();
  choice_.launch.run(call);
  for (size_t i = input_count_; i < operands_.size(); ++i) stage(i, seen[i], data[i]);
}

void Plan::run(void* const* data, const pyops_context& context) const {
  check_addresses(data);
  const int64_t given_bytes = context.workspace == nullptr ? 0 : context.workspace_bytes;
  if (given_bytes < workspace_bytes_) {
    fail(PYOPS_ERROR_VALUE, "the workspace has ", given_bytes, " bytes; the plan needs ",
         workspace_bytes_);
  }
  if (workspace_bytes_ > 0 && address_of(context.workspace) % PYOPS_WORKSPACE_ALIGNMENT != 0) {
    fail(PYOPS_ERROR_VALUE, "the workspace's address must be a multiple of ",
         PYOPS_WORKSPACE_ALIGNMENT);
  }
  if (context.threads < 0) {
    fail(PYOPS_ERROR_VALUE, "threads=", context.threads, " must be at least 0");
  }
  Call call{
      .data = data,
      .workspace = context.workspace,
      .stream = context.stream,
      .threads = 1,
      .fault = {context.status_word, static_cast<uint64_t>(type_ - operator_types().data()) + 1},
      .seed = context.seed};
  if (device_ != PYOPS_CPU) {
    const cuda::DeviceScope scope(device_);
    launch(data, call);
    return;
  }
  uint64_t word = 0;
  call.fault.word = &word;
  call.threads = cpu::resolve_threads(context.threads);
  launch(data, call);
  if (word != 0) fail(PYOPS_ERROR_INDEX, describe_bad_index(word));
}

std::string explain(const Instance& instance, const Request& request) {
  const Lowering lowering = lower(instance, request);
  return explain_choice(
      {instance.type().name, lowering.problem, request.device, request.forced_kernel});
}

void check_status_word(uint64_t& word) {
  const uint64_t record = std::atomic_ref(word).exchange(0);
  if (record == 0) return;
  const uint64_t position = (record >> FaultSink::kTagShift) - 1;
  if (position >= operator_types().size()) {
    fail(PYOPS_ERROR_VALUE, "the status word holds no record of a kernel; it must start as 0");
  }
  fail(PYOPS_ERROR_INDEX, operator_types()[position].name, ": ", describe_bad_index(record));
}

}  // namespace pyops
