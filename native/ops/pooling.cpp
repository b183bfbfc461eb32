// The shape rules of the pooling operators.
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

// What the pooling operators share: a window over one operand, x or dx, whose memory order the
// others take.
class Pooling : public Operator {
 public:
  explicit Pooling(Attributes& attributes) : window_(attributes) {}

  [[nodiscard]] Inference infer(std::span<const Tensor> inputs) const final {
    const Tensor x = unpooled(inputs);
    const Geometry geometry = window_.over(shape_of(x));
    Inference inference{outputs(inputs, x, geometry), {}};
    for (int a = 0; a < geometry.spatial.count; ++a) {
      inference.padding.push_back({geometry.axes[a].pad_before, geometry.axes[a].pad_after});
    }
    return inference;
  }

  [[nodiscard]] Lowering lower(std::span<const Tensor> inputs,
                               std::span<const Tensor> outputs) const final {
    const Tensor x = unpooled(inputs);
    const Geometry geometry = window_.over(shape_of(x));
    const Traits traits = this->traits();
    const AxisOrder given = memory_order(inputs[traits.leading_input], geometry.spatial);
    // Ties and indices are defined in row-major order.
    const bool in_place = !traits.seeks_position || !reverses(given, geometry.spatial);
    const AxisOrder& order = in_place ? given : kRowMajor;

    Lowering lowering;
    for (const Tensor& input : inputs) lowering.operands.push_back(dense(input, order));
    for (const Tensor& output : outputs) {
      lowering.operands.push_back(dense(output, order));
      lowering.results.push_back(dense(output, traits.is_gradient ? given : order));
    }
    PoolProblem problem = geometry.problem(x, order);
    problem.reduction = traits.reduction;
    problem.count_include_pad = traits.count_include_pad;
    if (traits.index_operand >= 0) {
      problem.index_bytes = bytes_of(lowering.operands[traits.index_operand].dtype);
      lowering.checks_indices = traits.index_operand < std::ssize(inputs);
    }
    lowering.problem = problem;
    return lowering;
  }

 protected:
  struct Traits {
    Reduction reduction = Reduction::kMax;
    bool count_include_pad = false;
    bool seeks_position = false;
    bool is_gradient = false;
    int index_operand = -1;
    int leading_input = 0;
  };

 private:
  [[nodiscard]] virtual Traits traits() const = 0;
  // The shape and dtype of x.
  [[nodiscard]] virtual Tensor unpooled(std::span<const Tensor> inputs) const { return inputs[0]; }
  // Checks the inputs.
  [[nodiscard]] virtual std::vector<Tensor> outputs(std::span<const Tensor> inputs, const Tensor& x,
                                                    const Geometry& geometry) const = 0;

  Window window_;
};

class MaxPool final : public Pooling {
 public:
  using Pooling::Pooling;

 private:
  [[nodiscard]] Traits traits() const override { return {}; }

  [[nodiscard]] std::vector<Tensor> outputs(std::span<const Tensor> /*inputs*/, const Tensor& x,
                                            const Geometry& geometry) const override {
    require_dtype("x", x, kOrdered);
    return {geometry.pooled(x, x.dtype)};
  }
};

class MaxPoolWithArgmax final : public Pooling {
 public:
  explicit MaxPoolWithArgmax(Attributes& attributes)
      : Pooling(attributes),
        index_dtype_(attributes.index_dtype()),
        compact_(attributes.flag("compact")) {}

 private:
  [[nodiscard]] Traits traits() const override {
    return {.seeks_position = true, .index_operand = 2};
  }

  [[nodiscard]] std::vector<Tensor> outputs(std::span<const Tensor> /*inputs*/, const Tensor& x,
                                            const Geometry& geometry) const override {
    require_dtype("x", x, kOrdered);
    return {geometry.pooled(x, x.dtype),
            geometry.pooled(x, checked_index_dtype(x, geometry, compact_, index_dtype_))};
  }

  pyops_dtype index_dtype_;
  bool compact_;
};

class MaxPoolGradWithArgmax final : public Pooling {
 public:
  explicit MaxPoolGradWithArgmax(Attributes& attributes)
      : Pooling(attributes),
        input_shape_(attributes.required_per_axis("input_shape", 0)),
        compact_(attributes.flag("compact")) {}

 private:
  [[nodiscard]] Traits traits() const override {
    return {.seeks_position = true, .is_gradient = true, .index_operand = 1, .leading_input = 1};
  }

  [[nodiscard]] Tensor unpooled(std::span<const Tensor> inputs) const override {
    return make_tensor("input_shape", inputs[0].dtype, input_shape_.values);
  }

  [[nodiscard]] std::vector<Tensor> outputs(std::span<const Tensor> inputs, const Tensor& x,
                                            const Geometry& geometry) const override {
    const Tensor& dy = inputs[0];
    const Tensor& index = inputs[1];
    require_dtype("dy", dy, kNumbers);
    const pyops_dtype index_dtype = checked_index_dtype(x, geometry, compact_, index.dtype);
    if (compact_) {
      require_dtype("index", index, set_of(index_dtype), " (with compact=True and this window)");
    } else {
      require_dtype("index", index, set_of(PYOPS_INT32, PYOPS_INT64),
                    " (a compact index needs compact=True)");
    }
    require_like("dy", dy, geometry.pooled(x, x.dtype));
    require_like("index", index, geometry.pooled(x, index_dtype));
    return {x};
  }

  PerAxis input_shape_;
  bool compact_;
};

class MaxPoolGrad final : public Pooling {
 public:
  using Pooling::Pooling;

 private:
  [[nodiscard]] Traits traits() const override {
    return {.seeks_position = true, .is_gradient = true};
  }

  [[nodiscard]] std::vector<Tensor> outputs(std::span<const Tensor> inputs, const Tensor& x,
                                            const Geometry& geometry) const override {
    require_dtype("x", x, kNumbers);
    require_like("dy", inputs[1], geometry.pooled(x, x.dtype));
    return {dense(x, kRowMajor)};
  }
};

class AvgPool final : public Pooling {
 public:
  explicit AvgPool(Attributes& attributes)
      : Pooling(attributes), count_include_pad_(attributes.flag("count_include_pad")) {}

 private:
  [[nodiscard]] Traits traits() const override {
    return {.reduction = Reduction::kAverage, .count_include_pad = count_include_pad_};
  }

  [[nodiscard]] std::vector<Tensor> outputs(std::span<const Tensor> /*inputs*/, const Tensor& x,
                                            const Geometry& geometry) const override {
    require_dtype("x", x, kFloats);
    return {geometry.pooled(x, x.dtype)};
  }

  bool count_include_pad_;
};

}  // namespace

std::vector<OperatorType> pooling_operators() {
  return {{"max_pool", {"x"}, create<MaxPool>},
          {"max_pool_with_argmax", {"x"}, create<MaxPoolWithArgmax>},
          {"max_pool_grad_with_argmax", {"dy", "index"}, create<MaxPoolGradWithArgmax>},
          {"max_pool_grad", {"x", "dy"}, create<MaxPoolGrad>},
          {"avg_pool", {"x"}, create<AvgPool>}};
}

}  // namespace pyops
