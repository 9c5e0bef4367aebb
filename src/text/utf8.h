// UTF-8 as Unicode defines it: no overlong forms, no surrogates, nothing past U+10FFFF.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace headrace::text {

inline constexpr char32_t kReplacementCharacter = 0xFFFD;

struct Utf8Sequence {
  enum class Status : std::uint8_t { valid, invalid, cut_off };

  char32_t code_point;  // kReplacementCharacter unless valid.
  std::uint8_t size;    // At least 1. Unless valid, the longest start of a valid sequence.
  Status status;
};

// The first sequence of `bytes`, which is not empty.
Utf8Sequence first_utf8_sequence(std::string_view bytes);

void append_utf8(char32_t code_point, std::string& out);

// The size of the longest prefix that is valid.
std::size_t valid_utf8_size(std::string_view bytes);

inline bool is_valid_utf8(std::string_view bytes) { return valid_utf8_size(bytes) == bytes.size(); }

// Puts U+FFFD for each broken sequence, as Python's decode(errors="replace") does.
std::string repair_utf8(std::string_view bytes);

// Repairs a stream. However it is cut, the returned pieces join to repair_utf8 of the whole.
class Utf8Decoder {
 public:
  // Holds back up to three bytes that more input could complete.
  std::string feed(std::string_view bytes);

  // Ends the stream: U+FFFD if bytes were held back, or else nothing.
  std::string finish();

 private:
  std::string held_;
};

}  // namespace headrace::text
