// Runs a grid one block at a time, with a fiber per thread.
#include <ucontext.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "device.h"

thread_local uint3 threadIdx;
thread_local uint3 blockIdx;
thread_local dim3 blockDim;
thread_local dim3 gridDim;

constexpr size_t kMostSharedBytes = size_t{227} << 10;
constexpr size_t kGuardBytes = 4096;

namespace pyops::cuda {
thread_local uint4 dynamic_shared[(kMostSharedBytes + kGuardBytes) / sizeof(uint4)];
}

namespace emulator {
namespace {

constexpr size_t kStackBytes = size_t{64} << 10;
constexpr unsigned kMostThreads = 1024;
constexpr unsigned char kPoison = 0xfd;

[[noreturn]] void die(const char* message) {
  std::fprintf(stderr, "GPU emulator: block %u: %s\n", blockIdx.x, message);
  std::abort();
}

// A barrier. Its results alternate between two slots, as a thread may reach the next barrier
// before the others have read this one's.
struct Meeting {
  unsigned expected = 0;
  unsigned arrived = 0;
  unsigned round = 0;
  std::array<std::array<uint64_t, 32>, 2> slots{};

  void open_if_full() {
    if (arrived == 0 || arrived < expected) return;
    arrived = 0;
    ++round;
  }

  std::array<uint64_t, 32>& slot() {
    if (arrived == 0) slots[round % 2].fill(0);
    return slots[round % 2];
  }
};

// Where a fiber or the scheduler goes on. swapcontext would make a system call for each switch.
using Place = std::array<void*, 5>;

// The compiler forbids this jump in the function that marks the place.
[[noreturn, gnu::noinline]] void go_to(Place& place) { __builtin_longjmp(place.data(), 1); }

[[gnu::noinline]] void switch_over(Place& from, Place& to) {
  if (__builtin_setjmp(from.data()) == 0) go_to(to);
}

struct Fiber {
  Place place{};
  const Meeting* meeting = nullptr;
  unsigned round = 0;
  bool done = false;
};

struct Block {
  std::vector<Fiber> fibers = std::vector<Fiber>(kMostThreads);
  std::unique_ptr<char[]> stacks{new char[kMostThreads * kStackBytes]};
  unsigned started = 0;
  Place scheduler{};
  Meeting everyone;
  std::array<Meeting, kMostThreads / 32> warps;
  const std::function<void()>* thread = nullptr;
};

thread_local Block block;

void wait_at(Meeting& meeting) {
  Fiber& fiber = block.fibers[threadIdx.x];
  fiber.meeting = &meeting;
  fiber.round = meeting.round;
  ++meeting.arrived;
  meeting.open_if_full();
  switch_over(fiber.place, block.scheduler);
}

// A fiber serves its thread number in one block after another.
[[noreturn]] void fiber_main() {
  const unsigned number = block.started++;
  Fiber& fiber = block.fibers[number];
  while (true) {
    switch_over(fiber.place, block.scheduler);
    (*block.thread)();
    fiber.done = true;
    for (Meeting* meeting : {&block.everyone, &block.warps[number / 32]}) {
      --meeting->expected;
      meeting->open_if_full();
    }
  }
}

[[gnu::noinline]] void start_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {&block.stacks[block.started * kStackBytes], 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  if (__builtin_setjmp(block.scheduler.data()) == 0) setcontext(&context);
}

void run_block() {
  const unsigned threads = blockDim.x;
  while (block.started < threads) start_fiber();
  block.everyone = {threads};
  for (unsigned t = 0; t < threads; ++t) {
    if (t % 32 == 0) block.warps[t / 32] = {std::min(32U, threads - t)};
    block.fibers[t].meeting = nullptr;
    block.fibers[t].done = false;
  }
  while (block.everyone.expected > 0) {
    bool progressed = false;
    for (unsigned turn = 0; turn < threads; ++turn) {
      // Odd blocks go backwards, so that a result that depends on the order of threads shows.
      threadIdx = {blockIdx.x % 2 == 0 ? turn : threads - 1 - turn, 0, 0};
      Fiber& fiber = block.fibers[threadIdx.x];
      if (fiber.done || (fiber.meeting != nullptr && fiber.meeting->round == fiber.round)) continue;
      switch_over(block.scheduler, fiber.place);
      progressed = true;
    }
    if (!progressed) die("threads wait at different barriers");
  }
}

}  // namespace

int count_in_block(bool predicate) {
  uint64_t& count = block.everyone.slot()[0];
  count += predicate ? 1 : 0;
  wait_at(block.everyone);
  return static_cast<int>(count);
}

const uint64_t* exchange_in_warp(uint64_t value) {
  Meeting& warp = block.warps[threadIdx.x / 32];
  std::array<uint64_t, 32>& lanes = warp.slot();
  lanes[threadIdx.x % 32] = value;
  wait_at(warp);
  return lanes.data();
}

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  if (gridDim.x < 1 || blockDim.x < 1 || blockDim.x > kMostThreads ||
      config.dynamicSmemBytes > kMostSharedBytes) {
    return cudaErrorInvalidConfiguration;
  }
  block.thread = &thread;
  auto* shared = reinterpret_cast<unsigned char*>(pyops::cuda::dynamic_shared);
  unsigned char* guard = shared + config.dynamicSmemBytes;
  for (unsigned b = 0; b < gridDim.x; ++b) {
    blockIdx = {b, 0, 0};
    std::fill(shared, guard + kGuardBytes, kPoison);
    run_block();
    if (std::count(guard, guard + kGuardBytes, kPoison) != kGuardBytes) {
      die("wrote past its shared memory");
    }
  }
  return cudaSuccess;
}

}  // namespace emulator
