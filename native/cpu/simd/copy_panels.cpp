// The inner loops of the strided copy. None reads or writes outside its panel: where a vector
// doesn't divide an axis, the last one overlaps the one before.
#include <array>
#include <bit>

#include "cpu/copy/copy.h"
#include "cpu/simd/lanes.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

template <class T>
inline constexpr int kRowLanes = kShuffleBytes / sizeof(T);

template <class T>
using Row = Vector<T, kRowLanes<T>>;

template <int kCount, class Body>
PYOPS_INLINE void unrolled(const Body& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) __attribute__((always_inline)) {
    (body(std::integral_constant<int, kIndex>{}), ...);
  }(std::make_integer_sequence<int, kCount>{});
}

// Transposes the rows, read end to end as a matrix with `kHeight` rows. A wider vector holds the
// rows of several matrices.
template <int kHeight, class V, size_t kRows>
PYOPS_INLINE void transpose(std::array<V, kRows>& rows) {
  constexpr int kWidth = kLanesOf<V>;
  constexpr int kSide = kRowLanes<LaneOf<V>>;
  const std::array<V, kRows> old = rows;
  if constexpr (kRows == 3) {
    unrolled<3>([&](auto row) __attribute__((always_inline)) {
      constexpr auto kFrom = [](int lane) {
        const int position = decltype(row)::value * kWidth + lane;
        return position % kHeight * (3 * kWidth / kHeight) + position / kHeight;
      };
      constexpr auto kEarly = [](int lane) {
        return decltype(kFrom){}(lane) < 2 * kWidth ? decltype(kFrom){}(lane) : -1;
      };
      constexpr auto kLate = [](int lane) {
        return decltype(kFrom){}(lane) < 2 * kWidth ? lane : decltype(kFrom){}(lane)-kWidth;
      };
      rows[row] = shuffle<kLanesOf<V>, kLate>(shuffle<kLanesOf<V>, kEarly>(old[0], old[1]), old[2]);
    });
  } else if constexpr (kHeight > 1) {
    // A perfect shuffle rotates the bits of every position by one.
    unrolled<kRows / 2>([&](auto row) __attribute__((always_inline)) {
      constexpr auto kLow = [](int lane) {
        return lane / kSide * kSide + lane % kSide / 2 + lane % 2 * kWidth;
      };
      constexpr auto kHigh = [](int lane) { return decltype(kLow){}(lane) + kSide / 2; };
      rows[2 * row] = shuffle<kLanesOf<V>, kLow>(old[row], old[row + kRows / 2]);
      rows[2 * row + 1] = shuffle<kLanesOf<V>, kHigh>(old[row], old[row + kRows / 2]);
    });
    transpose<kHeight / 2>(rows);
  }
}

// A row as pieces of `kBytes` that are `stride` apart.
template <int kBytes, class V>
PYOPS_INLINE V load_pieces(const char* from, int64_t stride) {
  if constexpr (kBytes == kShuffleBytes) {
    return load<V>(from);
  } else {
    Row<Unsigned<kBytes>> pieces{};
    unrolled<kShuffleBytes / kBytes>([&](auto piece) __attribute__((always_inline)) {
      pieces[+piece] = load<Unsigned<kBytes>>(from + piece * stride);
    });
    return bit_cast<V>(pieces);
  }
}

template <int kBytes, class V>
PYOPS_INLINE void store_pieces(char* to, int64_t stride, V row) {
  if constexpr (kBytes == kShuffleBytes) {
    store(to, row);
  } else {
    const auto pieces = bit_cast<Row<Unsigned<kBytes>>>(row);
    unrolled<kShuffleBytes / kBytes>([&](auto piece) __attribute__((always_inline)) {
      store(to + piece * stride, pieces[+piece]);
    });
  }
}

// Calls `body(first)` for blocks that cover an axis of at least `kBlock` steps.
template <int kBlock, class Body>
PYOPS_INLINE void for_each_block(int64_t size, const Body& body) {
  for (int64_t first = 0; first < size; first += kBlock) body(lesser(first, size - kBlock));
}

// How a panel's short axis lies where it is the fastest.
enum class Weave : uint8_t {
  kAny,
  kDense,  // it has exactly the kernel's rows, and one column follows another
  kShort,  // the same but for having fewer rows, so each piece runs on into the next column
};

