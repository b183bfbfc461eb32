// Questions about pyops_tensor descriptions, and dense layouts for them.
#pragma once

#include <array>
#include <span>

#include "common/dtype.h"

namespace pyops {

using Tensor = pyops_tensor;

// Axes from the slowest in memory to the fastest. Only the first `rank` entries count.
using AxisOrder = std::array<int, PYOPS_MAX_RANK>;
inline constexpr AxisOrder kRowMajor{0, 1, 2, 3, 4, 5, 6, 7};

// No size, byte count or coordinate reaches this, so the sum of a few can't overflow.
inline constexpr int64_t kSizeLimit = int64_t{1} << 60;

inline std::span<const int64_t> shape_of(const Tensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.rank)};
}

// Checks the dtype, rank and size of a description from outside.
void check_shape(std::string_view name, const Tensor& tensor);
// Checks that the strides stay within an address space.
void check_strides(std::string_view name, const Tensor& tensor);
void require_dtype(std::string_view name, const Tensor& tensor, DtypeSet allowed,
                   std::string_view note = "");
// Requires the shape and dtype of `expected`.
void require_like(std::string_view name, const Tensor& tensor, const Tensor& expected);

// Checked, and in C order.
Tensor make_tensor(std::string_view name, pyops_dtype dtype, std::span<const int64_t> shape);
// The same shape and dtype, aligned and without gaps.
Tensor dense(Tensor tensor, const AxisOrder& order);

int64_t element_count(const Tensor& tensor);
// Whether the address and every stride that matters are multiples of the element size.
bool is_aligned(const Tensor& tensor);
// Whether two descriptions of one shape put every element at the same place.
bool same_layout(const Tensor& a, const Tensor& b);
// Whether the strides shrink along this order, gaps and flips aside.
bool follows(const Tensor& tensor, const AxisOrder& order);

}  // namespace pyops
