// The max gradient for any geometry and any index in the plane.
#pragma once

#include "common/kernel.h"
#include "common/pool_problem.h"
#include "cuda/pool/index_order.h"
#include "cuda/runtime.h"

namespace pyops::cuda {

struct GradientOperands {
  explicit GradientOperands(const Call& call, bool has_index = true)
      : dy(call.data[0]),
        index(has_index ? call.data[1] : nullptr),
        dx(call.data[has_index ? 2 : 1]),
        stray_flags(static_cast<uint8_t*>(call.workspace)),
        fault(call.fault) {}

  const void* dy;
  const void* index;
  void* dx;
  uint8_t* stray_flags;
  FaultSink fault;
};

// The reference kernel.
Prepared prepare_plain_scatter(const PoolProblem& problem, pyops_device device);

// A kernel that expects each index inside its own window leaves one byte per block in the
// workspace, non-zero if it met one that isn't. This queues a kernel that normally just reads
// those bytes, and otherwise computes all of dx again.
void queue_repair_of_strays(const PoolProblem& problem, int64_t flag_count, const Call& call,
                            const DeviceLimits& limits, const Renumbering& renumbering = {});

}  // namespace pyops::cuda
