// The constants that tune CPU pooling. None changes more than the rounding of a sum.
#pragma once

#include "cpu/pool/tiles.h"

namespace pyops::cpu::pool {

// The most that a tile takes of a thread's stack. With the lists beside it, a traversal stays under
// 256 KiB.
inline constexpr int64_t kScratchBytes = 224 << 10;
// Bounds the list of taps that are read straight from x.
inline constexpr int64_t kMostGatheredTaps = 1024;
// Longer maxima with overlap are built from shorter ones, this many at a time.
inline constexpr int64_t kMostDirectTaps = 7;
inline constexpr int64_t kTapsPerRound = 4;
// So are longer sums, if their length has factors.
inline constexpr int64_t kMostDirectTerms = 9;
// Smaller global windows are better copied into a tile, many to a loop.
inline constexpr int64_t kLeastPlaneVectors = 3;
// Smaller windows never gain by folding.
inline constexpr int64_t kLeastFoldedTaps = 64;
// A chunk's accumulators, and the chunks that are read side by side: enough to hide a call's cost.
inline constexpr int64_t kFoldBytes = 1024;
inline constexpr int64_t kFoldedChunks = 16;
// A row with so many times as many of the narrowest chunks is read in those.
inline constexpr int64_t kLeastFoldedGroups = 8;
// More channels are folded in parts, whose accumulators stay in L1.
inline constexpr int64_t kMostFoldedBytes = 8 << 10;
// A few long windows are cut into about this many pieces for threads, none of them smaller.
inline constexpr int64_t kFoldedPieces = 256;
inline constexpr int64_t kLeastPieceBytes = 64 << 10;
// One thread merges the pieces, so each reads this many times what it leaves.
inline constexpr int64_t kLeastPiecePixels = 64;
// Between shorter rows, padding is cleared faster by clearing the rows too.
inline constexpr int64_t kLongestClearedRowBytes = 256;
// A longer table of divisors or cells would crowd scratch out of L1.
inline constexpr int64_t kLongestTable = 2048;
// A table for a smaller plane is repeated, so that a loop runs on from plane to plane.
inline constexpr int64_t kShortestTable = 512;
// With more taps than this for each lane of a vector, matching them is slower than aiming.
inline constexpr int64_t kMostMatchedTapsPerLane = 1;
// So is starting its loop three times for a row with fewer windows.
inline constexpr int64_t kLeastMatchedRow = 768;
// Going down a column, each pixel starts a loop over its channels.
inline constexpr int64_t kLeastColumnChannels = 8;
// Windows scattered at a time: their targets and tables stay in L1.
inline constexpr int64_t kScatterBatch = 512;

// Weaving takes this much more of the stack.
inline constexpr int64_t kWovenBytes = 160 << 10;
// What gains by it. Rows count their elements, with all channels.
inline constexpr int64_t kLeastWovenPlanes = 256;
inline constexpr int64_t kMostWovenChannels = 8;
inline constexpr int64_t kShortRow = 11;
inline constexpr int64_t kShortRowBytes = 24;
inline constexpr int64_t kLongestWovenRow = 24;
inline constexpr int64_t kLongestWovenRowBytes = 72;
inline constexpr int64_t kLeastWovenStride = 3;
// What an element becomes. With fewer bundles, the last one would repeat too much of the work.
inline constexpr int64_t kWidestBundleBytes = 128;
inline constexpr int64_t kNarrowestBundleBytes = 32;
inline constexpr int64_t kLeastWovenBundles = 4;
// A batch hides the start of a traversal, and within that leaves threads this many to share.
inline constexpr int64_t kLeastBatchBytes = 48 << 10;
inline constexpr int64_t kMostBatchBytes = 120 << 10;
inline constexpr int64_t kSharedBatches = 32;

// With fewer windows over a cell, tiles always beat a launch for each axis.
inline constexpr double kLeastStagedOverlap = 256;

// Bounds a plan's tables for spreading along one axis, at about 18 MiB.
inline constexpr double kMostRecipeTerms = 1 << 17;
// Each tile along an axis is visited while planning, which must stay quick for an absurd shape.
inline constexpr int64_t kMostRecipeTiles = 1 << 20;
// A tile this long loses little by being cut to whole strides.
inline constexpr int64_t kLeastStridesPerTile = 8;
// How far ahead x is prefetched where it is read in place: about what arrives during one miss.
inline constexpr int64_t kAheadBytes = 4096;
// A band is this many times as long as its windows overlap, or else has this many cells for each
// window that it shares with the next.
inline constexpr double kBandOverlaps = 32;
inline constexpr int64_t kCellsPerWastedVisit = 256;
// Cleared at a time, if windows are sparse: enough to hide the start of the C library's loop.
inline constexpr int64_t kSparseBandBytes = 64 << 10;
// A part of dx up to this size stays cached between being cleared and being added to.
inline constexpr int64_t kLargestPartBytes = 1 << 20;
// A larger one is cut by channels, for as long as runs of those are worth a call of the C library.
inline constexpr int64_t kUsualPartBytes = 128 << 10;
inline constexpr int64_t kLeastClearedRunBytes = 4 << 10;
// With so many cells for each window, clearing is nearly all the work. Up to this size, the C
// library does that faster than streaming. With more still, a window's own cost hardly counts.
inline constexpr int64_t kLeastSparseCells = 16;
inline constexpr int64_t kLargestClearedBytes = 64 << 20;
inline constexpr int64_t kLeastVerySparseCells = 32;
// A thread that scatters no more than this finds much of it in the caches.
inline constexpr int64_t kMostDirectBytesPerThread = 12 << 20;
// This many parts are enough for threads to share, and this many windows are too few to need it.
inline constexpr int64_t kLeastSharedParts = 16;
inline constexpr int64_t kMostUnsharedWindows = 16 << 10;
// Written by one call: enough to hide the call, and no more than L1 holds.
inline constexpr int64_t kFilledBytes = 16 << 10;
// With more of x for each window, copying all of it costs more than finding cells in place.
inline constexpr int64_t kMostCollectedBytes = 128;
// Threads share the channels of fewer pixels too, so many at a time.
inline constexpr int64_t kLeastSharedPixels = 64;
inline constexpr int64_t kSharedChannels = 1024;
// The unpool gradient's marks for a band should stay in L1, and a run of channels fill a line.
inline constexpr int64_t kMarkedBandBytes = 4 << 10;
inline constexpr int64_t kLeastMarkedChannels = 16;
// Without bands it keeps marks for this many outer slices, which bounds its threads.
inline constexpr int64_t kMarkedSlices = 32;

// Retracing costs as much for a tile's halo as for its cells, so with more halo than this, finding
// indices and scattering is faster.
inline constexpr int64_t kMostRetracedCellsPerElement = 2;
// A window with its padding. Larger ones are mostly halo, and could overflow the tile's layout.
inline constexpr double kMostRetracedFootprint = 4096;

// A job that moves less is likely in a cache already, where prefetching only costs.
inline constexpr int64_t kLeastPrefetchedBytes = 2 << 20;
// Scratch for one call of a loop. Runs too short for the loop to follow are prefetched between
// calls, and such a burst must fit the core's miss queue.
inline constexpr int64_t kBurstBytes = 4 << 10;
// An output of a job that moves more would leave the caches before anyone read it, so it is written
// past them, which saves reading its lines first. Runs must be long enough that few lines are
// partial.
inline constexpr int64_t kLeastStreamedBytes = 16 << 20;
inline constexpr int64_t kLeastStreamedRunBytes = 1024;

inline bool should_stream(int64_t moved_bytes, int64_t run_bytes) {
  return moved_bytes >= kLeastStreamedBytes && run_bytes >= kLeastStreamedRunBytes;
}

// Sums written out by one call of a loop: few enough for its prefetches to follow one run, and
// enough that few streamed lines are cut.
inline constexpr int64_t kFinishedSums = 2048;

// The model that chooses a tile, in cycles. Only the ratios matter.
namespace cost {

inline constexpr double kTile = 400;  // finding a tile's bounds and starting its loops
inline constexpr double kPart = 200;  // starting the loops for an adaptive window
inline constexpr double kRun = 2;     // starting the loop over a contiguous run
inline constexpr double kSeek = 30;   // a jump to another part of an operand
// The start of each run is prefetched in a burst, which doesn't overlap with computing.
inline constexpr double kBurstByte = 0.2;
inline constexpr double kBurstRunBytes = 2048;
inline constexpr double kOperandByte = 0.03;  // bringing a byte from L2
inline constexpr double kGatheredTap = 1.8;   // loading and encoding a vector of x
inline constexpr double kScratchTap = 0.8;    // loading a vector of scratch, seldom aligned
inline constexpr double kStore = 1;
inline constexpr double kWorkspaceByte = 0.6;  // faulted in, written and read back
inline constexpr double kSpan = 1.5;           // looking up an adaptive window
inline constexpr double kListedWindow = 4;
inline constexpr double kHalvedWindow = 4;
inline constexpr double kHalvedVector = 1.2;
inline constexpr double kFoldedWindow = 500;
inline constexpr double kFoldedChunk = 20;
inline constexpr double kScatteredWindow = 6;
inline constexpr double kSpreadTile = 1000;  // it starts more loops than other tiles
inline constexpr double kSpreadStep = 15;    // loading the terms of a step
inline constexpr double kRetracedTap = 3;    // a vector, there and back
// Scratch beyond this leaves L1, and each of its bytes costs more at each visit.
inline constexpr double kNearBytes = 32 << 10;
inline constexpr double kFarByte = 0.01;
// A tile that moves more pushes the next one's prefetched lines out of L2, and leaves threads
// too few tiles to share.
inline constexpr double kMostTraffic = 192 << 10;
// What is beyond that comes from memory again, and with so many taps the hardware can't run ahead.
inline constexpr int64_t kLeastUnfollowedTaps = 48;
inline constexpr double kUnfollowedByte = 0.12;

// The share of a tile's scratch that isn't in L1.
inline double far_share(double scratch_bytes) {
  return greater(1 - kNearBytes / scratch_bytes, 0.0);
}

inline double of_traffic(double bytes) {
  return (bytes + greater(bytes - kMostTraffic, 0.0)) * kOperandByte;
}

// Reaching a contiguous run of an operand.
inline double of_run(double bytes) { return kSeek + lesser(bytes, kBurstRunBytes) * kBurstByte; }

// Reaching the runs in a box of a dense array.
inline double of_runs(const Dims& box, const Dims& shape, int element_bytes) {
  return static_cast<double>(run_count(box, shape)) *
         of_run(static_cast<double>(run_length(box, shape)) * element_bytes);
}

}  // namespace cost
}  // namespace pyops::cpu::pool
