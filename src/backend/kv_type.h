#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace headrace::backend {

enum class KvType : std::uint8_t { f16, q8_0, q4_0, tq4, tq3 };

// In the order of the types.
inline constexpr std::array<std::string_view, 5> kKvTypeNames{"f16", "q8_0", "q4_0", "tq4", "tq3"};

constexpr std::string_view name_of(KvType type) {
  return kKvTypeNames[static_cast<std::size_t>(type)];
}

// How keys and values are stored. This is a numeric option: it moves a reply's bits.
struct KvTypes {
  KvType keys = KvType::f16;
  KvType values = KvType::f16;

  bool operator==(const KvTypes&) const = default;
};

}  // namespace headrace::backend
