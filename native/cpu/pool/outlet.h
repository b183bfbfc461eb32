// Lets a loop that writes a result with ordinary stores send it past the caches, through a buffer.
#pragma once

#include <cstring>
#include <utility>

#include "cpu/pool/tuning.h"
#include "cpu/pool/walk.h"

namespace pyops::cpu::pool {

// A thread calls `end` before anyone reads what it copied.
struct Streaming {
  void (*copy)(const char* from, int64_t bytes, char* to) = nullptr;
  void (*end)() = nullptr;
};

class Outlet {
 public:
  // Without `streaming`, loops write straight to the array.
  // NOLINTNEXTLINE(*-member-init): clearing the buffer would cost more than a small call
  Outlet(void* array, int element_bytes, const Streaming* streaming)
      : array_(static_cast<char*>(array)), element_bytes_(element_bytes), streaming_(streaming) {}

  Outlet(const Outlet&) = delete;
  Outlet& operator=(const Outlet&) = delete;
  ~Outlet() { drain(); }

  // Calls `loop(block, its array)`.
  template <class Body>
  void write(Block block, const Body& loop) {
    const int64_t bytes = block.groups.count * block.rows.count * block.run * element_bytes_;
    if (streaming_ == nullptr || bytes > kMostBytes || !is_one_run(block))
      return loop(block, array_);
    char* const to = array_ + std::exchange(block.origin.operand, 0) * element_bytes_;
    if (to != end_) {
      send(held_);
      end_ = to;
    }
    loop(block, buffer_.data() + held_);
    held_ += bytes;
    end_ += bytes;
    // The last line waits for the next block, which mostly completes it.
    send(greater<int64_t>(held_ - reinterpret_cast<intptr_t>(end_) % kLineBytes, 0));
  }

  // After this, the array may be read or written in other ways.
  void drain() {
    if (streaming_ == nullptr) return;
    send(held_);
    streaming_->end();
  }

 private:
  static constexpr int64_t kLineBytes = 64;
  static constexpr int64_t kMostBytes = kBurstBytes;

  static bool is_one_run(const Block& block) {
    const auto& [origin, groups, rows, run, ahead] = block;
    return (rows.count == 1 || rows.pitch.operand == run) &&
           (groups.count == 1 || groups.pitch.operand == rows.count * run);
  }

  // What remains is less than a line.
  void send(int64_t bytes) {
    if (bytes == 0) return;
    streaming_->copy(buffer_.data(), bytes, end_ - held_);
    held_ -= bytes;
    if (held_ > 0) std::memmove(buffer_.data(), buffer_.data() + bytes, kLineBytes);
  }

  alignas(kLineBytes) std::array<char, kMostBytes + 2 * kLineBytes> buffer_;
  char* array_;
  int element_bytes_;
  const Streaming* streaming_;
  char* end_ = nullptr;  // of what the buffer holds, in the array
  int64_t held_ = 0;
};

}  // namespace pyops::cpu::pool
