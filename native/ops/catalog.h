// The list of operators.
#pragma once

#include "ops/operator.h"

namespace pyops {

std::span<const OperatorType> operator_types();

// An operator with its attributes set.
class Instance {
 public:
  Instance(std::string_view name, std::span<const pyops_attribute> attributes);

  [[nodiscard]] const OperatorType& type() const { return *type_; }
  [[nodiscard]] const Operator& rules() const { return *rules_; }
  // Checks descriptions from outside before the operator sees them.
  [[nodiscard]] Inference infer(std::span<const Tensor> inputs) const;

 private:
  const OperatorType* type_;
  std::unique_ptr<Operator> rules_;
};

// One per file of operators.
std::vector<OperatorType> pooling_operators();
std::vector<OperatorType> block_move_operators();
std::vector<OperatorType> sampling_operators();

}  // namespace pyops
