// Copies between the host and a GPU.
//
// The driver moves ordinary (pageable) memory on one thread, at a fraction of the link's speed.
// Large copies therefore go in pieces through two pinned buffers: all CPU threads fill or drain one
// while the other crosses the link.
#include "cuda/transfer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "cpu/threads.h"
#include "cuda/check.h"
#include "cuda/event.h"
#include "cuda/runtime.h"

namespace pyops::cuda {
namespace {

// Below this, waking threads costs what they save.
constexpr size_t kLeastPieceBytes = size_t{1} << 20;
// The driver's own way back is slower than ours even on one thread.
constexpr size_t kLeastStagedDownloadBytes = size_t{32} << 10;
// Enough huge pages that several threads can fault in a new array at once.
constexpr size_t kMostPieceBytes = size_t{16} << 20;
// The first and the last piece overlap with nothing.
constexpr size_t kLeastPieces = 4;

// Two pinned buffers. Pinning is slow, so they are kept for the next copy of any thread.
class Buffers {
 public:
  explicit Buffers(cudaStream_t stream) : stream_(stream), memory_(take_spare()) {
    if (memory_ != nullptr) return;
    const RelaxedCapture relaxed;
    check(cudaHostAlloc(&memory_, 2 * kMostPieceBytes, cudaHostAllocPortable),
          "pinning memory for a copy");
  }
  ~Buffers() {
    cudaStreamSynchronize(stream_);  // after a failure, a piece may still be under way
    const std::scoped_lock lock(spares().mutex);
    *static_cast<void**>(memory_) = spares().first;
    spares().first = memory_;
  }
  Buffers(const Buffers&) = delete;
  Buffers& operator=(const Buffers&) = delete;

  char* operator[](size_t piece) const {
    return static_cast<char*>(memory_) + piece % 2 * kMostPieceBytes;
  }

 private:
  // Each spare starts with the address of the next.
  struct Spares {
    std::mutex mutex;
    void* first = nullptr;
  };

  static Spares& spares() {
    static Spares list;
    return list;
  }

  static void* take_spare() {
    const std::scoped_lock lock(spares().mutex);
    void* spare = spares().first;
    if (spare != nullptr) spares().first = *static_cast<void**>(spare);
    return spare;
  }

  cudaStream_t stream_;
  void* memory_;
};

struct Pieces {
  explicit Pieces(size_t bytes)
      : total(bytes), step(std::clamp(bytes / kLeastPieces, kLeastPieceBytes, kMostPieceBytes)) {}
  [[nodiscard]] bool has(size_t piece) const { return start(piece) < total; }
  [[nodiscard]] size_t start(size_t piece) const { return piece * step; }
  [[nodiscard]] size_t size(size_t piece) const { return std::min(step, total - start(piece)); }

  size_t total;
  size_t step;
};

void copy_on_host(char* to, const char* from, size_t bytes) {
  const auto count = static_cast<int64_t>(bytes);
  const int threads = bytes < kLeastPieceBytes ? 1 : cpu::resolve_threads(0);
  cpu::parallel_for(threads, count, count, [&](int64_t begin, int64_t end) {
    std::memcpy(to + begin, from + begin, end - begin);
  });
}

void queue_copy(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying");
}

void upload(char* to, const char* from, const Pieces& pieces, cudaStream_t stream) {
  const Buffers buffers(stream);
  const std::array<Event, 2> sent;
  for (size_t piece = 0; pieces.has(piece); ++piece) {
    sent[piece % 2].wait();
    copy_on_host(buffers[piece], from + pieces.start(piece), pieces.size(piece));
    queue_copy(to + pieces.start(piece), buffers[piece], pieces.size(piece), stream);
    sent[piece % 2].record(stream);
  }
}

void download(char* to, const char* from, const Pieces& pieces, cudaStream_t stream) {
  const Buffers buffers(stream);
  const std::array<Event, 2> arrived;
  const auto request = [&](size_t piece) {
    queue_copy(buffers[piece], from + pieces.start(piece), pieces.size(piece), stream);
    arrived[piece % 2].record(stream);
  };
  request(0);
  for (size_t piece = 0; pieces.has(piece); ++piece) {
    if (pieces.has(piece + 1)) request(piece + 1);
    arrived[piece % 2].wait();
    copy_on_host(to + pieces.start(piece), buffers[piece], pieces.size(piece));
  }
}

}  // namespace

void start_copy(void* destination, const void* source, size_t bytes, void* stream_handle) {
  auto* to = static_cast<char*>(destination);
  const auto* from = static_cast<const char*>(source);
  auto* stream = static_cast<cudaStream_t>(stream_handle);
  if (is_capturing(stream)) {
    fail(PYOPS_ERROR_VALUE, "a copy that the host waits for can't be part of a CUDA graph");
  }
  const bool is_large = bytes >= kLeastStagedDownloadBytes;
  const bool from_pageable = is_large && device_holding(from) == PYOPS_CPU;
  const bool to_pageable = is_large && device_holding(to) == PYOPS_CPU;
  if (to_pageable && !from_pageable) {
    download(to, from, Pieces(bytes), stream);
  } else if (from_pageable && !to_pageable && bytes >= kLeastPieceBytes) {
    upload(to, from, Pieces(bytes), stream);
  } else if (bytes > 0) {
    queue_copy(to, from, bytes, stream);
  }
}

void copy(void* destination, const void* source, size_t bytes, void* stream) {
  start_copy(destination, source, bytes, stream);
  check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "waiting for the GPU");
}

}  // namespace pyops::cuda
