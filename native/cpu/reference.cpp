// Plain CPU pooling kernels, which accept every valid problem.
#include <algorithm>

#include "common/pool_gradient_plain.h"
#include "common/pool_kernels.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace pyops::cpu {
namespace {

template <class Compute>
void for_each_position(const PoolProblem& problem, const Call& call, int64_t count,
                       const Compute& compute) {
  parallel_for(call.threads, count, problem.input_count() * bytes_of(problem.dtype),
               [&](int64_t begin, int64_t end) {
                 for (int64_t position = begin; position < end; ++position) compute(position);
               });
}

Prepared prepare_forward(const PoolProblem& problem, pyops_device /*device*/) {
  return visit_ordered(problem.dtype, [&]<class T>(T) {
    return Launch{[problem](const Call& call) {
      void* index = problem.index_bytes > 0 ? call.data[2] : nullptr;
      for_each_position(problem, call, problem.output_count(), [&](int64_t position) {
        pool_one(problem, static_cast<const T*>(call.data[0]), static_cast<T*>(call.data[1]), index,
                 position);
      });
    }};
  });
}

// Calls `visit(position in y, position in x)` for each good index of one outer slice, in order.
template <class Visit>
void for_each_index(const PoolProblem& problem, const Call& call, int64_t outer,
                    const Visit& visit) {
  const int64_t slice = problem.output_plane() * problem.inner;
  for (int64_t position = outer * slice; position < (outer + 1) * slice; ++position) {
    const int64_t target = target_of(problem, call.data[1], position, call.fault);
    if (target != kBadIndex) visit(position, target);
  }
}

// Sums one outer slice of dx at a time in the workspace, so that it is rounded once.
template <class T>
void scatter(const PoolProblem& problem, const Call& call) {
  const auto* dy = static_cast<const T*>(call.data[0]);
  auto* sums = static_cast<Wide<T>*>(call.workspace);
  const int64_t slice = problem.input_plane() * problem.inner;
  for (int64_t outer = 0; outer < problem.outer; ++outer) {
    std::fill_n(sums, slice, Wide<T>{});
    for_each_index(problem, call, outer, [&](int64_t position, int64_t target) {
      sums[target - outer * slice] += static_cast<Wide<T>>(dy[position]);
    });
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

Prepared prepare_average_gradient(const PoolProblem& problem, pyops_device /*device*/) {
  return visit_float(problem.dtype, [&]<class T>(T) {
    return Launch{[problem](const Call& call) {
      for_each_position(problem, call, problem.input_count(), [&](int64_t position) {
        static_cast<T*>(call.data[1])[position] =
            average_gradient_at(problem, static_cast<const T*>(call.data[0]), position);
      });
    }};
  });
}

Prepared prepare_lp_gradient(const PoolProblem& problem, pyops_device /*device*/) {
  return plain_lp_gradient(problem);
}

Prepared prepare_unpool(const PoolProblem& problem, pyops_device /*device*/) {
  return visit_unsigned(bytes_of(problem.dtype), [&]<class T>(T) {
    return Launch{[problem](const Call& call) {
      auto* x = static_cast<T*>(call.data[2]);
      std::fill_n(x, problem.input_count(), T{});
      for (int64_t outer = 0; outer < problem.outer; ++outer) {
        for_each_index(problem, call, outer, [&](int64_t position, int64_t target) {
          x[target] = static_cast<const T*>(call.data[0])[position];
        });
      }
    }};
  });
}

// Notes the last writer of each cell of one outer slice at a time in the workspace.
template <class T>
void unpool_gradient(const PoolProblem& problem, const Call& call) {
  const auto* dx = static_cast<const T*>(call.data[0]);
  auto* writers = static_cast<int64_t*>(call.workspace);
  const int64_t slice = problem.input_plane() * problem.inner;
  for (int64_t outer = 0; outer < problem.outer; ++outer) {
    for_each_index(problem, call, outer, [&](int64_t position, int64_t target) {
      writers[target - outer * slice] = position;
    });
    for_each_index(problem, call, outer, [&](int64_t position, int64_t target) {
      const bool won = writers[target - outer * slice] == position;
      static_cast<T*>(call.data[2])[position] = won ? dx[target] : T{};
    });
  }
}

Prepared prepare_unpool_gradient(const PoolProblem& problem, pyops_device /*device*/) {
  return visit_unsigned(bytes_of(problem.dtype), [&]<class T>(T) {
    return Launch{[problem](const Call& call) { unpool_gradient<T>(problem, call); },
                  problem.input_plane() * problem.inner * int64_t{sizeof(int64_t)}};
  });
}

Prepared prepare_take(const PoolProblem& problem, pyops_device /*device*/) {
  return visit_unsigned(bytes_of(problem.dtype), [&]<class T>(T) {
    return Launch{[problem](const Call& call) {
      for (int64_t outer = 0; outer < problem.outer; ++outer) {
        for_each_index(problem, call, outer, [&](int64_t position, int64_t target) {
          static_cast<T*>(call.data[2])[position] = static_cast<const T*>(call.data[0])[target];
        });
      }
    }};
  });
}

}  // namespace

Launch plain_lp_gradient(const PoolProblem& problem) {
  return visit_float(problem.dtype, [&]<class T>(T) {
    const auto run = [problem](const Call& call) {
      const auto* x = static_cast<const T*>(call.data[0]);
      auto* slopes = static_cast<LpSlope*>(call.workspace);
      for_each_position(problem, call, problem.output_count(), [&](int64_t position) {
        slopes[position] = lp_slope_at(problem, x, static_cast<const T*>(call.data[1]), position);
      });
      for_each_position(problem, call, problem.input_count(), [&](int64_t position) {
        static_cast<T*>(call.data[2])[position] = lp_gradient_at(problem, x, slopes, position);
      });
    };
    return Launch{run, problem.output_count() * int64_t{sizeof(LpSlope)}};
  });
}

void add_reference_kernels(KernelList& list) {
  add_pool_kernels(list, "reference",
                   {.forward = prepare_forward,
                    .scatter = prepare_scatter,
                    .average_gradient = prepare_average_gradient,
                    .lp_gradient = prepare_lp_gradient,
                    .unpool = prepare_unpool,
                    .unpool_gradient = prepare_unpool_gradient,
                    .take = prepare_take,
                    .abilities = kAllAbilities});
}

}  // namespace pyops::cpu
