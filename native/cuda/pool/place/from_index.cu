// The jobs that follow an index.
#include "cuda/pool/place/fill.cuh"
#include "cuda/pool/place/marks.cuh"
#include "cuda/pool/place/place.h"
#include "cuda/pool/place/rivals.cuh"
#include "cuda/pool/place/take.cuh"
#include "cuda/pool/plain/scatter.h"
#include "cuda/pool/plain/unpool.h"

namespace pyops::cuda {
namespace {

PlaceKernel kernel_of(const PlacePlan& plan, PlaceJob job) {
  if (plan.method == Method::kDirect) return take_values;
  if (plan.method == Method::kMarks) return claim_cells;
  if (plan.method == Method::kRivals)
    return job == PlaceJob::kUnpoolGradient ? take_unless_beaten : patch_zeros;
  const pyops_dtype dtype = plan.dtype;
  const Clash clash = plan.clash;
  if (clash == Clash::kAddsFloats) {
    return visit_float(dtype, []<class Stored>(Stored) -> PlaceKernel {
      return fill_cells<IndexFinder<true>, FloatSumBox<Native<Stored>>>;
    });
  }
  return visit_unsigned(bytes_of(dtype), [&]<class T>(T) -> PlaceKernel {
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
  const PlaceKernel kernel = kernel_of(plan, job);
  allow_shared_bytes(kernel, plan.shared_bytes, device);
  const Grid grid{plan.grid.count(), plan.threads, plan.shared_bytes, limits.can_start_early};
  const auto run = [=](const Call& call) {
    const PlaceOperands data{call.data[0], call.data[0],   call.data[1],
                             call.data[2], call.workspace, call.fault};
    launch(kernel, grid, call.stream, plan, data);
    if (plan.method == Method::kMarks)
      launch(settle_claims, {grid.blocks, kSettlingThreads, 0, grid.starts_early}, call.stream,
             plan, data);
    if (!plan.needs_repair) return;
    const Renumbering& renumbering = plan.index.renumbering;
    if (job == PlaceJob::kAdd) {
      queue_repair_of_strays(whole, grid.blocks, call, limits, renumbering);
    } else {
      queue_repair_of_unpooling(whole, job == PlaceJob::kUnpoolGradient, grid.blocks, call, limits,
                                renumbering);
    }
  };
  if (plan.method == Method::kMarks) return Launch{run, MarkSpace::bytes(plan)};
  return Launch{run, plan.needs_repair ? grid.blocks : 0};
}

}  // namespace pyops::cuda
