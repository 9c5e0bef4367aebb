// Floats of one byte.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "base/half.h"

namespace headrace::quant {

// A bare exponent.
constexpr float e8m0_to_float(std::uint8_t bits) {
  if (bits == 0xff) return std::numeric_limits<float>::quiet_NaN();
  return bits == 0 ? 0x1p-127F : std::bit_cast<float>(std::uint32_t{bits} << 23);
}

constexpr bool is_e4m3_nan(std::uint8_t bits) { return (bits & 0x7fU) == 0x7fU; }

// Its fields fit in an F16's, subnormals included, where they stand for a 256th as much.
constexpr float e4m3_to_float(std::uint8_t bits) {
  if (is_e4m3_nan(bits)) return std::numeric_limits<float>::quiet_NaN();
  return 256 * f16_to_float(static_cast<std::uint16_t>((bits & 0x80U) << 8 | (bits & 0x7fU) << 7));
}

}  // namespace headrace::quant
