#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "common/error.h"

namespace pyops::cpu {
namespace {

// Waking the threads takes about as long as moving this much. Once awake, each is worth a smaller
// share.
constexpr int64_t kLeastSharedBytes = 96 << 10;
constexpr int64_t kBytesPerThread = 24 << 10;
// OpenMP ends the process if it can't start a thread.
constexpr int64_t kMostThreads = 1024;

std::atomic<int> default_threads{0};

// OpenMP's workers don't survive fork, and a child that counts on them hangs.
[[gnu::constructor]] void release_workers_before_fork() {
  pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

}  // namespace

void set_default_threads(int64_t threads) {
  if (threads < 1 || threads > kMostThreads) {
    fail(PYOPS_ERROR_VALUE, "set_num_threads: n=", threads, " must be from 1 to ", kMostThreads);
  }
  default_threads = static_cast<int>(threads);
}

int resolve_threads(int64_t requested) {
  if (requested == 0) requested = default_threads;
  if (requested == 0) requested = omp_get_max_threads();
  return static_cast<int>(std::min(requested, kMostThreads));
}

void run_in_parallel(int threads, int64_t items, int64_t bytes, RangeTask task, const void* state) {
  const int useful = static_cast<int>(std::min({int64_t{threads}, items, bytes / kBytesPerThread}));
  if (useful <= 1 || bytes < kLeastSharedBytes) {
    task(state, 0, items);
    return;
  }
  // The team is always whole: OpenMP ends the threads that a smaller one leaves out, and starting
  // them again takes longer than most calls.
#pragma omp parallel num_threads(threads)
  {
    const int64_t team = std::min(omp_get_num_threads(), useful);
    const int64_t member = omp_get_thread_num();
    const auto boundary = [&](int64_t n) { return items / team * n + std::min(n, items % team); };
    if (member < team) task(state, boundary(member), boundary(member + 1));
  }
}

}  // namespace pyops::cpu
