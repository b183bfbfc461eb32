// Where a tile's adaptive windows lie. No two tiles of a long axis are alike, so a run lists them.
#pragma once

#include "cpu/pool/reducer.h"

namespace pyops::cpu::pool {

// Each of these takes the tile's `windows` along an adaptive axis, and counts from its first cell.

// Fills `pass.spans` for so many steps, and for a picking pass also `pass.picks`.
void list_spans(const Axis& axis, Range<int64_t> windows, const Pass& pass, int64_t steps,
                Span* spans, uint8_t* picks);

// These repeat each window's entry for every channel.
void list_lengths(const Axis& axis, Range<int64_t> windows, int64_t channels, float* lengths);
void list_starts(const Axis& axis, Range<int64_t> windows, int64_t channels, int64_t cell_pitch,
                 int32_t* starts);

}  // namespace pyops::cpu::pool
