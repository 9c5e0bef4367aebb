// XXH3, for checksums and for telling contents apart. It runs at the speed of memory, and is no
// defence against a forger.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace headrace {

using Digest = std::array<std::uint8_t, 16>;

Digest hash_bytes(std::span<const std::byte> bytes, std::uint64_t seed = 0);

std::string to_hex(const Digest& digest);
// Takes only what to_hex gives.
std::optional<Digest> digest_from_hex(std::string_view text);

// A digest of numbers, and of strings and lists of them, in order.
class Hasher {
 public:
  template <class... Values>
  Hasher& add(const Values&... values) {
    (add_one(values), ...);
    return *this;
  }

  Digest digest() const { return digest_; }

 private:
  template <class Value>
  static constexpr bool kIsNumber = std::is_arithmetic_v<Value> || std::is_enum_v<Value>;

  template <class Value>
  void add_one(const Value& value) {
    if constexpr (kIsNumber<Value>) {
      add_bytes(std::as_bytes(std::span(&value, 1)));
    } else {
      static_assert(kIsNumber<std::remove_cvref_t<decltype(value[0])>>, "it may hold padding");
      add_bytes(std::as_bytes(std::span(value)));
    }
  }

  void add_bytes(std::span<const std::byte> bytes);

  Digest digest_{};
};

}  // namespace headrace
