// The shape rules of the pooling operators.
#include <algorithm>

#include "ops/catalog.h"
#include "ops/window.h"

namespace pyops {
namespace {

// Checks that the kind of index can address this geometry, and gives its dtype.
pyops_dtype checked_index_dtype(const Tensor& x, const Geometry& geometry, bool compact,
                                pyops_dtype plane_dtype) {
  const PoolProblem problem = geometry.problem(x, kRowMajor);
  if (compact) {
    if (problem.compact_index_bytes() == 0) {
      fail(PYOPS_ERROR_VALUE, "compact=True needs a kernel_size of at most 65536 taps");
    }
    return problem.compact_index_bytes() == 1 ? PYOPS_UINT8 : PYOPS_UINT16;
  }
  if (plane_dtype == PYOPS_INT32 && problem.input_plane() - 1 > INT32_MAX) {
    fail(PYOPS_ERROR_VALUE, "an int32 index can't address a plane of ", problem.input_plane(),
         " elements; use index_dtype='int64'");
  }
  return plane_dtype;
}

// What an operand is shaped like: x, y, or y's index. The first input that has the earliest of
// these roles gives the others their memory order.
enum class Role : uint8_t { kUnpooled, kIndex, kPooled };

// All that tells one pooling operator from another. Its attributes follow from this.
struct Form {
  const char* name;
  Reduction reduction;
  DtypeSet dtypes;
  std::vector<const char*> input_names;
  std::vector<Role> operands;  // inputs, then outputs

  [[nodiscard]] bool adaptive() const { return std::string_view(name).starts_with("adaptive_"); }
  [[nodiscard]] std::span<const Role> inputs() const {
    return std::span(operands).first(input_names.size());
  }
  [[nodiscard]] std::span<const Role> outputs() const {
    return std::span(operands).subspan(input_names.size());
  }
};

bool has(std::span<const Role> roles, Role role) { return std::ranges::count(roles, role) > 0; }

class Pooling final : public Operator {
 public:
  Pooling(Form form, Attributes& attributes) : form_(std::move(form)) {
    const bool fixed = !form_.adaptive();
    if (fixed) {
      window_ = std::make_unique<Window>(attributes);
    } else {
      window_ = std::make_unique<AdaptiveWindow>(attributes);
    }
    if (!has(form_.inputs(), Role::kUnpooled)) {
      input_shape_ = attributes.required_per_axis("input_shape", 0);
    }
    if (fixed && has(form_.outputs(), Role::kIndex)) index_dtype_ = attributes.index_dtype();
    if (fixed && has(form_.operands, Role::kIndex)) compact_ = attributes.flag("compact");
    if (fixed && form_.reduction == Reduction::kAverage) {
      count_include_pad_ = attributes.flag("count_include_pad");
    }
    if (form_.reduction == Reduction::kLp) p_ = attributes.positive_real("p", p_);
  }

  [[nodiscard]] Inference infer(std::span<const Tensor> inputs) const override {
    const Tensor x = unpooled(inputs);
    const Geometry geometry = window_->over(shape_of(x));
    const pyops_dtype index_dtype = index_dtype_for(inputs, x, geometry);
    const auto shaped = [&](Role role) {
      if (role == Role::kUnpooled) return dense(x, kRowMajor);
      return geometry.pooled(x, role == Role::kIndex ? index_dtype : x.dtype);
    };
    for (size_t i = 0; i < inputs.size(); ++i) {
      require_like(form_.input_names[i], inputs[i], shaped(form_.operands[i]));
    }
    Inference inference;
    for (const Role role : form_.outputs()) inference.outputs.push_back(shaped(role));
    inference.geometry = geometry.described();
    return inference;
  }

  [[nodiscard]] Lowering lower(std::span<const Tensor> inputs,
                               std::span<const Tensor> outputs) const override {
    const Tensor x = unpooled(inputs);
    const Geometry geometry = window_->over(shape_of(x));
    const std::span<const Role> roles = form_.inputs();
    const Tensor& leader = inputs[std::ranges::min_element(roles) - roles.begin()];
    const bool gives_dx = has(form_.outputs(), Role::kUnpooled);
    // With axes of length 1, as after global pooling, the leader is also in the order of `out`.
    const AxisOrder of_out = memory_order(outputs[0], geometry.spatial);
    const AxisOrder given = gives_dx && same_layout(leader, dense(leader, of_out))
                                ? of_out
                                : memory_order(leader, geometry.spatial);
    const auto in_order = [&](const AxisOrder& order) {
      Lowering lowering;
      for (const Tensor& input : inputs) lowering.operands.push_back(dense(input, order));
      for (const Tensor& output : outputs) {
        lowering.operands.push_back(dense(output, order));
        lowering.results.push_back(dense(output, gives_dx ? given : order));
      }
      lowering.checks_indices = has(roles, Role::kIndex);
      lowering.problem = completed(geometry.problem(x, order), lowering.operands);
      return lowering;
    };
    const bool seeks_position =
        has(form_.operands, Role::kIndex) || (gives_dx && form_.reduction == Reduction::kMax);
    if (!seeks_position || !reverses(given, geometry.spatial)) return in_order(given);
    // Ties and indices are defined in row-major order, which only one kernel can find in another.
    Lowering staged = in_order(kRowMajor);
    staged.in_fortran_order = std::make_shared<Lowering>(in_order(given));
    return staged;
  }

