#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace headrace {

// As one word of a shell's command, and never a flag.
inline std::string shell_word(std::string_view text) {
  std::string word = (text.starts_with('-') ? "./" : "") + std::string(text);
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+./:,@").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('"'"')" : std::string(1, c);
  return quoted + "'";
}

}  // namespace headrace