// Weaves `kRows` rows into pieces of one element from each, or the reverse.
template <class T, int kRows, bool kWeaves, Weave kWeave>
void transpose_panel(const Panel& given, const char* source, char* destination) {
  const Panel panel = given;  // a copy, which no store can alias
  constexpr bool kDense = kWeave == Weave::kDense;
  constexpr bool kShort = kWeave == Weave::kShort;
  constexpr int kPiece = kDense ? kShuffleBytes : kRows * sizeof(T);
  const CopyAxis& across = kWeaves ? panel.written : panel.read;
  const CopyAxis& along = kWeaves ? panel.read : panel.written;
  const int64_t row_stride = kWeaves ? across.source_stride : across.destination_stride;
  const int64_t column_stride = kDense    ? kRows * sizeof(T)
                                : kWeaves ? along.destination_stride
                                          : along.source_stride;
  const int64_t woven_stride = kDense ? kShuffleBytes : kShuffleBytes / kPiece * column_stride;
  const auto exists = [&](int row) { return !kShort || row <= kRows / 2 || row < across.size; };
  for (int64_t turn = 0; turn < panel.repeated.size; ++turn) {
    const char* from = source + turn * panel.repeated.source_stride;
    char* to = destination + turn * panel.repeated.destination_stride;
    for_each_block<kRowLanes<T>>(
        along.size - kShort, [&](int64_t column) __attribute__((always_inline)) {
          for_each_block<kRows>(kWeave == Weave::kAny ? across.size : kRows,
                                [&](int64_t first) __attribute__((always_inline)) {
                                  const int64_t apart = first * row_stride + column * sizeof(T);
                                  const int64_t woven = column * column_stride + first * sizeof(T);
                                  std::array<Row<T>, kRows> rows{};
                                  unrolled<kRows>([&](auto row) __attribute__((always_inline)) {
                                    if constexpr (!kWeaves) {
                                      rows[row] = load_pieces<kPiece, Row<T>>(
                                          from + woven + row * woven_stride, column_stride);
                                    } else if (exists(row)) {
                                      rows[row] = load<Row<T>>(from + apart + row * row_stride);
                                    }
                                  });
                                  transpose<kWeaves ? kRows : kRowLanes<T>>(rows);
                                  unrolled<kRows>([&](auto row) __attribute__((always_inline)) {
                                    if constexpr (kWeaves) {
                                      store_pieces<kPiece>(to + woven + row * woven_stride,
                                                           column_stride, rows[row]);
                                    } else if (exists(row)) {
                                      store(to + apart + row * row_stride, rows[row]);
                                    }
                                  });
                                });
        });
    if constexpr (kShort) {
      // The last column has none to run into.
      from += (along.size - 1) * along.source_stride;
      to += (along.size - 1) * along.destination_stride;
      unrolled<kRows - 1>([&](auto row) __attribute__((always_inline)) {
        if (exists(row))
          store(to + row * across.destination_stride, load<T>(from + row * across.source_stride));
      });
    }
  }
}

// Weaves two squares at once, in the halves of a register.
template <class T>
void transpose_pairs(const Panel& given, const char* source, char* destination) {
  const Panel panel = given;
  constexpr int kSide = kRowLanes<T>;
  using Pair = Vector<T, 2 * kSide>;
  const int64_t row_stride = panel.written.source_stride;
  const int64_t column_stride = panel.read.destination_stride;
  for (int64_t turn = 0; turn < panel.repeated.size; ++turn) {
    for_each_block<kSide>(panel.read.size, [&](int64_t column) __attribute__((always_inline)) {
      const char* from = source + turn * panel.repeated.source_stride + column * sizeof(T);
      char* to = destination + turn * panel.repeated.destination_stride + column * column_stride;
      for_each_block<2 * kSide>(
          panel.written.size, [&](int64_t first) __attribute__((always_inline)) {
            std::array<Pair, kSide> rows;
            unrolled<kSide>([&](auto row) __attribute__((always_inline)) {
              rows[row] = join<Pair>(load<Row<T>>(from + (first + row) * row_stride),
                                     load<Row<T>>(from + (first + row + kSide) * row_stride));
            });
            transpose<kSide>(rows);
            unrolled<kSide>([&](auto row) __attribute__((always_inline)) {
              store(to + row * column_stride + first * sizeof(T), rows[row]);
            });
          });
    });
  }
}

