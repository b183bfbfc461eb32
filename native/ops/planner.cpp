#include "ops/planner.h"

#include <algorithm>

#include "common/pool_kernels.h"
#include "cuda/runtime.h"
#include "ops/overlap.h"
#include "registry/callbacks.h"

namespace pyops {
namespace {

void check_writable(std::string_view name, const Tensor& tensor) {
  if (element_count(tensor) > 0 && overlaps_itself(tensor)) {
    fail(PYOPS_ERROR_VALUE, name, " overlaps itself: each element needs memory of its own");
  }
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
    check_writable(name, given[i]);
  }
}

std::vector<Typing> typings_of(const Instance& instance, const Request& request,
                               const KernelOrder& kernels) {
  const bool on_gpu = request.device != PYOPS_CPU;
  if (on_gpu) cuda::require_kernels_on(request.device);
  return instance.infer(request.inputs, kernels, on_gpu);
}

bool takes_fortran_order(const RegisteredKernel& kernel) {
  return kernel.built_in != nullptr && kernel.built_in->variant == kFortranVariant;
}

}  // namespace

std::string output_name(size_t position, size_t count) {
  return count == 1 ? "out" : concat("out[", position, "]");
}

Planner Planner::choose(const Instance& instance, const Request& request, Choice& choice,
                        std::string& reasons) {
  const KernelOrder& kernels = instance.listing().kernels.get();
  for (Typing& typing : typings_of(instance, request, kernels)) {
    Planner planner(instance, request, kernels, std::move(typing));
    if (std::optional<Choice> found = choose_kernel(planner.query(), reasons)) {
      choice = *std::move(found);
      if (takes_fortran_order(*choice.kernel)) {
        planner.lowering_ = Lowering(*planner.lowering_.in_fortran_order);
      }
      return planner;
    }
  }
  reasons.pop_back();
  fail(PYOPS_ERROR_UNSUPPORTED, request.forced_kernel != nullptr ? "" : "no kernel accepts:\n",
       reasons);
}

std::string Planner::explain(const Instance& instance, const Request& request) {
  const KernelOrder& kernels = instance.listing().kernels.get();
  std::string reasons;
  for (Typing& typing : typings_of(instance, request, kernels)) {
    if (!reasons.empty()) reasons += concat("narrowed to ", dtypes_text(typing.inputs), ":\n");
    if (explain_choice(Planner(instance, request, kernels, std::move(typing)).query(), reasons))
      break;
  }
  return reasons;
}

Planner::Planner(const Instance& instance, const Request& request, const KernelOrder& kernels,
                 Typing typing)
    : instance_(instance), request_(request), kernels_(kernels), typing_(std::move(typing)) {
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    check_strides(instance.listing().type.input_name(i), request.inputs[i]);
  }
  const Operator& rules = instance.rules();
  const std::vector<Tensor>& outputs = typing_.inference.outputs;
  if (request.outputs.empty()) {
    lowering_ = rules.lower(typing_.inputs, rules.lay_out(typing_.inputs, outputs));
  } else {
    check_outputs(request.outputs, outputs);
    lowering_ = rules.lower(typing_.inputs, request.outputs);
    lowering_.results.assign(request.outputs.begin(), request.outputs.end());
    if (lowering_.in_fortran_order) lowering_.in_fortran_order->results = lowering_.results;
  }
  is_empty_ = std::ranges::all_of(outputs, [](const Tensor& t) { return element_count(t) == 0; });
}

std::vector<Tensor> Planner::results(const Signature& signature) const {
  std::vector<Tensor> results = lowering_.results;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::optional<size_t> source = aliased_input(signature, i);
    if (!source) continue;
    const Tensor& input = request_.inputs[*source];
    const std::string name =
        concat(instance_.listing().type.input_name(*source), ", which is written in place,");
    if (input.dtype != typing_.inputs[*source].dtype) {
      fail(PYOPS_ERROR_TYPE, name, " is int64, and narrow=True would leave it unchanged");
    }
    check_writable(name, input);
    if (!request_.outputs.empty() && !same_layout(results[i], input)) {
      fail(PYOPS_ERROR_VALUE, name, " must be given as ", output_name(i, results.size()));
    }
    results[i] = input;
  }
  return results;
}

std::vector<Tensor> Planner::operands(const RegisteredKernel& kernel,
                                      const Signature& signature) const {
  if (kernel.built_in != nullptr) return lowering_.operands;
  std::vector<Tensor> operands = typing_.inputs;
  for (size_t i = 0; i < lowering_.results.size(); ++i) {
    const std::optional<size_t> source = aliased_input(signature, i);
    operands.push_back(source ? typing_.inputs[*source] : lowering_.results[i]);
  }
  for (Tensor& operand : operands) {
    if (kernel.definition->layout == PYOPS_LAYOUT_C || !is_aligned(operand)) {
      operand = dense(operand, kRowMajor);
    }
  }
  return operands;
}

KernelQuery Planner::query() const {
  return {kernels_,
          typing_.inputs,
          typing_.inference.outputs,
          request_.device,
          request_.forced_kernel,
          [this](const RegisteredKernel& kernel, const Signature& signature) {
            return prepare(kernel, signature);
          }};
}

Prepared Planner::prepare(const RegisteredKernel& kernel, const Signature& signature) const {
  if (kernel.built_in != nullptr) {
    const Lowering* lowering =
        takes_fortran_order(kernel) ? lowering_.in_fortran_order.get() : &lowering_;
    if (lowering == nullptr) return Refusal{"the spatial axes aren't stored in reverse"};
    if (is_empty_) return Launch{};
    return kernel.built_in->prepare(lowering->problem, request_.device);
  }
  const size_t input_count = typing_.inputs.size();
  for (size_t i = 0; i < lowering_.results.size(); ++i) {
    const std::optional<size_t> source = aliased_input(signature, i);
    const Tensor& output = lowering_.results[i];
    if (source && (*source >= input_count || typing_.inputs[*source].dtype != output.dtype ||
                   !std::ranges::equal(shape_of(typing_.inputs[*source]), shape_of(output)))) {
      return Refusal{concat("output ", i, " is unlike input ", *source, ", whose place it takes")};
    }
  }
  struct Storage {
    std::shared_ptr<const AttributeList> attributes;
    std::vector<Tensor> operands;
  };
  const auto storage =
      std::make_shared<Storage>(Storage{instance_.attributes(), operands(kernel, signature)});
  const std::span<const Tensor> all = storage->operands;
  pyops_job job = describe_job(*storage->attributes, all.first(input_count),
                               all.subspan(input_count), request_.device);
  job.geometry = typing_.inference.geometry;
  return prepare_defined_kernel(*kernel.definition, job, storage);
}

}  // namespace pyops
