#pragma once

#include <string_view>

namespace headrace {

inline std::string_view trim(std::string_view text, std::string_view characters = " \t\r\n") {
  const std::size_t first = text.find_first_not_of(characters);
  if (first == text.npos) return {};
  return text.substr(first, text.find_last_not_of(characters) - first + 1);
}

}  // namespace headrace
