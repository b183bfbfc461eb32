// Dtypes: their names and sizes, and the C++ types that stand for them.
#pragma once

#include <array>
#include <type_traits>

#include "common/error.h"
#include "common/half.h"

namespace pyops {

// A byte that is true unless it is 0. Loading other values as `bool` would be undefined.
struct Bool {
  uint8_t byte;

  Bool() = default;
  PYOPS_HD explicit Bool(bool value) : byte(value ? 1 : 0) {}
  PYOPS_HD explicit operator bool() const { return byte != 0; }
};

struct DtypeFacts {
  const char* name;
  int bytes;
};

inline constexpr std::array<DtypeFacts, 15> kDtypes{{{"bool", 1},
                                                     {"int8", 1},
                                                     {"int16", 2},
                                                     {"int32", 4},
                                                     {"int64", 8},
                                                     {"uint8", 1},
                                                     {"uint16", 2},
                                                     {"uint32", 4},
                                                     {"uint64", 8},
                                                     {"float16", 2},
                                                     {"bfloat16", 2},
                                                     {"float32", 4},
                                                     {"float64", 8},
                                                     {"complex64", 8},
                                                     {"complex128", 16}}};

constexpr const char* name_of(pyops_dtype dtype) { return kDtypes.at(dtype).name; }
constexpr int bytes_of(pyops_dtype dtype) { return kDtypes.at(dtype).bytes; }

// One bit per dtype.
using DtypeSet = uint32_t;

template <class... Dtypes>
constexpr DtypeSet set_of(Dtypes... dtypes) {
  return ((1U << dtypes) | ...);
}

constexpr bool contains(DtypeSet set, pyops_dtype dtype) { return (set >> dtype & 1U) != 0; }

inline constexpr DtypeSet kSigned = set_of(PYOPS_INT8, PYOPS_INT16, PYOPS_INT32, PYOPS_INT64);
inline constexpr DtypeSet kUnsigned = set_of(PYOPS_UINT8, PYOPS_UINT16, PYOPS_UINT32, PYOPS_UINT64);
inline constexpr DtypeSet kFloats =
    set_of(PYOPS_FLOAT16, PYOPS_BFLOAT16, PYOPS_FLOAT32, PYOPS_FLOAT64);
inline constexpr DtypeSet kNumbers = kSigned | kUnsigned | kFloats;
inline constexpr DtypeSet kOrdered = kNumbers | set_of(PYOPS_BOOL);

// The type that a stored T is compared and added in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>, float,
                                std::conditional_t<std::is_same_v<T, Bool>, bool, T>>;

// The visitors call `visit(T{})` with the dtype's storage type.
template <class Visit>
auto visit_float(pyops_dtype dtype, const Visit& visit) {
  switch (dtype) {
    case PYOPS_FLOAT16:
      return visit(Float16{});
    case PYOPS_BFLOAT16:
      return visit(BFloat16{});
    case PYOPS_FLOAT32:
      return visit(float{});
    case PYOPS_FLOAT64:
      return visit(double{});
    default:
      fail(PYOPS_ERROR_INTERNAL, "no kernel code for ", name_of(dtype));
  }
}

template <class Visit>
auto visit_unsigned(int bytes, const Visit& visit) {
  switch (bytes) {
    case 1:
      return visit(uint8_t{});
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    default:
      return visit(uint64_t{});
  }
}

// Integers of either sign arrive as unsigned, whose sums wrap.
template <class Visit>
auto visit_summable(pyops_dtype dtype, const Visit& visit) {
  if (contains(kFloats, dtype)) return visit_float(dtype, visit);
  return visit_unsigned(bytes_of(dtype), visit);
}

template <class Visit>
auto visit_ordered(pyops_dtype dtype, const Visit& visit) {
  if (dtype == PYOPS_BOOL) return visit(Bool{});
  if (!contains(kSigned, dtype)) return visit_summable(dtype, visit);
  return visit_unsigned(bytes_of(dtype),
                        [&](auto zero) { return visit(std::make_signed_t<decltype(zero)>{}); });
}

}  // namespace pyops
