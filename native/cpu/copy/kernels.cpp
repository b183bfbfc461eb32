#include "cpu/copy/copy.h"

#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace pyops::cpu {

Prepared prepare_plain_copy(const CopyProblem& problem, pyops_device /*device*/) {
  return visit_element(problem.element_bytes, [&]<class T>(T) {
    return Launch{[problem](const Call& call) {
      parallel_for(call.threads, problem.count(), problem.count() * sizeof(T),
                   [&](int64_t begin, int64_t end) {
                     for (int64_t position = begin; position < end; ++position) {
                       problem.copy_one<T>(static_cast<const char*>(call.data[0]),
                                           static_cast<char*>(call.data[1]), position);
                     }
                   });
    }};
  });
}

void add_copying_kernels(KernelList& list) {
  for_each_simd_level([&]<SimdLevel kLevel>() {
    add_copy_kernels(list, name_of(kLevel), if_supported(kLevel, prepare_tuned_copy<kLevel>));
  });
  add_copy_kernels(list, "reference", prepare_plain_copy);
}

}  // namespace pyops::cpu
