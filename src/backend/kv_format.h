// What a quantised KV type means, on any device. A head is padded with zeros to whole blocks and
// rotated; each of its values is then a small integer, its level, times the F16 scale of its group.
// docs/exactness.md gives the formulas.
#pragma once

#include <array>
#include <cstdint>

#include "backend/kv_type.h"

namespace headrace::backend {

struct KvFormat {
  int bits = 0;
  // The level of each code, in rising order. An 8-bit code is its own level.
  std::array<std::int8_t, 16> levels{};
  // TurboQuant's levels are the centroids of a unit Gaussian times this, and its group is the whole
  // head. It is 0 for ggml's types, whose group is a block.
  float unit = 0;

  constexpr bool turbo() const { return unit > 0; }
};

// F16 has no format, which shows as no bits.
constexpr KvFormat format_of(KvType type) {
  switch (type) {
    case KvType::q8_0:
      return {8};
    case KvType::q4_0:
      return {4, {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}};
    case KvType::tq4:
      return {4, {-127, -96, -75, -58, -44, -31, -18, -6, 6, 18, 31, 44, 58, 75, 96, 127}, 46.5F};
    case KvType::tq3:
      return {3, {-114, -71, -40, -13, 13, 40, 71, 114}, 53};
    case KvType::f16:
      break;
  }
  return {};
}

// Keys and values differ in their rotation's signs, and in how they lie in memory.
enum class KvSide : std::uint8_t { keys, values };

// The rotation's signs, in order. They are part of every stored cache.
class RotationSigns {
 public:
  explicit RotationSigns(KvSide side) : state_(side == KvSide::keys ? 1 : 2) {}

  float next() {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return state_ >> 63 == 0 ? 1 : -1;
  }

 private:
  std::uint64_t state_;
};

}  // namespace headrace::backend