 private:
  [[nodiscard]] PoolProblem completed(PoolProblem problem, std::span<const Tensor> operands) const {
    problem.reduction = form_.reduction;
    problem.count_include_pad = count_include_pad_;
    problem.p = p_;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (form_.operands[i] == Role::kIndex) problem.index_bytes = bytes_of(operands[i].dtype);
    }
    return problem;
  }

  // The shape and dtype of x.
  [[nodiscard]] Tensor unpooled(std::span<const Tensor> inputs) const {
    if (!input_shape_) return inputs[0];
    return make_tensor("input_shape", inputs[0].dtype, input_shape_->values);
  }

  // Checks the dtype of an index that is an input.
  [[nodiscard]] pyops_dtype index_dtype_for(std::span<const Tensor> inputs, const Tensor& x,
                                            const Geometry& geometry) const {
    if (!has(form_.inputs(), Role::kIndex)) {
      return checked_index_dtype(x, geometry, compact_, index_dtype_);
    }
    const Tensor& index = inputs.back();
    const pyops_dtype dtype = checked_index_dtype(x, geometry, compact_, index.dtype);
    if (compact_) {
      require_dtype("index", index, set_of(dtype), " (with compact=True and this window)");
    } else {
      require_dtype("index", index, set_of(PYOPS_INT32, PYOPS_INT64),
                    form_.adaptive() ? "" : " (a compact index needs compact=True)");
    }
    return dtype;
  }

  Form form_;
  std::unique_ptr<WindowRule> window_;
  std::optional<PerAxis> input_shape_;
  pyops_dtype index_dtype_ = PYOPS_INT64;
  bool compact_ = false;
  bool count_include_pad_ = false;
  double p_ = 2;
};

std::vector<Signature> signatures_of(const Form& form) {
  Dtypes index_dtypes{PYOPS_INT64};
  if (has(form.operands, Role::kIndex)) {
    const bool is_given = has(form.inputs(), Role::kIndex);
    if (is_given || !form.adaptive()) index_dtypes.push_back(PYOPS_INT32);
    if (!form.adaptive()) index_dtypes.insert(index_dtypes.end(), {PYOPS_UINT8, PYOPS_UINT16});
  }
  std::vector<Signature> signatures;
  for (const pyops_dtype dtype : members_of(form.dtypes)) {
    for (const pyops_dtype index_dtype : index_dtypes) {
      const auto dtypes_of = [&](std::span<const Role> roles) {
        Dtypes dtypes;
        for (const Role role : roles) dtypes.push_back(role == Role::kIndex ? index_dtype : dtype);
        return dtypes;
      };
      signatures.push_back(make_signature(dtypes_of(form.inputs()), dtypes_of(form.outputs())));
    }
  }
  return signatures;
}

std::vector<Form> forms() {
  using enum Reduction;
  constexpr Role kX = Role::kUnpooled;
  constexpr Role kY = Role::kPooled;
  constexpr Role kIndex = Role::kIndex;
  return {{"max_pool", kMax, kOrdered, {"x"}, {kX, kY}},
          {"max_pool_with_argmax", kMax, kOrdered, {"x"}, {kX, kY, kIndex}},
          {"max_pool_grad_with_argmax", kMax, kNumbers, {"dy", "index"}, {kY, kIndex, kX}},
          {"max_pool_grad", kMax, kNumbers, {"x", "dy"}, {kX, kY, kX}},
          {"min_pool", kMin, kOrdered, {"x"}, {kX, kY}},
          {"min_pool_with_argmin", kMin, kOrdered, {"x"}, {kX, kY, kIndex}},
          {"max_unpool", kMax, kOrdered, {"y", "index"}, {kY, kIndex, kX}},
          {"max_unpool_grad", kMax, kOrdered, {"dx", "index"}, {kX, kIndex, kY}},
          {"take_at_index", kMax, kOrdered, {"x", "index"}, {kX, kIndex, kY}},
          {"avg_pool", kAverage, kNumbers, {"x"}, {kX, kY}},
          {"avg_pool_grad", kAverage, kFloats, {"dy"}, {kY, kX}},
          {"lp_pool", kLp, kFloats, {"x"}, {kX, kY}},
          {"lp_pool_grad", kLp, kFloats, {"x", "dy"}, {kX, kY, kX}},
          {"adaptive_max_pool", kMax, kOrdered, {"x"}, {kX, kY}},
          {"adaptive_max_pool_with_argmax", kMax, kOrdered, {"x"}, {kX, kY, kIndex}},
          {"adaptive_max_pool_grad_with_argmax", kMax, kNumbers, {"dy", "index"}, {kY, kIndex, kX}},
          {"adaptive_avg_pool", kAverage, kNumbers, {"x"}, {kX, kY}},
          {"adaptive_avg_pool_grad", kAverage, kFloats, {"dy"}, {kY, kX}}};
}

}  // namespace

std::vector<OperatorType> pooling_operators() {
  std::vector<OperatorType> types;
  for (const Form& form : forms()) {
    const auto create = [form](Attributes& attributes) {
      return std::make_unique<Pooling>(form, attributes);
    };
    types.push_back({form.name, form.input_names, create, signatures_of(form)});
  }
  return types;
}

}  // namespace pyops
