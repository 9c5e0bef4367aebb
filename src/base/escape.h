#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace headrace {

// So that text from a request or a file cannot forge a line, or drive the terminal.
inline std::string escape_controls(std::string_view text) {
  std::string line;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      line += fmt::format("\\x{:02x}", byte);
    } else {
      line += c;
    }
  }
  return line;
}

}  // namespace headrace
