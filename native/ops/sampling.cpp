// The shape rules of the sampling operators.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "common/sample_problem.h"
#include "ops/catalog.h"
#include "ops/staging.h"

namespace pyops {
namespace {

// With less, whole words would take more room than the bytes, or rows would be too short to stream.
constexpr int64_t kLeastColumnLength = 16;
constexpr int64_t kLeastColumns = 32;

// The leading axes of a mask, whose entries are sampled independently.
class Batch {
 public:
  explicit Batch(Attributes& attributes) : dims_(attributes.integer("batch_dims", 0, 0)) {}

  [[nodiscard]] std::span<const int64_t> entry_shape(const Tensor& mask) const {
    return shape_of(mask).subspan(dims_);
  }

  // Checks the mask.
  [[nodiscard]] MaskTiling tiling(const Tensor& mask) const {
    if (dims_ >= mask.rank) {
      fail(PYOPS_ERROR_VALUE, "batch_dims=", dims_, " must be below the rank of the mask, ",
           "whose shape is ", shape_of(mask));
    }
    int64_t entries = 1;
    int64_t size = 1;
    for (int a = 0; a < mask.rank; ++a) (a < dims_ ? entries : size) *= mask.shape[a];
    if (size > MaskTiling::kMostElements) {
      fail(PYOPS_ERROR_VALUE, "mask has shape ", shape_of(mask),
           ", which is too large: a batch entry may hold at most 2^41 elements");
    }
    return {entries, size};
  }

  // The batch axes, followed by these.
  [[nodiscard]] Tensor tensor(std::string_view name, pyops_dtype dtype, const Tensor& mask,
                              std::initializer_list<int64_t> sizes) const {
    std::vector<int64_t> shape(mask.shape, mask.shape + dims_);
    for (const int64_t size : sizes) shape.push_back(size);
    return make_tensor(name, dtype, shape);
  }

  // The bits and the counts.
  [[nodiscard]] std::vector<Tensor> packed(const Tensor& mask) const {
    const MaskTiling found = tiling(mask);
    return {tensor("bits", PYOPS_INT64, mask, {found.words}),
            tensor("counts", PYOPS_INT32, mask, {found.counts()})};
  }

 private:
  int64_t dims_;
};

// What the two operators that draw share.
class Picks {
 public:
  explicit Picks(Attributes& attributes)
      : batch_(attributes),
        count_(attributes.integer("count", 256, 0)),
        index_dtype_(attributes.index_dtype()),
        fill_value_(attributes.integer("fill_value", 0, INT64_MIN)) {
    if (index_dtype_ == PYOPS_INT32 && fill_value_ != static_cast<int32_t>(fill_value_)) {
      fail(PYOPS_ERROR_VALUE, "fill_value=", fill_value_, " must fit index_dtype='int32'");
    }
  }

  [[nodiscard]] const Batch& batch() const { return batch_; }

  // `seed` holds the seed array, if there is one.
  [[nodiscard]] Inference infer(const Tensor& mask, std::span<const Tensor> seed) const {
    const DrawFormat format = problem(mask, seed).format;
    for (const int64_t size : batch_.entry_shape(mask)) {
      if (index_dtype_ == PYOPS_INT32 && size - 1 > INT32_MAX) {
        fail(PYOPS_ERROR_VALUE, "index_dtype='int32' can't address a mask of shape ",
             shape_of(mask), "; use index_dtype='int64'");
      }
    }
    for (const Tensor& array : seed) {
      if (element_count(array) != 1) {
        fail(PYOPS_ERROR_VALUE, "seed has shape ", shape_of(array), "; it must hold one element");
      }
    }
    const std::string name = concat("the index for count=", count_);
    return {{batch_.tensor(name, index_dtype_, mask, {count_, format.rank}),
             batch_.tensor("valid", PYOPS_BOOL, mask, {count_})},
            {}};
  }

  [[nodiscard]] SampleProblem problem(const Tensor& mask, std::span<const Tensor> seed) const {
    SampleProblem problem;
    problem.tiling = batch_.tiling(mask);
    const std::span<const int64_t> shape = batch_.entry_shape(mask);
    problem.format = {count_, fill_value_, bytes_of(index_dtype_), static_cast<int>(shape.size())};
    std::ranges::copy(shape, problem.format.shape);
    problem.has_seed_array = !seed.empty();
    return problem;
  }

