// CPU threads: how many, and how work is shared among them.
#pragma once

#include <cstdint>

namespace pyops::cpu {

void set_default_threads(int64_t threads);
// The threads that a run may use; 0 asks for the default.
int resolve_threads(int64_t requested);

using RangeTask = void (*)(const void* state, int64_t begin, int64_t end);
void run_in_parallel(int threads, int64_t items, int64_t bytes, RangeTask task, const void* state);

// Calls `body(begin, end)` on ranges that cover [0, items). `bytes` is the traffic of the whole
// job: a small one stays on the calling thread. The body must not throw.
template <class Body>
void parallel_for(int threads, int64_t items, int64_t bytes, const Body& body) {
  const RangeTask task = [](const void* state, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(state))(begin, end);
  };
  run_in_parallel(threads, items, bytes, task, &body);
}

}  // namespace pyops::cpu
