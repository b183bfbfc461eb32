// What an operator is: its attributes, its shape rule, and the problem that it hands to kernels.
#pragma once

#include <any>
#include <functional>
#include <memory>

#include "common/portable.h"
#include "ops/attribute_list.h"
#include "ops/attributes.h"
#include "ops/tensor.h"
#include "registry/signature.h"

namespace pyops {

struct Inference {
  std::vector<Tensor> outputs;  // in C order
  pyops_geometry geometry{};
};

struct Lowering {
  // Inputs, then outputs, laid out as kernels see them. The plan stages any operand that differs.
  std::vector<Tensor> operands;
  // The outputs' layouts, where the caller brings none.
  std::vector<Tensor> results;
  std::any problem;
  bool checks_indices = false;
  // What the kernel kFortranVariant gets instead. It declines a call without one.
  std::shared_ptr<Lowering> in_fortran_order = nullptr;
};

Lowering in_c_order(std::span<const Tensor> inputs, std::span<const Tensor> outputs);

class Operator {
 public:
  virtual ~Operator() = default;

  // What extensions are shown, if that isn't just the attributes that were given.
  [[nodiscard]] virtual std::shared_ptr<const AttributeList> attributes() const { return nullptr; }
  // Called with dtypes that some kernel takes. Checks the rest; never reads strides.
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

// Points into its arguments.
pyops_job describe_job(const AttributeList& attributes, std::span<const Tensor> inputs,
                       std::span<const Tensor> outputs, pyops_device device);

struct OperatorType {
  std::string name;
  std::vector<const char*> input_names;  // none if an extension defines it
  std::function<std::unique_ptr<Operator>(Attributes&)> create;
  std::vector<Signature> signatures;  // of each of its built-in kernels
  size_t optional_inputs = 0;         // the last ones

  [[nodiscard]] bool is_built_in() const { return !input_names.empty(); }
  [[nodiscard]] std::string input_name(size_t position) const;
};

template <class Concrete>
std::unique_ptr<Operator> create(Attributes& attributes) {
  return std::make_unique<Concrete>(attributes);
}

}  // namespace pyops
