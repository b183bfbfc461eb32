#include "ops/catalog.h"

namespace pyops {
namespace {

std::vector<OperatorType> all_operators() {
  std::vector<OperatorType> all;
  for (const auto& family : {pooling_operators(), block_move_operators(), sampling_operators()}) {
    all.insert(all.end(), family.begin(), family.end());
  }
  return all;
}

const OperatorType& find_operator(std::string_view name) {
  std::string known;
  for (const OperatorType& type : operator_types()) {
    if (type.name == name) return type;
  }
  for (const OperatorType& type : operator_types()) {
    known += concat(known.empty() ? "" : ", ", type.name);
  }
  fail(PYOPS_ERROR_VALUE, "no operator is named '", name, "'; there are ", known);
}

}  // namespace

std::span<const OperatorType> operator_types() {
  // Never destroyed: other threads may still run while the process exits.
  static const auto& types = *new std::vector<OperatorType>(all_operators());
  return types;
}

Instance::Instance(std::string_view name, std::span<const pyops_attribute> attributes)
    : type_(&find_operator(name)) {
  naming_errors(name, [&] {
    Attributes given(attributes);
    rules_ = type_->create(given);
    given.check_all_used();
  });
}

Inference Instance::infer(std::span<const Tensor> inputs) const {
  const auto& names = type_->input_names;
  if (inputs.size() > names.size() || inputs.size() + type_->optional_inputs < names.size()) {
    std::string listed;
    for (const char* name : names) listed += concat(listed.empty() ? "" : ", ", name);
    fail(PYOPS_ERROR_TYPE, "takes the arrays (", listed, "), but got ", std::ssize(inputs));
  }
  for (size_t i = 0; i < inputs.size(); ++i) check_shape(names[i], inputs[i]);
  return rules_->infer(inputs);
}

}  // namespace pyops
