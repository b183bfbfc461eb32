#include "cpu/pool/adaptive_tables.h"

#include "cpu/pool/windows.h"

namespace pyops::cpu::pool {
namespace {

template <class T, class Entry>
void list_row(const Axis& axis, Range<int64_t> windows, int64_t channels, T* row,
              const Entry& entry) {
  AdaptiveSteps steps(axis, windows.begin);
  for (int64_t left = windows.end - windows.begin; left > 0; --left) {
    const auto value = static_cast<T>(entry(steps.next()));
    *row++ = value;
    if (channels > 1) row = std::fill_n(row, channels - 1, value);
  }
}

}  // namespace

void list_spans(const Axis& axis, Range<int64_t> windows, const Pass& pass, int64_t steps,
                Span* spans, uint8_t* picks) {
  const int64_t item_bytes = pass.item_bytes;
  const int64_t longest = axis.kernel;
  const int64_t per_step = greater<int64_t>(pass.picked_items, 1);
  const int64_t units = pass.picked_items > 0 ? item_bytes / pass.pick_bytes : 0;
  AdaptiveSteps cells(axis, windows.begin);
  Span* const end = spans + steps;
  for (int64_t left = windows.end - windows.begin; left > 0; left -= per_step) {
    Range<int64_t> window = cells.next();
    const int64_t first = window.begin;
    *spans++ = {static_cast<int32_t>(first * item_bytes), window.end - first < longest};
    for (int64_t more = units > 0 ? lesser(per_step, left) : 0; more > 0;) {
      const int64_t lacks = window.end - window.begin < longest ? Pass::kLacksLastTap : 0;
      const int64_t pick = (window.begin - first) * units + lacks;
      *picks++ = static_cast<uint8_t>(pick);
      for (int64_t unit = 1; unit < units; ++unit) *picks++ = static_cast<uint8_t>(pick + unit);
      if (--more > 0) window = cells.next();
    }
  }
  // A tile at the end of the axis computes windows that don't exist.
  std::fill(spans, end, spans[-1]);
}

void list_lengths(const Axis& axis, Range<int64_t> windows, int64_t channels, float* lengths) {
  list_row(axis, windows, channels, lengths,
           [](Range<int64_t> cells) { return cells.end - cells.begin; });
}

void list_starts(const Axis& axis, Range<int64_t> windows, int64_t channels, int64_t cell_pitch,
                 int32_t* starts) {
  list_row(axis, windows, channels, starts,
           [=](Range<int64_t> cells) { return cells.begin * cell_pitch; });
}

}  // namespace pyops::cpu::pool
