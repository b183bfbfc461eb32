#include "ops/overlap.h"

#include <algorithm>
#include <cstdlib>

namespace pyops {
namespace {

// Decides whether the sum of stride * n, over terms with n in [0, most], can land in a range.
// Views of one array settle in a few steps, largest stride first; a search that goes on for too
// long answers yes, which is the safe side.
class StrideSum {
 public:
  void add(int64_t stride, int64_t most) {
    if (stride == 0 || most == 0) return;
    int i = 0;
    while (i < count_ && terms_[i].stride > stride) ++i;
    if (i == count_ || terms_[i].stride != stride) {
      std::copy_backward(terms_.begin() + i, terms_.begin() + count_, terms_.begin() + count_ + 1);
      terms_[i] = {stride, 0};
      ++count_;
    }
    terms_[i].most += most;
    reach_ += stride * most;
  }

  bool can_land_in(int64_t low, int64_t high) { return search(0, reach_, low, high); }

 private:
  struct Term {
    int64_t stride;
    int64_t most;
  };

  // NOLINTNEXTLINE(misc-no-recursion): one level per axis
  bool search(int first, int64_t reach, int64_t low, int64_t high) {
    if (high < 0 || low > reach) return false;
    if (first == count_ || --steps_left_ < 0) return true;
    const auto [stride, most] = terms_[first];
    const int64_t rest = reach - stride * most;
    const int64_t last = lesser(high / stride, most);
    for (int64_t n = ceil_div(greater<int64_t>(low - rest, 0), stride); n <= last; ++n) {
      if (search(first + 1, rest, low - n * stride, high - n * stride)) return true;
    }
    return false;
  }

  std::array<Term, size_t{2} * PYOPS_MAX_RANK> terms_{};
  int count_ = 0;
  int64_t reach_ = 0;
  int steps_left_ = 1 << 20;
};

}  // namespace

Range<int64_t> byte_span(const Tensor& tensor) {
  Range<int64_t> span{0, bytes_of(tensor.dtype)};
  for (int a = 0; a < tensor.rank; ++a) {
    const int64_t reach = (tensor.shape[a] - 1) * tensor.strides[a];
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

bool overlaps_itself(const Tensor& tensor) {
  // Two different elements first differ on some axis: by 1 or more there, by anything after it.
  const int64_t slack = bytes_of(tensor.dtype) - 1;
  for (int first = 0; first < tensor.rank; ++first) {
    if (tensor.shape[first] < 2) continue;
    StrideSum sum;
    int64_t lowest = std::abs(tensor.strides[first]);
    sum.add(lowest, tensor.shape[first] - 2);
    for (int a = first + 1; a < tensor.rank; ++a) {
      if (tensor.shape[a] < 2) continue;
      sum.add(std::abs(tensor.strides[a]), 2 * (tensor.shape[a] - 1));
      lowest -= std::abs(tensor.strides[a]) * (tensor.shape[a] - 1);
    }
    if (sum.can_land_in(-slack - lowest, slack - lowest)) return true;
  }
  return false;
}

bool overlap(const Tensor& a, const Tensor& b, int64_t distance) {
  // Count up from a's lowest byte and down from b's highest until the two meet.
  StrideSum sum;
  for (const Tensor* tensor : {&a, &b}) {
    for (int axis = 0; axis < tensor->rank; ++axis) {
      if (tensor->shape[axis] > 1)
        sum.add(std::abs(tensor->strides[axis]), tensor->shape[axis] - 1);
    }
  }
  const int64_t gap = distance + byte_span(b).end - 1 - byte_span(a).begin;
  return sum.can_land_in(gap - (bytes_of(a.dtype) - 1) - (bytes_of(b.dtype) - 1), gap);
}

}  // namespace pyops
