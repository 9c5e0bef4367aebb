#include "text/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "text/utf8.h"

namespace headrace::text {
namespace {

constexpr std::int16_t kNotAByte = -1;

// Visible Latin-1 characters stand for themselves; the other 68 bytes follow from U+0100.
constexpr auto kByteOfCharacter = [] {
  std::array<std::int16_t, 256 + 68> table{};
  table.fill(kNotAByte);
  std::size_t next = 256;
  for (std::int16_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
    table[visible ? byte : next++] = byte;
  }
  return table;
}();

}  // namespace

bool append_spelled_bytes(std::string_view spelling, std::string& out) {
  const std::size_t size_before = out.size();
  while (!spelling.empty()) {
    const Utf8Sequence next = first_utf8_sequence(spelling);
    if (next.code_point >= kByteOfCharacter.size() ||
        kByteOfCharacter[next.code_point] == kNotAByte) {
      out.resize(size_before);
      return false;
    }
    out += static_cast<char>(kByteOfCharacter[next.code_point]);
    spelling.remove_prefix(next.size);
  }
  return true;
}

}  // namespace headrace::text
