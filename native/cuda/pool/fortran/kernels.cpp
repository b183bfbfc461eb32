// The "fortran" pooling kernel: which of its traversals takes which problem.
#include "cuda/pool/fortran/fortran.h"
#include "cuda/pool/wide.h"
#include "cuda/tiling.h"

namespace pyops::cuda {
namespace {

// What a call on a row-major problem would run.
PreparePool first_to_accept(const KernelList& list, std::string_view operator_name) {
  std::vector<Kernel> kernels;
  std::ranges::copy_if(list.kernels(), std::back_inserter(kernels),
                       [&](const Kernel& kernel) { return kernel.operator_name == operator_name; });
  return [kernels](const PoolProblem& problem, pyops_device device) {
    Prepared prepared = Refusal{};
    for (const Kernel& kernel : kernels) {
      prepared = kernel.prepare(problem, device);
      if (std::holds_alternative<Launch>(prepared)) break;
    }
    return prepared;
  };
}

// Both times are counted in the bytes that could be moved meanwhile.
bool is_faster_in_rounds(const PoolProblem& problem) {
  constexpr double kLaunch = 8e6;
  constexpr double kTap = 1.2;
  // However few windows there are, a thread waits this long for each tap.
  constexpr double kWait = 0.7e6;
  const int bytes = bytes_of(problem.dtype);
  const auto outputs = static_cast<double>(problem.output_count());
  const double taps = overlap_of(problem) * static_cast<double>(problem.input_count()) / outputs;
  double rounds = outputs * problem.index_bytes;
  for (const std::optional<PoolProblem>& round : rounds_of(problem)) {
    if (!round) continue;
    rounds +=
        kLaunch + static_cast<double>(round->input_count() * bytes +
                                      round->output_count() * (bytes + 2 * round->index_bytes));
  }
  double scan = taps * greater(outputs * kTap, kWait);
  // Where the taps of the fastest axis share sectors, the cache must keep those from one to the
  // next.
  constexpr int64_t kMostKeptTaps = 20;
  const auto& [slowest, middle, fastest] = problem.axis;
  if (problem.inner * bytes < kSectorBytes &&
      static_cast<double>(slowest.kernel) * middle.kernel * fastest.stride >= kMostKeptTaps)
    scan = greater(scan, 0.85 * problem.input_count() * bytes * fastest.kernel);
  return 1.3 * rounds < scan;
}

}  // namespace

void add_fortran_pooling_kernels(KernelList& list, const KernelList& row_major) {
  const PreparePool argmax = first_to_accept(row_major, "max_pool_with_argmax");
  const auto finding = [argmax](IndexOrder order) -> PreparePool {
    return [=](const PoolProblem& problem, pyops_device device) -> Prepared {
      if (!narrowed(problem) || greater(problem.input_count(), problem.output_count()) > INT32_MAX)
        return Refusal{"an array has 2^31 elements or more"};
      const IndexWeights weights = weights_of(problem, order);
      if (!is_faster_in_rounds(problem)) {
        if (std::optional<Launch> scan = prepare_scan(problem, weights)) return *std::move(scan);
      }
      return prepare_rounds(problem, weights, argmax, device);
    };
  };
  // An index that only the next launch sees is numbered as that one expects.
  const PoolTraversals halves{.forward = finding(IndexOrder::kRowMajor),
                              .scatter = first_to_accept(row_major, "max_pool_grad_with_argmax")};
  const auto add = [&](const PreparePool& prepare, std::initializer_list<const char*> names) {
    for (const char* name : names) list.add<PoolProblem>(name, kFortranVariant, prepare);
  };
  add(finding(IndexOrder::kColumnMajor),
      {"max_pool_with_argmax", "min_pool_with_argmin", "adaptive_max_pool_with_argmax"});
  add(std::bind_front(find_maxima_then_scatter, halves), {"max_pool_grad"});
}

}  // namespace pyops::cuda
