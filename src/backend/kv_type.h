#pragma once

#include <cstdint>

namespace headrace::backend {

enum class KvType : std::uint8_t { f16, q8_0, q4_0, tq4, tq3 };

// How keys and values are stored. This is a numeric option: it moves a reply's bits.
struct KvTypes {
  KvType keys = KvType::f16;
  KvType values = KvType::f16;

  bool operator==(const KvTypes&) const = default;
};

}  // namespace headrace::backend
