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

KeyOrder key_order(pyops_dtype dtype, Reduction reduction) {
  const uint64_t sign = uint64_t{1} << (8 * bytes_of(dtype) - 1);
  const uint64_t reversal = reduction == Reduction::kMin ? ~uint64_t{0} : 0;
  if (dtype == PYOPS_BOOL) return {.flip = reversal & 1, .largest_byte = 1};
  if (!contains(kFloats, dtype)) return {.flip = (contains(kSigned, dtype) ? sign : 0) ^ reversal};
  // The flips leave the NaNs of one sign below the losing infinity, and the offset wraps them round
  // to the top.
  const uint64_t low_nans = (uint64_t{1} << fraction_bits(dtype)) - 1;
  const uint64_t upper_zero = sign - low_nans;
  const bool reverses = reversal != 0;
  return {.flip = sign ^ reversal,
          .negative_flip = sign - 1,
          .offset = low_nans,
          .first_nan = 2 * upper_zero,
          .negative_zero = reverses ? upper_zero : upper_zero - 1,
          .positive_zero = reverses ? upper_zero - 1 : upper_zero};
}

}  // namespace pyops::cpu::pool
