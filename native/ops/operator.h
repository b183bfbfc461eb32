// What an operator is: its attributes, its shape rule, and the problem that it hands to kernels.
#pragma once

#include <any>
#include <functional>
#include <memory>

#include "common/portable.h"
#include "ops/attributes.h"
#include "ops/tensor.h"

namespace pyops {

struct Inference {
  std::vector<Tensor> outputs;                  // in C order
  std::vector<std::array<int64_t, 2>> padding;  // per spatial axis
};

struct Lowering {
  // Inputs, then outputs, laid out as kernels see them. The plan stages any operand that differs.
  std::vector<Tensor> operands;
  // The outputs' layouts, where the caller brings none.
  std::vector<Tensor> results;
  std::any problem;
  bool checks_indices = false;
};

class Operator {
 public:
  virtual ~Operator() = default;

  // Checks dtypes and shapes; never reads strides.
  [[nodiscard]] virtual Inference infer(std::span<const Tensor> inputs) const = 0;
  // For an operator that writes outputs with any strides: theirs, where the caller brings none.
  [[nodiscard]] virtual std::vector<Tensor> lay_out(std::span<const Tensor> /*inputs*/,
                                                    const std::vector<Tensor>& outputs) const {
    return outputs;
  }
  // Called with inputs that `infer` accepted, and the outputs of `lay_out` or the caller's.
  [[nodiscard]] virtual Lowering lower(std::span<const Tensor> inputs,
                                       std::span<const Tensor> outputs) const = 0;
};

struct OperatorType {
  const char* name;
  std::vector<const char*> input_names;
  std::function<std::unique_ptr<Operator>(Attributes&)> create;
  size_t optional_inputs = 0;  // the last ones
};

template <class Concrete>
std::unique_ptr<Operator> create(Attributes& attributes) {
  return std::make_unique<Concrete>(attributes);
}

}  // namespace pyops
