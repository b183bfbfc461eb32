/* What a C program does once it has a plan. */
#include <pyops.h>

pyops_status repeat(const pyops_plan* plan, void* const* data, void* workspace,
                    int64_t workspace_bytes, uint64_t seed, int64_t calls) {
  const pyops_context context = {
      .workspace = workspace, .workspace_bytes = workspace_bytes, .seed = seed};
  pyops_status status = PYOPS_OK;
  while (status == PYOPS_OK && calls-- > 0) status = pyops_run(plan, data, &context);
  return status;
}