// The kernel with the most rows, up to `kRows`, that suits the short axis.
template <class T, bool kWeaves, int kRows = kRowLanes<T>>
PanelKernel find_transposition(int64_t across, int64_t along, bool dense) {
  if constexpr (kRows >= 8) {
    if (dense && across < kRows && across > kRows / 2 && along > kRowLanes<T>)
      return transpose_panel<T, kRows, kWeaves, Weave::kShort>;
  }
  if constexpr (kRows >= 4) {
    if (dense && across == 3) return transpose_panel<T, 3, kWeaves, Weave::kDense>;
    if (across < kRows) return find_transposition<T, kWeaves, kRows / 2>(across, along, dense);
  }
  if constexpr (kRows < kRowLanes<T>) {
    if (dense && across == kRows) return transpose_panel<T, kRows, kWeaves, Weave::kDense>;
  }
  return transpose_panel<T, kRows, kWeaves, Weave::kAny>;
}

// Calls `body(from, to)` at the start of each line of a panel.
template <class Body>
PYOPS_INLINE void for_each_line(const CopyAxis inner, const CopyAxis outer, const char* source,
                                char* destination, const Body& body) {
  for (int64_t i = 0; i < outer.size; ++i) {
    for (int64_t j = 0; j < inner.size; ++j) {
      body(source + i * outer.source_stride + j * inner.source_stride,
           destination + i * outer.destination_stride + j * inner.destination_stride);
    }
  }
}

void copy_lines(const Panel& panel, const char* source, char* destination) {
  const int64_t bytes = panel.written.size * panel.unit_bytes;
  for_each_line(panel.read, panel.repeated, source, destination, [&](const char* from, char* to) {
    if (bytes < kVectorBytes) return copy_short(to, from, bytes);
    for_each_block<kVectorBytes>(bytes, [&](int64_t at) __attribute__((always_inline)) {
      store(to + at, load<Vector<char>>(from + at));
    });
  });
}

void stream_unit(const Panel& panel, const char* source, char* destination) {
  stream_bytes(source, panel.unit_bytes, destination);
  finish_streaming();
}

// The compiler vectorises a step that it knows.
template <class T, int kStep>
void gather_lines(const Panel& panel, const char* source, char* destination) {
  const int64_t size = panel.written.size;
  for_each_line(panel.read, panel.repeated, source, destination,
                [size](const char* __restrict from, char* __restrict to) {
                  constexpr int64_t kBytes = sizeof(T);
                  for (int64_t i = 0; i < size; ++i)
                    store(to + i * kBytes, load<T>(from + i * kStep * kBytes));
                });
}

template <class T>
void look_up_lines(const Panel& panel, const char* source, char* destination) {
  const int64_t size = panel.written.size;
  const int64_t* offsets = panel.offsets;
  for_each_line(panel.read, panel.repeated, source, destination, [=](const char* from, char* to) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < size; ++i)
      store(to + i * int64_t{sizeof(T)}, load<T>(from + offsets[i]));
  });
}

// Through a buffer, since rows that are a power of two apart would compete for one cache set.
template <class T>
void transpose_listed(const Panel& given, const char* source, char* destination) {
  const Panel panel = given;
  constexpr int kSide = kRowLanes<T>;
  constexpr int64_t kLongest = longest_listed_run(sizeof(T));
  alignas(kCacheLineBytes) T buffer[kLongest][kLongest];
  const int64_t read_bytes = panel.read.size * int64_t{sizeof(T)};
  const int64_t written_bytes = panel.written.size * int64_t{sizeof(T)};
  const auto fetch = [](const char* run, int64_t bytes) {
    for (int64_t at = 0; at < bytes + kCacheLineBytes - 1; at += kCacheLineBytes)
      __builtin_prefetch(run + lesser(at, bytes - 1), 0, 2);
  };
  for (int64_t w = 0; w < panel.written.size; ++w) fetch(source + panel.offsets[w], read_bytes);
  int64_t fetched = 0;
  for_each_block<kSide>(panel.written.size, [&](int64_t w) __attribute__((always_inline)) {
    for (; fetched < (w + kSide) * panel.read.size / panel.written.size; ++fetched)
      fetch(destination + panel.read_offsets[fetched], written_bytes);
    for_each_block<kSide>(panel.read.size, [&](int64_t r) __attribute__((always_inline)) {
      std::array<Row<T>, kSide> rows;
      unrolled<kSide>([&](auto row) __attribute__((always_inline)) {
        rows[row] = load<Row<T>>(source + panel.offsets[w + row] + r * sizeof(T));
      });
      transpose<kSide>(rows);
      unrolled<kSide>(
          [&](auto row) __attribute__((always_inline)) { store(&buffer[r + row][w], rows[row]); });
    });
  });
  for (int64_t r = 0; r < panel.read.size; ++r) {
    char* const to = destination + panel.read_offsets[r];
    for_each_block<kLanes<T>>(panel.written.size, [&](int64_t w) __attribute__((always_inline)) {
      store(to + w * sizeof(T), load<Vector<T>>(&buffer[r][w]));
    });
  }
}

