#include "base/hash.h"

#ifdef HEADRACE_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

#include <bit>

namespace headrace {
namespace {

constexpr std::string_view kDigits = "0123456789abcdef";

}  // namespace

Digest hash_bytes(std::span<const std::byte> bytes, std::uint64_t seed) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed));
  return std::bit_cast<Digest>(canonical);
}

std::string to_hex(const Digest& digest) {
  std::string text;
  for (const std::uint8_t byte : digest) text += {kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

std::optional<Digest> digest_from_hex(std::string_view text) {
  Digest digest{};
  if (text.size() != 2 * digest.size()) return std::nullopt;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const std::size_t digit = kDigits.find(text[index]);
    if (digit == kDigits.npos) return std::nullopt;
    digest[index / 2] = static_cast<std::uint8_t>(digest[index / 2] * 16 + digit);
  }
  return digest;
}

void Hasher::add_bytes(std::span<const std::byte> bytes) {
  const std::array pair{digest_, hash_bytes(bytes)};
  digest_ = hash_bytes(std::as_bytes(std::span(pair)));
}

}  // namespace headrace
