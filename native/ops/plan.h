// A plan: one operator on fixed shapes, strides and device, with its kernel chosen.
#pragma once

#include <optional>

#include "ops/catalog.h"
#include "registry/registry.h"

namespace pyops {

struct Request {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;  // empty, or the caller's
  pyops_device device;
  const char* forced_kernel;
};

class Plan {
 public:
  Plan(const Instance& instance, const Request& request);

  [[nodiscard]] const char* operator_name() const { return type_->name; }
  [[nodiscard]] pyops_plan_info info() const;
  void run(void* const* data, const pyops_context& context) const;

 private:
  struct Operand {
    Range<int64_t> bytes{};       // its reach around its address; empty if it has no element
    std::optional<Launch> stage;  // the copy into or out of the workspace
    int64_t stage_offset = 0;
  };

  [[nodiscard]] std::string operand_name(size_t position) const;
  void check_addresses(void* const* data) const;
  void launch(void* const* data, Call call) const;

  const OperatorType* type_;
  pyops_device device_;
  size_t input_count_;
  std::vector<Tensor> tensors_;  // inputs, then outputs, as the caller has them
  std::vector<Operand> operands_;
  Choice choice_{};
  int64_t workspace_bytes_ = 0;
  bool checks_indices_ = false;
};

std::string explain(const Instance& instance, const Request& request);

// Clears the word, and fails if it had recorded a bad index.
void check_status_word(uint64_t& word);

}  // namespace pyops
