#include "cpu/pool/repair.h"

#include <atomic>
#include <cmath>
#include <limits>

#include "common/pool_plain.h"
#include "cpu/pool/windows.h"

namespace pyops::cpu::pool {
namespace {

// Replaces each suspect output by `redo(its channel's plane of x, window, position)`.
template <class T, class Suspect, class Redo>
void redo_where(const PoolProblem& problem, const Call& call, const Box& windows,
                const Suspect& suspect, const Redo& redo) {
  auto* y = static_cast<T*>(call.data[1]);
  for_each_element(output_shape(problem), windows, [&](const Dims& at, int64_t position) {
    if (!suspect(static_cast<Wide<T>>(y[position]))) return;
    const T* plane = static_cast<const T*>(call.data[0]) +
                     at[kPlane] * problem.input_plane() * problem.inner + at[kChannel];
    y[position] = redo(plane, Point{{at[kDepth], at[kRow], at[kColumn]}}, position);
  });
}

// Whether an element under the windows is finite, and yet larger than `most`.
template <class T>
bool has_magnitude_above(const PoolProblem& problem, const Call& call, const Box& windows,
                         double most) {
  const auto* x = static_cast<const T*>(call.data[0]);
  bool found = false;
  for_each_element(input_shape(problem), cells_under(problem, windows),
                   [&](const Dims& /*at*/, int64_t position) {
                     const double magnitude = std::abs(static_cast<Wide<T>>(x[position]));
                     found |= magnitude > most && std::isfinite(magnitude);
                   });
  return found;
}

}  // namespace

void restore_tied_bits(const PoolProblem& problem, const Reducer& reducer, const Call& call,
                       const Box& windows) {
  visit_float(problem.dtype, [&]<class T>(T) {
    redo_where<T>(
        problem, call, windows, [](Wide<T> value) { return value == 0 || std::isnan(value); },
        [&](const T* plane, const Point& window, int64_t position) {
          const int64_t index = load_index(call.data[2], problem.index_bytes, position);
          return plane[cell_of(problem, window, to_row_major(problem, reducer.numbering, index)) *
                       problem.inner];
        });
  });
}

void redo_overflowed_averages(const PoolProblem& problem, const Reducer& /*reducer*/,
                              const Call& call, const Box& windows) {
  visit_float(problem.dtype, [&]<class T>(T) {
    double safe = std::numeric_limits<Wide<T>>::max() / 2;
    for (const Axis& axis : problem.axis) safe /= static_cast<double>(axis.kernel);
    // Data with many NaNs or infinities of its own stays off the slow way.
    if (!has_magnitude_above<T>(problem, call, windows, safe)) return;
    redo_where<T>(
        problem, call, windows, [](Wide<T> value) { return !std::isfinite(value); },
        [&](const T* plane, const Point& window, int64_t /*position*/) {
          return average_of(problem, plane, window);
        });
  });
}

void redo_norms_out_of_range(const PoolProblem& problem, const Reducer& reducer, const Call& call,
                             const Box& windows) {
  const double safe = reducer.safe_magnitude;
  visit_float(problem.dtype, [&]<class T>(T) {
    redo_where<T>(
        problem, call, windows, [&](Wide<T> norm) { return norm < 1 / safe || norm > safe; },
        [&](const T* plane, const Point& window, int64_t /*position*/) {
          if (problem.p != 2 || std::is_same_v<T, double>)
            return lp_norm_of(problem, plane, window);
          // Float64 holds these squares without scaling.
          double sum = 0;
          for_each_cell(problem, window, [&](int64_t cell) {
            const double value = static_cast<Wide<T>>(plane[cell * problem.inner]);
            sum += value * value;
          });
          return static_cast<T>(static_cast<Wide<T>>(std::sqrt(sum)));
        });
  });
}

void report_out_of_range(const PoolProblem& /*problem*/, const Reducer& /*reducer*/,
                         const Call& call, const Box& /*windows*/) {
  *static_cast<std::atomic<bool>*>(call.data[2]) = true;
}

}  // namespace pyops::cpu::pool
