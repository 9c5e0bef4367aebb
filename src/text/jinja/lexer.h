#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::text::jinja {

struct Lexeme {
  // The delimiters of tags are symbols.
  enum class Kind : std::uint8_t { data, name, symbol, string, number, end };

  Kind kind;
  int line;
  std::string spelling;  // Of a string, with its escapes resolved.
};

// Drops comments, and applies `-` and `+`, trim_blocks and lstrip_blocks. The last lexeme is `end`.
std::vector<Lexeme> lex(std::string_view source);

// Throws an Error that gives the line.
[[noreturn]] void fail_at(int line, std::string_view reason);

}  // namespace headrace::text::jinja
