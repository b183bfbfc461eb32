// Plain CPU pooling kernels, which accept every valid problem.
#include <algorithm>

#include "common/pool_kernels.h"
#include "common/pool_plain.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace pyops::cpu {
namespace {

Prepared prepare_forward(const PoolProblem& problem, pyops_device /*device*/) {
  return visit_ordered(problem.dtype, [&]<class T>(T) {
    return Launch{[problem](const Call& call) {
      void* index = problem.index_bytes > 0 ? call.data[2] : nullptr;
      parallel_for(call.threads, problem.output_count(), problem.input_count() * sizeof(T),
                   [&](int64_t begin, int64_t end) {
                     for (int64_t position = begin; position < end; ++position) {
                       pool_one(problem, static_cast<const T*>(call.data[0]),
                                static_cast<T*>(call.data[1]), index, position);
                     }
                   });
    }};
  });
}

// Sums one outer slice of dx at a time in the workspace, so that it is rounded once.
template <class T>
void scatter(const PoolProblem& problem, const Call& call) {
  const auto* dy = static_cast<const T*>(call.data[0]);
  auto* sums = static_cast<Wide<T>*>(call.workspace);
  const int64_t slice = problem.input_plane() * problem.inner;
  int64_t position = 0;
  for (int64_t outer = 0; outer < problem.outer; ++outer) {
    std::fill_n(sums, slice, Wide<T>{});
    for (int64_t pixel = 0; pixel < problem.output_plane(); ++pixel) {
      const Point window = problem.window_at(pixel);
      for (int64_t channel = 0; channel < problem.inner; ++channel, ++position) {
        const int64_t index = load_index(call.data[1], problem.index_bytes, position);
        const int64_t cell = cell_of(problem, window, index);
        if (cell == kBadIndex) {
          call.fault.record(index);
        } else {
          sums[cell * problem.inner + channel] += static_cast<Wide<T>>(dy[position]);
        }
      }
    }
    std::transform(sums, sums + slice, static_cast<T*>(call.data[2]) + outer * slice,
                   [](Wide<T> sum) { return static_cast<T>(sum); });
  }
}

Prepared prepare_scatter(const PoolProblem& problem, pyops_device /*device*/) {
  return visit_summable(problem.dtype, [&]<class T>(T) {
    return Launch{[problem](const Call& call) { scatter<T>(problem, call); },
                  problem.input_plane() * problem.inner * int64_t{sizeof(Wide<T>)}};
  });
}

}  // namespace

void add_reference_kernels(KernelList& list) {
  add_pool_kernels(list, "reference", {prepare_forward, prepare_scatter});
}

}  // namespace pyops::cpu
