#include "cpu/pool/reducer.h"

#include "common/dtype.h"

namespace pyops::cpu::pool {
namespace {

int fraction_bits(pyops_dtype dtype) {
  if (dtype == PYOPS_FLOAT16) return 10;
  if (dtype == PYOPS_BFLOAT16) return 7;
  return dtype == PYOPS_FLOAT32 ? 23 : 52;
}

}  // namespace

KeyOrder order_for_maximum(pyops_dtype dtype) {
  const uint64_t sign = uint64_t{1} << (8 * bytes_of(dtype) - 1);
  if (dtype == PYOPS_BOOL) return {.largest_byte = 1};
  if (!contains(kFloats, dtype)) return {.flip = contains(kSigned, dtype) ? sign : 0};
  // The flips leave the negative NaNs below -infinity, and the offset wraps them round to the top.
  const uint64_t negative_nans = (uint64_t{1} << fraction_bits(dtype)) - 1;
  const uint64_t zero = sign - negative_nans;
  return {.flip = sign,
          .negative_flip = sign - 1,
          .offset = negative_nans,
          .first_nan = 2 * zero,
          .negative_zero = zero - 1,
          .positive_zero = zero};
}

}  // namespace pyops::cpu::pool