 private:
  Batch batch_;
  int64_t count_;
  pyops_dtype index_dtype_;
  int64_t fill_value_;
};

// Slowest first.
AxisOrder stride_order(const Tensor& tensor) {
  AxisOrder order = kRowMajor;
  std::stable_sort(order.begin(), order.begin() + tensor.rank,
                   [&](int a, int b) { return tensor.strides[a] > tensor.strides[b]; });
  return order;
}

std::optional<Columns> columns_of(const Tensor& mask) {
  const int64_t length = mask.shape[mask.rank - 1];
  const int64_t inner = mask.strides[mask.rank - 1];
  if (length < kLeastColumnLength || inner < kLeastColumns || element_count(mask) == 0 ||
      !same_layout(mask, dense(mask, stride_order(mask)))) {
    return std::nullopt;
  }
  Columns columns{element_count(mask) / length / inner, length, inner};
  const AxisOrder order = stride_order(mask);
  for (const int a : std::span(order).first(mask.rank) | std::views::reverse) {
    if (a == mask.rank - 1) continue;
    const int64_t words = std::accumulate(mask.shape + a + 1, mask.shape + mask.rank - 1,
                                          columns.words(), std::multiplies());
    columns.axes[columns.rank++] = {mask.shape[a], words};
  }
  return columns;
}

class RandomChoiceWithMask final : public Operator {
 public:
  explicit RandomChoiceWithMask(Attributes& attributes) : picks_(attributes) {}

  [[nodiscard]] Inference infer(std::span<const Tensor> inputs) const override {
    return picks_.infer(inputs[0], inputs.subspan(1));
  }

  [[nodiscard]] Lowering lower(std::span<const Tensor> inputs,
                               std::span<const Tensor> outputs) const override {
    const Tensor& mask = inputs[0];
    Lowering lowering = in_c_order(inputs, outputs);
    const std::optional<Columns> columns = columns_of(mask);
    if (!columns) {
      lowering.problem = picks_.problem(mask, inputs.subspan(1));
      return lowering;
    }
    lowering.operands[0] = mask;
    Tensor padded = mask;
    padded.shape[mask.rank - 1] = columns->words() * MaskTiling::kWordBits;
    SampleProblem problem = picks_.problem(padded, inputs.subspan(1));
    problem.columns = columns;
    Tensor words = mask;
    words.dtype = PYOPS_UINT64;
    words.shape[mask.rank - 1] = columns->words();
    problem.words_to_rows = copy_between(dense(words, stride_order(mask)), dense(words, kRowMajor));
    lowering.problem = problem;
    return lowering;
  }

 private:
  Picks picks_;
};

class PackMask final : public Operator {
 public:
  explicit PackMask(Attributes& attributes) : batch_(attributes) {}

  [[nodiscard]] Inference infer(std::span<const Tensor> inputs) const override {
    Inference inference{batch_.packed(inputs[0]), {}};
    inference.outputs.push_back(batch_.tensor("true_count", PYOPS_INT64, inputs[0], {}));
    return inference;
  }

  [[nodiscard]] Lowering lower(std::span<const Tensor> inputs,
                               std::span<const Tensor> outputs) const override {
    Lowering lowering = in_c_order(inputs, outputs);
    SampleProblem problem;
    problem.tiling = batch_.tiling(inputs[0]);
    lowering.problem = problem;
    return lowering;
  }

 private:
  Batch batch_;
};

class RandomChoiceWithPackedMask final : public Operator {
 public:
  explicit RandomChoiceWithPackedMask(Attributes& attributes)
      : picks_(attributes),
        mask_(make_tensor("mask_shape", PYOPS_BOOL,
                          attributes.required_per_axis("mask_shape", 0).values)) {}

  [[nodiscard]] Inference infer(std::span<const Tensor> inputs) const override {
    const std::vector<Tensor> packed = picks_.batch().packed(mask_);
    require_like("bits", inputs[0], packed[0]);
    require_like("counts", inputs[1], packed[1]);
    return picks_.infer(mask_, inputs.subspan(2));
  }

  [[nodiscard]] Lowering lower(std::span<const Tensor> inputs,
                               std::span<const Tensor> outputs) const override {
    Lowering lowering = in_c_order(inputs, outputs);
    lowering.problem = picks_.problem(mask_, inputs.subspan(2));
    return lowering;
  }

 private:
  Picks picks_;
  Tensor mask_;
};

// With and without a seed array after the mask's own.
std::vector<Signature> draw_signatures(const Dtypes& mask) {
  std::vector<Signature> signatures;
  for (const Dtypes& seed : {Dtypes{}, Dtypes{PYOPS_INT64}, Dtypes{PYOPS_UINT64}}) {
    Dtypes inputs = mask;
    inputs.insert(inputs.end(), seed.begin(), seed.end());
    for (const pyops_dtype index : {PYOPS_INT64, PYOPS_INT32}) {
      signatures.push_back(make_signature(inputs, {index, PYOPS_BOOL}));
    }
  }
  return signatures;
}

}  // namespace

std::vector<OperatorType> sampling_operators() {
  return {{"random_choice_with_mask",
           {"mask", "seed"},
           create<RandomChoiceWithMask>,
           draw_signatures({PYOPS_BOOL}),
           1},
          {"pack_mask",
           {"mask"},
           create<PackMask>,
           {make_signature({PYOPS_BOOL}, {PYOPS_INT64, PYOPS_INT32, PYOPS_INT64})}},
          {"random_choice_with_packed_mask",
           {"bits", "counts", "seed"},
           create<RandomChoiceWithPackedMask>,
           draw_signatures({PYOPS_INT64, PYOPS_INT32}),
           1}};
}

}  // namespace pyops
