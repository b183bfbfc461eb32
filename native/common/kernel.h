// What a kernel is to the layers above it.
#pragma once

#include <any>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "common/portable.h"
#include "pyops.h"

namespace pyops {

// The parts of a workspace start at multiples of this, so they are as aligned as the whole is.
inline constexpr int64_t kWorkspaceAlignment = 256;

// Where a kernel records a bad index. The one 64-bit store can't tear: the operator's tag is in
// the top 16 bits and the index, saturated, is in the rest.
struct FaultSink {
  static constexpr int kTagShift = 48;
  static constexpr int64_t kLargestIndex = (int64_t{1} << (kTagShift - 1)) - 1;

  uint64_t* word;
  uint64_t tag;

  PYOPS_HD void record(int64_t index) const {
    if (word == nullptr) return;
    const int64_t biased = lesser(greater(index, -kLargestIndex), +kLargestIndex) + kLargestIndex;
    *static_cast<volatile uint64_t*>(word) = tag << kTagShift | static_cast<uint64_t>(biased);
  }

  static int64_t index_in(uint64_t record) {
    return static_cast<int64_t>(record & ((uint64_t{1} << kTagShift) - 1)) - kLargestIndex;
  }
};

// One run. Operands are laid out as the operator asked, and aligned to their elements.
struct Call {
  void* const* data;  // inputs, then outputs
  void* workspace;
  void* stream;  // on the current device
  int threads;   // at least 1
  FaultSink fault;
  uint64_t seed;
  void* prefetcher = nullptr;  // of a CPU kernel that runs this one on its scratch
};

// A kernel with all its shape work done.
struct Launch {
  std::function<void(const Call&)> run;
  int64_t workspace_bytes = 0;
};

struct Refusal {
  std::string reason;
};

using Prepared = std::variant<Launch, Refusal>;

struct Kernel {
  std::string operator_name;
  bool on_gpu;
  std::string variant;  // "reference", "avx2", ...
  // `problem` is the operator's own description of the job, such as a PoolProblem.
  std::function<Prepared(const std::any& problem, pyops_device device)> prepare;
};

// Each operator's kernels are tried in the order they were added.
class KernelList {
 public:
  explicit KernelList(bool on_gpu) : on_gpu_(on_gpu) {}

  template <class Problem>
  void add(const char* operator_name, const char* variant,
           std::function<Prepared(const Problem&, pyops_device)> prepare) {
    kernels_.push_back(
        {operator_name, on_gpu_, variant,
         [prepare = std::move(prepare)](const std::any& problem, pyops_device device) {
           return prepare(std::any_cast<const Problem&>(problem), device);
         }});
  }

  [[nodiscard]] const std::vector<Kernel>& kernels() const { return kernels_; }

 private:
  bool on_gpu_;
  std::vector<Kernel> kernels_;
};

}  // namespace pyops
