// Conversions of 16-bit floats, with the same results as the hardware's.
#pragma once

#include <bit>
#include <cstdint>

namespace headrace {

constexpr float bf16_to_float(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

constexpr float f16_to_float(std::uint16_t bits) {
  const std::uint32_t sign = (std::uint32_t{bits} & 0x8000U) << 16;
  const std::uint32_t rest = std::uint32_t{bits} & 0x7fffU;
  std::uint32_t magnitude = (rest << 13) + ((127U - 15U) << 23);
  if (rest >= 0x7c00U) magnitude |= 0x7f800000U;
  if (rest < 0x0400U) magnitude = std::bit_cast<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F);
  return std::bit_cast<float>(sign | magnitude);
}

// Rounds to the nearest, ties to even.
constexpr std::uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = (bits >> 16) & 0x8000U;
  const std::uint32_t rest = bits & 0x7fffffffU;
  std::uint32_t magnitude = 0;
  if (rest >= std::bit_cast<std::uint32_t>(0x1p16F)) {
    magnitude = rest > 0x7f800000U ? 0x7e00U : 0x7c00U;
  } else if (rest < std::bit_cast<std::uint32_t>(0x1p-14F)) {
    // Adding a half leaves a subnormal's bits, already rounded, at the bottom of the mantissa.
    magnitude = std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest) + 0.5F) & 0xffffU;
  } else {
    magnitude = (rest - ((127U - 15U) << 23) + 0xfffU + ((rest >> 13) & 1U)) >> 13;
  }
  return static_cast<std::uint16_t>(sign | magnitude);
}

}  // namespace headrace
