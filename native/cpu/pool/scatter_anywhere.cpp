#include "cpu/pool/scatter_anywhere.h"

#include <array>
#include <cstring>

#include "common/pool_plain.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

// Saves the last rounds, which would each read all the windows for a few cells.
constexpr int64_t kStackSums = 16 << 10;

// Sums for the elements `part` of one outer slice of dx, at an address that needn't be aligned.
template <class T>
void sum_part(const PoolProblem& problem, const Call& call, const Adder& adder, int64_t outer,
              Range<int64_t> part, char* sums) {
  using Sum = Wide<T>;
  std::memset(sums, 0, (part.end - part.begin) * sizeof(Sum));
  for (int64_t number = 0; number < problem.output_plane(); ++number) {
    const int64_t pixel = pixel_at(problem, adder.aim.order, number);
    int64_t position = (outer * problem.output_plane() + pixel) * problem.inner;
    const Point window = problem.compact() ? problem.window_at(pixel) : Point{};
    for (int64_t channel = 0; channel < problem.inner; ++channel, ++position) {
      const int64_t index = load_index(call.data[1], problem.index_bytes, position);
      const int64_t cell = cell_of(problem, window, to_row_major(problem, adder.aim.order, index));
      if (cell == kBadIndex) call.fault.record(index);
      const int64_t element = cell * problem.inner + channel;
      if (element < part.begin || element >= part.end) continue;
      char* address = sums + (element - part.begin) * sizeof(Sum);
      Sum sum{};
      if (adder.overlap == Overlap::kAdds) std::memcpy(&sum, address, sizeof(Sum));
      sum += static_cast<Sum>(static_cast<const T*>(call.data[0])[position]);
      std::memcpy(address, &sum, sizeof(Sum));
    }
  }
}

// The part of dx still to be written holds the sums. Where those are twice as wide as dx, each
// round finishes half of what is left.
template <class T>
void scatter_slice(const PoolProblem& problem, const Call& call, const Adder& adder,
                   int64_t outer) {
  using Sum = Wide<T>;
  const int64_t size = problem.input_plane() * problem.inner;
  T* dx = static_cast<T*>(call.data[2]) + outer * size;
  std::array<char, kStackSums * sizeof(Sum)> last_sums;
  for (int64_t done = 0; done < size;) {
    const bool is_last = size - done <= kStackSums;
    const int64_t count = is_last ? size - done : (size - done) / int64_t{sizeof(Sum) / sizeof(T)};
    char* sums = is_last ? last_sums.data() : reinterpret_cast<char*>(dx + done);
    sum_part<T>(problem, call, adder, outer, {done, done + count}, sums);
    for (int64_t i = 0; i < count; ++i) {
      Sum sum;
      std::memcpy(&sum, sums + i * sizeof(Sum), sizeof(Sum));
      dx[done + i] = static_cast<T>(sum);
    }
    done += count;
  }
}

}  // namespace

void scatter_anywhere(const PoolProblem& problem, const Call& call, const Adder& adder) {
  visit_scattered(problem.dtype, adder.overlap, [&]<class T>(T) {
    parallel_for(call.threads, problem.outer, problem.input_count() * sizeof(T),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t outer = begin; outer < end; ++outer) {
                     scatter_slice<T>(problem, call, adder, outer);
                   }
                 });
  });
}

}  // namespace pyops::cpu::pool
