// The jobs that follow an index.
#include "cuda/pool/place/fill.cuh"
#include "cuda/pool/place/place.h"
#include "cuda/pool/place/take.cuh"
#include "cuda/pool/plain/scatter.h"
#include "cuda/pool/plain/unpool.h"

namespace pyops::cuda {
namespace {

PlaceKernel kernel_of(pyops_dtype dtype, PlaceJob job, Clash clash) {
  if (clash == Clash::kAddsFloats) {
    return visit_float(dtype, []<class Stored>(Stored) -> PlaceKernel {
      return fill_cells<IndexFinder<true>, FloatSumBox<Native<Stored>>>;
    });
  }
  return visit_unsigned(bytes_of(dtype), [&]<class T>(T) -> PlaceKernel {
    if (!holds_cells(job, clash)) return take_values<T>;
    if (job == PlaceJob::kUnpoolGradient) return take_for_last_writers<T>;
    if (clash == Clash::kLastWins) return fill_cells<IndexFinder<false>, LastWriterBox<T>>;
    if (clash == Clash::kAddsIntegers) return fill_cells<IndexFinder<true>, IntegerSumBox<T>>;
    return fill_cells<IndexFinder<false>, DisjointBox<T>>;
  });
}

}  // namespace

Prepared prepare_place(const PoolProblem& whole, PlaceJob job, pyops_device device,
                       IndexOrder order) {
  const std::variant<PlacePlan, Refusal> planned = plan_place(whole, job, order, limits_of(device));
  if (const auto* refusal = std::get_if<Refusal>(&planned)) return *refusal;
  const PlacePlan& plan = std::get<PlacePlan>(planned);
  const DeviceLimits& limits = limits_of(device);
  const PlaceKernel kernel = kernel_of(whole.dtype, job, plan.clash);
  allow_shared_bytes(kernel, plan.shared_bytes, device);
  const Grid grid{plan.grid.count(), plan.threads, plan.shared_bytes, limits.can_start_early};
  const auto run = [=](const Call& call) {
    auto* flags = plan.needs_repair ? static_cast<uint8_t*>(call.workspace) : nullptr;
    launch(
        kernel, grid, call.stream, plan,
        PlaceOperands{call.data[0], call.data[0], call.data[1], call.data[2], flags, call.fault});
    if (!plan.needs_repair) return;
    const Renumbering& renumbering = plan.index.renumbering;
    if (job == PlaceJob::kAdd) {
      queue_repair_of_strays(whole, grid.blocks, call, limits, renumbering);
    } else {
      queue_repair_of_unpooling(whole, job == PlaceJob::kUnpoolGradient, grid.blocks, call, limits,
                                renumbering);
    }
  };
  return Launch{run, plan.needs_repair ? grid.blocks : 0};
}

}  // namespace pyops::cuda