// Moves each unit in pieces of `kBytes`; with `kExact` it is one.
template <int kBytes, bool kExact>
void move_units(const Panel& panel, const char* source, char* destination) {
  constexpr int kShortLine = 7;
  const int64_t unit = panel.unit_bytes;
  const CopyAxis line = panel.written;
  const auto move = [&](const char* from, char* to, int64_t i) __attribute__((always_inline)) {
    from += i * line.source_stride;
    to += i * line.destination_stride;
    std::memcpy(to, from, kBytes);
    if (!kExact) std::memcpy(to + unit - kBytes, from + unit - kBytes, kBytes);
  };
  if (kBytes <= kShuffleBytes && line.size <= kShortLine) {
    return for_each_line(panel.read, panel.repeated, source, destination,
                         [&](const char* from, char* to) {
                           unrolled<kShortLine>([&](auto i) __attribute__((always_inline)) {
                             if (i == 0 || i < line.size) move(from, to, i);
                           });
                         });
  }
  for_each_line(panel.read, panel.repeated, source, destination, [&](const char* from, char* to) {
#pragma GCC unroll 2
    for (int64_t i = 0; i < line.size; ++i) move(from, to, i);
  });
}

template <int kBytes = kLongestUnit>
PanelKernel find_unit_mover(int64_t unit) {
  if constexpr (kBytes > 1) {
    if (unit < kBytes) return find_unit_mover<kBytes / 2>(unit);
    if (unit > kBytes) return move_units<kBytes, false>;
  }
  return move_units<kBytes, true>;
}

template <class T>
PanelKernel find_vector_kernel(const Panel& panel) {
  constexpr int64_t kBytes = sizeof(T);
  const auto& [unit, written, read, repeated, offsets, streams, read_offsets] = panel;
  if (read_offsets != nullptr) return transpose_listed<T>;
  if (offsets != nullptr) return look_up_lines<T>;
  if (written.size >= kRowLanes<T>) {
    if (written.source_stride == 0) return gather_lines<T, 0>;
    if (written.source_stride == -kBytes) return gather_lines<T, -1>;
  }
  if (read.source_stride == kBytes && written.size > 1 && read.size > 1) {
    if (read.size >= kRowLanes<T>) {
      if constexpr (kVectorBytes > kShuffleBytes) {
        if (written.size >= 2 * kRowLanes<T>) return transpose_pairs<T>;
      }
      return find_transposition<T, true>(written.size, read.size,
                                         read.destination_stride == written.size * kBytes);
    }
    if (written.size >= kRowLanes<T>) {
      return find_transposition<T, false>(read.size, written.size,
                                          written.source_stride == read.size * kBytes);
    }
  }
  return written.source_stride == 2 * kBytes ? gather_lines<T, 2> : nullptr;
}

}  // namespace
}  // namespace pyops::cpu::PYOPS_LEVEL

namespace pyops::cpu {

template <>
PanelKernel find_panel_kernel<PYOPS_LEVEL::kLevel>(const Panel& panel) {
  using namespace PYOPS_LEVEL;
  if (panel.streams) return stream_unit;
  const int64_t unit = panel.unit_bytes;
  if (panel.written.destination_stride == unit) {
    if (panel.written.source_stride == unit) return copy_lines;
    if (unit <= 8 && std::has_single_bit(static_cast<uint64_t>(unit))) {
      const PanelKernel kernel = visit_unsigned(
          static_cast<int>(unit), [&]<class T>(T) { return find_vector_kernel<T>(panel); });
      if (kernel != nullptr) return kernel;
    }
  }
  return find_unit_mover(unit);
}

}  // namespace pyops::cpu
